"""The HMM system's phone loop in hmmlearn: the benchmark's baseline and the tests' oracle."""

import numpy as np
from hmmlearn.hmm import GMMHMM

from speakerfuse.numerics.hmm.model import Hmm

_TIE_BREAK_FACTOR = 1 - 1e-8


def build_phone_loop(background_model: Hmm, *mean_shifts: np.ndarray | float) -> GMMHMM:
    """Return a loop over one copy of `background_model`'s units for each of `mean_shifts`.

    Ties are broken in favour of the earlier copy.
    """
    n_copies, feature_dim = len(mean_shifts), background_model.means.shape[-1]
    self_loop_probs = np.tile(background_model.self_loop_probs.ravel(), n_copies)
    start_probs = np.repeat(_TIE_BREAK_FACTOR ** np.arange(n_copies), background_model.n_states)
    start_probs /= start_probs.sum()
    loop = GMMHMM(len(self_loop_probs), n_mix=3, covariance_type="diag")
    loop.startprob_, loop.transmat_ = start_probs, np.diag(self_loop_probs)
    for state, self_loop_prob in enumerate(self_loop_probs):
        if state % 3 < 2:
            loop.transmat_[state, state + 1] = 1 - self_loop_prob
        else:
            loop.transmat_[state, ::3] = (1 - self_loop_prob) * 3 * start_probs[::3]
    loop.weights_ = np.tile(background_model.weights.reshape(-1, 3), (n_copies, 1))
    shifted_means = np.stack([background_model.means + shift for shift in mean_shifts])
    loop.means_ = shifted_means.reshape(-1, 3, feature_dim)
    loop.covars_ = np.tile(background_model.variances.reshape(-1, 3, feature_dim), (n_copies, 1, 1))
    return loop


def compute_speaker_percentages(
    background_model: Hmm, mean_shifts: np.ndarray, frames: np.ndarray
) -> dict[str, float]:
    """Return the percentages of frames and units that Viterbi decoding assigns to the speaker."""
    states = build_phone_loop(background_model, 0, mean_shifts).decode(frames.astype(float))[1]
    is_speaker_state = states >= background_model.n_states
    is_unit_start = np.diff(states % 3, prepend=3) < 0
    return {
        "frames": 100 * is_speaker_state.mean(),
        "units": 100 * is_speaker_state[is_unit_start].mean(),
    }
