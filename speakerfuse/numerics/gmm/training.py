"""The M-step, mixture growth by splitting, and MAP adaptation."""

from collections.abc import Callable

import numpy as np

from speakerfuse.arrays import Floats
from speakerfuse.numerics.gmm.mixture import Mixture
from speakerfuse.numerics.gmm.statistics import GmmStatistics, accumulate_statistics

_MIN_COUNT = 3.0  # frames; fewer cannot estimate a variance
_MIN_VARIANCE = 1e-10  # for a constant feature dimension
_ITERATIONS_PER_SPLIT = 6
_SPLIT_DEVIATIONS = 0.8  # the mean of a half-normal distribution, in standard deviations


def fit_single_gaussian(frames: Floats) -> Mixture:
    mean, variance = frames.mean(axis=0, dtype=float), frames.var(axis=0, dtype=float)
    return Mixture(np.ones(1), mean[None], np.maximum(variance, _MIN_VARIANCE)[None])


def grow_mixture(
    mixture: Mixture, n_components: int, run_em_iteration: Callable[[Mixture], Mixture]
) -> Mixture:
    """Alternate splitting and EM iterations until `mixture` has `n_components` components."""
    while mixture.n_components < n_components:
        mixture = split_components(mixture, n_components)
        for _ in range(_ITERATIONS_PER_SPLIT):
            mixture = run_em_iteration(mixture)
    return mixture


def fit_mixture(frames: Floats, n_components: int, variance_floor: float) -> Mixture:
    """Fit a mixture by splitting and EM, on `frames` that are held in memory."""

    def run_em_iteration(mixture: Mixture) -> Mixture:
        return update_mixture(mixture, accumulate_statistics(mixture, frames), variance_floor)

    frames = np.ascontiguousarray(frames, np.float32)
    return grow_mixture(fit_single_gaussian(frames), n_components, run_em_iteration)


def update_mixture(mixture: Mixture, statistics: GmmStatistics, variance_floor: float) -> Mixture:
    """Return the M-step update of `mixture` from the `statistics` accumulated with it."""
    return estimate_mixture(
        statistics, mixture.centre, compute_variance_floors(statistics, variance_floor)
    )


def compute_variance_floors(statistics: GmmStatistics, fraction: float) -> Floats:
    """Return the (feature_dim,) floors: `fraction` of each dimension's global variance."""
    n_frames = statistics.counts.sum()
    global_mean = statistics.first.sum(axis=0) / n_frames
    global_variance = statistics.second.sum(axis=0) / n_frames - global_mean**2
    floors: Floats = np.maximum(fraction * global_variance, _MIN_VARIANCE)
    return floors


def estimate_mixture(statistics: GmmStatistics, centre: Floats, variance_floors: Floats) -> Mixture:
    """Return the maximum-likelihood mixture for `statistics`.

    Components with too few frames are replaced by splitting those with the largest weights.
    """
    is_occupied = statistics.counts >= min(_MIN_COUNT, float(statistics.counts.max()))
    counts = statistics.counts[is_occupied]
    means = statistics.first[is_occupied] / counts[:, None]
    variances = statistics.second[is_occupied] / counts[:, None] - means**2
    mixture = Mixture(counts / counts.sum(), means + centre, np.maximum(variances, variance_floors))
    while mixture.n_components < len(is_occupied):
        mixture = split_components(mixture, len(is_occupied))
    return mixture


def compute_map_shifts(mixture: Mixture, statistics: GmmStatistics, relevance: float) -> Floats:
    """Return the (n_components, feature_dim) shifts of the means under MAP adaptation."""
    counts = statistics.counts[:, None]
    deviations = statistics.first - counts * (mixture.means - mixture.centre)
    deviations /= np.where(counts > 0, counts + relevance, 1)  # deviations are 0 at count 0
    return deviations.astype(np.float32)


def split_components(mixture: Mixture, n_components: int) -> Mixture:
    """Split the components with the largest weights, each at most once, up to `n_components`.

    Each is split along the dimension in which its variance is largest relative to the global
    variance.
    """
    weights, means, variances = mixture.weights.copy(), mixture.means.copy(), mixture.variances
    parents = np.argsort(-weights, kind="stable")[: n_components - mixture.n_components]
    global_variances = weights @ (variances + (means - mixture.centre) ** 2)
    relative_variances = np.where(
        global_variances > 2 * _MIN_VARIANCE, variances[parents] / global_variances, 0
    )
    # Ties, as at the first split, go to the dimension with the largest global variance.
    dim_order = np.argsort(-global_variances, kind="stable")
    split_dims = dim_order[relative_variances[:, dim_order].round(6).argmax(axis=1)]
    offsets = np.zeros((len(parents), means.shape[1]))
    offsets[np.arange(len(parents)), split_dims] = _SPLIT_DEVIATIONS * np.sqrt(
        variances[parents, split_dims]
    )
    weights[parents] /= 2
    child_means = means[parents] + offsets
    means[parents] -= offsets
    return Mixture(
        np.concatenate([weights, weights[parents]]),
        np.concatenate([means, child_means]),
        np.concatenate([variances, variances[parents]]),
    )
