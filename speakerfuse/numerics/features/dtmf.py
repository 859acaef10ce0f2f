"""Removal of keypad (DTMF) tones, which are too short for the VAD's test for beeps."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from speakerfuse.arrays import Floats
from speakerfuse.numerics.features.vad import sum_windows

_FREQUENCIES_HZ = np.array([697, 770, 852, 941, 1209, 1336, 1477, 1633])  # rows, then columns
_SHIFT_SECONDS = 0.01
_MIN_ENERGY_FRACTION = 0.8
_MIN_WEAKER_FRACTION = 0.1
_RUN_FRAMES = 3
_MARGIN_FRAMES = 4
_BLOCK_FRAMES = 4096


def remove_dtmf_tones(samples: Floats, sample_rate: int) -> Floats:
    """Return (n_samples,) `samples` without the intervals in which a keypad tone dominates."""
    shift = round(_SHIFT_SECONDS * sample_rate)
    if len(samples) < 2 * shift or not (sample_range := np.ptp(samples)):
        return samples
    window = np.hanning(2 * shift)
    phases = 2 * np.pi * np.outer(range(2 * shift), _FREQUENCIES_HZ) / sample_rate
    # Scaled so that a tone's squared outputs equal its windowed energy.
    basis = (
        np.hstack([np.cos(phases), np.sin(phases)]) * (2 * window @ window) ** 0.5 / window.sum()
    )
    basis, window = basis.astype(np.float32), (window / sample_range).astype(np.float32)
    frames, is_tone = sliding_window_view(samples, 2 * shift)[::shift], []
    for start in range(0, len(frames), _BLOCK_FRAMES):
        block = frames[start : start + _BLOCK_FRAMES] * window
        # (n_frames, 2): the strongest row tone and the strongest column tone.
        strongest = ((block @ basis) ** 2).reshape(-1, 2, 2, 4).sum(axis=1).max(axis=2)
        energy = np.vecdot(block, block)
        is_tone.append(
            (strongest.sum(axis=1) > _MIN_ENERGY_FRACTION * energy)
            & (strongest.min(axis=1) > _MIN_WEAKER_FRACTION * energy)
        )
    is_run_centre = sum_windows(np.concatenate(is_tone), _RUN_FRAMES) == _RUN_FRAMES
    if not is_run_centre.any():
        return samples
    is_kept = np.repeat(sum_windows(is_run_centre, _RUN_FRAMES + 2 * _MARGIN_FRAMES) == 0, shift)
    return samples[np.pad(is_kept, (shift // 2, len(samples) - len(is_kept) - shift // 2), "edge")]
