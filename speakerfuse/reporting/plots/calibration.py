"""Plots of score distributions and calibration: Tippett, histogram and Bayes error."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from speakerfuse.numerics.evaluation.metrics import compute_normalised_cost
from speakerfuse.reporting.plots.style import COLOURS, MIN_RELIABLE_ERRORS, add_legend
from speakerfuse.stages.evaluate import Evaluation
from speakerfuse.storage.text.calibration import Validation

_TAIL_FRACTION = 0.001  # of each trial class, which may lie outside the axis limits
_CLASS_LINE_STYLES = {"targets": "-", "non-targets": "--"}
_PRIOR_LOG_ODDS = np.linspace(-8, 4, 481)


def draw_tippett_figure(evaluations: Sequence[Evaluation], title: str) -> Figure:
    """Plot the fraction of each trial class at or above each LLR, in base 10 by convention."""
    figure, axes = _create_figure(title)
    is_calibrated = all(evaluation.is_calibrated for evaluation in evaluations)
    score_divisor = np.log(10) if is_calibrated else 1
    thresholds = np.linspace(*_compute_score_range(evaluations), 1000)
    for evaluation, colour in zip(evaluations, _select_colours(evaluations), strict=True):
        miss_rates, false_alarm_rates = evaluation.detection.compute_error_rates(thresholds)
        for fractions, line_style in zip(
            (1 - miss_rates, false_alarm_rates), _CLASS_LINE_STYLES.values(), strict=True
        ):
            axes.plot(
                thresholds / score_divisor, 100 * fractions, color=colour, linestyle=line_style
            )
    if is_calibrated:
        axes.axvline(0, color="0.4", linewidth=0.8)
    axes.set(xlim=thresholds[[0, -1]] / score_divisor, ylim=(0, 100))
    axes.set(ylabel="Trials with at least this value (%)")
    axes.set(xlabel="Log₁₀ likelihood ratio" if is_calibrated else "Score (not calibrated)")
    _add_two_column_legend(axes, evaluations, _CLASS_LINE_STYLES)
    return figure


def draw_case_figure(validation: Validation, case_llr: float) -> Figure:
    """Plot a system's Tippett curves from their quantiles, and mark one case's LLR."""
    figure, axes = _create_figure("")
    classes = {
        "same speaker": validation.target_llrs,
        "different speakers": validation.nontarget_llrs,
    }
    all_llrs = [*validation.target_llrs, *validation.nontarget_llrs, case_llr]
    limits = np.array([min(all_llrs) - 0.5, max(all_llrs) + 0.5])
    for (name, llrs), line_style in zip(classes.items(), _CLASS_LINE_STYLES.values(), strict=True):
        percentages = np.r_[100, np.linspace(100, 0, len(llrs) + 1)]
        log10_lrs = np.r_[limits[0], llrs, limits[1]] / np.log(10)
        axes.step(log10_lrs, percentages, color=COLOURS[0], linestyle=line_style, label=name)
    axes.axvline(0, color="0.4", linewidth=0.8)
    axes.axvline(case_llr / np.log(10), color=COLOURS[4], linewidth=2, alpha=0.8, label="this case")
    axes.set(xlim=limits / np.log(10), ylim=(0, 100))
    axes.set(xlabel="Log₁₀ likelihood ratio", ylabel="Trials with at least this value (%)")
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=3, frameon=False)
    return figure


def draw_histogram_figure(evaluations: Sequence[Evaluation], title: str) -> Figure:
    """Plot score histograms, in one panel per system because their scales may differ."""
    figure = Figure(figsize=(6, 1.6 + 2 * len(evaluations)), layout="constrained")
    figure.suptitle(textwrap.fill(title, 60))
    panels = figure.subplots(len(evaluations), squeeze=False)[:, 0]
    for axes, evaluation in zip(panels, evaluations, strict=True):
        detection = evaluation.detection
        n_bins = int(
            np.clip(2 * np.sqrt(min(map(len, (detection.targets, detection.nontargets)))), 10, 80)
        )
        bin_edges = np.linspace(*_compute_score_range([evaluation]), n_bins + 1)
        trial_classes = zip(
            _CLASS_LINE_STYLES, (detection.targets, detection.nontargets), COLOURS, strict=False
        )
        for name, scores, colour in trial_classes:
            density = (
                np.histogram(scores, bin_edges)[0] / len(scores) / (bin_edges[1] - bin_edges[0])
            )
            axes.stairs(density, bin_edges, fill=True, alpha=0.35, color=colour, label=name)
            axes.stairs(density, bin_edges, color=colour)
        x_label = "Log-likelihood ratio" if evaluation.is_calibrated else "Score (not calibrated)"
        axes.set(xlabel=x_label, ylabel="Density", xlim=bin_edges[[0, -1]])
        axes.set_title(textwrap.fill(evaluation.name, 70), fontsize="medium", loc="left")
    panels[0].legend()
    return figure


def draw_bayes_error_figure(evaluations: Sequence[Evaluation], title: str) -> Figure:
    """Plot the actual and the minimum normalised DCF against the prior log odds."""
    figure, axes = _create_figure(title)
    thresholds = -_PRIOR_LOG_ODDS
    for evaluation, colour in zip(evaluations, _select_colours(evaluations), strict=True):
        detection, roc = evaluation.detection, evaluation.detection.roc
        vertices = detection.find_min_cost_vertices(thresholds)
        min_costs = compute_normalised_cost(
            roc.miss_rates[vertices], roc.false_alarm_rates[vertices], thresholds
        )
        axes.plot(_PRIOR_LOG_ODDS, detection.compute_actual_costs(thresholds), color=colour)
        axes.plot(_PRIOR_LOG_ODDS, min_costs, color=colour, linestyle="--")
        reliable_indices = np.flatnonzero(
            np.minimum(roc.misses[vertices], roc.false_alarms[vertices]) >= MIN_RELIABLE_ERRORS
        )
        boundary_indices = (
            [index for index in reliable_indices[[0, -1]] if 0 < index < len(vertices) - 1]
            if len(reliable_indices)
            else []
        )
        axes.scatter(
            _PRIOR_LOG_ODDS[boundary_indices],
            min_costs[boundary_indices],
            color=colour,
            marker="^",
            zorder=3,
        )
    axes.axhline(1, color="0.4", linewidth=0.8)
    axes.axvline(-evaluations[0].costs.bayes_threshold, color="0.4", linestyle=":")
    axes.set(xlim=_PRIOR_LOG_ODDS[[0, -1]], ylim=(0, 1.2))
    axes.set(xlabel="Effective prior log odds of a target", ylabel="Normalised Bayes error")
    marker_handles = {
        f"{MIN_RELIABLE_ERRORS} errors": Line2D([], [], color="0.3", marker="^", linestyle=""),
        "the DCF's prior": Line2D([], [], color="0.4", linestyle=":"),
    }
    _add_two_column_legend(axes, evaluations, {"actual": "-", "minimum": "--"}, marker_handles)
    return figure


def _select_colours(evaluations: Sequence[Evaluation]) -> list[Any]:
    """Return a distinct colour per evaluation; line styles do not identify systems here."""
    if len(evaluations) <= len(COLOURS):
        return COLOURS[: len(evaluations)]
    return list(colormaps["turbo"](np.linspace(0, 1, len(evaluations))))


def _create_figure(title: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(6, 4.5))
    axes = figure.add_subplot(title=textwrap.fill(title, 55))
    axes.grid(color="0.9", linewidth=0.6)
    return figure, axes


def _compute_score_range(evaluations: Sequence[Evaluation]) -> tuple[float, float]:
    """Return axis limits that cover the scores of both trial classes, except for their tails."""
    sorted_arrays = [
        scores
        for evaluation in evaluations
        for scores in (evaluation.detection.targets, evaluation.detection.nontargets)
    ]
    low = min(scores[int(_TAIL_FRACTION * len(scores))] for scores in sorted_arrays)
    high = max(scores[-1 - int(_TAIL_FRACTION * len(scores))] for scores in sorted_arrays)
    margin = 0.03 * (high - low) or max(abs(low), 1)
    return low - margin, high + margin


def _add_two_column_legend(
    axes: Axes,
    evaluations: Sequence[Evaluation],
    line_styles: dict[str, Any],
    marker_handles: dict[str, Line2D] | None = None,
) -> None:
    """Add a legend with the systems in one column, and line styles and markers in the other."""
    system_names = [
        textwrap.fill(evaluation.name + " (not calibrated)" * (not evaluation.is_calibrated), 36)
        for evaluation in evaluations
    ]
    system_handles = [Line2D([], [], color=colour) for colour in _select_colours(evaluations)]
    symbols = {
        name: Line2D([], [], color="0.3", linestyle=line_style)
        for name, line_style in line_styles.items()
    }
    symbols |= marker_handles or {}
    placement = {
        "loc": "upper center",
        "bbox_to_anchor": (0.5, -0.14),
        "ncols": 2,
        "frameon": False,
    }
    symbol_handles, symbol_names = list(symbols.values()), list(symbols)
    # matplotlib fills a legend by columns, so pad the two to the same length.
    for handles, names in ((system_handles, system_names), (symbol_handles, symbol_names)):
        n_blank = max(len(evaluations), len(symbols)) - len(handles)
        handles += [Line2D([], [], linestyle="")] * n_blank
        names += [""] * n_blank
    add_legend(axes, system_handles + symbol_handles, system_names + symbol_names, **placement)
