"""Initialisation and re-estimation of an HMM set from aligned frames."""

from dataclasses import dataclass

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.numerics.gmm.mixture import Mixture
from speakerfuse.numerics.gmm.statistics import GmmStatistics
from speakerfuse.numerics.gmm.training import compute_variance_floors, estimate_mixture
from speakerfuse.numerics.hmm.alignment import UNLABELLED
from speakerfuse.numerics.hmm.model import GAUSSIANS_PER_STATE, STATES_PER_UNIT, Hmm
from speakerfuse.numerics.hmm.statistics import accumulate_aligned_statistics

_MIN_STATE_FRAMES = 10


@dataclass(frozen=True)
class HmmStatistics:
    gaussians: GmmStatistics
    visit_counts: Ints  # (n_states,) the number of times that each state was entered

    def __add__(self, other: HmmStatistics) -> HmmStatistics:
        return HmmStatistics(
            self.gaussians + other.gaussians, self.visit_counts + other.visit_counts
        )


def accumulate_hmm_statistics(hmm: Hmm, frames: Floats, path: Ints) -> HmmStatistics:
    entered_states = path[(np.diff(path, prepend=UNLABELLED) != 0) & (path != UNLABELLED)]
    visit_counts = np.bincount(entered_states, minlength=hmm.n_states)
    return HmmStatistics(accumulate_aligned_statistics(hmm, frames, path), visit_counts)


def initialise_hmm(mixture: Mixture) -> Hmm:
    """Return an HMM set with one unit per Gaussian of `mixture`, copied to its three states."""
    shape = (mixture.n_components, STATES_PER_UNIT, GAUSSIANS_PER_STATE)
    # Gaussians 1 and 2 of a state get no frames, so the first update replaces them by splitting.
    weights = np.broadcast_to([1, 1e-30, 1e-30], shape)
    means, variances = (
        np.broadcast_to(values[:, None, None], (*shape, values.shape[1]))
        for values in (mixture.means, mixture.variances)
    )
    return Hmm(weights, means, variances, np.full(shape[:2], 2 / 3))


def reestimate_hmm(hmm: Hmm, statistics: HmmStatistics, variance_floor: float) -> Hmm:
    """Return the re-estimated `hmm`. States below `_MIN_STATE_FRAMES` frames are unchanged."""
    gaussians = statistics.gaussians
    floors = compute_variance_floors(gaussians, variance_floor)
    weights, means, variances, self_loop_probs = (
        np.array(values) for values in (hmm.weights, hmm.means, hmm.variances, hmm.self_loop_probs)
    )
    for state, index in enumerate(np.ndindex(self_loop_probs.shape)):
        rows = slice(state * GAUSSIANS_PER_STATE, (state + 1) * GAUSSIANS_PER_STATE)
        state_statistics = GmmStatistics(
            gaussians.counts[rows], gaussians.first[rows], gaussians.second[rows], 0
        )
        if (n_frames := state_statistics.counts.sum()) >= _MIN_STATE_FRAMES:
            mixture = estimate_mixture(state_statistics, hmm.mixture.centre, floors)
            weights[index] = mixture.weights
            means[index] = mixture.means
            variances[index] = mixture.variances
            # Add-one smoothing, so that neither transition has probability 0.
            self_loop_probs[index] = 1 - (statistics.visit_counts[state] + 1) / (n_frames + 2)
    return Hmm(weights, means, variances, self_loop_probs)
