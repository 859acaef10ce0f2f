"""A verification protocol for long recordings, modelled on the NIST 1998 evaluation."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from speakerfuse.corpora.lists import (
    EnrolmentMap,
    Trial,
    write_data_set,
    write_enrolment_map,
    write_trials,
)
from speakerfuse.storage.audio.segment import Segment


@dataclass(frozen=True)
class Session:
    """One recording. Its id is `<speaker>-<name>`."""

    speaker: str
    name: str
    sex: str
    path: Path
    seconds: float

    @property
    def id(self) -> str:
        return f"{self.speaker}-{self.name}"

    def make_segment(self, suffix: str, start: int, seconds: int) -> Segment:
        """Return the segment `<id>-<suffix>` that begins at `start` and lasts `seconds`."""
        return Segment(
            f"{self.id}-{suffix}", self.id, start, start + seconds, self.speaker, self.sex, self.id
        )


@dataclass(frozen=True)
class Protocol:
    block_seconds: int
    enrol_seconds: int
    test_seconds: tuple[int, ...]
    cohort_step: int  # the stride at which background blocks are selected for the cohort


def write_experiment(
    output_directory: Path,
    protocol: Protocol,
    background: Sequence[Session],
    evaluation: Sequence[Session],
) -> None:
    """Write data/, maps/ and trials/ in the layout that the step scripts read."""
    sources = {session.id: session.path for session in [*background, *evaluation]}
    background_blocks = _make_block_segments(background, protocol, protocol.block_seconds)
    enrolments = {
        session: session.make_segment("enrol", 0, protocol.enrol_seconds)
        for session in evaluation
        if session.seconds >= protocol.enrol_seconds
    }
    test_sets = {
        seconds: _make_block_segments(evaluation, protocol, seconds)
        for seconds in protocol.test_seconds
    }
    data_sets = {
        "background": background_blocks,
        "cohort": background_blocks[:: protocol.cohort_step],
        "enrol": list(enrolments.values()),
    } | {f"test_{seconds}": segments for seconds, segments in test_sets.items()}
    for name, segments in data_sets.items():
        write_data_set(output_directory, name, sources, segments)

    conditions = {
        "1s": {session.id: [segment] for session, segment in enrolments.items()},
        "2s": _build_two_session_models(enrolments, evaluation, protocol),
    }
    for train_name, models in conditions.items():
        write_enrolment_map(output_directory, train_name, models)
        for seconds, segments in test_sets.items():
            trials = _generate_trials(models, segments)
            write_trials(output_directory, f"{train_name}_{seconds}", list(trials))


def _make_block_segments(
    sessions: Sequence[Session], protocol: Protocol, seconds: int
) -> list[Segment]:
    """Return the first `seconds` of every complete block of `sessions`, sorted by id."""
    segments = [
        session.make_segment(f"{i:02d}-{seconds}s", i * protocol.block_seconds, seconds)
        for session in sessions
        for i in range(int(session.seconds // protocol.block_seconds))
    ]
    return sorted(segments, key=lambda segment: segment.id)


def _build_two_session_models(
    enrolments: dict[Session, Segment], evaluation: Sequence[Session], protocol: Protocol
) -> EnrolmentMap:
    """Return a model for every pair of a speaker's sessions that are in `enrolments`."""
    sessions_by_speaker = defaultdict(list)
    for session in sorted(evaluation, key=lambda session: session.name):
        if session.seconds >= protocol.block_seconds:
            sessions_by_speaker[session.speaker].append(session)
    return {
        f"{first.id}+{second.name}": [enrolments[first], enrolments[second]]
        for sessions in sessions_by_speaker.values()
        if len(sessions) >= 3  # target trials require a third session
        for first, second in combinations(
            [session for session in sessions if session in enrolments], 2
        )
    }


def _generate_trials(models: EnrolmentMap, tests: list[Segment]) -> Iterator[Trial]:
    """Yield all same-sex pairs of `models` and `tests` that have no recording in common."""
    for model_id in sorted(models):
        enrolment = models[model_id][0]
        enrolment_recordings = {segment.recording for segment in models[model_id]}
        for test in tests:
            if test.sex == enrolment.sex and test.recording not in enrolment_recordings:
                yield Trial(model_id, test.id, test.speaker == enrolment.speaker)
