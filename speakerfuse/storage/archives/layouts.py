"""The datasets of each archive type, as documented in docs/formats.md.

A layout is validated when an archive is opened, because the compiled kernels do no bounds checks.
It maps each dataset name to a specification such as "float N D": the element type, then one size
expression per axis. A letter is a symbolic dimension, with one size throughout the layout.
"""

import math
from collections.abc import Mapping
from typing import Any

import h5py

type Layout = dict[str, str]

_SEGMENT_METADATA = dict.fromkeys(("ids", "speakers", "sexes", "sessions"), "str S")
_FEATURES = _SEGMENT_METADATA | {
    "frames": "float N D",
    "offsets": "int S+1",
    "positions": "int N",
    "recordings": "str S",
    "spans": "float S 2",
    "recording_seconds": "float S",
    "channels": "int S",
    "speeds": "float S",
    "copies": "int S",
}
_TRIALS = {
    "models": "str M",
    "segments": "str S",
    "model_index": "int N",
    "segment_index": "int N",
}
_SCORES = _TRIALS | {"scores": "float N", "model_frames": "int M", "segment_frames": "int S"}
_EMBEDDINGS = {
    "prints/codes": "int S L",
    "prints/seconds": "float S",
    "prints/profiles": "float S 26",
}
_GALLERY = _EMBEDDINGS | {"names": "str S", "recordings": "str S", "weights": "float S"}
SPEED_CODES_LAYOUT = {"prints/speed_codes": "int S 2 L"}
_FINGERPRINTS = {"peaks": "int N", "peak_counts": "int J"}
_PROJECTION = {"mean": "float E", "projection": "float E Q"}
_BACKENDS = {
    "cosine": {"mean": "float E"},
    "whiten": {"projection": "float E Q"},
    "wccn": _PROJECTION,
    "lda": _PROJECTION,
    "plda": _PROJECTION | {"between_variances": "float Q"},
}
_PHONE_CLUSTERING = {
    "phones": "str P",
    "confusions": "int P P",
    "merges": "int J 2",
    "merge_rates": "float J",
}


def _build_mixture_layout(component_shape: str, feature_dim: str = "D") -> Layout:
    vector_spec = f"float {component_shape} {feature_dim}"
    return {"weights": f"float {component_shape}", "means": vector_spec, "variances": vector_spec}


def _build_statistics_layout(component_shape: str) -> Layout:
    vector_spec = f"float {component_shape} D"
    return {
        "counts": f"float {component_shape}",
        "first": vector_spec,
        "second": vector_spec,
        "log_likelihood": "float",
    }


def _add_prefix(prefix: str, layout: Layout) -> Layout:
    return {prefix + name: spec for name, spec in layout.items()}


_BACKGROUND_MODELS = {
    "gmm": _build_mixture_layout("C"),
    "hmm": _build_mixture_layout("U 3 3") | {"stays": "float U 3"},
    "subspace": _build_mixture_layout("C", "V")
    | {"centres": "float C D", "whiteners": "float C D D"}
    | {"loadings": "float C D R", "common": "float K C*D"},
    "opd": _build_mixture_layout("B C")
    | _add_prefix(
        "shape_", _build_mixture_layout("B C") | {"centre": "float 4", "whitener": "float 4 4"}
    ),
}
_MODEL_SHAPES = {"gmm": "C D", "hmm": "U 3 3 D", "subspace": "C*D", "opd": "L"}
_STATISTICS = {
    "gmm": _build_statistics_layout("C"),
    "hmm": _build_statistics_layout("9*U") | {"visits": "float 3*U"},
    "subspace": {"by_count": "float C R R", "by_first": "float C D R", "second": "float R R"}
    | {"n_segments": "int", "log_likelihood": "float"},
}
_STREAM = _BACKGROUND_MODELS["subspace"] | {
    "whiteners": "int C D D",
    "whiteners_scales": "float C 1 D",
    "loadings": "int C D R",
    "loadings_scales": "float C 1 R",
    "common": "int K C*D",
    "common_scales": "float K 1",
}
_EMPTY_ALLOWED_DIMENSIONS = "JKMNS"
_NUMERIC_DTYPES = {"float": ["float32", "float64"], "int": ["int8", "int16", "int32", "int64"]}


def build_layout(
    archive_type: str, provenance: dict[str, Any], root_members: set[str], is_shard: bool
) -> Layout:
    """Return the expected layout. `root_members` shows which optional datasets the file has."""
    if archive_type == "features":
        return _FEATURES
    if archive_type == "embeddings":
        return _SEGMENT_METADATA | {"vectors": "float S E", "speech_seconds": "float S"}
    if archive_type == "backend":
        return _add_prefix("backend/", _BACKENDS[provenance["backend"]["method"]])
    if archive_type == "key":
        return _TRIALS | {"is_target": "int N"}
    if archive_type == "scores":
        return _SCORES | ({"rows": "int N"} if is_shard else {})
    if archive_type == "gallery":
        return _GALLERY | (_FINGERPRINTS if root_members & _FINGERPRINTS.keys() else {})
    if archive_type == "system":  # each stream has separate dimensions; see build_stream_layout
        return _EMBEDDINGS if "prints" in root_members else {}
    family = {"ubm": "gmm", "hmm": "hmm", "subspace": "subspace"}.get(archive_type)
    if (stored_family := provenance["world"]["family"]) != (family := family or stored_family):
        raise ValueError(f"its background model is of the family '{stored_family}', not '{family}'")
    layout = _add_prefix("world/", _BACKGROUND_MODELS[family])
    if archive_type == "models":
        layout |= _SEGMENT_METADATA
        layout |= {"frame_counts": "int S", "models": f"float S {_MODEL_SHAPES[family]}"}
        is_verifier = family == "opd" and provenance["opd"]["task"] == "verify"
        return layout | ({"background_speakers": "str B"} if is_verifier else {})
    if family == "hmm":
        has_clustering = bool(root_members & _PHONE_CLUSTERING.keys())
        layout |= {"units": "str U"} | (_PHONE_CLUSTERING if has_clustering else {})
    statistics_layout = _add_prefix("statistics/", _STATISTICS[family])
    return layout | (statistics_layout if "statistics" in root_members else {})


def build_stream_layout(group: str) -> Layout:
    return _add_prefix(f"{group}/", _STREAM)


def validate_layout(datasets: Mapping[str, h5py.Dataset], layout: Layout) -> dict[str, int]:
    """Return the size of each symbolic dimension. Raise ValueError if `datasets` do not match."""
    sizes: dict[str, int] = {}
    for name, spec in layout.items():
        if name not in datasets:
            raise ValueError(f"it is missing {name}")
        expected_type, *expressions = spec.split()
        shape = datasets[name].shape or ()
        if len(shape) != len(expressions):
            raise ValueError(
                f"{name} has the shape {shape}, but its rank must be {len(expressions)}"
            )
        for expression, size in zip(expressions, shape, strict=True):
            if expression.isalpha():
                min_size = 0 if expression in _EMPTY_ALLOWED_DIMENSIONS else 1
                sizes.setdefault(expression, max(size, min_size))
        expected_shape = tuple(_evaluate_size(expression, sizes) for expression in expressions)
        if shape != expected_shape:
            raise ValueError(f"{name} has the shape {shape}, but expected {expected_shape}")
        if _get_element_type(datasets[name]) != expected_type:
            expected_dtypes = ", ".join(_NUMERIC_DTYPES.get(expected_type, ["string"]))
            raise ValueError(
                f"{name} is of the type {datasets[name].dtype}; valid types: {expected_dtypes}"
            )
    return sizes


def _evaluate_size(expression: str, sizes: dict[str, int]) -> int:
    """Evaluate a sum of products such as "S+1" or "C*D"."""
    terms = (term.split("*") for term in expression.split("+"))
    return sum(
        math.prod(sizes[factor] if factor.isalpha() else int(factor) for factor in factors)
        for factors in terms
    )


def _get_element_type(dataset: h5py.Dataset) -> str | None:
    """Return "str", "float" or "int", or None for an unsupported dtype or a null dataspace."""
    if h5py.check_string_dtype(dataset.dtype):
        return "str"
    for element_type, dtypes in _NUMERIC_DTYPES.items():
        if str(dataset.dtype) in dtypes and dataset.shape is not None:
            return element_type
    return None
