"""Completion records and the staleness check. No other module decides whether a job is stale."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from speakerfuse import __version__
from speakerfuse.errors import InputError
from speakerfuse.runner.job import Job
from speakerfuse.storage.archives.hdf5 import is_hdf5
from speakerfuse.storage.archives.reader import compute_digest
from speakerfuse.storage.filesystem.atomic import write_bytes_atomically
from speakerfuse.storage.filesystem.paths import get_file_version, iter_visible_files
from speakerfuse.storage.text.experiment import read_preparation_state

# The version of each dependency or output. The keys appear in messages and are stored in
# completion records, so rewording one makes every finished job stale.
type VersionMap = dict[str, Any]

_UNKNOWN_VERSION = "unknown"


def get_stale_reason(job: Job, dependencies: VersionMap) -> str | None:
    """Return the reason that `job` must run, or None if it is up to date.

    It is up to date if it finished with the same `dependencies` and its outputs are unmodified.
    """
    if not (record := _read_record(job)):
        return "it has no completion record"
    for current_versions, recorded_versions in (
        (dependencies, record["causes"]),
        (_compute_output_versions(job), record["outputs"]),
    ):
        for name in current_versions | recorded_versions:
            if current_versions.get(name) == _UNKNOWN_VERSION:
                return f"{name} cannot be compared"
            if current_versions.get(name) != recorded_versions.get(name):
                return f"{name} has changed" if name in current_versions else f"{name} is missing"
    return None


def compute_dependencies(job: Job, cached_versions: VersionMap | None = None) -> VersionMap:
    """Return the versions of the package, options, settings and inputs that `job` depends on.

    Call it before the job runs, because an input may change meanwhile. Inputs that are in
    `cached_versions` are not read again.
    """
    command = job.command
    versions: VersionMap = {"speakerfuse's version": __version__, "the command": command.name}
    versions |= {f"the option {name}": value for name, value in command.options.items()}
    for section, settings in command.settings.items():
        versions |= {f"the setting [{section}] {name}": value for name, value in settings.items()}
    for path in map(_resolve_path, command.inputs):
        cached_version = (cached_versions or {}).get(str(path))
        versions[str(path)] = cached_version or _compute_version(path, job.experiment_directory)
    # The JSON round trip makes the values comparable with those of a stored record.
    normalised_versions: VersionMap = json.loads(
        json.dumps(versions, default=lambda value: str(_resolve_path(value)))
    )
    return normalised_versions


def write_record(job: Job, dependencies: VersionMap, warnings: list[str]) -> None:
    record = {
        "causes": dependencies,
        "outputs": _compute_output_versions(job),
        "warnings": warnings,
    }
    write_bytes_atomically(job.record_path, json.dumps(record, indent=1).encode())


def read_recorded_warnings(job: Job) -> list[str]:
    return list(_read_record(job)["warnings"])


def _read_record(job: Job) -> dict[str, Any]:
    """Return the completion record of `job`, or {} if it is missing or malformed."""
    with suppress(FileNotFoundError, ValueError):
        record = json.loads(job.record_path.read_bytes())
        if isinstance(record, dict) and record.keys() == {"causes", "outputs", "warnings"}:
            return record
    return {}


def _compute_output_versions(job: Job) -> VersionMap:
    outputs = map(_resolve_path, [*job.command.outputs, job.stdout_path])
    versions = {
        str(path): _compute_version(path, job.experiment_directory)
        for path in outputs
        if path.exists()
    }
    if directory := job.command.experiment_directory:
        preparation_state = read_preparation_state(directory)
        versions[f"what was prepared in {_resolve_path(directory)}"] = preparation_state
    return versions


def _resolve_path(value: Any) -> Any:
    """Return the canonical form of `value` if it is a Path other than `-`, else `value`."""
    return value.resolve() if isinstance(value, Path) and value != Path("-") else value


def _compute_version(path: Path, experiment_directory: Path) -> object:
    """Return a value that changes when the content at `path` does, or None if it does not exist.

    Text files are hashed, so that rewriting identical content keeps the version. Archives and
    audio are too large to hash, and use their size and timestamps.
    """
    try:
        if (path / "wav.scp").exists():
            return _compute_data_directory_version(path, experiment_directory)
        if path.is_dir():
            files = iter_visible_files(path, excluded_directories={experiment_directory.resolve()})
            return compute_digest([(str(file), get_file_version(file)) for file in files])
        if not path.is_file():
            return _UNKNOWN_VERSION if path.exists() or path == Path("-") else None
        if is_hdf5(path):
            return get_file_version(path)[:2]  # so that a permission change keeps the version
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()[:16]
    except InputError, OSError, ValueError:  # the command reports the error when it runs
        return _UNKNOWN_VERSION


def _compute_data_directory_version(data_directory: Path, experiment_directory: Path) -> str:
    from speakerfuse.storage.audio.data_directory import (  # slow to import
        LIST_NAMES,
        read_data_directory,
    )

    audio_versions = [
        recording.source.get_file_versions()
        for recording in read_data_directory(data_directory, allow_commands=True)
    ]
    list_versions = [
        _compute_version(data_directory / name, experiment_directory) for name in LIST_NAMES
    ]
    return compute_digest(list_versions, audio_versions)
