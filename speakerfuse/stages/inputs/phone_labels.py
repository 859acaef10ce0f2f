"""Matching of phone alignments to segments and frames."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from speakerfuse.arrays import Floats
from speakerfuse.errors import InputError, format_count, format_examples
from speakerfuse.numerics.hmm.alignment import UNLABELLED, FrameLabels
from speakerfuse.storage.archives.features import FeatureArchive
from speakerfuse.storage.audio.segment import Segment
from speakerfuse.storage.text.phone_labels import PhoneAlignment, PhoneLabels

log = logging.getLogger(__name__)

_MAX_OVERRUN_SECONDS = 0.5
_MIN_TIMIT_COVERAGE = 0.6  # TIMIT labels the pauses too, so its labels end with the audio
_CHANNEL_NUMBERS = {"1": 1, "a": 1, "2": 2, "b": 2}


def match_labels(
    labels: PhoneLabels, archives: Sequence[FeatureArchive]
) -> list[PhoneAlignment | None]:
    """Return an alignment, or None, for each segment of `archives`.

    The alignment of a segment's recording takes precedence over one with the segment's id. Times
    are relative to the start of the segment.
    """
    alignments: list[PhoneAlignment | None] = []
    archive_by_alignment: dict[PhoneAlignment, FeatureArchive] = {}
    for archive in archives:
        segments = archive.read_segments()
        by_recording = _find_alignments(
            labels, {segment.recording: segment for segment in segments}
        )
        by_segment = _find_alignments(
            labels,
            {segment.id: segment for segment in segments if segment.recording not in by_recording},
        )
        for name, alignment in (by_recording | by_segment).items():
            if (
                other_archive := archive_by_alignment.setdefault(alignment, archive)
            ) is not archive:
                raise InputError(
                    f"{other_archive.path} and {archive.path} both contain '{name}', so "
                    f"{alignment.path} could label either. Use a unique id for each recording, and "
                    "keep each in one archive."
                )
        for segment in segments:
            end = segment.end or segment.recording_seconds
            if recording_alignment := by_recording.get(segment.recording):
                _validate_alignment_duration(recording_alignment, segment.recording_seconds)
                alignments.append(_crop_alignment(recording_alignment, segment.start, end))
                continue
            if segment_alignment := by_segment.get(segment.id):
                _validate_alignment_duration(segment_alignment, end - segment.start)
            alignments.append(segment_alignment)
    if not archive_by_alignment:
        raise InputError(
            f"{labels.path}: labels none of the recordings. It names "
            f"{format_examples(alignment.name for alignment in labels.alignments) or 'no phone'}, "
            f"and {archive.path} has "
            f"{format_examples(dict.fromkeys(segment.recording for segment in segments))}."
        )
    if unused_names := [
        alignment.name for alignment in labels.alignments if alignment not in archive_by_alignment
    ]:
        count_text = f"{len(unused_names):,} of {format_count(len(labels.alignments), 'recording')}"
        log.info(
            "%s: the features are missing %s (%s)",
            labels.path,
            count_text,
            format_examples(unused_names),
        )
    return alignments


def compute_frame_labels(alignment: PhoneAlignment, frame_centres: Floats) -> FrameLabels:
    """Label each frame with the phone at its centre, regardless of frames that the VAD dropped.

    `frame_centres` is (n_frames,), in seconds.
    """
    rows = alignment.starts.searchsorted(frame_centres, "right") - 1
    rows[(rows < 0) | (frame_centres >= alignment.ends[rows])] = UNLABELLED
    units = np.append(alignment.phones, UNLABELLED).astype(np.int32)[rows]
    return FrameLabels(units, np.flatnonzero(np.diff(rows, prepend=UNLABELLED - 1)))


def _crop_alignment(alignment: PhoneAlignment, start: float, end: float) -> PhoneAlignment | None:
    """Return `alignment` from `start` to `end` seconds, timed from `start`; None if it is empty."""
    first_row, stop_row = alignment.starts.searchsorted([start, end])
    rows = slice(max(first_row - 1, 0), stop_row)
    starts, ends = alignment.starts[rows] - start, alignment.ends[rows] - start
    if not (ends > 0).any():
        return None
    return replace(alignment, starts=starts, ends=ends, phones=alignment.phones[rows])


def _find_alignments(
    labels: PhoneLabels, segments_by_id: dict[str, Segment]
) -> dict[str, PhoneAlignment]:
    """Return the alignment in `labels` of each id of `segments_by_id` that has one."""
    ids_by_normalised_id = defaultdict(list)
    for name in segments_by_id:
        ids_by_normalised_id[_normalise_id(name)].append(name)
    candidates = defaultdict(list)
    for alignment in labels.alignments:
        if alignment.name in segments_by_id:
            matching_ids = [alignment.name]
        elif alignment.file_format == "ctm":
            channel_ids = (f"{alignment.name}{separator}{alignment.channel}" for separator in "-_")
            matching_ids = [
                channel_id for channel_id in channel_ids if channel_id in segments_by_id
            ]
        else:
            matching_ids = next(
                (
                    ids_by_normalised_id[suffix]
                    for suffix in _list_path_suffixes(alignment)
                    if suffix in ids_by_normalised_id
                ),
                [],
            )
        if len(matching_ids) > 1:
            raise InputError(
                f"{alignment.path}: '{alignment.name}' could be any of "
                f"{format_examples(matching_ids)}. Name the labels as the recordings are named."
            )
        if matching_ids:
            candidates[matching_ids[0]].append(alignment)
    return {
        name: _select_alignment(name, segments_by_id[name].channel, alignments)
        for name, alignments in candidates.items()
    }


def _normalise_id(name: str) -> str:
    return re.sub(r"[\s/-]", "_", name.casefold())


def _list_path_suffixes(alignment: PhoneAlignment) -> list[str]:
    """Return the normalised trailing subpaths of `alignment.path`, longest first.

    Each also appears with `labels` replaced by `speech`, the parallel tree of OGI's audio.
    """
    parts = alignment.path.absolute().with_suffix("").parts
    speech_parts = ["speech" if part.casefold() == "labels" else part for part in parts]
    return [
        _normalise_id("/".join(path[i:]))
        for i in range(len(parts))
        for path in (parts, speech_parts)
    ]


def _select_alignment(name: str, channel: int, candidates: list[PhoneAlignment]) -> PhoneAlignment:
    """Return the one alignment of `candidates` that labels `channel` of the recording `name`.

    `channel` is the channel that `extract` read, or 0 if none was specified.
    """
    # A single-channel CTM often uses channel 1 for any channel, as Kaldi's tools do.
    if channel and [alignment.channel for alignment in candidates] != ["1"]:
        other_channels = [
            alignment
            for alignment in candidates
            if _CHANNEL_NUMBERS.get(alignment.channel.lower(), channel) != channel
        ]
        if not (
            candidates := [alignment for alignment in candidates if alignment not in other_channels]
        ):
            raise InputError(
                f"{other_channels[0].path}: labels channel {other_channels[0].channel} of "
                f"'{name}', but the features are of channel {channel}. Extract the channel that is "
                "labelled."
            )
    selected, *duplicates = candidates
    if duplicates and duplicates[0].path == selected.path:
        raise InputError(
            f"{selected.path}: labels channels {selected.channel} and {duplicates[0].channel} of "
            f"'{name}'. Keep one, or name the recordings like '{selected.name}-{selected.channel}'."
        )
    if duplicates:
        raise InputError(f"{selected.path} and {duplicates[0].path} both label '{name}'. Keep one.")
    return selected


def _validate_alignment_duration(alignment: PhoneAlignment, audio_seconds: float) -> None:
    """Raise InputError unless the end time of `alignment` is consistent with `audio_seconds`.

    Labels in other time units, or of other audio, would silently train an incorrect model.
    """
    end, is_timit = alignment.ends[-1], alignment.file_format == "timit"
    if end > audio_seconds + _MAX_OVERRUN_SECONDS:
        reason, hint = "past the end", "or truncate the labels"
    elif is_timit and end < _MIN_TIMIT_COVERAGE * audio_seconds:
        reason, hint = "well before the end", "or give part of a recording as CTM"
    else:
        return
    raise InputError(
        f"{alignment.path}: the labels of '{alignment.name}' run to {end:.2f} s, {reason} of the "
        f"audio at {audio_seconds:.2f} s. Check their units{' ([labels] phn_rate)' * is_timit} and "
        f"their audio, {hint}."
    )
