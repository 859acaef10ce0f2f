"""`train-backend`: a scoring back end from embeddings."""

import logging
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np

from speakerfuse.arrays import Ints
from speakerfuse.errors import InputError, format_count
from speakerfuse.numerics.embeddings.backend_training import (
    LabelledVectors,
    train_linear_backend,
)
from speakerfuse.numerics.embeddings.vectors import normalise_length
from speakerfuse.settings import BackendTraining
from speakerfuse.storage.archives.backend import write_backend
from speakerfuse.storage.archives.embeddings import EmbeddingTable, require_same_extractor_settings
from speakerfuse.storage.archives.segment_metadata import SegmentMetadata
from speakerfuse.storage.embedding_files import read_embedding_file

log = logging.getLogger(__name__)

MAX_PROJECTED_DIM = 2048
_SUPERVISED_METHODS = ("wccn", "lda", "plda")
_MIN_EMBEDDINGS = 10
_MIN_SPEAKERS = 2
_MIN_VARIANCE = 1e-10  # of unit vectors, summed over the dimensions


def train_backend(
    embeddings: Sequence[Path],
    output: Path,
    settings: BackendTraining = BackendTraining(),
    *,
    adapt: Path | None = None,
) -> None:
    """Train a back end on the files `embeddings`, adapted to the unlabelled file `adapt`."""
    tables = list(map(read_embedding_file, embeddings))
    domain_tables = [read_embedding_file(adapt)] if adapt else []
    require_same_extractor_settings(
        *((table.path, table.header) for table in tables + domain_tables)
    )
    _require_consistent_files(tables, settings)
    data = _collect_labelled_vectors(tables)
    _validate_training_data(", ".join(map(str, embeddings)), data, settings)
    domain_vectors = normalise_length(domain_tables[0].vectors) if adapt else None
    is_from_network = "window_seconds" in tables[0].header.provenance["extractor"]
    backend, shrinkage = train_linear_backend(data, settings, domain_vectors, is_from_network)
    n_segments, n_speakers = len(data.vectors), int(data.speaker_index.max()) + 1
    provenance = {
        "extractor": tables[0].header.provenance["extractor"],
        "backend": asdict(settings) | {"adapted": bool(adapt)},
        "training": {"segments": n_segments, "speakers": n_speakers, "shrinkage": shrinkage},
    }
    arrays = {name: values for name, values in asdict(backend).items() if values is not None}
    write_backend(output, provenance, arrays)
    speakers_text = f" of {format_count(n_speakers, 'speaker')}" if n_speakers < n_segments else ""
    log.info(
        "%s: %s from %s%s%s",
        *(output, settings.method, format_count(n_segments, "embedding"), speakers_text),
        "" if settings.method == "cosine" else f", with shrinkage {shrinkage:g}",
    )


def _require_consistent_files(tables: Sequence[EmbeddingTable], settings: BackendTraining) -> None:
    """Reject a repeated file, and an unlabelled one whose every vector would count as a speaker."""
    path_by_fingerprint: dict[str, Path] = {}
    for table in tables:
        if first_path := path_by_fingerprint.get(table.header.fingerprint):
            raise InputError(f"{first_path} and {table.path} have the same embeddings. Give one.")
        path_by_fingerprint[table.header.fingerprint] = table.path
        is_unlabelled = table.metadata.speakers == table.metadata.ids
        if is_unlabelled and settings.method in _SUPERVISED_METHODS:
            raise InputError(
                f"{table.path}: has no speaker labels, which {settings.method} requires. Add them "
                "with `convert --utt2spk`, pass the file as --adapt, or use --method whiten."
            )


def _collect_labelled_vectors(tables: Sequence[EmbeddingTable]) -> LabelledVectors:
    metadata = SegmentMetadata.concatenate_rows([table.metadata for table in tables])
    return LabelledVectors(
        normalise_length(np.concatenate([table.vectors for table in tables])),
        _encode_labels(metadata.speakers),
        _encode_labels(session or row for row, session in enumerate(metadata.sessions)),
    )


def _encode_labels(labels: Iterable[Hashable]) -> Ints:
    """Return each label's index in the order of first occurrence."""
    index_by_label: dict[Hashable, int] = {}
    return np.array([index_by_label.setdefault(label, len(index_by_label)) for label in labels])


def _validate_training_data(source: str, data: LabelledVectors, settings: BackendTraining) -> None:
    (n_vectors, embedding_dim), method = data.vectors.shape, settings.method
    n_repeated_speakers = data.count_repeated_speakers()
    for is_invalid, message in (
        (
            n_vectors < _MIN_EMBEDDINGS,
            f"has {format_count(n_vectors, 'embedding')}, but at least {_MIN_EMBEDDINGS} are "
            "required",
        ),
        (
            method != "cosine" and embedding_dim > MAX_PROJECTED_DIM,
            f"has dimension {embedding_dim:,}, above the limit of {MAX_PROJECTED_DIM:,} for "
            f"{method}. Use --method cosine.",
        ),
        (
            settings.dimensions > embedding_dim,
            f"has dimension {embedding_dim}, so --dimensions cannot be {settings.dimensions}",
        ),
        (
            method in _SUPERVISED_METHODS and n_repeated_speakers < _MIN_SPEAKERS,
            f"has {format_count(n_repeated_speakers, 'speaker')} with several embeddings, but "
            f"{method} requires at least {_MIN_SPEAKERS}. Use --method whiten.",
        ),
        (data.vectors.var(axis=0).sum() < _MIN_VARIANCE, "all its vectors are the same"),
    ):
        if is_invalid:
            raise InputError(f"{source}: {message}")
