"""Selection and embedding of a cohort from DATA."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from speakerfuse.errors import InputError, format_count
from speakerfuse.numerics.embeddings.speaker_count import estimate_speaker_count
from speakerfuse.numerics.embeddings.vectors import (
    Embeddings,
    concatenate_embeddings,
)
from speakerfuse.recognition.audio_embedder import AudioEmbedder
from speakerfuse.recognition.stored_embeddings import decode_embeddings, encode_embeddings
from speakerfuse.storage.archives.system import System

if TYPE_CHECKING:
    from speakerfuse.storage.audio.data_directory import Recording

MIN_COHORT_RECORDINGS = 20
_MAX_RECORDINGS = 300
_MAX_SUPERVECTOR_SECONDS = 120
_MAX_NETWORK_SECONDS = 30
_MIN_SPEAKERS = 10


class InsufficientDataError(InputError):
    """The data is valid, but there is not enough of it."""


def embed_cohort(embedder: AudioEmbedder, system: System, data: Path) -> Embeddings:
    """Embed a cohort. Unusable audio is skipped with a warning, and duplicates count once."""
    recordings = subsample_recordings(embedder.loader.read_recordings(data), _MAX_RECORDINGS)
    max_seconds = _MAX_SUPERVECTOR_SECONDS if system.streams else _MAX_NETWORK_SECONDS
    max_samples = max_seconds * embedder.sample_rate
    embeddings = embedder.loader.map_segments(
        data,
        recordings,
        lambda _, samples: embedder.embed_cohort_member(samples[:max_samples]),
        True,
    )
    # Quantised as in a system file, so that packing a cohort changes no result.
    stored = encode_embeddings(members := concatenate_embeddings(embeddings))
    distinct_rows = list({codes.tobytes(): row for row, codes in enumerate(stored.codes)}.values())
    cohort = decode_embeddings(stored, members.extractor_digest, distinct_rows)
    hint = f"At least {MIN_COHORT_RECORDINGS} are required, ideally each of a different speaker."
    if len(cohort) < MIN_COHORT_RECORDINGS:
        count = format_count(len(cohort), "usable recording")
        raise InsufficientDataError(f"{data}: too small for a cohort, with {count}. {hint}")
    speakers = {segment.speaker for recording in recordings for segment in recording.segments}
    has_few_speakers = (data / "utt2spk").exists() and len(speakers) < _MIN_SPEAKERS
    if has_few_speakers or estimate_speaker_count(cohort, bool(system.streams)) < _MIN_SPEAKERS:
        raise InsufficientDataError(
            f"{data}: too small for a cohort: its recordings seem to be of few speakers. {hint}"
        )
    return cohort


def subsample_recordings(recordings: list[Recording], max_segments: int) -> list[Recording]:
    """Keep at most `max_segments` segments, balanced over speakers and then over sessions."""
    from speakerfuse.corpora.lists import group_segments, interleave_groups  # slow to import

    segments = [segment for recording in recordings for segment in recording.segments]
    # Shuffled, because ids often encode the speaker or the sex.
    shuffled = [segments[row] for row in np.random.default_rng(0).permutation(len(segments))]
    speaker_groups = [
        interleave_groups(
            group_segments(group, lambda segment: segment.session or segment.recording),
            max_segments,
        )
        for group in group_segments(shuffled, lambda segment: segment.speaker)
    ]
    selected = set(interleave_groups(speaker_groups, max_segments))
    return [
        replace(recording, segments=retained)
        for recording in recordings
        if (retained := [segment for segment in recording.segments if segment in selected])
    ]
