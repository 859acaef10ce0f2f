"""Detection of a text list's type and column layout from its first rows."""

import re
from collections import Counter
from dataclasses import dataclass

from speakerfuse.errors import InputError
from speakerfuse.settings import ColumnOrder, ListType

TARGET_LABELS = ("target", "tgt", "tar", "true", "1", "+1")
NONTARGET_LABELS = ("nontarget", "non-target", "non_target", "imp", "impostor", "false", "0", "-1")
_LABELS = TARGET_LABELS + NONTARGET_LABELS
_MODEL_HEADER = re.compile(r"(model|enroll?(ment)?)[ _-]?(id)?")
_SEGMENT_HEADER = re.compile(r"(segment|test)[ _-]?(id)?")
# Fallbacks for the two patterns above, because these may also name a key's condition columns.
_SPEAKER_HEADER = re.compile(r"(speaker|spk)[ _-]?(id)?")
_FILE_HEADER = re.compile(r"(seg|utt|utterance|recording|file)[ _-]?(id|name)?")
_SCORE_HEADER = re.compile(r"scores?|llr")
_LABEL_HEADER = re.compile(r"label|key|target[ _-]?type|is[ _-]?target")
_NUMBER_LIKE = re.compile(r"[-+]?([\d.,]+(e[-+]?\d+)?|nan|inf)")
_DECIMAL_FRACTION = re.compile(r"[-+]?\d*[.,]\d+(e[-+]?\d+)?")

_ORDER_HINT = "Add a header such as `score model segment`, or give `convert --value first|last`."

Rows = list[list[str]]


@dataclass(frozen=True)
class ColumnLayout:
    columns: list[int]  # the indexes of the model, segment and value columns
    column_names: list[str]  # empty without a header
    max_fields: int


def detect_layout(
    rows: Rows, list_type: ListType, column_order: ColumnOrder | None
) -> ColumnLayout:
    """Return the layout from the header, or else from `column_order` or the values in `rows`."""
    first_row = rows[0]
    if columns := find_header_columns(first_row, list_type):
        candidates = _find_value_column_names(first_row, columns, list_type)
        if list_type != "trials" and len(candidates) > 1:
            value_name = "score" if list_type == "scores" else "label"
            raise InputError(
                f"its {value_name}s could be in any of {', '.join(candidates)}. "
                f"Name only one column `{value_name}`."
            )
        return ColumnLayout(columns, first_row, len(first_row))
    if (column_order or _detect_column_order(rows, list_type)) == "first":
        return ColumnLayout([1, 2, 0], [], 3)
    # A key may have condition columns. In other lists, extra fields indicate a space in an id.
    is_key = list_type != "scores" and len(first_row) > 3 and first_row[2].lower() in _LABELS
    return ColumnLayout([0, 1, 2], [], len(first_row) if is_key else 3)


def find_invalid_value_row(rows: Rows, layout: ColumnLayout) -> int:
    """Return the index of the first row whose value is neither a label nor a score, or -1."""
    value_column = layout.columns[2]
    row_types = (
        _classify_cells([cell.lower() for cell in row[value_column : value_column + 1]])
        for row in rows
    )
    return next((index for index, row_type in enumerate(row_types) if not row_type), -1)


def _find_value_column_names(
    column_names: list[str], columns: list[int], list_type: ListType
) -> list[str]:
    """Return the names of the columns that could contain the scores or labels."""
    non_id_names = [name for index, name in enumerate(column_names) if index not in columns[:2]]
    pattern = _SCORE_HEADER if list_type == "scores" else _LABEL_HEADER
    return [name for name in non_id_names if pattern.fullmatch(name.lower())] or non_id_names


def detect_list_type(rows: Rows, column_order: ColumnOrder | None = None) -> ListType | None:
    """Return the list type of `rows`, or None for a map."""
    if find_header_columns(rows[0], "trials"):
        column_names = [name.lower() for name in rows[0]]
        if any(map(_SCORE_HEADER.fullmatch, column_names)):
            return "scores"
        if any(map(_LABEL_HEADER.fullmatch, column_names)):
            return "key"
        return _classify_columns(rows[1:] or rows, slice(2, 3)) or "trials"
    list_type = _classify_columns(rows, slice(2, None))
    if (
        not column_order
        and list_type == "scores"
        and _classify_first_column(rows) == "key"
        and _has_integer_last_column(rows)
    ):
        raise InputError("its first column could be labels, or its last scores. " + _ORDER_HINT)
    if column_order == "first" or (not list_type and all(len(row) == 3 for row in rows)):
        return _classify_columns(rows, slice(1)) if column_order else _classify_first_column(rows)
    return list_type


def find_header_columns(first_row: list[str], list_type: ListType) -> list[int]:
    """Return the model, segment and value column indexes, or [] if `first_row` is not a header."""
    column_names = [name.lower() for name in first_row]

    def find_column(*patterns: re.Pattern[str]) -> int | None:
        matching_indexes = (
            index
            for pattern in patterns
            for index, name in enumerate(column_names)
            if pattern.fullmatch(name)
        )
        return next(matching_indexes, None)

    model_column = find_column(_MODEL_HEADER, _SPEAKER_HEADER)
    segment_column = find_column(_SEGMENT_HEADER, _FILE_HEADER)
    score_column, label_column = find_column(_SCORE_HEADER), find_column(_LABEL_HEADER)
    candidates = (
        (label_column, score_column) if list_type == "key" else (score_column, label_column)
    )
    value_column = next((index for index in candidates if index is not None), None)
    if any(_NUMBER_LIKE.fullmatch(name) for name in column_names):
        return []
    if model_column is None or segment_column is None:
        if len(column_names) == 3 and value_column == 0 and column_names[2] not in _LABELS:
            return [1, 2, 0]
        return [0, 1, 2] if len(column_names) == 3 and 2 in candidates else []
    # `enrol test` and `model test target` could be trials between files with those names.
    row_type = _classify_columns([column_names], slice(2, None))
    has_fallback_name = find_column(_MODEL_HEADER) is None or find_column(_SEGMENT_HEADER) is None
    if value_column is None and (
        row_type
        if column_names[segment_column] == "test"
        else has_fallback_name and row_type == "key"
    ):
        return []
    id_columns = [model_column, segment_column]
    remaining_columns = [index for index in range(len(column_names) + 1) if index not in id_columns]
    return [*id_columns, remaining_columns[0] if value_column is None else value_column]


def _detect_column_order(rows: Rows, list_type: ListType) -> ColumnOrder:
    """Return the value column's position: "last" whenever that is valid for `list_type`."""
    if len(rows[0]) != 3:
        return "last"
    first_type, last_type = _classify_first_column(rows), _classify_columns(rows, slice(2, 3))
    if list_type == "key":
        is_label_first = first_type == "key" and last_type != "key" and not _has_fractions(rows, 2)
        return "first" if is_label_first else "last"
    if (
        list_type == "scores"
        and not (first_type or last_type)
        and _classify_columns(rows, slice(1))
    ):
        raise InputError(
            f"has '{rows[0][2]}' last, which is not a score. "
            f"The scores may be in the first column. {_ORDER_HINT}"
        )
    if not (first_type and last_type):
        return "first" if first_type else "last"
    if _has_fractions(rows, 0) and _has_integer_last_column(rows):
        raise InputError(f"either its first or its last column could be the scores. {_ORDER_HINT}")
    return "last"


def _has_integer_last_column(rows: Rows) -> bool:
    return all(len(row) == 3 and row[2].isdecimal() for row in rows)


def _classify_first_column(rows: Rows) -> ListType | None:
    """Classify column 0, treating integers other than 0 and 1 as model ids, not scores."""
    list_type = _classify_columns(rows, slice(1))
    return list_type if list_type == "key" or _has_fractions(rows, 0) else None


def _has_fractions(rows: Rows, column_index: int) -> bool:
    cells = (cell for row in rows for cell in row[column_index : column_index + 1])
    return any(map(_DECIMAL_FRACTION.fullmatch, cells))


def _classify_columns(rows: Rows, columns: slice) -> ListType | None:
    """Return the list type that `columns` indicate in the majority of `rows`.

    Scores can also be 0 or 1, so numeric columns with any other number are scores.
    """
    type_counts = Counter(_classify_cells([cell.lower() for cell in row[columns]]) for row in rows)
    list_type = type_counts.most_common(1)[0][0]
    is_numeric = all(_NUMBER_LIKE.fullmatch(cell) for row in rows for cell in row[columns])
    return "scores" if list_type == "key" and is_numeric and type_counts["scores"] else list_type


def _classify_cells(cells: list[str]) -> ListType | None:
    if any(cell in _LABELS for cell in cells):
        return "key"
    if any(map(_NUMBER_LIKE.fullmatch, cells)):
        return "scores"
    return None if cells else "trials"
