"""Decoding of audio files, in-memory samples and the segments of DATA for an extractor."""

import hashlib
import io
import logging
import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import soundfile
from numpy.typing import ArrayLike

from speakerfuse.arrays import Floats
from speakerfuse.errors import InputError
from speakerfuse.parallel import map_parallel
from speakerfuse.storage.audio.decoding import AudioSource, decode_audio, read_hashed_audio
from speakerfuse.storage.audio.segment import Segment, slice_samples

if TYPE_CHECKING:
    from speakerfuse.storage.audio.data_directory import Recording

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Samples:
    """Audio in memory: (n_samples,) or (n_samples, n_channels), at any level."""

    values: ArrayLike
    rate: int


@dataclass(frozen=True)
class Excerpt:
    """The part of `audio` from `start` to `end` seconds, in `channel`, which counts from 1."""

    audio: str | os.PathLike[str] | Samples
    start: float = 0.0
    end: float | None = None
    channel: int | None = None

    def __post_init__(self) -> None:
        _validate_channel(self.channel)
        if not 0 <= self.start < math.inf or not (self.end is None or self.start < self.end):
            raise InputError(
                f"expected a start and a later end in seconds, not {self.start} and {self.end}"
            )


type Audio = str | os.PathLike[str] | Samples | Excerpt


@dataclass(frozen=True)
class AudioOptions:
    channel: int | None = None  # of the files with several channels
    allow_commands: bool = False
    jobs: int | None = None

    def __post_init__(self) -> None:
        _validate_channel(self.channel)


@dataclass(frozen=True)
class LoadedAudio:
    name: str  # for messages
    samples: Floats
    sha256: str | None  # of its file


@dataclass(frozen=True)
class AudioLoader:
    sample_rate: int
    min_sample_rate: int | None  # see `read_audio`
    options: AudioOptions

    def map_audio[Result](
        self,
        recordings: Sequence[Audio],
        convert: Callable[[LoadedAudio], Result],
        skip_bad: bool = False,
    ) -> list[Result]:
        """Return `convert` of each recording. The error names every unusable recording.

        With `skip_bad`, those are only logged, unless no recording is usable.
        """
        if isinstance(recordings, str) or not recordings:
            raise InputError(f"expected one recording or more, but found {recordings!r}")

        def convert_audio(audio: Audio) -> Result | InputError:
            try:
                return convert(self._load_audio(audio))
            except InputError as error:
                return InputError(f"{_format_name(audio)}: {error}")

        results = list(map_parallel(convert_audio, recordings, self.options.jobs, "audio"))
        errors = [str(result) for result in results if isinstance(result, InputError)]
        if errors and not (skip_bad and len(errors) < len(results)):
            raise InputError("\n  ".join(errors))
        for error in errors:
            log.warning("skipped %s", error)
        return [result for result in results if not isinstance(result, InputError)]

    def read_recordings(self, data: Path) -> list[Recording]:
        from speakerfuse.stages.inputs import recordings  # slow to import

        listed = recordings.read_recordings(data, None, self.options.allow_commands)
        return recordings.apply_default_channel(listed, self.options.channel, allows_mono=True)

    def map_segments[Result](
        self,
        data: Path,
        recordings: list[Recording],
        convert: Callable[[Segment, Floats], Result],
        skip_bad: bool,
        require_usable: bool = True,
    ) -> list[Result]:
        """Return `convert(segment, samples)` for each usable segment of `recordings`."""
        from speakerfuse.stages.inputs.recordings import map_usable_segments

        results = map_usable_segments(
            data,
            recordings,
            convert,
            self.sample_rate,
            skip_bad,
            self.options.jobs,
            require_usable=require_usable,
            allow_processes=False,
            min_sample_rate=self.min_sample_rate,
        )
        return list(results)

    def _load_audio(self, audio: Audio) -> LoadedAudio:
        excerpt = audio if isinstance(audio, Excerpt) else Excerpt(audio)
        channel, allows_mono = excerpt.channel or self.options.channel, not excerpt.channel
        sample_rates = self.sample_rate, self.min_sample_rate
        if isinstance(excerpt.audio, Samples):
            # Encoded as a file, so that resampling and channel selection have one implementation.
            stream, sha256 = _encode_samples(excerpt.audio), None
            samples = decode_audio(stream, channel, *sample_rates, allows_mono)
        elif isinstance(excerpt.audio, str | os.PathLike):
            source = AudioSource(os.fspath(excerpt.audio), False, channel, allows_mono)
            samples, sha256 = read_hashed_audio(source, *sample_rates)
        else:
            raise TypeError(
                f"audio must be a path or Samples(values, rate), not {type(excerpt.audio)}"
            )
        samples = slice_samples(samples, self.sample_rate, excerpt.start, excerpt.end)
        return LoadedAudio(_format_name(audio), samples, sha256)


def hash_segment_files(recordings: list[Recording]) -> dict[str, str | None]:
    """Return the SHA-256 of each segment's file, by id, or None if it cannot be read."""
    hashes: dict[str, str | None] = {}
    for recording in recordings:
        sha256, path = None, Path(recording.source.location)
        if not recording.source.is_command and path.is_file():
            with suppress(OSError), path.open("rb") as stream:
                sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
        hashes |= dict.fromkeys((segment.id for segment in recording.segments), sha256)
    return hashes


def _validate_channel(channel: int | None) -> None:
    if channel is not None and channel < 1:
        raise InputError(f"channel is {channel}, but must be at least 1")


def _encode_samples(samples: Samples) -> io.BytesIO:
    values = np.asarray(samples.values, np.float32)
    if values.ndim not in (1, 2) or values.shape[1:] > values.shape[:1] or samples.rate < 1:
        raise InputError(
            "expected (n_samples,) or (n_samples, n_channels) and a rate in Hz, "
            f"but found {values.shape} and {samples.rate}"
        )
    buffer = io.BytesIO()
    soundfile.write(buffer, values, int(samples.rate), "FLOAT", format="W64")
    buffer.seek(0)
    return buffer


def _format_name(audio: Audio) -> str:
    if not isinstance(audio, Excerpt):
        return "the samples" if isinstance(audio, Samples) else os.fspath(audio)
    details = [f"channel {audio.channel}"] if audio.channel else []
    if audio.start or audio.end:
        details += [f"{audio.start:g} s to " + (f"{audio.end:g} s" if audio.end else "the end")]
    return _format_name(audio.audio) + (f" ({', '.join(details)})" if details else "")
