"""Corpus-independent writers of an experiment's lists, in the layout that the step scripts read."""

import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from speakerfuse.errors import InputError, format_count
from speakerfuse.storage.audio.data_directory import write_data_directory
from speakerfuse.storage.audio.decoding import AudioSource
from speakerfuse.storage.audio.segment import Segment
from speakerfuse.storage.text.tables import write_rows

log = logging.getLogger(__name__)

type AudioSources = Mapping[str, Path | AudioSource]  # by recording id
# Returns the segments whose audio is usable.
type SegmentFilter = Callable[[AudioSources, Sequence[Segment]], list[Segment]]
type EnrolmentMap = dict[str, list[Segment]]  # the enrolment segments of each model id

SEX_NAMES = {"f": "female", "m": "male"}
_MAX_COHORT_SEGMENTS = 300
_MAX_OPD_SPEAKERS = 200


class Trial(NamedTuple):
    model: str
    segment: str
    is_target: bool | None  # None if no key has the trial
    subsets: tuple[str, ...] = ()  # the separately reported subsets that include the trial


def group_segments(
    segments: Iterable[Segment], key: Callable[[Segment], Hashable]
) -> list[list[Segment]]:
    """Group `segments` by `key`, with the groups in order of first occurrence."""
    groups = defaultdict(list)
    for segment in segments:
        groups[key(segment)].append(segment)
    return list(groups.values())


def interleave_groups[Item](groups: Iterable[Sequence[Item]], limit: int) -> list[Item]:
    """Return up to `limit` items, selected round-robin from `groups`."""
    return list(islice(filter(None, chain.from_iterable(zip_longest(*groups))), limit))


def write_data_set(
    output_directory: Path, name: str, sources: AudioSources, segments: Sequence[Segment]
) -> None:
    """Write `segments`, which must not be empty, as the Kaldi data directory data/`name`."""
    if not segments:
        raise InputError(f"the recordings give no {name} segment")
    write_data_directory(output_directory / "data" / name, sources, segments)
    speakers = {segment.speaker for segment in segments if segment.speaker != segment.id}
    speakers_text = f" of {format_count(len(speakers), 'speaker')}" if speakers else ""
    log.info("%s: %s%s", name, format_count(len(segments), "segment"), speakers_text)


def write_background(
    output_directory: Path, sources: AudioSources, segments: Sequence[Segment]
) -> None:
    """Write the background set, and its size-limited subsets for the cohort and for OPD."""
    write_data_set(output_directory, "background", sources, segments)
    speakers_by_sex = [
        group_segments(same_sex_segments, lambda segment: segment.speaker)
        for same_sex_segments in group_segments(segments, lambda segment: segment.sex)
    ]
    n_sexes = len(speakers_by_sex)
    cohort_segments = [
        segment
        for speakers in speakers_by_sex
        for segment in interleave_groups(speakers, _MAX_COHORT_SEGMENTS // n_sexes)
    ]
    write_data_set(output_directory, "cohort", sources, cohort_segments)
    if sum(map(len, speakers_by_sex)) > _MAX_OPD_SPEAKERS:
        opd_speakers_by_sex = [
            sorted(speakers, key=len, reverse=True)[: _MAX_OPD_SPEAKERS // n_sexes]
            for speakers in speakers_by_sex
        ]
        opd_segments = [segment for speakers in opd_speakers_by_sex for segment in chain(*speakers)]
        write_data_set(output_directory, "opd_background", sources, opd_segments)


def write_enrolment_map(output_directory: Path, train_name: str, models: EnrolmentMap) -> None:
    """Write `models` to maps/`train_name`, and any known sexes to maps/`train_name`.sexes."""
    model_ids = sorted(models)
    write_rows(
        output_directory / "maps" / train_name,
        [[model_id, *(segment.id for segment in models[model_id])] for model_id in model_ids],
    )
    if sex_rows := [(model_id, sex) for model_id in model_ids if (sex := models[model_id][0].sex)]:
        write_rows(output_directory / "maps" / f"{train_name}.sexes", sex_rows)


def write_trials(output_directory: Path, condition: str, trials: Sequence[Trial]) -> None:
    """Write the key of `condition`, or an unlabelled trial list if no trial has a label.

    Each subset with both target and non-target trials gets a separate key. If only some `trials`
    have labels, the full list for scoring is written to index/.
    """
    labelled_trials = [trial for trial in trials if trial.is_target is not None]
    if len(labelled_trials) < len(trials):
        write_rows(
            output_directory / ("index" if labelled_trials else "trials") / condition,
            (trial[:2] for trial in trials),
        )
    if labelled_trials:
        _write_key(output_directory / "trials" / condition, labelled_trials)
    for subset in sorted({subset for trial in labelled_trials for subset in trial.subsets}):
        subset_trials = [trial for trial in labelled_trials if subset in trial.subsets]
        if len({trial.is_target for trial in subset_trials}) == 2:
            _write_key(output_directory / "trials" / f"{condition}.{subset}", subset_trials)
    n_targets = sum(bool(trial.is_target) for trial in labelled_trials)
    log.info(
        "%s: %s, %s, %s",
        condition,
        format_count(len({trial.model for trial in trials}), "model"),
        format_count(len(trials), "trial"),
        format_count(n_targets, "target") if labelled_trials else "no key",
    )


def write_notes(output_directory: Path, notes: Sequence[str]) -> None:
    """Write `notes`, the caveats that are reported with the results, if there are any."""
    if notes:
        write_rows(output_directory / "notes", [[note] for note in notes])


def _write_key(path: Path, trials: Iterable[Trial]) -> None:
    write_rows(
        path, ((*trial[:2], "target" if trial.is_target else "nontarget") for trial in trials)
    )
