import numpy as np
import pytest
from sklearn.metrics import confusion_matrix as sklearn_confusion_matrix
from sklearn.metrics import top_k_accuracy_score

from speakerfuse.numerics.evaluation.ranking import compute_confusion_matrix, rank_targets


def test_top_k_accuracy_and_confusion_matrix_match_scikit_learn():
    rng = np.random.default_rng(0)
    true_speakers = rng.integers(6, size=200)
    scores = rng.normal(size=(200, 6)) + np.eye(6)[true_speakers]
    test_indices, model_indices = np.indices(scores.shape).reshape(2, -1)
    trials = test_indices, scores.ravel(), model_indices == true_speakers[test_indices]
    for k in (1, 2, 5):
        assert rank_targets(*trials).compute_top_k_accuracy(k) == pytest.approx(
            top_k_accuracy_score(true_speakers, scores, k=k)
        )
    expected = sklearn_confusion_matrix(true_speakers, scores.argmax(axis=1))
    np.testing.assert_array_equal(compute_confusion_matrix(model_indices, *trials), expected)


def test_top_k_accuracy_is_expectation_under_random_tie_breaking():
    # One non-target ranks first; then two targets tie with two non-targets.
    scores, is_target = np.array([2, 1, 1, 1, 1, 0.0]), np.array([0, 1, 0, 1, 0, 0], bool)
    ranking = rank_targets(np.zeros(6, int), scores, is_target)
    assert [ranking.compute_top_k_accuracy(k) for k in (1, 2, 3, 4, 9)] == pytest.approx(
        [0, 1 / 2, 5 / 6, 1, 1]
    )
