"""The style that all plots share, and their rendering to files."""

import io
import logging
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend

from speakerfuse.storage.filesystem.atomic import write_bytes_atomically

log = logging.getLogger(__name__)

# The Okabe-Ito palette is colour-blind safe; line styles distinguish curves in greyscale.
COLOURS = ["#0072B2", "#E69F00", "#000000", "#009E73", "#D55E00", "#CC79A7", "#56B4E9"]
LINE_STYLES = ["--", "-.", "-", ":", (0, (5, 1, 1, 1, 1, 1))]
MIN_RELIABLE_ERRORS = 30  # Doddington's rule: an error rate from fewer errors is imprecise
_RC_PARAMS: Any = {"text.parse_math": False, "text.usetex": False, "pdf.fonttype": 42}


def add_legend(axes: Axes, lines: Sequence[Artist], names: Sequence[str], **style: Any) -> Legend:
    legend = axes.legend(lines, ["x"] * len(lines), **style)
    # Set afterwards, because older matplotlib drops labels that start with an underscore.
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)
    return legend


def save_figure(draw_figure: Callable[[], Figure], path: Path) -> None:
    """Write the figure to `path`, whose extension selects the format: PNG, SVG or PDF."""
    write_bytes_atomically(path, render_figure(draw_figure, path.suffix[1:].lower(), str(path)))


def render_figure(
    draw_figure: Callable[[], Figure], file_format: str, name: str = "a plot"
) -> bytes:
    """Return the figure encoded as `file_format`. `name` prefixes any matplotlib warning."""
    with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings(record=True) as caught_warnings:
        draw_figure().savefig(
            content := io.BytesIO(), format=file_format, dpi=150, bbox_inches="tight"
        )
    if caught_warnings:  # such as a glyph that is missing from the font
        log.warning("%s: %s", name, caught_warnings[0].message)
    return content.getvalue()
