"""`train-ubm`: a universal background model (UBM) from feature archives."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np

from speakerfuse.arrays import Floats
from speakerfuse.errors import InputError
from speakerfuse.settings import UbmTraining
from speakerfuse.shards import Shard, select_shard_items
from speakerfuse.stages.training.loop import open_training_run
from speakerfuse.stages.training.ubm import (
    CHUNK_FRAMES,
    MAX_SAMPLE_FRAMES,
    MIN_FRAMES_PER_GAUSSIAN,
    ChunkReaders,
    TrainableUbm,
    accumulate_chunks,
    serialise_gmm_statistics,
    train_initial_mixture,
)
from speakerfuse.storage.archives.models import ModelArrays


def train_ubm(
    features: Sequence[Path],
    output: Path,
    settings: UbmTraining = UbmTraining(),
    *,
    init: Path | None = None,
    shard: Shard | None = None,
    jobs: int | None = None,
) -> None:
    """Grow a mixture on a bounded subsample, or load it from `init`; then run EM on every frame.

    A `shard` instead writes its statistics for one iteration from `init`, which `merge` completes.
    """

    def accumulate_iteration(model: TrainableUbm, chunks: ChunkReaders) -> ModelArrays:
        return serialise_gmm_statistics(accumulate_chunks(model.mixture, chunks, jobs))

    with open_training_run(TrainableUbm, features, output, init, shard) as run:
        ubm = TrainableUbm.from_archive(run.initial_archive) if run.initial_archive else None
        if ubm:
            settings = replace(settings, components=ubm.mixture.n_components)
        n_frames = sum(archive.n_frames for archive in run.feature_archives)
        if n_frames < MIN_FRAMES_PER_GAUSSIAN * settings.components:
            raise InputError(
                f"{', '.join(map(str, features))}: {n_frames:,} frames are too few for "
                f"{settings.components:,} Gaussians, which need {MIN_FRAMES_PER_GAUSSIAN} each. "
                "Give more speech, or lower --components."
            )
        chunks = [
            partial(archive.read_frames, start, start + CHUNK_FRAMES)
            for archive in run.feature_archives
            for start in range(0, archive.n_frames, CHUNK_FRAMES)
        ]
        if not ubm:
            step = -(-n_frames // MAX_SAMPLE_FRAMES)
            ubm = TrainableUbm(
                train_initial_mixture(_subsample_chunks(chunks, step), settings, jobs)
            )
        run.train_model(
            ubm, select_shard_items(chunks, shard), accumulate_iteration, asdict(settings)
        )


def _subsample_chunks(chunks: ChunkReaders, step: int) -> Floats:
    # Copied, because a view would keep its entire chunk in memory.
    return np.concatenate([read_chunk()[::step].copy() for read_chunk in chunks])
