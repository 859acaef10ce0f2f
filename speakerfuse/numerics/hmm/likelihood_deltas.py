"""Log-likelihood deltas of many speaker models from the background HMM, for each lattice node.

Adaptation shifts only the means, so a Gaussian's log-density is the background HMM's plus a term
that is linear in the frame. One matrix product therefore scores all models on the frames of a
state.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from speakerfuse.arrays import Floats, Ints, allocate_aligned_zeros
from speakerfuse.numerics.hmm.lattice import Lattice
from speakerfuse.numerics.hmm.model import GAUSSIANS_PER_STATE, Hmm
from speakerfuse.numerics.kernels.gemm import N_KERNEL_ROWS, multiply_panels
from speakerfuse.numerics.kernels.jit import compute_logsumexp3, jit_compile
from speakerfuse.numerics.kernels.simd import SIMD_WIDTH

_BLOCK_NODES = 1 << 13  # exceeds the state count of any HMM set
_VECTOR_MODELS = 8  # the loops over models are vectorised by the compiler, 8 at a time
_PRODUCT_ROWS = 8 * N_KERNEL_ROWS


@dataclass(frozen=True)
class LinearModels:
    """A block of models, padded to a multiple of `_VECTOR_MODELS` with unadapted models."""

    # 3 n_padded_models columns of coefficients for `[1, centred frame]`, packed in panels.
    terms: Floats  # (n_states, n_panels, 1 + feature_dim, 16)
    adapted_mask: Floats  # (n_states, n_padded_models) 1 where the state is adapted, else 0
    deltas: Floats  # (_BLOCK_NODES, n_padded_models) scratch buffer

    @property
    def n_padded_models(self) -> int:
        return int(self.adapted_mask.shape[1])


def build_linear_models(hmm: Hmm, mean_shifts: Floats) -> LinearModels:
    """Return the linear terms of `mean_shifts`, which is (n_models, *hmm.means.shape)."""
    mixture = hmm.mixture
    n_padded_models = -(-len(mean_shifts) // _VECTOR_MODELS) * _VECTOR_MODELS
    feature_dim = len(mixture.centre)
    n_panels = -(-GAUSSIANS_PER_STATE * n_padded_models // SIMD_WIDTH)
    models = LinearModels(
        allocate_aligned_zeros((hmm.n_states, n_panels, 1 + feature_dim, SIMD_WIDTH)),
        np.zeros((hmm.n_states, n_padded_models), np.float32),
        np.empty((_BLOCK_NODES, n_padded_models), np.float32),
    )
    _fill_linear_terms(
        np.ascontiguousarray(mean_shifts, np.float32).reshape(-1, *mixture.means.shape),
        (mixture.means - mixture.centre).astype(np.float32),
        (1 / mixture.variances).astype(np.float32),
        models.terms,
        models.adapted_mask,
    )
    return models


def iterate_delta_blocks(
    models: LinearModels, lattice: Lattice
) -> Iterator[tuple[int, int, Floats]]:
    """Yield (start, stop, deltas), with a row of deltas for each node of frames `start:stop`.

    The deltas buffer is overwritten by the next block.
    """
    start, bounds = 0, lattice.bounds
    while start < len(lattice.frames):
        stop = int(bounds.searchsorted(bounds[start] + _BLOCK_NODES, "right")) - 1
        nodes = slice(bounds[start], bounds[stop])
        _fill_deltas(
            lattice.frames[start:stop],
            bounds[start : stop + 1] - bounds[start],
            lattice.states[nodes],
            lattice.log_posteriors[nodes],
            models.terms,
            models.adapted_mask,
            models.deltas,
        )
        yield start, stop, models.deltas
        start = stop


@jit_compile
def _fill_linear_terms(
    shifts: Floats, means: Floats, precisions: Floats, terms: Floats, adapted_mask: Floats
) -> None:
    """Fill `LinearModels.terms` and `LinearModels.adapted_mask` from the mean `shifts`."""
    n_models, n_gaussians, feature_dim = shifts.shape
    for c in range(n_gaussians):
        s, g = divmod(c, GAUSSIANS_PER_STATE)
        for m in range(n_models):
            p, column = divmod(g * adapted_mask.shape[1] + m, SIMD_WIDTH)
            constant = shift_norm = np.float32(0)
            for d in range(feature_dim):
                shift = shifts[m, c, d]
                terms[s, p, 1 + d, column] = shift * precisions[c, d]
                constant -= shift * precisions[c, d] * (means[c, d] + shift / np.float32(2))
                shift_norm += abs(shift)
            terms[s, p, 0, column] = constant
            if shift_norm > 0:
                adapted_mask[s, m] = 1


@jit_compile
def _fill_deltas(
    frames: Floats,
    bounds: Ints,
    states: Ints,
    log_posteriors: Floats,
    terms: Floats,
    adapted_mask: Floats,
    deltas: Floats,
) -> None:
    """Fill `deltas` with each model's log-likelihood delta for each node."""
    (n_states, n_padded_models), feature_dim = adapted_mask.shape, frames.shape[1]
    state_ends = np.zeros(n_states + 1, np.int64)  # a counting sort of the nodes by state
    for s in states:
        state_ends[s + 1] += 1
    for s in range(n_states):
        state_ends[s + 1] += state_ends[s]
    sorted_nodes, sorted_frames = np.empty(len(states), np.uint32), np.empty(len(states), np.uint32)
    for t in range(len(frames)):
        for node in range(bounds[t], bounds[t + 1]):
            index = state_ends[states[node]]
            sorted_nodes[index], sorted_frames[index] = node, t
            state_ends[states[node]] += 1
    rows = np.ones((_PRODUCT_ROWS, feature_dim + 1), np.float32)
    products = np.empty((_PRODUCT_ROWS, terms.shape[1] * SIMD_WIDTH), np.float32)
    for s in range(n_states):
        for first_row in range(state_ends[s - 1] if s else 0, state_ends[s], _PRODUCT_ROWS):
            n_rows = min(_PRODUCT_ROWS, state_ends[s] - first_row)
            for i in range(n_rows):
                t = sorted_frames[first_row + i]
                for d in range(feature_dim):
                    rows[i, 1 + d] = frames[t, d]
            multiply_panels(rows, n_rows, terms[s], products)
            for i in range(n_rows):
                row = sorted_nodes[first_row + i]
                p0, p1, p2 = log_posteriors[row, 0], log_posteriors[row, 1], log_posteriors[row, 2]
                g0, g1, g2 = (
                    products[i],
                    products[i, n_padded_models:],
                    products[i, 2 * n_padded_models :],
                )
                for m in range(n_padded_models):
                    deltas[row, m] = adapted_mask[s, m] * compute_logsumexp3(
                        g0[m] + p0, g1[m] + p1, g2[m] + p2
                    )
