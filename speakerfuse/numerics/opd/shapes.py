"""Detection of segments from an unseen recording condition, by the shape of their OPD."""

from dataclasses import dataclass

import numpy as np

from speakerfuse.arrays import Floats
from speakerfuse.numerics.gmm.batch import GmmBatch

_MIN_CHUNKS = 20
_CHUNK_FRAMES = 250  # shape features depend on duration, so chunks have about this length
_OUTLIER_FRACTION = 0.05  # the fraction of validation chunks above the threshold
_RIDGE = 0.02
_MIN_STD = 1e-6


def compute_shape_features(reference_gmms: GmmBatch, frames: Floats) -> Floats:
    """Return (n_chunks, 4) features: the OPD's mean level and three log standard deviations.

    A frame's level is its mean log-likelihood over `reference_gmms`. The standard deviations are
    those of the level over frames, of the mean OPD over models, and of each model's entry over
    frames. A channel mismatch lowers the level. Noise raises it and reduces the deviations.
    """
    rows = []
    for chunk in np.array_split(frames, max(round(len(frames) / _CHUNK_FRAMES), 1)):
        log_likelihoods = reference_gmms.compute_log_likelihoods(chunk).astype(float)
        levels = log_likelihoods.mean(axis=0)
        log_likelihoods -= levels
        stds = levels.std(), log_likelihoods.mean(axis=1).std(), log_likelihoods.std(axis=1).mean()
        rows.append([levels.mean(), *np.log(np.maximum(stds, _MIN_STD))])
    return np.array(rows)


@dataclass(frozen=True)
class ShapeOutlierDetector:
    reference_gmms: GmmBatch  # not trained on the validation speech
    centre: Floats  # (4,)
    whitener: Floats  # (4, 4) scaled so that the threshold is at 1; zeros if it could not be fitted

    def compute_outlier_score(self, frames: Floats) -> float | None:
        """Return the Mahalanobis distance of the shape features, as a multiple of the threshold.

        Return None if `frames` is so short that its duration alone would make it an outlier.
        """
        if len(frames) < _CHUNK_FRAMES / 2:
            return None
        offset = compute_shape_features(self.reference_gmms, frames).mean(axis=0) - self.centre
        return float(np.linalg.norm(offset @ self.whitener))


def fit_outlier_detector(reference_gmms: GmmBatch, shape_features: Floats) -> ShapeOutlierDetector:
    """Fit a detector to the (n_chunks, 4) `shape_features` of the validation data."""
    centre = shape_features.mean(axis=0)
    if len(shape_features) < _MIN_CHUNKS or not (shape_features.std(axis=0) > _MIN_STD).all():
        return ShapeOutlierDetector(reference_gmms, centre, np.zeros((len(centre),) * 2))
    covariance = np.cov(shape_features.T) * (1 + _RIDGE * np.eye(len(centre)))
    whitener = np.linalg.cholesky(np.linalg.inv(covariance))
    threshold = np.quantile(
        np.linalg.norm((shape_features - centre) @ whitener, axis=1), 1 - _OUTLIER_FRACTION
    )
    return ShapeOutlierDetector(reference_gmms, centre, whitener / threshold)
