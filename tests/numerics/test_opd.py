import numpy as np
import pytest
import reference
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.mixture import GaussianMixture

from speakerfuse.numerics.gmm.batch import GmmBatch
from speakerfuse.numerics.gmm.training import fit_mixture
from speakerfuse.numerics.opd.background import (
    compute_speaker_distances,
    select_background_speakers,
)
from speakerfuse.numerics.opd.secondary import SecondaryTrainer
from speakerfuse.numerics.opd.training import fit_primary_models
from speakerfuse.numerics.opd.vectors import compute_background_llr, compute_opd_vectors
from speakerfuse.settings import OpdTraining


@pytest.mark.parametrize(("n_mixtures", "n_components"), [(1, 1), (40, 7), (2, 300)])
def test_batch_log_likelihoods_match_scikit_learn(n_mixtures, n_components):
    rng = np.random.default_rng(0)
    shape = (n_mixtures, n_components, 5)
    weights = rng.dirichlet(np.ones(n_components), n_mixtures)
    parameters = weights, 1000 + rng.normal(size=shape), rng.uniform(0.5, 2, shape)
    frames = (1000 + rng.normal(size=(600, 5))).astype(np.float32)
    expected = [
        reference.compute_frame_likelihoods(*gmm, frames) for gmm in zip(*parameters, strict=True)
    ]
    actual = GmmBatch(*parameters).compute_log_likelihoods(frames)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_fitted_mixture_reaches_scikit_learn_log_likelihood():
    rng = np.random.default_rng(0)
    frames = rng.normal(size=(3000, 3)) + 4 * rng.normal(size=(4, 3))[rng.integers(4, size=3000)]
    batch = GmmBatch.from_mixtures([fit_mixture(frames, 4, 1e-4)])
    oracle = GaussianMixture(4, covariance_type="diag", n_init=3, random_state=0).fit(frames)
    actual = batch.compute_log_likelihoods(frames).mean()
    assert actual == pytest.approx(oracle.score(frames), abs=0.1)


def test_opd_vectors_match_formula_of_each_entry_type():
    log_likelihoods = np.log([[1, 4], [2, 4], [5, 8]], dtype=np.float32) - 500
    np.testing.assert_array_equal(compute_opd_vectors(log_likelihoods, "log"), log_likelihoods.T)
    posteriors = compute_opd_vectors(log_likelihoods, "share")
    np.testing.assert_allclose(posteriors, [[1 / 8, 2 / 8, 5 / 8], [0.25, 0.25, 0.5]], 1e-4)
    centred_vectors = compute_opd_vectors(log_likelihoods, "centred")
    np.testing.assert_allclose(centred_vectors[1], np.log(2) / 3 * np.array([-1, -1, 2]), atol=1e-4)


def test_llr_is_relative_to_mean_background_likelihood():
    target, background = np.log([6, 1]) - 2000, np.log([[1, 3], [3, 5]]) - 2000
    assert compute_background_llr(target, background) == pytest.approx(np.log([6 / 2, 1 / 4]))


def test_speaker_distance_sums_llrs_of_both_directions():
    distances = compute_speaker_distances(
        -10, np.array([-13, -9]), np.array([-20, -20]), np.array([-24, -20])
    )
    assert distances == pytest.approx([7, 1e-6])


def select_background_positions(positions, n_close, n_far):
    """Return the selected `positions` of candidates on a line, with the target speaker at 0."""
    pairwise_distances = np.abs(positions[:, None] - positions)
    indices = select_background_speakers(np.abs(positions), pairwise_distances, n_close, n_far)
    return list(positions[indices])


def test_background_selection_maximises_diversity():
    positions = np.array([1.5, 1, -2, 3, -9, 10, 8])
    # Close: after 1, the distance ratios are 0.5/1.5, 3/2, 2/3, 10/9, 9/10 and 7/8.
    # Far: after 10, the distance products are 19 * 9, 2 * 8, 7 * 3 and 8.5 * 1.5.
    assert select_background_positions(positions, n_close=2, n_far=2) == [1, -2, 10, -9]
    # After 1 and -2, the highest mean distance ratio is 2/1.5; others are 3.5/3 and 10.5/10.
    assert select_background_positions(positions, n_close=3, n_far=0) == [1, -2, 1.5]
    assert sorted(select_background_positions(positions, n_close=4, n_far=3)) == sorted(positions)


def test_close_speakers_are_selected_from_twenty_nearest():
    positions = np.r_[np.arange(1, 21), -21]
    assert select_background_positions(positions, n_close=2, n_far=0) == [1, 20]


def compute_secondary_scores(training, target_vectors, impostor_vectors, test_vectors):
    model = SecondaryTrainer(training, impostor_vectors).train_model(target_vectors)
    target_log_likelihoods, *impostor_log_likelihoods = model.compute_log_likelihoods(test_vectors)
    return target_log_likelihoods - sum(impostor_log_likelihoods)


def test_single_gaussian_secondary_models_match_reference():
    rng = np.random.default_rng(0)
    target_vectors, impostor_vectors = rng.normal(1, 2, (48, 3)), rng.normal(0, 1, (500, 3))
    test_vectors = rng.normal(size=(20, 3))

    def score_gaussian(mean, variance):
        return reference.compute_frame_likelihoods(
            np.ones(1), mean[None], variance[None], test_vectors
        )

    target_log_likelihoods, impostor_log_likelihoods = (
        score_gaussian(vectors.mean(axis=0), vectors.var(axis=0))
        for vectors in (target_vectors, impostor_vectors)
    )
    adapted_mean = 0.75 * target_vectors.mean(axis=0) + 0.25 * impostor_vectors.mean(axis=0)
    adapted_log_likelihoods = score_gaussian(adapted_mean, impostor_vectors.var(axis=0))
    for secondary_type, expected in {
        "own": target_log_likelihoods,
        "ratio": target_log_likelihoods - impostor_log_likelihoods,
        "adapted": adapted_log_likelihoods - impostor_log_likelihoods,
    }.items():
        training = OpdTraining(secondary=secondary_type, secondary_components=1)
        actual = compute_secondary_scores(training, target_vectors, impostor_vectors, test_vectors)
        assert actual == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("shrinkage", [1e-4, 0.3, 1])
def test_linear_secondary_model_matches_scikit_learn_lda(shrinkage):
    rng = np.random.default_rng(0)
    impostor_vectors = rng.normal(size=(500, 3)) @ rng.normal(size=(3, 3))
    target_vectors = impostor_vectors + np.array([1, 0.5, -1])
    lda = LinearDiscriminantAnalysis("lsqr", shrinkage).fit(
        np.r_[target_vectors, impostor_vectors], [1] * 500 + [0] * 500
    )
    training = OpdTraining(secondary="linear", shrinkage=shrinkage)
    scores = compute_secondary_scores(training, target_vectors, impostor_vectors, impostor_vectors)
    assert np.corrcoef(scores, lda.decision_function(impostor_vectors))[0, 1] > 0.99999
    assert scores.mean() == pytest.approx(0, abs=1e-4)
    assert shrinkage > 0.1 or scores.std() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("cross_validate", [False, True])
def test_held_out_frames_are_paired_with_model_not_trained_on_them(cross_validate):
    splits = np.random.default_rng(0).normal(size=(2, 100, 2)) + np.array([0, 10])[:, None, None]
    models = fit_primary_models(*splits, OpdTraining(components=1, cross_validate=cross_validate))
    mean_pairs = [
        (round(frames.mean()), round(gmm.means.mean())) for frames, gmm in models.held_out
    ]
    assert mean_pairs == [(10, 0), (0, 10)][: 1 + cross_validate]
    assert round(models.primary.means.mean()) == 5 * cross_validate
