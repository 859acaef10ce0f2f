import numpy as np
import pytest

from benchmarks.coverage import Population, estimate_coverage
from speakerfuse.numerics.evaluation.bootstrap import Bootstrap
from speakerfuse.numerics.evaluation.metrics import DetectionScores
from speakerfuse.settings import Costs


@pytest.mark.parametrize("decimals", [0, 6])
def test_resample_repeats_trials_by_speaker_draw_counts(decimals):
    population = Population(7, 3, 0.5, 2)
    speaker_pairs, is_target, (scores, _) = population.simulate_trials(np.random.default_rng(0))
    scores = scores.round(decimals)
    scores[::11] = np.nan
    resampled_metrics = Bootstrap(speaker_pairs, is_target, 30).resample_measures(scores, Costs())
    rng = np.random.default_rng(0)
    for resample_index in range(30):
        draw_counts = np.bincount(rng.integers(7, size=7), minlength=7)[speaker_pairs]
        trial_counts = draw_counts[0] * np.where(is_target, 1, draw_counts[1]) * ~np.isnan(scores)
        target_scores, nontarget_scores = (
            np.repeat(scores[mask], trial_counts[mask]) for mask in (is_target, ~is_target)
        )
        expected = DetectionScores(target_scores, nontarget_scores).compute_metrics(Costs(), 0.2)
        for name, samples in resampled_metrics.items():
            assert samples[resample_index] == pytest.approx(getattr(expected, name))


@pytest.mark.parametrize("population", [Population(15, 8, 0.5, 3.3), Population(30, 4, 0.3, 2.5)])
def test_confidence_intervals_cover_true_metrics(population):
    coverage = estimate_coverage(population, n_runs=100, n_resamples=200)
    assert min(coverage["eer"], coverage["min_dcf"], coverage["difference"]) >= 0.9
