"""Reading and writing of embeddings in all formats."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from speakerfuse.arrays import Floats
from speakerfuse.errors import InputError, add_error_context, format_count, format_examples
from speakerfuse.storage.archives.embeddings import (
    EmbeddingTable,
    read_embedding_archive,
    validate_vectors,
    write_embedding_archive,
)
from speakerfuse.storage.archives.hdf5 import HDF5_ERRORS, is_hdf5, open_hdf5
from speakerfuse.storage.archives.reader import Header, compute_fingerprint
from speakerfuse.storage.archives.segment_metadata import SegmentMetadata
from speakerfuse.storage.filesystem.streams import get_display_name, open_input, open_output

OUTPUT_SUFFIXES = (".h5", ".ark", ".scp", ".npz", ".npy")
IMPORTED_EXTRACTOR_NAME = "imported"


def is_embedding_file(path: Path) -> bool:
    """Return whether `path` is meant to contain embeddings, by its name or its first bytes."""
    if is_hdf5(path):
        try:
            with open_hdf5(path) as file:
                return str(file.attrs.get("kind")) == "embeddings"
        except HDF5_ERRORS:
            return False
    if not path.is_file() or path.name == "wav.scp":
        return False
    if path.suffix.lower() in OUTPUT_SUFFIXES[1:]:
        return True
    with path.open("rb") as stream:
        fields = stream.read(4096).split(maxsplit=2)
    return len(fields) > 1 and (fields[1] == b"[" or fields[1].startswith(b"\0B"))


def read_embedding_file(
    path: Path, ids_path: Path | None = None, extractor_name: str = IMPORTED_EXTRACTOR_NAME
) -> EmbeddingTable:
    """Read an embedding archive, or import another toolkit's file as `extractor_name`.

    `ids_path` lists the ids of the rows of a .npy file.
    """
    suffix = path.suffix.lower()
    if suffix == ".h5" or is_hdf5(path):
        return read_embedding_archive(path)
    from speakerfuse.storage.embedding_formats import kaldi, numpy_files  # slow to import
    from speakerfuse.storage.text.tables import read_rows

    if suffix == ".scp":
        return _build_table(path, kaldi.read_scp(path), extractor_name)
    ids = [fields[0] for _, fields in read_rows(ids_path, "id", 1, 1)] if ids_path else []
    with add_error_context(get_display_name(path)):
        if suffix == ".npz":
            entries = numpy_files.read_npz(path)
        elif suffix == ".npy":
            if not ids_path:
                raise InputError("has no ids. Import it with `speakerfuse convert --ids FILE`.")
            if len(matrix := numpy_files.read_npy(path)) != len(ids):
                raise InputError(
                    f"has {format_count(len(matrix), 'row')}, but {ids_path} has "
                    f"{format_count(len(ids), 'id')}"
                )
            entries = list(zip(ids, matrix, strict=True))
        else:
            with open_input(path) as stream:
                entries = list(kaldi.parse_ark(stream.read()))
    return _build_table(path, entries, extractor_name)


def write_embedding_file(
    table: EmbeddingTable, path: Path, is_text: bool = False, ids_path: Path | None = None
) -> None:
    """Write `table` in the format that the suffix of `path` names, or else as a text ark file.

    `is_text` selects text for .ark and .scp. The ids of a .npy file go to `ids_path`.
    """
    suffix, ids = path.suffix.lower(), table.metadata.ids
    if suffix == ".h5":
        write_embedding_archive(path, table.header, [table.to_block()])
        return
    from speakerfuse.storage.embedding_formats.kaldi import write_ark  # slow to import
    from speakerfuse.storage.text.tables import write_rows

    with open_output(path) as stream:
        if suffix == ".npz":
            np.savez(stream, ids=np.array(ids), vectors=table.vectors)
        elif suffix == ".npy":
            np.save(stream, table.vectors)
            if ids_path:
                write_rows(ids_path, zip(ids))
        elif suffix == ".scp":
            with open_output(ark_path := get_ark_path(path)) as ark_stream:
                offsets = write_ark(ark_stream, ids, table.vectors, is_text)
            for entry_id, offset in zip(ids, offsets, strict=True):
                stream.write(f"{entry_id} {ark_path}:{offset}\n".encode(errors="surrogateescape"))
        else:
            write_ark(stream, ids, table.vectors, is_text or suffix != ".ark")


def list_indexed_arks(path: Path) -> set[Path]:
    """Return the files to which `path` refers if it is a .scp file, and otherwise none."""
    if path.suffix.lower() != ".scp":
        return set()
    from speakerfuse.storage.embedding_formats.kaldi import read_scp_entries  # slow to import

    return {ark_path for _, _, ark_path, _ in read_scp_entries(path)}


def get_ark_path(scp_path: Path) -> Path:
    """Return the absolute path of the ark file that is written with `scp_path`."""
    return scp_path.absolute().with_suffix(".ark")


def _build_table(
    path: Path, entries: Sequence[tuple[str, Floats]], extractor_name: str
) -> EmbeddingTable:
    """Validate the imported (id, vector) `entries` of `path`, and return them as a table."""
    from speakerfuse.storage.text.tables import find_id_error  # slow to import

    with add_error_context(get_display_name(path)):
        ids, rows = [entry_id for entry_id, _ in entries], [vector for _, vector in entries]
        if not ids:
            raise InputError("contains no vectors")
        if message := next(filter(None, map(find_id_error, ids)), None):
            raise InputError(f"has an invalid id: {message}")
        if repeated_ids := [entry_id for entry_id, count in Counter(ids).items() if count > 1]:
            raise InputError(
                f"repeats {format_count(len(repeated_ids), 'id')} "
                f"({format_examples(repeated_ids)}). Keep one vector for each."
            )
        for entry_id, vector in zip(ids, rows, strict=True):
            if not len(vector):
                raise InputError(f"'{entry_id}' has an empty vector")
            if len(vector) != len(rows[0]):
                raise InputError(
                    f"'{entry_id}' has dimension {len(vector):,}, but '{ids[0]}' has "
                    f"{len(rows[0]):,}. All vectors must come from one extractor."
                )
        with np.errstate(over="ignore"):  # reported as infinity
            vectors = np.array(rows, np.float32)
        validate_vectors(ids, vectors)
    provenance = {"extractor": {"name": extractor_name, "dimension": vectors.shape[1]}}
    return EmbeddingTable(
        path,
        Header("embeddings", provenance, compute_fingerprint(provenance, ids, vectors)),
        SegmentMetadata(ids, ids, [""] * len(ids), [""] * len(ids)),
        vectors,
        np.zeros(len(ids)),
    )
