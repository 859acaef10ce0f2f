"""Training of a linear back end, with its shrinkage selected on held-out speakers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.numerics.embeddings.covariances import (
    compute_second_moment,
    compute_whitener,
    estimate_covariances,
    shrink_covariance,
)
from speakerfuse.numerics.embeddings.linear_backend import LinearBackend
from speakerfuse.numerics.embeddings.vectors import Embeddings, normalise_length
from speakerfuse.settings import BackendTraining

_SHRINKAGE_CANDIDATES = (0.97, 0.9, 0.8, 0.6, 0.3, 0.1, 0.01, 0.001)  # a tie selects the first
_STRONG_SHRINKAGE = 0.97
_MIN_VALIDATION_SPEAKERS = 4
# The effective dimension that whitening must reach without labels, and its limits as fractions of
# the highest possible one.
_EFFECTIVE_DIM = 80
_EFFECTIVE_FRACTION_RANGE = (0.4, 0.9)
_MAX_FOLDS = 4
_MIN_CROSS_SESSION_SPEAKERS = 12
_MAX_FOLD_SPEAKERS = 120
_ROWS_PER_SPEAKER = 8
_FALSE_ALARM_FLOOR = 1e-3
_MEAN_RELEVANCE = 16  # the number of in-domain vectors that moves the mean halfway


@dataclass(frozen=True)
class LabelledVectors:
    vectors: Floats  # (n, embedding_dim) of unit length
    speaker_index: Ints  # (n,)
    session_index: Ints  # (n,) distinct for each row whose session is unknown

    def count_repeated_speakers(self) -> int:
        """Return the number of speakers with more than one row."""
        return int((np.bincount(self.speaker_index) > 1).sum())

    def select_rows(self, rows: Ints) -> LabelledVectors:
        return LabelledVectors(
            self.vectors[rows], self.speaker_index[rows], self.session_index[rows]
        )


def train_linear_backend(
    data: LabelledVectors,
    settings: BackendTraining,
    domain_vectors: Floats | None = None,
    is_from_network: bool = False,
) -> tuple[LinearBackend, float]:
    """Return the back end, adapted to any unit `domain_vectors`, and the shrinkage that it uses.

    `is_from_network` says that the extractor was trained for cosine scoring.
    """
    shrinkage = settings.shrinkage
    if not shrinkage and settings.method != "cosine":
        if data.count_repeated_speakers() >= _MIN_VALIDATION_SPEAKERS:
            shrinkage = _select_shrinkage(data, settings)
        elif settings.method == "whiten" and not is_from_network:
            shrinkage = _select_unsupervised_shrinkage(data.vectors)
        else:
            shrinkage = _STRONG_SHRINKAGE
    return _fit_statistics(data, settings, domain_vectors)(shrinkage), shrinkage


def _fit_statistics(
    data: LabelledVectors, settings: BackendTraining, domain_vectors: Floats | None = None
) -> Callable[[float], LinearBackend]:
    """Estimate the statistics of `data`, and return a function from a shrinkage to a back end."""
    embedding_dim = data.vectors.shape[1]
    n_domain = 0 if domain_vectors is None else len(domain_vectors)
    covariance_weight = n_domain / (n_domain + embedding_dim)
    if settings.method == "whiten":
        # Whitening the second moment also attenuates the mean, which is better than removing it.
        moment = compute_second_moment(data.vectors)
        if domain_vectors is not None:
            moment += covariance_weight * (compute_second_moment(domain_vectors) - moment)
        return lambda shrinkage: LinearBackend(
            projection=compute_whitener(shrink_covariance(moment, shrinkage))
        )
    mean = training_mean = data.vectors.mean(axis=0, dtype=float)
    if domain_vectors is not None:
        domain_offset = domain_vectors.mean(axis=0, dtype=float) - mean
        mean = mean + domain_offset * n_domain / (n_domain + _MEAN_RELEVANCE)
    if settings.method == "cosine":
        return lambda _: LinearBackend(mean)
    centred = normalise_length(data.vectors - training_mean.astype(data.vectors.dtype))
    covariances = estimate_covariances(centred, data.speaker_index)
    n_dimensions = settings.dimensions or embedding_dim
    if settings.method == "lda" and not settings.dimensions:
        n_dimensions = max(len(np.unique(data.speaker_index)) - 1, 2)

    def build_backend(shrinkage: float) -> LinearBackend:
        model = covariances.apply_shrinkage(shrinkage)
        if domain_vectors is not None:
            domain_covariance = compute_second_moment(normalise_length(domain_vectors - mean))
            model = model.add_excess_variance(domain_covariance, covariance_weight)
        projection, variances = model.diagonalise_jointly()
        plda_variances = variances[:n_dimensions] if settings.method == "plda" else None
        return LinearBackend(mean, projection[:, :n_dimensions], plda_variances)

    return build_backend


def _select_unsupervised_shrinkage(vectors: Floats) -> float:
    """Return the highest candidate after which no few directions dominate the cosine."""
    if len(vectors) < vectors.shape[1]:  # the weak directions cannot be estimated
        return _STRONG_SHRINKAGE
    moment, covariance = compute_second_moment(vectors), np.cov(vectors.T)
    effective_dims = []
    for shrinkage in _SHRINKAGE_CANDIDATES:
        whitener = compute_whitener(shrink_covariance(moment, shrinkage))
        whitened = whitener.T @ covariance @ whitener
        effective_dims.append(np.trace(whitened) ** 2 / np.square(whitened).sum())
    min_dim = np.clip(_EFFECTIVE_DIM, *np.multiply(_EFFECTIVE_FRACTION_RANGE, max(effective_dims)))
    return _SHRINKAGE_CANDIDATES[np.argmax(effective_dims >= min_dim)]


def _select_shrinkage(data: LabelledVectors, settings: BackendTraining) -> float:
    """Return the candidate with the lowest loss on held-out speakers."""
    order = np.argsort(data.speaker_index, kind="stable")
    speaker_rows = [
        rows[np.linspace(0, len(rows) - 1, min(len(rows), _ROWS_PER_SPEAKER)).astype(int)]
        for rows in np.split(order, np.flatnonzero(np.diff(data.speaker_index[order])) + 1)
        if len(rows) > 1
    ]
    # Trials within a session favour a back end that models the channel.
    cross_session_rows = [rows for rows in speaker_rows if np.ptp(data.session_index[rows])]
    has_sessions = len(cross_session_rows) >= min(_MIN_CROSS_SESSION_SPEAKERS, len(speaker_rows))
    speaker_rows = cross_session_rows if has_sessions else speaker_rows
    losses = np.zeros(len(_SHRINKAGE_CANDIDATES))
    n_folds = min(len(speaker_rows) // 2, _MAX_FOLDS)
    for fold in range(n_folds):
        held_out = data.select_rows(
            np.concatenate(speaker_rows[fold::n_folds][:_MAX_FOLD_SPEAKERS])
        )
        training_rows = np.flatnonzero(~np.isin(data.speaker_index, held_out.speaker_index))
        build_backend = _fit_statistics(data.select_rows(training_rows), settings)
        losses += [
            _compute_loss(build_backend(shrinkage), held_out, has_sessions)
            for shrinkage in _SHRINKAGE_CANDIDATES
        ]
    return _SHRINKAGE_CANDIDATES[losses.argmin()]


def _compute_loss(backend: LinearBackend, data: LabelledVectors, has_sessions: bool) -> float:
    """Return the mean log false-alarm rate at each target trial's score, over the pairs of `data`.

    Unlike minDCF, it depends on every target trial, so it is stable with few speakers.
    """
    embeddings = Embeddings.from_vectors(data.vectors, np.zeros(len(data.vectors)), "")
    rows, columns = np.triu_indices(len(embeddings), 1)
    scores = backend.compute_scores(embeddings, embeddings)[rows, columns]
    is_target = data.speaker_index[rows] == data.speaker_index[columns]
    nontarget_scores = np.sort(scores[~is_target])
    if has_sessions:
        is_target &= data.session_index[rows] != data.session_index[columns]
    false_alarm_rates = 1 - nontarget_scores.searchsorted(scores[is_target]) / len(nontarget_scores)
    return float(np.log(false_alarm_rates + _FALSE_ALARM_FLOOR).mean())
