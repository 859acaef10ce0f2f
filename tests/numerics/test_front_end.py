from dataclasses import replace

import numpy as np
import pytest
import scipy.stats
from harness import synthesise_speech

from speakerfuse.errors import InputError
from speakerfuse.numerics.features.cepstra import FeatureExtractor, build_filterbank, compute_deltas
from speakerfuse.numerics.features.normalisation import normalise_features
from speakerfuse.settings import FrontEnd


def compute_reference_features(samples):
    """Return the default front end's frames and their positions, as docs/methods.md specifies."""
    signal = samples - samples.mean()
    signal = signal - 0.97 * np.r_[signal[0], signal[:-1]]
    bin_mels = 1127 * np.log(1 + np.arange(129) * 8000 / 256 / 700)
    edge_mels = np.linspace(*(1127 * np.log(1 + np.array([200, 3800]) / 700)), 21)
    filters = np.array([np.interp(bin_mels, edge_mels[i : i + 3], [0, 1, 0]) for i in range(19)])
    power_spectra = [
        np.abs(np.fft.rfft(signal[start : start + 200] * np.hamming(200), 256)) ** 2
        for start in range(0, len(signal) - 199, 80)
    ]
    band_energies = np.array(power_spectra) @ filters.T
    energy = band_energies.sum(axis=1)
    reference_energy = np.percentile(energy, 99, method="lower")
    dct_matrix = np.sqrt(2 / 19) * np.cos(
        np.pi * np.outer(np.arange(19) + 0.5, np.arange(1, 13)) / 19
    )
    cepstra = np.log(band_energies / reference_energy + 1e-8) @ dct_matrix
    delta_orders = [np.c_[cepstra, np.log(energy / reference_energy + 1e-8)]]
    for _ in range(2):
        padded = np.pad(delta_orders[-1], [(2, 2), (0, 0)], "edge")
        delta_orders.append((padded[3:-1] - padded[1:-3] + 2 * (padded[4:] - padded[:-4])) / 10)
    speech_positions = np.flatnonzero(energy >= reference_energy / 1000)
    frames = np.hstack(delta_orders)[speech_positions]
    return frames - frames.mean(axis=0), speech_positions


def test_default_features_match_reference_implementation():
    samples = synthesise_speech(seconds=12)
    expected, speech_positions = compute_reference_features(samples)
    features = FeatureExtractor(FrontEnd())(samples)
    assert 0 < len(speech_positions) < 1198
    assert features.positions.tolist() == speech_positions.tolist()
    assert features.frames.shape[1] == 39
    np.testing.assert_allclose(features.frames, expected, atol=1e-3)


@pytest.mark.parametrize("gain", [1e-25, 0.003, 32768, 1e25])
@pytest.mark.parametrize("normalisation", ["mean", "none"])
def test_features_are_invariant_to_gain(gain, normalisation):
    extract_features = FeatureExtractor(FrontEnd(normalisation=normalisation))
    scaled_features = extract_features((synthesise_speech() * gain).astype(np.float32))
    np.testing.assert_allclose(
        scaled_features.frames, extract_features(synthesise_speech()).frames, atol=1e-3
    )


def test_features_are_invariant_to_dc_offset():
    extract_features = FeatureExtractor(FrontEnd())
    np.testing.assert_allclose(
        extract_features(synthesise_speech() + 0.3).frames,
        extract_features(synthesise_speech()).frames,
        atol=2e-3,
    )


def test_speech_is_detected_after_long_digital_silence():
    samples = np.r_[np.zeros(4_000_000), synthesise_speech()]
    features = FeatureExtractor(FrontEnd())(samples)
    assert features.positions.min() >= 49_997
    assert len(features.positions) > 200
    assert np.isfinite(features.frames).all()


def test_disabled_vad_keeps_every_frame():
    features = FeatureExtractor(FrontEnd(detect_speech=False))(synthesise_speech())
    assert features.positions.tolist() == list(range(398))


def test_lifter_scales_each_cepstral_coefficient():
    settings = FrontEnd(filters=24, cepstra=15, energy=False, derivatives=0, normalisation="none")
    frames = FeatureExtractor(settings)(synthesise_speech()).frames
    liftered_frames = FeatureExtractor(replace(settings, lifter=22))(synthesise_speech()).frames
    lifter_weights = 1 + 11 * np.sin(np.pi * np.arange(1, 16) / 22)
    np.testing.assert_allclose(liftered_frames, frames * lifter_weights, atol=1e-3)


def test_linear_filters_are_evenly_spaced():
    settings = FrontEnd(filter_scale="linear", filters=15, low_hz=0, high_hz=4000)
    assert build_filterbank(settings, 256).argmax(axis=0).tolist() == list(range(8, 128, 8))


def test_filters_narrower_than_fft_resolution_are_rejected():
    with pytest.raises(InputError, match="too narrow"):
        FeatureExtractor(FrontEnd(filters=200))


def test_deltas_of_linear_ramp_equal_its_slope():
    np.testing.assert_allclose(compute_deltas(3.0 * np.arange(20)[:, None], 3)[3:-3], 3)


@pytest.mark.parametrize("n_frames", [30, 200])
@pytest.mark.parametrize("method", ["sliding-mean", "sliding-mean-variance", "warp"])
def test_sliding_normalisation_matches_per_frame_reference(method, n_frames):
    frames = np.random.default_rng(0).normal(5, 2, (n_frames, 3)).round(1).astype(np.float32)
    expected = []
    for t, frame in enumerate(frames):
        window = frames[max(0, min(t - 25, n_frames - 50)) :][:50]
        quantiles = (window < frame).mean(axis=0) + (window == frame).mean(axis=0) / 2
        expected.append(
            {
                "sliding-mean": frame - window.mean(axis=0),
                "sliding-mean-variance": (frame - window.mean(axis=0)) / window.std(axis=0),
                "warp": scipy.stats.norm.ppf(quantiles),
            }[method]
        )
    np.testing.assert_allclose(normalise_features(frames, method, 50), expected, atol=1e-5)


def test_variance_normalisation_maps_constant_feature_to_zero():
    frames = np.c_[np.random.default_rng(0).normal(3, 7, 100), np.ones(100)].astype(np.float32)
    normalised = normalise_features(frames, "mean-variance", 300)
    np.testing.assert_allclose(
        [normalised.mean(axis=0), normalised.std(axis=0)], [[0, 0], [1, 0]], atol=1e-5
    )
