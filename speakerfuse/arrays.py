"""Type aliases for NumPy arrays, and cache-line-aligned allocation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Bools = NDArray[np.bool_]


def allocate_aligned_zeros(shape: tuple[int, ...]) -> Floats:
    """Return float32 zeros aligned to 64 bytes, so that no SIMD vector spans two cache lines."""
    size = int(np.prod(shape))
    buffer = np.zeros(size + 16, np.float32)
    return buffer[-buffer.ctypes.data % 64 // 4 :][:size].reshape(shape)


def copy_aligned(values: Floats) -> Floats:
    """Return a float32 copy of `values` that is aligned to 64 bytes."""
    aligned_values = allocate_aligned_zeros(values.shape)
    aligned_values[...] = values
    return aligned_values
