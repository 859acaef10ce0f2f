"""The E-step: posterior-weighted sums of frames."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.numerics.gmm.mixture import MIN_LOG_DENSITY, Mixture
from speakerfuse.numerics.kernels.gemm import (
    N_KERNEL_ROWS,
    compute_exp2,
    fill_log_densities,
    find_threshold_indices,
)
from speakerfuse.numerics.kernels.jit import LOG2_E, expand_frames, jit_compile
from speakerfuse.numerics.kernels.simd import (
    SIMD_WIDTH,
    broadcast_scalar,
    load_vector,
    reduce_max,
    reduce_sum,
    store_vector,
)

_BLOCK_FRAMES = 8 * N_KERNEL_ROWS
_FLOAT32_SUM_FRAMES = 16 * _BLOCK_FRAMES  # frames summed in float32 between float64 updates
# A Gaussian whose density is below 1e-6 of a frame's maximum is pruned for that frame: about 90 %.
_LOG_PRUNING_THRESHOLD = np.float32(np.log(1e-6))


class _ActiveGaussians(NamedTuple):
    """The Gaussians that remain after pruning, for each frame of a block."""

    columns: Ints  # (n_frames, capacity)
    counts: Ints  # (n_frames,)
    relative_densities: Floats  # (n_frames, capacity), divided by the frame's maximum density
    density_sums: Floats  # (n_frames,) sums of the relative densities


@dataclass(frozen=True)
class GmmStatistics:
    """Zeroth-, first- and second-order statistics, relative to the source mixture's centre."""

    counts: Floats  # (n_components,)
    first: Floats  # (n_components, feature_dim)
    second: Floats  # (n_components, feature_dim)
    log_likelihood: float

    @staticmethod
    def from_expanded_sums(sums: Floats, log_likelihood: float) -> GmmStatistics:
        """Build statistics from the (n_components, width) `sums` of expanded frames."""
        half_width = sums.shape[1] // 2
        return GmmStatistics(
            sums[:, 0], sums[:, 1:half_width], sums[:, half_width:-1], log_likelihood
        )

    def __add__(self, other: GmmStatistics) -> GmmStatistics:
        return GmmStatistics(
            self.counts + other.counts,
            self.first + other.first,
            self.second + other.second,
            self.log_likelihood + other.log_likelihood,
        )


def accumulate_statistics(mixture: Mixture, frames: Floats) -> GmmStatistics:
    sums = np.zeros(mixture.coefficients.shape)
    frames = np.ascontiguousarray(frames, np.float32)
    return GmmStatistics.from_expanded_sums(
        sums, _accumulate_sums(frames, mixture.centre, *mixture.panels, sums)
    )


@jit_compile
def _accumulate_sums(
    frames: Floats, centre: Floats, panels: Floats, component_order: Ints, sums: Floats
) -> float:
    """Add the posterior-weighted expanded `frames` to `sums`; return the total log-likelihood."""
    n_columns, width = len(panels) * SIMD_WIDTH, -(-sums.shape[1] // SIMD_WIDTH) * SIMD_WIDTH
    rows = np.zeros((_BLOCK_FRAMES, width), np.float32)
    log_densities = np.empty((_BLOCK_FRAMES, n_columns), np.float32)
    group_maxima = np.empty((_BLOCK_FRAMES, SIMD_WIDTH), np.float32)
    float32_sums = np.zeros((n_columns, width), np.float32)
    thresholds, counts = np.empty(_BLOCK_FRAMES, np.float32), np.empty(_BLOCK_FRAMES, np.int64)
    columns = np.empty((_BLOCK_FRAMES, n_columns + SIMD_WIDTH), np.uint16)
    active = _ActiveGaussians(
        columns, counts, np.empty(columns.shape, np.float32), np.empty_like(thresholds)
    )
    log_likelihood = 0.0
    for start in range(0, len(frames), _BLOCK_FRAMES):
        block = frames[start : start + _BLOCK_FRAMES]
        expand_frames(block, centre, rows)
        fill_log_densities(rows, panels, log_densities, group_maxima)
        for t in range(_BLOCK_FRAMES):
            thresholds[t] = reduce_max(load_vector(group_maxima, (t, 0))) + _LOG_PRUNING_THRESHOLD
        find_threshold_indices(log_densities, thresholds, columns, counts)
        _fill_relative_densities(log_densities[: len(block)], group_maxima, active)
        for t in range(len(block)):
            log_likelihood += reduce_max(load_vector(group_maxima, (t, 0))) + np.log(
                active.density_sums[t]
            )
        _add_weighted_rows(rows[: len(block)], active, float32_sums)
        if (start + _BLOCK_FRAMES) % _FLOAT32_SUM_FRAMES == 0 or start + _BLOCK_FRAMES >= len(
            frames
        ):
            for column, c in enumerate(component_order):
                for d in range(sums.shape[1]):
                    sums[c, d] += float32_sums[column, d]
            float32_sums[:] = 0
    return log_likelihood


@jit_compile
def _fill_relative_densities(
    log_densities: Floats, group_maxima: Floats, active: _ActiveGaussians
) -> None:
    """Fill `active.relative_densities` and `active.density_sums` from `log_densities`."""
    columns, counts, relative_densities, density_sums = active
    for t in range(len(log_densities)):
        for i in range(counts[t]):
            relative_densities[t, i] = log_densities[t, columns[t, i]]
        store_vector(relative_densities, (t, counts[t]), broadcast_scalar(MIN_LOG_DENSITY))
    for t in range(len(log_densities)):
        frame_max, total = (
            reduce_max(load_vector(group_maxima, (t, 0))),
            broadcast_scalar(np.float32(0)),
        )
        for i in range(0, counts[t], SIMD_WIDTH):
            densities = compute_exp2(
                (load_vector(relative_densities, (t, i)) - broadcast_scalar(frame_max))
                * broadcast_scalar(LOG2_E)
            )
            store_vector(relative_densities, (t, i), densities)
            total = total + densities
        density_sums[t] = reduce_sum(total)


@jit_compile
def _add_weighted_rows(rows: Floats, active: _ActiveGaussians, sums: Floats) -> None:
    """Add each of `rows`, weighted by the posterior, to the `sums` of its active Gaussians."""
    columns, counts, relative_densities, density_sums = active
    for t in range(len(rows)):
        scale = np.float32(1) / density_sums[t]
        for i in range(counts[t]):
            c, posterior = columns[t, i], broadcast_scalar(relative_densities[t, i] * scale)
            for d in range(0, rows.shape[1], SIMD_WIDTH):
                store_vector(
                    sums, (c, d), load_vector(sums, (c, d)) + posterior * load_vector(rows, (t, d))
                )
