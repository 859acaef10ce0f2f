from itertools import product

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from speakerfuse.numerics.embeddings.covariances import SpeakerCovariances, estimate_covariances
from speakerfuse.numerics.embeddings.linear_backend import LinearBackend, PooledVectors
from speakerfuse.numerics.embeddings.trial_scores import compute_trial_scores

DIM = 4


def generate_covariances(rng):
    within, between = (
        factor @ factor.T + 0.1 * np.eye(DIM) for factor in rng.normal(size=(2, DIM, DIM))
    )
    return SpeakerCovariances(within, between)


def compute_log_density(model, sessions):
    """Return the joint log density of (n, DIM) `sessions` of one speaker."""
    n = len(sessions)
    covariance = np.kron(np.eye(n), model.within) + np.kron(np.ones((n, n)), model.between)
    return multivariate_normal(cov=covariance).logpdf(sessions.ravel())


def test_plda_scores_equal_the_ratio_of_joint_gaussian_densities():
    rng = np.random.default_rng(0)
    model, vectors = generate_covariances(rng), rng.normal(size=(12, DIM))
    projection, variances = model.diagonalise_jointly()
    enrolment_groups, test_groups = [[0], [1, 2, 3], [4, 5], [6]], [[7], [8, 9, 10], [11]]
    pairs = list(product(enrolment_groups, test_groups))
    expected = [
        compute_log_density(model, vectors[enrolment + test])
        - compute_log_density(model, vectors[enrolment])
        - compute_log_density(model, vectors[test])
        for enrolment, test in pairs
    ]
    actual = compute_trial_scores(
        LinearBackend(None, projection, variances),
        PooledVectors.from_groups(vectors @ projection, enrolment_groups),
        PooledVectors.from_groups(vectors @ projection, test_groups),
        *np.indices((4, 3)).reshape(2, -1),
    )
    np.testing.assert_allclose(actual, expected, atol=1e-10)


@pytest.mark.parametrize("variances", [None, np.array([3.0, 2, 1, 0])])
def test_sparse_list_gets_the_scores_of_a_dense_one(variances):
    rng = np.random.default_rng(1)
    backend = LinearBackend(between_variances=variances)
    side = PooledVectors(rng.normal(size=(300, DIM)), rng.integers(1, 3, 300))
    dense = compute_trial_scores(backend, side, side, *np.indices((300, 300)).reshape(2, -1))
    rows, columns = rng.integers(300, size=(2, 400))
    sparse = compute_trial_scores(backend, side, side, rows, columns)
    np.testing.assert_allclose(sparse, dense.reshape(300, 300)[rows, columns], atol=1e-12)


def test_em_recovers_the_covariances_from_unequal_session_counts():
    rng = np.random.default_rng(2)
    model = generate_covariances(rng)
    speaker_index = rng.permutation(np.repeat(np.arange(20_000), rng.integers(1, 4, 20_000)))
    vectors = rng.multivariate_normal(np.zeros(DIM), model.between, 20_000)[speaker_index]
    vectors += rng.multivariate_normal(np.zeros(DIM), model.within, len(vectors))
    estimate = estimate_covariances(vectors, speaker_index)
    # Without EM, `between` would include over half of `within`.
    np.testing.assert_allclose(estimate.within, model.within, atol=0.05 * model.within.max())
    np.testing.assert_allclose(estimate.between, model.between, atol=0.05 * model.within.max())


def test_adaptation_adds_only_the_excess_variance():
    model = SpeakerCovariances(np.eye(2), np.eye(2))
    adapted = model.add_excess_variance(np.diag([6.0, 1.0]), weight=1)
    np.testing.assert_allclose(adapted.within, np.diag([4, 1]), atol=1e-12)
    np.testing.assert_allclose(adapted.between, np.diag([2, 1]), atol=1e-12)
