"""Float32 FFTs from NumPy, because SciPy takes a quarter of a second to import."""

from functools import partial

import numpy as np

# Without `norm`, NumPy computes in float64 and takes ten times as long.
rfft = partial(np.fft.rfft, norm="ortho")
irfft = partial(np.fft.irfft, norm="ortho")
