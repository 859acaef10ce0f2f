"""Speaker-independent features of a recording's channel."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from speakerfuse.arrays import Floats
from speakerfuse.numerics.features.cepstra import build_filterbank
from speakerfuse.numerics.features.fft import rfft
from speakerfuse.settings import FrontEnd

_N_FILTERS = 24
_LOW_HZ = 40
_FRAME_SECONDS = 0.064
_MAX_FRAMES = 4000
_MIN_RELATIVE_ENERGY = 1e-3
_ENERGY_FLOOR = 1e-8


def compute_channel_features(samples: Floats, sample_rate: int) -> Floats:
    """Return the centred mean log spectrum of the high-energy frames, then the log noise floor.

    The shape is (_N_FILTERS + 1,). Long Hann windows have low enough spectral leakage to reveal a
    missing band, unlike the front ends' windows.
    """
    frame_length = round(sample_rate * _FRAME_SECONDS)
    settings = FrontEnd(sample_rate, filters=_N_FILTERS, low_hz=_LOW_HZ, high_hz=sample_rate / 2)
    filters = build_filterbank(settings, frame_length)
    hop = max(frame_length // 2, len(samples) // _MAX_FRAMES)
    frames = sliding_window_view(samples, frame_length)[::hop]
    frames = (frames - samples.mean()) / np.ptp(samples)
    band_energies = (
        np.abs(rfft(frames * np.hanning(frame_length).astype(np.float32))) ** 2 @ filters
    )
    band_energies = band_energies / np.quantile(band_energies.sum(axis=1), 0.99) + _ENERGY_FLOOR
    energy = band_energies.sum(axis=1)
    log_spectrum = np.log(band_energies[energy > _MIN_RELATIVE_ENERGY]).mean(axis=0)
    return np.append(log_spectrum - log_spectrum.mean(), np.log(np.quantile(energy, 0.1)))
