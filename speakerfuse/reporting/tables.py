"""Text tables: aligned columns and tab-separated values."""

import csv
import io
import sys
from collections.abc import Iterable, Sequence
from itertools import chain


class FullPrecisionFloat(float):
    """A float that `format_tsv` does not round to six decimals."""


def to_rows(
    records: Sequence[dict[str, object]], leading_columns: Iterable[str] = ()
) -> list[Sequence[object]]:
    """Return a header row and one row per record. A missing value gives an empty cell."""
    columns = list(dict.fromkeys(chain(leading_columns, *records)))
    return [columns, *([record.get(column, "") for column in columns] for record in records)]


def print_tsv(rows: Iterable[Iterable[object]]) -> None:
    sys.stdout.write(format_tsv(rows))


def format_tsv(rows: Iterable[Iterable[object]]) -> str:
    writer = csv.writer(text := io.StringIO(), delimiter="\t", lineterminator="\n")
    writer.writerows(map(_format_tsv_cell, row) for row in rows)
    return text.getvalue()


def _format_tsv_cell(value: object) -> object:
    if isinstance(value, str) and value.startswith(tuple("=+-@")):
        return f"'{value}"  # a spreadsheet would evaluate it as a formula
    if isinstance(value, float) and not isinstance(value, FullPrecisionFloat):
        return f"{value:.6f}"
    return value


def print_matrix(corner_label: str, names: list[str], matrix: Iterable[Iterable[object]]) -> None:
    print_tsv(
        [[corner_label, *names], *([name, *row] for name, row in zip(names, matrix, strict=True))]
    )


def format_aligned(table: Sequence[Sequence[str]], n_left_aligned: int = 1) -> str:
    """Return `table` as text, with the columns after the first `n_left_aligned` right-aligned."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = []
    for cells in table:
        left_cells = map(str.ljust, cells[:n_left_aligned], widths[:n_left_aligned], strict=True)
        right_cells = map(str.rjust, cells[n_left_aligned:], widths[n_left_aligned:], strict=True)
        lines.append("  ".join([*left_cells, *right_cells]))
    return "\n".join(lines)
