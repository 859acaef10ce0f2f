"""Embeddings in an archive's `prints` group: a system's cohort, or a gallery's speakers."""

from dataclasses import dataclass

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.storage.archives.reader import Archive
from speakerfuse.storage.archives.writer import ArchiveWriter

_FULL_SCALE = np.float32(32767)


@dataclass(frozen=True)
class StoredEmbeddings:
    # (n, embedding_dim) unit vectors in int16, which converts to float32 far faster than float16.
    codes: Ints
    speech_seconds: Floats  # (n,)
    channel_features: Floats  # (n, n_channel_features)
    speed_codes: Ints | None = None  # (n, 2, embedding_dim), only in the network's galleries

    def select_rows(self, rows: list[int]) -> StoredEmbeddings:
        return StoredEmbeddings(
            *(array[rows] for array in vars(self).values() if array is not None)
        )

    def decode_speed_vectors(self, rows: Ints | list[int] | slice) -> Floats | None:
        return None if self.speed_codes is None else self.speed_codes[rows] / _FULL_SCALE

    def decode_vectors(self, rows: Ints | list[int] | slice = slice(None)) -> Floats:
        vectors: Floats = np.multiply(self.codes[rows], 1 / _FULL_SCALE, dtype=np.float32)
        return vectors


def quantise_vectors(vectors: Floats) -> Ints:
    codes: Ints = np.rint(vectors * _FULL_SCALE).astype(np.int16)
    return codes


def write_embeddings(writer: ArchiveWriter, embeddings: StoredEmbeddings) -> None:
    writer.file["prints/codes"] = embeddings.codes
    writer.file["prints/seconds"] = embeddings.speech_seconds
    writer.file["prints/profiles"] = embeddings.channel_features
    if embeddings.speed_codes is not None:
        writer.file["prints/speed_codes"] = embeddings.speed_codes


def read_embeddings(archive: Archive) -> StoredEmbeddings:
    arrays = archive.read_group("prints")
    return StoredEmbeddings(
        arrays["codes"], arrays["seconds"], arrays["profiles"], arrays.get("speed_codes")
    )
