"""Bootstrap confidence intervals. Speakers are resampled, since their trials are correlated."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from speakerfuse.arrays import Bools, Floats, Ints
from speakerfuse.numerics.evaluation.metrics import (
    Metrics,
    Roc,
    compute_normalised_cost,
    compute_softplus,
)
from speakerfuse.settings import Costs

RESAMPLED_MEASURES = ("eer", "min_dcf", "act_dcf", "cllr")
_UPPER_QUANTILE = 0.975
_BATCH_ELEMENTS = 1 << 19


class Interval(NamedTuple):
    value: float
    low: float
    high: float


class Bootstrap:
    """A speaker-level bootstrap. All systems get the same resamples, so differences are paired."""

    def __init__(
        self, trial_speakers: Ints, is_target: Bools, n_resamples: int, seed: int = 0
    ) -> None:
        """Index the speaker pairs of `trial_speakers`: (2, n_trials) model and segment speakers."""
        is_present = np.bincount(trial_speakers.ravel()) > 0
        trial_speakers, self._n_speakers = (
            (is_present.cumsum() - 1)[trial_speakers],
            int(is_present.sum()),
        )
        pair_codes = trial_speakers.min(axis=0).astype(
            np.int64
        ) * self._n_speakers + trial_speakers.max(axis=0)
        pairs, self._pair_index = np.unique(pair_codes, return_inverse=True)
        self._first_speaker, self._second_speaker = np.divmod(pairs, self._n_speakers)
        self._is_target, self._n_resamples, self._seed = is_target, n_resamples, seed
        self._n_target_speakers = len(np.unique(trial_speakers[0, is_target]))
        # A few impostors may account for most non-target trials, which lowers the effective count.
        trial_fractions = [
            np.bincount(side_speakers) / len(side_speakers)
            for side_speakers in trial_speakers[:, ~is_target]
            if len(side_speakers)
        ]
        n_effective_speakers = min(
            [
                float(self._n_target_speakers),
                *(1 / float(fractions @ fractions) for fractions in trial_fractions),
            ]
        )
        self._t_quantile = special.stdtrit(max(n_effective_speakers - 1, 2), _UPPER_QUANTILE)

    def resample_measures(self, scores: Floats, costs: Costs) -> dict[str, Floats]:
        """Return the (n_resamples,) values of each measure, by name. NaN `scores` are ignored.

        A resample without both target and non-target trials gives NaN.
        """
        class_masks = [mask & ~np.isnan(scores) for mask in (self._is_target, ~self._is_target)]
        thresholds = _find_hull_thresholds(*(scores[mask] for mask in class_masks))
        tables = [
            self._build_pair_table(scores[mask], self._pair_index[mask], thresholds, sign, costs)
            for mask, sign in zip(class_masks, (-1, 1), strict=True)
        ]
        batches = []
        for weights in self._generate_pair_weights(_BATCH_ELEMENTS // max(tables[0].shape) + 1):
            target_sums, nontarget_sums = (
                np.ascontiguousarray((table @ weights).T) for table in tables
            )
            batches.append(_compute_measures(target_sums, nontarget_sums, costs))
        return dict(zip(RESAMPLED_MEASURES, np.concatenate(batches, axis=1), strict=True))

    def compute_intervals(
        self, metrics: Metrics, resampled: dict[str, Floats]
    ) -> dict[str, Interval]:
        """Return the 95% confidence interval of each measure in `resampled`, by name."""
        intervals = {
            name: self.compute_percentile_interval(getattr(metrics, name), samples)
            for name, samples in resampled.items()
        }
        for name, max_value in (("eer", 0.5), ("min_dcf", 1)):
            value, low, high = intervals[name]
            # The optimal threshold biases the estimate about as much as it biases the resamples.
            debiased_value = min(
                max(value, 2 * value - float(np.nanmean(resampled[name]))), max_value
            )
            upper_bound = self._compute_binomial_bound(
                debiased_value, resampled[name], metrics.targets
            )
            intervals[name] = Interval(value, low, min(max(high, upper_bound), max_value))
        return intervals

    def compute_percentile_interval(self, value: float, resampled: Floats) -> Interval:
        """Return the percentile interval of `resampled`, extended to include `value`.

        The percentiles come from Student's t rather than the normal distribution, which widens the
        interval when there are few speakers.
        """
        low, high = np.nanquantile(resampled, special.ndtr([-self._t_quantile, self._t_quantile]))
        return Interval(value, min(float(low), value), max(float(high), value))

    def _compute_binomial_bound(
        self, error_rate: float, resampled: Floats, n_targets: int
    ) -> float:
        """Return the Clopper-Pearson upper limit of `error_rate`.

        The effective number of independent trials is that which gives the variance of `resampled`.
        The limit is needed because errors come from rare, difficult speakers, and the bootstrap
        cannot draw one that is not in the sample.
        """
        variance = float(np.nanvar(resampled))
        n_effective = (
            min(error_rate * (1 - error_rate) / variance, n_targets)
            if variance and 0 < error_rate < 1
            else self._n_target_speakers
        )
        n_effective *= (special.ndtri(_UPPER_QUANTILE) / self._t_quantile) ** 2
        return (
            float(
                special.betaincinv(
                    n_effective * error_rate + 1, n_effective * (1 - error_rate), _UPPER_QUANTILE
                )
            )
            if error_rate < 1
            else 1
        )

    def _build_pair_table(
        self, scores: Floats, pair_index: Ints, thresholds: Floats, sign: int, costs: Costs
    ) -> sparse.csr_array:
        """Return (n_bins + 2, n_pairs) sums per speaker pair: score histogram, loss and errors.

        `thresholds` are the bin edges. `sign` is -1 for target `scores` and 1 for non-target ones.
        """
        n_pairs = len(self._first_speaker)
        bins = thresholds.searchsorted(scores, "right")
        counts = sparse.csr_array(
            (np.ones(len(scores)), (bins, pair_index)), (len(thresholds) + 1, n_pairs)
        )
        is_error = (scores >= costs.bayes_threshold) == (sign > 0)
        sums = [
            np.bincount(pair_index, trial_values, n_pairs)
            for trial_values in (compute_softplus(sign * scores), is_error)
        ]
        return sparse.vstack([counts, sparse.csr_array(np.array(sums))], "csr")

    def _generate_pair_weights(self, batch_size: int) -> Iterator[Floats]:
        """Yield (n_pairs, n_batch) multiplicities of each speaker pair's trials per resample."""
        rng, n_speakers = np.random.default_rng(self._seed), self._n_speakers
        is_same_speaker = (self._first_speaker == self._second_speaker)[:, None]
        for start in range(0, self._n_resamples, batch_size):
            n_batch = min(batch_size, self._n_resamples - start)
            draws = [
                np.bincount(rng.integers(n_speakers, size=n_speakers), minlength=n_speakers)
                for _ in range(n_batch)
            ]
            draw_counts = np.column_stack(draws).astype(float)
            yield draw_counts[self._first_speaker] * np.where(
                is_same_speaker, 1, draw_counts[self._second_speaker]
            )


def _find_hull_thresholds(targets: Floats, nontargets: Floats) -> Floats:
    """Return the target scores that have a non-target score between them and the previous one.

    Only these thresholds can be vertices of the ROC convex hull.
    """
    unique_targets = np.unique(targets)
    n_rejected = np.sort(nontargets).searchsorted(unique_targets)
    thresholds: Floats = unique_targets[np.diff(n_rejected, prepend=-1) > 0]
    return thresholds


def _compute_measures(target_sums: Floats, nontarget_sums: Floats, costs: Costs) -> Floats:
    """Return (n_measures, n_batch) measures from (n_batch, n_bins + 2) weighted table sums."""
    misses, correct_rejections = (
        np.pad(sums[:, :-2], [(0, 0), (1, 0)]).cumsum(axis=1)
        for sums in (target_sums, nontarget_sums)
    )
    measures = np.full((len(RESAMPLED_MEASURES), len(target_sums)), np.nan)
    if (has_both_classes := (misses[:, -1] > 0) & (correct_rejections[:, -1] > 0)).any():
        misses, correct_rejections = misses[has_both_classes], correct_rejections[has_both_classes]
        roc = Roc(misses, correct_rejections[:, -1:] - correct_rejections)
        target_loss, miss_rate = target_sums[has_both_classes, -2:].T / misses[:, -1]
        nontarget_loss, false_alarm_rate = (
            nontarget_sums[has_both_classes, -2:].T / correct_rejections[:, -1]
        )
        measures[:, has_both_classes] = [
            roc.compute_eers(),
            roc.compute_costs(costs).min(axis=1),
            compute_normalised_cost(miss_rate, false_alarm_rate, costs.bayes_threshold),
            (target_loss + nontarget_loss) / (2 * np.log(2)),
        ]
    return measures
