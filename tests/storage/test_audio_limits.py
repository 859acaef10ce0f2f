"""Audio with excessive declared sizes, extreme compression ratios or corrupt headers."""

import io
import re
import struct
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import soundfile
from harness import (
    read_features,
    run_command,
    run_shell,
    synthesise_speech,
    write_audio,
    write_file,
)
from shorten import encode_rice, encode_shorten_sphere, encode_ulong

from speakerfuse.errors import InputError
from speakerfuse.storage.audio.decoding import AudioSource, decode_audio, is_audio, read_audio

SAMPLES_PER_DAY = 24 * 3600 * 8000
UINT8_TYPE, PCM_TYPE, MU_LAW_TYPE = 2, 3, 8
QUIT_COMMAND, LPC_COMMAND, ZERO_COMMAND = (encode_rice(command, 2) for command in (4, 7, 8))


def encode_audio(file_format, samples=None, sample_rate=8000, **options):
    samples = synthesise_speech() if samples is None else samples
    soundfile.write(content := io.BytesIO(), samples, sample_rate, format=file_format, **options)
    return content.getvalue()


def patch_bytes(content, marker, offset, struct_format, value):
    """Return `content` with `value` packed at `offset` bytes from the start of `marker`."""
    content = bytearray(content)
    struct.pack_into(struct_format, content, content.index(marker) + offset, value)
    return bytes(content)


def set_sphere_field(content, field_name, value):
    header = re.sub(rf"({field_name} -i) \d+".encode(), rf"\1 {value}".encode(), content[:1024])
    return header[:1024].ljust(1024) + content[1024:]


def compute_crc(content, n_bits, polynomial):
    checksum = 0
    for byte in content:
        checksum ^= byte << n_bits - 8
        for _ in range(8):
            checksum = checksum << 1 ^ (polynomial if checksum >> n_bits - 1 else 0)
    return checksum.to_bytes(n_bits // 8)


def set_flac_length(content, declared_length):
    format_bits = int.from_bytes(content[18:26]) >> 36 << 36
    return patch_bytes(content, b"fLaC", 18, ">Q", format_bits | declared_length)


def build_silent_flac(n_samples, declared_length):
    """Return FLAC with 32,768 samples per 14-byte frame. `declared_length` 0 is unspecified."""
    header = b"fLaC\x80\0\0\x22\x80\0\x80\0" + encode_audio("FLAC")[12:42]
    frames = []
    for frame_index in range(n_samples >> 15):
        frame = b"\xff\xf8\xf4\x08" + chr(frame_index).encode(errors="surrogatepass")
        frame += compute_crc(frame, 8, 0x107) + bytes(3)
        frames.append(frame + compute_crc(frame, 16, 0x18005))
    return set_flac_length(header, declared_length) + b"".join(frames)


def build_ogg(declared_length):
    content = encode_audio("OGG", synthesise_speech(seconds=12))
    earlier_pages, marker, page_tail = content.rpartition(b"OggS")
    page = patch_bytes(marker + page_tail, marker, 6, "<Q", declared_length)
    page = patch_bytes(page, marker, 22, "<I", 0)  # the CRC is computed with its field zeroed
    return earlier_pages + page[:22] + compute_crc(page, 32, 0x104C11DB7)[::-1] + page[26:]


def build_shorten_sphere(sample_type, declared_length, commands, block_size=65_535, n_channels=1):
    header = set_sphere_field(
        encode_shorten_sphere(np.zeros(1))[:1024], "sample_count", declared_length
    )
    if sample_type == MU_LAW_TYPE:
        header = set_sphere_field(
            header.replace(b"26 pcm,", b"27 ulaw,")[:1024], "sample_n_bytes", 1
        )
    stream_header = "".join(map(encode_ulong, [sample_type, n_channels, block_size, 1, 0, 0]))
    bits = stream_header + commands + QUIT_COMMAND
    bits += "0" * (-len(bits) % 32)
    return header + b"ajkg\2" + int(bits, 2).to_bytes(len(bits) // 8)


def build_oversized_files():
    """Return {file name: (content, expected error fragment)}."""
    wav, sphere = encode_audio("WAV"), encode_audio("NIST")
    shorten_sphere = encode_shorten_sphere(synthesise_speech()[:999])
    silence_commands = ZERO_COMMAND * (3 * SAMPLES_PER_DAY // 65_535)
    # Each sample is 32 times the previous sample.
    divergent_commands = (
        LPC_COMMAND
        + encode_rice(0, 3)
        + encode_rice(1, 2)
        + encode_rice(2048, 7)
        + encode_rice(2, 1) * 65_535
    )
    return {
        "long.wav": (patch_bytes(wav, b"data", 4, "<I", 3 << 30), "truncated"),
        "long.rf64": (patch_bytes(encode_audio("RF64"), b"ds64", 8, "<Q", 1 << 50), "truncated"),
        "long.w64": (patch_bytes(encode_audio("W64"), b"riff", 16, "<Q", 1 << 50), "truncated"),
        "data.rf64": (patch_bytes(encode_audio("RF64"), b"ds64", 16, "<Q", 1 << 50), "truncated"),
        "data.w64": (patch_bytes(encode_audio("W64"), b"data", 16, "<Q", 1 << 50), "truncated"),
        "long.aiff": (patch_bytes(encode_audio("AIFF"), b"SSND", 4, ">I", 3 << 30), "truncated"),
        "long.flac": (set_flac_length(encode_audio("FLAC"), SAMPLES_PER_DAY + 1), "24 hours"),
        "day.flac": (set_flac_length(encode_audio("FLAC"), SAMPLES_PER_DAY), "truncated"),
        "48khz.flac": (
            set_flac_length(encode_audio("FLAC", sample_rate=48_000), 1 << 31),
            "truncated",
        ),
        "long.ogg": (build_ogg(1 << 50), "24 hours"),
        "long.sph": (set_sphere_field(sphere, "sample_count", 1 << 50), "truncated"),
        "high_rate.wav": (patch_bytes(wav, b"fmt ", 12, "<I", 2**31 - 1), "768,000 Hz"),
        "high_rate.sph": (set_sphere_field(shorten_sphere, "sample_rate", 768_001), "768,000 Hz"),
        "channels.wav": (encode_audio("WAV", np.zeros((9, 65))), "65 channels"),
        "channels.sph": (set_sphere_field(shorten_sphere, "channel_count", 1 << 40), "limit is 64"),
        "header.wav": (patch_bytes(wav, b"fmt ", 4, "<I", 2**31 - 2), "damaged"),
        "header.sph": (shorten_sphere.replace(b"   1024\n", b"2000000000\n"), "damaged"),
        "unspecified.flac": (build_silent_flac(SAMPLES_PER_DAY // 4, 0), "32 samples per byte"),
        "days.sph": (
            build_shorten_sphere(PCM_TYPE, 3 * SAMPLES_PER_DAY, silence_commands),
            "24 hours",
        ),
        "day.sph": (
            build_shorten_sphere(PCM_TYPE, SAMPLES_PER_DAY, silence_commands),
            "32 samples per byte",
        ),
        "blocks.sph": (
            build_shorten_sphere(PCM_TYPE, 8000, silence_commands),
            "limit of 4,096 samples",
        ),
        "one_second.sph": (
            build_shorten_sphere(PCM_TYPE, 8000, ZERO_COMMAND * (SAMPLES_PER_DAY // 2048), 4096),
            "more samples than",
        ),
        "mu_law.sph": (
            build_shorten_sphere(MU_LAW_TYPE, 8000, silence_commands),
            "more time or memory",
        ),
        "growth.sph": (
            build_shorten_sphere(MU_LAW_TYPE, 8000, divergent_commands),
            "more time or memory",
        ),
    }


def test_oversized_audio_is_rejected_within_time_and_memory_limits():
    files = build_oversized_files()
    for name, (content, _) in files.items():
        write_file(f"audio/{name}.wav", content)
    script = "ulimit -v 3000000 -t 30; speakerfuse extract audio -o f.h5 --jobs 1"
    lines = run_shell(script, status=1).stderr.splitlines()[1:]
    errors = dict(line.strip().removeprefix("audio/").split(".wav: ", 1) for line in lines)
    assert errors.keys() == files.keys()
    assert not {
        name: errors[name] for name, (_, expected) in files.items() if expected not in errors[name]
    }


def test_max_sample_rate_and_channel_count_are_accepted():
    content = encode_audio("WAV", np.tile(synthesise_speech()[:9600, None], 64), 768_000)
    assert len(decode_audio(io.BytesIO(content), None, 8000)) == 100


def test_flac_and_w64_with_unspecified_length_are_read():
    w64 = patch_bytes(encode_audio("W64"), b"riff", 16, "<Q", 2**63 - 1)
    for content in (set_flac_length(encode_audio("FLAC"), 0), w64):
        np.testing.assert_array_equal(
            decode_audio(io.BytesIO(content), None, 8000), synthesise_speech()
        )


@pytest.mark.parametrize("bitrate_mode", ["CONSTANT", "VARIABLE"])
def test_mp3_without_length_tag_is_read_completely_or_rejected(bitrate_mode):
    # The loud start has a high bit rate, from which libsndfile underestimates the length.
    samples = np.r_[
        np.random.default_rng(0).normal(0, 0.2, 4000), synthesise_speech(seconds=12) / 30
    ]
    content = encode_audio("MP3", samples, 44_100, bitrate_mode=bitrate_mode, compression_level=0.5)
    write_file("a.mp3", content[content.index(content[:2], 100) :])
    if bitrate_mode == "CONSTANT":
        assert len(read_audio(AudioSource("a.mp3"), 44_100)) >= len(samples)
    else:
        with pytest.raises(InputError, match="without a length tag"):
            read_audio(AudioSource("a.mp3"), 44_100)


def test_overflow_in_resampling_is_rejected():
    content = encode_audio("WAV", np.sign(synthesise_speech()) * 3.3e38, 16_000, subtype="FLOAT")
    with pytest.raises(InputError, match="too large"):
        decode_audio(io.BytesIO(content), None, 8000)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_invalid_seek_in_piped_audio_prints_no_traceback():
    content = patch_bytes(encode_audio("NIST"), b"   1024", 0, "7s", b"  -1024")
    with suppress(InputError):
        decode_audio(io.BytesIO(content), None, 8000)


def test_two_hour_recording_is_extracted():
    pcm = (synthesise_speech() * 32768).astype(np.int16)
    write_audio("audio/short.wav", pcm)
    write_audio("audio/long.wav", np.tile(pcm, 7200 * 8000 // len(pcm) + 1))
    run_command("extract audio -o f.h5")
    features = read_features("f.h5")
    expected_frame_count = len(features["short"]) * 7200 * 8000 / len(pcm)
    assert len(features["long"]) == pytest.approx(expected_frame_count, rel=0.05)
    for path in ("audio/long.wav", "f.h5"):  # pytest retains its temporary directories
        Path(path).unlink()


def test_is_audio_leaks_no_file_descriptor():
    write_file("text", "This is not audio. " * 99)
    write_audio("a.wav")
    n_descriptors = len(list(Path("/dev/fd").iterdir()))
    assert [is_audio(Path(name)) for name in ("text", "a.wav")] == [False, True]
    assert len(list(Path("/dev/fd").iterdir())) == n_descriptors


@pytest.mark.parametrize(("sample_type", "n_channels"), [(UINT8_TYPE, 1), (PCM_TYPE, 2)])
def test_shorten_stream_that_does_not_match_header_is_rejected(sample_type, n_channels):
    content = build_shorten_sphere(sample_type, 256, ZERO_COMMAND * n_channels, 256, n_channels)
    with pytest.raises(
        InputError, match="sample format or channel count does not match its header"
    ):
        decode_audio(io.BytesIO(content), None, 8000)
