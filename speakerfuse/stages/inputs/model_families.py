"""Loading of the model family that an archive names. A new family is added here.

Each family is imported on first use: importing numba or SciPy takes longer than a short command.
"""

from collections.abc import Callable
from pathlib import Path

from speakerfuse.numerics.embeddings.family import EmbeddingFamily
from speakerfuse.numerics.model_family import AdaptableFamily, ModelFamily
from speakerfuse.settings import FrontEnd
from speakerfuse.stages.inputs.model_arrays import load_hmm, load_mixture
from speakerfuse.storage.archives.models import get_family_name
from speakerfuse.storage.archives.reader import Archive, ArchiveType, require_same_provenance

# The archives from which `adapt` builds speaker models.
BACKGROUND_MODEL_TYPES: tuple[ArchiveType, ...] = ("ubm", "hmm", "subspace")


def load_model_family(archive: Archive) -> ModelFamily | EmbeddingFamily:
    if get_family_name(archive) != "opd":
        return load_adaptable_family(archive)
    from speakerfuse.stages.inputs.opd_arrays import load_opd

    return load_opd(archive)[0]


def load_adaptable_family(archive: Archive) -> AdaptableFamily | EmbeddingFamily:
    return _ADAPTABLE_LOADERS[get_family_name(archive)](archive)


def is_embedding_extractor(path: Path) -> bool:
    """Return whether the background model at `path` gives embeddings, not MAP-adapted models."""
    with Archive(path, *BACKGROUND_MODEL_TYPES) as archive:
        return isinstance(load_adaptable_family(archive), EmbeddingFamily)


def require_same_front_end(expected: Archive, actual: Archive) -> None:
    require_same_provenance(
        (expected.path, expected.header.provenance),
        (actual.path, actual.header.provenance),
        ["front_end"],
    )
    expected_dim, actual_dim = expected.sizes["D"], actual.sizes["D"]
    actual.require_valid(
        actual_dim == expected_dim,
        f"feature dimension is {actual_dim}, but {expected.path} has {expected_dim}",
    )


def _load_gmm_family(archive: Archive) -> AdaptableFamily:
    from speakerfuse.numerics.gmm.family import GmmFamily

    return GmmFamily(load_mixture(archive))


def _load_hmm_family(archive: Archive) -> AdaptableFamily:
    from speakerfuse.numerics.hmm.family import HmmFamily

    return HmmFamily(load_hmm(archive))


def _load_supervector_family(archive: Archive) -> EmbeddingFamily:
    from speakerfuse.numerics.embeddings.backends import CosineBackend
    from speakerfuse.numerics.subspace.extractors import StreamExtractor
    from speakerfuse.stages.inputs.subspace_arrays import load_subspace_model

    model, front_end = load_subspace_model(archive), archive.parse_settings(FrontEnd, "front_end")
    extractor = StreamExtractor(model, front_end, archive.header.provenance["world"]["digest"])
    return EmbeddingFamily(extractor, CosineBackend(), front_end.shift_seconds)


_ADAPTABLE_LOADERS: dict[str, Callable[[Archive], AdaptableFamily | EmbeddingFamily]] = {
    "gmm": _load_gmm_family,
    "hmm": _load_hmm_family,
    "subspace": _load_supervector_family,
}
