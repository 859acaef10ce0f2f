"""Detection of recordings that a cohort does not represent, from their channel features.

A row of channel features is the mean log spectrum, then the log noise floor, then the log pitch.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from speakerfuse.arrays import Bools, Floats

_NOISE_FLOOR_COLUMN, _PITCH_COLUMN = -2, -1
_EPSILON = np.float32(1e-6)
_SHRINKAGE = 0.2
_MAX_HELD_OUT_ROWS = 100
_MAX_DISTANCE_RATIO = 1.75
_MAX_LOG_NOISE_EXCESS = 1.0
_NEGLIGIBLE_LOG_NOISE = -8.0
_LOG_PITCH_TOLERANCE = 0.22
_MIN_SIMILAR_PITCH_FRACTION = 0.1


@dataclass(frozen=True)
class DomainMismatchDetector:
    cohort_features: Floats  # (n_cohort, n_channel_features)
    same_speaker_mask: Bools  # (n_cohort, n_cohort)

    def detect_pair_mismatch(self, enrolment: Floats, test: Floats) -> tuple[Bools, Bools]:
        """Return (n_enrolment, n_test) masks of the mismatched enrolments, and of the tests.

        Excess noise counts only on both sides, where it raises a score regardless of speaker.
        """
        is_enrolment, is_test = map(self.detect_mismatch, (enrolment, test))
        is_both = np.outer(
            is_enrolment | self.detect_excess_noise(enrolment),
            is_test | self.detect_excess_noise(test),
        )
        return is_both | is_enrolment[:, None], is_both | is_test

    def detect_mismatch(self, channel_features: Floats) -> Bools:
        """Return a mask of the rows whose channel or pitch the cohort does not cover."""
        distances = _compute_distances(
            self.cohort_features[:, :_PITCH_COLUMN], channel_features[:, :_PITCH_COLUMN]
        )
        is_distant = distances > _MAX_DISTANCE_RATIO * self._reference_distance
        pitch_offsets = channel_features[:, _PITCH_COLUMN:] - self.cohort_features[:, _PITCH_COLUMN]
        similar_fractions = (np.abs(pitch_offsets) < _LOG_PITCH_TOLERANCE).mean(axis=1)
        is_mismatched: Bools = is_distant | (similar_fractions < _MIN_SIMILAR_PITCH_FRACTION)
        return is_mismatched

    def detect_excess_noise(self, channel_features: Floats) -> Bools:
        """Return a mask of the rows whose noise floor far exceeds the cohort's 90th percentile."""
        cohort_floor = float(np.quantile(self.cohort_features[:, _NOISE_FLOOR_COLUMN], 0.9))
        threshold = max(cohort_floor + _MAX_LOG_NOISE_EXCESS, _NEGLIGIBLE_LOG_NOISE)
        is_noisy: Bools = channel_features[:, _NOISE_FLOOR_COLUMN] > threshold
        return is_noisy

    @cached_property
    def _reference_distance(self) -> float:
        """The 80th percentile of a cohort member's distance from the other speakers."""
        features = self.cohort_features[:, :_PITCH_COLUMN]
        rows = range(0, len(features), -(-len(features) // _MAX_HELD_OUT_ROWS))
        distances = [
            _compute_distances(features[~self.same_speaker_mask[row]], features[row, None])[0]
            for row in rows
        ]
        return float(np.quantile(distances, 0.8))


def _compute_distances(reference: Floats, features: Floats) -> Floats:
    """Return Mahalanobis distances from `reference`, with shrinkage of its covariance."""
    covariance = np.cov(reference.T)
    spherical = np.eye(len(covariance)) * (covariance.diagonal().mean() + _EPSILON)
    offsets = features - reference.mean(axis=0)
    solutions = np.linalg.solve((1 - _SHRINKAGE) * covariance + _SHRINKAGE * spherical, offsets.T)
    distances: Floats = np.sqrt(np.vecdot(offsets, solutions.T))
    return distances
