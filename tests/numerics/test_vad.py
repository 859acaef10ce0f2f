import numpy as np
import pytest
from harness import synthesise_speech

from speakerfuse.numerics.features.vad import VoiceActivityDetector

RATE = 8000


def generate_noise(seconds):
    return np.random.default_rng(0).normal(0, 1e-4, seconds * RATE)


def detect_speech(*signals):
    samples = np.concatenate(signals).astype(np.float32)
    return samples, VoiceActivityDetector(RATE).detect_speech(samples)


def test_intervals_locate_speech_in_seconds():
    speech = synthesise_speech(seconds=4)
    samples, regions = detect_speech(generate_noise(3), speech, generate_noise(5), speech)
    # The detector adds a margin of 0.5 s.
    assert regions.intervals == pytest.approx(np.array([[3, 7], [12, 16]]), abs=0.6)
    duration = np.diff(regions.intervals).sum()
    assert 4 < regions.speech_seconds < duration
    assert len(regions.select_samples(samples, RATE)) == round(duration * RATE)


def test_intervals_after_a_removed_beep_refer_to_the_original_samples():
    beep = 0.9 * np.sin(2 * np.pi * 1000 * np.arange(3 * RATE) / RATE)
    _, regions = detect_speech(beep, generate_noise(2), synthesise_speech(seconds=4))
    assert regions.intervals == pytest.approx(np.array([[5, 9]]), abs=0.6)


def test_noise_has_no_intervals():
    samples, regions = detect_speech(generate_noise(3))
    assert (regions.intervals.shape, regions.speech_seconds) == ((0, 2), 0)
    assert len(regions.select_samples(samples, RATE)) == 0
