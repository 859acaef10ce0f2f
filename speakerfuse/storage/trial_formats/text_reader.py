"""The text parser for trial lists, keys and scores."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, BinaryIO, Literal

import numpy as np
import pyarrow as pa

from speakerfuse.arrays import Bools, Ints
from speakerfuse.errors import InputError, add_error_context
from speakerfuse.settings import ColumnOrder, ListType
from speakerfuse.storage.archives.reader import compute_digest
from speakerfuse.storage.text.maps import parse_map
from speakerfuse.storage.text.tables import RowBlock, decode_chunks, find_id_error, split_blocks
from speakerfuse.storage.trial_formats.layout import (
    NONTARGET_LABELS,
    TARGET_LABELS,
    ColumnLayout,
    detect_layout,
    detect_list_type,
    find_header_columns,
    find_invalid_value_row,
)
from speakerfuse.trials import CategoricalColumn, Key, Scores, SegmentGroups, TrialList, Trials

_VALUE_FORMATS = {"trials": "[target|nontarget]", "key": "target|nontarget", "scores": "score"}
_SAMPLE_ROWS = 200


def parse_trial_list(
    buffered_bytes: bytes,
    stream: BinaryIO,
    source: str,
    list_type: ListType | None,
    column_order: ColumnOrder | None,
    extra_columns: Sequence[str],
    binary_list_type: Literal["key", "scores", "reject"],
) -> TrialList | SegmentGroups:
    """Parse the text in `buffered_bytes` and then `stream`, keeping a key's `extra_columns`.

    If `list_type` is None it is detected, and `binary_list_type` applies to a list whose values are
    all 0 or 1 ("reject" raises InputError). A map is accepted only if it is "key".
    """
    remaining_chunks = decode_chunks(buffered_bytes, stream, source)
    chunks = chain([first_chunk := next(remaining_chunks, "")], remaining_chunks)
    # After a tab-separated header, as in NIST's files, a field may be empty or contain spaces.
    tab_fields = first_chunk[:4096].partition("\n")[0].split("\t")
    needs_tabs = len(tab_fields) > 3 or any(field.split() != [field] for field in tab_fields)
    delimiter = "\t" if needs_tabs and find_header_columns(tab_fields, "trials") else None
    if not list_type:
        rows = _get_sample_rows(next(split_blocks([first_chunk], source, 2, delimiter=delimiter)))
        with add_error_context(source):
            list_type = detect_list_type(rows, column_order)
        if not list_type and binary_list_type == "key":
            return parse_map(chunks, source)
        if (
            list_type == "key"
            and column_order != "first"
            and all(row[2:] in (["0"], ["1"], ["-1"], ["+1"]) for row in rows)
        ):
            if binary_list_type == "reject":
                raise InputError(
                    f"{source}: its 0s and 1s could be labels or scores. Specify --kind."
                )
            list_type = binary_list_type
        list_type = list_type or "scores"
    n_required_columns = 2 if list_type == "trials" else 3
    blocks = split_blocks(chunks, source, n_required_columns, delimiter=delimiter)
    first_block = next(blocks)
    sample_rows = _get_sample_rows(first_block)
    with add_error_context(source):
        layout = detect_layout(sample_rows, list_type, column_order)
        extra_indexes = {name: _find_column_index(name, layout) for name in extra_columns}
    model_column, segment_column, value_column = layout.columns
    value_format = _VALUE_FORMATS[list_type]
    line_format = (
        f"model segment {value_format}" if value_column else f"{value_format} model segment"
    )
    min_fields = max(layout.columns[:n_required_columns]) + 1
    if first_block.delimiter in ("", " ") and (layout.column_names or layout.max_fields > 3):
        # A missing field would silently shift the later columns.
        min_fields = max(min_fields, layout.max_fields)

    if (
        list_type == "trials"
        and not layout.column_names
        and (invalid_row := find_invalid_value_row(sample_rows, layout)) >= 0
    ):
        line = " ".join(first_block.get_row(invalid_row))
        raise first_block.make_error(
            invalid_row,
            f"expected `{line_format}`, but found '{line[:80]}'. Delete any title or "
            "row numbers, write _ for a space in an id, or name the columns in a header.",
        )

    encoders = {
        index: _CategoricalEncoder()
        for index in (model_column, segment_column, *extra_indexes.values())
    }
    value_blocks: list[Any] = []
    line_number_blocks = []
    if layout.column_names:
        first_block = first_block.drop_first_row()
    for block in chain([first_block], blocks):
        block.require_field_count(min_fields, layout.max_fields, line_format)
        for index, encoder in encoders.items():
            encoder.add_values(block.get_column(index))
        line_number_blocks.append(block.line_numbers.astype(np.int32))
        if list_type == "scores":
            value_blocks.append(
                block.parse_numbers(block.get_column(value_column), line_format, "score", "-1.25")
            )
        elif list_type == "key":
            value_blocks.append(_parse_labels(block, block.get_column(value_column)))
    if not len(line_numbers := np.concatenate(line_number_blocks)):
        raise InputError(f"{source}: has a header, but no trials")
    columns = {index: encoder.build_column() for index, encoder in encoders.items()}
    trials = _build_trials(
        columns[model_column], columns[segment_column], source, line_numbers, layout
    )
    if list_type == "scores":
        scores = np.concatenate(value_blocks)
        fingerprint = compute_digest(
            trials.models, trials.segments, trials.model_index, trials.segment_index, scores
        )
        return Scores(trials, scores, source, fingerprint=fingerprint)
    if list_type == "trials":
        return trials
    conditions = {name: columns[index] for name, index in extra_indexes.items()}
    return Key(trials, np.concatenate(value_blocks), source, conditions, layout.max_fields > 3)


def _get_sample_rows(block: RowBlock) -> list[list[str]]:
    return list(block.fields[:_SAMPLE_ROWS].to_pylist())


def _find_column_index(name: str, layout: ColumnLayout) -> int:
    """Return the index of the column `name`, which is a header name or a 1-based number."""
    column_names = [column_name.lower() for column_name in layout.column_names]
    if name.lower() in column_names:
        return column_names.index(name.lower())
    is_number = name.isascii() and name.isdecimal() and len(name) < 9
    if is_number and 1 <= int(name) <= layout.max_fields:
        return int(name) - 1
    valid_names = ", ".join(layout.column_names) or f"1 to {layout.max_fields}, without a header"
    raise InputError(f"has no column '{name}'. Its columns are {valid_names}.")


class _CategoricalEncoder:
    """An incremental dictionary encoder, which avoids keeping every row's string in memory."""

    def __init__(self) -> None:
        self._dictionary = pa.array([], pa.string())
        self._pending_values: list[pa.StringArray] = []
        self._index_blocks: list[Ints] = []

    def add_values(self, values: pa.StringArray) -> None:
        self._pending_values.append(values)
        # Each encoding rehashes the dictionary, so values are batched to amortise that cost.
        if sum(map(len, self._pending_values)) > 8 * len(self._dictionary):
            self._encode_pending_values()

    def build_column(self) -> CategoricalColumn:
        self._encode_pending_values()
        indexes, self._index_blocks = np.concatenate(self._index_blocks), []
        return CategoricalColumn(self._dictionary.to_pylist(), indexes)

    def _encode_pending_values(self) -> None:
        values = pa.concat_arrays([self._dictionary, *self._pending_values])
        encoded_values = values.dictionary_encode()
        self._index_blocks.append(encoded_values.indices.to_numpy()[len(self._dictionary) :].copy())
        self._dictionary, self._pending_values = encoded_values.dictionary, []


def _build_trials(
    models: CategoricalColumn,
    segments: CategoricalColumn,
    source: str,
    line_numbers: Ints,
    layout: ColumnLayout,
) -> Trials:
    """Return the trials, rejecting invalid ids, a repeated header and duplicate trials."""
    for column in (models, segments):
        for value_index, field in enumerate(column.values):
            if message := find_id_error(field):
                line_number = line_numbers[np.argmax(column.index == value_index)]
                raise InputError(f"{source}, line {line_number}: {message}")
    if layout.column_names:
        model_header, segment_header = (layout.column_names[index] for index in layout.columns[:2])
        if model_header in models.values and segment_header in segments.values:
            is_header = models.index == models.values.index(model_header)
            is_header &= segments.index == segments.values.index(segment_header)
            for line_number in line_numbers[is_header][:1]:
                raise InputError(
                    f"{source}, line {line_number}: repeats the header. Delete the line."
                )
    trials = Trials(models.values, segments.values, models.index, segments.index)
    if duplicate_rows := trials.find_duplicate_rows():
        first_row, second_row = duplicate_rows
        hint = "Keep one."
        if "side" in map(str.lower, layout.column_names):
            hint = "If their sides differ, add the side to the segment's id."
        raise InputError(
            f"{source}, line {line_numbers[second_row]}: "
            f"the trial '{next(trials.format_pairs(np.array(duplicate_rows)))}' "
            f"is repeated from line {line_numbers[first_row]}. {hint}"
        )
    return trials


def _parse_labels(block: RowBlock, column: pa.StringArray) -> Bools:
    """Return the (n_rows,) target mask for the labels in `column`."""
    encoded_column = column.dictionary_encode()
    label_indexes = encoded_column.indices.to_numpy()
    labels = [label.lower() for label in encoded_column.dictionary.to_pylist()]
    for label_index, label in enumerate(labels):
        if label not in TARGET_LABELS + NONTARGET_LABELS:
            row = int(np.argmax(label_indexes == label_index))
            raise block.make_error(
                row, f"expected target or nontarget as the label, but found '{column[row]}'"
            )
    is_target: Bools = np.array([label in TARGET_LABELS for label in labels], bool)[label_indexes]
    return is_target
