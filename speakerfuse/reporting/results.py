"""Evaluation of an experiment's score files: metrics and plots per system and condition."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speakerfuse.arrays import Ints
from speakerfuse.errors import InputError
from speakerfuse.reporting.condition_names import format_condition_name
from speakerfuse.reporting.plots.detection import FIGURE_FUNCTIONS
from speakerfuse.reporting.plots.style import render_figure
from speakerfuse.settings import Costs
from speakerfuse.stages.evaluate import Evaluation, Resampling, can_resample, compare_systems
from speakerfuse.stages.inputs.conditions import split_conditions
from speakerfuse.stages.inputs.trial_speakers import (
    get_unknown_speakers_warning,
    infer_trial_speakers,
)
from speakerfuse.storage.archives.segment_metadata import SegmentMetadata
from speakerfuse.storage.trial_lists import read_key, read_scores, read_trial_list, read_trials
from speakerfuse.trials import Key, Labels, Provenance, Trials, get_trials, has_both_classes


class ResultRow(NamedTuple):
    """One score file. Outside an experiment, `system`, `train` and `test` are ''."""

    system: str
    scoring: str
    train: str
    test: str
    scores_path: Path
    key_path: Path  # or an unlabelled trial list, which gives no metrics


class TrialSubset(NamedTuple):
    """Trials of one condition to evaluate separately. Those not in its key are ignored."""

    train: str
    test: str
    name: str
    trials_path: Path


@dataclass
class ResultGroup:
    """The results of one system's scorings on one condition."""

    names: dict[str, str]  # by column: system, train and test
    counts: dict[str, int | str]
    # By subset; '' has all trials. Empty without a key.
    evaluations: dict[str, list[Evaluation]] = field(default_factory=dict)
    plots: dict[str, bytes] = field(default_factory=dict)  # PNG, by plot type
    settings: Provenance = field(default_factory=dict)
    interval_warning: str | None = None


@dataclass(frozen=True)
class EvaluationOptions:
    costs: Costs = field(default_factory=Costs)
    condition_columns: Sequence[str] = ()  # key columns whose values are evaluated separately
    speakers: Labels | None = None
    fallback_speakers: Labels | None = None  # used only if consistent with the key
    calibrated: bool = False
    skip_missing: bool = False


def evaluate_rows(
    rows: Sequence[ResultRow],
    subsets: Sequence[TrialSubset],
    title: str,
    options: EvaluationOptions,
) -> list[ResultGroup]:
    """Group `rows` by system, condition and key, and evaluate and plot each group."""
    rows_by_group: dict[tuple[str, str, str, Path], list[ResultRow]] = {}
    for row in rows:
        rows_by_group.setdefault((row.system, row.train, row.test, row.key_path), []).append(row)
    return [
        _evaluate_group(group_rows, subsets, title, options)
        for group_rows in rows_by_group.values()
    ]


def collect_speaker_labels(data_sets: Iterable[SegmentMetadata]) -> Labels:
    """Return each segment's speaker. A speaker equal to the segment's id is not a label."""
    speaker_by_id = {
        segment_id: speaker
        for metadata in data_sets
        for segment_id, speaker in zip(metadata.ids, metadata.speakers, strict=True)
        if segment_id != speaker
    }
    return Labels(speaker_by_id, "the data")


def _evaluate_group(
    rows: list[ResultRow], subsets: Sequence[TrialSubset], title: str, options: EvaluationOptions
) -> ResultGroup:
    """Evaluate `rows`, which differ only in their scoring and score file."""
    system, _, train, test, _, key_path = rows[0]
    key = _read_key_or_trials(key_path, options.condition_columns, allow_unlabelled=bool(train))
    named_scores = [(row.scoring, read_scores(row.scores_path)) for row in rows]
    group = ResultGroup({"system": system, "train": train, "test": test}, _count_trials(key))
    group.settings = next(
        (scores.provenance for _, scores in named_scores if "front_end" in scores.provenance), {}
    )
    if isinstance(key, Trials):
        for _, scores in named_scores:
            scores.get_values(key, options.skip_missing)  # raises if a trial has no score
        return group

    evaluate_scores = partial(
        compare_systems,
        named_scores,
        key,
        options.costs,
        skip_missing=options.skip_missing,
        calibrated=options.calibrated,
    )
    group_subsets = [subset for subset in subsets if (subset.train, subset.test) == (train, test)]
    # Subsets get no confidence intervals: resampling each would multiply the run time.
    if conditions := _find_subset_rows(group_subsets, key) | split_conditions(key):
        group.evaluations = evaluate_scores(conditions=conditions)
    trial_speakers, group.interval_warning = _resolve_trial_speakers(key, options)
    resampling = Resampling(trial_speakers) if can_resample(trial_speakers, key.is_target) else None
    group.evaluations |= evaluate_scores(resampling=resampling)
    group.plots = _render_plots(group, title)
    return group


def _read_key_or_trials(path: Path, columns: Sequence[str], allow_unlabelled: bool) -> Key | Trials:
    try:
        return read_key(path, columns)
    except InputError:
        if allow_unlabelled and isinstance(trials := read_trial_list(path), Trials):
            return trials
        raise


def _find_subset_rows(subsets: list[TrialSubset], key: Key) -> dict[str, Ints]:
    """Return the row indices in `key` of each subset that has target and non-target trials."""
    rows_by_subset = {
        subset.name: np.flatnonzero(read_trials(subset.trials_path).find_rows(key.trials) >= 0)
        for subset in subsets
    }
    return {
        name: rows for name, rows in rows_by_subset.items() if has_both_classes(key.is_target[rows])
    }


def _resolve_trial_speakers(key: Key, options: EvaluationOptions) -> tuple[Ints, str | None]:
    """Return the (2, n_trials) speaker indices, and a warning if they may be unreliable."""
    if options.speakers:
        return infer_trial_speakers(key, options.speakers), None
    if options.fallback_speakers:
        with suppress(InputError):
            return infer_trial_speakers(key, options.fallback_speakers), None
    return infer_trial_speakers(key), get_unknown_speakers_warning(key)


def _render_plots(group: ResultGroup, title: str) -> dict[str, bytes]:
    """Return PNGs by plot type. In an experiment, uncalibrated scores get only the DET plot."""
    evaluations = calibration_evaluations = group.evaluations[""]
    if group.names["train"]:
        title = _format_plot_title(group, title)
        calibration_evaluations = [
            evaluation for evaluation in evaluations if evaluation.is_calibrated
        ]
    plots = {}
    for plot_type, draw_figure in FIGURE_FUNCTIONS.items():
        if curves := evaluations if plot_type == "det" else calibration_evaluations:
            plots[plot_type] = render_figure(partial(draw_figure, curves, title), "png")
    return plots


def _format_plot_title(group: ResultGroup, experiment_title: str) -> str:
    # No-break spaces keep "test 10 s" on one line when the title is wrapped.
    train, test = (
        f"{column} {format_condition_name(column, group.names[column])}".replace(" ", "\u00a0")
        for column in ("train", "test")
    )
    return f"{experiment_title}: {group.names['system']}, {train}, {test}"


def _count_trials(key: Key | Trials) -> dict[str, int | str]:
    trials = get_trials(key)
    return {
        "models": len(trials.models),
        "tests": len(trials.segments),
        "trials": len(trials),
        "targets": int(key.is_target.sum()) if isinstance(key, Key) else "no key",
    }
