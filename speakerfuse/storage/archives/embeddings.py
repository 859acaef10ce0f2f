"""Embedding archives: one vector per segment, from any extractor."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from speakerfuse.arrays import Floats
from speakerfuse.errors import InputError, add_error_context, format_count, format_examples
from speakerfuse.storage.archives.buffered_dataset import BufferedDataset
from speakerfuse.storage.archives.reader import Archive, Header, require_same_provenance
from speakerfuse.storage.archives.segment_metadata import (
    SegmentMetadata,
    read_segment_metadata,
    write_segment_metadata,
)
from speakerfuse.storage.archives.writer import create_archive

_CHUNK_VALUES = 1 << 14
_MIN_MAGNITUDE, _MAX_MAGNITUDE = 1e-9, 1e9  # keeps squared norms within the float32 range

# Consecutive rows of an archive: their metadata, vectors and seconds of speech.
type EmbeddingBlock = tuple[SegmentMetadata, Floats, Floats]


@dataclass(frozen=True)
class EmbeddingTable:
    """The content of an embedding file in any format. `path` names it in messages."""

    path: Path
    header: Header
    metadata: SegmentMetadata
    vectors: Floats  # (n, embedding_dim) float32, of any length
    speech_seconds: Floats  # (n,), 0 if unknown

    def to_block(self) -> EmbeddingBlock:
        return self.metadata, self.vectors, self.speech_seconds


def validate_vectors(ids: Sequence[str], vectors: Floats) -> None:
    """Raise InputError if a row of `vectors` has no usable direction."""
    magnitudes = np.maximum(vectors.max(axis=1), -vectors.min(axis=1))
    for reason, is_invalid in {
        "NaN or infinity": ~np.isfinite(magnitudes),
        f"only zeros, or values under {_MIN_MAGNITUDE:g}": magnitudes < _MIN_MAGNITUDE,
        f"a value above {_MAX_MAGNITUDE:g}": magnitudes > _MAX_MAGNITUDE,
    }.items():
        if invalid_ids := [ids[row] for row in np.flatnonzero(is_invalid).tolist()]:
            raise InputError(
                f"has {format_count(len(invalid_ids), 'vector')} with {reason} "
                f"({format_examples(invalid_ids)}). Extract them again, or remove them."
            )


def require_same_extractor_settings(*sources: tuple[Path, Header]) -> None:
    """Raise InputError unless the embedding files or back ends `sources` share an extractor."""
    (first_path, first_header), *other_sources = sources
    for path, header in other_sources:
        require_same_provenance(
            (first_path, first_header.provenance),
            (path, header.provenance),
            ["extractor"],
            "Use one extractor with the same settings, or one name for `convert --extractor`.",
        )


def write_embedding_archive(path: Path, header: Header, blocks: Iterable[EmbeddingBlock]) -> int:
    """Stream `blocks` to `path`, and return the number of rows."""
    embedding_dim = header.provenance["extractor"]["dimension"]
    with create_archive(path, header) as writer:
        chunk_rows = max(_CHUNK_VALUES // embedding_dim, 1)
        dataset = BufferedDataset(writer.file, "vectors", (embedding_dim,), np.float32, chunk_rows)
        tables = []
        durations: list[Floats] = [np.empty(0)]
        for metadata, vectors, speech_seconds in writer.iter_while_writable(blocks):
            dataset.append_rows(vectors)
            tables.append(metadata)
            durations.append(speech_seconds)
        dataset.flush_buffer()
        writer.file["speech_seconds"] = np.concatenate(durations)
        write_segment_metadata(writer, SegmentMetadata.concatenate_rows(tables))
    return sum(map(len, tables))


def read_embedding_archive(path: Path, allow_shard: bool = False) -> EmbeddingTable:
    with Archive(path, "embeddings", allow_shard=allow_shard) as archive:
        metadata, vectors = read_segment_metadata(archive), archive.read_array("vectors")
        with add_error_context(path):
            validate_vectors(metadata.ids, vectors)
        return EmbeddingTable(
            path,
            archive.header,
            metadata,
            vectors.astype(np.float32, copy=False),
            archive.read_array("speech_seconds"),
        )
