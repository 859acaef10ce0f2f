"""Temporary disk storage for arrays that are read repeatedly and exceed the available memory."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from speakerfuse.arrays import Floats
from speakerfuse.errors import InputError


class Spool:
    """An append-only file of float32 rows of shape `row_shape`. Reads are thread-safe."""

    def __init__(self, stream: BinaryIO, directory: Path, row_shape: tuple[int, ...]) -> None:
        self._stream, self._directory, self._row_shape = stream, directory, row_shape
        self.n_rows = 0

    def append_rows(self, rows: Floats) -> None:
        remaining_bytes = np.ascontiguousarray(rows, np.float32).data.cast("B")
        try:
            while remaining_bytes:
                remaining_bytes = remaining_bytes[self._stream.write(remaining_bytes) :]
        except OSError as error:
            raise InputError(
                f"{self._directory}: a temporary file cannot be written: {error.strerror}"
            ) from None
        self.n_rows += len(rows)

    def read_rows(self, start: int, stop: int) -> Floats:
        rows = np.empty((min(stop, self.n_rows) - start, *self._row_shape), np.float32)
        os.preadv(self._stream.fileno(), [rows.data], start * rows[0].nbytes)
        return rows


@contextmanager
def open_spool(output_path: Path, row_shape: tuple[int, ...]) -> Iterator[Spool]:
    """Yield a spool on the file system of `output_path`, because /tmp is often a RAM disk.

    The file is anonymous, so it is deleted even if the process is killed.
    """
    directory = next(parent for parent in output_path.absolute().parents if parent.is_dir())
    # Unbuffered: on a full disk, the flush on close would raise again and mask the first error.
    with tempfile.TemporaryFile(buffering=0, dir=directory) as stream:
        yield Spool(stream, directory, row_shape)
