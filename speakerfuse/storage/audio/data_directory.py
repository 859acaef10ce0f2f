"""The DATA argument: a Kaldi data directory, or a directory of audio files."""

import math
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path

from speakerfuse.errors import InputError, format_count, format_examples
from speakerfuse.storage.audio.decoding import AudioSource, is_audio
from speakerfuse.storage.audio.segment import Segment
from speakerfuse.storage.filesystem.paths import is_existing_path, iter_visible_files
from speakerfuse.storage.text.maps import read_labels, read_sexes
from speakerfuse.storage.text.tables import format_number_hint, read_rows, sanitise_id, write_rows

LIST_NAMES = ("wav.scp", "segments", "utt2spk", "utt2session", "spk2gender")

# A file with one of these suffixes is reported, not skipped, if it cannot be decoded.
_AUDIO_SUFFIXES = frozenset(
    ".3gp .aac .aif .aifc .aiff .amr .au .caf .flac .m4a .m4b .mp3 .mp4 .oga .ogg .opus .sph "
    ".w64 .wav .wave .webm .wma .wv1 .wv2".split()
)


@dataclass(frozen=True)
class Recording:
    source: AudioSource
    segments: list[Segment]


def read_data_directory(directory: Path, allow_commands: bool = False) -> list[Recording]:
    """Return the recordings that have segments. Recordings and segments are sorted by id."""
    if not directory.is_dir():
        directory.stat()  # raises OSError if the path is missing or inaccessible
        raise InputError(f"{directory}: expected a directory of audio or a Kaldi data directory")
    speakers: dict[str, str] = {}
    if is_existing_path(directory / "wav.scp"):
        sources = _read_wav_scp(directory / "wav.scp", allow_commands)
    else:
        sources, speakers = _find_audio_files(directory)
    if is_existing_path(segments_path := directory / "segments") and segments_path.is_file():
        segments = list(_read_segments(segments_path, sources))
    else:
        segments = [Segment(recording_id, recording_id) for recording_id in sources]
    segments = _label_segments(segments, directory, speakers)
    recordings: dict[str, Recording] = {}
    for segment in sorted(segments, key=attrgetter("recording", "id")):
        recording = recordings.setdefault(
            segment.recording, Recording(sources[segment.recording], [])
        )
        recording.segments.append(segment)
    return list(recordings.values())


def write_data_directory(
    directory: Path, sources: Mapping[str, Path | AudioSource], segments: Sequence[Segment]
) -> None:
    """Write a Kaldi data directory, sorted as Kaldi's tools require."""
    segments = sorted(segments, key=lambda segment: segment.id)
    recording_ids = sorted({segment.recording for segment in segments})
    write_rows(
        directory / "wav.scp",
        [(recording_id, _format_source(sources[recording_id])) for recording_id in recording_ids],
    )
    write_rows(
        directory / "segments",
        [(segment.id, segment.recording, segment.start, segment.end or -1) for segment in segments],
    )
    write_rows(directory / "utt2spk", [(segment.id, segment.speaker) for segment in segments])
    if any(segment.session for segment in segments):
        write_rows(
            directory / "utt2session", [(segment.id, segment.session) for segment in segments]
        )
    if sexes := sorted({(segment.speaker, segment.sex) for segment in segments if segment.sex}):
        write_rows(directory / "spk2gender", sexes)


def _format_source(source: Path | AudioSource) -> str:
    """Return the wav.scp entry for `source`."""
    if isinstance(source, Path):
        source = AudioSource(str(source))
    if source.is_command:
        return f"{source.location} |"
    path = str(Path(source.location).parent.resolve() / Path(source.location).name)
    # wav.scp has no other syntax for a channel. The reader parses this command instead of running
    # it, so it works for any audio format.
    return f"sph2pipe -f wav -c {source.channel} {shlex.quote(path)} |" if source.channel else path


def _read_wav_scp(path: Path, allow_commands: bool) -> dict[str, AudioSource]:
    sources = {}
    rows = read_rows(path, "id path", 2, 2, greedy_last_field=True)
    for source_line, (recording_id, location) in rows:
        if not location.endswith("|"):
            if re.search(r'^"|\\|\t', location) and not Path(location).exists():
                raise InputError(
                    f"{source_line}: there is no file '{location}'. Write a local path, with / "
                    "and not \\, without quotation marks, and as the last column."
                )
            sources[recording_id] = AudioSource(location)
        elif sphere_source := _parse_sph2pipe_command(location[:-1]):
            sources[recording_id] = sphere_source
        elif allow_commands:
            sources[recording_id] = AudioSource(location[:-1].strip(), is_command=True)
        else:
            raise InputError(
                f"{source_line}: the entry is a shell command. "
                "If you trust this wav.scp, pass --allow-commands."
            )
    return sources


def _parse_sph2pipe_command(command: str) -> AudioSource | None:
    """Return the file and channel of a sph2pipe format conversion, or None for other commands."""
    try:
        program, *options, path = shlex.split(command)
    except ValueError:
        return None
    match = re.fullmatch(
        r"(?:-f ?(?:wav|rif|sph) |-p |-c ?([1-9][0-9]?) )*", " ".join([*options, ""])
    )
    if Path(program).name != "sph2pipe" or not match:
        return None
    return AudioSource(path, channel=int(match[1]) if match[1] else None)


def _find_audio_files(directory: Path) -> tuple[dict[str, AudioSource], dict[str, str]]:
    """Return (sources, speakers) by recording id. Each top-level subdirectory is a speaker."""
    sources: dict[str, AudioSource] = {}
    speakers: dict[str, str] = {}
    speaker_directories: dict[str, str] = {}
    for path in iter_visible_files(directory):
        if path.suffix.lower() not in _AUDIO_SUFFIXES and not (path.is_file() and is_audio(path)):
            continue
        relative_path = path.relative_to(directory)
        recording_id = sanitise_id(relative_path.with_suffix("").as_posix())
        if re.search(r"[\ud800-\udfff]", recording_id):
            raise InputError(f"{path}: the name is not UTF-8, so cannot be an id. Rename it.")
        if recording_id in sources:
            raise InputError(
                f"{sources[recording_id].location} and {path} would both have the id "
                f"'{recording_id}'. Rename one."
            )
        sources[recording_id] = AudioSource(str(path))
        if "/" in recording_id:
            speaker = speakers[recording_id] = recording_id.partition("/")[0]
            subdirectory = relative_path.parts[0]
            first_subdirectory = speaker_directories.setdefault(speaker, subdirectory)
            if first_subdirectory != subdirectory:
                raise InputError(
                    f"{directory / first_subdirectory} and {directory / subdirectory} would both "
                    f"be the speaker '{speaker}'. Rename one, or merge them."
                )
    if not sources:
        raise InputError(f"{directory}: contains neither a wav.scp nor any audio")
    return sources, speakers


def _read_segments(path: Path, sources: dict[str, AudioSource]) -> Iterator[Segment]:
    rows = read_rows(path, "id recording start end", 4, 4)
    for source_line, (segment_id, recording_id, *time_fields) in rows:
        if recording_id not in sources:
            raise InputError(
                f"{source_line}: there is no recording '{recording_id}'. Add it to wav.scp."
            )
        try:
            start, end = map(float, time_fields)
        except ValueError:
            start = end = math.nan
        if not (0 <= start < end < math.inf or (0 <= start < math.inf and end == -1)):
            raise InputError(
                f"{source_line}: expected a start and a later end in seconds, such as 0.5 2.25 "
                f"(-1 is the recording's end), but found '{' '.join(time_fields)}'"
                + format_number_hint(" ".join(time_fields))
            )
        yield Segment(
            segment_id, recording_id, start, None if end == -1 else end, source_line=source_line
        )


def _label_segments(
    segments: list[Segment], directory: Path, recording_speakers: dict[str, str]
) -> list[Segment]:
    """Return `segments` with speaker, sex and session set from the label files in `directory`.

    Without utt2spk, the speaker comes from `recording_speakers` or defaults to the segment id.
    """

    def read_segment_labels(file_name: str, line_format: str) -> dict[str, str]:
        if not is_existing_path(directory / file_name):
            return {}
        labels = read_labels(directory / file_name, line_format)
        if missing_ids := [segment.id for segment in segments if segment.id not in labels]:
            raise InputError(
                f"{directory / file_name}: has no line for "
                f"{format_count(len(missing_ids), 'segment')} ({format_examples(missing_ids)}). "
                "Add them."
            )
        return labels

    segment_speakers = read_segment_labels("utt2spk", "segment speaker")
    sessions = read_segment_labels("utt2session", "segment session")
    speakers = [
        segment_speakers.get(segment.id) or recording_speakers.get(segment.recording, segment.id)
        for segment in segments
    ]
    sexes = {}
    if is_existing_path(sexes_path := directory / "spk2gender"):
        sexes = read_sexes(sexes_path)
        if sexes.keys().isdisjoint(speakers):
            raise InputError(
                f"{sexes_path}: names none of the speakers "
                f"({format_examples(dict.fromkeys(speakers))}). "
                "Use the names in utt2spk or of the subdirectories."
            )
    return [
        replace(
            segment,
            speaker=speaker,
            sex=sexes.get(speaker, ""),
            session=sessions.get(segment.id, ""),
        )
        for segment, speaker in zip(segments, speakers, strict=True)
    ]
