"""Gaussian selection: the most likely components of each frame.

A float32 matrix product ranks them. Near ties are resolved in float64, as an exact calculation
would resolve them.
"""

from dataclasses import dataclass

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.numerics.gmm.mixture import MIN_LOG_DENSITY, Mixture
from speakerfuse.numerics.kernels.gemm import (
    N_KERNEL_ROWS,
    fill_log_densities,
    find_threshold_indices,
)
from speakerfuse.numerics.kernels.jit import expand_frames, jit_compile
from speakerfuse.numerics.kernels.simd import (
    SIMD_WIDTH,
    broadcast_scalar,
    compute_max,
    load_vector,
    reduce_max,
    select_if_ge,
)

_BLOCK_FRAMES = 8 * N_KERNEL_ROWS
# The margins that define a near tie, well above the rounding error of the matrix product.
_ABSOLUTE_MARGIN = np.float32(0.01)
_RELATIVE_MARGIN = np.float32(1e-4)


@dataclass(frozen=True)
class GaussianSelection:
    components: Ints  # (n_frames, n_top)
    log_posteriors: Floats  # (n_frames, n_top), normalised within the selection


def select_gaussians(mixture: Mixture, frames: Floats, n_top: int) -> GaussianSelection:
    """Return the `n_top` most likely components of each frame, with their log-posteriors.

    `frames` is (n_frames, feature_dim) in float32, and `n_top` is at most `mixture.n_components`.
    """
    components, log_posteriors = (
        np.empty((len(frames), n_top), dtype) for dtype in (np.uint16, np.float32)
    )
    exact_parameters = mixture.means, mixture.variances, mixture.peak_log_densities
    _fill_selection(
        frames, mixture.centre, *mixture.panels, exact_parameters, components, log_posteriors
    )
    log_posteriors -= np.log(np.exp(log_posteriors) @ np.ones((n_top, 1), np.float32))
    return GaussianSelection(components, log_posteriors)


@jit_compile
def _fill_selection(
    frames: Floats,
    centre: Floats,
    panels: Floats,
    component_order: Ints,
    exact_parameters: tuple[Floats, Floats, Floats],
    components: Ints,
    relative_log_densities: Floats,
) -> None:
    """Fill `components` and `relative_log_densities`, which are relative to a frame's maximum."""
    n_columns, n_top = len(panels) * SIMD_WIDTH, components.shape[1]
    rows = np.zeros((_BLOCK_FRAMES, panels.shape[1] + 1), np.float32)
    log_densities = np.empty((_BLOCK_FRAMES, n_columns), np.float32)
    group_maxima = np.empty(
        (_BLOCK_FRAMES, min(-(-n_top // 8), len(panels)) * SIMD_WIDTH), np.float32
    )
    thresholds, counts = np.full(_BLOCK_FRAMES, MIN_LOG_DENSITY), np.empty(_BLOCK_FRAMES, np.int64)
    columns = np.zeros((_BLOCK_FRAMES, n_columns + SIMD_WIDTH), np.uint16)
    candidates = np.empty(n_columns)
    for start in range(0, len(frames), _BLOCK_FRAMES):
        block = frames[start : start + _BLOCK_FRAMES]
        expand_frames(block, centre, rows)
        fill_log_densities(rows, panels, log_densities, group_maxima)
        # At least `n_top` group maxima, and so `n_top` Gaussians, reach each threshold.
        if n_top < len(component_order):
            _fill_thresholds(group_maxima, n_top, thresholds)
        find_threshold_indices(log_densities, thresholds, columns, counts)
        for t in range(len(block)):
            n_candidates = min(counts[t], len(component_order))
            if n_candidates > n_top:
                for i in range(n_candidates):
                    candidates[i] = log_densities[t, columns[t, i]]
                max_rejected = _partition_top(candidates, columns, t, n_candidates, n_top)
                if (
                    _subtract_margin(np.float32(candidates[_find_min_index(candidates, n_top)]))
                    <= max_rejected
                ):
                    _fill_exact_log_densities(
                        block[t],
                        exact_parameters,
                        component_order,
                        columns[t, :n_candidates],
                        candidates,
                    )
                    _partition_top(candidates, columns, t, n_candidates, n_top)
            frame_max = MIN_LOG_DENSITY
            for offset in range(0, group_maxima.shape[1], SIMD_WIDTH):
                frame_max = max(frame_max, reduce_max(load_vector(group_maxima, (t, offset))))
            for k in range(n_top):
                components[start + t, k] = component_order[columns[t, k]]
                relative_log_densities[start + t, k] = log_densities[t, columns[t, k]] - frame_max


@jit_compile
def _fill_thresholds(values: Floats, rank: int, thresholds: Floats) -> None:
    """Fill `thresholds` with the `rank`-th largest of each row of `values`, minus the margin."""
    zeros, ones = broadcast_scalar(np.float32(0)), broadcast_scalar(np.float32(1))
    for t in range(len(values)):
        kth_largest = broadcast_scalar(MIN_LOG_DENSITY)
        for offset in range(0, values.shape[1], SIMD_WIDTH):
            candidates, ranks = load_vector(values, (t, offset)), zeros
            for scan_offset in range(0, values.shape[1], SIMD_WIDTH):
                for i in range(SIMD_WIDTH):
                    value = broadcast_scalar(values[t, np.uint64(scan_offset + i)])
                    ranks = ranks + select_if_ge(value, candidates, ones, zeros)
            kth_largest = compute_max(
                kth_largest,
                select_if_ge(ranks, broadcast_scalar(np.float32(rank)), candidates, kth_largest),
            )
        thresholds[t] = _subtract_margin(reduce_max(kth_largest))


@jit_compile
def _subtract_margin(log_density: np.float32) -> np.float32:
    return log_density - _ABSOLUTE_MARGIN - _RELATIVE_MARGIN * abs(log_density)


@jit_compile
def _find_min_index(values: Floats, count: int) -> int:
    """Return the index of the minimum of `values[:count]`."""
    min_index, min_value = 0, values[0]
    for i in range(1, count):
        min_index, min_value = i if values[i] < min_value else min_index, min(values[i], min_value)
    return min_index


@jit_compile
def _partition_top(values: Floats, columns: Ints, t: int, count: int, n_top: int) -> float:
    """Move the `n_top` largest of `values[:count]` to the front, and return the next largest.

    Row `t` of `columns` is permuted in the same way.
    """
    for last_index in range(count - 1, n_top - 1, -1):
        min_index = _find_min_index(values, last_index + 1)
        values[min_index], values[last_index] = values[last_index], values[min_index]
        columns[t, min_index], columns[t, last_index] = (
            columns[t, last_index],
            columns[t, min_index],
        )
    return float(values[n_top])


@jit_compile
def _fill_exact_log_densities(
    frame: Floats,
    parameters: tuple[Floats, Floats, Floats],
    component_order: Ints,
    columns: Ints,
    log_densities: Floats,
) -> None:
    """Fill `log_densities` in float64 for `frame` and the Gaussians of the panel `columns`."""
    means, variances, peak_log_densities = parameters
    for i, column in enumerate(columns):
        c = component_order[column]
        log_densities[i] = peak_log_densities[c]
        for d in range(len(frame)):
            log_densities[i] -= (frame[d] - means[c, d]) ** 2 / variances[c, d] / 2
