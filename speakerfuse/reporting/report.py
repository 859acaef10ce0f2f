"""An experiment's results as one self-contained HTML page.

This module builds plain data. templates/report.html.jinja has the HTML, and escapes every value.
"""

import csv
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from speakerfuse.corpora.lists import SEX_NAMES
from speakerfuse.errors import InputError
from speakerfuse.reporting.condition_names import format_condition_name
from speakerfuse.reporting.html import Image, Table, render_template
from speakerfuse.reporting.metric_formats import (
    MEASURE_LABELS,
    UNCALIBRATED_FOOTNOTE,
    format_difference,
    format_measure,
)
from speakerfuse.reporting.results import ResultGroup
from speakerfuse.settings import Costs
from speakerfuse.stages.evaluate import MIN_RESAMPLED_SPEAKERS, Evaluation
from speakerfuse.storage.archives.segment_metadata import SegmentMetadata
from speakerfuse.storage.text.tables import decode_text

_PNG_SIGNATURE = b"\x89PNG"
_PLOT_TITLES = {
    "det": "DET curves",
    "tippett": "Tippett plots",
    "histogram": "Score histograms",
    "bayes_error": "Normalised Bayes error",
}


@dataclass(frozen=True)
class PlotSet:
    """The plots of one type."""

    title: str
    images: list[Image]
    is_collapsed: bool


@dataclass(frozen=True)
class ErrorRates:
    costs: Costs
    has_intervals: bool
    interval_warning: str | None
    overall: Table
    differences: Table
    all_measures: Table
    footnote: str | None  # of `all_measures`
    by_subset: dict[str, Table]


def render_report(
    groups: Sequence[ResultGroup],
    title: str,
    notes: Sequence[str] = (),
    data_sets: Sequence[tuple[str, SegmentMetadata]] = (),
    attachments: Sequence[tuple[str, Path]] = (),
) -> str:
    """Return the page's HTML. `attachments` are (heading, path) pairs of TSV or PNG files."""
    evaluated_groups = [group for group in groups if group.evaluations]
    data_tables = [_build_data_set_table(data_sets)] if data_sets else []
    if groups:
        data_tables.append(_build_trial_count_table(groups))
    return render_template(
        "report.html.jinja",
        title=title,
        notes=notes,
        error_rates=_build_error_rates(evaluated_groups) if evaluated_groups else None,
        min_resampled_speakers=MIN_RESAMPLED_SPEAKERS,
        is_single_group=len(evaluated_groups) == 1,
        plot_sets=_build_plot_sets(evaluated_groups),
        attachment_sections=[
            (heading, [_read_attachment(path) for _, path in section])
            for heading, section in groupby(attachments, lambda attachment: attachment[0])
        ],
        data_tables=data_tables,
        settings_tables=_build_settings_tables(groups),
    )


def _build_error_rates(groups: list[ResultGroup]) -> ErrorRates:
    evaluations = [evaluation for group in groups for evaluation in group.evaluations[""]]
    subset_names = dict.fromkeys(name for group in groups for name in group.evaluations if name)
    is_calibrated = all(evaluation.is_calibrated for evaluation in evaluations)
    return ErrorRates(
        costs=evaluations[0].costs,
        has_intervals=any(evaluation.intervals for evaluation in evaluations),
        interval_warning=next(filter(None, (group.interval_warning for group in groups)), None),
        overall=_build_pivot_table(groups, ""),
        differences=_build_measure_table(
            groups,
            ["eer", "min_dcf"],
            format_difference,
            should_include=lambda evaluation: bool(evaluation.differences),
        ),
        all_measures=_build_measure_table(groups, list(MEASURE_LABELS), format_measure),
        footnote=None if is_calibrated else UNCALIBRATED_FOOTNOTE,
        by_subset={name: _build_pivot_table(groups, name) for name in subset_names},
    )


def _build_pivot_table(groups: list[ResultGroup], subset_name: str) -> Table:
    """Return the EER and minDCF on the subset `subset_name`, with one column per test set."""
    tests = list(dict.fromkeys(group.names["test"] for group in groups))
    name_columns = [column for column in ("system", "train") if groups[0].names[column]]
    cells_by_row: dict[tuple[str, ...], dict[str, str]] = {}
    for group in groups:
        for evaluation in group.evaluations.get(subset_name, []):
            labels = *_format_names(group, name_columns), evaluation.name
            cells_by_row.setdefault(labels, {})[group.names["test"]] = _format_cell(evaluation)
    rows = [
        [*labels, *(cells.get(test, "") for test in tests)]
        for labels, cells in cells_by_row.items()
    ]
    label_columns = [*name_columns, "scoring" if name_columns else "system"]
    test_columns = [
        f"test {format_condition_name('test', test)}" if test else "EER % / minDCF"
        for test in tests
    ]
    return Table([*label_columns, *test_columns], rows, len(label_columns))


def _format_cell(evaluation: Evaluation) -> str:
    """Return 'EER / minDCF', with any confidence intervals on a second line."""
    text = f"{100 * evaluation.metrics.eer:.2f} / {evaluation.metrics.min_dcf:.3f}"
    if evaluation.intervals:
        eer, min_dcf = evaluation.intervals["eer"], evaluation.intervals["min_dcf"]
        text += f"\n{100 * eer.low:.1f} to {100 * eer.high:.1f}"
        text += f" / {min_dcf.low:.2f} to {min_dcf.high:.2f}"
    return text


def _build_measure_table(
    groups: list[ResultGroup],
    measures: list[str],
    format_value: Callable[[Evaluation, str], str],
    should_include: Callable[[Evaluation], bool] = lambda _: True,
) -> Table:
    """Return a table with one row per evaluation on all trials, and one column per measure."""
    name_columns = [column for column, name in groups[0].names.items() if name]
    rows = [
        [
            *_format_names(group, name_columns),
            evaluation.name,
            *(format_value(evaluation, measure) for measure in measures),
        ]
        for group in groups
        for evaluation in filter(should_include, group.evaluations[""])
    ]
    label_columns = [*name_columns, "scoring" if name_columns else "system"]
    header = [*label_columns, *(MEASURE_LABELS[measure] for measure in measures)]
    return Table(header, rows, len(label_columns))


def _build_plot_sets(groups: list[ResultGroup]) -> list[PlotSet]:
    plot_sets = []
    for plot_type, title in _PLOT_TITLES.items():
        images = [
            Image.from_png(png, " ".join([title, *_format_names(group, list(group.names))]).strip())
            for group in groups
            if (png := group.plots.get(plot_type))
        ]
        if images:
            is_collapsed = len(groups) > 1 and plot_type != "det"
            plot_sets.append(PlotSet(title, images, is_collapsed))
    return plot_sets


def _read_attachment(path: Path) -> Image | Table:
    if (content := path.read_bytes()).startswith(_PNG_SIGNATURE):
        return Image.from_png(content, path.stem)
    lines = filter(str.strip, decode_text(content, str(path)).splitlines())
    try:
        rows = list(csv.reader(lines, delimiter="\t"))
    except csv.Error as error:
        raise InputError(f"{path}: expected a PNG or a tab-separated table: {error}") from None
    if not rows:
        raise InputError(f"{path}: empty")
    n_label_columns = sum(not cell.replace(".", "").isdigit() for cell in rows[-1])
    return Table(rows[0], rows[1:], n_label_columns)


def _build_data_set_table(data_sets: Sequence[tuple[str, SegmentMetadata]]) -> Table:
    rows = []
    for name, metadata in data_sets:
        sex_counts = Counter(SEX_NAMES.get(sex, "unknown") for sex in metadata.sexes)
        by_sex = ", ".join(f"{count:,} {sex}" for sex, count in sorted(sex_counts.items()))
        has_speaker_labels = metadata.speakers != metadata.ids
        speaker_count = f"{len(set(metadata.speakers)):,}" if has_speaker_labels else "not known"
        rows.append([name, f"{len(metadata):,}", speaker_count, by_sex])
    return Table(["set", "segments", "speakers", "segments by sex"], rows, 1)


def _build_trial_count_table(groups: Sequence[ResultGroup]) -> Table:
    name_columns = [column for column in ("train", "test") if groups[0].names[column]]
    counts_by_condition = {
        tuple(_format_names(group, name_columns)): group.counts.values() for group in groups
    }
    rows = [
        [*names, *(f"{count:,}" if isinstance(count, int) else count for count in counts)]
        for names, counts in counts_by_condition.items()
    ]
    return Table([*name_columns, *groups[0].counts], rows, len(name_columns))


def _build_settings_tables(groups: Sequence[ResultGroup]) -> dict[str, Table]:
    """Return the settings that the score files record, by system."""
    settings_tables = {}
    for group in groups:
        if group.settings:
            rows = [
                [section, name, str(value)]
                for section, settings in group.settings.items()
                for name, value in settings.items()
            ]
            settings_tables[group.names["system"]] = Table(["section", "setting", "value"], rows, 3)
    return settings_tables


def _format_names(group: ResultGroup, columns: list[str]) -> list[str]:
    return [format_condition_name(column, group.names[column]) for column in columns]
