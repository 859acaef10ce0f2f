"""The closed-set identification protocol of the OPD paper."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from speakerfuse.corpora.lists import AudioSources
from speakerfuse.corpora.protocol import Session
from speakerfuse.storage.audio.data_directory import write_data_directory
from speakerfuse.storage.audio.segment import Segment
from speakerfuse.storage.text.tables import write_rows

log = logging.getLogger(__name__)

SPEAKERS_PER_SET = 19
TEST_SECONDS = 4


class SpeakerSegments(NamedTuple):
    """One speaker's training segments for the primary and secondary models, and test segments."""

    primary: Segment
    secondary: Segment
    tests: list[Segment]


def write_identification_experiment(
    output_directory: Path, sessions: Sequence[Session], seconds: int
) -> None:
    """Write one set per sex, of the first speakers with three `sessions` of at least `seconds`.

    The first `seconds` of each session are used. A speaker's first session trains the primary
    model, the second trains the secondary model, and the remaining ones provide the tests.
    """
    sessions_by_speaker: dict[str, list[Session]] = {session.speaker: [] for session in sessions}
    for session in sorted(sessions, key=lambda session: session.id):
        if session.seconds >= seconds:
            sessions_by_speaker[session.speaker].append(session)

    def make_speaker_segments(speaker_sessions: list[Session]) -> SpeakerSegments:
        tests = [
            session.make_segment(f"{i:02d}-{TEST_SECONDS}s", i * TEST_SECONDS, TEST_SECONDS)
            for session in speaker_sessions[2:]
            for i in range(seconds // TEST_SECONDS)
        ]
        return SpeakerSegments(
            speaker_sessions[0].make_segment("enrol", 0, seconds),
            speaker_sessions[1].make_segment("enrol", 0, seconds),
            tests,
        )

    speakers = [
        make_speaker_segments(speaker_sessions)
        for speaker_sessions in sessions_by_speaker.values()
        if len(speaker_sessions) >= 3
    ]
    speaker_sets = {
        sex: [speaker for speaker in speakers if speaker.primary.sex == sex][:SPEAKERS_PER_SET]
        for sex in "fm"
    }
    sources = {session.id: session.path for session in sessions}
    write_identification_sets(output_directory, sources, speaker_sets)


def write_identification_sets(
    output_directory: Path, sources: AudioSources, speaker_sets: dict[str, list[SpeakerSegments]]
) -> None:
    """Write a map and a key for each of `speaker_sets`, and three data directories for all."""
    for name, speakers in speaker_sets.items():
        enrolments = [speaker.primary for speaker in speakers]
        tests = [test for speaker in speakers for test in speaker.tests]
        write_rows(
            output_directory / "maps" / f"identify_{name}",
            [(enrolment.speaker, enrolment.id) for enrolment in enrolments],
        )
        trials = [
            (
                enrolment.speaker,
                test.id,
                "target" if enrolment.speaker == test.speaker else "nontarget",
            )
            for enrolment in enrolments
            for test in tests
        ]
        write_rows(output_directory / "trials" / f"identify_{name}", trials)
        log.info("identify_%s: %d speakers, %d tests", name, len(speakers), len(tests))
    all_speakers = [speaker for speakers in speaker_sets.values() for speaker in speakers]
    for role, segments in (
        ("primary", [speaker.primary for speaker in all_speakers]),
        ("secondary", [speaker.secondary for speaker in all_speakers]),
        ("test", [test for speaker in all_speakers for test in speaker.tests]),
    ):
        write_data_directory(output_directory / "data" / f"identify_{role}", sources, segments)
