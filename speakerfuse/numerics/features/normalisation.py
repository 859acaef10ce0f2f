"""Per-segment feature normalisation (CMN, CMVN, feature warping) to reduce channel effects."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from speakerfuse.arrays import Floats, Ints
from speakerfuse.settings import FeatureNorm

_MIN_VARIANCE = 1e-8
_WARP_BLOCK_FRAMES = 64


def normalise_features(frames: Floats, method: FeatureNorm, window_frames: int) -> Floats:
    """Return the (n_frames, feature_dim) `frames` normalised by `method`, in float32.

    `window_frames` is the window length of warping and of the sliding methods.
    """
    if method == "none":
        return frames
    window_frames = min(window_frames, len(frames))
    if method == "warp":
        return _warp_features(frames, window_frames)

    def compute_mean(values: Floats) -> Floats:
        if method.startswith("sliding"):
            cumulative_sums = np.zeros((len(values) + 1, values.shape[1]))
            np.cumsum(values, axis=0, dtype=np.float64, out=cumulative_sums[1:])
            starts = _compute_window_starts(len(values), window_frames)
            return (
                cumulative_sums[starts + window_frames] - cumulative_sums[starts]
            ) / window_frames
        mean: Floats = np.ones(len(values)) @ values / len(values)  # in float64
        return mean

    mean = compute_mean(frames)
    centred = frames - mean.astype(np.float32)
    if method.endswith("variance"):
        variance = compute_mean(np.square(frames, dtype=np.float64)) - mean**2
        centred /= np.sqrt(np.maximum(variance, _MIN_VARIANCE))
    return centred


def _compute_window_starts(n_frames: int, window_frames: int) -> Ints:
    """Return the (n_frames,) start indices of windows centred on each frame.

    At the ends of the segment, windows are shifted to keep their length.
    """
    return np.clip(np.arange(n_frames) - window_frames // 2, 0, n_frames - window_frames)


def _warp_features(frames: Floats, window_frames: int) -> Floats:
    """Map each value to the normal quantile of its rank in its window; ties get the mid-rank."""
    from scipy.special import ndtri  # slow to import

    quantiles = ndtri(np.arange(2 * window_frames + 1) / (2 * window_frames)).astype(np.float32)
    starts = _compute_window_starts(len(frames), window_frames)
    columns = np.ascontiguousarray(frames.T)
    windows = sliding_window_view(columns, window_frames, axis=1)
    warped = np.empty(frames.shape, np.float32)
    for block_start in range(0, len(frames), _WARP_BLOCK_FRAMES):
        block = slice(block_start, block_start + _WARP_BLOCK_FRAMES)
        neighbours, values = windows[:, starts[block]], columns[:, block, None]
        doubled_rank = np.count_nonzero(neighbours < values, axis=2)
        doubled_rank += np.count_nonzero(neighbours <= values, axis=2)
        warped[block] = quantiles[doubled_rank.T]
    return warped
