"""A batch of independent mixtures of equal size, scored frame by frame."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg.cython_blas  # noqa: F401  # np.dot's BLAS: load it before threads are limited

from speakerfuse.arrays import Floats, Ints
from speakerfuse.numerics.gmm.mixture import Mixture
from speakerfuse.numerics.kernels.jit import LOG_ZERO, compute_fast_exp, expand_frames, jit_compile

_BLOCK_FRAMES = 256
_BLOCK_GAUSSIANS = 256


@dataclass(frozen=True)
class GmmBatch:
    weights: Floats  # (n_mixtures, n_components)
    means: Floats  # (n_mixtures, n_components, feature_dim)
    variances: Floats  # (n_mixtures, n_components, feature_dim)

    @staticmethod
    def from_mixtures(mixtures: Iterable[Mixture]) -> GmmBatch:
        parameters = [(mixture.weights, mixture.means, mixture.variances) for mixture in mixtures]
        return GmmBatch(*map(np.stack, zip(*parameters, strict=True)))

    def __len__(self) -> int:
        return len(self.weights)

    def select_mixtures(self, indices: Ints) -> GmmBatch:
        """Return a batch of the mixtures at `indices`."""
        return GmmBatch(self.weights[indices], self.means[indices], self.variances[indices])

    @cached_property
    def pooled_mixture(self) -> Mixture:
        """One mixture of all the Gaussians, with equal priors for the batch's mixtures."""
        flat_shape = (self.weights.size, -1)
        weights = self.weights.ravel() / len(self)
        return Mixture(weights, self.means.reshape(flat_shape), self.variances.reshape(flat_shape))

    @cached_property
    def coefficients(self) -> Floats:
        """(n_mixtures, n_components, width) coefficients, relative to the pooled centre."""
        coefficients = self.pooled_mixture.coefficients.reshape(*self.weights.shape, -1).copy()
        coefficients[..., 0] += np.log(len(self))
        return coefficients

    def compute_log_likelihoods(self, frames: Floats) -> Floats:
        """Return the (n_mixtures, n_frames) log-likelihoods of `frames`."""
        log_likelihoods = np.empty((len(self), len(frames)), np.float32)
        frames = np.ascontiguousarray(frames, np.float32)
        _fill_log_likelihoods(
            frames, self.pooled_mixture.centre, self.coefficients, log_likelihoods
        )
        return log_likelihoods


@jit_compile
def _fill_log_likelihoods(
    frames: Floats, centre: Floats, coefficients: Floats, log_likelihoods: Floats
) -> None:
    n_mixtures, n_components, width = coefficients.shape
    group_size = max(_BLOCK_GAUSSIANS // n_components, 1)
    # Blocks are always full size, so that a frame's result does not depend on adjacent frames.
    expanded = np.zeros((_BLOCK_FRAMES, width), np.float32)
    log_densities = np.empty((group_size * n_components, _BLOCK_FRAMES), np.float32)
    running_max = np.full((n_components + 1, _BLOCK_FRAMES), LOG_ZERO)
    density_sums = np.empty(_BLOCK_FRAMES, np.float32)
    for start in range(0, len(frames), _BLOCK_FRAMES):
        block = frames[start : start + _BLOCK_FRAMES]
        expand_frames(block, centre, expanded)
        for group_start in range(0, n_mixtures, group_size):
            group = coefficients[group_start : group_start + group_size].reshape(-1, width)
            np.dot(group, expanded.T, log_densities[: len(group)])
            for m in range(len(group) // n_components):
                mixture_densities, max_densities = (
                    log_densities[m * n_components :],
                    running_max[n_components],
                )
                for c in range(n_components):  # an in-place max compiles to slow masked stores
                    for t in range(_BLOCK_FRAMES):
                        running_max[c + 1, t] = max(running_max[c, t], mixture_densities[c, t])
                density_sums[:] = 0
                for c in range(n_components):
                    for t in range(_BLOCK_FRAMES):
                        density_sums[t] += compute_fast_exp(
                            mixture_densities[c, t] - max_densities[t]
                        )
                output_row = log_likelihoods[group_start + m, start:]
                for t in range(len(block)):
                    output_row[t] = max_densities[t] + np.log(density_sums[t])
