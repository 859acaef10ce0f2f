"""Unoptimised float64 reference implementations for diagonal-covariance GMMs."""

import numpy as np
from scipy.special import logsumexp, softmax
from sklearn.mixture import GaussianMixture


def compute_log_densities(weights, means, variances, frames):
    """Return the (n_frames, n_components) weighted log densities of `frames`."""
    # Frame by frame: broadcasting over a minute of speech would allocate gigabytes.
    distances = [((frame - means) ** 2 / variances).sum(axis=1) for frame in frames.astype(float)]
    log_normalisers = np.log(2 * np.pi * variances.astype(float)).sum(axis=1)
    return np.log(weights) - (log_normalisers + distances) / 2


def compute_map_means(weights, means, variances, frames, relevance=16):
    posteriors = softmax(compute_log_densities(weights, means, variances, frames), axis=1)
    counts = posteriors.sum(axis=0)[:, None]
    return (posteriors.T @ frames.astype(float) + relevance * means) / (counts + relevance)


def compute_mean_llr(weights, means, variances, speaker_means, frames, top=5):
    """Return the mean LLR over each frame's `top` UBM components, or over all if `top` is 0."""
    ubm_log_densities = compute_log_densities(weights, means, variances, frames)
    speaker_log_densities = compute_log_densities(weights, speaker_means, variances, frames)
    top_components = np.argsort(-ubm_log_densities, axis=1)[:, : top or None]
    ubm_log_likelihoods, speaker_log_likelihoods = (
        logsumexp(np.take_along_axis(log_densities, top_components, axis=1), axis=1)
        for log_densities in (ubm_log_densities, speaker_log_densities)
    )
    return np.mean(speaker_log_likelihoods - ubm_log_likelihoods)


def compute_frame_likelihoods(weights, means, variances, frames):
    """Return the (n_frames,) log-likelihoods of `frames`, computed by scikit-learn."""
    mixture = GaussianMixture(len(weights), covariance_type="diag")
    mixture.weights_, mixture.means_ = weights / weights.sum(), means.astype(float)
    mixture.precisions_cholesky_ = variances.astype(float) ** -0.5
    return mixture.score_samples(frames.astype(float))
