"""Formatting of an evaluation's metrics for tables."""

from typing import Any

from speakerfuse.stages.evaluate import MEASURES, Evaluation

MEASURE_LABELS = {
    "targets": "targets",
    "nontargets": "non-targets",
    "eer": "EER",
    "min_dcf": "minDCF",
    "act_dcf": "actDCF",
    "cllr": "Cllr",
    "min_cllr": "minCllr",
}
UNCALIBRATED_FOOTNOTE = (
    "* The scores are not known to be calibrated; these metrics are valid only for LLRs."
)
_FORMAT_SPECS = {"targets": ",", "nontargets": ",", "eer": ".2%", "false_alarm_at_miss": ".3%"}


def format_measure(evaluation: Evaluation, measure: str) -> str:
    value = getattr(evaluation.metrics, measure)
    format_spec = _FORMAT_SPECS.get(measure, ".4f" if value < 1e6 else ".4g")
    return format(value, format_spec) + _get_footnote_marker(evaluation, measure)


def format_interval(evaluation: Evaluation, measure: str) -> str:
    _, low, high = evaluation.intervals[measure]
    format_spec = _FORMAT_SPECS.get(measure, ".3f")
    return f"{low:{format_spec}} to {high:{format_spec}}{_get_footnote_marker(evaluation, measure)}"


def format_difference(evaluation: Evaluation, measure: str) -> str:
    value, low, high = evaluation.differences[measure]
    format_spec = "+" + _FORMAT_SPECS.get(measure, ".3f")
    marker = _get_footnote_marker(evaluation, measure)
    return f"{value:{format_spec}} ({low:{format_spec}} to {high:{format_spec}}){marker}"


def to_record(evaluation: Evaluation) -> dict[str, Any]:
    """Return the metrics, confidence intervals and differences as a flat TSV record."""
    record = {name: getattr(evaluation.metrics, name) for name in MEASURES}
    record["calibrated"] = "yes" if evaluation.is_calibrated else "no"
    for name, (_, low, high) in evaluation.intervals.items():
        record |= {f"{name}_low": low, f"{name}_high": high}
    for name, (value, low, high) in evaluation.differences.items():
        record |= {f"{name}_change": value, f"{name}_change_low": low, f"{name}_change_high": high}
    return record


def _get_footnote_marker(evaluation: Evaluation, measure: str) -> str:
    return "*" if measure in ("act_dcf", "cllr") and not evaluation.is_calibrated else ""
