"""Shorten-compressed SPHERE, which libsndfile rejects.

No single library decodes every sample coding: PyAV decodes PCM, and desphere decodes companded
samples.
"""

import io
import re
import subprocess
import sys
from importlib.util import find_spec
from itertools import islice, takewhile

import numpy as np
import soundfile

from speakerfuse.errors import InputError

# Summed over channels; 256 per channel is typical. PyAV returns all blocks of a buffer at once,
# and both the buffer and each block grow with this value.
MAX_BLOCK_SAMPLES = 4096

# desphere decodes the entire stream, in arbitrary-precision integers, before it checks the declared
# length. It runs in a subprocess so that CPU and memory limits can be applied.
_DESPHERE_SCRIPT = """
import contextlib, resource, sys, desphere
for limit_id, limit in zip((resource.RLIMIT_CPU, resource.RLIMIT_DATA), map(int, sys.argv[1:])):
    with contextlib.suppress(ValueError, OSError):  # the existing hard limit is lower
        resource.setrlimit(limit_id, (limit, limit))
try:
    sys.stdout.buffer.write(desphere.transcode_bytes(sys.stdin.buffer.read()))
except (desphere.DesphereError, MemoryError) as error:
    sys.exit(str(error))
"""


def is_compressed_sphere(header: bytes) -> bool:
    return header.startswith(b"NIST_1A") and "embedded" in _get_field(header, "sample_coding")


def parse_declared_sizes(header: bytes) -> tuple[int, int, int]:
    """Return (n_frames, sample_rate, n_channels) from a SPHERE header."""

    def parse_positive_int(field_name: str) -> int:
        if not (match := re.fullmatch(r"0*([1-9][0-9]{0,17})", _get_field(header, field_name))):
            raise _make_damage_error(f"its header has no usable {field_name}")
        return int(match[1])

    return (
        parse_positive_int("sample_count"),
        parse_positive_int("sample_rate"),
        parse_positive_int("channel_count"),
    )


def decompress_sphere(content: bytes) -> io.BytesIO:
    """Return the samples of the SPHERE file `content` as a WAV file.

    Time and memory are bounded by the declared sizes, which the caller must check first.
    """
    coding = _get_field(content, "sample_coding").lower()
    is_pcm = coding.startswith("pcm") and _get_field(content, "sample_n_bytes") == "2"
    if "shorten" not in coding or not (is_pcm or "shorten-v2" in coding):
        raise InputError(
            f"SPHERE in the coding '{coding}' cannot be read. Convert it with sph2pipe."
        )
    if not (is_pcm or find_spec("desphere")):
        raise InputError(
            "SPHERE compressed with shorten needs speakerfuse's extra `shorten`: "
            "run `pip install desphere`."
        )
    return _decode_pcm(content) if is_pcm else _decode_companded_samples(content)


def _get_field(content: bytes, field_name: str) -> str:
    """Return the value of a SPHERE header field, or '' if it is missing."""
    header = content[:4096].partition(b"end_head")[0].decode("latin-1")
    match = re.search(rf"(?m)^{field_name} -\w+ (\S+)", header)
    return match[1] if match else ""


def _parse_block_size(content: bytes) -> int:
    """Return the samples per shorten block, summed over channels.

    The stream starts with "ajkg" and a version byte. The sample type, channel count and block size
    follow, each Rice-coded and preceded by its Rice parameter.
    """
    size_match = re.match(rb"NIST_1A\s+(\d{1,9})\s", content)
    shorten_header = content[int(size_match[1]) :][:64] if size_match else b""
    if not re.match(rb"ajkg[\1-\3]", shorten_header):
        raise _make_damage_error("no shorten stream of a known version follows its header")
    bits = iter("".join(f"{byte:08b}" for byte in shorten_header[5:]))

    def read_rice_code(n_low_bits: int) -> int:
        quotient = len(list(takewhile("0".__eq__, bits)))
        return quotient << n_low_bits | int("0" + "".join(islice(bits, n_low_bits)), 2)

    _, n_channels, block_size = (read_rice_code(read_rice_code(2)) for _ in range(3))
    return n_channels * block_size


def _decode_pcm(content: bytes) -> io.BytesIO:
    import av

    if _parse_block_size(content) > MAX_BLOCK_SAMPLES:
        raise _make_damage_error(f"its blocks exceed the limit of {MAX_BLOCK_SAMPLES:,} samples")
    n_declared, sample_rate, n_channels = parse_declared_sizes(content)
    samples, n_decoded = np.empty((n_declared, n_channels), np.int16), 0
    try:
        with av.open(io.BytesIO(content), "r", format="nistsphere") as container:
            for frame in container.decode(audio=0):
                if (frame.format.name, len(frame.planes)) != ("s16p", n_channels):
                    raise _make_damage_error(
                        "its sample format or channel count does not match its header"
                    )
                if n_decoded + frame.samples > n_declared:
                    raise _make_damage_error(f"it has more samples than its header's {n_declared}")
                samples[n_decoded : n_decoded + frame.samples] = frame.to_ndarray().T
                n_decoded += frame.samples
    except (av.FFmpegError, IndexError, UnicodeError) as error:
        raise _make_damage_error(getattr(error, "strerror", "no audio")) from None
    # FFmpeg skips undecodable data, so only a comparison with the header detects damage.
    if n_decoded != n_declared:
        raise _make_damage_error(
            f"it has {n_decoded} samples, and its header declares {n_declared}"
        )
    checksum = str(samples.sum(dtype=np.int64) % 65536)
    if (declared_checksum := _get_field(content, "sample_checksum")) not in ("", checksum):
        raise _make_damage_error(
            f"its checksum is {checksum}, and its header declares {declared_checksum[:80]}"
        )
    soundfile.write(wav_buffer := io.BytesIO(), samples, sample_rate, format="RF64")
    return wav_buffer


def _decode_companded_samples(content: bytes) -> io.BytesIO:
    n_frames, _, n_channels = parse_declared_sizes(content)
    n_samples = n_frames * n_channels
    # Both limits are several times what a valid file requires.
    max_cpu_seconds = 2 + len(content) // 20_000 + n_samples // 10**6
    max_bytes = (48 << 20) + 64 * n_samples
    command = [sys.executable, "-P", "-c", _DESPHERE_SCRIPT, str(max_cpu_seconds), str(max_bytes)]
    process = subprocess.run(command, input=content, capture_output=True)
    if process.returncode:
        last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise _make_damage_error(
            last_line[:200] or "decoding needs more time or memory than its declared size allows"
        )
    return io.BytesIO(process.stdout)


def _make_damage_error(reason: str) -> InputError:
    return InputError(f"SPHERE with shorten that is damaged, truncated or unsupported ({reason})")
