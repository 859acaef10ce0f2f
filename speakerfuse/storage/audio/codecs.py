"""Lossy coding and decoding in memory, to simulate transmission channels."""

import io
from typing import Any

import numpy as np
import soundfile
import soxr

from speakerfuse.arrays import Floats

_PEAK = 0.5
_FLUSH_SECONDS = 0.3  # more than any codec's delay
_CONTAINERS = {"g722": "g722", "g723_1": "g723_1", "g726": "wav", "libmp3lame": "mp3"}
_CONTAINERS |= {"libopus": "ogg", "aac": "adts", "wmav2": "asf", "nellymoser": "flv"}
_CONTAINERS |= {"pcm_mulaw": "wav", "adpcm_ima_wav": "wav"}


def transcode_samples(
    samples: Floats, sample_rate: int, codec: str, codec_rate: int, bit_rate: int
) -> Floats:
    """Return (n_samples,) `samples` after FFmpeg's `codec`, or "gsm", at `codec_rate` Hz.

    The result has the input's rate and length, and may be delayed.
    """
    padded = np.pad(samples, (0, round(_FLUSH_SECONDS * sample_rate)))
    resampled = soxr.resample(padded.astype(np.float32), sample_rate, codec_rate)
    resampled *= _PEAK / (np.abs(resampled).max() or 1)
    buffer = io.BytesIO()
    if codec == "gsm":  # PyAV's FFmpeg has no encoder for it
        soundfile.write(buffer, resampled, codec_rate, "GSM610", format="WAV")
        buffer.seek(0)
        decoded, decoded_rate = soundfile.read(buffer, len(resampled), dtype="float32")
    else:
        decoded, decoded_rate = _transcode_with_ffmpeg(resampled, codec, codec_rate, bit_rate)
    output: Floats = soxr.resample(decoded, decoded_rate, sample_rate)[: len(samples)]
    return output


def _transcode_with_ffmpeg(
    samples: Floats, codec: str, sample_rate: int, bit_rate: int
) -> tuple[Floats, int]:
    import av  # slow to import

    buffer, container_format = io.BytesIO(), _CONTAINERS[codec]
    with av.open(buffer, "w", container_format) as container:
        stream: Any = container.add_stream(codec, sample_rate, layout="mono", bit_rate=bit_rate)
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate, frame.pts = sample_rate, 0
        container.mux(stream.encode(frame) + stream.encode(None))
    buffer.seek(0)
    with av.open(buffer, "r", container_format) as container:
        frames = list(container.decode(audio=0))
    return np.hstack([frame.to_ndarray()[0] for frame in frames], dtype=np.float32), frames[0].rate
