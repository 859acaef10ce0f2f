"""The options that select a channel and a time range of each AUDIO argument."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from speakerfuse.recognition import Audio

type TimeRange = tuple[float, float | None]

_TIME_PATTERN = r"(?:\d{1,9}:){0,2}\d{1,9}(?:\.\d{1,9})?"


def add_excerpt_options[Command: Callable[..., None]](command: Command) -> Command:
    command = click.option(
        "--range",
        "time_ranges",
        multiple=True,
        callback=lambda _context, _option, texts: tuple(map(_parse_time_range, texts)),
        metavar="START-END",
        help="The time range to use, such as 10-40, 1:30- or all. Give one for each AUDIO.",
    )(command)
    return click.option(
        "--channel",
        "channels",
        type=click.IntRange(1),
        multiple=True,
        metavar="N",
        help="The channel to read, from 1, of the files that have several. Or one for each AUDIO.",
    )(command)


def select_excerpts(
    paths: Sequence[Path], channels: Sequence[int], time_ranges: Sequence[TimeRange]
) -> tuple[list[Audio], int | None]:
    """Return the selected part of each of `paths`, and the channel of all other audio."""
    if len(channels) not in (0, 1, len(paths)):
        raise click.UsageError("Give --channel once, or once for each AUDIO, in order.")
    if len(time_ranges) not in (0, len(paths)):
        raise click.UsageError("Give --range once for each AUDIO, in order. `all` is a whole file.")

    from speakerfuse.recognition import Excerpt

    own_channels = channels if len(channels) > 1 else [None] * len(paths)
    excerpts = zip(paths, time_ranges or [(0, None)] * len(paths), own_channels, strict=True)
    default_channel = channels[0] if len(channels) == 1 else None
    return [Excerpt(path, *times, channel) for path, times, channel in excerpts], default_channel


def _parse_time_range(text: str) -> TimeRange:
    if text == "all":
        return 0, None
    if match := re.fullmatch(f"({_TIME_PATTERN})?-({_TIME_PATTERN})?", text):
        start, end = _parse_seconds(match[1] or "0"), match[2] and _parse_seconds(match[2])
        if not isinstance(end, float) or start < end:
            return start, float(end) if end else None
    raise click.BadParameter(
        f"expected a start and a later end, such as 10-40.5, 1:30- or all, but found '{text}'"
    )


def _parse_seconds(text: str) -> float:
    return sum(float(field) * 60.0**power for power, field in enumerate(reversed(text.split(":"))))
