from dataclasses import astuple

import numpy as np
import pytest
import reference
from sklearn.mixture import GaussianMixture

from speakerfuse.numerics.gmm.family import GmmFamily
from speakerfuse.numerics.gmm.mixture import Mixture
from speakerfuse.numerics.gmm.selection import select_gaussians
from speakerfuse.numerics.gmm.statistics import accumulate_statistics
from speakerfuse.numerics.gmm.training import fit_single_gaussian, split_components, update_mixture
from speakerfuse.numerics.kernels.jit import compute_fast_exp
from speakerfuse.settings import Adaptation, Scoring


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def generate_mixture(rng, n_components, feature_dim=7, offset=0):
    shape = (n_components, feature_dim)
    weights = rng.dirichlet(np.full(n_components, 5))
    return Mixture(weights, rng.normal(offset, 1, shape), rng.uniform(0.3, 2, shape))


def sample_frames(rng, mixture, n_frames):
    components = rng.choice(mixture.n_components, n_frames, p=mixture.weights)
    frames = rng.normal(mixture.means[components], mixture.variances[components] ** 0.5)
    return frames.astype(np.float32)


def assert_scores_match_reference(ubm, mean_shifts, segments, top, atol=1e-5):
    scores = GmmFamily(ubm).score_segments(
        lambda: np.array_split(mean_shifts, 2), segments, Scoring("llr", top)
    )
    expected = [
        [
            reference.compute_mean_llr(*astuple(ubm), ubm.means + shift, frames, top)
            for frames in segments
        ]
        for shift in mean_shifts
    ]
    np.testing.assert_allclose(scores, expected, atol=atol, rtol=1e-6)


def test_fast_exp_matches_numpy():
    exponents = np.linspace(-12, 0, 3001, dtype=np.float32)
    np.testing.assert_allclose(
        [compute_fast_exp(value) for value in exponents], np.exp(exponents.astype(float)), rtol=1e-6
    )
    assert 0 < compute_fast_exp(np.float32(-1e30)) < 1e-29


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("n_iterations", "feature_dim"), [(1, 39), (8, 7)])
def test_em_matches_scikit_learn(rng, n_iterations, feature_dim):
    mixture = generate_mixture(rng, 12, feature_dim)
    frames = sample_frames(rng, mixture, 6000) * np.float32(1.2)
    oracle = GaussianMixture(
        12,
        covariance_type="diag",
        reg_covar=0,
        tol=0,
        max_iter=n_iterations,
        weights_init=mixture.weights,
        means_init=mixture.means,
        precisions_init=1 / mixture.variances,
    ).fit(frames.astype(float))
    for _ in range(n_iterations):
        statistics = accumulate_statistics(mixture, frames[:1000])
        statistics += accumulate_statistics(mixture, frames[1000:])
        mixture = update_mixture(mixture, statistics, 1e-6)
    assert statistics.log_likelihood / 6000 == pytest.approx(oracle.lower_bound_, abs=1e-4)
    np.testing.assert_allclose(mixture.weights, oracle.weights_, atol=1e-5)
    np.testing.assert_allclose(mixture.means, oracle.means_, atol=1e-4)
    np.testing.assert_allclose(mixture.variances, oracle.covariances_, rtol=1e-4)


def test_splitting_recovers_clusters_despite_offset_and_constant_feature(rng):
    centres = 5000 + np.array([[-9, 0, 0], [0, 4, 0], [9, 0, 0]])
    frames = (np.repeat(centres, 800, axis=0) + rng.normal(0, [1, 1, 0], (2400, 3))).astype("f4")
    mixture = fit_single_gaussian(frames)
    while mixture.n_components < 3:
        mixture = split_components(mixture, 3)
        for _ in range(40):
            mixture = update_mixture(mixture, accumulate_statistics(mixture, frames), 1e-3)
    np.testing.assert_allclose(mixture.means[mixture.means[:, 0].argsort()], centres, atol=0.15)
    np.testing.assert_allclose(mixture.variances[:, :2], 1, atol=0.2)


def test_empty_components_are_replaced(rng):
    mixture = generate_mixture(rng, 6)
    frames = sample_frames(rng, mixture, 2000)
    mixture.means[2:] += 100
    updated_mixture = update_mixture(mixture, accumulate_statistics(mixture, frames), 0.01)
    assert updated_mixture.n_components == 6
    assert updated_mixture.weights.sum() == pytest.approx(1)
    assert accumulate_statistics(updated_mixture, frames).counts.min() > 50


def test_variances_are_floored(rng):
    frames = np.r_[np.full((500, 2), 8), rng.normal(size=(500, 2))].astype(np.float32)
    mixture = Mixture(np.full(2, 0.5), np.array([[8.0, 8], [0, 0]]), np.ones((2, 2)))
    updated_mixture = update_mixture(mixture, accumulate_statistics(mixture, frames), 0.01)
    np.testing.assert_allclose(updated_mixture.variances[0], 0.01 * frames.var(axis=0), rtol=1e-4)


@pytest.mark.parametrize("offset", [0, 3000])
def test_map_adaptation_matches_reference(rng, offset):
    ubm = generate_mixture(rng, 20, offset=offset)
    frames = sample_frames(rng, ubm, 700) + np.float32(0.4)
    mean_shifts = GmmFamily(ubm).build_model([frames], Adaptation())
    np.testing.assert_allclose(
        ubm.means + mean_shifts,
        reference.compute_map_means(*astuple(ubm), frames),
        atol=1e-4,
        rtol=0,
    )


def test_unobserved_component_keeps_ubm_mean_at_zero_relevance(rng):
    ubm = generate_mixture(rng, 4)
    frames = sample_frames(rng, ubm, 100)
    ubm.means[3] += 100
    mean_shifts = GmmFamily(ubm).build_model([frames], Adaptation(relevance=0))
    assert mean_shifts[:3].all()
    assert not mean_shifts[3].any()


@pytest.mark.parametrize(
    ("n_components", "top"),
    [(1, 5), (3, 5), (37, 1), (37, 7), (37, 0), (256, 5), (300, 17), (300, 40), (40, 39)],
)
def test_scores_match_float64_reference(rng, n_components, top):
    ubm = generate_mixture(rng, n_components)
    mean_shifts = rng.normal(0, 0.3, (11, *ubm.means.shape)).astype(np.float32)
    assert_scores_match_reference(
        ubm, mean_shifts, [sample_frames(rng, ubm, n_frames) for n_frames in (1, 129, 900)], top
    )


def test_scores_match_reference_across_chunks_of_long_segment(rng):
    ubm = generate_mixture(rng, 128, 3)
    mean_shifts = rng.normal(0, 0.3, (2, 128, 3)).astype(np.float32)
    assert_scores_match_reference(
        ubm, mean_shifts, [sample_frames(rng, ubm, n_frames) for n_frames in (50, 9000, 50)], top=0
    )


def test_scores_match_reference_with_large_feature_offset(rng):
    ubm = generate_mixture(rng, 40, offset=3000)
    mean_shifts = rng.normal(0, 0.3, (2, 40, 7)).astype(np.float32)
    assert_scores_match_reference(ubm, mean_shifts, [sample_frames(rng, ubm, 300)], 5)


def test_scores_match_reference_where_exp_would_overflow(rng):
    ubm = generate_mixture(rng, 40)
    mean_shifts = rng.normal(0, 10, (4, 40, 7)).astype(np.float32)
    assert_scores_match_reference(
        ubm, mean_shifts, [sample_frames(rng, ubm, 100) * np.float32(30)], 5, atol=1e-3
    )


def test_gaussian_selection_resolves_near_ties_as_in_float64(rng):
    near_duplicate_means = np.repeat(rng.normal(size=(16, 7)), 4, axis=0)
    near_duplicate_means += rng.normal(0, 1e-7, (64, 7))
    ubm = Mixture(np.full(64, 1 / 64), near_duplicate_means, np.ones((64, 7)))
    frames = sample_frames(rng, ubm, 500)
    expected = np.argsort(-reference.compute_log_densities(*astuple(ubm), frames), axis=1)[:, :5]
    actual = select_gaussians(ubm, frames, 5).components
    assert np.sort(actual).tolist() == np.sort(expected).tolist()


@pytest.mark.parametrize("n_components", [1, 16, 40])
def test_posteriors_are_normalised_at_archive_value_limits(rng, n_components):
    means = rng.normal(size=(n_components, 39))
    ubm = Mixture(np.full(n_components, 1 / n_components), means, np.full(means.shape, 1e-12))
    frames = np.full((50, 39), 1e9, np.float32)
    assert accumulate_statistics(ubm, frames).counts.sum() == pytest.approx(50)
    selection = select_gaussians(ubm, frames, min(5, n_components))
    assert (np.diff(np.sort(selection.components).astype(int), append=n_components) > 0).all()
    assert np.exp(selection.log_posteriors).sum(axis=1) == pytest.approx(1)
