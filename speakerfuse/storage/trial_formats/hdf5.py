"""Scores and keys as speakerfuse HDF5 archives."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from speakerfuse.errors import InputError
from speakerfuse.settings import ListType
from speakerfuse.storage.archives.reader import Archive, ArchiveType, Header, compute_fingerprint
from speakerfuse.storage.archives.writer import ArchiveWriter, create_archive
from speakerfuse.trials import Key, Scores, ShardRows, TrialList, Trials


def write_list_archive(stream: BinaryIO, trial_list: TrialList) -> None:
    if isinstance(trial_list, Trials):
        raise InputError("a list without scores or labels has no archive. Write it as text.")
    trials = trial_list.trials
    if isinstance(trial_list, Key):
        fingerprint = compute_fingerprint(
            trials.models, trials.segments, trials.encode_pairs(), trial_list.is_target
        )
        with create_archive(stream, Header("key", {}, fingerprint)) as writer:
            _write_trials(writer, trials)
            writer.file["is_target"] = trial_list.is_target.astype(np.int8)
        return
    shard_info = trial_list.shard_rows.shard_info if trial_list.shard_rows else None
    header = Header("scores", trial_list.provenance, trial_list.fingerprint, shard_info)
    with create_archive(stream, header) as writer:
        if trial_list.shard_rows:
            writer.file["rows"] = trial_list.shard_rows.rows
        _write_trials(writer, trials)
        writer.file["scores"] = trial_list.values.astype(np.float64, copy=False)
        _write_frame_counts(writer, "model_frames", trials.models, trial_list.model_frames)
        _write_frame_counts(writer, "segment_frames", trials.segments, trial_list.segment_frames)


def _write_trials(writer: ArchiveWriter, trials: Trials) -> None:
    writer.add_strings("models", trials.models)
    writer.add_strings("segments", trials.segments)
    writer.file["model_index"] = trials.model_index.astype(np.int32, copy=False)
    writer.file["segment_index"] = trials.segment_index.astype(np.int32, copy=False)


def _write_frame_counts(
    writer: ArchiveWriter, name: str, ids: list[str], frame_counts: dict[str, int]
) -> None:
    """Write the frame count of each of `ids` to the dataset `name`, with 0 for unknown."""
    writer.file[name] = np.array([frame_counts.get(entry_id, 0) for entry_id in ids], np.int64)


def read_list_archive(
    path: Path, content: BinaryIO | None, list_type: ListType | None, allow_shard: bool
) -> Key | Scores:
    expected_types: list[ArchiveType] = (
        ["scores", "key"] if list_type is None or list_type == "trials" else [list_type]
    )
    with Archive(path, *expected_types, content=content, allow_shard=allow_shard) as archive:
        header = archive.header
        values = archive.read_array("scores" if header.archive_type == "scores" else "is_target")
        trials = _read_trials(archive)
        if header.archive_type == "key":
            return Key(trials, values > 0, str(path))
        model_frames = _read_frame_counts(archive, "model_frames", trials.models)
        segment_frames = _read_frame_counts(archive, "segment_frames", trials.segments)
        shard_rows = (
            ShardRows(header.shard_info, archive.read_array("rows")) if header.shard_info else None
        )
    return Scores(
        trials,
        values,
        str(path),
        header.provenance,
        header.fingerprint,
        model_frames,
        segment_frames,
        shard_rows,
    )


def _read_trials(archive: Archive) -> Trials:
    id_tables = archive.read_ids("models"), archive.read_ids("segments")
    index_arrays = archive.read_array("model_index"), archive.read_array("segment_index")
    for side, ids, indexes in zip(("model", "segment"), id_tables, index_arrays, strict=True):
        archive.require_valid(
            indexes.size > 0 and 0 <= indexes.min() <= indexes.max() < len(ids),
            f"{side}_index is empty, or has a value that is not from 0 to {len(ids) - 1}",
        )
    trials = Trials(*id_tables, *index_arrays)
    archive.require_valid(trials.find_duplicate_rows() is None, "a trial is repeated")
    return trials


def _read_frame_counts(archive: Archive, name: str, ids: list[str]) -> dict[str, int]:
    frame_counts = archive.read_array(name).tolist()
    return {entry_id: count for entry_id, count in zip(ids, frame_counts, strict=True) if count}
