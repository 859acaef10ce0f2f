"""The CTM writer: one `recording channel start duration token` per line, in seconds."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from speakerfuse.storage.text.tables import write_rows


class CtmToken(NamedTuple):
    recording: str
    start: float
    end: float
    name: str
    channel: int = 1


def write_ctm(path: Path, tokens: Iterable[CtmToken]) -> None:
    write_rows(path, map(_format_fields, tokens))


def _format_fields(token: CtmToken) -> tuple[object, ...]:
    # Round before subtracting, so that a token ends exactly where the next one starts.
    start, end = round(token.start, 4), round(token.end, 4)
    return token.recording, token.channel, f"{start:.4f}", f"{end - start:.4f}", token.name
