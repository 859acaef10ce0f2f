"""Detection metrics. A trial is accepted if its score is at least the threshold."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.settings import Costs


@dataclass(frozen=True)
class Roc:
    """The vertices of an ROC curve, ordered from accepting every trial to rejecting every trial.

    The last axis holds the error counts. An optional first axis indexes several curves.
    """

    misses: Ints | Floats
    false_alarms: Ints | Floats

    @cached_property
    def miss_rates(self) -> Floats:
        rates: Floats = self.misses / self.misses[..., -1:]
        return rates

    @cached_property
    def false_alarm_rates(self) -> Floats:
        rates: Floats = self.false_alarms / self.false_alarms[..., :1]
        return rates

    @cached_property
    def hull(self) -> Ints:
        """The convex hull's vertices, as indices into the flattened arrays. Exact for counts."""
        x, y, n_vertices = self.misses.ravel(), self.false_alarms.ravel(), self.misses.shape[-1]
        is_distinct = np.r_[True, (x[1:] != x[:-1]) | (y[1:] != y[:-1])]
        is_endpoint = (x == 0) & (y == np.repeat(y[::n_vertices], n_vertices))
        is_endpoint |= (y == 0) & (x == np.repeat(x[n_vertices - 1 :: n_vertices], n_vertices))
        hull_indices = np.flatnonzero(is_distinct)
        # Each iteration drops every vertex that is not below the line between its neighbours.
        while True:
            dx, dy = np.diff(x[hull_indices]), np.diff(y[hull_indices])
            keep_mask = is_endpoint[hull_indices]
            keep_mask[1:-1] |= dx[:-1] * dy[1:] > dy[:-1] * dx[1:]
            if keep_mask.all():
                return hull_indices
            hull_indices = hull_indices[keep_mask]

    def compute_eers(self) -> Floats:
        """Return the (n_curves,) equal error rates on the convex hull."""
        miss_rates, false_alarm_rates = self.miss_rates.ravel(), self.false_alarm_rates.ravel()
        # Each curve's differences span [-1, 1], so offsets of 3 allow a single interpolation.
        offsets = 3 * (self.hull // self.misses.shape[-1])
        rate_differences = miss_rates[self.hull] - false_alarm_rates[self.hull] + offsets
        eers: Floats = np.interp(
            np.arange(0, offsets[-1] + 1, 3), rate_differences, miss_rates[self.hull]
        )
        return eers

    def compute_costs(self, costs: Costs) -> Floats:
        """Return the normalised detection cost at each vertex."""
        return compute_normalised_cost(
            self.miss_rates, self.false_alarm_rates, costs.bayes_threshold
        )


@dataclass(frozen=True)
class Metrics:
    """Detection metrics. Rates are fractions; costs are relative to the better fixed decision."""

    targets: int
    nontargets: int
    eer: float
    min_dcf: float
    act_dcf: float
    cllr: float
    min_cllr: float
    false_alarm_at_miss: float


@dataclass(frozen=True)
class OperatingPoint:
    threshold: float
    miss: float
    false_alarm: float


class DetectionScores:
    """A system's sorted target and non-target scores, and their ROC. Neither may be empty."""

    def __init__(self, targets: Floats, nontargets: Floats) -> None:
        self.targets, self.nontargets = np.sort(targets), np.sort(nontargets)
        self.thresholds: Floats = np.r_[
            -np.inf, _find_vertex_thresholds(self.targets, self.nontargets), np.inf
        ]
        self.roc = Roc(*self._count_errors(self.thresholds))

    def compute_metrics(self, costs: Costs, miss_rate: float) -> Metrics:
        """Return all metrics; `false_alarm_at_miss` is measured at `miss_rate`."""
        roc = self.roc
        loss = compute_softplus(-self.targets).mean() + compute_softplus(self.nontargets).mean()
        return Metrics(
            targets=len(self.targets),
            nontargets=len(self.nontargets),
            eer=self.compute_eer(),
            min_dcf=self.compute_min_dcf(costs),
            act_dcf=float(self.compute_actual_costs(np.array(costs.bayes_threshold))),
            cllr=float(loss / (2 * np.log(2))),
            min_cllr=self._compute_min_cllr(),
            false_alarm_at_miss=float(roc.false_alarm_rates[roc.miss_rates <= miss_rate].min()),
        )

    def compute_eer(self) -> float:
        return float(self.roc.compute_eers()[0])

    def compute_min_dcf(self, costs: Costs) -> float:
        return float(self.roc.compute_costs(costs).min())

    def compute_error_rates(self, thresholds: Floats) -> tuple[Floats, Floats]:
        """Return the miss rates and the false-alarm rates at `thresholds`."""
        misses, false_alarms = self._count_errors(thresholds)
        return misses / len(self.targets), false_alarms / len(self.nontargets)

    def compute_actual_costs(self, bayes_thresholds: Floats) -> Floats:
        """Return the normalised cost at each of `bayes_thresholds`, treating the scores as LLRs."""
        return compute_normalised_cost(
            *self.compute_error_rates(bayes_thresholds), bayes_thresholds
        )

    def find_min_cost_vertices(self, bayes_thresholds: Floats) -> Ints:
        """Return the index of the minimum-cost ROC vertex for each of `bayes_thresholds`."""
        hull = self.roc.hull
        rates = self.roc.miss_rates[hull, None], self.roc.false_alarm_rates[hull, None]
        vertices: Ints = hull[compute_normalised_cost(*rates, bayes_thresholds).argmin(axis=0)]
        return vertices

    def compute_operating_point(self, threshold: float) -> OperatingPoint:
        return OperatingPoint(threshold, *map(float, self.compute_error_rates(np.array(threshold))))

    def find_min_dcf_point(self, costs: Costs) -> OperatingPoint:
        vertex = self.find_min_cost_vertices(np.array([costs.bayes_threshold]))[0]
        return self._find_rounded_point(self.thresholds[vertex])

    def find_false_alarm_point(self, max_rate: float) -> OperatingPoint:
        """Return the point of lowest miss rate whose false-alarm rate is at most `max_rate`."""
        n_allowed = int(max_rate * len(self.nontargets) * (1 + 1e-12))
        if n_allowed >= len(self.nontargets):
            return self._find_rounded_point(-np.inf)
        return self._find_rounded_point(np.nextafter(self.nontargets[-n_allowed - 1], np.inf))

    def _find_rounded_point(self, threshold: float) -> OperatingPoint:
        """Return an operating point with the decisions of `threshold` and a rounded threshold.

        The new threshold has few significant digits, and is near the midpoint of the two adjacent
        scores.
        """
        rejected_scores, accepted_scores = [], []
        for scores in (self.targets, self.nontargets):
            index = int(scores.searchsorted(threshold))
            rejected_scores += scores[max(index - 1, 0) : index].tolist()
            accepted_scores += scores[index : index + 1].tolist()
        if not rejected_scores:
            return self.compute_operating_point(min(accepted_scores))
        low = max(rejected_scores)
        high = min(accepted_scores, default=low + max(abs(low), 1) / 100)
        midpoint, tolerance = low / 2 + high / 2, high / 4 - low / 4
        candidates = (float(f"{midpoint:.{digits}g}") for digits in range(1, 18))
        return self.compute_operating_point(
            next(
                (
                    candidate
                    for candidate in candidates
                    if low < candidate <= high and abs(candidate - midpoint) <= tolerance
                ),
                high,
            )
        )

    def _count_errors(self, thresholds: Floats) -> tuple[Ints, Ints]:
        """Return the numbers of misses and false alarms at `thresholds`."""
        correct_rejections = self.nontargets.searchsorted(thresholds)
        return self.targets.searchsorted(thresholds), len(self.nontargets) - correct_rejections

    def _compute_min_cllr(self) -> float:
        """Return the Cllr of the optimal monotonic calibration: one LLR per edge of the hull."""
        rates = self.roc.miss_rates, -self.roc.false_alarm_rates
        edge_fractions = np.diff([class_rates[self.roc.hull] for class_rates in rates])
        posteriors = np.where(edge_fractions > 0, edge_fractions / edge_fractions.sum(axis=0), 1)
        return float((edge_fractions * np.log2(1 / posteriors)).sum() / 2)


def _find_vertex_thresholds(targets: Floats, nontargets: Floats) -> Floats:
    """Return thresholds at the start and just past the end of each run of sorted `targets`.

    Equal scores share a threshold, so a target that ties with a non-target is a separate run.
    """
    n_lower_nontargets = nontargets.searchsorted(targets)
    is_tied = nontargets.take(n_lower_nontargets, mode="clip") == targets
    run_boundaries = np.flatnonzero(
        (n_lower_nontargets[1:] != n_lower_nontargets[:-1]) | (is_tied[1:] != is_tied[:-1])
    )
    run_starts, run_ends = targets[np.r_[0, run_boundaries + 1]], targets[np.r_[run_boundaries, -1]]
    return np.column_stack([run_starts, np.nextafter(run_ends, np.inf)]).ravel()


def compute_normalised_cost(
    miss_rate: Floats, false_alarm_rate: Floats, bayes_threshold: float | Floats
) -> Floats:
    """Return the detection cost, divided by that of the better fixed decision.

    `bayes_threshold` is the log of the ratio of the false-alarm weight to the miss weight.
    """
    weight_ratio = np.exp(bayes_threshold)
    cost: Floats = (miss_rate + weight_ratio * false_alarm_rate) / np.minimum(weight_ratio, 1)
    return cost


def compute_softplus(x: Floats) -> Floats:
    """Return log(1 + exp(x)), several times as fast as NumPy's unvectorised logaddexp."""
    values: Floats = np.abs(x)
    np.log1p(np.exp(np.negative(values, out=values), out=values), out=values)
    values += np.maximum(x, 0)
    return values
