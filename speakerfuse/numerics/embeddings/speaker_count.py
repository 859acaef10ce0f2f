"""An estimate of the number of speakers in a small unlabelled cohort."""

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.numerics.embeddings.as_norm import AsNormBackend, compute_duration_scale
from speakerfuse.numerics.embeddings.vectors import Embeddings, normalise_length

_MAX_CLUSTERS = 4
_MIN_SUPERVECTOR_SILHOUETTE, _MIN_NETWORK_SILHOUETTE = 0.5, 0.6
_MAX_CLUSTER_PITCH_STD = 0.1
# Of one speaker's recordings. A narrower spread of the log pitch is hum.
_SPEAKER_PITCH_STD_RANGE = 0.025, 0.075
_MIN_SPEAKER_COSINE = 0.6


def estimate_speaker_count(cohort: Embeddings, are_supervectors: bool) -> float:
    """Count the speakers from their same-speaker pairs, which are outliers among the cosines.

    With very few speakers such pairs are no outliers, but form distinct clusters of one pitch each.
    """
    from scipy.cluster import hierarchy  # slow to import

    backend, log_pitches = AsNormBackend(cohort), cohort.channel_features[:, -1]
    pairs = np.triu_indices(len(cohort), 1)
    # A supervector's cosines grow with its duration.
    scale = compute_duration_scale(cohort.speech_seconds).mean() ** 2 if are_supervectors else 1
    min_std, max_std = _SPEAKER_PITCH_STD_RANGE
    if (
        min_std < log_pitches.std() < max_std
        and backend.gram[pairs].mean() / scale > _MIN_SPEAKER_COSINE
    ):
        return 1
    centred = normalise_length(cohort.vectors - cohort.vectors.mean(axis=0))
    distances = (1 - centred @ centred.T).clip(0)
    merges = hierarchy.linkage(distances[pairs], "average")
    min_silhouette = _MIN_SUPERVECTOR_SILHOUETTE if are_supervectors else _MIN_NETWORK_SILHOUETTE
    for n_clusters in range(2, _MAX_CLUSTERS + 1):
        labels = hierarchy.cut_tree(merges, n_clusters)[:, 0]
        cluster_pitches = np.bincount(labels, log_pitches) / np.bincount(labels)
        pitch_std = (log_pitches - cluster_pitches[labels]).std(ddof=n_clusters)
        if (
            pitch_std < _MAX_CLUSTER_PITCH_STD
            and _compute_silhouette(distances, labels) / scale > min_silhouette
        ):
            return n_clusters
    return float((1 / backend.same_speaker_mask.sum(axis=1)).sum())


def _compute_silhouette(distances: Floats, labels: Ints) -> float:
    """Return the mean silhouette coefficient. That of a cluster's only member is 0."""
    is_member = labels[:, None] == np.arange(labels.max() + 1)
    counts = is_member.sum(axis=0) - is_member
    means = distances @ is_member / counts.clip(1)
    other_means = np.where(is_member, np.inf, means).min(axis=1)
    return float(((1 - means[is_member] / other_means) * (counts[is_member] > 0)).mean())
