"""Weight selection for a linear opinion pool: alpha * first + (1 - alpha) * second."""

from dataclasses import dataclass

import numpy as np

from speakerfuse.arrays import Bools, Floats, Ints
from speakerfuse.errors import InputError
from speakerfuse.numerics.evaluation.folds import generate_speaker_folds
from speakerfuse.numerics.evaluation.metrics import DetectionScores
from speakerfuse.numerics.evaluation.ranking import rank_targets
from speakerfuse.settings import Costs, Criterion
from speakerfuse.trials import has_both_classes

_N_CANDIDATES = 21


@dataclass(frozen=True)
class PoolTrials:
    """Two systems' scores on labelled trials. Each array has shape (n_trials,)."""

    first_scores: Floats
    second_scores: Floats
    is_target: Bools
    test_index: Ints  # the index of the test segment

    def select_trials(self, mask: Bools) -> PoolTrials:
        return PoolTrials(*(values[mask] for values in vars(self).values()))

    def compute_candidate_alphas(self) -> Floats:
        """Return the alphas to search, evenly spaced for inputs scaled to unit variance.

        The search is therefore independent of the scales of the inputs.
        """
        fractions = np.linspace(0, 1, _N_CANDIDATES)
        weights = (
            fractions / (self.first_scores.std() or 1),
            (1 - fractions) / (self.second_scores.std() or 1),
        )
        alphas: Floats = weights[0] / (weights[0] + weights[1])
        return alphas

    def pool_scores(self, alpha: float) -> Floats:
        return alpha * self.first_scores + (1 - alpha) * self.second_scores

    def pool_scores_per_trial(self, alphas: Floats) -> Floats:
        """Pool each trial's scores with its entry of the (n_trials,) `alphas`.

        The pooled scores of each distinct alpha are standardised, so that all have one scale.
        """
        values = np.empty(len(alphas))
        for alpha in np.unique(alphas):
            pooled_scores = self.pool_scores(alpha)
            values[alphas == alpha] = (pooled_scores[alphas == alpha] - pooled_scores.mean()) / (
                pooled_scores.std() or 1
            )
        return values

    def compute_error(self, alpha: float, criterion: Criterion) -> float:
        """Return the identification error, EER or minDCF of the scores pooled with `alpha`."""
        values = self.pool_scores(alpha)
        if criterion == "accuracy":
            ranking = rank_targets(self.test_index, values, self.is_target)
            return 1 - ranking.compute_top_k_accuracy(1)
        detection = DetectionScores(values[self.is_target], values[~self.is_target])
        return detection.compute_eer() if criterion == "eer" else detection.compute_min_dcf(Costs())


def choose_alpha(trials: PoolTrials, criterion: Criterion) -> float:
    """Return the alpha that minimises the error under `criterion`; the median of any ties."""
    if not has_both_classes(trials.is_target):
        raise InputError("choosing a weight requires both target and non-target trials")
    alphas = trials.compute_candidate_alphas()
    errors = np.array([trials.compute_error(alpha, criterion) for alpha in alphas])
    best_indices = np.flatnonzero(errors <= errors.min() + 1e-12)
    return float(alphas[best_indices[len(best_indices) // 2]])


def choose_held_out_alphas(
    trials: PoolTrials, trial_speakers: Ints, criterion: Criterion
) -> Floats:
    """Return each trial's alpha, chosen on the trials that involve neither of its speakers.

    `trial_speakers` is (2, n_trials): the speaker indices of each model and each segment.
    """
    # If a training fold is missing a class, the standardised inputs get equal weights.
    alphas = np.full(len(trials.is_target), trials.compute_candidate_alphas()[_N_CANDIDATES // 2])
    for test_mask, train_mask in generate_speaker_folds(trial_speakers):
        if has_both_classes(trials.is_target[train_mask]):
            alphas[test_mask] = choose_alpha(trials.select_trials(train_mask), criterion)
    return alphas
