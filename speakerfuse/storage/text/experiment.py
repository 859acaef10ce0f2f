"""Installation of the lists that `prepare` writes to an experiment directory.

Edits by the user are preserved. The manifest file `prepared` contains the corpus name, followed by
a `digest path` line for each file as it was written.
"""

import hashlib
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from speakerfuse.errors import InputError, format_examples
from speakerfuse.storage.filesystem.atomic import write_bytes_atomically
from speakerfuse.storage.filesystem.paths import is_existing_path, iter_visible_files

log = logging.getLogger(__name__)

_MANIFEST_NAME = "prepared"
_SETTINGS_NAME = "settings.toml"
_TRACKED_NAMES = ("data", "maps", "trials", "index", "notes", _SETTINGS_NAME)
_UNFINISHED = "unfinished"  # replaces the corpus name until the lists are installed
_NO_DIGEST = "-"


@contextmanager
def prepare_experiment_directory(experiment_directory: Path, corpus: str) -> Iterator[Path]:
    """Yield a staging directory whose lists are installed if the block raises no exception.

    Audio is not staged: callers write it to `experiment_directory`/audio.
    """
    if not (experiment_directory / _MANIFEST_NAME).exists():
        for name in (*_TRACKED_NAMES, "audio", "conf.toml"):
            if is_existing_path(experiment_directory / name):
                raise InputError(
                    f"{experiment_directory / name}: was not made by `prepare`, and would be "
                    "overwritten. Give --exp a separate directory."
                )
        _write_manifest(experiment_directory, _UNFINISHED, {})
    staging_directory = experiment_directory / ".preparing"
    shutil.rmtree(staging_directory, ignore_errors=True)
    try:
        staging_directory.mkdir()
        yield staging_directory
        _install_lists(staging_directory, experiment_directory, corpus)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def read_preparation_state(experiment_directory: Path) -> list[object]:
    """Return [corpus, manifest digest, missing files].

    The value changes with a new preparation or a deleted file, but not with an edited list.
    """
    corpus, digests = _read_manifest(experiment_directory)
    missing_names = [name for name in digests if not (experiment_directory / name).exists()]
    return [corpus, hashlib.sha256(repr(digests).encode()).hexdigest()[:16], missing_names]


def _install_lists(staging_directory: Path, experiment_directory: Path, corpus: str) -> None:
    """Move the staged files into `experiment_directory`, except over files that the user edited."""
    _, manifest_digests = _read_manifest(experiment_directory)
    old_digests = {
        name: digest for name, digest in manifest_digests.items() if digest != _NO_DIGEST
    }
    new_digests = _compute_digests(staging_directory)
    current_digests = _compute_digests(experiment_directory)
    edited_names = [
        name
        for name, digest in current_digests.items()
        if digest not in (old_digests.get(name), new_digests.get(name))
    ]
    # Settings are valid for any lists, so edited settings are never a conflict.
    edited_lists = [name for name in edited_names if name != _SETTINGS_NAME]
    if edited_lists and new_digests | {_SETTINGS_NAME: ""} != old_digests | {_SETTINGS_NAME: ""}:
        raise InputError(
            f"{experiment_directory}: the generated lists have changed, and would replace files "
            f"that you edited or added ({format_examples(edited_lists)}). "
            "Keep your lists with --stage 2, or move those files to another directory."
        )
    has_new_settings = new_digests.get(_SETTINGS_NAME) != old_digests.get(_SETTINGS_NAME)
    if _SETTINGS_NAME in edited_names and has_new_settings:
        log.warning(
            "%s: was edited, so is not overwritten. Delete it to regenerate the model sizes.",
            experiment_directory / _SETTINGS_NAME,
        )
    deleted_names = [
        name for name in new_digests if name in old_digests and name not in current_digests
    ]
    if deleted_names:
        log.warning(
            "%s: stage 1 restored deleted files (%s). See --trains and --tests.",
            experiment_directory,
            format_examples(deleted_names),
        )
    _write_manifest(experiment_directory, _UNFINISHED, old_digests)
    for name in current_digests.keys() - new_digests.keys() - set(edited_names):
        path = experiment_directory / name
        path.unlink()
        if not any(path.parent.iterdir()):
            path.parent.rmdir()
    for name in new_digests.keys() - set(edited_names):
        if current_digests.get(name) != new_digests[name]:
            path = experiment_directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            (staging_directory / name).replace(path)
    audio_paths = sorted(experiment_directory.glob("audio/*.wav"))
    audio_entries = {f"audio/{path.name}": _NO_DIGEST for path in audio_paths}
    _write_manifest(experiment_directory, corpus, new_digests | audio_entries)


def _compute_digests(directory: Path) -> dict[str, str]:
    """Return the digest of each tracked file in `directory`, by relative path."""
    paths: list[Path] = []
    for root in (directory / name for name in _TRACKED_NAMES):
        paths += iter_visible_files(root) if root.is_dir() else [root] * root.exists()
    return {
        path.relative_to(directory).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()[:16]
        for path in paths
    }


def _read_manifest(experiment_directory: Path) -> tuple[str, dict[str, str]]:
    """Return (corpus, digests by relative path). Both are empty if there is no manifest."""
    manifest_path = experiment_directory / _MANIFEST_NAME
    if not manifest_path.exists():
        return "", {}
    corpus, *lines = os.fsdecode(manifest_path.read_bytes()).split("\n")
    entries = (line.partition(" ") for line in lines if line)
    return corpus, {name: digest for digest, _, name in entries}


def _write_manifest(experiment_directory: Path, corpus: str, digests: dict[str, str]) -> None:
    lines = [corpus, *(f"{digest} {name}" for name, digest in digests.items()), ""]
    write_bytes_atomically(experiment_directory / _MANIFEST_NAME, os.fsencode("\n".join(lines)))
