"""The plots of a detection experiment, by name."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

from speakerfuse.reporting.plots.calibration import (
    draw_bayes_error_figure,
    draw_histogram_figure,
    draw_tippett_figure,
)
from speakerfuse.reporting.plots.det import draw_det_figure
from speakerfuse.reporting.plots.style import save_figure
from speakerfuse.stages.evaluate import Evaluation

log = logging.getLogger(__name__)

FIGURE_FUNCTIONS = {
    "det": draw_det_figure,
    "tippett": draw_tippett_figure,
    "histogram": draw_histogram_figure,
    "bayes_error": draw_bayes_error_figure,
}
_MAX_CURVES = 12


def save_detection_plots(
    results: dict[str, list[Evaluation]], paths: dict[str, Path], title: str
) -> None:
    """Write one plot per entry of `paths`, whose keys are those of FIGURE_FUNCTIONS."""
    evaluations = _select_curves(results)
    for plot_type, path in paths.items():
        save_figure(partial(FIGURE_FUNCTIONS[plot_type], evaluations, title), path)


def _select_curves(results: dict[str, list[Evaluation]]) -> list[Evaluation]:
    """Return each system's evaluation on all trials, and per condition if within `_MAX_CURVES`."""
    if len(results) == 1:
        return results[""]
    if sum(map(len, results.values())) > _MAX_CURVES:
        log.warning(
            "the plot omits the conditions, which would need more than %d curves", _MAX_CURVES
        )
        return results[""]
    is_single_system = len(results[""]) == 1
    return [
        replace(
            evaluation,
            name=("" if is_single_system else f"{evaluation.name}: ") + (condition or "all"),
        )
        for condition, evaluations in results.items()
        for evaluation in evaluations
    ]
