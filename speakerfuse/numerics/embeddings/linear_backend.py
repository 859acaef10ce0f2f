"""Cosine and PLDA scoring after a linear projection, as inner products of per-side factors."""

from dataclasses import dataclass

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.numerics.embeddings.vectors import (
    Embeddings,
    normalise_length,
    require_same_extractor,
)

_BLOCK_VALUES = 1 << 17


@dataclass(frozen=True)
class PooledVectors:
    """The mean projected vector of each model or test, and its number of sessions."""

    means: Floats  # (n, projected_dim)
    counts: Ints  # (n,)

    def __len__(self) -> int:
        return len(self.means)

    @staticmethod
    def from_sessions(vectors: Floats) -> PooledVectors:
        """Return one row for each of the projected `vectors`."""
        return PooledVectors(vectors, np.ones(len(vectors), int))

    @staticmethod
    def from_groups(vectors: Floats, groups: list[list[int]]) -> PooledVectors:
        """Return one row for each list of rows of the projected `vectors` in `groups`."""
        counts = np.array(list(map(len, groups)))
        means = vectors[[rows[0] for rows in groups]]
        for index in np.flatnonzero(counts > 1):
            means[index] = vectors[groups[index]].mean(axis=0)
        return PooledVectors(means, counts)

    def select_rows(self, rows: Ints | slice) -> PooledVectors:
        return PooledVectors(self.means[rows], self.counts[rows])


@dataclass(frozen=True)
class LinearBackend:
    """Centres, projects and scores embeddings. Without any array, it is the plain cosine.

    With `between_variances` it is two-covariance PLDA, in a basis where the within-speaker
    covariance is the identity and the between-speaker covariance is diagonal.
    """

    mean: Floats | None = None  # (embedding_dim,)
    projection: Floats | None = None  # (embedding_dim, projected_dim)
    between_variances: Floats | None = None  # (projected_dim,)

    @property
    def measure(self) -> str:
        return "cosine" if self.between_variances is None else "plda"

    def project_vectors(self, vectors: Floats) -> Floats:
        """Return the (n, projected_dim) representations of (n, embedding_dim) `vectors`."""
        template = self._project_block(vectors[:1])
        projected = np.empty((len(vectors), template.shape[1]), template.dtype)
        block_rows = _BLOCK_VALUES // vectors.shape[1] + 1  # so that temporaries stay in the cache
        for start in range(0, len(vectors), block_rows):
            rows = slice(start, start + block_rows)
            projected[rows] = self._project_block(vectors[rows])
        return projected

    def _project_block(self, vectors: Floats) -> Floats:
        vectors = normalise_length(vectors)
        if self.mean is not None:
            vectors = normalise_length(vectors - self.mean.astype(vectors.dtype))
        if self.projection is None:
            return vectors
        projected = vectors @ self.projection
        if self.between_variances is None:
            return normalise_length(projected)
        # Session noise affects the earlier normalisations, so rescale to the expected length.
        total_stds = np.sqrt(1 + self.between_variances)
        rescaled: Floats = normalise_length(projected / total_stds) * total_stds
        rescaled *= np.sqrt(len(total_stds))
        return rescaled

    def compute_factors(
        self, enrolment: PooledVectors, test: PooledVectors
    ) -> tuple[Floats, Floats]:
        """Return two matrices, whose rows' inner products are the scores.

        All rows of `test` must have the same count.
        """
        if self.between_variances is None:
            return normalise_length(enrolment.means), normalise_length(test.means)
        return _compute_plda_factors(self.between_variances, enrolment, test)

    def compute_scores(self, enrolment: Embeddings, test: Embeddings) -> Floats:
        require_same_extractor(enrolment, test)
        enrolment_factors, test_factors = self.compute_factors(
            *(
                PooledVectors.from_sessions(self.project_vectors(side.vectors))
                for side in (enrolment, test)
            )
        )
        return enrolment_factors @ test_factors.T


def _compute_plda_factors(
    between_variances: Floats, enrolment: PooledVectors, test: PooledVectors
) -> tuple[Floats, Floats]:
    """Return the factors of the same-speaker against different-speaker log-likelihood ratio.

    Up to terms that cancel, n sessions of one speaker whose sum is s have the log-likelihood
    (gain * s**2 - log(1 + n * v)) / 2 in a dimension of between-speaker variance v, where
    gain = v / (1 + n * v). The ratio is that of both sides together, less that of each side.
    """

    def compute_gains(counts: Ints) -> tuple[Floats, Floats]:
        scaled_variances = counts[:, None] * between_variances
        return between_variances / (1 + scaled_variances), np.log1p(scaled_variances).sum(axis=1)

    counts, count_index = np.unique(enrolment.counts, return_inverse=True)
    test_count = test.counts[:1]
    enrolment_gains, enrolment_log_dets = compute_gains(counts)
    test_gains, test_log_det = compute_gains(test_count)
    joint_gains, joint_log_dets = compute_gains(counts + test_count)
    cross_weights = counts[:, None] * test_count * joint_gains
    enrolment_weights = counts[:, None] ** 2 * (joint_gains - enrolment_gains) / 2
    test_weights = test_count**2 * (joint_gains - test_gains) / 2
    offsets = (enrolment_log_dets + test_log_det - joint_log_dets) / 2

    # After the vector, a column for each distinct enrolment count selects the test's quadratic
    # term for that count. The last column adds the enrolment's quadratic term.
    dim, n_columns = len(between_variances), len(between_variances) + len(counts) + 1
    enrolment_factors = np.zeros((len(enrolment), n_columns))
    test_factors = np.ones((len(test), n_columns))
    enrolment_factors[np.arange(len(enrolment)), dim + count_index] = 1
    block_rows = _BLOCK_VALUES // dim + 1
    for start in range(0, max(len(enrolment), len(test)), block_rows):
        rows = slice(start, start + block_rows)
        means, index = enrolment.means[rows], count_index[rows]
        enrolment_factors[rows, :dim] = means * cross_weights[index]
        enrolment_factors[rows, -1] = np.vecdot(means**2, enrolment_weights[index])
        test_factors[rows, :dim] = test.means[rows]
        test_factors[rows, dim:-1] = test.means[rows] ** 2 @ test_weights.T + offsets
    return enrolment_factors, test_factors
