"""A dataset that grows as rows are appended."""

import h5py
import numpy as np

from speakerfuse.arrays import Floats, Ints

_CHUNKS_PER_WRITE = 16


class BufferedDataset:
    """A resizable dataset with a write buffer, because each resize and write has a fixed cost."""

    def __init__(
        self, file: h5py.File, name: str, row_shape: tuple[int, ...], dtype: type, chunk_rows: int
    ) -> None:
        self._dataset = file.create_dataset(
            name,
            (0, *row_shape),
            dtype,
            maxshape=(None, *row_shape),
            chunks=(chunk_rows, *row_shape),
        )
        self._rows_per_write = _CHUNKS_PER_WRITE * chunk_rows
        self._buffer: list[Floats | Ints] = []
        self._n_buffered_rows = 0

    def append_rows(self, rows: Floats | Ints) -> None:
        self._buffer.append(rows)
        self._n_buffered_rows += len(rows)
        if self._n_buffered_rows >= self._rows_per_write:
            self.flush_buffer()

    def flush_buffer(self) -> None:
        if self._buffer:
            start = len(self._dataset)
            self._dataset.resize(start + self._n_buffered_rows, axis=0)
            self._dataset[start:] = np.concatenate(self._buffer, dtype=self._dataset.dtype)
            self._buffer, self._n_buffered_rows = [], 0
