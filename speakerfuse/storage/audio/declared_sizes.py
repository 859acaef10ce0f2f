"""Limits on the sizes that an audio header declares, and detection of truncated files."""

import re

import soundfile

from speakerfuse.errors import InputError

MAX_HOURS = 24
MAX_RATE = 768_000
MAX_CHANNELS = 64
# Silence compresses to almost zero bytes, so the file size must bound a length that can only be
# verified by decoding.
MAX_SAMPLES_PER_BYTE = 32
MIN_SAMPLE_LIMIT = 1 << 20  # allowed for a file of any size
UNSPECIFIED_FRAME_COUNT = 2**63 - 1

_SIZE_MISMATCH_PATTERN = (
    r"(RIFF|FORM|riff|Riff size|data|SSND|Data Size) *: (\d+) \(should be (\d+)\)"
)
# Programs that write to a pipe declare approximately one of these sizes.
_PLACEHOLDER_SIZES = (2**31, 2**32, 2**63)


def check_audio_limits(n_frames: int, sample_rate: int, n_channels: int) -> None:
    if n_channels > MAX_CHANNELS:
        raise InputError(f"has {n_channels:,} channels, and the limit is {MAX_CHANNELS}")
    if sample_rate > MAX_RATE:
        raise InputError(f"sampled at {sample_rate:,} Hz, and the limit is {MAX_RATE:,} Hz")
    if n_frames > MAX_HOURS * 3600 * sample_rate:
        raise InputError(f"longer than the limit of {MAX_HOURS} hours, or its header is damaged")


def check_samples_per_byte(n_samples: int, n_bytes: int) -> None:
    if n_samples > max(MIN_SAMPLE_LIMIT, MAX_SAMPLES_PER_BYTE * n_bytes):
        raise InputError(
            f"damaged or nearly all silence: exceeds the limit of {MAX_SAMPLES_PER_BYTE} samples "
            "per byte. If it plays, convert it to WAV."
        )


def is_length_estimated(sound_file: soundfile.SoundFile, header: bytes) -> bool:
    """Return whether the file is an MP3 without a length tag."""
    return sound_file.format == "MP3" and b"Xing" not in header and b"Info" not in header


def is_truncated(
    sound_file: soundfile.SoundFile, header: bytes, n_bytes: int, n_frames_read: int
) -> bool:
    """Return whether the file is shorter than its header declares.

    libsndfile decodes a truncated file without an error, and at most notes it in its log.
    """
    decoder_log = sound_file.extra_info
    if sound_file.format == "OGG":
        return "end-of-stream" in decoder_log.lower()
    if sound_file.format == "NIST":
        match = re.search(rb"sample_count -i (\d+)", header)
        return match is not None and n_frames_read < int(match[1])
    if sound_file.format == "MP3":
        return n_frames_read < sound_file.frames and not is_length_estimated(sound_file, header)
    chunk_sizes = re.findall(_SIZE_MISMATCH_PATTERN, decoder_log)
    if sound_file.format in ("RF64", "W64"):  # libsndfile logs their data size without checking it
        data_sizes = re.findall(r"(?:data|Data size) : (\d+)", decoder_log)
        chunk_sizes += [("data", size, n_bytes) for size in data_sizes]
    for chunk_name, declared_size, actual_size in chunk_sizes:
        # Long tags can fill the log before the data chunk, so the container size is checked too.
        # Some writers miscalculate the container size by the length of a header.
        tolerance = 64 if chunk_name in ("RIFF", "FORM") else 0
        is_placeholder = any(
            abs(int(declared_size) - size) <= 1 << 24 for size in _PLACEHOLDER_SIZES
        )
        if int(actual_size) + tolerance < int(declared_size) and not is_placeholder:
            return True
    return bool(n_frames_read < sound_file.frames < UNSPECIFIED_FRAME_COUNT)
