"""State lattices: each frame's states after beam pruning with the background HMM."""

from typing import NamedTuple

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.numerics.hmm.model import GAUSSIANS_PER_STATE, Hmm
from speakerfuse.numerics.hmm.viterbi import compute_max_marginals, compute_trellis
from speakerfuse.numerics.kernels.jit import jit_compile


class Lattice(NamedTuple):
    """Nodes, each a (frame, state) pair. Frame t has the nodes `bounds[t]:bounds[t + 1]`."""

    frames: Floats  # (n_frames, feature_dim) minus the background HMM's centre
    bounds: Ints  # (n_frames + 1,)
    states: Ints  # (n_nodes,) ascending within each frame
    emissions: Floats  # (n_nodes,) log-densities, offset so that the best background path scores 0
    log_posteriors: Floats  # (n_nodes, 3) of the state's Gaussians


def build_lattice(hmm: Hmm, frames: Floats, beam: float) -> Lattice:
    """Return the nodes of every path whose log-likelihood is within `beam` of the best path's.

    If `beam` is 0, all nodes are kept.
    """
    gaussian_log_densities, emissions = hmm.compute_log_densities(frames)
    trellis = compute_trellis(hmm.transitions, emissions)
    max_marginals = (
        compute_max_marginals(hmm.transitions, emissions, trellis)
        if beam
        else np.zeros_like(emissions)
    )
    bounds, states = _prune_states(max_marginals, np.float32(beam))
    node_scores = _gather_node_scores(
        bounds, states, gaussian_log_densities, emissions, trellis.score_increments
    )
    centred_frames = np.subtract(frames, hmm.mixture.centre, dtype=np.float32, order="C")
    return Lattice(centred_frames, bounds, states, *node_scores)


@jit_compile
def _prune_states(max_marginals: Floats, beam: np.float32) -> tuple[Ints, Ints]:
    """Return `Lattice.bounds` and `Lattice.states` for the states within `beam` of the maximum."""
    n_frames, n_states = max_marginals.shape
    bounds, states = np.zeros(n_frames + 1, np.int64), np.empty(max_marginals.size, np.uint16)
    n_nodes = np.uint64(0)
    for t in range(n_frames):
        frame_max = max_marginals[t, 0]
        for s in range(n_states):
            frame_max = max(frame_max, max_marginals[t, s])
        threshold = frame_max - beam
        # Counting instead of branching: these comparisons cannot be predicted.
        for s in range(n_states):
            states[n_nodes] = s
            n_nodes += np.uint64(max_marginals[t, s] >= threshold)
        bounds[t + 1] = n_nodes
    return bounds, states[:n_nodes].copy()


@jit_compile
def _gather_node_scores(
    bounds: Ints,
    states: Ints,
    gaussian_log_densities: Floats,
    emissions: Floats,
    score_increments: Floats,
) -> tuple[Floats, Floats]:
    """Return `Lattice.emissions` and `Lattice.log_posteriors` for the nodes."""
    node_emissions = np.empty(len(states), np.float32)
    log_posteriors = np.empty((len(states), GAUSSIANS_PER_STATE), np.float32)
    for t in range(len(score_increments)):
        for node in range(np.uint64(bounds[t]), np.uint64(bounds[t + 1])):
            s = states[node]
            node_emissions[node] = emissions[t, s] - score_increments[t]
            for g in range(GAUSSIANS_PER_STATE):
                log_posteriors[node, g] = gaussian_log_densities[t, g, s] - emissions[t, s]
    return node_emissions, log_posteriors
