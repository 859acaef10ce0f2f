import numpy as np
import pytest
from scipy.linalg import subspace_angles
from scipy.special import softmax
from scipy.stats import multivariate_normal, norm

from speakerfuse.numerics.gmm.mixture import Mixture
from speakerfuse.numerics.subspace.eigenchannels import (
    Eigenchannels,
    initialise_loadings,
    reestimate_loadings,
)
from speakerfuse.numerics.subspace.statistics import (
    AlignmentFeatureSelector,
    BaumWelchStatistics,
    TemperedMixture,
    fit_statistics_extractor,
)
from speakerfuse.settings import FrontEnd, SubspaceTraining


def test_alignment_columns_select_low_cepstra_energy_and_pitch():
    front_end = FrontEnd(cepstra=4, derivatives=1, pitch=True)
    columns = SubspaceTraining(align_cepstra=2).get_alignment_columns(front_end)
    assert columns == [0, 1, 4, 5, 6, 9, 10, 11, 12, 13]


def test_statistics_are_whitened_and_match_formula():
    rng = np.random.default_rng(0)
    mixture = Mixture(np.array([0.3, 0.7]), np.array([[-7.0], [3.0]]), np.array([[1.0], [2.0]]))
    assignments = (rng.random(20_000) < 0.7).astype(int)
    first_column = mixture.means[assignments, 0] + rng.normal(size=len(assignments))
    second_column = 0.8 * first_column + rng.normal(size=len(assignments)) * 0.1
    frames = (np.c_[first_column, second_column] + 500).astype(np.float32)
    selector = AlignmentFeatureSelector(np.array([0]), is_centred=True)
    extractor = fit_statistics_extractor(
        selector, TemperedMixture(mixture, 3.0), selector.select_features(frames), frames
    )
    for component, whitener in enumerate(extractor.whiteners):
        whitened_frames = frames[assignments == component] @ whitener
        assert np.cov(whitened_frames.T) == pytest.approx(np.eye(2), abs=0.03)

    segment = frames[:1300].astype(float)
    alignment_features = segment[:, :1] - segment[:, :1].mean()
    log_densities = np.log(mixture.weights) + norm.logpdf(
        alignment_features, [-7, 3], np.sqrt([1, 2])
    )
    posteriors = softmax(log_densities / 3, axis=1)
    expected = [
        posteriors[:, k] @ (segment - extractor.centres[k]) @ extractor.whiteners[k] for k in (0, 1)
    ]
    statistics = extractor.compute_statistics(frames[:1300])
    assert statistics.counts == pytest.approx(posteriors.sum(axis=0), rel=1e-4)
    assert statistics.first_order == pytest.approx(np.array(expected), abs=0.5)
    assert np.abs(statistics.first_order).max() > 10


def generate_statistics(n_segments):
    """Return random (6, 4, 2) loadings, and statistics of `n_segments` sampled with them."""
    rng = np.random.default_rng(1)
    loadings = rng.normal(size=(6, 4, 2)) * [0.5, 0.2]
    counts = rng.uniform(1, 30, (n_segments, 6, 1))
    first_order = counts * np.einsum("cdr,nr->ncd", loadings, rng.normal(size=(n_segments, 2)))
    first_order += np.sqrt(counts) * rng.normal(size=first_order.shape)
    return loadings, BaumWelchStatistics(
        counts[..., 0].astype(np.float32), first_order.astype(np.float32)
    )


def test_em_recovers_true_subspace_and_never_decreases_likelihood():
    true_loadings, block = generate_statistics(3000)
    initial_loadings = initialise_loadings(lambda function: function(block), true_loadings.shape)
    true_matrix = true_loadings.reshape(-1, 2)
    assert subspace_angles(initial_loadings.reshape(-1, 2), true_matrix).max() < 0.15
    loadings = np.random.default_rng(2).normal(size=true_loadings.shape).astype(np.float32)
    log_likelihoods = []
    for _ in range(8):
        moments = Eigenchannels(loadings).accumulate_moments(block)
        loadings = reestimate_loadings(moments)
        log_likelihoods.append(moments.log_likelihood)
    assert (np.diff(log_likelihoods) > -0.1).all()
    estimated_matrix = loadings.reshape(-1, 2)
    expected_covariance = true_matrix @ true_matrix.T
    assert estimated_matrix @ estimated_matrix.T == pytest.approx(expected_covariance, abs=0.08)


def test_compensation_and_likelihood_match_joint_gaussian():
    loadings, block = generate_statistics(1)
    flat_loadings, counts = loadings.reshape(-1, 2), np.repeat(block.counts[0], 4).astype(float)
    means = block.first_order.ravel() / counts
    session_covariance = flat_loadings @ flat_loadings.T
    total_covariance = session_covariance + np.diag(1 / counts / 0.1)
    session_offset = session_covariance @ np.linalg.solve(total_covariance, means)
    eigenchannels = Eigenchannels(loadings.astype(np.float32))
    statistics = BaumWelchStatistics(block.counts[0], block.first_order[0])
    compensated = eigenchannels.compensate_statistics(statistics, frame_weight=0.1)
    assert compensated.ravel() == pytest.approx(counts * (means - session_offset), abs=1e-3)
    subspace_log_likelihood, baseline_log_likelihood = (
        multivariate_normal(cov=covariance + np.diag(1 / counts)).logpdf(means)
        for covariance in (session_covariance, 0)
    )
    assert eigenchannels.accumulate_moments(block).log_likelihood == pytest.approx(
        subspace_log_likelihood - baseline_log_likelihood, abs=1e-3
    )
