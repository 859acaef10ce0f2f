"""A set of subword HMMs, with its log-densities and decoding."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg.cython_blas  # noqa: F401  # np.dot's BLAS: load it before threads are limited

from speakerfuse.arrays import Floats, Ints
from speakerfuse.numerics.gmm.mixture import Mixture
from speakerfuse.numerics.hmm.viterbi import LoopTransitions, find_best_path
from speakerfuse.numerics.kernels.jit import (
    LOG_ZERO,
    compute_logsumexp3,
    expand_frames,
    jit_compile,
)

STATES_PER_UNIT = 3
GAUSSIANS_PER_STATE = 3
# Longer segments are decoded in chunks, which bounds memory use. This is 5.5 min of 10 ms frames.
CHUNK_FRAMES = 1 << 15
_BLOCK_FRAMES = 256


def make_chunk_slices(n_frames: int) -> list[slice]:
    return [slice(start, start + CHUNK_FRAMES) for start in range(0, n_frames, CHUNK_FRAMES)]


@dataclass(frozen=True)
class Hmm:
    """Left-to-right units without skips. State k of unit u has the index 3 u + k."""

    weights: Floats  # (n_units, 3 states, 3 Gaussians)
    means: Floats  # (n_units, 3, 3, feature_dim)
    variances: Floats  # (n_units, 3, 3, feature_dim)
    self_loop_probs: Floats  # (n_units, 3)

    @property
    def n_units(self) -> int:
        return len(self.self_loop_probs)

    @property
    def n_states(self) -> int:
        return self.self_loop_probs.size

    @cached_property
    def mixture(self) -> Mixture:
        """One mixture of all the Gaussians, with equal priors for the states."""
        flat_shape = (self.weights.size, -1)
        weights = self.weights.ravel() / self.n_states
        return Mixture(weights, self.means.reshape(flat_shape), self.variances.reshape(flat_shape))

    @cached_property
    def coefficients(self) -> Floats:
        """The (3 Gaussians, n_states, width) log-density coefficients for expanded frames."""
        state_coefficients = self.mixture.coefficients.reshape(
            self.n_states, GAUSSIANS_PER_STATE, -1
        )
        coefficients = state_coefficients.transpose(1, 0, 2).copy()
        coefficients[..., 0] += np.log(self.n_states)
        return coefficients

    @cached_property
    def transitions(self) -> LoopTransitions:
        """The transitions of a loop in which any unit follows any unit with equal probability."""
        log_probs = np.full((4, *self.self_loop_probs.shape), LOG_ZERO)
        log_self_loop, log_advance, log_entry, log_exit = log_probs
        log_self_loop[:] = np.log(self.self_loop_probs)
        log_advance[:, 1:] = np.log1p(-self.self_loop_probs[:, :-1])
        log_entry[:, 0] = -np.log(self.n_units)
        log_exit[:, -1] = np.log1p(-self.self_loop_probs[:, -1])
        return LoopTransitions(*log_probs.reshape(4, -1))

    def compute_log_densities(self, frames: Floats) -> tuple[Floats, Floats]:
        """Return the log-densities of `frames` under the weighted Gaussians and under the states.

        Their shapes are (n_frames, 3, n_states) and (n_frames, n_states).
        """
        gaussian_log_densities = np.empty(
            (len(frames), GAUSSIANS_PER_STATE, self.n_states), np.float32
        )
        state_log_densities = np.empty((len(frames), self.n_states), np.float32)
        frames = np.ascontiguousarray(frames, np.float32)
        _fill_log_densities(
            frames,
            self.mixture.centre,
            self.coefficients,
            gaussian_log_densities,
            state_log_densities,
        )
        return gaussian_log_densities, state_log_densities

    def decode_frames(self, frames: Floats) -> Ints:
        """Return the (n_frames,) states of the best path through the unconstrained unit loop."""
        paths = [
            find_best_path(self.transitions, self.compute_log_densities(frames[chunk])[1])
            for chunk in make_chunk_slices(len(frames))
        ]
        return np.concatenate(paths)


def find_unit_starts(path: Ints) -> Ints:
    """Return the indices of frame 0 and of the frames at which `path` enters a unit."""
    return np.flatnonzero(np.diff(path % STATES_PER_UNIT, prepend=STATES_PER_UNIT) < 0)


@jit_compile
def _fill_log_densities(
    frames: Floats,
    centre: Floats,
    coefficients: Floats,
    gaussian_log_densities: Floats,
    state_log_densities: Floats,
) -> None:
    _, n_states, width = coefficients.shape
    flat_coefficients = coefficients.reshape(-1, width)
    expanded = np.empty((_BLOCK_FRAMES, width), np.float32)
    for start in range(0, len(frames), _BLOCK_FRAMES):
        stop = min(start + _BLOCK_FRAMES, len(frames))
        block, state_block = gaussian_log_densities[start:stop], state_log_densities[start:stop]
        expand_frames(frames[start:stop], centre, expanded)
        np.dot(expanded[: len(block)], flat_coefficients.T, block.reshape(len(block), -1))
        for t in range(len(block)):
            for s in range(n_states):
                state_block[t, s] = compute_logsumexp3(
                    block[t, 0, s], block[t, 1, s], block[t, 2, s]
                )
