"""The KING corpus, prepared for the OPD paper's closed-set identification."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from speakerfuse.corpora.counts import compare_counts
from speakerfuse.corpora.identification import (
    SPEAKERS_PER_SET,
    TEST_SECONDS,
    SpeakerSegments,
    write_identification_sets,
)
from speakerfuse.corpora.lists import write_notes
from speakerfuse.corpora.patterns import format_example_paths, list_corpus_files, match_files
from speakerfuse.corpora.utterance import Utterance
from speakerfuse.errors import InputError, format_count, format_examples
from speakerfuse.storage.audio.data_directory import Recording
from speakerfuse.storage.audio.decoding import AudioSource
from speakerfuse.storage.audio.segment import Segment
from speakerfuse.storage.text.experiment import prepare_experiment_directory

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class KingTable:
    """The contents of conf/king.toml, which explains each field."""

    files: list[str]
    published: dict[str, int]


def find_king_recordings(
    corpus: Path, experiment_directory: Path, patterns: Sequence[str]
) -> list[Recording]:
    """Return a recording for each file in `corpus` that matches `patterns`, sorted by id."""
    files = list_corpus_files([corpus], experiment_directory)
    recordings: dict[str, Recording] = {}
    for path, fields in match_files(files, patterns, ["speaker", "session"]):
        recording_id = f"{fields['speaker']}-{fields['session']}"
        segment = Segment(
            recording_id, recording_id, speaker=fields["speaker"], session=fields["session"]
        )
        recording = recordings.setdefault(
            recording_id, Recording(AudioSource(str(path)), [segment])
        )
        if recording.source.location != str(path):
            raise InputError(
                f"{recording.source.location} and {path} are both session {segment.session} of "
                f"speaker {segment.speaker}. Make the pattern match only one channel."
            )
    if not recordings:
        reason = (
            f"no file matches {format_examples(patterns)}"
            if patterns
            else "its file names are not known"
        )
        raise InputError(
            f"{corpus}: {reason}. Give a --pattern such as 'wb/w{{session}}_{{speaker}}.wav'. "
            f"It contains {format_example_paths(files, corpus)}."
        )
    example = next(iter(recordings.values()))
    segment = example.segments[0]
    print(
        f"{example.source.location} is read as speaker {segment.speaker}, session {segment.session}"
    )
    return [recordings[recording_id] for recording_id in sorted(recordings)]


def prepare_king(
    corpus: Path,
    experiment_directory: Path,
    utterances: Sequence[Utterance],
    table: KingTable,
    requested_speakers: Sequence[str] = (),
) -> None:
    """Write the lists of two disjoint identification sets.

    Set `a` is `requested_speakers`, by default the first 19 or the first half, whichever is
    smaller. Set `b` has up to as many of the remaining speakers.
    """
    sessions_by_speaker: dict[str, dict[str, Utterance]] = {}
    for utterance in utterances:
        segment = utterance.segment
        sessions = sessions_by_speaker.setdefault(segment.speaker, {})
        first_utterance = sessions.setdefault(segment.session or segment.id, utterance)
        if first_utterance is not utterance:
            raise InputError(
                f"{corpus}: '{first_utterance.segment.id}' and '{segment.id}' are in the same "
                "session. Give each session one segment."
            )
    max_sessions = max(map(len, sessions_by_speaker.values()))
    actual_counts = {"speakers": len(sessions_by_speaker), "sessions of each": max_sessions}
    notes = compare_counts("KING", actual_counts, table.published)
    expected_sessions = max(sessions_by_speaker.values(), key=len).keys()
    for speaker, sessions in sessions_by_speaker.items():
        if len(sessions) < max_sessions:
            details = ""
            if sessions.keys() < expected_sessions:
                details = f" ({format_examples(sorted(expected_sessions - sessions.keys()))})"
            count_text = format_count(max_sessions - len(sessions), "session")
            notes.append(f"Speaker {speaker} is missing {count_text}{details}.")
            log.warning("%s", notes[-1])
    speakers = {
        speaker.lower(): _make_speaker_segments(
            [sessions[name] for name in sorted(sessions, key=_make_natural_sort_key)]
        )
        for speaker, sessions in sorted(
            sessions_by_speaker.items(), key=lambda item: _make_natural_sort_key(item[0])
        )
        if len(sessions) >= 3
    }
    requested_speakers = list(dict.fromkeys(name.lower() for name in requested_speakers))
    if missing_speakers := [name for name in requested_speakers if name not in speakers]:
        raise InputError(
            f"{corpus}: has no speaker {format_examples(missing_speakers)} with three sessions. "
            f"Available speakers: {format_examples(speakers)}."
        )
    default_set_size = min(SPEAKERS_PER_SET, (len(speakers) + 1) // 2)
    first_set = requested_speakers or list(speakers)[:default_set_size]
    second_set = [name for name in speakers if name not in first_set][: len(first_set)]
    if len(second_set) < 2:
        raise InputError(
            f"{corpus}: has {format_count(len(speakers), 'speaker')} with three sessions. Two sets "
            "of at least two are required, because each set's weight is tuned on the other."
        )
    speaker_sets = {
        "a": [speakers[name] for name in first_set],
        "b": [speakers[name] for name in second_set],
    }
    sources = {utterance.segment.recording: utterance.source for utterance in utterances}
    with prepare_experiment_directory(experiment_directory, "king") as staging_directory:
        write_identification_sets(staging_directory, sources, speaker_sets)
        write_notes(staging_directory, notes)


def _make_natural_sort_key(name: str) -> str:
    """Zero-pad the numbers in `name`, so that `s2` sorts before `s10`."""
    return re.sub(r"\d+", lambda match: match[0].zfill(20), name)


def _make_speaker_segments(sessions: list[Utterance]) -> SpeakerSegments:
    """Use the first two `sessions` for training, and split the remaining ones into tests."""
    tests = [
        test
        for utterance in sessions[2:]
        for start in range(0, int(utterance.seconds), TEST_SECONDS)
        if (test := utterance.extract_chunk(start, TEST_SECONDS))
    ]
    return SpeakerSegments(sessions[0].segment, sessions[1].segment, tests)
