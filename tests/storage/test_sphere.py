import sys

import numpy as np
import pytest
import soundfile
from harness import (
    read_features,
    run_command,
    run_rejected,
    synthesise_speech,
    write_audio,
    write_file,
)
from shorten import encode_shorten_sphere

from speakerfuse.storage.audio.decoding import AudioSource, read_audio

EXTRACT_COMMAND = "extract audio -o f.h5"


def read_samples(path, channel=None):
    return read_audio(AudioSource(str(path), channel=channel), 8000)


@pytest.mark.parametrize(
    ("sphere_name", "wav_name"),
    [
        ("tone_v1_nmean0", "tone"),
        ("tone_v1_nmean4", "tone"),
        ("tone_v2_control", "tone"),
        ("ulaw_shorten_v2", "ulaw_shorten_v2"),
    ],
)
def test_files_from_other_encoders_decode_exactly(real_data_directory, sphere_name, wav_name):
    expected = soundfile.read(real_data_directory / f"sphere/{wav_name}.wav", dtype="float32")[0]
    np.testing.assert_array_equal(
        read_samples(real_data_directory / f"sphere/{sphere_name}.sph"), expected
    )


@pytest.mark.parametrize("version", [1, 2])
def test_each_shorten_channel_is_decoded(version):
    write_file(
        "audio/call.WAV",
        encode_shorten_sphere(np.c_[synthesise_speech(0), synthesise_speech(1)], version),
    )
    for channel in (1, 2):
        np.testing.assert_array_equal(
            read_samples("audio/call.WAV", channel), synthesise_speech(channel - 1)
        )
    assert "2 different channels" in run_rejected(EXTRACT_COMMAND)
    write_file("data/wav.scp", "call sph2pipe -f wav -p -c 2 audio/call.WAV |")
    write_audio("plain/call.wav", synthesise_speech(1))
    run_command("extract data -o f.h5")
    run_command("extract plain -o plain.h5")
    np.testing.assert_array_equal(read_features("f.h5")["call"], read_features("plain.h5")["call"])


@pytest.mark.parametrize(
    ("subtype", "endian"),
    [("PCM_16", "BIG"), ("PCM_16", "LITTLE"), ("ULAW", "FILE"), ("ALAW", "FILE")],
)
def test_each_uncompressed_channel_is_decoded(subtype, endian):
    stereo_samples = np.c_[synthesise_speech(0), synthesise_speech(1)]
    write_audio("call.sph", stereo_samples, format="NIST", subtype=subtype, endian=endian)
    write_audio("call.wav", stereo_samples, subtype=subtype)
    for channel in (1, 2):
        expected = soundfile.read("call.wav")[0][:, channel - 1]
        np.testing.assert_array_equal(read_samples("call.sph", channel), expected)


@pytest.mark.parametrize("end_offset", [1024, 1030, 5000, -40])
def test_truncated_shorten_is_rejected(end_offset):
    write_file("audio/a.sph", encode_shorten_sphere(synthesise_speech())[:end_offset])
    assert "a.sph: SPHERE with shorten that is damaged, truncated" in run_rejected(EXTRACT_COMMAND)


def test_truncated_mu_law_shorten_is_rejected(real_data_directory):
    write_file(
        "audio/a.sph", (real_data_directory / "sphere/ulaw_shorten_v2.sph").read_bytes()[:-200]
    )
    assert "damaged, truncated" in run_rejected(EXTRACT_COMMAND)


def test_checksum_detects_flipped_bit(real_data_directory):
    content = bytearray((real_data_directory / "sphere/tone_v2_control.sph").read_bytes())
    content[3002] ^= 1
    write_file("audio/a.sph", bytes(content))
    assert "checksum" in run_rejected(EXTRACT_COMMAND)


def test_unsupported_compression_error_names_coding():
    write_file(
        "audio/a.sph", encode_shorten_sphere(synthesise_speech()).replace(b"shorten", b"wavpack")
    )
    assert "'pcm,embedded-wavpack-v2.00' cannot be read" in run_rejected(EXTRACT_COMMAND)


def test_missing_decoder_error_names_shorten_extra(monkeypatch, real_data_directory):
    monkeypatch.setitem(sys.modules, "desphere", None)
    write_file("audio/a.sph", (real_data_directory / "sphere/ulaw_shorten_v2.sph").read_bytes())
    assert "extra `shorten`" in run_rejected(EXTRACT_COMMAND)
