"""Viterbi decoding of features into the units of an HMM set."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from speakerfuse.numerics.hmm.model import STATES_PER_UNIT, find_unit_starts
from speakerfuse.parallel import map_parallel
from speakerfuse.stages.inputs.model_arrays import load_hmm
from speakerfuse.stages.inputs.model_families import require_same_front_end
from speakerfuse.storage.archives.features import FeatureArchive
from speakerfuse.storage.archives.hmm import read_units
from speakerfuse.storage.archives.reader import Archive
from speakerfuse.storage.text.ctm import CtmToken


def decode(hmm_path: Path, features: Path, *, jobs: int | None = None) -> Iterator[CtmToken]:
    """Yield the segmentation that `adapt` uses, with times relative to each recording.

    If the VAD dropped frames within a unit, each contiguous run of frames is a separate token.
    """
    with Archive(hmm_path, "hmm") as hmm_archive, FeatureArchive(features) as feature_archive:
        require_same_front_end(hmm_archive, feature_archive)
        hmm, unit_names, segments = (
            load_hmm(hmm_archive),
            read_units(hmm_archive),
            feature_archive.read_segments(),
        )
        half_shift = feature_archive.front_end.shift_seconds / 2

        def decode_segment(index: int) -> list[CtmToken]:
            state_path, segment = (
                hmm.decode_frames(feature_archive.read_segment_frames(index)),
                segments[index],
            )
            centres = segment.start + feature_archive.compute_frame_centres(index)
            gap_ends = np.flatnonzero(np.diff(centres) > 3 * half_shift) + 1
            first_frames = np.union1d(find_unit_starts(state_path), gap_ends)
            starts, ends = (
                centres[first_frames] - half_shift,
                centres[np.append(first_frames[1:], 0) - 1] + half_shift,
            )
            spans = zip(
                starts.tolist(),
                ends.tolist(),
                state_path[first_frames] // STATES_PER_UNIT,
                strict=True,
            )
            return [
                CtmToken(segment.recording, start, end, unit_names[unit], segment.channel or 1)
                for start, end, unit in spans
            ]

        for tokens in map_parallel(decode_segment, range(len(segments)), jobs, "units"):
            yield from tokens
