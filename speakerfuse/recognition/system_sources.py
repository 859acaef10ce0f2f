"""The built-in systems, and the choice among them when no system file is given."""

import os
from pathlib import Path

from speakerfuse.errors import InputError
from speakerfuse.storage.archives.system import System, read_system
from speakerfuse.storage.model_paths import (
    DEFAULT_NETWORK_NAME,
    NETWORK_CALIBRATION_PATH,
    STARTER_NAME,
    STARTER_PATH,
    SUPERVECTOR_CALIBRATION_PATH,
    get_default_network_path,
)
from speakerfuse.storage.text.multi_condition import (
    MultiConditionCalibration,
    parse_multi_condition_calibration,
)

_BUILT_IN_PATHS = {DEFAULT_NETWORK_NAME: NETWORK_CALIBRATION_PATH, STARTER_NAME: STARTER_PATH}


def get_system_path(source: str | os.PathLike[str]) -> Path:
    """Return the file that defines `source`, which is a path or the name of a built-in system."""
    return _BUILT_IN_PATHS.get(os.fspath(source), Path(source))


def require_unambiguous_source(source: str | os.PathLike[str]) -> None:
    """Reject a user's `source` that names both a built-in system and a file."""
    if (name := os.fspath(source)) in _BUILT_IN_PATHS and Path(name).is_file():
        raise InputError(f"{name}: is both a built-in system and a file. Rename the file.")


def load_system(source: str | os.PathLike[str]) -> System:
    if (path := get_system_path(source)) == NETWORK_CALIBRATION_PATH:
        return System([], multi_condition=_read_shipped_calibration(path))
    return read_system(path)


def select_default_system(extractor_digest: str | None = None) -> str:
    """Return the built-in system for a gallery's `extractor_digest`, or for new work."""
    if extractor_digest is None:
        uses_network = get_default_network_path().exists()
    else:
        uses_network = extractor_digest == load_system(DEFAULT_NETWORK_NAME).extractor_digest
    return DEFAULT_NETWORK_NAME if uses_network else STARTER_NAME


def load_multi_condition_calibration(system: System) -> MultiConditionCalibration:
    return system.multi_condition or _read_shipped_calibration(SUPERVECTOR_CALIBRATION_PATH)


def _read_shipped_calibration(path: Path) -> MultiConditionCalibration:
    # The reader of users' text files is slow to import.
    return parse_multi_condition_calibration(path.read_text("utf-8"), str(path))
