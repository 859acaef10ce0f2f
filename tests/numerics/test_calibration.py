import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from speakerfuse.numerics.evaluation.folds import generate_speaker_folds
from speakerfuse.numerics.scores.logistic import fit_logistic_regression


def generate_system_scores():
    """Return correlated (3, 3300) scores of systems with different scales, and `is_target`."""
    rng = np.random.default_rng(0)
    is_target = np.arange(3300) < 300
    latent_scores = rng.normal(size=len(is_target)) + 2 * is_target
    scores = latent_scores + rng.normal(size=(3, len(latent_scores)))
    return scores * [[1], [0.01], [-50]] + 7, is_target


@pytest.mark.parametrize("prior", [0.5, 0.01])
@pytest.mark.parametrize("regularisation", [1e-9, 0.1, 100])
def test_weights_match_scikit_learn(prior, regularisation):
    scores, is_target = generate_system_scores()
    balancing_weights = np.where(is_target, 1 / 300, 1 / 3000)
    stds = np.sqrt(np.diag(np.cov(scores, aweights=balancing_weights, ddof=0)))
    entropy = -prior * np.log(prior) - (1 - prior) * np.log(1 - prior)
    oracle = LogisticRegression(
        alpha=regularisation * 3300 / (4 * 300 * 3000), tol=1e-12, solver="newton-cholesky"
    )
    trial_weights = balancing_weights * np.where(is_target, prior, 1 - prior) / entropy
    oracle.fit(scores.T / stds, is_target, trial_weights)
    weights, offset = fit_logistic_regression(scores, is_target, prior, regularisation)
    assert weights == pytest.approx(oracle.coef_[0] / stds, rel=1e-5)
    assert offset == pytest.approx(oracle.intercept_[0] - np.log(prior / (1 - prior)), rel=1e-5)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
@pytest.mark.parametrize("n_trials_per_class", [1, 10, 1000])
def test_llrs_of_separable_scores_are_bounded_by_trial_count(n_trials_per_class, scale):
    scores = np.repeat([[1.0, -1.0]], n_trials_per_class, axis=1) * scale
    (weight,), offset = fit_logistic_regression(scores, scores[0] > 0, 0.5, 0.1)
    assert np.log(n_trials_per_class + 1) < weight * scale < np.log(n_trials_per_class + 1) + 2.5
    assert offset == pytest.approx(0, abs=1e-6)


def test_constant_input_gets_zero_weight_and_duplicates_get_equal_weights():
    scores, is_target = generate_system_scores()
    (single_weight,), _ = fit_logistic_regression(scores[:1], is_target, 0.5, 1e-9)
    inputs = np.array([scores[0], scores[0], np.full(len(is_target), 0.1)])
    weights, _ = fit_logistic_regression(inputs, is_target, 0.5, 1e-6)
    assert weights == pytest.approx([single_weight / 2, single_weight / 2, 0], rel=1e-4)


def test_folds_are_speaker_disjoint_and_test_each_trial_once():
    speaker_pairs = np.random.default_rng(0).integers(23, size=(2, 500))
    folds = list(generate_speaker_folds(speaker_pairs))
    assert (sum(is_test for is_test, _ in folds) == 1).all()
    for is_test, is_training in folds:
        assert is_training.any()
        assert not {*speaker_pairs[:, is_test].ravel()} & {*speaker_pairs[:, is_training].ravel()}
