"""Simulated shared conditions, and the codecs in them."""

import numpy as np
import pytest
import soxr
from harness import synthesise_speech
from scipy import signal

from speakerfuse.numerics.features import conditions
from speakerfuse.storage.audio.codecs import transcode_samples

SPEECH = soxr.resample(synthesise_speech(), 1, 2).astype(np.float32)


def compute_peak_correlation(samples):
    return (
        np.abs(signal.correlate(samples, SPEECH)).max()
        / np.linalg.norm(samples)
        / np.linalg.norm(SPEECH)
    )


@pytest.mark.parametrize(("name", "codec_rate", "bit_rates"), sorted(set(conditions._CODECS)))
def test_codec_is_lossy_but_keeps_the_signal(name, codec_rate, bit_rates):
    decoded = transcode_samples(SPEECH, conditions.SAMPLE_RATE, name, codec_rate, bit_rates[0])
    assert len(decoded) == len(SPEECH)
    assert 0.6 < compute_peak_correlation(decoded) < 0.99999


def test_recordings_share_a_condition_but_not_its_noise():
    def degrade(stage_name, seed):
        generated = (
            conditions.generate_condition(np.random.default_rng(i), None) for i in range(50)
        )
        stage = next(item.stages[stage_name] for item in generated if stage_name in item.stages)
        return stage(SPEECH, np.random.default_rng(seed))

    np.testing.assert_array_equal(degrade("room", 0), degrade("room", 1))
    assert compute_peak_correlation(degrade("room", 0)) < 0.99
    first_noise, second_noise = (degrade("noise", seed) - SPEECH for seed in (0, 1))
    assert abs(np.corrcoef(first_noise, second_noise)[0, 1]) < 0.2
    assert first_noise.std() == pytest.approx(second_noise.std(), rel=1e-3)
