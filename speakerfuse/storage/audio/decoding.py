"""Decoding of libsndfile's formats and shorten to one channel at a requested sample rate."""

import hashlib
import io
import os
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile
import soxr

from speakerfuse.arrays import Floats
from speakerfuse.errors import InputError, format_count
from speakerfuse.storage.audio.declared_sizes import (
    UNSPECIFIED_FRAME_COUNT,
    check_audio_limits,
    check_samples_per_byte,
    is_length_estimated,
    is_truncated,
)
from speakerfuse.storage.audio.shorten import (
    decompress_sphere,
    is_compressed_sphere,
    parse_declared_sizes,
)
from speakerfuse.storage.filesystem.atomic import write_bytes_atomically
from speakerfuse.storage.filesystem.paths import get_file_version

_BLOCK_SAMPLES = 1 << 21  # summed over channels
_MIN_CHANNEL_CORRELATION = 0.999  # lossy codecs make identical channels differ slightly
_HEADER_BYTES = 4096


@dataclass(frozen=True)
class AudioSource:
    """A file path or, with `is_command`, a shell command that writes audio to standard output."""

    location: str
    is_command: bool = False
    channel: int | None = None  # 1-based
    allows_mono: bool = False  # a mono file is read whatever `channel` is

    def get_file_versions(self) -> list[list[int]]:
        """Return the version of the file or, for a command, of each argument as a possible file."""
        paths = [self.location]
        if self.is_command:
            with suppress(ValueError):  # the shell reports the syntax error
                paths = shlex.split(self.location)
        return list(map(get_file_version, paths))


class _SequentialSoundFile(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        # Otherwise soundfile seeks after each read, which resets MP3's bit reservoir.
        return False


class _SeekTolerantBuffer(io.BytesIO):
    def seek(self, offset: int, whence: int = 0) -> int:
        # A damaged header makes libsndfile seek to invalid offsets, and an exception in its
        # callback would print a traceback.
        with suppress(ValueError, OverflowError):
            super().seek(offset, whence)
        return self.tell()


def is_audio(path: Path) -> bool:
    with path.open("rb", buffering=0) as stream:
        if stream.read(7) == b"NIST_1A":
            return True
        try:
            _open_decoder(stream).close()
        except soundfile.LibsndfileError:
            return False
    return True


def read_audio(source: AudioSource, sample_rate: int, min_sample_rate: int | None = None) -> Floats:
    """Return (n_samples,) finite float32 samples. The caller adds the file name to errors.

    Audio below `sample_rate` is rejected, or upsampled if it has at least `min_sample_rate`.
    """
    with _open_source(source) as stream:
        return decode_audio(
            stream, source.channel, sample_rate, min_sample_rate, source.allows_mono
        )


def read_hashed_audio(
    source: AudioSource, sample_rate: int, min_sample_rate: int | None
) -> tuple[Floats, str]:
    """Return the samples as `read_audio` does, and the SHA-256 of the file, which may be a pipe."""
    with _open_source(source) as stream:
        samples = decode_audio(
            stream, source.channel, sample_rate, min_sample_rate, source.allows_mono
        )
        stream.seek(0)
        return samples, hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]


def decode_audio(
    stream: BinaryIO,
    channel: int | None,
    sample_rate: int,
    min_sample_rate: int | None = None,
    allows_mono: bool = False,
) -> Floats:
    header = _read_header(stream)
    if is_compressed_sphere(header):
        n_frames, file_sample_rate, n_channels = parse_declared_sizes(header)
        check_audio_limits(n_frames, file_sample_rate, n_channels)
        check_samples_per_byte(n_frames * n_channels, stream.seek(0, os.SEEK_END))
        stream.seek(0)
        stream = decompress_sphere(stream.read())
    if isinstance(stream, io.BytesIO):
        stream = _SeekTolerantBuffer(stream.getvalue())
    n_bytes = stream.seek(0, os.SEEK_END)
    try:
        with _open_decoder(stream) as sound_file:
            channel = None if allows_mono and sound_file.channels == 1 else channel
            samples = _decode_samples(
                sound_file, header, n_bytes, channel, sample_rate, min_sample_rate
            )
            # libsndfile stops at the length that it estimated from the first frame's bit rate.
            if (
                is_length_estimated(sound_file, header)
                and stream.tell() < 0.98 * n_bytes - _HEADER_BYTES
            ):
                raise InputError(
                    "a variable-bit-rate MP3 without a length tag cannot be read to its end. "
                    "Convert it to FLAC."
                )
            return samples
    except soundfile.LibsndfileError as error:
        reason = error.error_string.removeprefix("Error : ").rstrip(".")
        raise InputError(
            f"damaged, truncated or in an unknown format ({reason}). "
            "If it plays, convert it to FLAC."
        ) from None


def write_wav(path: Path, samples: Floats, sample_rate: int) -> None:
    # Resampling can overshoot full scale.
    pcm_samples = np.clip(np.rint(samples * 32768), -32768, 32767).astype(np.int16)
    buffer = io.BytesIO()
    soundfile.write(buffer, pcm_samples, sample_rate, format="WAV")
    # Rewriting identical content would change the file's mtime and make its features stale.
    if not (path.is_file() and path.read_bytes() == buffer.getvalue()):
        write_bytes_atomically(path, buffer.getvalue())


@contextmanager
def _open_source(source: AudioSource) -> Iterator[BinaryIO]:
    """Yield a seekable stream of the file or of the command's output."""
    if source.is_command:
        process = subprocess.run(
            ["bash", "-o", "pipefail", "-c", source.location],
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        if process.returncode:
            last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise InputError(f"the command failed with status {process.returncode}: {last_line}")
        yield io.BytesIO(process.stdout)
        return
    try:
        with io.FileIO(source.location) as stream:
            yield stream if stream.seekable() else io.BytesIO(stream.read())
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None


def _read_header(stream: BinaryIO) -> bytes:
    """Return the first _HEADER_BYTES after any ID3 tag, which may contain a large image."""
    header = stream.read(_HEADER_BYTES)
    if not header:
        raise InputError("empty: 0 bytes")
    if header.startswith(b"ID3"):
        tag_size = sum(byte << 7 * index for index, byte in enumerate(reversed(header[6:10])))
        stream.seek(10 + tag_size)
        return stream.read(_HEADER_BYTES)
    return header


def _open_decoder(stream: BinaryIO) -> soundfile.SoundFile:
    # Given a path, libsndfile would infer the format of unrecognised content from the extension.
    stream.seek(0)
    return _SequentialSoundFile(
        stream if isinstance(stream, io.BytesIO) else os.dup(stream.fileno())
    )


def _decode_samples(
    sound_file: soundfile.SoundFile,
    header: bytes,
    n_bytes: int,
    channel: int | None,
    sample_rate: int,
    min_sample_rate: int | None,
) -> Floats:
    """Return the (n_samples,) samples of `channel`, resampled to `sample_rate`.

    If `channel` is None, all channels must carry the same signal.
    """
    file_sample_rate, n_channels = sound_file.samplerate, sound_file.channels
    has_length = sound_file.frames != UNSPECIFIED_FRAME_COUNT
    check_audio_limits(sound_file.frames if has_length else 0, file_sample_rate, n_channels)
    if min_sample_rate and file_sample_rate < min_sample_rate:
        raise InputError(
            f"sampled at {file_sample_rate} Hz, but the extractor requires at least "
            f"{min_sample_rate} Hz"
        )
    if not min_sample_rate and file_sample_rate < sample_rate:
        raise InputError(
            f"sampled at {file_sample_rate} Hz, below the front end's {sample_rate} Hz. "
            "Use a front end with a lower sample_rate and high_hz; see --conf."
        )
    if channel and channel > n_channels:
        raise InputError(f"has {format_count(n_channels, 'channel')}, so no channel {channel}")
    resampler = None
    if file_sample_rate != sample_rate:
        resampler = soxr.ResampleStream(file_sample_rate, sample_rate, 1)
    should_compare_channels = channel is None and n_channels > 1
    channel_scatter = np.zeros((n_channels, n_channels))
    chunks, n_frames_read = [], 0
    while n_frames_read < sound_file.frames and len(
        block := _read_block(sound_file, n_frames_read)
    ):
        n_frames_read += len(block)
        if not has_length:
            check_audio_limits(n_frames_read, file_sample_rate, n_channels)
            check_samples_per_byte(n_frames_read * n_channels, n_bytes)
        samples = np.ascontiguousarray(block[:, (channel or 1) - 1])
        used_samples = block if should_compare_channels else samples
        if not (sound_file.subtype == "PCM_16" or np.isfinite(used_samples).all()):
            raise InputError("contains NaN or infinite samples")
        if should_compare_channels:
            centred_block = block.T.astype(np.float64, order="C")  # NumPy is slow on short rows
            centred_block -= centred_block.mean(axis=1, keepdims=True)
            channel_scatter += centred_block @ centred_block.T
        chunks.append(resampler.resample_chunk(samples) if resampler else samples)
    if is_truncated(sound_file, header, n_bytes, n_frames_read):
        raise InputError(
            f"truncated: the audio ends after {n_frames_read / file_sample_rate:.2f} s"
        )
    if not n_frames_read:
        raise InputError("empty: a header without samples")
    if should_compare_channels and not _has_duplicate_channels(channel_scatter):
        raise InputError(f"has {n_channels} different channels. Select one with --channel.")
    if resampler:
        chunks.append(resampler.resample_chunk(np.empty(0, np.float32), last=True))
        if not all(np.isfinite(chunk).all() for chunk in chunks):
            raise InputError("contains samples that are too large to resample")
    return np.concatenate(chunks) if len(chunks) > 1 else chunks[0]


def _read_block(sound_file: soundfile.SoundFile, n_frames_read: int) -> Floats:
    """Return the next (n_frames, n_channels) samples, with full scale at 1."""
    block: Floats
    # Limited to the remaining frames: soundfile zero-fills the excess, which slows short files.
    n_frames = min(_BLOCK_SAMPLES // sound_file.channels, sound_file.frames - n_frames_read)
    if sound_file.subtype == "PCM_16":  # libsndfile's conversion to float is slower than NumPy's
        block = sound_file.read(n_frames, "int16", always_2d=True) * np.float32(2**-15)
    else:
        block = sound_file.read(n_frames, "float32", always_2d=True)
    return block


def _has_duplicate_channels(channel_scatter: Floats) -> bool:
    """Return whether all channels carry one signal, from the (n_channels, n_channels) scatter."""
    norms = np.sqrt(np.diag(channel_scatter))
    if not norms.all():
        return not norms.any()
    return bool((np.abs(channel_scatter[0]) >= _MIN_CHANNEL_CORRELATION * norms[0] * norms).all())
