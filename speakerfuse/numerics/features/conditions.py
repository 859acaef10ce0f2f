"""Simulated recording conditions, each of which many recordings share.

Two speakers in one room or codec resemble each other, which `simulate_channel` cannot show: it
draws a new channel for every recording.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

import numpy as np
import soxr

from speakerfuse.arrays import Floats
from speakerfuse.numerics.features import augmentation
from speakerfuse.numerics.features.fft import irfft, rfft

SAMPLE_RATE = 16_000
# Each codec's name, sample rate and choice of bit rates.
_CODECS = (
    ("gsm", 8000, (13_200,)),
    ("gsm", 8000, (13_200,)),
    ("libmp3lame", 8000, (8000, 16_000)),
    ("libmp3lame", 16_000, (16_000, 24_000, 32_000)),
    ("libopus", 8000, (6000, 8000, 12_000)),
    ("libopus", 16_000, (10_000, 16_000)),
    ("aac", 16_000, (12_000, 24_000)),
    ("g723_1", 8000, (6300,)),
    ("g726", 8000, (16_000, 24_000)),
    ("pcm_mulaw", 8000, (64_000,)),
    ("nellymoser", 8000, (16_000,)),
)
_SPEEDS = (0.87, 1.15, 1.3)  # make populations with other vocal tract lengths
_HUM_FUNDAMENTALS_HZ = (50, 60, 100, 120, 217)
_MAX_HUM_HZ = 4000
_PROBABILITIES = {
    "speed": 0.15,
    "room": 0.35,
    "noise": 0.35,
    "hum": 0.15,
    "equaliser": 0.5,
    "telephone": 0.35,
    "clipping": 0.15,
    "denoiser": 0.1,
    "codec": 0.6,
    "tandem": 0.12,
    "microphones": 0.5,
}

type Stage = Callable[[Floats, np.random.Generator], Floats]
# Takes samples, their rate, the codec's name, its sample rate and its bit rate.
type Transcoder = Callable[[Floats, int, str, int, int], Floats]


@dataclass(frozen=True)
class Condition:
    """A chain of degradations of audio at `SAMPLE_RATE`."""

    stages: dict[str, Stage]
    speed: float = 1.0

    def degrade_samples(self, samples: Floats, rng: np.random.Generator) -> Floats:
        """Return `samples` in this condition. `rng` draws what differs between recordings."""
        samples = augmentation.perturb_speed(samples, self.speed)
        for stage in self.stages.values():
            samples = stage(samples, rng).astype(np.float32)
        return samples


def generate_condition(
    rng: np.random.Generator, transcode: Transcoder, stage_names: Collection[str] | None = None
) -> Condition:
    """Return a random condition with `stage_names`, which by default follow `_PROBABILITIES`."""

    def generate_codec_stage() -> Stage:
        name, codec_rate, bit_rates = _CODECS[rng.integers(len(_CODECS))]
        bit_rate = int(rng.choice(bit_rates))
        return lambda samples, _: transcode(samples, SAMPLE_RATE, name, codec_rate, bit_rate)

    room = augmentation.generate_impulse_response(SAMPLE_RATE, rng.uniform(0.15, 1), (-8, 10), rng)
    noise_response = augmentation.generate_noise_response(rng)
    equaliser = augmentation.generate_equaliser_response(5, rng)
    telephone_band = augmentation.generate_bandpass_response(SAMPLE_RATE // 2, rng)
    hum = generate_hum_period(int(rng.choice(_HUM_FUNDAMENTALS_HZ)), rng.uniform(0.3, 2), rng)
    clipped_fraction, denoiser_seed = rng.uniform(0.03, 0.4), rng.integers(1 << 31)
    stages: dict[str, Stage] = {
        "microphones": lambda samples, rng: filter_samples(
            samples, augmentation.generate_equaliser_response(3, rng)
        ),
        "room": lambda samples, _: convolve_samples(samples, room),
        "noise": partial(_add_noise, noise_response, rng.uniform(4, 25)),
        "hum": partial(add_hum, hum, rng.uniform(5, 25)),
        "equaliser": lambda samples, _: filter_samples(samples, equaliser),
        "telephone": lambda samples, _: _filter_narrowband(samples, telephone_band),
        "clipping": lambda samples, _: clip_samples(samples, clipped_fraction),
        "denoiser": lambda samples, _: augmentation.simulate_codec(
            samples, SAMPLE_RATE, np.random.default_rng(denoiser_seed)
        ),
        "codec": generate_codec_stage(),
        "tandem": generate_codec_stage(),
    }
    if stage_names is None:
        stage_names = {name for name, p in _PROBABILITIES.items() if rng.random() < p}
    speed = float(rng.choice(_SPEEDS)) if "speed" in stage_names else 1.0
    return Condition({name: stage for name, stage in stages.items() if name in stage_names}, speed)


def convolve_samples(samples: Floats, impulse_response: Floats) -> Floats:
    fft_size = augmentation.find_fast_fft_size(len(samples) + len(impulse_response))
    spectrum = rfft(samples, fft_size) * rfft(impulse_response, fft_size)
    convolved: Floats = irfft(spectrum, fft_size)[: len(samples)] * fft_size**0.5
    return convolved


def filter_samples(samples: Floats, response: Floats) -> Floats:
    """Apply a magnitude `response` from the module `augmentation`, with zero phase."""
    fft_size = augmentation.find_fast_fft_size(len(samples))
    spectrum = rfft(samples, fft_size)
    spectrum *= augmentation.interpolate_response(response, len(spectrum))
    return irfft(spectrum, fft_size)[: len(samples)]


def clip_samples(samples: Floats, clipped_fraction: float) -> Floats:
    limit = np.quantile(np.abs(samples), 1 - clipped_fraction) or np.inf
    return samples.clip(-limit, limit)


def mix_at_snr(samples: Floats, noise: Floats, snr_db: float) -> Floats:
    mixed: Floats = samples + noise * (samples.std() / noise.std() * 10 ** (-snr_db / 20))
    return mixed


def generate_hum_period(fundamental_hz: int, decay: float, rng: np.random.Generator) -> Floats:
    """Return one second of hum. Its harmonic k has a random amplitude of about k ** -`decay`."""
    harmonics = np.arange(1, _MAX_HUM_HZ // fundamental_hz)
    spectrum = np.zeros(SAMPLE_RATE // 2 + 1, complex)
    amplitudes = rng.standard_normal((len(harmonics), 2)) @ [1, 1j]
    spectrum[harmonics * fundamental_hz] = amplitudes * harmonics**-decay
    return irfft(spectrum)


def add_hum(period: Floats, snr_db: float, samples: Floats, rng: np.random.Generator) -> Floats:
    hum = np.resize(np.roll(period, rng.integers(len(period))), len(samples))
    return mix_at_snr(samples, hum, snr_db)


def _add_noise(
    response: Floats, snr_db: float, samples: Floats, rng: np.random.Generator
) -> Floats:
    noise = augmentation.generate_noise(len(samples), SAMPLE_RATE, rng)
    return mix_at_snr(samples, filter_samples(noise, response), snr_db)


def _filter_narrowband(samples: Floats, response: Floats) -> Floats:
    """Apply `response` at half of `SAMPLE_RATE`."""
    filtered = filter_samples(soxr.resample(samples, 2, 1), response)
    restored: Floats = soxr.resample(filtered, 1, 2)
    return restored
