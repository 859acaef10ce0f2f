"""Cepstral feature extraction (MFCC and LFCC)."""

import operator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.errors import InputError, format_count
from speakerfuse.numerics.features.fft import rfft
from speakerfuse.numerics.features.normalisation import normalise_features
from speakerfuse.numerics.features.pitch import track_pitch
from speakerfuse.settings import FrontEnd

MIN_SPEECH_FRAMES = 10
_BLOCK_FRAMES = 2048
_FILTERS_PER_GROUP = 8
_PITCH_DELTA_SCALE = 0.04  # in log pitch per frame
_REFERENCE_PERCENTILE = 99
_LOG_FLOOR = 1e-8  # relative to the reference energy, so that features are level-invariant


@dataclass(frozen=True)
class Features:
    """The feature vectors of a segment's speech frames."""

    frames: Floats  # (n_frames, feature_dim)
    positions: Ints  # (n_frames,) each frame's index in its segment before the VAD


class FeatureExtractor:
    """The front end: filterbank, energy VAD, cepstra, deltas, normalisation and optional pitch."""

    def __init__(self, settings: FrontEnd) -> None:
        self.settings = settings
        self._fft_size = 1 << (settings.frame_samples - 1).bit_length()
        self._window = np.hamming(settings.frame_samples).astype(np.float32)
        # Each row is repeated, so that one product sums the squared real and imaginary parts.
        filterbank = build_filterbank(settings, self._fft_size)
        filters = np.repeat(filterbank, 2, axis=0).astype(np.float32)
        self._filter_groups = []  # adjacent filters, restricted to the bins that they cover
        for first_filter in range(0, settings.filters, _FILTERS_PER_GROUP):
            columns = slice(first_filter, min(first_filter + _FILTERS_PER_GROUP, settings.filters))
            first_bin, last_bin = np.flatnonzero(filters[:, columns].any(axis=1))[[0, -1]]
            self._filter_groups.append(
                (
                    slice(first_bin, last_bin + 1),
                    columns,
                    filters[first_bin : last_bin + 1, columns].copy(),
                )
            )
        self._cepstral_transform = build_cepstral_transform(settings).astype(np.float32)

    def __call__(self, samples: Floats) -> Features:
        """Return the speech features of (n_samples,) finite `samples` at `settings.sample_rate`."""
        settings = self.settings
        if len(samples) < settings.frame_samples:
            raise InputError(
                f"too short: {format_count(len(samples), 'sample')}, "
                f"and one frame needs {settings.frame_samples}"
            )
        band_energies = self._compute_band_energies(self._apply_pre_emphasis(samples))
        energy = band_energies[:, -1]
        reference_energy = compute_reference_energy(energy)
        threshold = reference_energy * 10 ** (-settings.speech_range_db / 10)
        positions = np.flatnonzero(energy >= (threshold if settings.detect_speech else 0))
        if len(positions) < MIN_SPEECH_FRAMES:
            raise InputError(
                f"too little speech: {format_count(len(positions), 'frame')}, "
                f"and at least {MIN_SPEECH_FRAMES} are needed"
            )
        band_energies /= reference_energy
        band_energies += _LOG_FLOOR
        feature_blocks = [np.log(band_energies, out=band_energies) @ self._cepstral_transform]
        for _ in range(settings.derivatives):
            feature_blocks.append(compute_deltas(feature_blocks[-1], settings.derivative_reach))
        frames = np.concatenate([block.take(positions, axis=0) for block in feature_blocks], axis=1)
        window_frames = round(settings.sliding_seconds * 1000 / settings.shift_ms)
        frames = normalise_features(frames, settings.normalisation, window_frames)
        if settings.pitch:
            frames = np.hstack(
                [frames, self._compute_pitch_features(samples, len(band_energies))[positions]]
            )
        return Features(frames, positions)

    def _compute_pitch_features(self, samples: Floats, n_frames: int) -> Floats:
        """Return (n_frames, 4) features: log pitch, voicing and their deltas."""
        settings = self.settings
        centres = np.arange(n_frames) * settings.shift_samples + settings.frame_samples / 2
        pitch_features = track_pitch(samples, settings.sample_rate, centres)
        deltas = compute_deltas(pitch_features, settings.derivative_reach)
        deltas[:, 0] = np.tanh(deltas[:, 0] / _PITCH_DELTA_SCALE)  # limits octave errors
        return np.hstack([pitch_features, deltas])

    def _apply_pre_emphasis(self, samples: Floats) -> Floats:
        """Return `samples` scaled to unit range, centred and pre-emphasised, in float32."""
        min_sample, max_sample = float(samples.min()), float(samples.max())
        if min_sample == max_sample:
            raise InputError("silent: every sample has the same value")
        # Unit range keeps the squares of any level within the float32 range.
        centred = np.divide(samples, max_sample - min_sample, dtype=np.float32)
        centred -= np.einsum("n->", centred) / len(centred)  # faster than mean
        centred[1:] -= self.settings.pre_emphasis * centred[:-1]
        centred[0] *= 1 - self.settings.pre_emphasis
        return centred

    def _compute_band_energies(self, samples: Floats) -> Floats:
        """Return (n_frames, n_filters + 1) energies, computed in blocks that fit in the cache."""
        frame_length = self.settings.frame_samples
        shift, item_size = self.settings.shift_samples, samples.itemsize
        shape = (len(samples) - frame_length) // shift + 1, frame_length
        # Equivalent to sliding_window_view, whose overhead equals processing a second of speech.
        frames = np.ndarray(shape, samples.dtype, samples, strides=(shift * item_size, item_size))
        energies = np.zeros((len(frames), self.settings.filters + 1), np.float32)
        padded = np.zeros((min(len(frames), _BLOCK_FRAMES), self._fft_size), np.float32)
        for start in range(0, len(frames), _BLOCK_FRAMES):
            block = frames[start : start + _BLOCK_FRAMES]
            np.einsum("tn,n->tn", block, self._window, out=padded[: len(block), :frame_length])
            spectra = rfft(padded[: len(block)]).view(np.float32)
            np.square(spectra, out=spectra)
            for bins, columns, filters in self._filter_groups:
                np.matmul(
                    spectra[:, bins], filters, out=energies[start : start + len(block), columns]
                )
        # The last column sums the filters, so that hum outside the band adds no energy.
        energies[:, -1] = energies @ np.ones(energies.shape[1], np.float32)
        return energies


def compute_reference_energy(energy: Floats) -> float:
    """Return the `_REFERENCE_PERCENTILE` percentile of the (n_frames,) `energy`."""
    # Digital silence is excluded, or it would set the reference of a mostly padded recording.
    nonsilent_energy = energy[energy > energy.max() * _LOG_FLOOR]
    if not len(nonsilent_energy):
        raise InputError("silent: no energy in the band of the filters")
    rank = (len(nonsilent_energy) - 1) * _REFERENCE_PERCENTILE // 100
    return float(np.partition(nonsilent_energy, rank)[rank])


def build_filterbank(settings: FrontEnd, fft_size: int) -> Floats:
    """Return (fft_size / 2 + 1, n_filters) triangular filters, evenly spaced on `filter_scale`."""

    def warp_frequencies(frequencies_hz: Floats) -> Floats:
        return np.log1p(frequencies_hz / 700) if settings.filter_scale == "mel" else frequencies_hz

    low_edge, high_edge = warp_frequencies(np.array([settings.low_hz, settings.high_hz]))
    edges, spacing = np.linspace(low_edge, high_edge, settings.filters + 2, retstep=True)
    bin_frequencies = warp_frequencies(np.fft.rfftfreq(fft_size, 1 / settings.sample_rate))
    filters: Floats = np.maximum(0, 1 - np.abs(bin_frequencies[:, None] - edges[1:-1]) / spacing)
    if not filters.any(axis=0).all():
        raise InputError(
            f"{settings.filters} filters are too narrow for frames of {settings.frame_ms:g} ms. "
            "Use fewer filters or longer frames."
        )
    return filters


def build_cepstral_transform(settings: FrontEnd) -> Floats:
    """Return the (n_filters + 1, cepstra + energy) matrix from log energies to static features.

    It is a liftered DCT from order 1. The log energy in the last row is copied unchanged.
    """
    orders = np.arange(1, settings.cepstra + 1)
    angles = np.outer(np.arange(settings.filters) + 0.5, orders) * np.pi / settings.filters
    dct_basis = np.cos(angles) * np.sqrt(2 / settings.filters)
    if settings.lifter:
        dct_basis = dct_basis * (1 + settings.lifter / 2 * np.sin(np.pi * orders / settings.lifter))
    transform = np.zeros((settings.filters + 1, settings.cepstra + settings.energy))
    transform[:-1, : settings.cepstra] = dct_basis
    transform[-1, settings.cepstra :] = 1
    return transform


def compute_deltas(frames: Floats, delta_window: int) -> Floats:
    """Return the regression slopes of (n_frames, feature_dim) `frames` over ±`delta_window`.

    The first and last frames are repeated as padding.
    """
    n_frames = len(frames)
    padded = np.concatenate([frames[:1]] * delta_window + [frames] + [frames[-1:]] * delta_window)
    denominator = 2 * sum(lag * lag for lag in range(1, delta_window + 1))
    terms = (
        (padded[delta_window + lag :][:n_frames] - padded[delta_window - lag :][:n_frames])
        * (lag / denominator)
        for lag in range(1, delta_window + 1)
    )
    deltas: Floats = reduce(operator.iadd, terms)
    return deltas
