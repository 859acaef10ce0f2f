"""The classifier of the channel check."""

import numpy as np
import pytest

from speakerfuse.errors import InputError
from speakerfuse.numerics.scores.perceptron import fit_perceptron


def test_outputs_are_the_log_likelihood_ratios_of_a_nonlinear_problem():
    # The classes differ only in their spread, and the second feature is constant.
    rng, is_target = np.random.default_rng(0), np.arange(12_000) < 4000
    values = rng.normal(0, np.where(is_target, 1, 2))
    features = np.stack([100 + 10 * values, np.full(len(values), 7)])
    perceptron = fit_perceptron(features, is_target, np.ones(len(values)), 4, 1e-4)
    points = np.linspace(-2, 2, 9)
    actual = perceptron.compute_outputs(np.stack([100 + 10 * points, np.full(9, 1e3)]))
    np.testing.assert_allclose(actual, np.log(2) - 3 * points**2 / 8, atol=0.2)
    assert perceptron.accepts_features(2)
    assert not perceptron.accepts_features(3)


def test_trials_without_weight_have_no_effect():
    features, is_target = np.array([[1.0, -1, -1, 1]]), np.array([True, False, True, False])
    perceptron = fit_perceptron(features, is_target, np.array([1.0, 1, 0, 0]), 2, 1e-3)
    assert np.sign(perceptron.compute_outputs(features).round()).tolist() == [1, -1, -1, 1]


def test_one_class_is_rejected():
    with pytest.raises(InputError, match="both target and non-target"):
        fit_perceptron(np.ones((1, 2)), np.ones(2, bool), np.ones(2), 2, 1e-3)
