"""The Viterbi algorithm for a loop of left-to-right units."""

from typing import NamedTuple

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.numerics.kernels.jit import LOG_ZERO, jit_compile


class LoopTransitions(NamedTuple):
    """Transition log-probabilities, each (n_states,) float32; `LOG_ZERO` where there is none.

    Segment boundaries are not aligned to phones, so a path may start and end in any state.
    """

    log_self_loop: Floats
    log_advance: Floats  # into this state from the preceding state
    log_entry: Floats  # into this state from the end of any unit
    log_exit: Floats  # out of this state's unit

    def reverse_paths(self) -> LoopTransitions:
        """Return the transitions of the same paths, with state order and time reversed."""
        arrays = self.log_self_loop, np.roll(self.log_advance, -1), self.log_exit, self.log_entry
        return LoopTransitions(*(np.ascontiguousarray(log_probs[::-1]) for log_probs in arrays))


class Trellis(NamedTuple):
    scores: Floats  # (n_frames, n_states) best partial-path scores, minus each frame's maximum
    # (n_frames,) increase of the maximum in each frame; the sum is the best path's log-likelihood.
    score_increments: Floats


def compute_trellis(
    transitions: LoopTransitions, emissions: Floats, entry_costs: Floats | None = None
) -> Trellis:
    """Run the Viterbi recursion on `emissions`, (n_frames, n_states) log-densities.

    `entry_costs[t]` is subtracted from the score of a path that enters a unit at frame t.
    """
    costs = np.zeros(len(emissions), np.float32) if entry_costs is None else entry_costs
    trellis = Trellis(np.empty_like(emissions), np.empty(len(emissions), np.float32))
    _fill_trellis(*transitions, emissions, costs, *trellis)
    return trellis


def find_best_path(
    transitions: LoopTransitions, emissions: Floats, entry_costs: Floats | None = None
) -> Ints:
    """Return the (n_frames,) states of the best path. Arguments are as for `compute_trellis`."""
    costs = np.zeros(len(emissions), np.float32) if entry_costs is None else entry_costs
    return _trace_best_path(
        *transitions, compute_trellis(transitions, emissions, costs).scores, costs
    )


def compute_max_marginals(
    transitions: LoopTransitions, emissions: Floats, trellis: Trellis
) -> Floats:
    """Return the (n_frames, n_states) score of the best complete path through each node.

    Each frame's scores are offset by a constant.
    """
    backward_trellis = compute_trellis(transitions.reverse_paths(), _reverse_axes(emissions))
    scores = _reverse_axes(backward_trellis.scores)
    scores += trellis.scores
    scores -= emissions  # both directions include them
    return scores


@jit_compile
def _reverse_axes(matrix: Floats) -> Floats:
    """Return a copy of `matrix` with both axes reversed; NumPy takes three times as long."""
    values, reversed_values = matrix.ravel(), np.empty(matrix.size, np.float32)
    for i in range(len(values)):
        reversed_values[i] = values[np.uint64(len(values) - 1 - i)]
    return reversed_values.reshape(matrix.shape)


@jit_compile
def _fill_trellis(
    log_self_loop: Floats,
    log_advance: Floats,
    log_entry: Floats,
    log_exit: Floats,
    emissions: Floats,
    entry_costs: Floats,
    scores: Floats,
    score_increments: Floats,
) -> None:
    n_frames, n_states = emissions.shape
    # Shifted by one, so that state 0 has a predecessor.
    previous_scores = np.full(n_states + 1, LOG_ZERO)
    current_scores = emissions[0].copy()
    for t in range(n_frames):
        max_score = max_exit_score = LOG_ZERO
        for s in range(n_states):
            max_score = max(max_score, current_scores[s])
            max_exit_score = max(max_exit_score, current_scores[s] + log_exit[s])
        score_increments[t] = max_score
        for s in range(n_states):
            scores[t, s] = previous_scores[s + 1] = current_scores[s] - max_score
        if t + 1 < n_frames:
            entry_score = max_exit_score - max_score - entry_costs[t + 1]
            for s in range(n_states):
                incoming_score = max(
                    previous_scores[s + 1] + log_self_loop[s],
                    previous_scores[s] + log_advance[s],
                    entry_score + log_entry[s],
                )
                current_scores[s] = incoming_score + emissions[t + 1, s]


@jit_compile
def _trace_best_path(
    log_self_loop: Floats,
    log_advance: Floats,
    log_entry: Floats,
    log_exit: Floats,
    scores: Floats,
    entry_costs: Floats,
) -> Ints:
    n_frames, n_states = scores.shape
    path = np.empty(n_frames, np.int32)
    path[-1] = state = _find_best_state(scores[-1], np.zeros(n_states, np.float32))
    for t in range(n_frames - 2, -1, -1):
        if log_entry[state] > LOG_ZERO:
            predecessor = _find_best_state(scores[t], log_exit)
            log_prob = log_exit[predecessor] + log_entry[state] - entry_costs[t + 1]
        else:
            predecessor, log_prob = state - 1, log_advance[state]
        if scores[t, predecessor] + log_prob > scores[t, state] + log_self_loop[state]:
            state = predecessor
        path[t] = state
    return path


@jit_compile
def _find_best_state(scores: Floats, log_probs: Floats) -> int:
    best_state, max_score = 0, scores[0] + log_probs[0]
    for s in range(1, len(scores)):
        if scores[s] + log_probs[s] > max_score:
            best_state, max_score = s, scores[s] + log_probs[s]
    return best_state
