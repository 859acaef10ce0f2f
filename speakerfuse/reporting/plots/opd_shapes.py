"""Mean OPD shapes: the OPD paper's figure 1."""

from pathlib import Path

from matplotlib.figure import Figure

from speakerfuse.reporting.plots.style import COLOURS, add_legend, save_figure
from speakerfuse.stages.opd_outputs import MeanShapes

_MARKERS = "os^Dv<>"


def save_shapes_plot(shapes: MeanShapes, path: Path) -> None:
    save_figure(lambda: _draw_shapes_figure(shapes), path)


def _draw_shapes_figure(shapes: MeanShapes) -> Figure:
    figure = Figure(figsize=(max(6.5, 0.2 * len(shapes.entry_names)), 4))
    axes = figure.add_subplot(xlabel="Primary model", ylabel="Mean log-likelihood of a frame")
    lines = []
    for log_likelihoods, colour, marker in zip(
        shapes.by_segment.values(), COLOURS, _MARKERS, strict=False
    ):
        lines += axes.plot(
            log_likelihoods, color=colour, marker=marker, markersize=4, linewidth=1.2
        )
    axes.set_xticks(range(len(shapes.entry_names)), shapes.entry_names, rotation=90)
    axes.grid(color="0.9", linewidth=0.6)
    segment_ids = list(shapes.by_segment)
    add_legend(
        axes, lines, segment_ids, title="Segment", loc="upper left", bbox_to_anchor=(1.01, 1)
    )
    return figure
