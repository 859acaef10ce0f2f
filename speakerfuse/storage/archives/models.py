"""Archives of a background model, and of speaker models with their background model."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import h5py
import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.errors import InputError
from speakerfuse.storage.archives.reader import Archive, Header, compute_digest
from speakerfuse.storage.archives.segment_metadata import (
    SegmentMetadata,
    read_segment_metadata,
    write_segment_metadata,
)
from speakerfuse.storage.archives.writer import create_archive

type ModelArrays = dict[str, Floats]


def describe_background_model(family: str, arrays: ModelArrays) -> dict[str, str]:
    """Return the provenance section `world`, which identifies the background model."""
    return {"family": family, "digest": compute_digest(*(arrays[name] for name in sorted(arrays)))}


def write_background_model(
    path: Path, header: Header, background_model: ModelArrays, statistics: ModelArrays | None = None
) -> None:
    with create_archive(path, header) as writer:
        write_background_model_groups(writer.file, background_model, statistics)


def get_family_name(archive: Archive) -> str:
    return str(archive.header.provenance["world"]["family"])


def read_background_model(archive: Archive, expected_family: str | None = None) -> ModelArrays:
    """Read the background model of any archive type that has one, and verify its digest."""
    arrays, family = archive.read_group("world"), get_family_name(archive)
    archive.require_valid(
        archive.header.provenance["world"] == describe_background_model(family, arrays),
        "its background model does not match its digest",
    )
    if expected_family and family != expected_family:
        raise InputError(
            f"{archive.path}: contains a model of the family '{family}', not '{expected_family}'"
        )
    return arrays


def write_models(
    path: Path,
    header: Header,
    background_model: ModelArrays,
    metadata: SegmentMetadata,
    frame_counts: Ints,
    model_shape: tuple[int, ...],
    blocks: Iterable[Floats],
    background_speakers: Sequence[str] = (),
) -> None:
    """Stream (n_models, *model_shape) `blocks` to `path`, one model per row of `metadata`."""
    with create_archive(path, header) as writer:
        write_background_model_groups(writer.file, background_model)
        write_segment_metadata(writer, metadata)
        if background_speakers:
            writer.add_strings("background_speakers", background_speakers)
        writer.file["frame_counts"] = frame_counts
        dataset = writer.file.create_dataset("models", (len(metadata), *model_shape), np.float32)
        start = 0
        for block in writer.iter_while_writable(blocks):
            dataset[start : start + len(block)] = block
            start += len(block)


def write_background_model_groups(
    file: h5py.File, background_model: ModelArrays, statistics: ModelArrays | None = None
) -> None:
    for group, arrays in (("world", background_model), ("statistics", statistics or {})):
        for name, values in arrays.items():
            # The background model needs no checksum, because the header has its digest.
            has_checksum = group == "statistics" and np.ndim(values) > 0
            file.create_dataset(f"{group}/{name}", data=values, fletcher32=has_checksum)


class ModelArchive(Archive):
    def __init__(self, path: Path, allow_shard: bool = False) -> None:
        super().__init__(path, "models", allow_shard=allow_shard)

    def _read_tables(self) -> None:
        self.metadata = read_segment_metadata(self)
        self.frame_counts = self.read_array("frame_counts")
        self.model_shape = self.get_shape("models")[1:]

    def read_background_speakers(self) -> list[str]:
        name = "background_speakers"
        return self.read_strings(name) if name in self.list_members("/") else []

    def read_models(self, rows: Ints) -> Floats:
        """Return the (len(rows), *model_shape) models at the ascending indexes `rows`."""
        # A slice reads faster than an index array.
        is_contiguous = len(rows) > 0 and rows[-1] - rows[0] == len(rows) - 1
        return self.read_array("models", slice(rows[0], rows[-1] + 1) if is_contiguous else rows)
