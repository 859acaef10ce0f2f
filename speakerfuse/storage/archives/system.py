"""System files: an extractor, and optionally calibrations and a cohort.

The extractor is the subspace model of each stream, or the default network, which is not stored.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.settings import FrontEnd, SubspaceTraining
from speakerfuse.storage.archives.layouts import build_stream_layout
from speakerfuse.storage.archives.models import ModelArrays, read_background_model
from speakerfuse.storage.archives.quantised_embeddings import (
    StoredEmbeddings,
    read_embeddings,
    write_embeddings,
)
from speakerfuse.storage.archives.reader import Archive, Header, compute_digest, compute_fingerprint
from speakerfuse.storage.archives.writer import create_archive
from speakerfuse.storage.text.calibration import (
    Calibration,
    parse_calibration,
    serialise_calibration,
)
from speakerfuse.storage.text.multi_condition import (
    MultiConditionCalibration,
    parse_multi_condition_calibration,
    serialise_multi_condition_calibration,
)
from speakerfuse.trials import Provenance

# The large arrays are stored as int8, with a scale for each run along their second axis.
_QUANTISED_ARRAYS = ("loadings", "whiteners", "common")


@dataclass(frozen=True)
class Stream:
    front_end: FrontEnd
    training: SubspaceTraining
    digest: str  # of the subspace model, before quantisation
    arrays: ModelArrays


@dataclass(frozen=True)
class System:
    streams: list[Stream]  # none for the network
    calibration: Calibration | None = None
    cohort: StoredEmbeddings | None = None
    credit: str = ""
    # Required for the network, which it identifies. Streams have a default one.
    multi_condition: MultiConditionCalibration | None = None

    @property
    def network_calibration(self) -> MultiConditionCalibration | None:
        """The multi-condition calibration if the extractor is the network, or else None."""
        return None if self.streams else self.multi_condition

    @property
    def extractor_digest(self) -> str:
        """The identity of the embeddings, which the calibration and the cohort do not affect."""
        if self.network_calibration:
            return self.network_calibration.extractor
        return compute_digest([stream.digest for stream in self.streams])

    @property
    def embedding_dim(self) -> int:
        if self.network_calibration:
            return len(self.network_calibration.directions)
        return sum(stream.arrays["centres"].size for stream in self.streams)

    @property
    def score_type(self) -> dict[str, Any]:
        """What determines the scale of the scores that `calibration` takes."""
        if self.network_calibration:
            return {"multi_condition": compute_digest(self.network_calibration.weights)}
        return self.stream_settings

    @property
    def stream_settings(self) -> dict[str, Any]:
        return {
            str(number): {
                "front_end": asdict(stream.front_end),
                "subspace": asdict(stream.training),
                "digest": stream.digest,
            }
            for number, stream in enumerate(self.streams, 1)
        }


def read_stream(path: Path) -> Stream:
    """Read an archive from `train-subspace`, with the quantisation of a system file."""
    with Archive(path, "subspace") as archive:
        arrays = read_background_model(archive)
        return Stream(
            archive.parse_settings(FrontEnd, "front_end"),
            archive.parse_settings(SubspaceTraining, "subspace"),
            archive.header.provenance["world"]["digest"],
            arrays
            | {name: np.multiply(*_quantise_array(arrays[name])) for name in _QUANTISED_ARRAYS},
        )


def write_system(path: Path, system: System) -> None:
    provenance: Provenance = {"streams": system.stream_settings}
    if system.calibration:
        provenance["calibration"] = serialise_calibration(system.calibration)
    if system.multi_condition:
        provenance["multi_condition"] = serialise_multi_condition_calibration(
            system.multi_condition
        )
    if system.credit:
        provenance["credit"] = {"text": system.credit}
    fingerprint = compute_fingerprint(provenance, system.cohort and system.cohort.codes)
    with create_archive(path, Header("system", provenance, fingerprint)) as writer:
        for number, stream in enumerate(system.streams, 1):
            group = writer.file.create_group(f"streams/{number}")
            for name, values in stream.arrays.items():
                stored: Floats | Ints = values
                if name in _QUANTISED_ARRAYS:
                    stored, group[f"{name}_scales"] = _quantise_array(values)
                compression = "gzip" if name == "whiteners" else None  # each matrix is triangular
                options = {"compression": compression, "fletcher32": True} if stored.size else {}
                group.create_dataset(name, data=stored, **options)
        if system.cohort:
            write_embeddings(writer, system.cohort)


def read_system(path: Path) -> System:
    with Archive(path, "system") as archive:
        provenance = archive.header.provenance
        members = archive.list_members("/")
        n_streams = len(archive.list_members("streams")) if "streams" in members else 0
        multi_condition = None
        if document := provenance.get("multi_condition"):
            multi_condition = parse_multi_condition_calibration(json.dumps(document), str(path))
        has_network = bool(multi_condition and multi_condition.is_for_network)
        archive.require_valid(has_network != bool(n_streams), "it has no stream")
        document = provenance.get("calibration")
        credit = provenance.get("credit", {}).get("text", "")
        system = System(
            [_read_packed_stream(archive, str(index + 1)) for index in range(n_streams)],
            parse_calibration(json.dumps(document), str(path)) if document else None,
            read_embeddings(archive) if "prints" in members else None,
            str(credit),
            multi_condition,
        )
        archive.require_valid(
            len({stream.front_end.sample_rate for stream in system.streams}) <= 1
            and archive.sizes.get("L", system.embedding_dim) == system.embedding_dim,
            "its streams differ in sample rate, or its cohort has another embedding dimension",
        )
        return system


def _read_packed_stream(archive: Archive, number: str) -> Stream:
    front_end = archive.parse_settings(FrontEnd, "streams", number, "front_end")
    training = archive.parse_settings(SubspaceTraining, "streams", number, "subspace")
    sizes = archive.require_layout(build_stream_layout(f"streams/{number}"))
    archive.require_matching_dimensions(sizes, front_end, training)
    arrays = archive.read_group(f"streams/{number}")
    arrays |= {name: arrays[name] * arrays.pop(f"{name}_scales") for name in _QUANTISED_ARRAYS}
    with archive.convert_read_errors():
        return Stream(
            front_end, training, archive.header.provenance["streams"][number]["digest"], arrays
        )


def _quantise_array(values: Floats) -> tuple[Ints, Floats]:
    """Return int8 codes and their scales, whose product approximates `values`."""
    scales = (np.abs(values).max(axis=1, keepdims=True) / 127).clip(1e-30)
    return np.rint(values / scales).astype(np.int8), scales.astype(np.float32)
