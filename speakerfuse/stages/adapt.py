"""`adapt`: speaker models from a background model and features."""

import logging
from dataclasses import asdict
from pathlib import Path

import numpy as np

from speakerfuse.arrays import Floats
from speakerfuse.errors import format_count
from speakerfuse.parallel import map_parallel, split_into_batches
from speakerfuse.settings import Adaptation
from speakerfuse.shards import Shard, select_shard_items
from speakerfuse.stages.inputs.model_families import (
    BACKGROUND_MODEL_TYPES,
    load_adaptable_family,
    require_same_front_end,
)
from speakerfuse.storage.archives.features import FeatureArchive
from speakerfuse.storage.archives.models import read_background_model, write_models
from speakerfuse.storage.archives.reader import Archive, Header, compute_fingerprint
from speakerfuse.trials import SegmentGroups

log = logging.getLogger(__name__)

_BATCH_FRAMES = 1 << 14
_FRAMES_PER_MODEL = 256  # the fixed cost of one model in the size of a batch


def adapt(
    background_model: Path,
    features: Path,
    output: Path,
    settings: Adaptation = Adaptation(),
    *,
    pool: SegmentGroups | None = None,
    shard: Shard | None = None,
    jobs: int | None = None,
) -> None:
    """Write one model for each segment of `features`, or for each entry of `pool`."""
    with (
        Archive(background_model, *BACKGROUND_MODEL_TYPES) as model_archive,
        FeatureArchive(features, pool) as feature_archive,
    ):
        require_same_front_end(model_archive, feature_archive)
        family = load_adaptable_family(model_archive)

        def build_models(batch_rows: list[int]) -> Floats:
            enrolments = feature_archive.read_member_frames_batch(batch_rows)
            return np.stack([family.build_model(segments, settings) for segments in enrolments])

        provenance = model_archive.header.provenance | {"adaptation": asdict(settings)}
        fingerprint = compute_fingerprint(provenance, feature_archive.header.fingerprint, pool)
        rows = select_shard_items(range(len(feature_archive.metadata)), shard)
        frame_counts = feature_archive.lengths[list(rows)]
        batches = split_into_batches(
            rows, (frame_counts + _FRAMES_PER_MODEL).tolist(), _BATCH_FRAMES
        )
        write_models(
            output,
            Header("models", provenance, fingerprint).derive_shard_header(shard),
            read_background_model(model_archive),
            feature_archive.metadata.select_rows(rows),
            frame_counts,
            family.model_shape,
            map_parallel(build_models, batches, jobs, "models"),
        )
    log.info("%s: %s", output, format_count(len(rows), "model"))
