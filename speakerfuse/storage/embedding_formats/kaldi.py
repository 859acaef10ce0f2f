"""Kaldi's tables of vectors: binary and text .ark files, and their .scp indexes."""

import re
import struct
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

import numpy as np

from speakerfuse.arrays import Floats
from speakerfuse.errors import InputError, add_error_context, convert_os_errors
from speakerfuse.storage.text.tables import read_rows

# A key, and the start of a binary or a text object.
ENTRY_PATTERN = re.compile(rb"\s*([^\s\0]{1,4096})[ \t]+(?=\0B|\[)")
# A matrix is accepted if it has one row, as some toolkits write a batch of one embedding.
_BINARY_HEADER_PATTERN = re.compile(rb"\0B([FD])(?:V |M \x04\x01\0\0\0)\x04(.{4})", re.DOTALL)
_TEXT_VECTOR_PATTERN = re.compile(rb"\s*\[\s*+([^\]\n]*+)\s*(\]?)")
_BLANK_PATTERN = re.compile(rb"\s*\Z")
_BINARY_DTYPES = {b"F": ("<f4", 4), b"D": ("<f8", 8)}  # with their sizes


def parse_ark(content: bytes) -> Iterator[tuple[str, Floats]]:
    """Yield the id and the vector of each entry of the ark file `content`."""
    offset, location = 0, "at its start"
    content = content.removeprefix(b"\xef\xbb\xbf")
    while not _BLANK_PATTERN.match(content, offset):
        if not (match := ENTRY_PATTERN.match(content, offset)):
            raise InputError(
                f"is truncated or not a Kaldi ark file: expected an id and a vector {location}"
            )
        try:
            entry_id = match[1].decode()
            vector, offset = _parse_vector(content, match.end())
        except UnicodeDecodeError:
            raise InputError(f"the id {location} is not UTF-8 text") from None
        except InputError as error:
            raise InputError(f"'{entry_id}': {error}") from None
        location = f"after '{entry_id}'"
        yield entry_id, vector


def read_scp_entries(path: Path) -> list[tuple[str, str, Path, int]]:
    """Return (source line, id, ark path, byte offset) for each line. No command is run."""
    entries = []
    for source_line, (entry_id, location) in read_rows(
        path, "id path", 2, 2, greedy_last_field=True
    ):
        if location.endswith("|"):
            raise InputError(
                f"{source_line}: the entry is a shell command, which is not run. "
                "Write the vectors to an ark file with Kaldi's copy-vector."
            )
        match = re.fullmatch(r"(.+):([0-9]{1,18})", location)
        ark_name, offset = (match[1], int(match[2])) if match else (location, 0)
        entries.append((source_line, entry_id, Path(ark_name), offset))
    return entries


def read_scp(path: Path) -> list[tuple[str, Floats]]:
    """Return the id and the vector of each line of `path`, reading each ark file once."""
    entries, vectors = read_scp_entries(path), {}
    for _, group in groupby(
        sorted(entries, key=lambda entry: str(entry[2])), lambda entry: entry[2]
    ):
        ark_entries = list(group)
        source_line, _, ark_path, _ = ark_entries[0]
        with add_error_context(source_line), convert_os_errors():
            if not ark_path.is_file():
                raise InputError(
                    f"there is no file '{ark_path}'. As in Kaldi, a relative path starts from the "
                    "working directory."
                )
            content = ark_path.read_bytes()
        for source_line, entry_id, _, offset in ark_entries:
            try:
                vectors[entry_id] = _parse_vector(content, offset)[0].copy()
            except InputError as error:
                raise InputError(f"{source_line}: {ark_path}, byte {offset}: {error}") from None
    return [(entry_id, vectors[entry_id]) for _, entry_id, _, _ in entries]


def write_ark(stream: BinaryIO, ids: Sequence[str], vectors: Floats, is_text: bool) -> list[int]:
    """Write one entry for each of `ids`, and return the byte offset of each vector."""
    embedding_dim = vectors.shape[1]
    binary_header = b"\0BFV \x04" + struct.pack("<i", embedding_dim)
    text_format = b" [" + b" %.9g" * embedding_dim + b" ]\n"  # nine digits round-trip a float32
    offsets, n_bytes = [], 0
    for entry_id, vector in zip(ids, vectors.astype("<f4", copy=False), strict=True):
        key = f"{entry_id} ".encode()
        value = text_format % (*vector.tolist(),) if is_text else binary_header + vector.tobytes()
        stream.write(key + value)
        offsets.append(n_bytes + len(key))
        n_bytes += len(key) + len(value)
    return offsets


def _parse_vector(content: bytes, offset: int) -> tuple[Floats, int]:
    """Return the vector that starts at byte `offset`, and the offset of its end."""
    if match := _BINARY_HEADER_PATTERN.match(content, offset):
        (dtype, item_size), size = _BINARY_DTYPES[match[1]], int.from_bytes(match[2], "little")
        if (end := match.end() + size * item_size) > len(content):
            raise InputError(f"the file is truncated within this vector of {size:,} values")
        return np.frombuffer(content, dtype, size, match.end()), end
    if (match := _TEXT_VECTOR_PATTERN.match(content, offset)) and match[2]:
        try:
            return np.fromstring(match[1], sep=" "), match.end()
        except ValueError:
            raise InputError("expected only numbers and spaces between [ and ]") from None
    if _BLANK_PATTERN.match(content, match.end() if match else offset + 16):
        raise InputError("the file is truncated within this vector")
    raise InputError(
        "expected one float vector: in text, on one line between [ and ]. "
        "A matrix of several rows, such as feature frames, is not an embedding."
    )
