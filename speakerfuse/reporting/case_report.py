"""One comparison as a self-contained HTML page, with the case on the system's Tippett plot."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from speakerfuse.reporting.html import Image, Table, render_template
from speakerfuse.reporting.plots.calibration import draw_case_figure
from speakerfuse.reporting.plots.style import render_figure
from speakerfuse.storage.filesystem.atomic import write_bytes_atomically
from speakerfuse.storage.text.calibration import Validation


def write_case_report(
    path: Path,
    tables: dict[str, list[list[str]]],
    notes: Sequence[str],
    llr: float | None,
    validation: Validation | None,
) -> None:
    """Write the page. `tables` has rows by heading, and the first row of each is its header."""
    plot = percentages = None
    if llr is not None and validation:
        png = render_figure(partial(draw_case_figure, validation, llr), "png")
        plot = Image.from_png(png, "Tippett plot, with this case")
        percentages = [
            _format_fraction_at_least(llrs, llr)
            for llrs in (validation.target_llrs, validation.nontarget_llrs)
        ]
    page = render_template(
        "case.html.jinja",
        tables={
            heading: Table(rows[0], rows[1:], len(rows[0])) for heading, rows in tables.items()
        },
        notes=notes,
        has_llr=llr is not None,
        plot=plot,
        percentages=percentages,
        validation=validation,
    )
    write_bytes_atomically(path, page.encode(errors="replace"))


def _format_fraction_at_least(quantiles: list[float], llr: float) -> str:
    count, step = sum(value >= round(llr, 2) for value in quantiles), 100 / len(quantiles)
    if count in (0, len(quantiles)):
        return f"over {100 - step:g} %" if count else f"under {step:g} %"
    return f"{count * step:g} %"
