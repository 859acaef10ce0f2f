"""OPD vectors, mean OPD shapes and outlier scores, computed from OPD models and features."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.errors import InputError, format_count, format_examples
from speakerfuse.numerics.opd.family import OpdFamily
from speakerfuse.numerics.opd.shapes import ShapeOutlierDetector
from speakerfuse.numerics.opd.vectors import compute_opd_vectors
from speakerfuse.parallel import map_parallel
from speakerfuse.stages.inputs.model_families import require_same_front_end
from speakerfuse.stages.inputs.opd_arrays import load_opd
from speakerfuse.storage.archives.features import FeatureArchive, write_features
from speakerfuse.storage.archives.models import ModelArchive
from speakerfuse.storage.archives.reader import Header, compute_fingerprint
from speakerfuse.storage.audio.segment import Segment
from speakerfuse.trials import Provenance, SegmentGroups, find_id_indices

log = logging.getLogger(__name__)

MAX_SHAPES = 7


@dataclass(frozen=True)
class MeanShapes:
    """The mean log-likelihood of each OPD entry, by segment id."""

    entry_names: list[str]  # the model of each OPD entry
    by_segment: dict[str, Floats]


def write_opd_vectors(
    models: Path, features: Path, output: Path, *, model: str | None = None, jobs: int | None = None
) -> None:
    """Write the vectors that the secondary models score. Verification models require `model`."""
    with _open_archives(models, features, None) as (model_archive, family, _, feature_archive):
        packed_model, entry_names = _select_model(model_archive, family, model)
        segments = feature_archive.read_segments()

        def compute_segment_vectors(index: int) -> tuple[Segment, Floats, Ints]:
            log_likelihoods = family.compute_log_likelihoods(
                feature_archive.read_segment_frames(index), packed_model
            )
            return (
                segments[index],
                compute_opd_vectors(log_likelihoods, family.training.entries),
                feature_archive.read_frame_positions(index),
            )

        # Stored in the front-end section, so that cepstral models reject these features.
        source = {"opd_of": compute_fingerprint(model_archive.header.fingerprint, model)}
        front_end = feature_archive.header.provenance["front_end"] | source
        provenance: Provenance = {"front_end": front_end, "opd_vectors": {"entries": entry_names}}
        header = Header(
            "features",
            provenance,
            compute_fingerprint(provenance, feature_archive.header.fingerprint),
        )
        segment_vectors = map_parallel(
            compute_segment_vectors, range(len(segments)), jobs, "vectors"
        )
        write_features(output, header, len(entry_names), segment_vectors)


def compute_outlier_scores(
    models: Path, features: Path, *, pool: SegmentGroups | None = None, jobs: int | None = None
) -> dict[str, float | None]:
    """Return each segment's outlier score: its OPD shape's distance from the validation speech.

    Scores above 1 are outliers. The score is None if the segment is too short.
    """
    with _open_archives(models, features, pool) as (_, _, detector, feature_archive):
        if not detector.whitener.any():
            log.warning(
                "%s: has less than 60 s of validation speech, so cannot detect outliers", models
            )
            return dict.fromkeys(feature_archive.metadata.ids)

        def score_segment(index: int) -> float | None:
            return detector.compute_outlier_score(feature_archive.read_segment_frames(index))

        outlier_scores = list(
            map_parallel(score_segment, range(len(feature_archive.metadata)), jobs, "shapes")
        )
    valid_scores = [score for score in outlier_scores if score is not None]
    log.info(
        "%d of %s flagged",
        sum(score > 1 for score in valid_scores),
        format_count(len(valid_scores), "segment"),
    )
    return dict(zip(feature_archive.metadata.ids, outlier_scores, strict=True))


def compute_mean_shapes(
    models: Path,
    features: Path,
    segments: Sequence[str] = (),
    *,
    model: str | None = None,
    pool: SegmentGroups | None = None,
) -> MeanShapes:
    """Return the mean log-likelihoods of `segments`.

    `segments` defaults to the first segment of each of the first two speakers.
    """
    with _open_archives(models, features, pool) as (model_archive, family, _, feature_archive):
        packed_model, entry_names = _select_model(model_archive, family, model)
        metadata = feature_archive.metadata
        if not segments:
            speakers = list(dict.fromkeys(metadata.speakers))[:2]
            segments = [metadata.ids[metadata.speakers.index(speaker)] for speaker in speakers]
        if len(segments) > MAX_SHAPES:
            raise InputError(f"a plot can show {MAX_SHAPES} segments, not {len(segments)}")
        rows = dict(zip(segments, find_id_indices(segments, metadata.ids).tolist(), strict=True))
        if missing_ids := [segment_id for segment_id, row in rows.items() if row < 0]:
            raise InputError(f"{features}: has no segment {format_examples(missing_ids)}")
        log_likelihoods = {
            segment_id: family.compute_log_likelihoods(
                feature_archive.read_segment_frames(row), packed_model
            )
            for segment_id, row in rows.items()
        }
    return MeanShapes(
        entry_names,
        {
            segment_id: values.mean(axis=1, dtype=float)
            for segment_id, values in log_likelihoods.items()
        },
    )


@contextmanager
def _open_archives(
    models: Path, features: Path, pool: SegmentGroups | None
) -> Iterator[tuple[ModelArchive, OpdFamily, ShapeOutlierDetector, FeatureArchive]]:
    """Open both archives, check that their front ends match, and load the OPD family."""
    with ModelArchive(models) as model_archive, FeatureArchive(features, pool) as feature_archive:
        family, detector = load_opd(model_archive)
        require_same_front_end(model_archive, feature_archive)
        yield model_archive, family, detector, feature_archive


def _select_model(
    model_archive: ModelArchive, family: OpdFamily, model: str | None
) -> tuple[Floats | None, list[str]]:
    """Return the packed `model` and the names of its OPD entries.

    Identification models share one OPD, so their packed model is None.
    """
    model_ids = model_archive.metadata.ids
    if family.task == "identify":
        if model is not None:
            raise InputError(f"{model_archive.path}: these models share their OPD. Omit --model.")
        return None, model_ids
    if model is not None and model not in model_ids:
        raise InputError(
            f"{model_archive.path}: has no model '{model}'. "
            f"Available models: {format_examples(model_ids)}."
        )
    if model is None:
        raise InputError(
            f"{model_archive.path}: each verification model has a separate OPD. Select one "
            f"({format_examples(model_ids)}) with --model."
        )
    packed_models = model_archive.read_models(np.array([model_ids.index(model)]))
    background_speakers = model_archive.read_background_speakers()
    background_rows = family.unpack_models(packed_models)["background"][0]
    return packed_models[0], [model, *(background_speakers[int(row)] for row in background_rows)]
