"""`embed`: embedding extraction from audio to an embedding archive."""

import logging
import os
from dataclasses import asdict
from functools import partial
from pathlib import Path

from speakerfuse.arrays import Floats
from speakerfuse.errors import format_count
from speakerfuse.numerics.embeddings.extractors import AudioExtractor
from speakerfuse.parallel import resolve_job_count
from speakerfuse.settings import Augmentation, Network
from speakerfuse.shards import Shard, select_shard_items
from speakerfuse.stages.inputs.augmentation import augment_segment, plan_augmentation
from speakerfuse.stages.inputs.extractors import load_extractor
from speakerfuse.stages.inputs.recordings import (
    describe_recording,
    map_usable_segments,
    read_recordings,
    require_separate_output,
)
from speakerfuse.storage.archives.embeddings import EmbeddingBlock, write_embedding_archive
from speakerfuse.storage.archives.reader import Header, compute_fingerprint
from speakerfuse.storage.archives.segment_metadata import collect_segment_metadata
from speakerfuse.storage.audio.segment import Segment
from speakerfuse.storage.model_paths import DEFAULT_NETWORK_NAME, resolve_model_path

log = logging.getLogger(__name__)


def embed(
    data: Path,
    output: Path,
    model: str | os.PathLike[str] = DEFAULT_NETWORK_NAME,
    settings: Network = Network(),
    *,
    augmentation: Augmentation | None = None,
    channel: int | None = None,
    allow_commands: bool = False,
    skip_bad: bool = False,
    shard: Shard | None = None,
    jobs: int | None = None,
) -> None:
    """Write the embedding of each segment of `data` to the archive `output`.

    `model` is "campplus", "starter", or the path of an ONNX network or a system file. With
    `augmentation`, the embeddings are of augmented chunks instead. `channel` counts from 1.
    """
    recordings = read_recordings(data, channel, allow_commands)
    require_separate_output(data, recordings, output)
    planned_recordings = plan_augmentation(recordings, augmentation) if augmentation else recordings
    shard_recordings = list(select_shard_items(planned_recordings, shard))
    # With fewer recordings than jobs, each network call gets several threads.
    n_threads = max(resolve_job_count(jobs) // max(len(shard_recordings), 1), 1)
    extractor = load_extractor(resolve_model_path(model), settings, n_threads)
    identity = {"dimension": extractor.embedding_dim, "digest": extractor.digest}
    provenance = {"extractor": extractor.description | identity}
    if augmentation:
        provenance["augmentation"] = asdict(augmentation)
    fingerprint = compute_fingerprint(provenance, list(map(describe_recording, recordings)))
    blocks = map_usable_segments(
        data,
        shard_recordings,
        partial(_embed_segment, extractor, augmentation),
        extractor.sample_rate,
        skip_bad,
        jobs,
        require_usable=not shard,
        allow_processes=False,
        min_sample_rate=extractor.min_sample_rate,
    )
    header = Header("embeddings", provenance, fingerprint).derive_shard_header(shard)
    n_rows = write_embedding_archive(output, header, blocks)
    log.info(
        "%s: %s of dimension %d, by %s",
        *(output, format_count(n_rows, "embedding"), extractor.embedding_dim),
        extractor.description["name"],
    )


def _embed_segment(
    extractor: AudioExtractor, augmentation: Augmentation | None, segment: Segment, samples: Floats
) -> EmbeddingBlock:
    if augmentation:
        segment, samples = augment_segment(segment, samples, extractor.sample_rate, augmentation)
    embedding = extractor.extract_embedding(samples)
    return collect_segment_metadata([segment]), embedding.vectors, embedding.speech_seconds
