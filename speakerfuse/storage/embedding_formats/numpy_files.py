"""NumPy's .npy and .npz files of embeddings. Pickled objects are never loaded."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib.format import open_memmap, read_array
from numpy.typing import NDArray

from speakerfuse.arrays import Floats
from speakerfuse.errors import InputError
from speakerfuse.storage.archives.reader import MAX_COMPRESSION

# What NumPy's header parser and zipfile raise for a damaged or encrypted file.
_READ_ERRORS = (
    *(ValueError, TypeError, OverflowError, MemoryError, SyntaxError, TokenError),
    *(BadZipFile, EOFError, RuntimeError, zlib.error),
)


def read_npy(path: Path) -> Floats:
    """Return the (n, embedding_dim) matrix in `path`."""
    with _convert_read_errors(".npy"):
        # Mapping the file checks its declared shape against its size before any allocation.
        return _to_matrix(np.array(open_memmap(path, "r")))


def read_npz(path: Path) -> list[tuple[str, Floats]]:
    """Return (id, vector) pairs: from an array of ids and a matrix, or from one array per id."""
    with _convert_read_errors(".npz"), ZipFile(path) as archive:
        members = archive.infolist()
        if sum(member.file_size for member in members) > MAX_COMPRESSION * path.stat().st_size:
            raise InputError(
                f"expands to over {MAX_COMPRESSION} times its size. Save it uncompressed."
            )
        arrays = [
            (member.filename.removesuffix(".npy"), read_array(archive.open(member)))
            for member in members
        ]
        text_arrays = {name: array for name, array in arrays if array.dtype.kind in "SU"}
        if (ids := dict(arrays).get("ids")) is None and not text_arrays:
            return [(name, _to_vector(name, array)) for name, array in arrays]
        if ids is None and len(text_arrays) == 1:
            (ids,) = text_arrays.values()
        matrices = [array for _, array in arrays if array.dtype.kind == "f" and array.ndim > 1]
        if ids is None or ids.ndim != 1 or len(matrices) != 1 or len(ids) != len(matrices[0]):
            shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays[:5])
            raise InputError(
                f"expected `ids` of shape (n,) and one float matrix of n rows, but found {shapes}"
            )
        id_strings = [name.decode() if isinstance(name, bytes) else str(name) for name in ids]
        return list(zip(id_strings, _to_matrix(matrices[0]), strict=True))


def _to_matrix(array: NDArray[Any]) -> Floats:
    if array.ndim == 3 and array.shape[1] == 1:  # SpeechBrain's batches
        array = array[:, 0]
    if array.ndim != 2 or array.dtype.kind != "f":
        raise InputError(
            f"expected a float matrix with one row per id, but found {array.dtype} of shape "
            f"{array.shape}"
        )
    return array


def _to_vector(name: str, array: NDArray[Any]) -> Floats:
    if array.dtype.kind != "f" or array.shape[-1:] != (array.size,):
        raise InputError(
            f"'{name}' is {array.dtype} of shape {array.shape}. Expected one float vector per id, "
            "or the arrays `ids` and `vectors`."
        )
    return array.ravel()


@contextmanager
def _convert_read_errors(suffix: str) -> Iterator[None]:
    try:
        yield
    except _READ_ERRORS as error:
        if "allow_pickle" in str(error) or "Python objects" in str(error):
            raise InputError(
                "contains pickled Python objects, which are not loaded because they can run code. "
                "Save the ids as an array of dtype str, and the vectors as a float matrix."
            ) from None
        reason = str(error).partition("\n")[0][:200]
        raise InputError(f"is truncated or not a {suffix} file ({reason})") from None
