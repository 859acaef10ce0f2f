"""The features of a pair of network embeddings from which its likelihood ratio is computed.

Two speakers in one channel have a high cosine. Nuisance attribute projection (NAP) removes the
directions of known channels, and speed-perturbed copies of the speech, which are other voices in
the same channel, measure what remains.
"""

from collections.abc import Sequence

import numpy as np

from speakerfuse.arrays import Floats
from speakerfuse.numerics.embeddings.vectors import (
    Embeddings,
    compute_pair_seconds,
    normalise_length,
)

_MAX_DIRECTIONS = 16
_SECONDS_RANGE = 0.5, 15
# Quantiles are robust to cohort recordings of the trial's speakers.
_COHORT_QUANTILES = 0.5, 0.7, 0.9


def compute_channel_directions(conditions: Sequence[Embeddings]) -> Floats:
    """Return the (embedding_dim, n_directions) principal axes of the `conditions`' means."""
    means = np.array([embeddings.vectors.mean(axis=0) for embeddings in conditions])
    directions: Floats = np.linalg.svd(means, full_matrices=False).Vh[:_MAX_DIRECTIONS].T
    return directions


class NetworkFeatures:
    def __init__(self, directions: Floats, cohort: Embeddings | None) -> None:
        self._directions = directions
        self._cohort = cohort

    def compute_features(self, enrolment: Embeddings, test: Embeddings) -> Floats:
        """Return (n_features, n_enrolment, n_test) features, which are symmetric in the sides."""
        features = []
        sides = [_stack_vectors(side) for side in (enrolment, test)]
        members = None if self._cohort is None else self._cohort.vectors
        for transform in (normalise_length, self._remove_channel):
            first, second = map(transform, sides)
            features += _compare_sides(first, second)
            if members is not None:
                features += _compare_with_cohort(first[0], second[0], transform(members))
        log_seconds = np.log(compute_pair_seconds(enrolment, test).clip(*_SECONDS_RANGE))
        return np.concatenate([features, features * log_seconds, [log_seconds]])

    def _remove_channel(self, vectors: Floats) -> Floats:
        return normalise_length(vectors - vectors @ self._directions @ self._directions.T)


def _stack_vectors(embeddings: Embeddings) -> Floats:
    """Return (3, n, embedding_dim) vectors: at the original, the lower and the higher speed."""
    assert embeddings.speed_vectors is not None
    return np.concatenate([[embeddings.vectors], embeddings.speed_vectors.transpose(1, 0, 2)])


def _compare_sides(first: Floats, second: Floats) -> list[Floats]:
    """Return the cosines across two sides from `_stack_vectors`, and within each."""
    cosines = first[:, None] @ second.transpose(0, 2, 1)
    self_similarities = [np.vecdot(side[1], side[2]) for side in (first, second)]
    speed_similarities = [np.vecdot(side[0], side[1] + side[2]) for side in (first, second)]
    return [
        cosines[0, 0],
        cosines[1, 1] + cosines[2, 2],
        cosines[1, 2] + cosines[2, 1],
        cosines[0, 1:].sum(axis=0) + cosines[1:, 0].sum(axis=0),
        np.add.outer(*self_similarities),
        np.abs(np.subtract.outer(*self_similarities)),
        np.add.outer(*speed_similarities),
    ]


def _compare_with_cohort(first: Floats, second: Floats, members: Floats) -> list[Floats]:
    """Return statistics of both sides' cohort cosines, and the cosine after centring."""
    # Each is (3, n).
    quantiles = [
        np.quantile(side @ members.T, _COHORT_QUANTILES, axis=1) for side in (first, second)
    ]
    low, middle, high = (np.add.outer(*pair) / 2 for pair in zip(*quantiles, strict=True))
    member_cosines = (members @ members.T)[~np.eye(len(members), dtype=bool)]
    # Below 0, the sides lie outside the cohort's condition.
    excess = middle - np.quantile(member_cosines, _COHORT_QUANTILES[1])
    mean = members.mean(axis=0)
    centred_cosines = normalise_length(first - mean) @ normalise_length(second - mean).T
    return [
        middle,
        high - low,
        excess.clip(max=0),
        excess.clip(0),
        centred_cosines,
        centred_cosines * excess.clip(max=0),
    ]
