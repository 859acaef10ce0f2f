import kaldi_native_fbank
import numpy as np
import pytest
import soxr
from harness import synthesise_speech

from speakerfuse.numerics.features.fbank import FbankExtractor


@pytest.mark.parametrize(
    ("sample_rate", "n_filters", "window_type", "gain"),
    [(16000, 80, "povey", 1), (16000, 80, "hamming", 32768), (8000, 40, "povey", 1)],
)
def test_fbank_matches_kaldi_native_fbank(sample_rate, n_filters, window_type, gain):
    speech = soxr.resample(synthesise_speech(seconds=12), 8000, sample_rate)
    samples = (speech + np.random.default_rng(0).normal(0.01, 1e-3, len(speech))).astype(np.float32)
    samples[:2000] = 0  # reaches the energy floor
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither = 0
    options.frame_opts.samp_freq = sample_rate
    options.frame_opts.window_type = window_type
    options.mel_opts.num_bins = n_filters
    oracle = kaldi_native_fbank.OnlineFbank(options)
    oracle.accept_waveform(sample_rate, (samples * gain).tolist())
    expected = np.array([oracle.get_frame(index) for index in range(oracle.num_frames_ready)])
    actual = FbankExtractor(sample_rate, n_filters, window_type).compute_fbank(samples, gain)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-3)
