import numpy as np
import pytest

from speakerfuse.numerics.scores.opinion_pool import (
    PoolTrials,
    choose_alpha,
    choose_held_out_alphas,
)


@pytest.mark.parametrize("criterion", ["min-dcf", "eer", "accuracy"])
@pytest.mark.parametrize("scale", [1, 1000])
def test_optimal_alpha_cancels_anticorrelated_noise(criterion, scale):
    rng = np.random.default_rng(0)
    is_target, noise = np.arange(2000) % 10 == 0, 4 * rng.normal(size=2000)
    trials = PoolTrials(
        is_target + noise, scale * (is_target - noise), is_target, np.arange(2000) // 10
    )
    alpha = choose_alpha(trials, criterion)
    assert alpha / (1 - alpha) == pytest.approx(scale, rel=0.05)
    assert trials.compute_error(alpha, criterion) == 0


def test_held_out_alpha_is_independent_of_trials_of_its_speakers():
    rng = np.random.default_rng(0)
    speaker_pairs = np.indices((10, 10, 30))[:2].reshape(2, -1)
    is_target = speaker_pairs[0] == speaker_pairs[1]
    first_scores, second_scores = is_target + rng.normal(size=(2, 3000))
    original_alphas = choose_held_out_alphas(
        PoolTrials(first_scores, second_scores, is_target, np.arange(3000)), speaker_pairs, "eer"
    )
    has_speaker_3 = (speaker_pairs == 3).any(axis=0)
    second_scores[has_speaker_3] -= 50 * (is_target[has_speaker_3] - 0.5)
    perturbed_alphas = choose_held_out_alphas(
        PoolTrials(first_scores, second_scores, is_target, np.arange(3000)), speaker_pairs, "eer"
    )
    assert (perturbed_alphas == original_alphas)[has_speaker_3].all()
    assert (perturbed_alphas != original_alphas)[~has_speaker_3].mean() > 0.5


def test_pooled_scores_have_same_scale_for_every_alpha():
    first_scores, second_scores = np.array([1.0, 1, 3, 3]), np.array([-100.0, -120, -100, -120])
    trials = PoolTrials(first_scores, second_scores, np.zeros(4, bool), np.arange(4))
    assert trials.pool_scores_per_trial(np.array([1, 0, 0, 1])) == pytest.approx([-1, -1, 1, 1])
