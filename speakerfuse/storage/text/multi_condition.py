"""JSON files of multi-condition calibrations, from `train-calibration`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from speakerfuse.errors import InputError
from speakerfuse.storage.filesystem.streams import get_display_name
from speakerfuse.storage.text.calibration import (
    FORMAT_VERSION,
    Validation,
    parse_document,
    parse_floats,
    parse_validation,
    read_document_text,
    write_document,
)

SUPERVECTOR = "supervector"
_KIND = "multi-condition calibration"
_TRAINING_KEYS = ("speakers", "speaker_pairs", "conditions")


@dataclass(frozen=True)
class MultiConditionCalibration:
    extractor: str  # the network's digest, or SUPERVECTOR for any streams
    directions: list[list[float]]  # (embedding_dim, n_directions) for the network
    hidden_weights: list[list[float]]  # (n_hidden, n_features + 1) for supervectors
    # By variant, "alone" or "cohort": a weight for each feature and hidden unit, then the offset.
    weights: dict[str, list[float]]
    training: dict[str, float]  # the counts of _TRAINING_KEYS
    validations: dict[str, Validation]  # by variant
    # For supervectors, the "cohort" validation holds only with this digest of calibration weights.
    validated_calibration: str
    cautions: list[str]

    @property
    def is_for_network(self) -> bool:
        return self.extractor != SUPERVECTOR


def serialise_multi_condition_calibration(calibration: MultiConditionCalibration) -> dict[str, Any]:
    return {"kind": _KIND, "format_version": FORMAT_VERSION} | asdict(calibration)


def write_multi_condition_calibration(path: Path, calibration: MultiConditionCalibration) -> None:
    write_document(path, serialise_multi_condition_calibration(calibration))


def read_multi_condition_calibration(path: Path) -> MultiConditionCalibration:
    return parse_multi_condition_calibration(read_document_text(path), get_display_name(path))


def parse_multi_condition_calibration(text: str, source: str) -> MultiConditionCalibration:
    """Parse the JSON `text`. `source` is the file name for error messages."""
    with parse_document(text, source) as document:
        if document["kind"] != _KIND:
            raise InputError(f"{source}: is not a calibration that `train-calibration` wrote")
        is_for_network = document["extractor"] != SUPERVECTOR
        variants = ("alone", "cohort") if is_for_network else ("cohort",)
        training = {key: document["training"][key] for key in _TRAINING_KEYS}
        if min(parse_floats(list(training.values()), len(training))) <= 0:
            raise ValueError("its training counts must be positive")
        weights = document["weights"]
        return MultiConditionCalibration(
            str(document["extractor"]),
            _parse_matrix(document["directions"]),
            _parse_matrix(document["hidden_weights"]),
            {name: parse_floats(weights[name], len(weights[name])) for name in variants},
            training,
            {name: parse_validation(table) for name, table in document["validations"].items()},
            str(document["validated_calibration"]),
            list(map(str, document["cautions"])),
        )


def _parse_matrix(rows: list[Any]) -> list[list[float]]:
    return [parse_floats(row, len(rows[0])) for row in rows]
