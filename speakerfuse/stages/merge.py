"""Merging of shard outputs, or of several archives of one type."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.errors import InputError, format_count, format_examples
from speakerfuse.storage.archives.embeddings import read_embedding_archive, write_embedding_archive
from speakerfuse.storage.archives.features import FeatureArchive, write_features
from speakerfuse.storage.archives.models import ModelArchive, read_background_model, write_models
from speakerfuse.storage.archives.reader import (
    Archive,
    Header,
    compute_fingerprint,
    require_same_provenance,
)
from speakerfuse.storage.archives.segment_metadata import SegmentMetadata, read_segment_metadata
from speakerfuse.storage.audio.segment import Segment
from speakerfuse.storage.embedding_files import is_embedding_file
from speakerfuse.storage.filesystem.streams import STANDARD_STREAM, get_display_name
from speakerfuse.storage.trial_formats.matrices import is_archive
from speakerfuse.storage.trial_lists import read_scores, write_trial_list
from speakerfuse.trials import Scores, Trials

log = logging.getLogger(__name__)

_MODELS_PER_BLOCK = 256


def merge(inputs: Sequence[Path], output: Path) -> None:
    """Concatenate archives or scores into `output`; or sum statistics and update a model.

    Shards may be in any order, but `inputs` must include all of them.
    """
    headers, empty_shards = {}, set()
    for path in inputs:
        if path in headers:
            raise InputError(f"{path}: is given twice. Give it once.")
        headers[path] = Header("scores", {}, "")  # text files have no header
        if path != STANDARD_STREAM:
            path.stat()  # otherwise a missing file would be treated as text
        if path != STANDARD_STREAM and is_archive(path):
            with Archive(path) as archive:
                headers[path] = archive.header
                empty_shards |= {path} if archive.is_empty_shard() else set()
        elif is_embedding_file(path):
            raise InputError(f"{path}: only archives can be merged. Import it with `convert`.")
    paths, header = _order_inputs(headers)
    if not (paths := [path for path in paths if path not in empty_shards]):
        raise InputError(f"{inputs[0]} and the other shards are all empty")
    if header.archive_type == "scores":
        write_trial_list(
            _merge_scores([read_scores(path, allow_shard=True) for path in paths], header), output
        )
    elif output == STANDARD_STREAM:
        raise InputError(
            f"{paths[0]}: only scores can be written to standard output. Name a file with -o."
        )
    elif header.archive_type == "features":
        _merge_features(paths, output, header)
    elif header.archive_type == "embeddings":
        _merge_embeddings(paths, output, header)
    elif header.archive_type == "models":
        _merge_models(paths, output, header)
    elif header.archive_type == "statistics":
        from speakerfuse.stages.training.update import merge_statistics  # loads numba

        merge_statistics(paths, output, header)
    else:
        raise InputError(f"{paths[0]}: archives of type '{header.archive_type}' cannot be merged")


def _order_inputs(headers: dict[Path, Header]) -> tuple[list[Path], Header]:
    """Validate `headers`; return their paths in merge order, and the merged header."""
    (first_path, header), *other_headers = headers.items()
    for path, input_header in other_headers:
        if input_header.archive_type != header.archive_type:
            raise InputError(
                f"{get_display_name(path)}: is of type '{input_header.archive_type}', but "
                f"{get_display_name(first_path)} is of type '{header.archive_type}'. Merge files "
                "of one type."
            )
    shard_infos = {
        path: input_header.shard_info
        for path, input_header in headers.items()
        if input_header.shard_info
    }
    if not shard_infos:
        provenances = [
            (path, input_header.provenance)
            for path, input_header in headers.items()
            if input_header.provenance
        ]
        for entry in provenances[1:]:
            require_same_provenance(provenances[0], entry, provenances[0][1] | entry[1])
        provenance = header.provenance if len(provenances) == len(headers) else {}
        fingerprint = compute_fingerprint(
            [input_header.fingerprint for input_header in headers.values()]
        )
        return list(headers), Header(header.archive_type, provenance, fingerprint)
    first_path, first_info = next(iter(shard_infos.items()))
    paths_by_number: dict[int, Path] = {}
    for path in headers:
        shard_info = shard_infos.get(path)
        if not shard_info or (shard_info.merged_fingerprint, shard_info.shard.count) != (
            first_info.merged_fingerprint,
            first_info.shard.count,
        ):
            raise InputError(
                f"{first_path} and {get_display_name(path)} are not shards of one run. Create all "
                "shards with the same inputs, settings and number of shards."
            )
        if (duplicate_path := paths_by_number.setdefault(shard_info.shard.number, path)) != path:
            raise InputError(
                f"{duplicate_path} and {path} are both shard {shard_info.shard}. Give one."
            )
    shard_numbers = range(1, first_info.shard.count + 1)
    if missing_shards := [
        f"{k}/{first_info.shard.count}" for k in shard_numbers if k not in paths_by_number
    ]:
        raise InputError(
            f"{first_path}: its run is missing {format_count(len(missing_shards), 'shard')} "
            f"({format_examples(missing_shards)}). Pass all shards."
        )
    merged_header = Header(header.archive_type, header.provenance, first_info.merged_fingerprint)
    return [paths_by_number[k] for k in shard_numbers], merged_header


def _merge_segment_metadata(paths: list[Path]) -> SegmentMetadata:
    """Concatenate the segment metadata of the archives at `paths`, rejecting duplicate ids."""
    tables = []
    for path in paths:  # one at a time, since their number may exceed the open-file limit
        with Archive(path) as archive:
            tables.append(read_segment_metadata(archive))
    metadata = SegmentMetadata.concatenate_rows(tables)
    if duplicate_ids := [
        segment_id for segment_id, count in Counter(metadata.ids).items() if count > 1
    ]:
        duplicate_paths = [
            path for path, table in zip(paths, tables, strict=True) if duplicate_ids[0] in table.ids
        ]
        raise InputError(
            f"{duplicate_paths[0]} and {duplicate_paths[1]} both contain '{duplicate_ids[0]}' "
            f"({format_count(len(duplicate_ids), 'duplicate id')} in total). Use a unique id for "
            "each segment."
        )
    return metadata


def _merge_features(paths: list[Path], output: Path, header: Header) -> None:
    def iter_segments() -> Iterator[tuple[Segment, Floats, Ints]]:
        for path in paths:
            with FeatureArchive(path, allow_shard=True) as feature_archive:
                yield from feature_archive.iter_stored_segments()

    n_segments = len(_merge_segment_metadata(paths))
    with FeatureArchive(paths[0], allow_shard=True) as first_archive:
        write_features(output, header, first_archive.feature_dim, iter_segments())
    log.info("%s: %s", output, format_count(n_segments, "segment"))


def _merge_embeddings(paths: list[Path], output: Path, header: Header) -> None:
    _merge_segment_metadata(paths)
    blocks = (read_embedding_archive(path, allow_shard=True).to_block() for path in paths)
    n_rows = write_embedding_archive(output, header, blocks)
    log.info("%s: %s", output, format_count(n_rows, "embedding"))


def _merge_models(paths: list[Path], output: Path, header: Header) -> None:
    def iter_archives() -> Iterator[ModelArchive]:
        for path in paths:
            with ModelArchive(path, allow_shard=True) as archive:
                yield archive

    def iter_model_blocks() -> Iterator[Floats]:
        for archive in iter_archives():
            rows = np.arange(len(archive.metadata))
            for start in rows[::_MODELS_PER_BLOCK]:
                yield archive.read_models(rows[start : start + _MODELS_PER_BLOCK])

    metadata = _merge_segment_metadata(paths)
    frame_counts = np.concatenate([archive.frame_counts for archive in iter_archives()])
    with ModelArchive(paths[0], allow_shard=True) as first_archive:
        # Each train-opd shard trains the same background model, but rounding may vary by machine.
        header = replace(header, provenance=first_archive.header.provenance)
        background_model = read_background_model(first_archive)
        background_speakers = first_archive.read_background_speakers()
        write_models(
            output,
            header,
            background_model,
            metadata,
            frame_counts,
            first_archive.model_shape,
            iter_model_blocks(),
            background_speakers,
        )
    log.info("%s: %s", output, format_count(len(metadata), "model"))


def _merge_scores(inputs: list[Scores], header: Header) -> Scores:
    """Concatenate `inputs`, rejecting duplicate trials. Shards regain their original row order."""
    trials = Trials.concatenate_lists([scores.trials for scores in inputs])
    values = np.concatenate([scores.values for scores in inputs])
    if duplicate_rows := trials.find_duplicate_rows():
        input_index = np.repeat(np.arange(len(inputs)), [len(scores.trials) for scores in inputs])
        first_source, second_source = (inputs[input_index[row]].source for row in duplicate_rows)
        trial = next(trials.format_pairs(np.array(duplicate_rows)))
        raise InputError(
            f"{first_source} and {second_source} both score '{trial}'. To add scores, use `fuse`."
        )
    if rows := [scores.shard_rows.rows for scores in inputs if scores.shard_rows]:
        order = np.argsort(np.concatenate(rows))
        trials, values = trials.select_rows(order), values[order]
    return Scores(
        trials,
        values,
        "the merged scores",
        header.provenance,
        header.fingerprint,
        {name: n_frames for scores in inputs for name, n_frames in scores.model_frames.items()},
        {name: n_frames for scores in inputs for name, n_frames in scores.segment_frames.items()},
    )
