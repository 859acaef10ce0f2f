"""The outputs of `report`: the HTML page, the TSV tables, the PNG files and the printed summary."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from speakerfuse.reporting import tables
from speakerfuse.reporting.condition_names import format_condition_name
from speakerfuse.reporting.metric_formats import to_record
from speakerfuse.reporting.report import render_report
from speakerfuse.reporting.results import (
    EvaluationOptions,
    ResultGroup,
    ResultRow,
    TrialSubset,
    collect_speaker_labels,
    evaluate_rows,
)
from speakerfuse.stages.describe import load_segment_metadata
from speakerfuse.stages.evaluate import MEASURES
from speakerfuse.storage.filesystem.atomic import write_bytes_atomically
from speakerfuse.storage.text.maps import read_label_file
from speakerfuse.storage.text.tables import decode_text

_NAME_COLUMNS = ["system", "scoring", "train", "test"]

type Record = dict[str, Any]


@dataclass(frozen=True)
class OutputPaths:
    page: Path
    table: Path | None = None
    subset_table: Path | None = None
    plot_directory: Path | None = None


def write_report(
    rows: Sequence[ResultRow],
    outputs: OutputPaths,
    title: str,
    options: EvaluationOptions,
    *,
    subsets: Sequence[TrialSubset],
    speakers_path: Path | None,
    data_directories: Sequence[Path],
    attachments: Sequence[tuple[str, Path]],
    note_paths: Sequence[Path],
) -> str:
    """Evaluate `rows`, write `outputs`, and return the summary to print.

    The bootstrap resamples the speakers in `speakers_path`, or else those of `data_directories`.
    Every input is read before the first output is written.
    """
    notes = _read_notes(note_paths)
    data_sets = [(path.name, load_segment_metadata(path)) for path in data_directories]
    options = replace(
        options,
        speakers=read_label_file(speakers_path, "id speaker") if speakers_path else None,
        fallback_speakers=collect_speaker_labels(metadata for _, metadata in data_sets),
    )
    groups = evaluate_rows(rows, subsets, title, options)
    page = render_report(groups, title, notes, data_sets, attachments)

    overall_records, subset_records = _build_records(groups)
    if outputs.plot_directory:
        _write_plots(outputs.plot_directory, groups)
    if outputs.table:
        _write_table(outputs.table, overall_records, _NAME_COLUMNS, notes)
    if outputs.subset_table:
        _write_table(outputs.subset_table, subset_records, [*_NAME_COLUMNS, "subset"], notes)
    write_bytes_atomically(outputs.page, page.encode(errors="replace"))

    error_rates = [_format_error_rates(overall_records)] if overall_records else []
    return "\n".join([title, *error_rates, *(f"Note: {note}" for note in notes)])


def _read_notes(paths: Sequence[Path]) -> list[str]:
    """Return the non-blank lines of the files at `paths`."""
    texts = (decode_text(path.read_bytes(), str(path)) for path in paths)
    return [line.strip() for text in texts for line in text.splitlines() if line.strip()]


def _build_records(groups: Sequence[ResultGroup]) -> tuple[list[Record], list[Record]]:
    """Return one record per evaluation, in two lists: on all trials, and on subsets."""
    overall_records, subset_records = [], []
    for group in groups:
        for subset_name, evaluations in group.evaluations.items():
            for evaluation in evaluations:
                record = group.names | {"scoring": evaluation.name} | to_record(evaluation)
                if subset_name:
                    subset_records.append(record | {"subset": subset_name})
                else:
                    overall_records.append(record)
    return overall_records, subset_records


def _write_plots(directory: Path, groups: Sequence[ResultGroup]) -> None:
    """Write SYSTEM_TRAIN_TEST_TYPE.png. A DET plot omits TYPE, unless the other names are ''."""
    for group in groups:
        names = [name for name in group.names.values() if name]
        for plot_type, png in group.plots.items():
            stem = "_".join(names if names and plot_type == "det" else [*names, plot_type])
            write_bytes_atomically(directory / f"{stem}.png", png)


def _write_table(
    path: Path, records: list[Record], name_columns: list[str], notes: list[str]
) -> None:
    note_column = {"note": " ".join(notes)} if notes else {}
    rows = tables.to_rows(
        [record | note_column for record in records], chain(name_columns, MEASURES, *records)
    )
    write_bytes_atomically(path, tables.format_tsv(rows).encode(errors="replace"))


def _format_error_rates(records: list[Record]) -> str:
    """Return an aligned table of each record's EER, its confidence interval and minDCF."""
    name_columns = [column for column in _NAME_COLUMNS if records[0][column]]
    rows = [[*name_columns, "EER %", "95 % interval", "minDCF"]]
    for record in records:
        names = [format_condition_name(column, record[column]) for column in name_columns]
        interval = ""
        if "eer_low" in record:
            interval = f"{100 * record['eer_low']:.1f} to {100 * record['eer_high']:.1f}"
        rows.append([*names, f"{100 * record['eer']:.2f}", interval, f"{record['min_dcf']:.3f}"])
    return tables.format_aligned(rows, len(name_columns))
