"""Gallery files: an embedding for each speaker, a fingerprint for each recording, and no audio."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.storage.archives.layouts import SPEED_CODES_LAYOUT
from speakerfuse.storage.archives.quantised_embeddings import (
    StoredEmbeddings,
    read_embeddings,
    write_embeddings,
)
from speakerfuse.storage.archives.reader import Archive, Header, compute_fingerprint
from speakerfuse.storage.archives.writer import create_archive


@dataclass(frozen=True)
class Gallery:
    extractor_digest: str
    names: list[str]
    recording_digests: list[list[str]]  # so that no recording counts twice
    fingerprints: list[list[Ints]]  # each recording's spectral peaks, or none if they are unknown
    weights: Floats  # (n,) each embedding's weight when it is pooled with further recordings
    embeddings: StoredEmbeddings

    def select_rows(self, rows: list[int]) -> Gallery:
        return Gallery(
            self.extractor_digest,
            [self.names[row] for row in rows],
            [self.recording_digests[row] for row in rows],
            [self.fingerprints[row] for row in rows],
            self.weights[rows],
            self.embeddings.select_rows(rows),
        )

    def drop_rows(self, rows: set[int]) -> Gallery:
        return self.select_rows([row for row in range(len(self.names)) if row not in rows])


def concatenate_galleries(galleries: list[Gallery]) -> Gallery:
    columns = zip(*(vars(gallery.embeddings).values() for gallery in galleries), strict=True)
    return Gallery(
        galleries[0].extractor_digest,
        [name for gallery in galleries for name in gallery.names],
        [digests for gallery in galleries for digests in gallery.recording_digests],
        [fingerprints for gallery in galleries for fingerprints in gallery.fingerprints],
        np.concatenate([gallery.weights for gallery in galleries]),
        StoredEmbeddings(*(np.concatenate(column) for column in columns if column[0] is not None)),
    )


def write_gallery(path: Path, gallery: Gallery) -> None:
    provenance = {"system": {"identity": gallery.extractor_digest}}
    header = Header(
        "gallery",
        provenance,
        compute_fingerprint(provenance, gallery.names, gallery.recording_digests),
    )
    with create_archive(path, header) as writer:
        writer.add_strings("names", gallery.names)
        writer.add_strings("recordings", list(map(" ".join, gallery.recording_digests)))
        writer.file["weights"] = gallery.weights
        write_embeddings(writer, gallery.embeddings)
        fingerprints = [peaks for speaker in gallery.fingerprints for peaks in speaker]
        writer.file["peaks"] = np.concatenate([np.empty(0, np.int32), *fingerprints])
        writer.file["peak_counts"] = np.array(list(map(len, fingerprints)), np.int64)


def read_gallery_digest(path: Path) -> str:
    """Return the digest of the extractor that made the gallery at `path`."""
    with Archive(path, "gallery") as archive:
        return _get_extractor_digest(archive)


def read_gallery(path: Path) -> Gallery:
    with Archive(path, "gallery") as archive, archive.convert_read_errors():
        if "speed_codes" in archive.list_members("prints"):
            archive.require_layout(SPEED_CODES_LAYOUT)
        recording_digests = [digests.split() for digests in archive.read_strings("recordings")]
        gallery = Gallery(
            _get_extractor_digest(archive),
            archive.read_strings("names"),
            recording_digests,
            _read_fingerprints(archive, list(map(len, recording_digests))),
            archive.read_array("weights"),
            read_embeddings(archive),
        )
        archive.require_valid(len(set(gallery.names)) == len(gallery.names), "a name is repeated")
    return gallery


def _get_extractor_digest(archive: Archive) -> str:
    digest = archive.header.provenance.get("system", {}).get("identity")
    archive.require_valid(isinstance(digest, str), "its system digest is missing")
    return str(digest)


def _read_fingerprints(archive: Archive, recording_counts: list[int]) -> list[list[Ints]]:
    peaks, peak_counts = np.empty(0, np.int32), np.zeros(sum(recording_counts), np.int64)
    if "J" in archive.sizes:  # release 0.1.0 stored none
        peaks, peak_counts = archive.read_array("peaks"), archive.read_array("peak_counts")
    archive.require_valid(
        (len(peak_counts), int(peak_counts.sum())) == (sum(recording_counts), len(peaks)),
        "peak_counts does not match its recordings and peaks",
    )
    ends = np.cumsum(peak_counts).tolist()
    fingerprints = (peaks[start:end] for start, end in zip([0, *ends], ends, strict=False))
    return [list(islice(fingerprints, count)) for count in recording_counts]
