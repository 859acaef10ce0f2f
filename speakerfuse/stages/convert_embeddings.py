"""`convert` for embeddings: import from and export to other toolkits' files."""

import logging
from dataclasses import replace
from pathlib import Path

from speakerfuse.errors import InputError, format_count
from speakerfuse.storage.archives.embeddings import EmbeddingTable
from speakerfuse.storage.archives.hdf5 import is_hdf5
from speakerfuse.storage.archives.reader import compute_fingerprint
from speakerfuse.storage.embedding_files import (
    IMPORTED_EXTRACTOR_NAME,
    get_ark_path,
    list_indexed_arks,
    read_embedding_file,
    write_embedding_file,
)
from speakerfuse.storage.filesystem.streams import STANDARD_STREAM
from speakerfuse.storage.text.maps import read_label_file

log = logging.getLogger(__name__)


def convert_embeddings(
    source: Path,
    output: Path,
    *,
    ids: Path | None = None,
    utt2spk: Path | None = None,
    extractor_name: str | None = None,
    is_text: bool = False,
) -> None:
    """Write the embeddings of `source` in the format that the suffix of `output` names.

    `ids` is read if `source` is a .npy file, and otherwise written beside a .npy `output`.
    """
    if extractor_name and is_hdf5(source):
        raise InputError(f"{source}: an archive names its extractor, so omit --extractor")
    is_npy_input = source.suffix.lower() == ".npy"
    table = read_embedding_file(
        source, ids if is_npy_input else None, extractor_name or IMPORTED_EXTRACTOR_NAME
    )
    if utt2spk:
        table = _label_speakers(table, utt2spk)
    _require_separate_ark(source, output)
    write_embedding_file(table, output, is_text, None if is_npy_input else ids)
    if output != STANDARD_STREAM:
        n_rows, embedding_dim = table.vectors.shape
        log.info("%s: %s of dimension %d", output, format_count(n_rows, "embedding"), embedding_dim)


def _label_speakers(table: EmbeddingTable, utt2spk: Path) -> EmbeddingTable:
    speakers = read_label_file(utt2spk, "segment speaker").get_labels(table.metadata.ids, "speaker")
    fingerprint = compute_fingerprint(table.header.fingerprint, speakers)
    return replace(
        table,
        header=replace(table.header, fingerprint=fingerprint),
        metadata=replace(table.metadata, speakers=speakers),
    )


def _require_separate_ark(source: Path, output: Path) -> None:
    """Reject an `output` that would overwrite an ark file that the command line does not name."""
    written_path = get_ark_path(output) if output.suffix.lower() == ".scp" else output
    if not written_path.is_file():
        return
    read_paths = {source, *list_indexed_arks(source)}
    is_input = any(path.is_file() and path.samefile(written_path) for path in read_paths)
    if is_input or not output.exists():
        raise InputError(
            f"{written_path}: {'is also an input' if is_input else 'already exists'}, and would be "
            "overwritten. Name another output."
        )
