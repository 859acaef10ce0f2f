"""Directory traversal, existence checks and file change detection."""

import os
import stat
from collections.abc import Iterator, Set
from pathlib import Path


def iter_visible_files(
    directory: Path, excluded_directories: Set[Path] = frozenset()
) -> Iterator[Path]:
    """Yield the non-hidden files under `directory` in name order, following symlinks.

    `excluded_directories` contains resolved paths.
    """
    excluded_directories = excluded_directories | {directory.resolve()}  # stops symlink cycles
    with os.scandir(directory) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        path = directory / entry.name
        if entry.name.startswith("."):
            continue
        if not entry.is_dir():
            yield path
        elif path.resolve() not in excluded_directories:
            yield from iter_visible_files(path, excluded_directories)


def is_existing_path(path: Path) -> bool:
    """Return whether `path` exists. Unlike `Path.exists`, raise OSError if it is inaccessible."""
    try:
        path.stat()
    except FileNotFoundError, NotADirectoryError:
        return False
    return True


def get_file_version(path: Path | str) -> list[int]:
    """Return [size, mtime_ns, ctime_ns], or [] if `path` is not a regular file.

    ctime is included because it is the only one that a rename changes.
    """
    try:
        stat_result = os.stat(path)  # noqa: PTH116  # constructing a Path costs more than stat
    except OSError:
        return []
    if not stat.S_ISREG(stat_result.st_mode):
        return []
    return [stat_result.st_size, stat_result.st_mtime_ns, stat_result.st_ctime_ns]
