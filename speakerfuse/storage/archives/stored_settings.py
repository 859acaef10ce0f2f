"""Settings as files store them, independent of the release that wrote the file.

Every file has the settings of format version 1. A setting that was added later is missing from
older files, and takes the value that reproduces their behaviour: `metadata["initial_value"]` of
its field, or else its default.
"""

from dataclasses import fields
from functools import cache
from typing import Any

from speakerfuse.settings import (
    Adaptation,
    Augmentation,
    FrontEnd,
    HmmTraining,
    OpdTraining,
    Scoring,
    SubspaceTraining,
    UbmTraining,
)

# The dataclass and the format version 1 keys of each stored section. Never edit the keys.
FORMAT_1_SECTIONS: dict[str, tuple[type, str]] = {
    "front_end": (
        FrontEnd,
        "sample_rate frame_ms shift_ms pre_emphasis filters filter_scale low_hz high_hz cepstra "
        "lifter energy derivatives derivative_reach detect_speech speech_range_db normalisation "
        "sliding_seconds pitch",
    ),
    "augmentation": (
        Augmentation,
        "speed_step speed_steps copies piece_seconds speaker_seconds seed",
    ),
    "ubm": (UbmTraining, "components iterations variance_floor"),
    "hmm": (HmmTraining, "classes iterations variance_floor"),
    "opd": (
        OpdTraining,
        "components cross_validate entries secondary secondary_components shrinkage close far "
        "variance_floor",
    ),
    "subspace": (
        SubspaceTraining,
        "components align_cepstra align_centred temperature rank iterations frame_weight common",
    ),
    "adaptation": (Adaptation, "relevance"),
    "scoring": (Scoring, "measure top beam"),
}


def complete_settings(stored_value: Any, section: str = "") -> Any:
    """Return a copy of the JSON `stored_value` with the missing later settings filled in.

    Sections are found at any depth, because a fusion nests the settings of its inputs.
    """
    if isinstance(stored_value, list):
        return [complete_settings(item) for item in stored_value]
    if not isinstance(stored_value, dict):
        return stored_value
    completed_table = {key: complete_settings(value, key) for key, value in stored_value.items()}
    if section in FORMAT_1_SECTIONS:
        for key, value in _get_initial_values(section).items():
            completed_table.setdefault(key, value)
    return completed_table


@cache
def _get_initial_values(section: str) -> dict[str, Any]:
    settings_type, format_1_keys = FORMAT_1_SECTIONS[section]
    return {
        field.name: field.metadata.get("initial_value", field.default)
        for field in fields(settings_type)
        if field.name not in format_1_keys.split()
    }
