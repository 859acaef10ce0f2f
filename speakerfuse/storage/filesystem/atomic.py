"""Atomic file writes and advisory file locks."""

import fcntl
import glob
import os
import re
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from speakerfuse.errors import InputError

_DESCRIPTOR_PATH_PATTERN = r"/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+"


@contextmanager
def open_atomic_output(path: Path) -> Iterator[BinaryIO]:
    """Yield a stream whose content replaces `path` only if the block raises no exception."""
    try:
        is_descriptor = re.fullmatch(_DESCRIPTOR_PATH_PATTERN, str(path))
        if is_descriptor or (path.exists() and not path.is_file()):
            # A rename would destroy a device, a named pipe or the target of a redirection.
            with path.open("ab") as stream:
                yield stream
        else:
            with _open_partial_file(path.resolve()) as stream:
                yield stream
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from None


def write_bytes_atomically(path: Path, content: bytes) -> None:
    with open_atomic_output(path) as stream:
        stream.write(content)


@contextmanager
def _open_partial_file(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file in the directory of `path`, and rename it to `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f"{_shorten_file_name(path)}.{secrets.token_hex(4)}.partial")
    try:
        with partial_path.open("x+b") as stream:
            if path.exists():
                shutil.copymode(path, partial_path)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


def remove_partial_files(path: Path) -> None:
    """Delete the temporary files left by killed writers of `path`.

    The caller must exclude concurrent writers.
    """
    resolved_path = path.resolve()
    pattern = f"{glob.escape(_shorten_file_name(resolved_path))}.{'[0-9a-f]' * 8}.partial"
    for partial_path in resolved_path.parent.glob(pattern):
        partial_path.unlink(missing_ok=True)


@contextmanager
def lock_file(path: Path) -> Iterator[None]:
    """Hold an exclusive inter-process lock for a read-modify-write of `path`."""
    resolved_path = path.resolve()
    lock_path = resolved_path.with_name(f".{_shorten_file_name(resolved_path)}.lock")
    with ExitStack() as stack:
        try:
            resolved_path.parent.mkdir(parents=True, exist_ok=True)
            while not _acquire_lock(stack.enter_context(lock_path.open("ab")), lock_path):
                stack.close()
        except OSError as error:
            raise InputError(f"{path}: cannot be locked for writing: {error.strerror}") from None
        stack.callback(lock_path.unlink, missing_ok=True)
        remove_partial_files(resolved_path)
        yield


def _shorten_file_name(path: Path) -> str:
    """Return a name unique to `path` that stays under the 255-byte limit with a suffix added."""
    name_bytes = os.fsencode(path.name)
    return path.name if len(name_bytes) <= 200 else f"{path.name[:40]}{zlib.crc32(name_bytes):08x}"


def _acquire_lock(stream: BinaryIO, lock_path: Path) -> bool:
    """Block until `stream` is locked, and return whether it is still the file at `lock_path`.

    The previous holder deletes the lock file, and another process may have created a new one.
    """
    fcntl.flock(stream, fcntl.LOCK_EX)
    try:
        return os.path.samestat(os.fstat(stream.fileno()), lock_path.stat())
    except FileNotFoundError:
        return False
