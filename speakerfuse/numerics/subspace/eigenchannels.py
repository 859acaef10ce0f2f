"""The low-rank subspace of session variability, and its training by EM.

A segment's whitened first-order statistics are modelled as
`counts * (speaker + loadings @ factors)` plus noise, with standard normal factors.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from speakerfuse.arrays import Floats
from speakerfuse.numerics.subspace.statistics import BaumWelchStatistics

_POWER_ITERATIONS = 4
_RIDGE = 1e-3


@dataclass(frozen=True)
class FactorMoments:
    """The EM accumulators, summed over segments."""

    weighted_second_moments: Floats  # (n_components, rank, rank) weighted by the counts
    cross_moments: Floats  # (n_components, feature_dim, rank) of the statistics and the factors
    second_moment: Floats  # (rank, rank)
    n_segments: float
    log_likelihood: float  # relative to a model without a subspace

    def __add__(self, other: FactorMoments) -> FactorMoments:
        return FactorMoments(*(value + vars(other)[name] for name, value in vars(self).items()))


@dataclass(frozen=True)
class Eigenchannels:
    loadings: Floats  # (n_components, feature_dim, rank)

    @cached_property
    def _gram_matrices(self) -> Floats:
        return (self.loadings.mT @ self.loadings).reshape(len(self.loadings), -1)

    @property
    def _flat_loadings(self) -> Floats:
        return self.loadings.reshape(-1, self.loadings.shape[-1])

    def compensate_statistics(self, statistics: BaumWelchStatistics, frame_weight: float) -> Floats:
        """Return one segment's first-order statistics, minus its MAP session offset.

        Neighbouring frames are correlated, so each counts as `frame_weight` independent frames.
        """
        counts, first_order = statistics.counts, statistics.first_order
        precision = self._compute_precisions(counts * frame_weight)
        projection = first_order.ravel() @ self._flat_loadings * frame_weight
        session_offset = self._flat_loadings @ np.linalg.solve(precision, projection)
        return first_order - counts[:, None] * session_offset.reshape(first_order.shape)

    def accumulate_moments(self, block: BaumWelchStatistics) -> FactorMoments:
        """Run the E-step on a block of segments whose speaker means have been subtracted."""
        n_segments = len(block.counts)
        first_order = block.first_order.reshape(n_segments, -1)
        precisions = self._compute_precisions(block.counts)
        projections = first_order @ self._flat_loadings
        moments = np.linalg.inv(precisions)
        factors = (moments @ projections[..., None])[..., 0]
        log_determinant = np.linalg.slogdet(precisions)[1].sum()
        log_likelihood = float(np.vdot(factors, projections) - log_determinant) / 2
        moments += factors[:, :, None] * factors[:, None]
        return FactorMoments(
            (block.counts.T @ moments.reshape(n_segments, -1)).reshape(-1, *moments.shape[1:]),
            (first_order.T @ factors).reshape(self.loadings.shape),
            moments.sum(axis=0, dtype=np.float64),
            n_segments,
            log_likelihood,
        )

    def _compute_precisions(self, counts: Floats) -> Floats:
        identity = np.eye(self.loadings.shape[-1], dtype=np.float32)
        shape = *counts.shape[:-1], *identity.shape
        return (counts @ self._gram_matrices).reshape(shape) + identity


def stack_statistics(segments: Sequence[BaumWelchStatistics]) -> BaumWelchStatistics:
    counts = np.stack([segment.counts for segment in segments])
    return BaumWelchStatistics(counts, np.stack([segment.first_order for segment in segments]))


def subtract_speaker_means(segments: BaumWelchStatistics) -> BaumWelchStatistics:
    """Return the stacked statistics of one speaker's `segments`, minus that speaker's means."""
    counts, first_order = segments.counts, segments.first_order
    means = first_order.sum(axis=0) / (counts.sum(axis=0)[:, None] + 1)
    return BaumWelchStatistics(counts, first_order - counts[..., None] * means)


def initialise_loadings(
    sum_over_blocks: Callable[[Callable[[BaumWelchStatistics], Floats]], Floats],
    shape: tuple[int, ...],
) -> Floats:
    """Return initial loadings of `shape`: the principal directions, by power iteration.

    `sum_over_blocks(function)` sums `function` over every block of training statistics.
    """
    n_components, feature_dim, rank = shape
    rng = np.random.default_rng(0)
    products = rng.standard_normal((n_components * feature_dim, rank), np.float32)
    for _ in range(_POWER_ITERATIONS):
        basis = np.linalg.qr(products).Q
        products = sum_over_blocks(partial(_multiply_scatter, basis))
    counts = sum_over_blocks(lambda block: (block.counts + 1).sum(axis=0))
    scaled_basis = (basis * np.sqrt(np.abs((basis * products).sum(axis=0)))).reshape(shape)
    loadings: Floats = scaled_basis / np.sqrt(counts)[:, None, None]
    return loadings


def _multiply_scatter(basis: Floats, block: BaumWelchStatistics) -> Floats:
    """Return the scatter matrix of the count-normalised `block` times `basis`."""
    rows = (block.first_order / np.sqrt(block.counts + 1)[..., None]).reshape(len(block.counts), -1)
    product: Floats = rows.T @ (rows @ basis)
    return product


def reestimate_loadings(moments: FactorMoments) -> Floats:
    """Run the M-step, with a minimum-divergence step, which makes EM converge faster."""
    ridge = _RIDGE * np.eye(len(moments.second_moment), dtype=np.float32)
    transform = np.linalg.cholesky(moments.second_moment / moments.n_segments)
    solution = np.linalg.solve(moments.weighted_second_moments + ridge, moments.cross_moments.mT)
    loadings: Floats = solution.mT @ transform
    return loadings.astype(np.float32)
