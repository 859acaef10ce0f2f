"""JSON files of trained calibration and fusion weights."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from speakerfuse.errors import InputError
from speakerfuse.settings import CalibrationWeights, DurationTerm
from speakerfuse.storage.filesystem.streams import (
    MAX_DOCUMENT_SIZE,
    check_document_size,
    get_display_name,
    open_input,
    open_output,
)

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Validation:
    """A system's cross-validated log-likelihood ratios, as evenly spaced quantiles."""

    target_llrs: list[float]
    nontarget_llrs: list[float]
    cllr: float
    min_cllr: float


@dataclass(frozen=True)
class Calibration:
    weights: CalibrationWeights
    training: dict[str, float]  # training settings and counts
    inputs: list[Any]  # the provenance of each input; empty where it is unknown
    ranges: list[list[float]]  # the [low, high] range of most training scores of each input
    source: str = "the weights"
    # Only in a system's calibration.
    validation: Validation | None = None
    cautions: list[str] = field(default_factory=list)  # about its training data


def serialise_calibration(calibration: Calibration) -> dict[str, Any]:
    document = {
        "kind": "calibration",
        "format_version": FORMAT_VERSION,
        **serialise_weights(calibration.weights),
        "training": calibration.training,
        "ranges": calibration.ranges,
        "inputs": calibration.inputs,
    }
    document |= {"validation": asdict(calibration.validation)} if calibration.validation else {}
    return document | ({"cautions": calibration.cautions} if calibration.cautions else {})


def serialise_weights(weights: CalibrationWeights) -> dict[str, Any]:
    duration_terms = {
        side: {
            "weights": term.weights,
            "offset": term.offset,
            "shortest": term.min_seconds,
            "longest": term.max_seconds,
        }
        for side, term in weights.duration_terms.items()
    }
    return {"weights": weights.weights, "offset": weights.offset, "durations": duration_terms}


def write_calibration(path: Path, calibration: Calibration) -> None:
    write_document(path, serialise_calibration(calibration))


def write_document(path: Path, document: dict[str, Any]) -> None:
    """Write `document` as JSON, with a line for each key."""
    with open_output(path) as stream:
        lines = (f' "{key}": {json.dumps(value)}' for key, value in document.items())
        stream.write(("{\n" + ",\n".join(lines) + "\n}\n").encode())


def read_calibration(path: Path) -> Calibration:
    return parse_calibration(read_document_text(path), get_display_name(path))


def read_document_text(path: Path) -> str:
    from speakerfuse.storage.text.tables import decode_text  # slow to import

    source = get_display_name(path)
    with open_input(path) as stream:
        content = check_document_size(stream.read(MAX_DOCUMENT_SIZE + 1), source)
    return decode_text(content, source)


def parse_calibration(text: str, source: str) -> Calibration:
    """Parse the JSON `text`. `source` is the file name for error messages."""
    with parse_document(text, source) as document:
        n_inputs = len(document["inputs"])
        duration_terms = {
            side: DurationTerm(
                parse_floats(term["weights"], n_inputs),
                *parse_floats([term["offset"], term["shortest"], term["longest"]], 3),
            )
            for side, term in document["durations"].items()
        }
        if not all(
            side in ("model", "segment") and 0 < term.min_seconds <= term.max_seconds
            for side, term in duration_terms.items()
        ):
            raise ValueError(
                "durations must have the keys 'model' or 'segment', with 0 < shortest <= longest"
            )
        (offset,) = parse_floats([document["offset"]], 1)
        weights = CalibrationWeights(
            parse_floats(document["weights"], n_inputs), offset, duration_terms
        )
        score_ranges = [
            parse_floats(score_range, 2)
            for score_range, _ in zip(document["ranges"], range(n_inputs), strict=True)
        ]
        return Calibration(
            weights,
            document["training"],
            list(document["inputs"]),
            score_ranges,
            source,
            parse_validation(document["validation"]) if "validation" in document else None,
            list(map(str, document.get("cautions", []))),
        )


def parse_validation(table: dict[str, Any]) -> Validation:
    n_quantiles = max(len(table["target_llrs"]), 1)
    return Validation(
        parse_floats(table["target_llrs"], n_quantiles),
        parse_floats(table["nontarget_llrs"], n_quantiles),
        *parse_floats([table["cllr"], table["min_cllr"]], 2),
    )


@contextmanager
def parse_document(text: str, source: str) -> Iterator[Any]:
    """Yield the value of the JSON `text`. An error in the block is reported as an invalid file."""
    try:
        document = json.loads(text)
        if parse_floats([document["format_version"]], 1)[0] > FORMAT_VERSION:
            raise InputError(
                f"{source}: is of a newer format than this speakerfuse reads. Upgrade it."
            )
        yield document
    except (
        ValueError,
        TypeError,
        KeyError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        reason = f"it is missing {error}" if isinstance(error, KeyError) else error
        if isinstance(error, json.JSONDecodeError):
            from speakerfuse.storage.text.tables import format_character_hint

            reason = f"{error}. {format_character_hint(text[error.pos :][:1])}".rstrip(". ")
        raise InputError(f"{source}: not a valid calibration file ({reason})") from None


def parse_floats(values: list[Any], expected_count: int) -> list[float]:
    if len(values) != expected_count or not all(map(math.isfinite, values)):
        raise ValueError(f"expected {expected_count} finite numbers, but found {values}")
    return list(map(float, values))
