"""Usability checks and speech regions of recordings, from which `prepare` cuts segments."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from speakerfuse.corpora.lists import AudioSources, group_segments
from speakerfuse.corpora.utterance import FRAME_SECONDS, Utterance
from speakerfuse.settings import FrontEnd
from speakerfuse.stages.extract import extract_usable_features
from speakerfuse.storage.archives.reader import compute_digest
from speakerfuse.storage.audio.data_directory import Recording
from speakerfuse.storage.audio.decoding import AudioSource
from speakerfuse.storage.audio.segment import Segment

log = logging.getLogger(__name__)

_VAD_FRONT_END = FrontEnd(shift_ms=1000 * FRAME_SECONDS, cepstra=1, derivatives=0)


def filter_usable_segments(
    corpus: Path, jobs: int | None, sources: AudioSources, segments: Sequence[Segment]
) -> list[Segment]:
    """Return the `segments` whose features can be extracted; log a warning for the others."""
    recordings = []
    for recording_segments in group_segments(segments, lambda segment: segment.recording):
        source = sources[recording_segments[0].recording]
        recordings.append(
            Recording(
                AudioSource(str(source)) if isinstance(source, Path) else source, recording_segments
            )
        )
    usable_ids = {
        segment.id
        for segment, _, _ in extract_usable_features(corpus, recordings, _VAD_FRONT_END, True, jobs)
    }
    return [segment for segment in segments if segment.id in usable_ids]


def scan_recordings(
    corpus: Path, recordings: list[Recording], skip_bad: bool = False, jobs: int | None = None
) -> list[Utterance]:
    """Return an Utterance with a speech mask for each usable segment of `recordings`.

    Duplicate audio is skipped, so that a test cannot be its own enrolment under another id.
    """
    sources = {recording.segments[0].recording: recording.source for recording in recordings}
    utterances: dict[str, Utterance] = {}
    for segment, frames, positions in extract_usable_features(
        corpus, recordings, _VAD_FRONT_END, skip_bad, jobs
    ):
        is_speech = np.zeros(positions[-1] + 1, bool)
        is_speech[positions] = True
        utterance = Utterance(segment, sources[segment.recording], is_speech)
        if (original := utterances.setdefault(compute_digest(frames), utterance)) is not utterance:
            log.warning("skipped '%s', which is a copy of '%s'", segment.id, original.segment.id)
    return list(utterances.values())
