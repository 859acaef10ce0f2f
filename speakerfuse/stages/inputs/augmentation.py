"""Augmentation of DATA: the chunks, speeds and simulated channels of each speaker."""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from speakerfuse.arrays import Floats
from speakerfuse.corpora.lists import group_segments, interleave_groups
from speakerfuse.numerics.features.augmentation import perturb_speed, simulate_channel
from speakerfuse.settings import Augmentation
from speakerfuse.storage.audio.data_directory import Recording
from speakerfuse.storage.audio.segment import Segment

_MAX_CHUNK_ATTEMPTS = 5
_MIN_RELATIVE_AMPLITUDE = 0.1  # a chunk's standard deviation, relative to its segment's


def plan_augmentation(recordings: list[Recording], settings: Augmentation) -> list[Recording]:
    """Return `recordings` with their segments replaced by the augmented segments to extract."""
    segments = [segment for recording in recordings for segment in recording.segments]
    augmented_segments = defaultdict(list)
    for speaker_segments in group_segments(segments, lambda segment: segment.speaker):
        sessions = group_segments(
            speaker_segments, lambda segment: segment.session or segment.recording
        )
        for speed, augmentation_index in product(settings.speeds, range(settings.copies + 1)):
            seed_segment = _build_augmented_segment(
                speaker_segments[0], speed, augmentation_index, 0
            )
            for segment, chunk_index in _select_chunks(
                sessions, settings, create_segment_rng(seed_segment, settings)
            ):
                augmented_segments[segment.recording].append(
                    _build_augmented_segment(segment, speed, augmentation_index, chunk_index)
                )
    return [
        replace(recording, segments=augmented_segments[recording.segments[0].recording])
        for recording in recordings
        if recording.segments[0].recording in augmented_segments
    ]


def _build_augmented_segment(
    segment: Segment, speed: float, augmentation_index: int, chunk_index: int
) -> Segment:
    """Derive an augmented segment from `segment`.

    Each `speed` other than 1 is a new speaker, and each non-zero `augmentation_index` a new
    session.
    """
    return replace(
        segment,
        id=f"{segment.id}~{speed:g}~{augmentation_index}~{chunk_index}",
        speaker=segment.speaker if speed == 1 else f"{segment.speaker}~{speed:g}",
        session=f"{segment.session or segment.recording}~{augmentation_index}"
        if augmentation_index
        else segment.session,
        speed=speed,
        augmentation_index=augmentation_index,
        original_id=segment.id,
    )


def _select_chunks(
    sessions: list[list[Segment]], settings: Augmentation, rng: np.random.Generator
) -> Iterator[tuple[Segment, int]]:
    """Yield (segment, chunk index) round-robin from `sessions`, up to `speaker_seconds`.

    A segment longer than `piece_seconds` may be yielded several times.
    """

    def get_duration(segment: Segment) -> float:
        return settings.piece_seconds if segment.end is None else segment.end - segment.start

    def shuffle_chunks(session: list[Segment]) -> list[Segment]:
        chunks = [
            segment
            for segment in session
            for _ in range(math.ceil(get_duration(segment) / settings.piece_seconds))
        ]
        return [chunks[index] for index in rng.permutation(len(chunks))]

    queues = [shuffle_chunks(sessions[index]) for index in rng.permutation(len(sessions))]
    remaining_seconds = settings.speaker_seconds
    for chunk_index, segment in enumerate(interleave_groups(queues, sum(map(len, queues)))):
        yield segment, chunk_index
        if (
            remaining_seconds := remaining_seconds
            - min(get_duration(segment), settings.piece_seconds)
        ) <= 0:
            return


def create_segment_rng(segment: Segment, settings: Augmentation) -> np.random.Generator:
    """Return a generator seeded by `segment.id`, independent of jobs, shards and other segments."""
    return np.random.default_rng([settings.seed, zlib.crc32(segment.id.encode())])


def augment_segment(
    segment: Segment, samples: Floats, sample_rate: int, settings: Augmentation
) -> tuple[Segment, Floats]:
    """Return a random chunk of `samples`, augmented as the planned `segment` specifies."""
    rng = create_segment_rng(segment, settings)
    segment, samples = sample_chunk(segment, samples, sample_rate, settings, rng)
    samples = perturb_speed(samples, segment.speed)
    if segment.augmentation_index:
        samples = simulate_channel(samples, sample_rate, rng)
    return segment, samples


def sample_chunk(
    segment: Segment,
    samples: Floats,
    sample_rate: int,
    settings: Augmentation,
    rng: np.random.Generator,
) -> tuple[Segment, Floats]:
    """Return a random non-silent chunk of `piece_seconds`, as its segment and samples.

    Return the input unchanged if it is no longer than that, or if every attempt finds silence.
    """
    chunk_length = round(settings.piece_seconds * sample_rate)
    if len(samples) > chunk_length:
        min_std = _MIN_RELATIVE_AMPLITUDE * samples[:: len(samples) // chunk_length].std()
        for offset in rng.integers(
            len(samples) - chunk_length + 1, size=_MAX_CHUNK_ATTEMPTS
        ).tolist():
            if (chunk := samples[offset : offset + chunk_length]).std() > min_std:
                start = segment.start + offset / sample_rate
                return replace(segment, start=start, end=start + chunk_length / sample_rate), chunk
    return segment, samples
