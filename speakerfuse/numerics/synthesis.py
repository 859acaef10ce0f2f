"""A formant synthesiser of random syllables, for the demo and the tests.

A speaker's utterances differ in the speaker parameters, the channel and the noise. This session
variability is what makes the speakers hard to discriminate.
"""

from dataclasses import dataclass

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import gaussian_filter1d

from speakerfuse.arrays import Floats, Ints

SAMPLE_RATE = 8000
FRAME_SECONDS = 0.01
_HOP_SAMPLES = 80
_BIN_HZ = np.fft.rfftfreq(4 * _HOP_SAMPLES, 1 / SAMPLE_RATE).astype(np.float32)

# Four formants in Hz, the voiced fraction of the excitation, and the level in dB.
_VOWELS = {
    "iy": (280, 2250, 2950, 3500, 1, -2),
    "ih": (400, 1950, 2550, 3450, 1, -1),
    "eh": (540, 1800, 2480, 3450, 1, 0),
    "ae": (670, 1700, 2420, 3400, 1, 1),
    "aa": (730, 1100, 2450, 3400, 1, 2),
    "ao": (570, 850, 2420, 3300, 1, 1),
    "uw": (310, 900, 2250, 3300, 1, -2),
    "er": (480, 1350, 1700, 3250, 1, -1),
}
_CONSONANTS = {
    "m": (260, 1000, 2200, 3200, 1, -9),
    "n": (260, 1550, 2650, 3400, 1, -9),
    "l": (360, 1100, 2750, 3400, 1, -5),
    "r": (340, 1100, 1450, 3200, 1, -5),
    "w": (300, 650, 2200, 3300, 1, -6),
    "z": (280, 1500, 2900, 3600, 0.4, -13),
    "s": (1500, 2600, 3300, 3700, 0, -15),
    "sh": (1400, 2100, 2600, 3200, 0, -11),
    "f": (700, 1400, 2400, 3400, 0, -20),
}
_PHONES = _VOWELS | _CONSONANTS | {"sil": (500, 1500, 2500, 3500, 0, -70)}
PHONE_NAMES = list(_PHONES)
_PHONE_TARGETS = np.array(list(_PHONES.values()))
_BANDWIDTHS_HZ = np.array([90, 120, 170, 230])


@dataclass(frozen=True)
class SyntheticSpeaker:
    """Speaker parameters, each the natural logarithm of a ratio to the average male value."""

    pitch: Floats
    formant_scale: Floats  # scales every formant
    phone_formant_scales: Floats  # (n_phones, 4) scales each formant of each phone
    bandwidths: Floats  # (4,)
    spectral_tilt: Floats

    def perturb_parameters(self, rng: np.random.Generator, scale: float) -> SyntheticSpeaker:
        """Return a copy with random offsets of `scale` times the between-speaker deviation."""
        return SyntheticSpeaker(
            self.pitch + scale * rng.normal(0, 0.14, 1),
            self.formant_scale + scale * rng.normal(0, 0.035, 1),
            self.phone_formant_scales
            + scale * rng.normal(0, 0.035, self.phone_formant_scales.shape),
            self.bandwidths + scale * rng.normal(0, 0.2, 4),
            self.spectral_tilt + scale * rng.normal(0, 0.15, 1),
        )


@dataclass(frozen=True)
class Utterance:
    samples: Floats
    phone_indices: Ints  # indices into PHONE_NAMES
    phone_frame_counts: Ints  # each phone's duration


def generate_speaker(rng: np.random.Generator, is_female: bool) -> SyntheticSpeaker:
    pitch, formant_scale = np.log([[1.8], [1.15]]) * is_female
    average_speaker = SyntheticSpeaker(
        pitch, formant_scale, np.zeros((len(_PHONES), 4)), np.zeros(4), np.zeros(1)
    )
    return average_speaker.perturb_parameters(rng, 1)


def synthesise_utterance(
    speaker: SyntheticSpeaker, seconds: float, rng: np.random.Generator
) -> Utterance:
    """Synthesise one session of `speaker`: random syllables, with a random channel and noise."""
    speaker = speaker.perturb_parameters(rng, 0.5)
    phones, durations = _generate_syllables(round(seconds / FRAME_SECONDS), rng)
    targets = _PHONE_TARGETS[phones]
    targets[:, :4] *= np.exp(
        speaker.formant_scale
        + speaker.phone_formant_scales[phones]
        + rng.normal(0, 0.04, (len(phones), 4))
    )
    targets[:, 5] += rng.normal(0, 2, len(phones))
    tracks = gaussian_filter1d(np.repeat(targets, durations, axis=0), 1.2, axis=0).astype(
        np.float32
    )
    envelopes = _compute_tract_response(tracks[:, :4], speaker) * 10 ** (tracks[:, 5:] / 20)
    samples = _filter_excitation(
        _generate_excitation(speaker, tracks[:, 4], rng),
        envelopes * _generate_channel_response(rng),
    )
    noise = gaussian_filter1d(rng.standard_normal(len(samples), np.float32), rng.uniform(0.3, 1))
    samples += noise * samples.std() / noise.std() * 10 ** (-rng.uniform(22, 38) / 20)
    return Utterance(samples * rng.uniform(0.1, 0.8) / np.abs(samples).max(), phones, durations)


def _generate_syllables(n_frames: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Return the phone indices and durations of random syllables that total `n_frames`.

    A syllable is a consonant, a vowel and an optional pause.
    """
    n_syllables = n_frames // 12 + 1
    consonants = rng.integers(len(_CONSONANTS), size=n_syllables) + len(_VOWELS)
    phones = np.column_stack(
        [
            consonants,
            rng.integers(len(_VOWELS), size=n_syllables),
            np.full(n_syllables, len(_PHONES) - 1),
        ]
    )
    pauses = rng.integers(15, 45, n_syllables) * (rng.random(n_syllables) < 0.15)
    durations = np.column_stack(
        [rng.integers(5, 11, n_syllables), rng.integers(7, 18, n_syllables), pauses]
    )
    durations = np.diff(np.minimum(np.cumsum(durations), n_frames), prepend=0)
    return phones.ravel()[durations > 0], durations[durations > 0]


def _generate_excitation(
    speaker: SyntheticSpeaker, voicing: Floats, rng: np.random.Generator
) -> Floats:
    """Return glottal pulses mixed with aspiration noise by `voicing`; both have unit power."""
    pitch_contour = gaussian_filter1d(rng.standard_normal(len(voicing)), 15) * 0.8
    cycles_per_sample = (
        np.repeat(115 * np.exp(speaker.pitch + pitch_contour), _HOP_SAMPLES) / SAMPLE_RATE
    )
    pulses = np.diff(np.floor(np.cumsum(cycles_per_sample)), prepend=0) / np.sqrt(cycles_per_sample)
    voiced_fraction = np.repeat(0.95 * voicing, _HOP_SAMPLES)
    excitation: Floats = voiced_fraction * pulses + (1 - voiced_fraction) * rng.standard_normal(
        len(voiced_fraction)
    )
    return excitation.astype(np.float32)


def _compute_tract_response(formants: Floats, speaker: SyntheticSpeaker) -> Floats:
    """Return (n_frames, n_bins) unit-power magnitudes: parallel resonances with spectral tilt."""
    half_widths = (_BANDWIDTHS_HZ * np.exp(speaker.bandwidths) / 2).astype(np.float32)
    power = np.zeros((len(formants), len(_BIN_HZ)), np.float32)
    for formant, half_width in zip(formants.T, half_widths, strict=True):
        power += 1 / (1 + ((_BIN_HZ - formant[:, None]) / half_width) ** 2) ** 1.5
    power *= (1 + _BIN_HZ / 500) ** (-2 * np.exp(speaker.spectral_tilt))
    magnitudes: Floats = np.sqrt(power / power.mean(axis=1, keepdims=True))
    return magnitudes


def _generate_channel_response(rng: np.random.Generator) -> Floats:
    """Return the (n_bins,) response of a random handset: a band-pass filter with ripple."""
    orders = np.arange(1, 9)
    ripple_db = np.cos(np.outer(np.pi * _BIN_HZ / _BIN_HZ[-1], orders)) @ rng.normal(
        0, 3 / orders**0.5
    )
    low_hz, high_hz = rng.uniform(100, 350), rng.uniform(3100, 3900)
    band_pass = (_BIN_HZ / low_hz) ** 2 / np.sqrt(
        (1 + (_BIN_HZ / low_hz) ** 4) * (1 + (_BIN_HZ / high_hz) ** 16)
    )
    response: Floats = band_pass * 10 ** (ripple_db / 20)
    return response.astype(np.float32)


def _filter_excitation(excitation: Floats, envelopes: Floats) -> Floats:
    """Filter each frame of `excitation` by its row of `envelopes`, with overlap-add."""
    n_frames = len(envelopes)
    window = np.pad(np.hanning(2 * _HOP_SAMPLES + 1)[:-1], _HOP_SAMPLES).astype(np.float32)
    padding = 3 * _HOP_SAMPLES // 2  # centres each window on its frame
    frames = (
        sliding_window_view(np.pad(excitation, padding), 4 * _HOP_SAMPLES)[::_HOP_SAMPLES] * window
    )
    hop_blocks = scipy.fft.irfft(scipy.fft.rfft(frames) * envelopes).reshape(
        n_frames, 4, _HOP_SAMPLES
    )
    output = np.zeros((n_frames + 3, _HOP_SAMPLES), np.float32)
    for quarter in range(4):
        output[quarter : quarter + n_frames] += hop_blocks[:, quarter]
    return output.ravel()[padding : padding + len(excitation)]
