"""Audio fingerprints, which find the audio that two recordings share.

A fingerprint is the positions of the spectrogram's peaks, which survive noise and lossy coding.
Pairs of peaks vote for time offsets, and each offset is then verified peak by peak.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from speakerfuse.arrays import Bools, Floats, Ints
from speakerfuse.numerics.features.fft import rfft
from speakerfuse.trials import concatenate_ranges

# Stored fingerprints depend on the constants of this paragraph.
SHIFT_SECONDS = 0.016
_FRAME_SECONDS = 0.064
_BINS = slice(19, 218)  # the telephone band
_BIN_BITS = 8
_PEAK_FRAME_RADIUS, _PEAK_BIN_RADIUS = 5, 6
_MIN_PROMINENCE = 8
_LEVEL_FRAME_RADIUS = 16
_MIN_RELATIVE_POWER = 10 ** (-30 / 10)

_BLOCK_FRAMES = 4096
_FAN_OUT = 8
_MAX_PAIR_FRAMES = 63
_FRAME_BITS = 32
_MAX_NEIGHBOURS = 4  # on each side in time, so that matching takes linear time
_CELL_FRAMES = 64
_MIN_VOTES = 3
_WINDOW_PEAKS = 80
_MIN_MATCHED_PEAKS = 22


@dataclass(frozen=True)
class Fingerprint:
    peaks: Ints  # (n_peaks,) ascending: the frame index, shifted by _BIN_BITS, plus the bin

    @cached_property
    def frames(self) -> Ints:
        return self.peaks.astype(np.int64) >> _BIN_BITS

    @cached_property
    def pair_keys(self) -> Ints:
        """Ascending keys: two nearby peaks' bins and distance, above the first one's frame."""
        bins, keys = self.peaks.astype(np.int64) & (1 << _BIN_BITS) - 1, []
        for step in range(1, _FAN_OUT + 1):
            distances = self.frames[step:] - self.frames[:-step]
            hashes = (distances << _BIN_BITS | bins[:-step]) << _BIN_BITS | bins[step:]
            keys.append(
                (hashes << _FRAME_BITS | self.frames[:-step])[distances <= _MAX_PAIR_FRAMES]
            )
        return np.sort(np.concatenate(keys))


def compute_fingerprint(samples: Floats, sample_rate: int, intervals: Floats) -> Fingerprint:
    """Return the fingerprint of `samples` within (n, 2) ascending `intervals` in seconds."""
    frame_length = round(_FRAME_SECONDS * sample_rate)
    window = np.hanning(frame_length).astype(np.float32) / np.ptp(samples)
    frames = sliding_window_view(samples, frame_length)
    n_frames = int((len(frames) - 1) / (SHIFT_SECONDS * sample_rate)) + 1
    peak_blocks = []
    for start in range(0, n_frames, _BLOCK_FRAMES):
        frame_index = np.arange(
            max(start - _LEVEL_FRAME_RADIUS, 0),
            min(start + _BLOCK_FRAMES + _LEVEL_FRAME_RADIUS, n_frames),
        )
        positions = (frame_index * SHIFT_SECONDS * sample_rate).round().astype(int)
        spectra = rfft(frames[positions.clip(max=len(frames) - 1)] * window)[:, _BINS]
        rows, bins = np.nonzero(_detect_peaks(spectra.real**2 + spectra.imag**2))
        peak_frames = frame_index[rows]
        is_selected = peak_frames // _BLOCK_FRAMES == start // _BLOCK_FRAMES
        is_selected &= intervals.ravel().searchsorted(peak_frames * SHIFT_SECONDS, "right") % 2 == 1
        peak_blocks.append((peak_frames << _BIN_BITS | bins)[is_selected])
    return Fingerprint(np.concatenate(peak_blocks).astype(np.int32))


def find_shared_peaks(query: Fingerprint, reference: Fingerprint) -> Bools:
    """Return a mask of the peaks of `query` that lie in audio that `reference` has too."""
    is_shared = np.zeros(len(query.peaks), bool)
    offsets, cells = _find_candidate_offsets(query.pair_keys, reference.pair_keys)
    if not len(offsets):
        return is_shared
    starts = query.frames.searchsorted((cells - 1) * _CELL_FRAMES)
    lengths = query.frames.searchsorted((cells + 2) * _CELL_FRAMES) - starts
    rows, candidates = concatenate_ranges(starts, lengths), np.repeat(range(len(cells)), lengths)
    is_matched = np.zeros(len(rows), bool)
    for frame_error in (-1, 0, 1):
        shifted = query.peaks[rows] + (offsets[candidates] + frame_error << _BIN_BITS)
        lower, upper = (reference.peaks.searchsorted(shifted + bin_error) for bin_error in (-1, 2))
        is_matched |= upper > lower
    matches = np.flatnonzero(is_matched)
    firsts, lasts = matches[: 1 - _MIN_MATCHED_PEAKS], matches[_MIN_MATCHED_PEAKS - 1 :]
    is_dense = (lasts - firsts < _WINDOW_PEAKS) & (candidates[firsts] == candidates[lasts])
    if is_dense.any():
        is_shared[rows[matches[np.convolve(is_dense, np.ones(_MIN_MATCHED_PEAKS, bool))]]] = True
    return is_shared


def _detect_peaks(powers: Floats) -> Bools:
    """Return a mask of the prominent local maxima of (n_frames, n_bins) `powers`."""
    powers *= np.arange(_BINS.start, _BINS.stop, dtype=np.float32)  # offsets the slope of speech
    maxima = _filter_maximum(_filter_maximum(powers, _PEAK_FRAME_RADIUS).T, _PEAK_BIN_RADIUS).T
    # Steady hum would match at every offset.
    is_steady = powers < -_MIN_PROMINENCE * _filter_maximum(-powers, _PEAK_FRAME_RADIUS)
    levels = _filter_maximum(powers.max(axis=1, keepdims=True), _LEVEL_FRAME_RADIUS)
    is_peak: Bools = (powers == maxima) & ~is_steady & (powers > _MIN_RELATIVE_POWER * levels)
    return is_peak


def _filter_maximum(values: Floats, radius: int) -> Floats:
    """Return the maximum of the rows within `radius` of each row."""
    maxima = values.copy(order="K")
    for step in range(1, radius + 1):
        np.maximum(maxima[step:], values[:-step], out=maxima[step:])
        np.maximum(maxima[:-step], values[step:], out=maxima[:-step])
    return maxima


def _find_candidate_offsets(query_keys: Ints, reference_keys: Ints) -> tuple[Ints, Ints]:
    """Return the time offsets with enough votes, in frames, and the query's cell of each."""
    frame_mask = (1 << _FRAME_BITS) - 1
    nearest = reference_keys.searchsorted(query_keys)
    starts = reference_keys.searchsorted(query_keys & ~frame_mask).clip(nearest - _MAX_NEIGHBOURS)
    stops = reference_keys.searchsorted(query_keys | frame_mask).clip(max=nearest + _MAX_NEIGHBOURS)
    matched_keys = np.repeat(query_keys, stops - starts)
    offsets = reference_keys[concatenate_ranges(starts, stops - starts)] - matched_keys
    votes = offsets << _FRAME_BITS | (matched_keys & frame_mask) // _CELL_FRAMES
    votes.sort()
    is_candidate = votes[_MIN_VOTES - 1 :] == votes[: 1 - _MIN_VOTES]
    candidates = np.unique(votes[_MIN_VOTES - 1 :][is_candidate])
    return candidates >> _FRAME_BITS, candidates & frame_mask
