"""Detection error trade-off curves on probit axes."""

import textwrap
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy.special import ndtri

from speakerfuse.arrays import Floats
from speakerfuse.numerics.evaluation.metrics import Roc
from speakerfuse.reporting.plots.style import COLOURS, LINE_STYLES, MIN_RELIABLE_ERRORS, add_legend
from speakerfuse.stages.evaluate import Evaluation

_TICKS_PERCENT = np.array([0.001, 0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 40, 60, 80, 90, 95, 99])
_MINOR_TICKS_PERCENT = [0.2, 0.5, 2]
_MIN_RATE = 1e-12


def draw_det_figure(evaluations: Sequence[Evaluation], title: str) -> Figure:
    """Return a figure with one DET curve per evaluation."""
    figure = Figure(figsize=(6, 6))
    axes = figure.add_subplot(aspect="equal", title=textwrap.fill(title, 55))
    ticks = _select_ticks(evaluations)
    tick_positions, tick_labels = ndtri(ticks / 100), [f"{tick:g}" for tick in ticks]
    axes.plot(tick_positions[[0, -1]], tick_positions[[0, -1]], color="0.75", linewidth=0.7)
    lines = []
    for evaluation, colour, line_style in zip(
        evaluations, cycle(COLOURS), cycle(LINE_STYLES if len(evaluations) > 1 else "-")
    ):
        lines += axes.plot(
            *_compute_det_curve(evaluation.detection.roc),
            color=colour,
            linestyle=line_style,
            linewidth=1.5,
        )
    if not any(evaluation.metrics.eer for evaluation in evaluations):
        axes.text(
            0.5, 0.5, "No errors", ha="center", transform=axes.transAxes, backgroundcolor="white"
        )
    axes.set_xticks(tick_positions, tick_labels)
    axes.set_yticks(tick_positions, tick_labels)
    axes.set(xlim=tick_positions[[0, -1]], ylim=tick_positions[[0, -1]])
    axes.set(xlabel="False-alarm probability (%)", ylabel="Miss probability (%)")
    axes.grid(color="0.9", linewidth=0.6)
    names = [
        f"{textwrap.fill(evaluation.name, 50)} (EER {100 * evaluation.metrics.eer:.2f} %)"
        for evaluation in evaluations
    ]
    is_legend_small = len(names) <= 6 and max(map(len, names)) <= 32
    marker_handles = _draw_operating_points(axes, evaluations)
    legend_placement: dict[str, Any] = {"loc": "upper center", "bbox_transform": axes.transAxes}
    figure.legend(
        marker_handles.values(),
        marker_handles,
        ncols=3,
        frameon=False,
        fontsize="small",
        bbox_to_anchor=(0.5, -0.1),
        **legend_placement,
    )
    if is_legend_small and _is_legend_corner_empty(lines, tick_positions[0], tick_positions[-1]):
        add_legend(axes, lines, names, loc="upper right", framealpha=1)
    else:
        add_legend(axes, lines, names, bbox_to_anchor=(0.5, -0.17), **legend_placement)
    return figure


def _draw_operating_points(axes: Axes, evaluations: Sequence[Evaluation]) -> dict[str, Line2D]:
    """Draw the operating points and the 30-error boundaries; return their legend handles."""
    marker_handles = {
        "minDCF": Line2D([], [], color="0.3", marker="o", fillstyle="none", linestyle="")
    }
    for evaluation, colour in zip(evaluations, cycle(COLOURS)):
        detection, costs = evaluation.detection, evaluation.costs
        min_dcf_point = detection.find_min_dcf_point(costs)
        x, y = _compute_probits([min_dcf_point.false_alarm, min_dcf_point.miss])
        axes.scatter(x, y, s=45, c="white", edgecolors=colour, zorder=3)
        if evaluation.is_calibrated:
            actual_point = detection.compute_operating_point(costs.bayes_threshold)
            x, y = _compute_probits([actual_point.false_alarm, actual_point.miss])
            axes.scatter(x, y, s=45, c=colour, marker="x", zorder=4)
            marker_handles["actDCF"] = Line2D([], [], color="0.3", marker="x", linestyle="")
    # The boundaries are those of the curve with the minimum trial count.
    min_trial_counts = [
        min(getattr(evaluation.metrics, trial_class) for evaluation in evaluations)
        for trial_class in ("nontargets", "targets")
    ]
    boundary_style: dict[str, Any] = {
        "color": "0.45",
        "linewidth": 0.9,
        "linestyle": (0, (2, 3)),
        "zorder": 1.8,
    }
    for draw_line, trial_count in zip((axes.axvline, axes.axhline), min_trial_counts, strict=True):
        draw_line(_compute_probits(MIN_RELIABLE_ERRORS / trial_count), **boundary_style)
    return marker_handles | {f"{MIN_RELIABLE_ERRORS} errors": Line2D([], [], **boundary_style)}


def _compute_probits(rates: Any) -> Any:
    return ndtri(np.clip(rates, _MIN_RATE, 1 - _MIN_RATE))


def _is_legend_corner_empty(lines: list[Line2D], axis_min: float, axis_max: float) -> bool:
    """Return whether no curve crosses the legend's area at the upper right of the axes."""
    points = np.concatenate([np.asarray(line.get_xydata()) for line in lines])
    x, y = (points.T - axis_min) / (axis_max - axis_min)
    return not ((x > 0.42) & (y > 0.97 - 0.05 * len(lines))).any()


def _select_ticks(evaluations: Sequence[Evaluation]) -> Floats:
    """Return the axis ticks in percent.

    The range is 0.1 to 40 %, widened to include every equal error rate with a margin, and the
    lowest miss rate at 1 % false alarms.
    """
    eers_percent = 100 * np.array([evaluation.metrics.eer for evaluation in evaluations])
    min_percent = min(0.1, eers_percent[eers_percent > 0].min(initial=100) / 5)
    rocs = [evaluation.detection.roc for evaluation in evaluations]
    min_miss_rate = min(roc.miss_rates[roc.false_alarm_rates <= 0.01].min() for roc in rocs)
    max_percent = max(40, 1.7 * float(eers_percent.max()), min(130 * float(min_miss_rate), 60))
    first_index = max(np.searchsorted(_TICKS_PERCENT, min_percent, "right") - 1, 0)
    ticks = _TICKS_PERCENT[first_index : np.searchsorted(_TICKS_PERCENT, max_percent) + 1]
    is_wide = ticks[0] < 0.1 or ticks[-1] > 60
    return ticks[~np.isin(ticks, _MINOR_TICKS_PERCENT)] if is_wide else ticks


def _compute_det_curve(roc: Roc) -> tuple[Floats, Floats]:
    """Return the probits of the false-alarm rates and of the miss rates along `roc`."""
    points = np.column_stack([roc.false_alarm_rates, roc.miss_rates])
    # Tied scores give a segment that is linear in the rates, so curved in probits: interpolate it.
    tie_indices = np.flatnonzero((np.abs(np.diff(points, axis=0)) > 1e-4).all(axis=1))
    sample_positions = np.union1d(
        np.arange(len(points)), tie_indices[:, None] + np.linspace(0, 1, 200) ** 2
    )
    x, y = (np.interp(sample_positions, np.arange(len(points)), rates) for rates in points.T)
    return _compute_probits(x), _compute_probits(y)
