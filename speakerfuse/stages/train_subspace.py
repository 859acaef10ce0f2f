"""`train-subspace`: a supervector extractor with eigenchannels, from feature archives."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from speakerfuse.arrays import Floats
from speakerfuse.errors import InputError, add_error_context
from speakerfuse.numerics.subspace.eigenchannels import (
    Eigenchannels,
    initialise_loadings,
    stack_statistics,
    subtract_speaker_means,
)
from speakerfuse.numerics.subspace.model import SubspaceModel, compute_nuisance_directions
from speakerfuse.numerics.subspace.statistics import (
    AlignmentFeatureSelector,
    StatisticsExtractor,
    TemperedMixture,
    fit_statistics_extractor,
)
from speakerfuse.parallel import map_parallel
from speakerfuse.settings import FrontEnd, SubspaceTraining, UbmTraining
from speakerfuse.shards import Shard, select_shard_items
from speakerfuse.stages.training.loop import open_training_run
from speakerfuse.stages.training.subspace import (
    BLOCK_SEGMENTS,
    TrainableSubspace,
    pack_statistics,
    serialise_moments,
    sum_over_blocks,
)
from speakerfuse.stages.training.ubm import MAX_SAMPLE_FRAMES, train_initial_mixture
from speakerfuse.storage.archives.models import ModelArrays
from speakerfuse.storage.audio.segment import Segment
from speakerfuse.storage.filesystem.spool import open_spool

log = logging.getLogger(__name__)

_FRAMES_PER_GAUSSIAN = 800
_SEGMENTS_PER_DIRECTION = 4
_MAX_GROUP_SEGMENTS = 256  # maximum segments per speaker group that shares a mean
_MAX_NUISANCE_SEGMENTS = 1500


@dataclass(frozen=True)
class _Utterance:
    segment: Segment
    n_frames: int
    read_frames: Callable[[], Floats]


def train_subspace(
    features: Sequence[Path],
    output: Path,
    settings: SubspaceTraining = SubspaceTraining(),
    *,
    init: Path | None = None,
    shard: Shard | None = None,
    jobs: int | None = None,
) -> None:
    """Fit an alignment mixture and initial eigenchannels, or load both from `init`; then run EM.

    A `shard` instead writes its statistics for one iteration from `init`, which `merge` completes.
    """
    with open_training_run(TrainableSubspace, features, output, init, shard) as run:
        first_archive = run.feature_archives[0]
        if "opd_of" in first_archive.header.provenance["front_end"]:
            raise InputError(f"{features[0]}: holds OPD vectors, but a subspace needs cepstra.")
        utterances = [
            _Utterance(
                segment, int(archive.lengths[row]), partial(archive.read_segment_frames, row)
            )
            for archive in run.feature_archives
            for row, segment in enumerate(archive.read_segments())
        ]
        with add_error_context(", ".join(map(str, features))):
            speaker_groups = _group_by_speaker(utterances)
        model = None
        if run.initial_archive:
            model = TrainableSubspace.from_archive(run.initial_archive)
            initial_settings = run.initial_archive.parse_settings(SubspaceTraining, "subspace")
            settings = replace(initial_settings, iterations=settings.iterations)
            extractor = model.subspace.statistics_extractor
        else:
            extractor = _train_extractor(first_archive.front_end, utterances, settings, jobs)

        n_components, feature_dim = extractor.centres.shape
        with open_spool(output, (n_components, 1 + feature_dim)) as spool:
            compute_rows = partial(_compute_speaker_rows, extractor)
            shard_groups = select_shard_items(speaker_groups, shard)
            for rows in map_parallel(compute_rows, shard_groups, jobs, "statistics"):
                spool.append_rows(rows)
            block_starts = range(0, spool.n_rows, BLOCK_SEGMENTS)
            if not model:
                max_rank = (spool.n_rows - len(speaker_groups)) // _SEGMENTS_PER_DIRECTION
                rank = min(settings.rank, max_rank, n_components)
                log.info("%d Gaussians and a subspace of rank %d", n_components, rank)
                loadings = initialise_loadings(
                    partial(sum_over_blocks, spool, block_starts, jobs),
                    (n_components, feature_dim, rank),
                )
                model = _build_initial_model(extractor, loadings, utterances, settings, jobs)

            def accumulate_iteration(
                model: TrainableSubspace, starts: Sequence[int]
            ) -> ModelArrays:
                accumulate = model.subspace.eigenchannels.accumulate_moments
                return serialise_moments(sum_over_blocks(spool, starts, jobs, accumulate))

            run.train_model(model, block_starts, accumulate_iteration, asdict(settings))


def _group_by_speaker(utterances: list[_Utterance]) -> list[list[_Utterance]]:
    """Group the utterances of speakers with two or more. Large groups are split to bound memory."""
    by_speaker = defaultdict(list)
    for utterance in utterances:
        by_speaker[utterance.segment.speaker].append(utterance)
    groups = []
    for speaker_utterances in by_speaker.values():
        if len(speaker_utterances) > 1:
            n_groups = -(-len(speaker_utterances) // _MAX_GROUP_SEGMENTS)
            groups += [speaker_utterances[offset::n_groups] for offset in range(n_groups)]
    if (n_repeats := sum(len(group) - 1 for group in groups)) < _SEGMENTS_PER_DIRECTION:
        raise InputError(
            f"too few speakers have several segments: training needs {_SEGMENTS_PER_DIRECTION} "
            f"segments beyond each speaker's first, but found {n_repeats}. Label the speakers "
            "with directories or an utt2spk, or extract with --augment."
        )
    return groups


def _train_extractor(
    front_end: FrontEnd, utterances: list[_Utterance], settings: SubspaceTraining, jobs: int | None
) -> StatisticsExtractor:
    """Train the alignment mixture, and each Gaussian's centre and whitener."""
    # Gaussians allocated to simulated channels raise the error rate.
    unaugmented = [
        utterance for utterance in utterances if not utterance.segment.augmentation_index
    ]
    unaugmented = unaugmented or utterances
    selector = AlignmentFeatureSelector.from_settings(front_end, settings)
    n_frames = sum(utterance.n_frames for utterance in unaugmented)
    step = -(-n_frames // MAX_SAMPLE_FRAMES)
    subsamples = [
        (selector.select_features(frames)[::step].copy(), frames[::step].copy())
        for frames in (utterance.read_frames() for utterance in unaugmented)
    ]
    alignment_features, sample_frames = map(np.concatenate, zip(*subsamples, strict=True))
    n_components = min(settings.components, max(n_frames // _FRAMES_PER_GAUSSIAN, 1))
    mixture = train_initial_mixture(alignment_features, UbmTraining(n_components), jobs)
    return fit_statistics_extractor(
        selector, TemperedMixture(mixture, settings.temperature), alignment_features, sample_frames
    )


def _compute_speaker_rows(extractor: StatisticsExtractor, group: list[_Utterance]) -> Floats:
    statistics = stack_statistics(
        [extractor.compute_statistics(utterance.read_frames()) for utterance in group]
    )
    return pack_statistics(subtract_speaker_means(statistics))


def _build_initial_model(
    extractor: StatisticsExtractor,
    loadings: Floats,
    utterances: list[_Utterance],
    settings: SubspaceTraining,
    jobs: int | None,
) -> TrainableSubspace:
    """Estimate the nuisance directions on a bounded sample of speech at its original speed."""
    no_directions = np.zeros((0, extractor.centres.size), np.float32)
    subspace = SubspaceModel(
        extractor, Eigenchannels(loadings), no_directions, settings.frame_weight
    )
    unperturbed = [
        utterance for utterance in utterances if utterance.segment.speed == 1
    ] or utterances
    sample = unperturbed[:: -(-len(unperturbed) // _MAX_NUISANCE_SEGMENTS)]
    supervectors = map_parallel(
        lambda utterance: subspace.compute_supervector(utterance.read_frames()),
        sample,
        jobs,
        "directions",
    )
    n_directions = min(settings.common, len(sample) // _SEGMENTS_PER_DIRECTION)
    directions = compute_nuisance_directions(np.stack(list(supervectors)), n_directions)
    return TrainableSubspace(replace(subspace, nuisance_directions=directions))
