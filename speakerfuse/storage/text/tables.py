"""The parser for all delimited text files. It is columnar: trial lists have millions of lines.

Throughout, `source` is the file name for error messages, and `line_format` names the fields of a
line, for example "id recording start end".
"""

import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from speakerfuse.arrays import Floats, Ints
from speakerfuse.errors import InputError, format_count, format_examples
from speakerfuse.storage.filesystem.streams import get_display_name, open_input, open_output

MAX_LINE_BYTES = 16_000_000  # enough for a map line with 400,000 segments
_BLOCK_CHARACTERS = 1 << 22
_SAMPLE_CHARACTERS = 1 << 16
# Excludes the zero-width joiner and non-joiner, which Persian and emoji require.
_INVISIBLE = r"\x00-\x08\x0e-\x1f\x7f-\x9f\xad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff"
_INVALID_ID_CHARACTER = re.compile(rf"[\s{_INVISIBLE}]")
_CONFUSABLE_CHARACTER = re.compile(rf"[{_INVISIBLE}\xa0\u2010-\u201e\u202f\u2212\uff01-\uff5e]")
_CHARACTER_NAMES = {"\ufeff": "a byte-order mark, as from joining files", "\x1a": "DOS's Ctrl-Z"}
_COMMENT_HINT = "A list cannot have comments."

# The column names that a header may use for each field of a line format.
_COLUMN_NAME_PATTERNS = {
    "segment": "seg(ment)?|utt(erance)?|test|rec(ording)?|file(name)?|wav|audio",
    "speaker": "speaker|spk|model|person|name",
    "recording": "rec(ording)?|file(name)?|wav",
    "path": "(file|wav|audio)?(path|file|name)?|location",
    "label": "label|speaker|handset|type|class|condition|channel|group|sex|gender",
    "session": "session",
    "seconds": "seconds|dur(ation)?|length",
    "m|f": "sex|gender",
    "channel": "channel|side",
    "start": "(start|begin)(time)?",
    "end": "(end|stop)(time)?",
    "duration": "dur(ation)?|length",
    "phone": "phone(me)?|label",
}
_COLUMN_NAME_PATTERNS["id"] = (
    f"{_COLUMN_NAME_PATTERNS['segment']}|{_COLUMN_NAME_PATTERNS['speaker']}"
)


def read_text_chunks(path: Path) -> Iterator[str]:
    with open_input(path) as stream:
        yield from decode_chunks(b"", stream, get_display_name(path))


def decode_chunks(buffered_bytes: bytes, stream: BinaryIO, source: str) -> Iterator[str]:
    """Yield the text of `buffered_bytes` and then `stream`, in chunks of complete lines.

    Chunks are a few megabytes, because a long list needs much more memory as text than parsed.
    CR and CRLF line endings are converted to LF.
    """
    first_line_number, is_last_chunk = 1, False
    while not is_last_chunk:
        content = buffered_bytes + stream.read(_BLOCK_CHARACTERS)
        is_last_chunk = len(content) < len(buffered_bytes) + _BLOCK_CHARACTERS
        if len(content) > MAX_LINE_BYTES and all(
            content.find(terminator, 0, MAX_LINE_BYTES + 1) < 0 for terminator in b"\r\n"
        ):
            raise InputError(
                f"{source}, line {first_line_number}: is longer than the limit of "
                f"{MAX_LINE_BYTES:,} bytes. A list is text with one entry per line."
            )
        if b"\r" in content:
            # A CRLF may be split across two chunks.
            trailing_cr = b"\r" * (not is_last_chunk and content.endswith(b"\r"))
            content = (
                content.removesuffix(trailing_cr).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
                + trailing_cr
            )
        end = len(content) if is_last_chunk else content.rfind(b"\n") + 1
        content, buffered_bytes = content[:end], content[end:]
        if content:
            yield decode_text(content, source, first_line_number)
            first_line_number += content.count(b"\n")


def decode_text(content: bytes, source: str, first_line_number: int = 1) -> str:
    hint = "Save it as UTF-8 text or CSV, not as UTF-16, a workbook or a compressed file."
    try:
        text = content.decode("utf-8-sig" if first_line_number == 1 else "utf-8")
    except UnicodeDecodeError as error:
        line_number = content.count(b"\n", 0, error.start) + first_line_number
        raise InputError(f"{source}, line {line_number}: not UTF-8 text. {hint}") from None
    if "\0" in text:
        raise InputError(f"{source}: contains NUL bytes, so is not UTF-8 text. {hint}")
    return text


@dataclass(frozen=True)
class RowBlock:
    """Consecutive non-blank lines of a file, each split into fields."""

    source: str
    fields: pa.ListArray
    line_numbers: Ints
    delimiter: str  # '' for white space

    def __len__(self) -> int:
        return len(self.line_numbers)

    def get_row(self, row_index: int) -> list[str]:
        return list(self.fields[row_index].as_py())

    def get_column(self, column_index: int) -> pa.StringArray:
        """Return the field at `column_index` of each row, or '' where the row is shorter."""
        offsets = self.fields.offsets.to_numpy()
        field_indexes = offsets[:-1] + column_index
        is_missing = field_indexes >= offsets[1:]
        return self.fields.values.take(pa.array(field_indexes, mask=is_missing)).fill_null("")

    def parse_numbers(
        self, column: pa.StringArray, line_format: str, field_name: str, example: str
    ) -> Floats:
        """Return `column` as finite float64 values. The other arguments are for error messages."""
        column = self.replace_decimal_commas(column)
        try:
            values: Floats = column.cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            is_numeric = pc.match_substring_regex(
                column, r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
            )
            row = pc.index(is_numeric, False).as_py()
            raise self.make_error(
                row,
                f"expected `{line_format}` with a {field_name} such as {example}, "
                f"but found '{column[row].as_py()[:80]}' as the {field_name}"
                + format_number_hint(column[row].as_py()),
            ) from None
        if len(invalid_rows := np.flatnonzero(~np.isfinite(values))):
            row = int(invalid_rows[0])
            raise self.make_error(
                row, f"the {field_name} is {column[row]}, but must be a finite number"
            )
        return values

    def replace_decimal_commas(self, column: pa.StringArray) -> pa.StringArray:
        """Replace decimal commas with points if the delimiter is ';', as spreadsheets write it."""
        if self.delimiter != ";":
            return column
        comma_row, point_row = (
            pc.index(pc.match_substring(column, character), True).as_py() for character in ",."
        )
        if min(comma_row, point_row) >= 0:
            ambiguous_values = dict.fromkeys(
                column[row].as_py()[:80] for row in sorted((comma_row, point_row))
            )
            raise self.make_error(
                max(comma_row, point_row),
                "either the comma or the point could mark decimals in "
                f"{format_examples(ambiguous_values)}. "
                "Use one of them, and no thousands separators.",
            )
        return pc.replace_substring(column, ",", ".") if comma_row >= 0 else column

    def drop_first_row(self) -> RowBlock:
        return replace(self, fields=self.fields[1:], line_numbers=self.line_numbers[1:])

    def drop_header(self, line_format: str) -> RowBlock:
        """Return a file's first block without its header row, if it has one.

        A header must name the fields of `line_format` in order; any other raises InputError.
        """
        column_names = [re.sub(r"[ _-]", "", cell.lower()) for cell in self.get_row(0)[:9]]

        def is_column_name(name: str, field_names: Iterable[str]) -> bool:
            pattern = "|".join(_COLUMN_NAME_PATTERNS.get(field, field) for field in field_names)
            return bool(name and re.fullmatch(rf"({pattern}|)(s|ids?)?", name))

        if len(set(column_names)) < max(len(column_names), 2):
            return self
        expected_fields = line_format.removesuffix("...").split()
        matches = map(
            is_column_name, column_names, ([field] for field in expected_fields), strict=False
        )
        is_expected_header = len(column_names) >= len(expected_fields) and all(matches)
        if is_expected_header and "id" not in column_names[1:]:
            return self.drop_first_row()
        if is_column_name(column_names[0], _COLUMN_NAME_PATTERNS) and all(
            is_column_name(name.removesuffix(str(index)), _COLUMN_NAME_PATTERNS)
            for index, name in enumerate(column_names)
        ):
            raise self.make_error(
                0,
                f"looks like a header, but not `{line_format}`. Put the columns in that order and "
                "delete it, or move the line down if it is an entry.",
            )
        return self

    def make_error(self, row_index: int, message: str) -> InputError:
        """Return an InputError with the row's file and line number, and any applicable hint."""
        fields = self.fields[row_index].values[:100].to_pylist()
        is_comment = "".join(fields).startswith("#")
        hint = _COMMENT_HINT if is_comment else format_character_hint(" ".join(fields))
        if hint and hint not in message:
            message = f"{message.removesuffix('.')}. {hint}"
        return InputError(f"{self.source}, line {self.line_numbers[row_index]}: {message}")

    def require_field_count(self, min_fields: int, max_fields: float, line_format: str) -> None:
        field_counts = np.diff(self.fields.offsets.to_numpy())
        invalid_rows = np.flatnonzero((field_counts < min_fields) | (field_counts > max_fields))
        if len(invalid_rows):
            row = int(invalid_rows[0])
            message = (
                f"expected `{line_format}`, but found {format_count(field_counts[row], 'field')}: "
                f"'{' '.join(self.get_row(row))[:80]}'"
            )
            if self.line_numbers[row] == 1 and field_counts[0] != field_counts[-1]:
                message += ". If it is a title, delete it."
            raise self.make_error(row, message)


def split_blocks(
    chunks: Iterable[str],
    source: str,
    min_fields: int,
    greedy_last_field: bool = False,
    delimiter: str | None = None,
) -> Iterator[RowBlock]:
    """Split `chunks` of complete lines into fields, at white space, tabs, commas or semicolons.

    If `delimiter` is None, it is detected as the one that gives at least `min_fields` fields. With
    `greedy_last_field`, the last of `min_fields` fields extends to the end of the line.
    """
    first_line_number, n_rows = 1, 0
    for text in chunks:
        # Excel declares the delimiter in a first line such as `sep=;`.
        if first_line_number == 1 and (match := re.match(r'"?sep=([,;\t|])"?[,;\t]*\n', text)):
            delimiter, text = match[1], text[match.end() - 1 :]
        delimiter = _detect_delimiter(text, min_fields) if delimiter is None else delimiter
        lines = pc.split_pattern(pa.array([text]), "\n").values[
            : -1 if text.endswith("\n") else None
        ]
        # With tab delimiters, leading white space may be an empty first field.
        lines = (pc.utf8_rtrim_whitespace if delimiter == "\t" else pc.utf8_trim_whitespace)(lines)
        is_blank = pc.equal(pc.utf8_trim(lines, delimiter + " ") if delimiter else lines, "")
        line_indexes = np.flatnonzero(~is_blank.to_numpy(zero_copy_only=False))
        line_numbers = line_indexes + first_line_number
        first_line_number += len(lines)
        if len(line_indexes):
            lines = lines.take(line_indexes) if len(line_indexes) < len(lines) else lines
            n_rows += len(line_indexes)
            if delimiter:
                fields = _split_delimited_lines(lines, delimiter, source, line_numbers)
            else:
                split_lines = (
                    pc.ascii_split_whitespace if text.isascii() else pc.utf8_split_whitespace
                )
                fields = split_lines(
                    lines, max_splits=min_fields - 1 if greedy_last_field else None
                )
            yield RowBlock(source, fields, line_numbers, delimiter)
    if not n_rows:
        raise InputError(f"{source}: empty")


def _detect_delimiter(text: str, min_fields: int) -> str:
    """Return the delimiter that splits most of the first 20 lines into `min_fields` or more.

    Ties resolve to white space (''), because ids may contain commas.
    """
    lines = [line for line in text[:_SAMPLE_CHARACTERS].split("\n") if line.strip()][:20]

    def can_split_line(line: str, delimiter: str) -> bool:
        has_quoted_fields = line.startswith('"') and '" "' in line  # R's write.table format
        if delimiter == " ":
            return has_quoted_fields
        if delimiter:
            return line.count(delimiter) >= min_fields - 1
        fields = line.split()
        if has_quoted_fields or (line.startswith('"') and '"\t' in line):
            return False
        if len(fields) == 1:
            return min_fields == 1
        return len(fields) >= min_fields and not {fields[0][-1], fields[1][0]} & {",", ";"}

    return max(
        ["", "\t", ";", ",", " "],
        key=lambda candidate: sum(can_split_line(line, candidate) for line in lines),
    )


def _split_delimited_lines(
    lines: pa.StringArray, delimiter: str, source: str, line_numbers: Ints
) -> pa.ListArray:
    if not pc.any(pc.match_substring(lines, '"')).as_py():  # only quoted fields need csv.reader
        cells = pc.split_pattern(pc.utf8_rtrim(lines, delimiter + " "), delimiter)
        return pa.ListArray.from_arrays(cells.offsets, pc.utf8_trim_whitespace(cells.values))
    rows: list[list[str]] = []
    reader = csv.reader(lines.to_pylist(), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            row = [cell.strip() for cell in cells]
            while row and not row[-1]:
                row.pop()
            if reader.line_num > len(rows) + 1:
                raise csv.Error("a quotation mark is not closed")
            rows.append(row)
    except csv.Error as error:
        raise InputError(f"{source}, line {line_numbers[len(rows)]}: {error}") from None
    return pa.array(rows, pa.list_(pa.string()))


def read_rows(
    path: Path,
    line_format: str,
    min_fields: int,
    max_fields: float,
    greedy_last_field: bool = False,
) -> Iterator[tuple[str, list[str]]]:
    chunks, source = read_text_chunks(path), get_display_name(path)
    return parse_rows(chunks, source, line_format, min_fields, max_fields, greedy_last_field)


def parse_rows(
    chunks: Iterable[str],
    source: str,
    line_format: str,
    min_fields: int,
    max_fields: float,
    greedy_last_field: bool = False,
) -> Iterator[tuple[str, list[str]]]:
    """Yield ("source, line N", fields) for each line. The first field must be a unique id."""
    line_number_by_id: dict[str, int] = {}
    time_columns = [
        index
        for index, field_name in enumerate(line_format.split())
        if field_name in ("start", "end", "seconds")
    ]
    n_id_fields = min_fields - 1 if greedy_last_field else min(time_columns, default=None)
    blocks = split_blocks(chunks, source, min_fields, greedy_last_field)
    for block_index, block in enumerate(blocks):
        block = block if block_index else block.drop_header(line_format)
        block.require_field_count(min_fields, max_fields, line_format)
        rows = block.fields.to_pylist()
        for column_index in time_columns:
            times = block.replace_decimal_commas(block.get_column(column_index)).to_pylist()
            for fields, time in zip(rows, times, strict=True):
                fields[column_index] = time
        numbered_rows = zip(block.line_numbers.tolist(), rows, strict=True)
        for row_index, (line_number, fields) in enumerate(numbered_rows):
            for field in fields[:n_id_fields]:
                if message := find_id_error(field):
                    raise block.make_error(row_index, message)
            first_line_number = line_number_by_id.setdefault(fields[0], line_number)
            if first_line_number != line_number:
                raise block.make_error(
                    row_index, f"'{fields[0]}' is repeated from line {first_line_number}. Keep one."
                )
            yield f"{source}, line {line_number}", fields
    if not line_number_by_id:
        raise InputError(f"{source}: has a header, but no entries")


def find_id_error(field: str) -> str | None:
    """Return an error message if `field` is not a valid id, otherwise None.

    Spreadsheet cells can contain white space or invisible characters, which break joins by id.
    """
    if field.isprintable() and " " not in field and field not in ("", "#"):
        return None
    if field in ("", "#"):
        return f"'#' is not an id. {_COMMENT_HINT}" if field else "a field is empty"
    if not (match := _INVALID_ID_CHARACTER.search(field)):
        return None
    if match[0].isspace():
        return f"'{field[:80]}' has white space in it. Write _ instead."
    return f"{field[:80]!r} has an invisible character in it. {format_character_hint(match[0])}"


def sanitise_id(file_name: str) -> str:
    """Return `file_name` with `_` for each character that is invalid in an id."""
    return "_" if file_name == "#" else _INVALID_ID_CHARACTER.sub("_", file_name)


def format_character_hint(line: str) -> str:
    """Return a hint that names the first invisible or confusable character in `line`, or ''."""
    if not (match := _CONFUSABLE_CHARACTER.search(line)):
        return ""
    character = match[0]
    name = _CHARACTER_NAMES.get(character)
    name = name or unicodedata.name(character, "a control character").lower()
    return f"The line contains U+{ord(character):04X} ({name}): replace or delete that character."


def format_number_hint(text: str) -> str:
    """Return a suffix for the error message about the invalid number `text`, or ''."""
    if "," in text:
        return ". Write a decimal point, and no thousands separators."
    return f". {hint}" if (hint := format_character_hint(text)) else ""


def write_rows(path: Path, rows: Iterable[Iterable[object]]) -> None:
    with open_output(path) as stream:
        stream.writelines((" ".join(map(str, row)) + "\n").encode() for row in rows)
