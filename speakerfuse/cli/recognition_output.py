"""The text and the HTML page of the results of `compare`, `verify` and `identify`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

import click

from speakerfuse.settings import Costs

if TYPE_CHECKING:
    from speakerfuse.recognition import Comparison, Identification
    from speakerfuse.storage.text.calibration import Validation


def format_comparison(result: Comparison) -> str:
    rows = [("system", _format_system(result)), *_list_result_rows(result)]
    return "\n".join(f"{label:<12}{text}" for label, text in rows)


def format_identification(result: Identification) -> str:
    details = [f"{result.speech_seconds:.1f} s of speech"]
    details += [f"{result.shared_seconds:.1f} s shared and left out"] * bool(result.shared_seconds)
    details += ["a copy of an enrolled recording"] * result.is_copy
    details += [f"system {_format_system(result)}"]
    summary = ", ".join(details)
    if result.decision:
        decision_text = f"known, as {result.speaker}" if result.speaker else result.decision
        summary = f"{decision_text} ({summary}, threshold {result.threshold:.2f})"
    name_width = max(len(candidate.name) for candidate in result.candidates)
    lines = [f"{result.segment or click.format_filename(result.audio)}: {summary}"]
    for rank, candidate in enumerate(result.candidates, 1):
        line = f"{rank:3}  {candidate.name:{name_width}}  similarity {candidate.similarity:6.3f}"
        if candidate.llr is not None:
            line += f"  llr {candidate.llr:5.2f}  {_format_evidence(candidate.llr, result)}"
        lines.append(line)
    return "\n".join(lines)


def write_comparison_report(
    path: Path, result: Comparison, costs: Costs, validation: Validation | None
) -> None:
    from speakerfuse.reporting.case_report import write_case_report  # slow to import

    system_rows = [["System", _format_system(result)], ["SHA-256", result.system_sha256]]
    if result.llr_bounds:
        lowest, highest = (_format_ratio(llr) for llr in result.llr_bounds)
        system_rows += [
            ["LR bounds", f"{lowest} to {highest}, from {result.calibration_speakers} speakers"],
            ["Costs", f"Ptarget {costs.p_target:g}, Cmiss {costs.c_miss:g}, Cfa {costs.c_fa:g}"],
        ]
    hashes = (sha256 or "" for sha256 in result.sha256)
    tables = {
        "Result": [["Measure", "Value"], *map(list, _list_result_rows(result))],
        "Recordings": [["Audio", "SHA-256"], *map(list, zip(result.audio, hashes, strict=True))],
        "Method": system_rows,
    }
    notes = [*filter(None, [result.reason]), *result.cautions]
    write_case_report(path, tables, notes, result.llr, validation)


def _list_result_rows(result: Comparison) -> list[tuple[str, str]]:
    rows = [("speech", "{:.1f} s and {:.1f} s".format(*result.speech_seconds))]
    if result.is_copy:
        rows += [("shared", click.format_filename(result.cautions[0]))]
    elif any(result.shared_seconds):
        rows += [("shared", "{:.1f} s and {:.1f} s, left out".format(*result.shared_seconds))]
    rows += [("similarity", f"{result.similarity:.3f}")]
    if result.llr is not None and result.decision:
        rows += [
            ("evidence", _format_evidence(result.llr, result)),
            ("llr", f"{result.llr:.2f} (threshold {result.threshold:.2f})"),
            ("decision", result.decision),
        ]
    return rows


def _format_system(result: Comparison | Identification) -> str:
    cohort_text = f"a cohort of {result.cohort_size}" if result.cohort_size else "no cohort"
    return f"{click.format_filename(result.system)} with {cohort_text}"


def _format_evidence(llr: float, result: Comparison | Identification) -> str:
    min_llr, max_llr = result.llr_bounds or (-math.inf, math.inf)
    relation = ">=" if llr >= max_llr else "<=" if llr <= min_llr else "="
    limit = f", the limit for {result.calibration_speakers} speakers" * (relation != "=")
    limit += " and this gallery" * (relation == ">=" and hasattr(result, "candidates"))
    return f"LR {relation} {_format_ratio(llr)}{limit} (log10 {llr / math.log(10):.2f})"


def _format_ratio(llr: float) -> str:
    ratio = math.exp(llr)
    return f"{ratio:.0f}" if ratio >= 10 else f"{ratio:.2g}"
