"""Log-likelihood ratios (LLRs) of many mean-adapted models at once.

Let z be a frame's offset from a Gaussian's mean and s a model's shift of that mean, both divided by
the Gaussian's standard deviations. The model's log-density is then the UBM's plus `z·s - s·s/2`.
One matrix product therefore scores all models on the frames that selected that Gaussian.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from speakerfuse.arrays import Floats, Ints, allocate_aligned_zeros
from speakerfuse.numerics.gmm.mixture import Mixture
from speakerfuse.numerics.gmm.selection import select_gaussians
from speakerfuse.numerics.kernels.gemm import (
    MAX_EXPONENT,
    N_KERNEL_ROWS,
    compute_exp2,
    multiply_panels,
)
from speakerfuse.numerics.kernels.jit import LOG2_E, jit_compile
from speakerfuse.numerics.kernels.simd import (
    SIMD_WIDTH,
    broadcast_scalar,
    compare_ge,
    compute_max,
    compute_min,
    load_vector,
    store_vector,
)
from speakerfuse.numerics.model_family import ModelBlocks

_ROWS_PER_GAUSSIAN = 128  # in each block of frames, on average
_MAX_BLOCK_ROWS = 1 << 17
_MAX_SELECTION_ROWS = 1 << 19
_GATHERED_ROWS = 8 * N_KERNEL_ROWS
_FRAMES_PER_LOG = 1000  # the product of this many mantissas, each below 2, fits in float64
# Outside this range, a term of a likelihood ratio may have been clipped at MAX_EXPONENT.
_MIN_RATIO, _MAX_RATIO = np.exp2([40 - MAX_EXPONENT, MAX_EXPONENT - 1], dtype=np.float32)


class _FrameData(NamedTuple):
    values: Floats  # the flattened frames, zero-padded at both ends for full vector loads
    segment_indices: Ints  # (n_frames,)
    components: Ints  # (n_frames, n_top)
    log_posteriors: Floats  # (n_frames, n_top) in bits


class _PackedModels(NamedTuple):
    """A block of speaker models in `panels`, and the UBM's parameters in the other fields.

    The UBM's values start at column 1, like those of the `rows` argument of `multiply_panels`.
    """

    centre: Floats  # (1, width)
    means: Floats  # (n_components, width), minus the centre
    scales: Floats  # (n_components, width)
    panels: Floats  # (n_components, n_panels, 1 + feature_dim, 16): -s·s/2 and s, in bits


def compute_llr_sums(
    ubm: Mixture, mean_shifts: ModelBlocks, segments: Sequence[Floats], n_top: int
) -> Floats:
    """Return the (n_models, n_segments) LLRs, summed over each segment's frames.

    `mean_shifts` yields blocks of shape (n, n_components, feature_dim). Each frame is scored on its
    `n_top` most likely UBM components, or on all components if `n_top` is 0.
    """
    n_top, feature_dim = min(n_top or ubm.n_components, ubm.n_components), len(ubm.centre)
    values = np.concatenate([[0], *map(np.ravel, segments), [0] * SIMD_WIDTH], dtype=np.float32)
    frames = values[1:-SIMD_WIDTH].reshape(-1, feature_dim)
    segment_indices = np.repeat(np.arange(len(segments), dtype=np.int32), list(map(len, segments)))
    ubm_arrays = ubm.centre[None], ubm.means - ubm.centre, ubm.variances**-0.5
    centre, means, scales = map(_pad_rows, ubm_arrays)
    block_frames = min(_ROWS_PER_GAUSSIAN * ubm.n_components, _MAX_BLOCK_ROWS) // n_top

    def score_chunk(chunk: slice) -> Floats:
        selection = select_gaussians(ubm, frames[chunk], n_top)
        chunk_arrays = values[chunk.start * feature_dim :], segment_indices[chunk]
        frame_data = _FrameData(
            *chunk_arrays, selection.components, selection.log_posteriors * LOG2_E
        )
        block_scores = []
        for block in mean_shifts():
            n_panels = -(-len(block) // SIMD_WIDTH)
            panels = allocate_aligned_zeros((len(means), n_panels, 1 + feature_dim, SIMD_WIDTH))
            _fill_panels(np.ascontiguousarray(block, np.float32), scales, panels)
            llr_sums = np.zeros((len(segments), n_panels * SIMD_WIDTH))
            ratios = allocate_aligned_zeros(
                (min(block_frames, len(frame_data.segment_indices)), llr_sums.shape[1])
            )
            _accumulate_llrs(
                frame_data, _PackedModels(centre, means, scales, panels), ratios, llr_sums
            )
            block_scores.append(llr_sums.T[: len(block)] * np.log(2))
        return np.concatenate(block_scores)

    chunk_frames = _MAX_SELECTION_ROWS // n_top
    chunks = (slice(start, start + chunk_frames) for start in range(0, len(frames), chunk_frames))
    return reduce(np.add, map(score_chunk, chunks))


def _pad_rows(values: Floats) -> Floats:
    """Copy `values` into aligned rows from column 1, zero-padded to a multiple of `SIMD_WIDTH`."""
    rows = allocate_aligned_zeros((len(values), (values.shape[1] // SIMD_WIDTH + 1) * SIMD_WIDTH))
    rows[:, 1 : 1 + values.shape[1]] = values
    return rows


@jit_compile
def _fill_panels(mean_shifts: Floats, scales: Floats, panels: Floats) -> None:
    """Pack `mean_shifts` into `panels`, in the layout of `_PackedModels.panels`."""
    n_models, n_components, feature_dim = mean_shifts.shape
    for first_model in range(0, n_models, SIMD_WIDTH):
        p = first_model // SIMD_WIDTH
        for c in range(n_components):
            for column in range(min(SIMD_WIDTH, n_models - first_model)):
                for d in range(feature_dim):
                    panels[c, p, 1 + d, column] = mean_shifts[np.uint64(first_model + column), c, d]
            squared_norms = broadcast_scalar(np.float32(0))
            for d in range(1, 1 + feature_dim):
                shifts = load_vector(panels, (c, p, d, 0)) * broadcast_scalar(scales[c, d])
                store_vector(panels, (c, p, d, 0), shifts * broadcast_scalar(LOG2_E))
                squared_norms = squared_norms + shifts * shifts
            store_vector(
                panels, (c, p, 0, 0), squared_norms * broadcast_scalar(np.float32(-LOG2_E / 2))
            )


@jit_compile
def _accumulate_llrs(
    frame_data: _FrameData, models: _PackedModels, ratios: Floats, llr_sums: Floats
) -> None:
    """Add the LLRs, in bits, to `llr_sums`, (n_segments, n_models).

    `ratios` is a zeroed buffer for one block of frames.
    """
    for start in range(0, len(frame_data.segment_indices), len(ratios)):
        block = ratios[: len(frame_data.segment_indices) - start]
        _fill_likelihood_ratios(frame_data, models, start, block)
        _add_log_ratios(frame_data, models, start, block, llr_sums)


@jit_compile
def _fill_likelihood_ratios(
    frame_data: _FrameData, models: _PackedModels, start: int, ratios: Floats
) -> None:
    """Fill the zeroed `ratios` with the likelihood ratios of the frames from index `start`.

    A ratio is the sum of `posterior * 2**delta` over the frame's selected Gaussians, where delta is
    the model's log-density minus the UBM's, in bits.
    """
    (values, _, components, log_posteriors), (centre, means, scales, panels) = frame_data, models
    block, feature_dim = slice(start, start + len(ratios)), panels.shape[2] - 1
    offsets, sorted_frames, sorted_log_posteriors = _group_by_component(
        components[block], log_posteriors[block], len(means)
    )
    rows = np.zeros((_GATHERED_ROWS, means.shape[1]), np.float32)
    deltas = np.empty((_GATHERED_ROWS, ratios.shape[1]), np.float32)
    for c in range(len(means)):
        for first_row in range(offsets[c], offsets[c + 1], _GATHERED_ROWS):
            frame_indices = sorted_frames[
                first_row : min(first_row + _GATHERED_ROWS, offsets[c + 1])
            ]
            for d in range(0, means.shape[1], SIMD_WIDTH):
                origin, mean, scale = (
                    load_vector(centre, (0, d)),
                    load_vector(means, (c, d)),
                    load_vector(scales, (c, d)),
                )
                for i, t in enumerate(frame_indices):
                    x = load_vector(values, ((start + t) * feature_dim + d,))
                    store_vector(rows, (i, d), (x - origin - mean) * scale)
            multiply_panels(rows, len(frame_indices), panels[c], deltas)
            for i, t in enumerate(frame_indices):
                log_posterior = broadcast_scalar(sorted_log_posteriors[first_row + i])
                for m in range(0, ratios.shape[1], SIMD_WIDTH):
                    term = compute_exp2(load_vector(deltas, (i, m)) + log_posterior)
                    store_vector(ratios, (t, m), load_vector(ratios, (t, m)) + term)


@jit_compile
def _group_by_component(
    components: Ints, values: Floats, n_components: int
) -> tuple[Ints, Ints, Floats]:
    """Sort the selected (frame, component) pairs by component, with a counting sort.

    Return the (n_components + 1,) offsets of the groups, the sorted frame indices and the sorted
    `values`.
    """
    n_frames, n_top = components.shape
    offsets = np.zeros(n_components + 1, np.int64)
    for component in components.flat:
        offsets[component + 1] += 1
    for c in range(n_components):
        offsets[c + 1] += offsets[c]
    next_row = offsets.copy()
    sorted_frames, sorted_values = (
        np.empty(n_frames * n_top, np.uint32),
        np.empty(n_frames * n_top, np.float32),
    )
    for t in range(n_frames):
        for k in range(n_top):
            row = next_row[components[t, k]]
            next_row[components[t, k]] += 1
            sorted_frames[row], sorted_values[row] = t, values[t, k]
    return offsets, sorted_frames, sorted_values


@jit_compile
def _add_log_ratios(
    frame_data: _FrameData, models: _PackedModels, start: int, ratios: Floats, llr_sums: Floats
) -> None:
    """Add log2(`ratios`) to the rows of `llr_sums` for their segments, and zero `ratios`.

    Exponents are added and mantissas multiplied, which avoids a logarithm for each frame.
    """
    (n_frames, n_models), bits, segment_indices = (
        ratios.shape,
        ratios.view(np.int32),
        frame_data.segment_indices[start:],
    )
    exponents, mantissa_products = np.zeros(n_models, np.int32), np.ones(n_models)
    for t in range(n_frames):
        minima = maxima = load_vector(ratios, (t, 0))
        for m in range(SIMD_WIDTH, n_models, SIMD_WIDTH):
            minima, maxima = (
                compute_min(minima, load_vector(ratios, (t, m))),
                compute_max(maxima, load_vector(ratios, (t, m))),
            )
        if compare_ge(broadcast_scalar(_MIN_RATIO), minima) | compare_ge(
            maxima, broadcast_scalar(_MAX_RATIO)
        ):
            for m in range(n_models):
                if not _MIN_RATIO < ratios[t, m] < _MAX_RATIO:
                    llr_sums[segment_indices[t], m] += _compute_float64_llr(
                        frame_data, models, start + t, m
                    )
                    ratios[t, m] = 1
        for m in range(n_models):
            exponents[m] += (bits[t, m] >> 23) - 127
            mantissa_products[m] *= np.int32(bits[t, m] & 0x7FFFFF | 0x3F800000).view(np.float32)
            bits[t, m] = 0
        if (
            t + 1 == n_frames
            or segment_indices[t + 1] != segment_indices[t]
            or (t + 1) % _FRAMES_PER_LOG == 0
        ):
            for m in range(n_models):
                llr_sums[segment_indices[t], m] += exponents[m] + np.log2(mantissa_products[m])
                exponents[m], mantissa_products[m] = 0, 1


@jit_compile
def _compute_float64_llr(frame_data: _FrameData, models: _PackedModels, t: int, m: int) -> float:
    """Return the LLR, in bits, of frame `t` under model `m`, computed in float64.

    This is the fallback for the rare likelihood ratio that is outside the float32 range.
    """
    centre, means, scales, panels = models
    frame, llr = frame_data.values[t * (panels.shape[2] - 1) :], -1e300
    for k, c in enumerate(frame_data.components[t]):
        terms = panels[c, m // SIMD_WIDTH, :, m % SIMD_WIDTH]
        log_term = np.float64(frame_data.log_posteriors[t, k]) + terms[0]
        for d in range(1, len(terms)):
            log_term += (
                (np.float64(frame[d]) - centre[0, d] - means[c, d]) * scales[c, d] * terms[d]
            )
        llr = max(llr, log_term) + np.log2(1 + 2 ** -abs(llr - log_term))
    return llr
