"""Text files that map each id to its segments, label, duration or sex."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from speakerfuse.errors import InputError
from speakerfuse.storage.filesystem.streams import get_display_name
from speakerfuse.storage.text.tables import (
    format_number_hint,
    parse_rows,
    read_rows,
    read_text_chunks,
)
from speakerfuse.trials import Durations, Labels, SegmentGroups, SessionMaps

_SEXES = {"m": "m", "male": "m", "f": "f", "female": "f"}


def read_map(path: Path) -> SegmentGroups:
    return parse_map(read_text_chunks(path), get_display_name(path))


def parse_map(chunks: Iterable[str], source: str) -> SegmentGroups:
    groups = {}
    rows = parse_rows(chunks, source, "id segment...", 2, math.inf)
    for source_line, (group_id, *segment_ids) in rows:
        segment_id, count = Counter(segment_ids).most_common(1)[0]
        if count > 1:
            raise InputError(
                f"{source_line}: '{segment_id}' is repeated within the line. Keep one."
            )
        groups[group_id] = sorted(segment_ids)  # makes rounding independent of the input order
    return groups


def read_sessions(
    shared_path: Path | None, models_path: Path | None, segments_path: Path | None
) -> SessionMaps:
    """Read the session maps of both trial columns. A column's map overrides the shared map."""
    shared_map, *column_maps = (
        read_map(path) if path else {} for path in (shared_path, models_path, segments_path)
    )
    return SessionMaps(*(shared_map | column_map for column_map in column_maps))


def read_labels(path: Path, line_format: str = "id label") -> dict[str, str]:
    return {entry_id: label for _, (entry_id, label) in read_rows(path, line_format, 2, 2)}


def read_label_file(path: Path, line_format: str = "id label") -> Labels:
    return Labels(read_labels(path, line_format), get_display_name(path))


def read_durations(path: Path) -> Durations:
    durations = {}
    for source_line, (entry_id, text) in read_rows(path, "id seconds", 2, 2):
        # Reject 1,234: its comma could be a decimal mark or a thousands separator.
        is_number = re.fullmatch(r"(?![1-9]\d?\d?,\d{3}$)(\d*[.,])?\d+([eE][-+]?\d+)?", text)
        if not (is_number and 0 < (seconds := float(text.replace(",", "."))) < math.inf):
            raise InputError(
                f"{source_line}: expected seconds above 0, such as 2.5, but found '{text}'"
                + format_number_hint(text)
            )
        durations[entry_id] = seconds
    return Durations(durations, get_display_name(path))


def read_sexes(path: Path) -> dict[str, str]:
    sexes = {}
    for source_line, (speaker, sex) in read_rows(path, "speaker m|f", 2, 2):
        if sex.lower() not in _SEXES:
            raise InputError(
                f"{source_line}: expected m or f, but found '{sex}'. "
                "Omit a speaker who has neither."
            )
        sexes[speaker] = _SEXES[sex.lower()]
    return sexes
