"""Data augmentation: speed perturbation and channel simulation."""

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view

from speakerfuse.arrays import Floats
from speakerfuse.numerics.features.fft import irfft, rfft

_REVERBERATION_PROB = 0.6
_NOISE_PROB = 0.6
_ROLL_OFF_PROB = 0.4
_CODEC_PROB = 0.5
_MODULATION_PROB = 0.5
_REVERBERATION_SECONDS = (0.1, 0.7)
_DIRECT_TO_REVERBERANT_DB = (-2, 15)
_SIGNAL_TO_NOISE_DB = (5, 30)
_CODEC_SNR_DB = (8, 25)
_CODEC_HOP_SECONDS = 0.016
_GATE_DB = (15, 40)
_MODULATION_DB = 6
_MODULATION_SECONDS = 0.08
_EQUALISER_DB = 3
_NOISE_COLOUR_DB = 6
_COSINE_ORDERS = np.arange(1, 9)
# Frequency responses are sampled at these fractions of the band, which are denser at low
# frequencies, as on an auditory scale.
_KNOTS = np.linspace(0, 1, 129) ** 2


def perturb_speed(samples: Floats, speed: float) -> Floats:
    """Resample `samples` to play `speed` times as fast.

    Pitch and formants scale together, as between speakers of different vocal tract lengths.
    """
    resampled: Floats = samples if speed == 1 else soxr.resample(samples, speed, 1)
    return resampled


def simulate_channel(samples: Floats, sample_rate: int, rng: np.random.Generator) -> Floats:
    """Return `samples` filtered by a random microphone response.

    Reverberation, additive noise and lossy coding are each applied with a fixed probability.
    """
    fft_size = find_fast_fft_size(len(samples) + round(sample_rate * _REVERBERATION_SECONDS[1]))
    normalised = np.divide(samples - samples.mean(), np.ptp(samples) or 1, dtype=np.float32)
    spectrum = rfft(normalised, fft_size)
    if rng.random() < _REVERBERATION_PROB:
        room = rng.uniform(*_REVERBERATION_SECONDS), _DIRECT_TO_REVERBERANT_DB
        spectrum *= rfft(generate_impulse_response(sample_rate, *room, rng), fft_size)
    if rng.random() < _NOISE_PROB:
        noise = rfft(generate_noise(fft_size, sample_rate, rng))
        noise *= interpolate_response(generate_noise_response(rng), len(noise))
        noise_scale = 10 ** (-rng.uniform(*_SIGNAL_TO_NOISE_DB) / 20)
        spectrum += noise * float(noise_scale * np.linalg.norm(spectrum) / np.linalg.norm(noise))
    response = generate_equaliser_response(_EQUALISER_DB, rng)
    if rng.random() < _ROLL_OFF_PROB:
        response *= generate_bandpass_response(sample_rate, rng)
    spectrum *= interpolate_response(response, len(spectrum))
    filtered = irfft(spectrum, fft_size)[: len(samples)]
    return simulate_codec(filtered, sample_rate, rng) if rng.random() < _CODEC_PROB else filtered


def generate_noise(n_samples: int, sample_rate: int, rng: np.random.Generator) -> Floats:
    """Return (n_samples,) white noise, with random amplitude modulation at `_MODULATION_PROB`."""
    noise = rng.standard_normal(n_samples, np.float32)
    if rng.random() < _MODULATION_PROB:
        knots = rng.standard_normal(int(n_samples / sample_rate / _MODULATION_SECONDS) + 2)
        envelope = 10 ** (knots * _MODULATION_DB / 20)
        noise *= np.interp(np.linspace(0, len(knots) - 1, n_samples), range(len(knots)), envelope)
    return noise


def simulate_codec(samples: Floats, sample_rate: int, rng: np.random.Generator) -> Floats:
    """Approximate a codec or denoiser: add signal-shaped noise, or zero low-energy STFT bins."""
    hop = round(sample_rate * _CODEC_HOP_SECONDS)
    window = np.sin(np.pi * (np.arange(2 * hop, dtype=np.float32) + 0.5) / (2 * hop))
    padded = np.pad(samples, (hop, 2 * hop - len(samples) % hop))
    stft = rfft(sliding_window_view(padded, 2 * hop)[::hop] * window)
    magnitudes = np.abs(stft)
    frame_rms = np.sqrt(np.mean(magnitudes * magnitudes, axis=1, keepdims=True))
    if rng.random() < 1 / 3:
        stft *= magnitudes > frame_rms * 10 ** (-rng.uniform(*_GATE_DB) / 20)
    else:
        noise = rng.standard_normal((*stft.shape, 2), np.float32).view(np.complex64)[..., 0]
        shaping_exponent = rng.random()
        noise_scale = 10 ** (-rng.uniform(*_CODEC_SNR_DB) / 20)
        stft += noise * (
            noise_scale * magnitudes**shaping_exponent * frame_rms ** (1 - shaping_exponent)
        )
    frames = irfft(stft, 2 * hop) * window
    output: Floats = (frames[:-1, hop:] + frames[1:, :hop]).ravel()[: len(samples)]
    return output


def generate_noise_response(rng: np.random.Generator) -> Floats:
    """Return a random magnitude response at `_KNOTS` that colours white noise."""
    ripples = generate_equaliser_response(_NOISE_COLOUR_DB, rng)
    response: Floats = ripples / (1 + 8 * _KNOTS) ** rng.uniform(0, 1.5)
    return response


def generate_impulse_response(
    sample_rate: int,
    decay_seconds: float,
    direct_db_range: tuple[float, float],
    rng: np.random.Generator,
) -> Floats:
    """Return a room impulse response: a direct path and noise that decays by 60 dB.

    The direct-to-reverberant ratio is drawn from `direct_db_range`.
    """
    n_samples = round(sample_rate * decay_seconds)
    response = rng.standard_normal(n_samples) * np.logspace(0, -3, n_samples)
    response *= 10 ** (-rng.uniform(*direct_db_range) / 20) / np.linalg.norm(response)
    response[0] = 1
    return response.astype(np.float32)


def generate_equaliser_response(scale_db: float, rng: np.random.Generator) -> Floats:
    """Return a smooth random magnitude response at `_KNOTS`, with ripples of about `scale_db`."""
    amplitudes_db = rng.standard_normal(len(_COSINE_ORDERS)) * scale_db / np.sqrt(_COSINE_ORDERS)
    response: Floats = 10 ** (
        amplitudes_db @ np.cos(np.pi * np.outer(_COSINE_ORDERS, np.sqrt(_KNOTS))) / 20
    )
    return response


def generate_bandpass_response(sample_rate: int, rng: np.random.Generator) -> Floats:
    """Return a random band-pass response at `_KNOTS`, as of a small microphone or a telephone."""
    frequencies_hz = _KNOTS * sample_rate / 2 + 1
    highpass_term = (rng.uniform(30, 450) / frequencies_hz) ** (2 * rng.integers(1, 5))
    lowpass_term = (frequencies_hz / (sample_rate * rng.uniform(0.33, 0.525))) ** (
        2 * rng.integers(2, 12)
    )
    response: Floats = ((1 + highpass_term) * (1 + lowpass_term)) ** -0.5
    return response


def interpolate_response(response: Floats, n_bins: int) -> Floats:
    """Interpolate `response` from `_KNOTS` to `n_bins` evenly spaced FFT bins."""
    return np.interp(np.linspace(0, 1, n_bins), _KNOTS, response).astype(np.float32)


def find_fast_fft_size(min_size: int) -> int:
    """Return an FFT size of at least `min_size` whose prime factors are all 2, 3 or 5."""
    return min(factor << (-(-min_size // factor) - 1).bit_length() for factor in (2, 6, 10, 18, 30))
