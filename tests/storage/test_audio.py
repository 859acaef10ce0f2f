import struct
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from harness import (
    read_features,
    run_command,
    run_rejected,
    synthesise_speech,
    write_audio,
    write_file,
)

from speakerfuse.storage.audio.cache import AudioCache
from speakerfuse.storage.audio.decoding import AudioSource

EXTRACT_COMMAND = "extract audio -o out.h5"


def extract_features(options=""):
    run_command(f"{EXTRACT_COMMAND} {options}")
    return read_features("out.h5")


def assert_equal_features(features, n_segments, atol=1e-3):
    first_frames, *remaining_frames = features.values()
    assert len(features) == n_segments
    for frames in remaining_frames:
        np.testing.assert_allclose(frames, first_frames, atol=atol)


def test_format_is_not_inferred_from_file_extension():
    write_file(
        "audio/text.au", "This is not audio, and its extension must not select a format. " * 200
    )
    assert "audio/text.au: damaged, truncated or in an unknown format" in run_rejected(
        EXTRACT_COMMAND
    )


def test_skip_bad_does_not_write_empty_archive():
    write_audio("audio/silent.wav", np.zeros(8000))
    assert "1 of 1 segment" in run_rejected(EXTRACT_COMMAND, "--skip-bad")


@pytest.mark.parametrize(
    "file_format",
    ["WAV", "WAVEX", "RF64", "W64", "AIFF", "AU", "CAF", "NIST", "FLAC", "OGG", "MP3"],
)
def test_every_format_is_read_and_rejected_when_truncated(file_format):
    write_audio("audio/a.wav", synthesise_speech(seconds=40), format=file_format)
    assert len(extract_features()["a"]) > 2500
    content = Path("audio/a.wav").read_bytes()
    write_file("audio/a.wav", content[: len(content) * 2 // 3])
    assert "truncated" in run_rejected(EXTRACT_COMMAND)


def test_truncation_is_detected_after_long_tags():
    with soundfile.SoundFile("tagged.wav", "w", 8000, 1) as file:
        file.comment = "x" * 1950
        file.write(synthesise_speech())
    write_audio("plain.mp3", synthesise_speech(seconds=40))
    id3_tag = b"ID3\x03\0\0" + bytes([0, 1, 0, 0]) + bytes(1 << 14)
    for content in (Path("tagged.wav").read_bytes(), id3_tag + Path("plain.mp3").read_bytes()):
        write_file("audio/a", content)
        assert list(extract_features()) == ["a"]
        write_file("audio/a", content[: len(content) * 2 // 3])
        assert "truncated" in run_rejected(EXTRACT_COMMAND)


@pytest.mark.parametrize("placeholder_size", [0x7FFFFFFF, 0x7FFFF000, 0xFFFFFFFF])
def test_wav_with_placeholder_size_is_not_reported_as_truncated(placeholder_size):
    write_audio("audio/a.wav")
    content = bytearray(Path("audio/a.wav").read_bytes())
    content[4:8] = content[40:44] = struct.pack("<I", placeholder_size)
    write_file("audio/piped.wav", bytes(content))
    assert_equal_features(extract_features(), 2, atol=0)


def test_features_are_invariant_to_sample_format_and_gain():
    for subtype in ("PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"):
        write_audio(f"audio/{subtype}.wav", subtype=subtype)
    write_audio("audio/lossless.flac")
    write_audio("audio/amplified.wav", synthesise_speech() * 2)
    write_audio("audio/attenuated.wav", synthesise_speech() / 3000, subtype="FLOAT")
    write_audio("audio/integer_range.wav", synthesise_speech() * 32768, subtype="FLOAT")
    assert_equal_features(extract_features(), 9)


def test_higher_sample_rates_are_resampled():
    write_file("no_vad.toml", "[front_end]\ndetect_speech = false\nhigh_hz = 3500")
    for sample_rate in (8000, 11_025, 16_000, 44_100, 48_000):
        samples = soxr.resample(synthesise_speech(seconds=12), 8000, sample_rate, "VHQ")
        write_audio(f"audio/{sample_rate}.wav", samples, sample_rate, subtype="FLOAT")
    assert_equal_features(extract_features("--conf no_vad.toml"), 5, atol=0.1)


def test_fft_size_depends_on_frame_length():
    """At 48 kHz, a 256-point FFT would miss a tone in the second half of each 25 ms frame."""
    write_file("48khz.toml", "[front_end]\nsample_rate = 48000\nshift_ms = 25")
    tone_burst = np.r_[np.zeros(600), np.sin(np.arange(600) / 8)]
    write_audio("audio/a.wav", np.outer([0.5, 0] * 20, tone_burst).ravel(), 48_000)
    assert len(extract_features("--conf 48khz.toml")["a"]) == 20


def test_duplicate_channels_are_read_as_mono():
    write_audio("audio/mono.wav")
    write_audio("audio/duplicate.wav", np.c_[synthesise_speech(), synthesise_speech()])
    write_audio("audio/unbalanced.wav", np.c_[synthesise_speech(), -synthesise_speech() / 2])
    assert_equal_features(extract_features(), 3, atol=0)


@pytest.mark.parametrize(
    "second_channel",
    [synthesise_speech(1), synthesise_speech() * 0, synthesise_speech() + synthesise_speech(1) / 3],
)
def test_different_channels_require_channel_option(second_channel):
    write_audio("audio/call.wav", np.c_[synthesise_speech(), second_channel])
    message = run_rejected(EXTRACT_COMMAND)
    assert "audio/call.wav: has 2 different channels. Select one with --channel" in message


def test_channel_option_selects_channel():
    write_audio("audio/b.wav", synthesise_speech(1))
    expected = extract_features()["b"]
    write_audio("audio/b.wav", np.c_[synthesise_speech(0), synthesise_speech(1)])
    np.testing.assert_array_equal(extract_features("--channel 2")["b"], expected)
    assert "has 2 channels, so no channel 3" in run_rejected(EXTRACT_COMMAND, "--channel", 3)


def test_audio_cache_is_invalidated_when_file_changes():
    cache, source = AudioCache(), AudioSource("a.flac")
    cache.is_enabled = True
    write_audio("a.flac", synthesise_speech(0))
    assert cache.read_samples(source, 8000) is cache.read_samples(source, 8000)
    write_audio("a.flac", synthesise_speech(1))
    assert np.array_equal(cache.read_samples(source, 8000), synthesise_speech(1))
