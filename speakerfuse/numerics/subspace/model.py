"""The speaker-independent model from which session-compensated supervectors are computed."""

from dataclasses import dataclass

import numpy as np

from speakerfuse.arrays import Floats
from speakerfuse.numerics.embeddings.vectors import normalise_length
from speakerfuse.numerics.subspace.eigenchannels import Eigenchannels
from speakerfuse.numerics.subspace.statistics import StatisticsExtractor

_PRIOR_COUNT = 4
_NORM_OFFSET = 1e-3


@dataclass(frozen=True)
class SubspaceModel:
    statistics_extractor: StatisticsExtractor
    eigenchannels: Eigenchannels
    # (n, supervector_dim) orthonormal directions that many speakers share, such as that of a sex.
    nuisance_directions: Floats
    frame_weight: float

    def compute_supervector(self, frames: Floats) -> Floats:
        """Return the unit-length supervector of one session's (n_frames, feature_dim) `frames`."""
        statistics = self.statistics_extractor.compute_statistics(frames)
        offsets = self.eigenchannels.compensate_statistics(statistics, self.frame_weight)
        offsets /= np.sqrt(statistics.counts + _PRIOR_COUNT)[:, None]
        # Compress each Gaussian's norm, so that non-speech noise cannot dominate the score.
        offsets /= np.sqrt(np.linalg.norm(offsets, axis=1, keepdims=True) + _NORM_OFFSET)
        vector, directions = offsets.ravel(), self.nuisance_directions
        return normalise_length(vector - directions @ vector @ directions)


def compute_nuisance_directions(supervectors: Floats, n_directions: int) -> Floats:
    """Return the (n_directions, supervector_dim) uncentred principal axes of `supervectors`."""
    eigenvectors = np.linalg.eigh(supervectors @ supervectors.T).eigenvectors[:, ::-1]
    return normalise_length(eigenvectors[:, :n_directions].T @ supervectors)
