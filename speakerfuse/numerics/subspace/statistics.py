"""Whitened Baum-Welch statistics of frames under the Gaussians of a mixture.

The mixture aligns frames by a few coarse features, which depend more on the phone than on the
speaker. The statistics are accumulated over all features.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.numerics.gmm.mixture import Mixture
from speakerfuse.settings import FrontEnd, SubspaceTraining

_BLOCK_FRAMES = 512
_MIN_LOG_DENSITY = np.float32(-30)  # prevents denormal products
_PRIOR_FRAMES = 20  # the weight of the pooled covariance in each Gaussian's covariance
_MIN_VARIANCE = 1e-6  # as a fraction of the mean variance


@dataclass(frozen=True)
class AlignmentFeatureSelector:
    """Selects the feature columns that the mixture aligns."""

    columns: Ints
    is_centred: bool

    @staticmethod
    def from_settings(front_end: FrontEnd, settings: SubspaceTraining) -> AlignmentFeatureSelector:
        columns = np.array(settings.get_alignment_columns(front_end))
        return AlignmentFeatureSelector(columns, settings.align_centred)

    def select_features(self, frames: Floats) -> Floats:
        features = frames.take(self.columns, axis=1)
        if self.is_centred:
            features -= features.mean(axis=0, dtype=np.float64).astype(np.float32)
        return features


@dataclass(frozen=True)
class BaumWelchStatistics:
    counts: Floats  # (..., n_components)
    first_order: Floats  # (..., n_components, feature_dim)


@dataclass(frozen=True)
class TemperedMixture:
    mixture: Mixture
    temperature: float  # above 1, the posteriors are flatter

    @cached_property
    def _coefficients(self) -> Floats:
        return np.ascontiguousarray(self.mixture.coefficients[:, :-1].T / self.temperature)

    def iter_densities(self, features: Floats) -> Iterator[tuple[slice, Floats, Floats]]:
        """Yield each block of frames, its (n, n_components) densities and their (n, 1) totals."""
        for start in range(0, len(features), _BLOCK_FRAMES):
            block = slice(start, start + _BLOCK_FRAMES)
            x = features[block] - self.mixture.centre
            densities = np.hstack([np.ones_like(x[:, :1]), x, x * x]) @ self._coefficients
            densities -= densities.max(axis=1, keepdims=True)
            np.exp(np.maximum(densities, _MIN_LOG_DENSITY, out=densities), out=densities)
            yield block, densities, densities @ np.ones_like(densities[:1].T)


@dataclass(frozen=True)
class StatisticsExtractor:
    selector: AlignmentFeatureSelector
    tempered_mixture: TemperedMixture
    centres: Floats  # (n_components, feature_dim)
    whiteners: Floats  # (n_components, feature_dim, feature_dim), triangular

    def compute_statistics(self, frames: Floats) -> BaumWelchStatistics:
        """Return the centred and whitened statistics of (n_frames, feature_dim) `frames`."""
        sums = np.zeros((len(self.centres), 1 + frames.shape[1]))
        features = self.selector.select_features(frames)
        for block, densities, totals in self.tempered_mixture.iter_densities(features):
            sums += _sum_weighted_frames(frames[block], densities, totals)
        centred = (sums[:, 1:] - sums[:, :1] * self.centres).astype(np.float32)
        whitened = (centred[:, None] @ self.whiteners)[:, 0]
        return BaumWelchStatistics(sums[:, 0].astype(np.float32), whitened)


def fit_statistics_extractor(
    selector: AlignmentFeatureSelector,
    tempered_mixture: TemperedMixture,
    alignment_features: Floats,
    frames: Floats,
) -> StatisticsExtractor:
    """Estimate each Gaussian's centre and whitener from `frames` and their `alignment_features`."""
    n_components = tempered_mixture.mixture.n_components
    sums, best_components = np.zeros((n_components, 1 + frames.shape[1])), []
    for block, densities, totals in tempered_mixture.iter_densities(alignment_features):
        sums += _sum_weighted_frames(frames[block], densities, totals)
        best_components.append(densities.argmax(axis=1))
    centres = sums[:, 1:] / sums[:, :1]
    assignments = np.concatenate(best_components)
    clusters = [frames[assignments == component] for component in range(n_components)]
    scatters = np.stack([_compute_scatter(cluster) for cluster in clusters])
    pooled = scatters.sum(axis=0) / len(frames)
    pooled += np.eye(len(pooled)) * _MIN_VARIANCE * (pooled.diagonal().mean() or 1)
    frame_counts = np.array(list(map(len, clusters)))[:, None, None]
    covariances = (scatters + _PRIOR_FRAMES * pooled) / (frame_counts + _PRIOR_FRAMES)
    whiteners = np.linalg.cholesky(np.linalg.inv(covariances))
    return StatisticsExtractor(
        selector, tempered_mixture, centres.astype(np.float32), whiteners.astype(np.float32)
    )


def _sum_weighted_frames(frames: Floats, densities: Floats, totals: Floats) -> Floats:
    """Return the (n_components, 1 + feature_dim) posterior-weighted sums of `[1, frame]`."""
    return densities.T @ (np.hstack([np.ones_like(totals), frames]) / totals)


def _compute_scatter(frames: Floats) -> Floats:
    centred = frames - frames.sum(axis=0, dtype=np.float64) / max(len(frames), 1)
    scatter: Floats = centred.T @ centred
    return scatter
