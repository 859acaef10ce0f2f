"""Feature extraction from audio to a feature archive."""

import logging
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path

from speakerfuse.arrays import Floats, Ints
from speakerfuse.errors import format_count
from speakerfuse.numerics.features.cepstra import FeatureExtractor
from speakerfuse.settings import Augmentation, FrontEnd
from speakerfuse.shards import Shard, select_shard_items
from speakerfuse.stages.inputs.augmentation import (
    augment_segment,
    plan_augmentation,
)
from speakerfuse.stages.inputs.recordings import (
    describe_recording,
    map_usable_segments,
    read_recordings,
    require_separate_output,
)
from speakerfuse.storage.archives.features import write_features
from speakerfuse.storage.archives.reader import Header, compute_fingerprint
from speakerfuse.storage.audio.data_directory import Recording
from speakerfuse.storage.audio.segment import Segment

log = logging.getLogger(__name__)

type SegmentFeatures = tuple[Segment, Floats, Ints]


def extract(
    data: Path,
    output: Path,
    settings: FrontEnd = FrontEnd(),
    *,
    augmentation: Augmentation | None = None,
    channel: int | None = None,
    allow_commands: bool = False,
    skip_bad: bool = False,
    shard: Shard | None = None,
    jobs: int | None = None,
) -> None:
    """Write the features of the segments of `data` to the archive `output`.

    With `augmentation`, the features are of augmented chunks instead. `channel` counts from 1.
    """
    recordings = read_recordings(data, channel, allow_commands)
    require_separate_output(data, recordings, output)
    provenance = {"front_end": asdict(settings)}
    if augmentation:
        provenance["augmentation"] = asdict(augmentation)
    header = Header(
        "features",
        provenance,
        compute_fingerprint(provenance, list(map(describe_recording, recordings))),
    )
    if augmentation:
        recordings = plan_augmentation(recordings, augmentation)
    shard_recordings = list(select_shard_items(recordings, shard))
    convert = partial(_extract_segment, FeatureExtractor(settings))
    if augmentation:
        convert = partial(_extract_augmented_segment, FeatureExtractor(settings), augmentation)
    features = map_usable_segments(
        data,
        shard_recordings,
        convert,
        settings.sample_rate,
        skip_bad,
        jobs,
        require_usable=not shard,
    )
    n_segments, n_frames = write_features(
        output, header.derive_shard_header(shard), settings.feature_dim, features
    )
    seconds = f"{n_frames * settings.shift_ms / 1000:,.0f}"
    log.info("%s: %s with %s s of speech", output, format_count(n_segments, "segment"), seconds)


def extract_usable_features(
    data: Path,
    recordings: list[Recording],
    settings: FrontEnd,
    skip_bad: bool | None,
    jobs: int | None,
) -> Iterator[SegmentFeatures]:
    """Yield each usable segment with its frames and frame positions; see `map_usable_segments`."""
    convert = partial(_extract_segment, FeatureExtractor(settings))
    return map_usable_segments(data, recordings, convert, settings.sample_rate, skip_bad, jobs)


def _extract_segment(
    extractor: FeatureExtractor, segment: Segment, samples: Floats
) -> SegmentFeatures:
    features = extractor(samples)
    return segment, features.frames, features.positions


def _extract_augmented_segment(
    extractor: FeatureExtractor, settings: Augmentation, segment: Segment, samples: Floats
) -> SegmentFeatures:
    """Extract the features of a random chunk of `samples`, augmented as `segment` specifies."""
    if len(samples) >= extractor.settings.frame_samples:  # otherwise the extractor reports it
        sample_rate = extractor.settings.sample_rate
        segment, samples = augment_segment(segment, samples, sample_rate, settings)
    return _extract_segment(extractor, segment, samples)
