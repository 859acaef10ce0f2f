"""JIT compilation settings and scalar kernels for the loops that numba compiles.

A compiled function may call only compiled functions of its own module or of `_SHARED_FILES`.
"""

import pkgutil
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from speakerfuse.arrays import Floats

# numba invalidates its cache only when a function's source file changes, so a digest of these files
# is appended to every function's name.
_SHARED_FILES = ("jit.py", "simd.py", "gemm.py")
_SHARED_DIGEST = zlib.crc32(
    b"".join(pkgutil.get_data(__name__, name) or b"" for name in _SHARED_FILES)
)

# Without inlining, a call resolves to one compiled instance of a function after compilation and to
# another after a cache load. Instances round differently, and so break near ties differently.
_JIT_OPTIONS = {"nogil": True, "error_model": "numpy", "forceinline": True}
# No `reassoc`: reordered sums would make a model's score depend on its index in the block.
_FAST_MATH = {"nnan", "ninf", "nsz", "contract"}
LOG_ZERO = np.float32(-1e30)  # a finite substitute for log(0)

LOG2_E = np.float32(1.4426950408889634)
# Denormals are slow. Values above 2**-100 times numbers of typical magnitude do not produce them.
_MIN_EXPONENT = np.float32(-100)
# Polynomial coefficients of 2**f for f in [-0.5, 0.5], fitted to minimise the relative error.
_P1, _P2, _P3, _P4, _P5 = EXP2_COEFFICIENTS = np.array(
    [0.69314698, 0.24022242, 0.055507337, 0.0096715130, 0.0013264727], np.float32
)
_SQRT_3, _LOG_SQRT_3 = np.float32(np.sqrt(3)), np.float32(np.log(3) / 2)
_A1, _A3, _A5, _A7, _A9 = (2 / np.arange(1, 10, 2)).astype(np.float32)  # the series of 2 atanh


class _FastLoadingCache(FunctionCache):  # type: ignore[misc]
    """A function cache that loads without importing numba's compiler and SciPy.

    numba's `FunctionCache` imports both first, which takes half the run time of a short command.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        return self._load_overload(signature, context)


def jit_compile[Function: Callable[..., object]](function: Function) -> Function:
    """Compile `function` with numba, with an on-disk cache and with the GIL released."""
    function.__qualname__ += f"_{_SHARED_DIGEST:x}"
    dispatcher = numba.njit(function, fastmath=_FAST_MATH, **_JIT_OPTIONS)
    with suppress(RuntimeError):  # no writable cache directory, as in many containers
        dispatcher._cache = _FastLoadingCache(function)
    return cast(Function, dispatcher)


@jit_compile
def compute_fast_exp(x: np.float32) -> np.float32:
    """Return exp(`x`) for `x` <= 0, within 1e-6. Unlike libm's `exp`, it vectorises in loops."""
    exponent = max(x * LOG2_E, _MIN_EXPONENT)
    integer_part = np.rint(exponent)
    f = exponent - integer_part
    scale = np.int32((np.int32(integer_part) + np.int32(127)) << np.int32(23)).view(np.float32)
    result: np.float32 = scale * (
        np.float32(1) + f * (_P1 + f * (_P2 + f * (_P3 + f * (_P4 + f * _P5))))
    )
    return result


@jit_compile
def compute_logsumexp3(a: np.float32, b: np.float32, c: np.float32) -> np.float32:
    """Return log(exp(a) + exp(b) + exp(c)), within 1e-6. It vectorises in loops."""
    low, high = min(a, b), max(a, b)
    middle, maximum = min(high, c), max(high, c)
    total = np.float32(1) + compute_fast_exp(low - maximum) + compute_fast_exp(middle - maximum)
    u = (total - _SQRT_3) / (total + _SQRT_3)
    v = u * u
    result: np.float32 = (
        maximum + _LOG_SQRT_3 + u * (_A1 + v * (_A3 + v * (_A5 + v * (_A7 + v * _A9))))
    )
    return result


@jit_compile
def expand_frames(frames: Floats, centre: Floats, expanded: Floats) -> None:
    """Fill `expanded`, (n_frames, 2 feature_dim + 2), with `[1, x, x², 0]` for each frame.

    x is the frame minus `centre`. The zero pads the usual width to 80, a multiple of the SIMD
    width.
    """
    feature_dim = len(centre)
    for t in range(len(frames)):
        frame, row = frames[t], expanded[t]
        linear_terms, quadratic_terms = row[1:], row[1 + feature_dim :]
        row[0], row[1 + 2 * feature_dim] = 1, 0
        for d in range(feature_dim):
            linear_terms[d] = frame[d] - centre[d]
        # A separate loop: the two slices might alias, so a single loop would not vectorise.
        for d in range(feature_dim):
            quadratic_terms[d] = (frame[d] - centre[d]) * (frame[d] - centre[d])
