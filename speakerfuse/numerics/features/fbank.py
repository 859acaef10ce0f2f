"""Log-mel filterbank features as Kaldi computes them, which pretrained networks expect."""

from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from speakerfuse.arrays import Floats
from speakerfuse.numerics.features.cepstra import build_filterbank
from speakerfuse.numerics.features.fft import rfft
from speakerfuse.settings import FrontEnd

type WindowType = Literal["povey", "hamming"]

_ENERGY_FLOOR = np.finfo(np.float32).eps
_BLOCK_FRAMES = 1024


class FbankExtractor:
    """Kaldi's defaults: 25 ms frames every 10 ms, and filters from 20 Hz."""

    def __init__(self, sample_rate: int, n_filters: int, window_type: WindowType) -> None:
        self.settings = FrontEnd(sample_rate, filters=n_filters, low_hz=20, high_hz=sample_rate / 2)
        frame_length = self.settings.frame_samples
        self._fft_size = 1 << (frame_length - 1).bit_length()
        is_povey = window_type == "povey"
        window = np.hanning(frame_length) ** 0.85 if is_povey else np.hamming(frame_length)
        self._window = window.astype(np.float32)
        # The factor undoes the normalisation of `rfft`.
        filters = build_filterbank(self.settings, self._fft_size) * self._fft_size
        self._filters = filters.astype(np.float32)
        self.centres_hz: Floats = filters.argmax(axis=0) * sample_rate / self._fft_size

    def compute_fbank(self, samples: Floats, gain: float = 1.0, dither: float = 0.0) -> Floats:
        """Return the (n_frames, n_filters) log energies of `gain` * `samples`.

        `samples` must fill at least one frame. `dither` is the standard deviation of white noise
        that is added after the gain, with a fixed seed.
        """
        settings, rng = self.settings, np.random.default_rng(0)
        frame_length, shift = settings.frame_samples, settings.shift_samples
        n_frames = (len(samples) - frame_length) // shift + 1
        energies = np.empty((n_frames, settings.filters), np.float32)
        for start in range(0, n_frames, _BLOCK_FRAMES):
            block = samples[start * shift :][: (_BLOCK_FRAMES - 1) * shift + frame_length]
            block = np.multiply(block, gain, dtype=float).astype(np.float32)
            if dither:
                block += np.float32(dither) * rng.standard_normal(len(block), np.float32)
            frames = sliding_window_view(block, frame_length)[::shift]
            frames = frames - frames.mean(axis=1, keepdims=True)
            frames[:, 1:] -= settings.pre_emphasis * frames[:, :-1]
            frames[:, 0] *= 1 - settings.pre_emphasis
            frames *= self._window
            spectra = rfft(frames, self._fft_size)
            powers = spectra.real**2 + spectra.imag**2
            energies[start : start + len(frames)] = powers @ self._filters
        log_energies: Floats = np.log(energies.clip(_ENERGY_FLOOR, out=energies), out=energies)
        return log_energies
