"""Viterbi decoding of many speaker models at once, each in a unit loop with the background HMM.

The models are the innermost dimension of the recursion, which therefore vectorises. Each path
carries its match counts, so no traceback is needed.
"""

from collections.abc import Sequence

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.numerics.hmm.lattice import Lattice, build_lattice
from speakerfuse.numerics.hmm.likelihood_deltas import (
    LinearModels,
    build_linear_models,
    iterate_delta_blocks,
)
from speakerfuse.numerics.hmm.model import STATES_PER_UNIT, Hmm, make_chunk_slices
from speakerfuse.numerics.hmm.viterbi import LoopTransitions
from speakerfuse.numerics.kernels.jit import LOG_ZERO, jit_compile
from speakerfuse.numerics.model_family import ModelBlocks

_RESCALE_FRAMES = 16
# The branches of a loop: the background HMM's units, and the speaker model's.
_BACKGROUND, _SPEAKER = 0, 1
# A match count packs the background matches in its low 16 bits and the speaker matches above them.
_SPEAKER_INCREMENT = 1 << 16
_MATCH_INCREMENTS = np.array([1, _SPEAKER_INCREMENT], np.uint32)

# The scores and match counts of one path per model; a transition's log-probability and increment.
type _PathExtension = tuple[Floats, Ints, np.float32, np.uint32]


def compute_loop_scores(
    hmm: Hmm, mean_shifts: ModelBlocks, segments: Sequence[Floats], measure: str, beam: float
) -> Floats:
    """Return the (n_models, n_segments) scores; `mean_shifts` yields (n, *hmm.means.shape).

    The measures `frames` and `units` are the percentage of frames or units that the best path
    assigns to the speaker model. `llr-sum` is the log-likelihood of the best path through the
    speaker model alone, minus that of the best path through `hmm`.
    """
    lattices = [
        (segment_index, build_lattice(hmm, frames[chunk], beam))
        for segment_index, frames in enumerate(segments)
        for chunk in make_chunk_slices(len(frames))
    ]
    block_scores = []
    for block in mean_shifts():
        models = build_linear_models(hmm, block)
        llr_sums, speaker_matches, background_matches = np.zeros(
            (3, len(segments), models.n_padded_models)
        )
        for segment_index, lattice in lattices:
            total_scores, match_counts = _score_best_paths(
                hmm.transitions, models, lattice, measure
            )
            llr_sums[segment_index] += total_scores
            speaker_matches[segment_index] += match_counts // _SPEAKER_INCREMENT
            background_matches[segment_index] += match_counts % _SPEAKER_INCREMENT
        block_scores.append(
            (
                llr_sums
                if measure == "llr-sum"
                else 100 * speaker_matches / (speaker_matches + background_matches)
            ).T[: len(block)]
        )
    return np.concatenate(block_scores)


def _score_best_paths(
    transitions: LoopTransitions, models: LinearModels, lattice: Lattice, measure: str
) -> tuple[Floats, Ints]:
    """Return the score and the packed match count of each model's best path through `lattice`."""
    first_branch = _SPEAKER if measure == "llr-sum" else _BACKGROUND
    if first_branch == _BACKGROUND:  # two branches double the number of units to enter
        transitions = transitions._replace(log_entry=transitions.log_entry - np.float32(np.log(2)))
    increments = _MATCH_INCREMENTS * (measure == "frames"), _MATCH_INCREMENTS * (measure == "units")
    # Double-buffered by frame parity: a row for each (state, branch), one row that stays at
    # LOG_ZERO, and two scratch rows for `_find_best_row`.
    scores = np.full((2, 2 * len(transitions.log_self_loop) + 3, models.n_padded_models), LOG_ZERO)
    match_counts = np.zeros(scores.shape, np.uint32)
    total_scores = np.zeros(models.n_padded_models)
    entry_row = scores.shape[1] - 1
    scores[1, entry_row] = 0
    node_arrays = lattice.bounds, lattice.states, lattice.emissions
    for start, stop, deltas in iterate_delta_blocks(models, lattice):
        entry_row = _advance_paths(
            start,
            stop,
            *node_arrays,
            deltas,
            transitions,
            first_branch,
            *increments,
            entry_row,
            scores,
            match_counts,
            total_scores,
        )
    return total_scores, match_counts[(len(lattice.frames) - 1) % 2, entry_row]


@jit_compile
def _advance_paths(
    start: int,
    stop: int,
    bounds: Ints,
    states: Ints,
    emissions: Floats,
    deltas: Floats,
    transitions: LoopTransitions,
    first_branch: int,
    frame_increments: Ints,
    unit_increments: Ints,
    entry_row: int,
    scores: Floats,
    match_counts: Ints,
    total_scores: Floats,
) -> int:
    """Run the Viterbi recursion over frames `start:stop`, and return the updated `entry_row`.

    `entry_row` is the row of the best path that has just exited a unit or, after the last frame of
    the lattice, of the best path overall.
    """
    empty_row = 2 * len(transitions.log_self_loop)
    zero_log_probs = np.zeros(len(transitions.log_self_loop), np.float32)
    was_active = np.empty(len(transitions.log_self_loop), np.bool_)
    # The background branch's deltas. Both branches run the same code, so equal models tie exactly.
    zero_deltas = np.zeros(len(total_scores), np.float32)
    for t in range(start, stop):
        current_scores, previous_scores = scores[t % 2], scores[1 - t % 2]
        current_counts, previous_counts = match_counts[t % 2], match_counts[1 - t % 2]
        was_active[:] = False
        for s in states[bounds[max(t - 1, 0)] : bounds[t]]:
            was_active[s] = True
        for node in range(bounds[t], bounds[t + 1]):
            s = states[node]
            for branch in range(first_branch, 2):
                row, increment = 2 * s + branch, frame_increments[branch]
                self_row = row if was_active[s] else empty_row
                if t == 0 or s % STATES_PER_UNIT == 0:
                    source_row, log_prob = (
                        entry_row,
                        transitions.log_entry[s] if t else zero_log_probs[s],
                    )
                else:
                    source_row, log_prob = (
                        row - 2 if was_active[s - 1] else empty_row,
                        transitions.log_advance[s],
                    )
                _select_better_paths(
                    (
                        previous_scores[self_row],
                        previous_counts[self_row],
                        transitions.log_self_loop[s],
                        increment,
                    ),
                    (previous_scores[source_row], previous_counts[source_row], log_prob, increment),
                    emissions[node],
                    deltas[node - bounds[start]] if branch == _SPEAKER else zero_deltas,
                    current_scores[row],
                    current_counts[row],
                )
        active_states, is_last_frame = states[bounds[t] : bounds[t + 1]], t + 2 == len(bounds)
        if is_last_frame or t % _RESCALE_FRAMES == 0:
            entry_row = _find_best_row(
                active_states,
                zero_log_probs,
                first_branch,
                unit_increments,
                zero_deltas,
                current_scores,
                current_counts,
            )
            _rescale_scores(active_states, first_branch, entry_row, current_scores, total_scores)
        if not is_last_frame:
            entry_row = _find_best_row(
                active_states,
                transitions.log_exit,
                first_branch,
                unit_increments,
                zero_deltas,
                current_scores,
                current_counts,
            )
    return entry_row


@jit_compile
def _find_best_row(
    active_states: Ints,
    log_probs: Floats,
    first_branch: int,
    unit_increments: Ints,
    zero_deltas: Floats,
    scores: Floats,
    match_counts: Ints,
) -> int:
    """Return the index of a row that holds the best paths after a transition with `log_probs`.

    Ties go to the background branch.
    """
    # Two scratch rows alternate, because an in-place maximum compiles to slow masked stores.
    best_row, output_row, next_output_row = len(scores) - 3, len(scores) - 2, len(scores) - 1
    for branch in range(first_branch, 2):
        for s in active_states:
            if log_probs[s] > LOG_ZERO:
                row = 2 * s + branch
                _select_better_paths(
                    (scores[best_row], match_counts[best_row], np.float32(0), np.uint32(0)),
                    (scores[row], match_counts[row], log_probs[s], unit_increments[branch]),
                    np.float32(0),
                    zero_deltas,
                    scores[output_row],
                    match_counts[output_row],
                )
                best_row, output_row, next_output_row = output_row, next_output_row, output_row
    return best_row


@jit_compile
def _select_better_paths(
    extension_1: _PathExtension,
    extension_2: _PathExtension,
    emission: np.float32,
    deltas: Floats,
    scores: Floats,
    match_counts: Ints,
) -> None:
    """Write the better extension for each model to `scores` and `match_counts`.

    Ties go to `extension_1`.
    """
    scores_1, counts_1, log_prob_1, increment_1 = extension_1
    scores_2, counts_2, log_prob_2, increment_2 = extension_2
    # Two loops, because the compiler will not vectorise one with so many arrays.
    for m in range(len(scores)):
        scores[m] = max(scores_1[m] + log_prob_1, scores_2[m] + log_prob_2) + (emission + deltas[m])
    for m in range(len(scores)):
        count_1, count_2 = counts_1[m] + increment_1, counts_2[m] + increment_2
        match_counts[m] = (
            count_2 if scores_2[m] + log_prob_2 > scores_1[m] + log_prob_1 else count_1
        )


@jit_compile
def _rescale_scores(
    active_states: Ints, first_branch: int, best_row: int, scores: Floats, total_scores: Floats
) -> None:
    """Subtract row `best_row` from the active `scores`, and add it to `total_scores`.

    float32 scores are precise enough only near 0.
    """
    for m in range(len(total_scores)):
        total_scores[m] += scores[best_row, m]
    for s in active_states:
        for row in range(2 * s + first_branch, 2 * s + 2):
            for m in range(len(total_scores)):
                scores[row, m] -= scores[best_row, m]
