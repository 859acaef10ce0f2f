"""Detection metrics and confidence intervals from scores and a key."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from speakerfuse.arrays import Bools, Floats, Ints
from speakerfuse.errors import InputError, format_count
from speakerfuse.numerics.evaluation.metrics import DetectionScores, Metrics
from speakerfuse.numerics.scores.overflow import reject_overflow
from speakerfuse.settings import Costs
from speakerfuse.trials import Key, Scores

if TYPE_CHECKING:
    from speakerfuse.numerics.evaluation.bootstrap import Bootstrap, Interval

log = logging.getLogger(__name__)

# In the order of the tables' columns.
MEASURES = "eer min_dcf act_dcf cllr min_cllr false_alarm_at_miss targets nontargets".split()
MIN_RESAMPLED_SPEAKERS = 4


@dataclass(frozen=True)
class Evaluation:
    """One system's results on one set of trials."""

    name: str
    metrics: Metrics
    detection: DetectionScores
    costs: Costs
    is_calibrated: bool
    # By measure, if speakers were resampled. Differences are from the first system evaluated.
    intervals: dict[str, Interval] = field(default_factory=dict)
    differences: dict[str, Interval] = field(default_factory=dict)


@dataclass(frozen=True)
class Resampling:
    """The parameters of the speaker-level bootstrap."""

    speakers: Ints  # (2, n_trials), from `infer_trial_speakers`
    n_resamples: int = 1000


def evaluate(
    scores: Scores,
    key: Key,
    costs: Costs = Costs(),
    *,
    miss_rate: float = 0.2,
    name: str | None = None,
    skip_missing: bool = False,
) -> Evaluation:
    """Compute the metrics of `scores` on the trials of `key`. Other trials are ignored."""
    systems = [(name or scores.source, scores)]
    results = compare_systems(systems, key, costs, miss_rate=miss_rate, skip_missing=skip_missing)
    return results[""][0]


def compare_systems(
    systems: Iterable[tuple[str, Scores]],
    key: Key,
    costs: Costs = Costs(),
    *,
    miss_rate: float = 0.2,
    conditions: dict[str, Ints] | None = None,
    resampling: Resampling | None = None,
    skip_missing: bool = False,
    calibrated: bool = False,
) -> dict[str, list[Evaluation]]:
    """Evaluate each (name, scores) pair of `systems`; return the evaluations by condition.

    The condition '' has all trials of `key`. `conditions` maps further names to rows of `key`.
    """
    rows_by_condition: dict[str, Ints | slice] = {"": slice(None), **(conditions or {})}
    evaluators = {
        name: _ConditionEvaluator(key, name, rows, resampling)
        for name, rows in rows_by_condition.items()
    }
    for name, scores in systems:
        values = scores.get_values(key.trials, skip_missing)
        if n_missing := int(np.isnan(values).sum()) if skip_missing else 0:
            log.warning(
                "%s: skipped %s without a score", scores.source, format_count(n_missing, "trial")
            )
        with reject_overflow(scores.source):
            for evaluator in evaluators.values():
                evaluator.evaluate_system(
                    name, values, costs, miss_rate, calibrated or scores.is_calibrated
                )
        # The two rates sum to 1 at chance level, and to more only if the scores are inverted.
        roc = evaluators[""].evaluations[-1].detection.roc
        if (roc.miss_rates + roc.false_alarm_rates).mean() > 1.2:
            log.warning(
                "%s: targets mostly score lower than non-targets. Negate scores that are "
                "distances.",
                scores.source,
            )
    return {name: evaluator.evaluations for name, evaluator in evaluators.items()}


def can_resample(trial_speakers: Ints, is_target: Bools) -> bool:
    """Return whether at least `MIN_RESAMPLED_SPEAKERS` speakers have target trials."""
    return len(np.unique(trial_speakers[0, is_target])) >= MIN_RESAMPLED_SPEAKERS


class _ConditionEvaluator:
    """The evaluations of successive systems on one condition's rows of a key."""

    def __init__(
        self, key: Key, condition: str, rows: Ints | slice, resampling: Resampling | None
    ) -> None:
        self.evaluations: list[Evaluation] = []
        self._location = f"{key.source}, {condition}" if condition else key.source
        self._rows, self._is_target = rows, key.is_target[rows]
        self._bootstrap: Bootstrap | None = None
        self._baseline_resampled: dict[str, Floats] = {}
        self._baseline_mask: Bools = np.zeros(0, bool)
        self._intervals_requested = bool(resampling)
        if resampling and can_resample(speakers := resampling.speakers[:, rows], self._is_target):
            from speakerfuse.numerics.evaluation import bootstrap  # slow to import

            self._bootstrap = bootstrap.Bootstrap(speakers, self._is_target, resampling.n_resamples)

    def evaluate_system(
        self, name: str, values: Floats, costs: Costs, miss_rate: float, is_calibrated: bool
    ) -> None:
        """Append the evaluation of `values`, which has a score or NaN for each trial of the key."""
        values = values[self._rows]
        has_score = ~np.isnan(values)
        targets, nontargets = (
            values[has_score & self._is_target],
            values[has_score & ~self._is_target],
        )
        if not len(targets) or not len(nontargets):
            raise InputError(
                f"{self._location}: {format_count(len(targets), 'target trial')} and "
                f"{format_count(len(nontargets), 'non-target trial')} have a score. "
                "Error rates need both."
            )
        detection = DetectionScores(targets, nontargets)
        evaluation = Evaluation(
            name, detection.compute_metrics(costs, miss_rate), detection, costs, is_calibrated
        )
        if bootstrap := self._bootstrap:
            resampled = bootstrap.resample_measures(values, costs)
            evaluation = replace(
                evaluation, intervals=bootstrap.compute_intervals(evaluation.metrics, resampled)
            )
            if not self.evaluations:
                self._baseline_resampled, self._baseline_mask = resampled, has_score
            elif not np.array_equal(has_score, self._baseline_mask):
                log.warning(
                    "%s: no differences, as its scored trials differ from the first system's", name
                )
            else:
                baseline_metrics = self.evaluations[0].metrics
                differences = {
                    measure: bootstrap.compute_percentile_interval(
                        getattr(evaluation.metrics, measure) - getattr(baseline_metrics, measure),
                        samples - self._baseline_resampled[measure],
                    )
                    for measure, samples in resampled.items()
                }
                evaluation = replace(evaluation, differences=differences)
        elif self._intervals_requested and not self.evaluations:
            log.warning(
                "%s: no intervals, as fewer than %d speakers have target trials",
                self._location,
                MIN_RESAMPLED_SPEAKERS,
            )
        self.evaluations.append(evaluation)
