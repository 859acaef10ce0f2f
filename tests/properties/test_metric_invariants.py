"""Invariants of the detection metrics, for arbitrary scores."""

from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speakerfuse.numerics.evaluation.metrics import DetectionScores
from speakerfuse.settings import Costs

# Scores lie on a grid, so that ties are frequent and the transforms below create no new ties.
SCORES = st.lists(st.integers(-6, 6) | st.integers(-80, 80), min_size=1, max_size=20).map(
    lambda grid_indexes: np.array(grid_indexes) / 4
)
COSTS = st.builds(Costs, st.floats(0.001, 0.999), st.floats(0.1, 10), st.floats(0.1, 10))
RANK_METRICS = ("eer", "min_dcf", "min_cllr", "false_alarm_at_miss")


def compute_metrics(targets, nontargets, costs, metric_names=None):
    metrics = asdict(DetectionScores(targets, nontargets).compute_metrics(costs, 0.1))
    return {name: metrics[name] for name in metric_names or metrics}


@given(SCORES, SCORES, COSTS, st.integers(0, 99))
def test_metrics_are_invariant_to_trial_order(targets, nontargets, costs, seed):
    shuffled_scores = map(np.random.default_rng(seed).permutation, (targets, nontargets))
    assert compute_metrics(*shuffled_scores, costs) == compute_metrics(targets, nontargets, costs)


@given(SCORES, SCORES, COSTS, st.sampled_from([np.exp, np.arctan, lambda x: x**3 - 7]))
def test_rank_metrics_are_invariant_to_increasing_transform(targets, nontargets, costs, transform):
    expected = compute_metrics(targets, nontargets, costs, RANK_METRICS)
    actual = compute_metrics(transform(targets), transform(nontargets), costs, RANK_METRICS)
    assert actual == pytest.approx(expected)


@given(SCORES, SCORES, COSTS)
def test_metrics_are_within_bounds(targets, nontargets, costs):
    metrics, tolerance = compute_metrics(targets, nontargets, costs), 1e-12
    assert 0 <= metrics["eer"] <= 0.5 + tolerance
    assert (metrics["eer"] == 0) == (targets.min() > nontargets.max())
    assert 0 <= metrics["min_dcf"] <= min(metrics["act_dcf"], 1) + tolerance
    assert 0 <= metrics["min_cllr"] <= min(metrics["cllr"], 1) + tolerance
    assert 0 <= metrics["false_alarm_at_miss"] <= 1


@given(SCORES, SCORES, COSTS, st.integers(1, 3), st.integers(2, 3))
def test_repeating_trials_of_a_class_changes_only_counts(
    targets, nontargets, costs, n_target_repeats, n_nontarget_repeats
):
    expected = compute_metrics(targets, nontargets, costs)
    expected |= {
        "targets": n_target_repeats * len(targets),
        "nontargets": n_nontarget_repeats * len(nontargets),
    }
    actual = compute_metrics(
        np.tile(targets, n_target_repeats), np.tile(nontargets, n_nontarget_repeats), costs
    )
    assert actual == pytest.approx(expected)


@given(SCORES, SCORES, COSTS)
def test_metrics_are_invariant_to_swapping_classes(targets, nontargets, costs):
    # act_dcf is excluded: it is asymmetric for a score that equals the threshold.
    metric_names = ("eer", "min_dcf", "cllr", "min_cllr")
    swapped_metrics = compute_metrics(
        -nontargets, -targets, Costs(1 - costs.p_target, costs.c_fa, costs.c_miss), metric_names
    )
    assert swapped_metrics == pytest.approx(
        compute_metrics(targets, nontargets, costs, metric_names)
    )
