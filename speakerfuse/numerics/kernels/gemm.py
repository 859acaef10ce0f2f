"""The matrix product of the scoring and training loops, and kernels that process its results.

The inner dimension is only 40 or 80, where BLAS spends as long on packing and storing as on
multiplying. Here the models are packed once, and accumulators stay in registers until they are
complete. Each is summed in a fixed order, so it does not depend on adjacent rows or columns.
"""

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.numerics.kernels.jit import EXP2_COEFFICIENTS, jit_compile
from speakerfuse.numerics.kernels.simd import (
    SIMD_WIDTH,
    SimdVector,
    broadcast_scalar,
    compare_ge,
    compute_integer_exp2,
    compute_max,
    compute_min,
    count_bits,
    load_vector,
    round_vector,
    store_vector,
)

N_KERNEL_ROWS = 6  # with AVX2, their accumulators occupy 12 of the 16 registers
MAX_EXPONENT = np.float32(110)
_P1, _P2, _P3, _P4, _P5 = EXP2_COEFFICIENTS
# For each byte value, the indices of its set bits, followed by padding.
_BIT_INDICES = np.argsort(np.arange(256)[:, None] >> np.arange(SIMD_WIDTH) & 1 ^ 1, kind="stable")
_BIT_INDICES = _BIT_INDICES.astype(np.uint16)


@jit_compile
def compute_exp2(x: SimdVector) -> SimdVector:
    """Return 2**`x` within 1e-6, with `x` clipped to [-MAX_EXPONENT, MAX_EXPONENT]."""
    x = compute_min(compute_max(x, broadcast_scalar(-MAX_EXPONENT)), broadcast_scalar(MAX_EXPONENT))
    integer_part = round_vector(x)
    f = x - integer_part
    square = f * f  # evaluating terms in pairs shortens the dependency chain
    high_order_terms = (
        broadcast_scalar(_P2)
        + f * broadcast_scalar(_P3)
        + square * (broadcast_scalar(_P4) + f * broadcast_scalar(_P5))
    )
    return (
        broadcast_scalar(np.float32(1)) + f * broadcast_scalar(_P1) + square * high_order_terms
    ) * compute_integer_exp2(integer_part)


@jit_compile
def multiply_panels(rows: Floats, n_rows: int, panels: Floats, results: Floats) -> None:
    """Fill `results` with `rows @ panel` for each panel, concatenated along the columns.

    `panels` is (n_panels, width, 16). The first column of `rows` is treated as 1, and `n_rows` is
    rounded up to a multiple of `N_KERNEL_ROWS`.
    """
    for p in range(len(panels)):
        for i in range(0, n_rows, N_KERNEL_ROWS):
            s0 = s1 = s2 = s3 = s4 = s5 = load_vector(panels, (p, 0, 0))
            # Unsigned indices avoid the check for negative-index wraparound.
            for k in range(np.uint64(1), np.uint64(panels.shape[1])):
                column = load_vector(panels, (p, k, 0))
                s0 = s0 + broadcast_scalar(rows[np.uint64(i), k]) * column
                s1 = s1 + broadcast_scalar(rows[np.uint64(i + 1), k]) * column
                s2 = s2 + broadcast_scalar(rows[np.uint64(i + 2), k]) * column
                s3 = s3 + broadcast_scalar(rows[np.uint64(i + 3), k]) * column
                s4 = s4 + broadcast_scalar(rows[np.uint64(i + 4), k]) * column
                s5 = s5 + broadcast_scalar(rows[np.uint64(i + 5), k]) * column
            store_vector(results, (i, p * SIMD_WIDTH), s0)
            store_vector(results, (i + 1, p * SIMD_WIDTH), s1)
            store_vector(results, (i + 2, p * SIMD_WIDTH), s2)
            store_vector(results, (i + 3, p * SIMD_WIDTH), s3)
            store_vector(results, (i + 4, p * SIMD_WIDTH), s4)
            store_vector(results, (i + 5, p * SIMD_WIDTH), s5)


@jit_compile
def fill_log_densities(
    rows: Floats, panels: Floats, log_densities: Floats, group_maxima: Floats
) -> None:
    """Fill `log_densities`, (n_rows, 16 n_panels), with the product of `rows` and `panels`.

    `group_maxima` is (n_rows, n_groups). Its column j receives the maximum of the columns j, j +
    n_groups, j + 2 n_groups, ... of `log_densities`.
    """
    multiply_panels(rows, len(rows), panels, log_densities)
    n_groups = group_maxima.shape[1]
    for i in range(len(rows)):
        for offset in range(0, n_groups, SIMD_WIDTH):
            maxima = load_vector(log_densities, (i, offset))
            for column in range(offset + n_groups, log_densities.shape[1], n_groups):
                maxima = compute_max(maxima, load_vector(log_densities, (i, column)))
            store_vector(group_maxima, (i, offset), maxima)


@jit_compile
def find_threshold_indices(values: Floats, thresholds: Floats, indices: Ints, counts: Ints) -> None:
    """Fill row t of `indices` with the columns where `values[t] >= thresholds[t]`.

    `counts[t]` receives their number. `indices` needs 16 extra columns of padding.
    """
    bits_per_byte = broadcast_scalar(np.uint16(8))
    for t in range(len(values)):
        count, threshold, offset = (
            np.uint64(0),
            broadcast_scalar(thresholds[t]),
            broadcast_scalar(np.uint16(0)),
        )
        # Counting instead of branching: these comparisons cannot be predicted.
        for column in range(0, values.shape[1], SIMD_WIDTH):
            mask = compare_ge(load_vector(values, (t, column)), threshold)
            for byte in (mask & np.uint64(255), mask >> np.uint64(8)):
                store_vector(indices, (t, count), load_vector(_BIT_INDICES, (byte, 0)) + offset)
                count, offset = count + count_bits(byte), offset + bits_per_byte
        counts[t] = count
