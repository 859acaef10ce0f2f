"""Per-segment processing of the audio of DATA, with a report of every unusable segment."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from speakerfuse.arrays import Floats
from speakerfuse.errors import InputError, format_count
from speakerfuse.parallel import map_parallel
from speakerfuse.storage.archives.hdf5 import is_hdf5
from speakerfuse.storage.audio.cache import AUDIO_CACHE
from speakerfuse.storage.audio.data_directory import LIST_NAMES, Recording, read_data_directory
from speakerfuse.storage.audio.segment import Segment, slice_samples
from speakerfuse.storage.filesystem.paths import get_file_version

log = logging.getLogger(__name__)


_MIN_FILES_FOR_PROCESSES = 3000
_FILES_PER_BATCH = 128
_SHORT_FILE_BYTES = 1 << 20


@dataclass(frozen=True)
class _SegmentFailure:
    message: str
    segments: list[Segment]


def read_recordings(data: Path, channel: int | None, allow_commands: bool) -> list[Recording]:
    """Read the recordings of `data`, with `channel` as the default channel."""
    return apply_default_channel(read_data_directory(data, allow_commands), channel)


def apply_default_channel(
    recordings: list[Recording], channel: int | None, allows_mono: bool = False
) -> list[Recording]:
    """Set `channel` on the `recordings` whose source does not specify a channel."""
    return [
        recording
        if recording.source.channel or not channel
        else replace(
            recording, source=replace(recording.source, channel=channel, allows_mono=allows_mono)
        )
        for recording in recordings
    ]


def require_separate_output(data: Path, recordings: list[Recording], output: Path) -> None:
    """Raise InputError if `output` is one of the lists or audio files of `data`."""
    if output.is_file() and not is_hdf5(output):
        audio_paths = [
            Path(recording.source.location)
            for recording in recordings
            if not recording.source.is_command
        ]
        input_paths = [data / name for name in LIST_NAMES] + audio_paths
        if any(path.is_file() and path.samefile(output) for path in input_paths):
            raise InputError(
                f"{output}: is part of {data}, and would be overwritten. Specify another output "
                "path."
            )


def describe_recording(recording: Recording) -> list[object]:
    """Return the values that identify `recording` in a fingerprint, without decoding its audio."""
    source = recording.source
    segment_fields = [
        (segment.id, segment.start, segment.end, segment.speaker, segment.sex, segment.session)
        for segment in recording.segments
    ]
    return [source.location, source.channel, source.get_file_versions(), segment_fields]


def map_usable_segments[Result](
    data: Path,
    recordings: list[Recording],
    convert: Callable[[Segment, Floats], Result],
    sample_rate: int,
    skip_bad: bool | None,
    jobs: int | None,
    require_usable: bool = True,
    allow_processes: bool = True,
    min_sample_rate: int | None = None,
) -> Iterator[Result]:
    """Yield `convert(segment, samples)` for each usable segment of `recordings`.

    All audio is read before an InputError is raised, so that one run reports every unusable file.
    With `skip_bad`, failures are only logged, unless `require_usable` is set and no segment is
    usable.
    `skip_bad` is None for a command without that option.

    With `allow_processes`, many short files go to worker processes, so `convert` must be picklable
    and inexpensive. Audio from `min_sample_rate` is upsampled to `sample_rate`.
    """
    convert_batch = partial(_convert_batch, convert, sample_rate, min_sample_rate)
    batch_size = _FILES_PER_BATCH if allow_processes and _should_use_processes(recordings) else 1
    batches = [
        recordings[start : start + batch_size] for start in range(0, len(recordings), batch_size)
    ]
    failures, n_usable = [], 0
    for results in map_parallel(
        convert_batch, batches, jobs, "audio", use_processes=batch_size > 1
    ):
        for result in results:
            if isinstance(result, _SegmentFailure):
                failures.append(result)
                continue
            n_usable += 1
            if skip_bad or not failures:
                yield result
    messages = dict.fromkeys(
        failure.message for failure in failures
    )  # augmented segments repeat them
    can_continue = n_usable or not require_usable
    if failures and not (skip_bad and can_continue):
        n_failed, n_total = (
            len({segment.original_id or segment.id for item in items for segment in item.segments})
            for items in (failures, recordings)
        )
        can_skip = can_continue and skip_bad is not None
        hint = "Fix them, or pass --skip-bad to skip them." if can_skip else ""
        summary = f"{data}: {n_failed:,} of {format_count(n_total, 'segment')} cannot be used."
        raise InputError("\n  ".join([f"{summary} {hint}".strip(), *messages]))
    for message in messages:
        log.warning("skipped %s", message)


def _convert_batch[Result](
    convert: Callable[[Segment, Floats], Result],
    sample_rate: int,
    min_sample_rate: int | None,
    batch: list[Recording],
) -> list[Result | _SegmentFailure]:
    return [
        result
        for recording in batch
        for result in _convert_recording(convert, sample_rate, min_sample_rate, recording)
    ]


def _convert_recording[Result](
    convert: Callable[[Segment, Floats], Result],
    sample_rate: int,
    min_sample_rate: int | None,
    recording: Recording,
) -> list[Result | _SegmentFailure]:
    """Decode `recording` once; return the result of `convert`, or a failure, for each segment."""
    location = recording.source.location
    try:
        samples = AUDIO_CACHE.read_samples(recording.source, sample_rate, min_sample_rate)
    except InputError as error:
        return [_SegmentFailure(f"{location}: {error}", recording.segments)]
    results: list[Result | _SegmentFailure] = []
    for segment in recording.segments:
        try:
            results.append(
                convert(
                    *_slice_segment(segment, recording.source.channel or 0, samples, sample_rate)
                )
            )
        except InputError as error:
            segment_id = segment.original_id or segment.id
            context = (
                f"{segment.source_line}: '{segment_id}' of {location}"
                if segment.source_line
                else location
            )
            results.append(_SegmentFailure(f"{context}: {error}", [segment]))
    return results


def _slice_segment(
    segment: Segment, channel: int, samples: Floats, sample_rate: int
) -> tuple[Segment, Floats]:
    """Return `segment` with its end, recording duration and `channel` set, and its samples."""
    duration = len(samples) / sample_rate
    end = duration if segment.end is None else segment.end
    resolved_segment = replace(
        segment, end=min(end, duration), recording_seconds=duration, channel=channel
    )
    return resolved_segment, slice_samples(samples, sample_rate, segment.start, segment.end)


def _should_use_processes(recordings: list[Recording]) -> bool:
    """Return whether `recordings` are many short files, estimated from about 100 file sizes."""
    if len(recordings) < _MIN_FILES_FOR_PROCESSES:
        return False
    sampled_recordings = recordings[:: len(recordings) // 100 + 1]
    versions = [get_file_version(recording.source.location) for recording in sampled_recordings]
    return all(version and version[0] < _SHORT_FILE_BYTES for version in versions)
