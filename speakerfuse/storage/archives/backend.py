"""Archives of a trained scoring back end."""

from pathlib import Path

import numpy as np

from speakerfuse.storage.archives.models import ModelArrays
from speakerfuse.storage.archives.reader import Archive, Header, compute_digest, compute_fingerprint
from speakerfuse.storage.archives.writer import create_archive
from speakerfuse.trials import Provenance


def write_backend(path: Path, provenance: Provenance, arrays: ModelArrays) -> None:
    """Write `arrays`, and add their digest to the section `backend` of `provenance`."""
    arrays = {name: np.asarray(values, float) for name, values in arrays.items()}
    provenance = provenance | {"backend": provenance["backend"] | {"digest": _hash_arrays(arrays)}}
    with create_archive(
        path, Header("backend", provenance, compute_fingerprint(provenance))
    ) as writer:
        for name, values in arrays.items():
            writer.file[f"backend/{name}"] = values


def read_backend(path: Path) -> tuple[Header, ModelArrays]:
    with Archive(path, "backend") as archive:
        arrays = archive.read_group("backend")
        archive.require_valid(
            archive.header.provenance["backend"].get("digest") == _hash_arrays(arrays),
            "its back end does not match its digest",
        )
        return archive.header, arrays


def _hash_arrays(arrays: ModelArrays) -> str:
    return compute_digest(*(arrays[name] for name in sorted(arrays)))
