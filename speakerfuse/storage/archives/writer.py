"""The atomic writer that all HDF5 archive types share."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, BinaryIO

import h5py

from speakerfuse import __version__
from speakerfuse.storage.archives.reader import FORMAT_VERSION, Header
from speakerfuse.storage.filesystem.atomic import open_atomic_output


class _DeferredErrorStream:
    """A stream proxy that defers I/O errors, because HDF5 can crash after a failed write."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._error: BaseException | None = None

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = getattr(self._stream, name)

        def call_method(*arguments: Any) -> Any:
            if self._error is None:
                try:
                    return method(*arguments)
                except BaseException as error:
                    self._error = error
            return 0

        return call_method

    def readinto(self, buffer: Any) -> int:
        """Fill `buffer`, zero-padding a short read: HDF5 would read stale bytes as addresses."""
        buffer_bytes = memoryview(buffer).cast("B")
        n_bytes_read = self.__getattr__("readinto")(buffer_bytes)
        buffer_bytes[n_bytes_read:] = bytes(len(buffer_bytes) - n_bytes_read)
        return len(buffer_bytes)

    def raise_deferred_error(self) -> None:
        if self._error is not None:
            raise self._error


@dataclass(frozen=True)
class ArchiveWriter:
    file: h5py.File
    _stream: _DeferredErrorStream

    def add_strings(self, name: str, strings: Sequence[str]) -> None:
        self.file.create_dataset(name, len(strings), h5py.string_dtype(), list(strings))

    def iter_while_writable[Item](self, items: Iterable[Item]) -> Iterator[Item]:
        """Yield `items`, raising any deferred write error first so that a long job stops early."""
        for item in items:
            self._stream.raise_deferred_error()
            yield item


@contextmanager
def create_archive(target: Path | BinaryIO, header: Header) -> Iterator[ArchiveWriter]:
    if isinstance(target, Path):
        with open_atomic_output(target) as output, create_archive(output, header) as writer:
            yield writer
        return
    with create_hdf5(target) as writer:
        yield writer
        attributes = writer.file.attrs
        if header.shard_info:
            attributes.update(
                shard=astuple(header.shard_info.shard),
                whole_fingerprint=header.shard_info.merged_fingerprint,
            )
        # The header is written last, so that a killed writer never leaves a valid archive.
        attributes.update(
            format_version=FORMAT_VERSION,
            package_version=__version__,
            settings=json.dumps(header.provenance),
            fingerprint=header.fingerprint,
            kind=header.archive_type,
        )


@contextmanager
def create_hdf5(target: BinaryIO) -> Iterator[ArchiveWriter]:
    if not (target.readable() and target.seekable()):
        raise OSError("an archive needs a file, not a pipe or a device")
    stream = _DeferredErrorStream(target)
    try:
        with h5py.File(stream, "w", rdcc_nbytes=0) as file:
            yield ArchiveWriter(file, stream)
    finally:
        stream.raise_deferred_error()
