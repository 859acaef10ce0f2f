"""Time-aligned phone labels: CTM, TIMIT's `.phn` and OGI's `.ptlola`, detected by content."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from speakerfuse.arrays import Floats, Ints
from speakerfuse.errors import InputError
from speakerfuse.settings import LabelReading
from speakerfuse.storage.filesystem.paths import iter_visible_files
from speakerfuse.storage.filesystem.streams import get_display_name
from speakerfuse.storage.text.tables import RowBlock, find_id_error, read_text_chunks, split_blocks

LABEL_SUFFIXES = (".ctm", ".phn", ".ptlola")
_CTM_FORMAT = "recording channel start duration phone"
_INTERVAL_FORMAT = "start end phone"
_MAX_OVERLAP_SECONDS = 0.021  # allows for rounded times
_MAX_TIME = 1e15  # in the file's time unit
_OGI_HEADER_END = re.compile(r"END\s+OF\s+HEADER.*", re.IGNORECASE)
_OGI_FRAME_LENGTH = re.compile(
    r"MillisecondsPerFrame\s*:\s*(\d{0,9}\.?\d{1,20})(?!\S)", re.IGNORECASE
)


@dataclass(frozen=True, eq=False)
class PhoneAlignment:
    """The phone labels of one recording, sorted by time, in seconds."""

    path: Path
    file_format: Literal["ctm", "timit", "ogi"]
    name: str  # CTM's first field; otherwise the file's relative path without its extension
    channel: str
    starts: Floats
    ends: Floats
    phones: Ints  # indexes into PhoneLabels.phones


@dataclass(frozen=True)
class PhoneLabels:
    path: Path
    phones: list[str]
    alignments: list[PhoneAlignment]


def read_phone_labels(path: Path, settings: LabelReading = LabelReading()) -> PhoneLabels:
    """Read one label file, or all .ctm, .phn and .ptlola files under the directory `path`."""
    files = [path]
    if path.is_dir():
        files = [file for file in iter_visible_files(path) if file.suffix.lower() in LABEL_SUFFIXES]
        if not files:
            raise InputError(f"{path}: contains no file that ends in {', '.join(LABEL_SUFFIXES)}")
    phone_indexes: dict[str, int] = {}
    alignments: list[PhoneAlignment] = []
    for file in files:
        name = file.relative_to(path).with_suffix("").as_posix() if path.is_dir() else file.stem
        alignments += _read_alignments(
            file, name, settings, phone_indexes, allow_empty=path.is_dir()
        )
    # Sort the phones, so that the result is independent of the order of lines and files.
    ranks = np.argsort(np.argsort(np.array(list(phone_indexes), object)))
    return PhoneLabels(
        path,
        sorted(phone_indexes),
        [replace(alignment, phones=ranks[alignment.phones]) for alignment in alignments],
    )


def _read_alignments(
    path: Path,
    recording_name: str,
    settings: LabelReading,
    phone_indexes: dict[str, int],
    allow_empty: bool,
) -> Iterator[PhoneAlignment]:
    """Yield an alignment for each recording and channel, adding new phones to `phone_indexes`.

    `recording_name` is used for TIMIT and OGI files, which do not contain one.
    """
    source = get_display_name(path)
    # Remove CTM comments.
    first_chunk, *remaining_chunks = [
        re.sub(r"(?m)^[ \t]*;;.*", "", chunk) for chunk in read_text_chunks(path)
    ] or [""]
    file_format: Literal["ctm", "timit", "ogi"] = "timit"
    seconds_per_unit = 1 / settings.phn_rate
    if header_match := _OGI_HEADER_END.search(first_chunk):
        frame_match = _OGI_FRAME_LENGTH.search(first_chunk, 0, header_match.start())
        if not (frame_match and float(frame_match[1])):
            raise InputError(
                f"{source}: its header is missing a line like `MillisecondsPerFrame: 1.0`"
            )
        file_format, seconds_per_unit = "ogi", float(frame_match[1]) / 1000
        # Replace the header with blank lines, which preserves the line numbers.
        header_end = header_match.end()
        first_chunk = "\n" * first_chunk.count("\n", 0, header_end) + first_chunk[header_end:]
    if allow_empty and not any(map(str.strip, [first_chunk, *remaining_chunks])):
        return  # aligners write an empty file for a recording that they fail to align
    blocks = list(split_blocks([first_chunk, *remaining_chunks], source, 3))
    if not header_match and len(blocks[0].get_row(0)) > 3:
        file_format = "ctm"
    blocks[0] = blocks[0].drop_header(_CTM_FORMAT if file_format == "ctm" else _INTERVAL_FORMAT)
    table = pa.concat_tables(
        _parse_ctm_rows(block)
        if file_format == "ctm"
        else _parse_interval_rows(block, recording_name, seconds_per_unit, file_format == "timit")
        for block in blocks
    )
    table = table.filter(pc.greater(table["end"], table["start"]))
    if file_format == "ogi":
        table = table.filter(pc.invert(pc.starts_with(table["phone"], ".")))
    table = table.sort_by([(key, "ascending") for key in ("name", "channel", "start", "end")])
    if not len(table):
        return
    diacritic_separator = settings.diacritic_mark if file_format == "ogi" else ""
    phones = _encode_phones(table, source, diacritic_separator, phone_indexes)
    starts, ends, line_numbers = (table[key].to_numpy() for key in ("start", "end", "line"))
    names, channels = (table[key].combine_chunks() for key in ("name", "channel"))
    is_boundary = pc.or_(
        pc.not_equal(names[1:], names[:-1]), pc.not_equal(channels[1:], channels[:-1])
    ).to_numpy(zero_copy_only=False)
    for row in np.flatnonzero(~is_boundary & (ends[:-1] > starts[1:] + _MAX_OVERLAP_SECONDS))[:1]:
        raise InputError(
            f"{source}, line {line_numbers[row + 1]}: overlaps the label of line "
            f"{line_numbers[row]}. Remove the overlap."
        )
    start_rows = [0, *(np.flatnonzero(is_boundary) + 1)]
    for start_row, stop_row in pairwise([*start_rows, len(starts)]):
        rows = slice(start_row, stop_row)
        name, channel = names[start_row].as_py(), channels[start_row].as_py()
        yield PhoneAlignment(
            path, file_format, name, channel, starts[rows], ends[rows], phones[rows]
        )


def _parse_ctm_rows(block: RowBlock) -> pa.Table:
    block.require_field_count(5, math.inf, _CTM_FORMAT)  # a confidence field may follow
    for recording_name in block.get_column(0).unique().to_pylist():
        if message := find_id_error(recording_name):
            raise block.make_error(pc.index(block.get_column(0), recording_name).as_py(), message)
    starts = _parse_times(block, 2, _CTM_FORMAT, "start")
    durations = _parse_times(block, 3, _CTM_FORMAT, "duration")
    names, channels = block.get_column(0), block.get_column(1)
    return _build_label_table(block, names, channels, starts, starts + durations, phone_column=4)


def _parse_interval_rows(
    block: RowBlock, recording_name: str, seconds_per_unit: float, is_timit: bool
) -> pa.Table:
    block.require_field_count(3, 3 if is_timit else math.inf, _INTERVAL_FORMAT)
    starts = _parse_times(block, 0, _INTERVAL_FORMAT, "start")
    ends = _parse_times(block, 1, _INTERVAL_FORMAT, "stop")
    for row in np.flatnonzero(ends < starts)[:1]:
        raise block.make_error(
            row, f"expected `{_INTERVAL_FORMAT}`, but the end is before the start"
        )
    for row in np.flatnonzero(is_timit * (starts % 1 + ends % 1))[:1]:
        raise block.make_error(
            row, "times in this format are integer sample indexes. Give seconds as CTM."
        )
    names, channels = pa.repeat(recording_name, len(block)), pa.repeat("", len(block))
    return _build_label_table(
        block, names, channels, starts * seconds_per_unit, ends * seconds_per_unit, phone_column=2
    )


def _parse_times(block: RowBlock, column_index: int, line_format: str, field_name: str) -> Floats:
    example = "1.25" if line_format == _CTM_FORMAT else "1250"
    times = block.parse_numbers(block.get_column(column_index), line_format, field_name, example)
    for row in np.flatnonzero(times < 0)[:1]:
        raise block.make_error(row, f"the {field_name} is {times[row]:g}, but cannot be negative")
    for row in np.flatnonzero(times > _MAX_TIME)[:1]:
        raise block.make_error(
            row, f"the {field_name} is {times[row]:g}, and the limit is {_MAX_TIME:g}"
        )
    return times


def _build_label_table(
    block: RowBlock,
    names: pa.Array,
    channels: pa.Array,
    starts: Floats,
    ends: Floats,
    phone_column: int,
) -> pa.Table:
    columns = [names, channels, starts, ends, block.get_column(phone_column), block.line_numbers]
    return pa.table(columns, ["name", "channel", "start", "end", "phone", "line"])


def _encode_phones(
    table: pa.Table, source: str, diacritic_separator: str, phone_indexes: dict[str, int]
) -> Ints:
    """Return the (n_rows,) phone indexes of `table`, adding new phones to `phone_indexes`.

    Each label is truncated at `diacritic_separator`.
    """
    encoded_labels = table["phone"].combine_chunks().dictionary_encode()
    label_indexes = []
    for label in encoded_labels.dictionary.to_pylist():
        if label != "#" and (message := find_id_error(label)):  # '#' is silence in some phone sets
            line_number = table["line"][pc.index(table["phone"], label).as_py()]
            raise InputError(f"{source}, line {line_number}: {message}")
        phone = (label.partition(diacritic_separator)[0] if diacritic_separator else "") or label
        label_indexes.append(phone_indexes.setdefault(phone, len(phone_indexes)))
    phones: Ints = np.array(label_indexes)[encoded_labels.indices.to_numpy()]
    return phones
