"""Consistency checks across an experiment's lists, such as for data leakage after an edit."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speakerfuse.corpora.lists import SEX_NAMES
from speakerfuse.errors import InputError, format_count, format_examples
from speakerfuse.storage.audio.data_directory import read_data_directory
from speakerfuse.storage.audio.decoding import AudioSource
from speakerfuse.storage.audio.segment import Segment
from speakerfuse.storage.text.maps import read_map
from speakerfuse.storage.trial_lists import read_trials
from speakerfuse.trials import SegmentGroups, Trials, find_id_indices


class Condition(NamedTuple):
    models: Path  # a map
    tests: Path  # DATA
    trials: Path


class _SegmentIndex:
    """The segments of a data directory, indexed by id, audio source and session."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.segments: dict[str, Segment] = {}
        self.sources: dict[str, AudioSource] = {}
        self.by_source: dict[AudioSource, list[Segment]] = defaultdict(list)
        self.by_session: dict[tuple[str, str], list[Segment]] = defaultdict(list)
        for recording in read_data_directory(path, allow_commands=True):  # no command is run
            for segment in recording.segments:
                self.segments[segment.id], self.sources[segment.id] = segment, recording.source
                self.by_source[recording.source].append(segment)
                if segment.session:
                    self.by_session[segment.speaker, segment.session].append(segment)
        # An unlabelled segment has its own id as its speaker.
        self.speakers = {
            segment.speaker for segment in self.segments.values() if segment.speaker != segment.id
        }

    def find_overlaps(self, query_index: _SegmentIndex, query_id: str) -> Iterator[Segment]:
        """Yield the segments whose audio overlaps the segment `query_id` of `query_index`."""
        query = query_index.segments[query_id]
        for segment in self.by_source.get(query_index.sources[query_id], []):
            if segment.start < (query.end or np.inf) and query.start < (segment.end or np.inf):
                yield segment


def check_experiment_lists(
    enrolment_data: Path,
    cohort_data: Path,
    background_data: Sequence[Path],
    conditions: Sequence[Condition],
) -> list[str]:
    """Raise InputError if the lists are inconsistent; return warnings about optimistic bias."""
    enrolments, cohort = _SegmentIndex(enrolment_data), _SegmentIndex(cohort_data)
    tests = {
        path: _SegmentIndex(path)
        for path in dict.fromkeys(condition.tests for condition in conditions)
    }
    for background in [*map(_SegmentIndex, background_data), cohort]:
        for evaluation in [enrolments, *tests.values()]:
            _require_disjoint(background, evaluation)
    enrolment_sexes, cohort_sexes = (
        {segment.sex for segment in index.segments.values()} for index in (enrolments, cohort)
    )
    if "" not in cohort_sexes and (missing_sexes := enrolment_sexes - cohort_sexes - {""}):
        raise InputError(
            f"{cohort_data}: has no {SEX_NAMES[min(missing_sexes)]} speech, so cannot normalise "
            "that sex's models. Provide background speakers of both sexes."
        )
    biased_lists = [
        condition.trials.name
        for condition in conditions
        if _check_trials(enrolments, tests[condition.tests], condition)
    ]
    warning = (
        f"Some target trials of {', '.join(biased_lists)} are within a session, "
        "so their results are optimistically biased."
    )
    return [warning] if biased_lists else []


def _require_disjoint(background: _SegmentIndex, evaluation: _SegmentIndex) -> None:
    """Raise InputError if `background` and `evaluation` share a speaker or any audio."""
    if shared_ids := sorted(background.speakers & evaluation.speakers):
        description = f"{format_count(len(shared_ids), 'speaker')} ({format_examples(shared_ids)})"
    elif shared_ids := [
        segment.id
        for segment_id in evaluation.segments
        for segment in background.find_overlaps(evaluation, segment_id)
    ]:
        description = f"the audio of {format_examples(shared_ids)}"
    else:
        return
    raise InputError(
        f"{background.path} and {evaluation.path} both have {description}, which would bias the "
        "results optimistically. Remove them from one of the two."
    )


def _check_trials(enrolments: _SegmentIndex, tests: _SegmentIndex, condition: Condition) -> bool:
    """Validate the lists of `condition`; return whether any target trial is within a session."""
    models, trials = read_map(condition.models), read_trials(condition.trials)
    enrolment_ids = [name for segment_ids in models.values() for name in segment_ids]
    for path, referenced_ids, defining_path, defined_ids in (
        (condition.models, enrolment_ids, enrolments.path, enrolments.segments.keys()),
        (condition.trials, trials.models, condition.models, models.keys()),
        (condition.trials, trials.segments, tests.path, tests.segments.keys()),
    ):
        if missing_ids := [name for name in referenced_ids if name not in defined_ids]:
            raise InputError(
                f"{path}: names {format_count(len(missing_ids), 'id')} missing from "
                f"{defining_path} ({format_examples(missing_ids)}). Add them there, or remove "
                "their lines."
            )
    overlapping_tests = {
        model: [test.id for name in segment_ids for test in tests.find_overlaps(enrolments, name)]
        for model, segment_ids in models.items()
    }
    if leaked_trials := _find_listed_trials(trials, overlapping_tests):
        raise InputError(
            f"{condition.trials}: in {format_count(len(leaked_trials), 'trial')} "
            f"({format_examples(leaked_trials)}) the test audio overlaps the enrolment audio. "
            "Remove those trials."
        )
    same_session_tests = {
        model: [
            test.id
            for segment in map(enrolments.segments.__getitem__, segment_ids)
            for test in tests.by_session.get((segment.speaker, segment.session), [])
        ]
        for model, segment_ids in models.items()
    }
    return bool(_find_listed_trials(trials, same_session_tests))


def _find_listed_trials(trials: Trials, tests_by_model: SegmentGroups) -> list[str]:
    """Return the (model, test) pairs of `tests_by_model` that occur in `trials`, as strings."""
    model_index = find_id_indices(
        [model for model, test_ids in tests_by_model.items() for _ in test_ids], trials.models
    )
    segment_index = find_id_indices(
        [test_id for test_ids in tests_by_model.values() for test_id in test_ids], trials.segments
    )
    is_listed = (model_index >= 0) & (segment_index >= 0)
    query_trials = Trials(
        trials.models, trials.segments, model_index[is_listed], segment_index[is_listed]
    )
    rows = np.flatnonzero(np.isin(trials.encode_pairs(), query_trials.encode_pairs()))
    return list(trials.format_pairs(rows))
