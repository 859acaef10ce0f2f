"""Per-Gaussian statistics of frames, given their state alignment."""

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.numerics.gmm.statistics import GmmStatistics
from speakerfuse.numerics.hmm.model import GAUSSIANS_PER_STATE, Hmm
from speakerfuse.numerics.kernels.jit import (
    compute_fast_exp,
    compute_logsumexp3,
    expand_frames,
    jit_compile,
)

_BLOCK_FRAMES = 256


def accumulate_aligned_statistics(hmm: Hmm, frames: Floats, path: Ints) -> GmmStatistics:
    """Return the statistics of `hmm.mixture`'s Gaussians, skipping frames whose `path` is -1."""
    sums = np.zeros(hmm.mixture.coefficients.shape)
    frames, path = np.ascontiguousarray(frames, np.float32), path.astype(np.int32, copy=False)
    return GmmStatistics.from_expanded_sums(
        sums, _accumulate_sums(frames, path, hmm.mixture.centre, hmm.coefficients, sums)
    )


@jit_compile
def _accumulate_sums(
    frames: Floats, path: Ints, centre: Floats, coefficients: Floats, sums: Floats
) -> float:
    """Add the posterior-weighted expanded `frames` to `sums`; return the total log-likelihood."""
    width = coefficients.shape[2]
    expanded = np.empty((_BLOCK_FRAMES, width), np.float32)
    log_densities = np.empty(GAUSSIANS_PER_STATE, np.float32)
    log_likelihood = 0.0
    for start in range(0, len(frames), _BLOCK_FRAMES):
        expand_frames(frames[start : start + _BLOCK_FRAMES], centre, expanded)
        for t, state in enumerate(path[start : start + _BLOCK_FRAMES]):
            if state < 0:
                continue
            for g in range(GAUSSIANS_PER_STATE):
                log_density = np.float32(0)
                for d in range(width):
                    log_density += coefficients[g, state, d] * expanded[t, d]
                log_densities[g] = log_density
            state_log_density = compute_logsumexp3(
                log_densities[0], log_densities[1], log_densities[2]
            )
            log_likelihood += float(state_log_density)
            for g in range(GAUSSIANS_PER_STATE):
                posterior = compute_fast_exp(log_densities[g] - state_log_density)
                for d in range(width):
                    sums[GAUSSIANS_PER_STATE * state + g, d] += posterior * expanded[t, d]
    return log_likelihood
