"""Scores of a list of trials under a linear back end, and cohort statistics for AS-norm."""

from collections.abc import Callable

import numpy as np

from speakerfuse.arrays import Bools, Floats, Ints
from speakerfuse.numerics.embeddings.linear_backend import LinearBackend, PooledVectors

# A cell of a matrix product costs about this many times less than a separate inner product.
_MAX_CELLS_PER_TRIAL = 24
_MIN_SLICE_FRACTION = 0.8
_GATHERED_VALUES = 1 << 16  # per side, so that they stay in the cache
_COHORT_BLOCK_CELLS = 1 << 21


def compute_trial_scores(
    backend: LinearBackend,
    enrolment: PooledVectors,
    test: PooledVectors,
    enrolment_index: Ints,
    test_index: Ints,
) -> Floats:
    """Return the score of row `enrolment_index[i]` against row `test_index[i]`, for each i."""
    scores, test_counts = np.empty(len(test_index)), np.unique(test.counts)
    for count in test_counts:
        trial_rows: Ints | slice = slice(None)
        if len(test_counts) > 1:
            trial_rows = np.flatnonzero(test.counts[test_index] == count)
            if not len(trial_rows):
                continue
        enrolment_rows, row_index = _find_used_rows(enrolment_index[trial_rows], True)
        test_rows, column_index = _find_used_rows(test_index[trial_rows], len(test_counts) == 1)
        factors = backend.compute_factors(
            enrolment.select_rows(enrolment_rows), test.select_rows(test_rows)
        )
        scores[trial_rows] = _multiply_row_pairs(*factors, row_index, column_index)
    return scores


def compute_cohort_statistics(
    backend: LinearBackend,
    side: PooledVectors,
    cohort: PooledVectors,
    top_count: int,
    get_impostor_mask: Callable[[slice], Bools],
) -> tuple[Floats, Floats, Ints]:
    """Return the mean, standard deviation and number of each row's `top_count` cohort scores.

    `get_impostor_mask(rows)` gives the (n_rows, n_cohort) mask of the pairs that may be used.
    """
    side_factors, cohort_factors = backend.compute_factors(side, cohort)
    top_count, block_rows = min(top_count, len(cohort)), _COHORT_BLOCK_CELLS // len(cohort) + 1
    means, stds, counts = np.empty(len(side)), np.empty(len(side)), np.empty(len(side), int)
    for start in range(0, len(side), block_rows):
        rows = slice(start, start + block_rows)
        scores = side_factors[rows] @ cohort_factors.T
        scores[~get_impostor_mask(rows)] = -np.inf
        scores.partition(-top_count, axis=1)
        top_scores = scores[:, -top_count:].astype(float)
        counts[rows] = (is_used := top_scores > -np.inf).sum(axis=1)
        divisors = counts[rows].clip(1)
        means[rows] = top_scores.sum(axis=1, where=is_used) / divisors
        squared_deviations = (top_scores - means[rows, None]) ** 2
        stds[rows] = np.sqrt(squared_deviations.sum(axis=1, where=is_used) / divisors)
    return means, stds, counts


def _find_used_rows(index: Ints, can_add_rows: bool) -> tuple[Ints | slice, Ints]:
    """Return the distinct values of `index`, and each entry's index among them, without sorting.

    With `can_add_rows`, a range that is mostly used becomes a slice, which avoids a copy.
    """
    is_used, start = np.bincount(index) > 0, int(index.min())
    if can_add_rows and is_used[start:].mean() > _MIN_SLICE_FRACTION:
        return slice(start, len(is_used)), index - start
    return np.flatnonzero(is_used), (np.cumsum(is_used, dtype=np.int32) - 1)[index]


def _multiply_row_pairs(left: Floats, right: Floats, left_index: Ints, right_index: Ints) -> Floats:
    """Return the inner product of `left[left_index[i]]` and `right[right_index[i]]` for each i."""
    if len(left) * len(right) <= _MAX_CELLS_PER_TRIAL * len(left_index):
        products: Floats = (left @ right.T)[left_index, right_index]
        return products
    products, block_size = np.empty(len(left_index)), _GATHERED_VALUES // left.shape[1] + 1
    for start in range(0, len(products), block_size):
        block = slice(start, start + block_size)
        products[block] = np.vecdot(
            left.take(left_index[block], axis=0), right.take(right_index[block], axis=0)
        )
    return products
