"""Training of OPD models, for verification or for closed-set identification."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import numpy as np

from speakerfuse.arrays import Bools, Floats
from speakerfuse.errors import InputError, format_count, format_examples
from speakerfuse.numerics.gmm.batch import GmmBatch
from speakerfuse.numerics.gmm.mixture import Mixture
from speakerfuse.numerics.gmm.training import fit_mixture
from speakerfuse.numerics.opd.family import OpdFamily
from speakerfuse.numerics.opd.secondary import SecondaryTrainer
from speakerfuse.numerics.opd.shapes import compute_shape_features, fit_outlier_detector
from speakerfuse.numerics.opd.training import (
    VerificationTrainer,
    compute_identification_vectors,
    fit_primary_models,
    subsample_rows,
)
from speakerfuse.parallel import map_parallel
from speakerfuse.settings import OpdTask, OpdTraining
from speakerfuse.shards import Shard, select_shard_items
from speakerfuse.stages.inputs.model_families import require_same_front_end
from speakerfuse.stages.inputs.opd_arrays import serialise_opd
from speakerfuse.stages.inputs.opd_enrolments import Enrolments, require_frames
from speakerfuse.storage.archives.features import FeatureArchive
from speakerfuse.storage.archives.models import describe_background_model, write_models
from speakerfuse.storage.archives.reader import Header, compute_fingerprint
from speakerfuse.storage.archives.segment_metadata import SegmentMetadata
from speakerfuse.trials import SegmentGroups

log = logging.getLogger(__name__)

MAX_SPEAKERS = 100  # for identification: time and memory are quadratic in the speaker count
MAX_BACKGROUND_SPEAKERS = 1000
_BACKGROUND_FRAMES = 8000  # per background speaker, about as many as a target speaker has
_SAMPLE_FRAMES = 1 << 16  # over all background speakers, for distances and impostor vectors
_POOLED_VECTORS = 40_000


def train_opd(
    features: Path,
    output: Path,
    task: OpdTask,
    settings: OpdTraining = OpdTraining(),
    *,
    validation: Path | None = None,
    background: Path | None = None,
    pool: SegmentGroups | None = None,
    shard: Shard | None = None,
    jobs: int | None = None,
) -> None:
    """Write to `output` one model for each segment of `features`, or for each entry of `pool`.

    Without `validation`, the second half of each segment is the validation speech.
    """
    if (task == "verify") != (background is not None):
        raise InputError(
            "background speakers are required for verification, and not allowed for identification"
        )
    with ExitStack() as stack:
        feature_archive = stack.enter_context(FeatureArchive(features, pool))
        validation_archive, background_archive = (
            stack.enter_context(FeatureArchive(path)) if path else None
            for path in (validation, background)
        )
        for archive in filter(None, (validation_archive, background_archive)):
            require_same_front_end(feature_archive, archive)
        enrolments = Enrolments(feature_archive, validation_archive, settings)
        if background_archive:
            family, build_model = _prepare_verification(
                enrolments, background_archive, settings, jobs
            )
            shape_gmms = family.reference_gmms
        else:
            family, build_model, shape_gmms = _prepare_identification(enrolments, settings, jobs)

        def compute_validation_shapes(index: int) -> Floats:
            return compute_shape_features(shape_gmms, enrolments.read_frames(index)[1])

        shape_features = np.concatenate(
            list(map_parallel(compute_validation_shapes, enrolments.rows, jobs, "shapes"))
        )
        model_arrays = serialise_opd(family, fit_outlier_detector(shape_gmms, shape_features))
        provenance = {
            "front_end": feature_archive.header.provenance["front_end"],
            "opd": {"task": task},
        }
        provenance["opd"] |= asdict(settings)
        input_fingerprints = [
            archive and archive.header.fingerprint
            for archive in (feature_archive, validation_archive, background_archive)
        ]
        fingerprint = compute_fingerprint(provenance, input_fingerprints, pool)
        provenance["world"] = describe_background_model("opd", model_arrays)
        header = Header("models", provenance, fingerprint).derive_shard_header(shard)
        background_speakers = (
            sorted(set(background_archive.metadata.speakers)) if background_archive else []
        )
        rows = select_shard_items(enrolments.rows, shard)
        metadata = feature_archive.metadata.select_rows(rows)
        frame_counts = enrolments.lengths[list(rows)].sum(axis=1)
        models = (model[None] for model in map_parallel(build_model, rows, jobs, "models"))
        write_models(
            output,
            header,
            model_arrays,
            metadata,
            frame_counts,
            family.model_shape,
            models,
            background_speakers,
        )
    log.info("%s: %s", output, format_count(len(rows), "model"))


def _prepare_identification(
    enrolments: Enrolments, settings: OpdTraining, jobs: int | None
) -> tuple[OpdFamily, Callable[[int], Floats], GmmBatch]:
    """Return the family, a function that builds the model of a row, and held-out GMMs.

    The held-out GMMs are the primary models trained without the validation speech.
    """
    if not 2 <= len(enrolments.rows) <= MAX_SPEAKERS:
        raise InputError(
            f"{enrolments.feature_archive.path}: would give "
            f"{format_count(len(enrolments.rows), 'model')}, and identification requires from 2 to "
            f"{MAX_SPEAKERS}. Use --pool to build one model per speaker."
        )
    model_counts = Counter(enrolments.feature_archive.metadata.speakers)
    if repeated_speakers := [name for name, count in model_counts.items() if count > 1]:
        log.warning(
            "%s: several models of one speaker (%s) are separate identification candidates. "
            "Use --pool to combine them.",
            enrolments.feature_archive.path,
            format_examples(repeated_speakers),
        )
    primary_models = list(
        map_parallel(
            lambda index: fit_primary_models(*enrolments.read_frames(index), settings),
            enrolments.rows,
            jobs,
            "primary models",
        )
    )
    family = OpdFamily(
        GmmBatch.from_mixtures(speaker.primary for speaker in primary_models), "identify", settings
    )
    vectors = compute_identification_vectors(primary_models, settings)
    pooled_vectors = [
        subsample_rows(speaker_vectors, _POOLED_VECTORS // len(vectors))
        for speaker_vectors in vectors
    ]
    trainer = SecondaryTrainer(settings, np.concatenate(pooled_vectors))

    def build_model(index: int) -> Floats:
        speaker, secondary = primary_models[index], trainer.train_model(vectors[index])
        return family.pack_model(speaker.baseline, speaker.primary, secondary, np.zeros(0, int))

    held_out_gmms = GmmBatch.from_mixtures(speaker.held_out[0][1] for speaker in primary_models)
    return family, build_model, held_out_gmms


def _prepare_verification(
    enrolments: Enrolments, background: FeatureArchive, settings: OpdTraining, jobs: int | None
) -> tuple[OpdFamily, Callable[[int], Floats]]:
    """Fit a GMM to each `background` speaker; return the family and a model-building function."""
    rows_by_speaker = defaultdict(list)
    for row, speaker in enumerate(background.metadata.speakers):
        rows_by_speaker[speaker].append(row)
    speakers = background.metadata.pool_rows(dict(sorted(rows_by_speaker.items())))
    if len(speakers) > MAX_BACKGROUND_SPEAKERS:
        raise InputError(
            f"{background.path}: has {len(speakers):,} speakers, and the limit is "
            f"{MAX_BACKGROUND_SPEAKERS:,}. Use a subset, or add an utt2spk if there are fewer "
            "distinct speakers."
        )
    frame_counts = np.array(
        [background.lengths[rows_by_speaker[name]].sum() for name in speakers.ids]
    )
    require_frames(background.path, speakers.ids, frame_counts, settings.components, "speaker")
    is_eligible = _find_eligible_impostors(
        enrolments.feature_archive.metadata, speakers, background.path, settings
    )
    max_frames = max(_BACKGROUND_FRAMES, 100 * settings.components)

    def fit_background_speaker(index: int) -> tuple[Mixture, Floats]:
        stride = -(-frame_counts[index] // max_frames)
        rows = rows_by_speaker[speakers.ids[index]]
        frames = np.concatenate(
            [background.read_segment_frames(row)[::stride].copy() for row in rows]
        )
        mixture = fit_mixture(frames, settings.components, settings.variance_floor)
        return mixture, subsample_rows(frames, _SAMPLE_FRAMES // len(speakers))

    mixtures, sampled_frames = zip(
        *map_parallel(fit_background_speaker, range(len(speakers)), jobs, "background"), strict=True
    )
    family = OpdFamily(GmmBatch.from_mixtures(mixtures), "verify", settings)
    speaker_index = np.repeat(np.arange(len(sampled_frames)), list(map(len, sampled_frames)))
    trainer = VerificationTrainer(family, np.concatenate(sampled_frames), speaker_index)

    def build_model(index: int) -> Floats:
        return trainer.build_model(*enrolments.read_frames(index), is_eligible[index])

    return family, build_model


def _find_eligible_impostors(
    targets: SegmentMetadata, background: SegmentMetadata, path: Path, settings: OpdTraining
) -> Bools:
    """Return the (n_targets, n_background) mask of eligible impostors; raise if too few."""
    is_eligible = targets.compute_impostor_mask(background)
    # The impostor vectors come from speakers other than the selected ones.
    min_impostors = settings.close + settings.far + (settings.secondary != "own")
    impostor_counts = is_eligible.sum(axis=1)
    if impostor_counts.min() < min_impostors:
        raise InputError(
            f"{path}: has {format_count(int(impostor_counts.min()), 'speaker')} who could be "
            f"impostors of '{targets.ids[impostor_counts.argmin()]}' (different speakers, not of "
            f"another sex), and {min_impostors} are needed. Add speakers, or lower close and far "
            "under [verify]."
        )
    return is_eligible
