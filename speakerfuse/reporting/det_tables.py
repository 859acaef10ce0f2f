"""The output formats of `det`: JSON, TSV, aligned tables and DET points."""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from speakerfuse.reporting import tables
from speakerfuse.reporting.det_results import DetResults
from speakerfuse.reporting.metric_formats import (
    MEASURE_LABELS,
    UNCALIBRATED_FOOTNOTE,
    format_difference,
    format_interval,
    format_measure,
    to_record,
)
from speakerfuse.stages.evaluate import Evaluation
from speakerfuse.storage.filesystem.streams import open_output


def format_json(results: DetResults, miss_rate: float, false_alarm_rate: float) -> str:
    """Return a JSON list with one object per system, which nests its other conditions."""
    rates = {"miss_rate": miss_rate, "false_alarm_rate": false_alarm_rate}
    systems: list[dict[str, Any]] = [
        {"name": evaluation.name}
        | _build_json_fields(evaluation, false_alarm_rate)
        | rates
        | asdict(evaluation.costs)
        for evaluation in results[""]
    ]
    for condition, evaluations in list(results.items())[1:]:
        for system, evaluation in zip(systems, evaluations, strict=True):
            fields = _build_json_fields(evaluation, false_alarm_rate)
            system.setdefault("conditions", {})[condition] = fields
    return json.dumps(systems, indent=2)


def print_tsv(results: DetResults, false_alarm_rate: float | None) -> None:
    """Print one row per system and condition, with thresholds unless `false_alarm_rate` is None."""
    records = []
    for condition, evaluation in _flatten_results(results):
        record = {"name": evaluation.name} | to_record(evaluation)
        if len(results) > 1:
            record["condition"] = condition
        if false_alarm_rate is not None:
            # Not rounded, because a threshold may be close to 0.
            for name, value in _compute_operating_points(evaluation, false_alarm_rate).items():
                record[name] = tables.FullPrecisionFloat(value)
        records.append(record)
    tables.print_tsv(tables.to_rows(records))


def write_points(results: DetResults, path: Path) -> None:
    """Write the points of every DET curve to `path` as TSV."""

    def generate_rows() -> Iterator[list[object]]:
        yield ["name", "condition", "threshold", "false_alarm", "miss"]
        for condition, evaluation in _flatten_results(results):
            roc = evaluation.detection.roc
            columns = evaluation.detection.thresholds, roc.false_alarm_rates, roc.miss_rates
            for point in zip(*(column.tolist() for column in columns), strict=True):
                yield [evaluation.name, condition, *map(tables.FullPrecisionFloat, point)]

    with open_output(path) as stream:
        stream.write(tables.format_tsv(generate_rows()).encode(errors="surrogateescape"))


def format_tables(results: DetResults, miss_rate: float, false_alarm_rate: float | None) -> str:
    """Return aligned tables of the metrics, and of any confidence intervals and differences.

    A table of thresholds follows unless `false_alarm_rate` is None.
    """
    evaluations = [evaluation for _, evaluation in _flatten_results(results)]
    sections = [_format_metrics(results, miss_rate)]
    if measures := next(filter(None, (evaluation.intervals for evaluation in evaluations)), None):
        column_names = [MEASURE_LABELS[measure] for measure in measures]
        table = _format_table(results, column_names, _format_interval_cells)
        sections.append(f"95 % intervals, by resampling speakers\n{table}")
        if any(evaluation.differences for evaluation in evaluations):
            table = _format_table(results, column_names, _format_difference_cells)
            baseline_name = evaluations[0].name
            sections.append(
                f"Differences from {baseline_name}, with paired 95 % intervals\n{table}"
            )
    if false_alarm_rate is not None:
        table = _format_table(
            results,
            ["for minDCF", "miss", "FA", f"for {100 * false_alarm_rate:g}% FA", "miss", "FA"],
            lambda evaluation: _format_threshold_cells(evaluation, false_alarm_rate),
        )
        sections.append(f"Thresholds: a trial is accepted if score >= threshold\n{table}")
    return "\n\n".join(sections)


def _format_metrics(results: DetResults, miss_rate: float) -> str:
    """Return the table of metrics, followed by its footnotes."""
    labels = MEASURE_LABELS | {"false_alarm_at_miss": f"FA at {100 * miss_rate:g}% miss"}
    costs = results[""][0].costs
    lines = [
        _format_table(
            results,
            list(labels.values()),
            lambda evaluation: [format_measure(evaluation, measure) for measure in labels],
        ),
        f"DCF is normalised, at Ptarget {costs.p_target:g}, Cmiss {costs.c_miss:g}, "
        f"Cfa {costs.c_fa:g}.",
    ]
    if not all(evaluation.is_calibrated for _, evaluation in _flatten_results(results)):
        lines.append(
            f"{UNCALIBRATED_FOOTNOTE} See `calibrate`, or pass --calibrated if the scores are LLRs."
        )
    return "\n".join(lines)


def _format_table(
    results: DetResults, column_names: list[str], format_cells: Callable[[Evaluation], list[str]]
) -> str:
    """Return an aligned table with a row for each evaluation that `format_cells` has cells for."""
    n_label_columns = 2 if len(results) > 1 else 1
    header = [*("system", "condition")[:n_label_columns], *column_names]
    rows = [
        [*(evaluation.name, condition)[:n_label_columns], *cells]
        for condition, evaluation in _flatten_results(results)
        if (cells := format_cells(evaluation))
    ]
    return tables.format_aligned([header, *rows], n_label_columns)


def _format_interval_cells(evaluation: Evaluation) -> list[str]:
    return [format_interval(evaluation, measure) for measure in evaluation.intervals]


def _format_difference_cells(evaluation: Evaluation) -> list[str]:
    return [format_difference(evaluation, measure) for measure in evaluation.differences]


def _format_threshold_cells(evaluation: Evaluation, false_alarm_rate: float) -> list[str]:
    return [
        format(value, "" if name.startswith("threshold") else ".3%")
        for name, value in _compute_operating_points(evaluation, false_alarm_rate).items()
    ]


def _build_json_fields(evaluation: Evaluation, false_alarm_rate: float) -> dict[str, Any]:
    fields = asdict(evaluation.metrics) | {"calibrated": evaluation.is_calibrated}
    fields |= _compute_operating_points(evaluation, false_alarm_rate)
    if evaluation.intervals:
        fields["intervals"] = {
            measure: [interval.low, interval.high]
            for measure, interval in evaluation.intervals.items()
        }
    if evaluation.differences:
        fields["differences"] = {
            measure: interval._asdict() for measure, interval in evaluation.differences.items()
        }
    return fields


def _flatten_results(results: DetResults) -> Iterator[tuple[str, Evaluation]]:
    """Yield (condition, evaluation) pairs, with the condition '' named 'all'."""
    for condition, evaluations in results.items():
        for evaluation in evaluations:
            yield condition or "all", evaluation


def _compute_operating_points(evaluation: Evaluation, false_alarm_rate: float) -> dict[str, float]:
    """Return the threshold and both error rates at minDCF and at `false_alarm_rate`."""
    points = {
        "min_dcf": evaluation.detection.find_min_dcf_point(evaluation.costs),
        "false_alarm_rate": evaluation.detection.find_false_alarm_point(false_alarm_rate),
    }
    return {
        f"{field_name}_at_{criterion}": value
        for criterion, point in points.items()
        for field_name, value in asdict(point).items()
    }
