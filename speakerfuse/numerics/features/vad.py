"""Voice activity detection (VAD) that rejects noise, hum and tones.

Speech has voiced intervals with a broad spectrum, and their spectrum and pitch vary over time.
"""

import math
from dataclasses import dataclass

import numpy as np

from speakerfuse.arrays import Bools, Floats
from speakerfuse.numerics.features.cepstra import FeatureExtractor, build_cepstral_transform
from speakerfuse.settings import FrontEnd

_N_FILTERS = 20
_MIN_LOG_ENERGY = np.log(1e-3)  # relative to the reference energy
_MIN_VOICING = 0.45
_RUN_FRAMES = 5
_TONE_FILTERS = 4  # enough for two tones
_TONE_ENERGY_FRACTION = 0.98
_BEEP_FRAMES = 21
_MIN_PITCH_SLOPE, _MAX_PITCH_SLOPE = 0.06, 0.9  # steeper slopes are octave errors
_MIN_SLOPED_FRACTION = 0.25
_SHAPE_CEPSTRA = 8
_VARIATION_FRAMES = 201
_MIN_CEPSTRAL_VARIANCE = 2.0  # summed over the first _SHAPE_CEPSTRA
_MIN_VOICED_FRAMES = 8
_MARGIN_FRAMES = 101


@dataclass(frozen=True)
class SpeechRegions:
    intervals: Floats  # (n, 2) start and end in seconds, ascending, with a margin around the speech
    speech_seconds: float  # within the intervals, without pauses
    log_pitch: float

    def select_samples(self, samples: Floats, sample_rate: int) -> Floats:
        """Return the concatenated samples of the intervals."""
        bounds = np.rint(self.intervals * sample_rate).astype(int)
        return np.concatenate([samples[:0], *(samples[start:stop] for start, stop in bounds)])


_NO_SPEECH = SpeechRegions(np.empty((0, 2)), 0.0, math.nan)


class VoiceActivityDetector:
    def __init__(self, sample_rate: int) -> None:
        settings = FrontEnd(
            sample_rate=sample_rate,
            filters=_N_FILTERS,
            cepstra=_N_FILTERS - 1,
            high_hz=min(3800, sample_rate / 2),
            derivatives=0,
            detect_speech=False,
            normalisation="none",
            pitch=True,
        )
        self._extractor = FeatureExtractor(settings)
        self._inverse_transform = build_cepstral_transform(settings)[:-1, :-1].T.astype(np.float32)

    def detect_speech(self, samples: Floats) -> SpeechRegions:
        """Return the speech intervals of (n_samples,) finite `samples`; there may be none.

        Digital silence and input shorter than ten frames raise `InputError`.
        """
        settings = self._extractor.settings
        frames, is_tone = self._analyse_frames(samples)
        # Beeps and ringing tones are removed first, or they would raise the reference energy.
        is_high_energy_tone = is_tone & (frames[:, settings.cepstra] > _MIN_LOG_ENERGY)
        is_beep_centre = sum_windows(is_high_energy_tone, _BEEP_FRAMES) == _BEEP_FRAMES
        is_beep = sum_windows(is_beep_centre, _BEEP_FRAMES + 6) > 0
        sample_mask = self._expand_frame_mask(~is_beep, len(samples))
        if is_beep.any():
            samples = samples[sample_mask]
            if len(samples) < settings.sample_rate / 2 or not np.ptp(samples):
                return _NO_SPEECH
            frames, is_tone = self._analyse_frames(samples)

        log_energy, log_pitch, voicing, pitch_slope, _ = frames[:, settings.cepstra :].T
        is_high_energy = log_energy > _MIN_LOG_ENERGY
        is_periodic = is_high_energy & (voicing > _MIN_VOICING) & ~is_tone
        is_voiced = sum_windows(is_periodic, _RUN_FRAMES) == _RUN_FRAMES
        smoothed_cepstra = sum_windows(frames[:, :_SHAPE_CEPSTRA], _RUN_FRAMES) / _RUN_FRAMES
        is_varying = _detect_variation(smoothed_cepstra, pitch_slope, is_voiced)
        is_speech = sum_windows(is_voiced & is_varying, _MARGIN_FRAMES) > 0
        if not (n_speech_frames := int(np.count_nonzero(is_speech & is_high_energy))):
            return _NO_SPEECH

        # The intervals refer to the original samples, from before the beeps were removed.
        sample_mask[sample_mask.copy()] = self._expand_frame_mask(is_speech, len(samples))
        bounds = np.flatnonzero(np.diff(sample_mask, prepend=False, append=False))
        return SpeechRegions(
            bounds.reshape(-1, 2) / settings.sample_rate,
            n_speech_frames * settings.shift_ms / 1000,
            # Below the median: a channel without the lowest harmonics biases the pitch upwards.
            float(np.percentile(log_pitch[is_voiced & is_speech], 25)),
        )

    def _analyse_frames(self, samples: Floats) -> tuple[Floats, Bools]:
        """Return the feature frames, and a mask of those whose energy is in a few filters."""
        frames = self._extractor(samples).frames
        log_bands = frames[:, : len(self._inverse_transform)] @ self._inverse_transform
        bands = np.sort(np.exp(log_bands), axis=1)
        peak_energy = bands[:, -_TONE_FILTERS:].sum(axis=1)
        return frames, peak_energy > _TONE_ENERGY_FRACTION * bands.sum(axis=1)

    def _expand_frame_mask(self, frame_mask: Bools, n_samples: int) -> Bools:
        sample_mask = np.repeat(frame_mask, self._extractor.settings.shift_samples)
        return np.pad(sample_mask, (0, n_samples - len(sample_mask)), "edge")


def _detect_variation(cepstra: Floats, pitch_slope: Floats, is_voiced: Bools) -> Bools:
    """Return a mask of the frames around which both the voiced spectrum and the pitch vary."""
    voiced_counts = sum_windows(is_voiced, _VARIATION_FRAMES)
    voiced_cepstra, divisors = cepstra * is_voiced[:, None], voiced_counts.clip(1)[:, None]
    means = sum_windows(voiced_cepstra, _VARIATION_FRAMES) / divisors
    mean_squares = sum_windows(voiced_cepstra**2, _VARIATION_FRAMES) / divisors
    variances = (mean_squares - means**2).sum(axis=1)
    abs_pitch_slope = np.abs(pitch_slope)
    has_pitch_slope = (
        is_voiced & (abs_pitch_slope > _MIN_PITCH_SLOPE) & (abs_pitch_slope < _MAX_PITCH_SLOPE)
    )
    is_varying: Bools = (voiced_counts >= _MIN_VOICED_FRAMES) & (variances > _MIN_CEPSTRAL_VARIANCE)
    is_varying &= (
        sum_windows(has_pitch_slope, _VARIATION_FRAMES) >= _MIN_SLOPED_FRACTION * voiced_counts
    )
    return is_varying


def sum_windows(values: Floats | Bools, width: int) -> Floats:
    """Return the sum over a window of odd `width` centred on each frame."""
    padding = [(width // 2 + 1, width // 2)] + [(0, 0)] * (values.ndim - 1)
    cumulative_sums = np.cumsum(np.pad(values, padding), axis=0, dtype=float)
    window_sums: Floats = cumulative_sums[width:] - cumulative_sums[:-width]
    return window_sums
