"""Pitch and voicing, from the autocorrelation of the band below 1 kHz."""

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view

from speakerfuse.arrays import Floats
from speakerfuse.numerics.features.fft import rfft

_VOICING_THRESHOLD = 0.4  # the autocorrelation peak, as a fraction of the energy
_ANALYSIS_RATE = 2000
_WINDOW = np.hanning(_ANALYSIS_RATE // 20).astype(np.float32)
_FFT_SIZE = 160
_LAG_RATE = 4000
_LAGS = np.r_[0, 8:72]  # 57 to 444 Hz, with a neighbour on each side
_LAG_TRANSFORM = np.cos(
    2 * np.pi * np.outer(np.fft.rfftfreq(_FFT_SIZE, 1 / _ANALYSIS_RATE), _LAGS / _LAG_RATE)
).astype(np.float32)
_BLOCK_FRAMES = 1024
_EPSILON = 1e-12


def track_pitch(samples: Floats, sample_rate: int, frame_centres: Floats) -> Floats:
    """Return (n_frames, 2) log pitch in Hz and voicing at the sample indices `frame_centres`.

    The log pitch of unvoiced frames is interpolated linearly between voiced frames.
    """
    normalised = np.divide(samples, np.ptp(samples), dtype=np.float32)
    downsampled = soxr.resample(normalised - normalised.mean(), sample_rate, _ANALYSIS_RATE, "LQ")
    windows = sliding_window_view(np.pad(downsampled, len(_WINDOW)), len(_WINDOW))
    starts = np.rint(frame_centres * _ANALYSIS_RATE / sample_rate).astype(int) + len(_WINDOW) // 2
    blocks = np.split(starts, range(_BLOCK_FRAMES, len(starts), _BLOCK_FRAMES))
    pitch_features = np.concatenate(
        [_find_autocorrelation_peaks(windows[block]) for block in blocks]
    )
    voiced_indices = np.flatnonzero(
        pitch_features[:, 1] >= min(_VOICING_THRESHOLD, np.quantile(pitch_features[:, 1], 0.8))
    )
    pitch_features[:, 0] = np.interp(
        np.arange(len(pitch_features)), voiced_indices, pitch_features[voiced_indices, 0]
    )
    return pitch_features


def _find_autocorrelation_peaks(frames: Floats) -> Floats:
    """Return (n_frames, 2) log pitch and peak height from the autocorrelation of `frames`."""
    padded = np.zeros((len(frames), _FFT_SIZE), np.float32)
    padded[:, : len(_WINDOW)] = (frames - frames.mean(axis=1, keepdims=True)) * _WINDOW
    magnitudes = np.abs(rfft(padded))
    # An exponent below 2 keeps the first formant from dominating the harmonics.
    correlations = (magnitudes * np.sqrt(magnitudes)) @ _LAG_TRANSFORM
    correlations /= correlations[:, :1] + _EPSILON
    peak_indices, rows = correlations[:, 2:-1].argmax(axis=1) + 2, np.arange(len(frames))
    left_value, peak_value, right_value = (
        correlations[rows, peak_indices + step] for step in (-1, 0, 1)
    )
    offsets = (left_value - right_value) / (
        2 * np.minimum(left_value - 2 * peak_value + right_value, -_EPSILON)
    )
    lags = _LAGS[peak_indices] + offsets.clip(-0.5, 0.5)
    return np.column_stack([np.log(_LAG_RATE / lags), peak_value]).astype(np.float32)
