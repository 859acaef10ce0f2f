"""Closed-set identification: the rank of each test's true speaker among its candidates."""

from dataclasses import dataclass

import numpy as np

from speakerfuse.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Ranking:
    """Counts relative to the best target's score, for each test that has a target."""

    n_higher_nontargets: Ints  # non-targets that score higher
    n_tied_nontargets: Ints  # non-targets with the same score
    n_tied_targets: Ints  # targets with the same score, including the best target

    def compute_top_k_accuracy(self, k: int) -> float:
        """Return the fraction of tests that have a target among their `k` best candidates.

        The result is the expectation over random orderings of tied scores.
        """
        miss_probs = np.ones(len(self.n_higher_nontargets))
        for n_drawn in range(min(k, int(self.n_tied_nontargets.max()) + 1)):
            n_remaining = np.maximum(self.n_tied_nontargets - n_drawn, 0)
            miss_probs *= np.where(
                n_drawn < k - self.n_higher_nontargets,
                n_remaining / (n_remaining + self.n_tied_targets),
                1,
            )
        return float(1 - miss_probs.mean())


def rank_targets(test_index: Ints, scores: Floats, is_target: Bools) -> Ranking:
    """Rank each test's best target. All arguments are (n_trials,); `test_index` counts from 0."""
    best_target_scores = _compute_max_per_test(test_index, np.where(is_target, scores, -np.inf))
    has_target, is_tied = best_target_scores > -np.inf, scores == best_target_scores[test_index]
    masks = scores > best_target_scores[test_index], is_tied & ~is_target, is_tied & is_target
    return Ranking(
        *(
            np.bincount(test_index[mask], minlength=len(best_target_scores))[has_target]
            for mask in masks
        )
    )


def compute_confusion_matrix(
    model_index: Ints, test_index: Ints, scores: Floats, is_target: Bools
) -> Floats:
    """Return (n_models, n_models) test counts by best target (row) and best model (column).

    A test is divided equally between models that tie.
    """
    true_models = np.full(test_index.max() + 1, -1)
    sorted_target_rows = np.flatnonzero(is_target)[
        np.lexsort((-model_index[is_target], scores[is_target]))
    ]
    true_models[test_index[sorted_target_rows]] = model_index[sorted_target_rows]
    is_top = (scores == _compute_max_per_test(test_index, scores)[test_index]) & (
        true_models[test_index] >= 0
    )
    test_index = test_index[is_top]
    matrix = np.zeros((model_index.max() + 1,) * 2)
    np.add.at(
        matrix,
        (true_models[test_index], model_index[is_top]),
        1 / np.bincount(test_index)[test_index],
    )
    return matrix


def _compute_max_per_test(test_index: Ints, scores: Floats) -> Floats:
    max_scores = np.full(test_index.max() + 1, -np.inf)
    np.maximum.at(max_scores, test_index, scores)
    return max_scores
