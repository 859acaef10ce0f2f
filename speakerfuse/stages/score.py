"""`score`: speaker models or enrolment embeddings against test segments."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from speakerfuse.errors import InputError
from speakerfuse.parallel import map_parallel
from speakerfuse.settings import Scoring
from speakerfuse.shards import Shard, select_shard_items
from speakerfuse.stages.inputs.backend_scorer import (
    BackendOptions,
    BackendScorer,
    load_backend_scorer,
)
from speakerfuse.stages.inputs.tile_scorers import TileScorer, open_tile_scorer
from speakerfuse.stages.inputs.trial_pairs import (
    build_all_pairs,
    build_impostor_pairs,
    build_listed_pairs,
)
from speakerfuse.storage.archives.hdf5 import is_hdf5
from speakerfuse.storage.archives.reader import Archive, Header, compute_fingerprint
from speakerfuse.storage.embedding_files import is_embedding_file
from speakerfuse.storage.filesystem.streams import STANDARD_STREAM
from speakerfuse.trials import Scores, SegmentGroups, SessionMaps, ShardRows, Trials


def score(
    models: Path,
    features: Path,
    trials: Trials | Literal["all", "impostors"] = "all",
    settings: Scoring = Scoring(),
    *,
    pool: SegmentGroups | None = None,
    sessions: SessionMaps = SessionMaps(),
    backend_options: BackendOptions = BackendOptions(),
    skip_missing: bool = False,
    shard: Shard | None = None,
    jobs: int | None = None,
) -> Scores:
    """Score each trial's model against its segment.

    `pool` joins segments of `features`. With `sessions`, an id of `trials` expands to its
    segments, and every pair of those is scored. If the models are embeddings, `features` may be
    models of the same extractor, which avoids extracting the test embeddings again.

    Both paths may instead be embedding files, to which `backend_options` applies. `pool` then
    gives each model's segments.
    """
    if isinstance(trials, Trials) and sessions != SessionMaps():
        trials = trials.expand_sessions(sessions)[0].drop_duplicates()
    listed_trials = trials if isinstance(trials, Trials) else None
    with _open_scorer(models, features, pool, listed_trials, backend_options) as scorer:
        measures = scorer.measures
        settings = replace(settings, measure=settings.measure or measures[0])
        if settings.measure not in measures:
            raise InputError(
                f"{models}: these models have no measure '{settings.measure}'. "
                f"Supported measures: {', '.join(measures)}."
            )
        if isinstance(trials, Trials):
            pairs = build_listed_pairs(scorer.models, scorer.tests, trials, skip_missing)
        else:
            build_pairs = {"all": build_all_pairs, "impostors": build_impostor_pairs}[trials]
            pairs = build_pairs(scorer.models, scorer.tests)

        tiles: Sequence[Any] = select_shard_items(scorer.plan_tiles(pairs), shard)
        results = map_parallel(partial(scorer.score_tile, pairs, settings), tiles, jobs, "scores")
        values, is_scored = np.empty(len(pairs)), np.zeros(len(pairs), bool)
        for tile, tile_values in zip(tiles, results, strict=True):
            values[tile.trial_indices], is_scored[tile.trial_indices] = tile_values, True

    provenance = scorer.build_provenance(settings)
    inputs = [scorer.models.header.fingerprint, scorer.tests.header.fingerprint, pool]
    inputs += [backend_options.test_pool] if backend_options.test_pool else []
    fingerprint = compute_fingerprint(provenance, inputs, pairs.encode_pairs())
    header = Header("scores", provenance, fingerprint).derive_shard_header(shard)
    rows, shard_info = is_scored if shard else slice(None), header.shard_info
    return Scores(
        pairs.select_rows(rows),
        values[rows],
        f"the scores of {models}",
        provenance,
        header.fingerprint,
        model_frames=dict(zip(pairs.models, scorer.models.frame_counts.tolist(), strict=True)),
        segment_frames=dict(zip(pairs.segments, scorer.test_frame_counts.tolist(), strict=True)),
        shard_rows=ShardRows(shard_info, np.flatnonzero(is_scored)) if shard_info else None,
    )


def _open_scorer(
    models: Path,
    features: Path,
    pool: SegmentGroups | None,
    trials: Trials | None,
    options: BackendOptions,
) -> AbstractContextManager[TileScorer | BackendScorer]:
    is_stream = models == STANDARD_STREAM or models.is_fifo()  # so cannot be an archive
    if is_stream or is_embedding_file(models):
        return nullcontext(load_backend_scorer(models, features, pool, trials, options))
    if options.backend or options.cohort or options.test_pool or not is_hdf5(models):
        with Archive(models, "models", "embeddings"):  # raises for any other kind of file
            raise InputError(
                f"{models}: contains speaker models, but --backend, --cohort and --test-pool need "
                "embeddings from `embed` or `convert`"
            )
    return open_tile_scorer(models, features, pool)
