import numpy as np
import pytest
from llreval.quick_eval import tarnon_2_eer_cllr_mincllr

from speakerfuse.numerics.evaluation.metrics import DetectionScores
from speakerfuse.settings import Costs


def compute_metrics(targets, nontargets, costs=Costs(), miss_rate=0.2):
    scores = DetectionScores(np.array(targets, float), np.array(nontargets, float))
    return scores.compute_metrics(costs, miss_rate)


@pytest.mark.parametrize("decimals", [0, 1, 8])
@pytest.mark.parametrize("separation", [-1, 0.5, 3])
def test_metrics_match_llreval_and_exhaustive_threshold_search(separation, decimals):
    rng = np.random.default_rng(decimals)
    targets = rng.normal(separation, 2, 150).round(decimals)
    nontargets = rng.normal(0, 1, 900).round(decimals)
    metrics = compute_metrics(targets, nontargets, Costs(0.2, 1, 3))
    expected = tarnon_2_eer_cllr_mincllr(targets, nontargets)
    assert (metrics.eer, metrics.cllr, metrics.min_cllr) == pytest.approx(expected, abs=1e-6)

    thresholds = np.r_[targets, nontargets, np.inf][:, None]
    miss_rates = (targets < thresholds).mean(1)
    false_alarm_rates = (nontargets >= thresholds).mean(1)
    assert metrics.min_dcf == pytest.approx((miss_rates + 12 * false_alarm_rates).min())
    assert metrics.false_alarm_at_miss == pytest.approx(false_alarm_rates[miss_rates <= 0.2].min())


def test_metrics_of_four_trials_match_analytic_values():
    metrics = compute_metrics([1, 3], [0, 2], Costs(0.5, 1, 1), miss_rate=0)
    assert (metrics.eer, metrics.min_dcf, metrics.min_cllr) == (0.25, 0.5, 0.5)
    assert (metrics.act_dcf, metrics.false_alarm_at_miss) == (1, 0.5)  # a score of 0 is accepted


def test_roc_has_vertex_at_each_target_and_is_diagonal_only_at_ties():
    roc = DetectionScores(np.array([1.0, 3]), np.array([0.0, 2, 3, 4])).roc
    vertices = list(zip(roc.misses.tolist(), roc.false_alarms.tolist(), strict=True))
    assert vertices == [(0, 4), (0, 3), (1, 3), (1, 2), (2, 1), (2, 0)]


def test_constant_scores_give_chance_level_metrics():
    metrics = compute_metrics([0] * 3, [0] * 7)
    assert (metrics.eer, metrics.min_dcf, metrics.min_cllr) == (0.5, 1, 1)
    assert metrics.cllr == pytest.approx(1)


def test_large_separable_scores_give_zero_error():
    metrics = compute_metrics([1e6, 2e6], [-1e6])
    assert (metrics.eer, metrics.min_dcf, metrics.act_dcf) == (0, 0, 0)
    assert (metrics.cllr, metrics.min_cllr) == (0, 0)
