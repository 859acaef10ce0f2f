import numpy as np
import pytest
from harness import synthesise_speech
from scipy import signal

from speakerfuse.numerics.features.augmentation import perturb_speed, simulate_channel
from speakerfuse.numerics.features.cepstra import FeatureExtractor
from speakerfuse.numerics.features.pitch import track_pitch
from speakerfuse.settings import FrontEnd


def generate_harmonic_tone(pitch_hz, sample_rate):
    times = np.arange(sample_rate) / sample_rate
    harmonics = (np.sin(2 * np.pi * pitch_hz * k * times) / k for k in range(1, 10))
    return sum(harmonics).astype(np.float32)


def estimate_pitch(samples, sample_rate):
    """Return the median pitch in Hz and the median voicing of `samples`."""
    frame_centres = np.arange(10, 80) * sample_rate / 100
    log_pitch, voicing = track_pitch(samples, sample_rate, frame_centres).T
    return np.exp(np.median(log_pitch)), np.median(voicing)


@pytest.mark.parametrize("sample_rate", [8000, 16000])
@pytest.mark.parametrize("pitch_hz", [90, 123, 210, 350])
def test_pitch_estimate_is_accurate_and_scales_with_speed(pitch_hz, sample_rate):
    tone = generate_harmonic_tone(pitch_hz, sample_rate)
    estimated_hz, tone_voicing = estimate_pitch(tone, sample_rate)
    assert estimated_hz == pytest.approx(pitch_hz, rel=0.02)
    noise = np.random.default_rng(0).normal(size=sample_rate)
    _, noise_voicing = estimate_pitch(noise, sample_rate)
    assert tone_voicing > 0.5 > noise_voicing
    perturbed_hz, _ = estimate_pitch(perturb_speed(tone, 1.1), sample_rate)
    assert perturbed_hz == pytest.approx(1.1 * pitch_hz, rel=0.02)


def test_pitch_features_are_appended_and_invariant_to_gain():
    cepstral_frames = FeatureExtractor(FrontEnd())(synthesise_speech()).frames
    frames, attenuated_frames = (
        FeatureExtractor(FrontEnd(pitch=True))(synthesise_speech() * gain).frames
        for gain in (1, 2**-30)
    )
    assert frames.shape[1] == FrontEnd(pitch=True).feature_dim == 43
    assert np.array_equal(frames[:, :39], cepstral_frames)
    assert frames == pytest.approx(attenuated_frames, abs=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_simulated_channel_alters_signal_but_preserves_coherence(seed):
    samples = synthesise_speech()[: 30_001 + seed].astype(np.float32)
    augmented_samples = simulate_channel(samples, 8000, np.random.default_rng(seed))
    assert (augmented_samples.shape, augmented_samples.dtype) == (samples.shape, np.float32)
    coherence = signal.coherence(samples, augmented_samples, 8000, nperseg=2048)[1]
    assert 0.4 < coherence[80:250].mean() <= 1
    assert np.corrcoef(samples, augmented_samples)[0, 1] < 0.999
