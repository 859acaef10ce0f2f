"""Cosine scoring with adaptive S-norm (AS-norm) against an unlabelled cohort.

Recordings of one collection are similar regardless of speaker. So the cohort's mean direction is
projected out of every embedding, and each cosine is normalised by the highest cohort cosines.
"""

import numpy as np

from speakerfuse.arrays import Bools, Floats
from speakerfuse.numerics.embeddings.vectors import Embeddings, require_same_extractor

_TOP_FRACTION = 0.4
_MIN_TOP_COUNT = 10
_OUTLIER_STDS = 3.0
_NORMAL_IQR = 1.35  # the interquartile range of a standard normal distribution
_HALF_SCALE_SECONDS = 30  # the duration at which the squared scale is 1/2
_EPSILON = np.float32(1e-6)


class AsNormBackend:
    measure = "as-norm"

    def __init__(self, cohort: Embeddings) -> None:
        self.cohort = cohort
        self.direction = cohort.vectors.sum(axis=0)
        self._direction_square = self.direction @ self.direction
        self.gram = gram = cohort.vectors @ cohort.vectors.T
        projections = gram.sum(axis=1)
        cosines = _compute_residual_cosines(
            gram, projections[:, None], projections, self._direction_square
        )
        is_outlier = _find_score_outliers(cosines)
        # (n_cohort, n_cohort): the pairs that are estimated to be same-speaker.
        self.same_speaker_mask: Bools = is_outlier | is_outlier.T | np.eye(len(gram), dtype=bool)
        # A cohort embedding is scored with the mean direction of the other speakers, as a new
        # recording is. Including it would lower its scores, and so raise every impostor's.
        self._impostor_mask = (~self.same_speaker_mask).astype(np.float32)
        impostor_products = self._impostor_mask @ gram
        self._impostor_projections = impostor_products.diagonal()
        self._impostor_squares = np.vecdot(impostor_products, self._impostor_mask)

    def remove_cohort_direction(self, vector: Floats) -> Floats:
        residual: Floats = (
            vector - vector @ self.direction / self._direction_square * self.direction
        )
        return residual

    def compute_scores(self, enrolment: Embeddings, test: Embeddings) -> Floats:
        require_same_extractor(self.cohort, enrolment, test)
        cosines = _compute_residual_cosines(
            enrolment.vectors @ test.vectors.T,
            (enrolment.vectors @ self.direction)[:, None],
            test.vectors @ self.direction,
            self._direction_square,
        )
        enrolment_means, enrolment_stds = self._compute_top_statistics(enrolment)
        test_means, test_stds = self._compute_top_statistics(test)
        enrolment_scales = compute_duration_scale(enrolment.speech_seconds)
        test_scales = compute_duration_scale(test.speech_seconds)
        z_scores = (cosines / test_scales - enrolment_means[:, None]) / enrolment_stds[:, None]
        t_scores = (cosines / enrolment_scales[:, None] - test_means) / test_stds
        scores: Floats = (z_scores + t_scores) / 2
        return scores

    def _compute_top_statistics(self, embeddings: Embeddings) -> tuple[Floats, Floats]:
        """Return the (n,) means and standard deviations of each row's highest cohort cosines.

        Cohort members that are estimated to be the same speaker are excluded.
        """
        products = embeddings.vectors @ self.cohort.vectors.T
        cosines = _compute_residual_cosines(
            products,
            products @ self._impostor_mask.T,
            self._impostor_projections,
            self._impostor_squares,
        )
        cosines = cosines / compute_duration_scale(self.cohort.speech_seconds)
        sorted_cosines = np.sort(np.where(_find_score_outliers(cosines), -1, cosines), axis=1)
        top_count = max(round(_TOP_FRACTION * len(self.cohort)), _MIN_TOP_COUNT)
        top_cosines = sorted_cosines[:, -top_count:]
        return top_cosines.mean(axis=1), top_cosines.std(axis=1).clip(_EPSILON)


def compute_duration_scale(speech_seconds: Floats) -> Floats:
    """Return the factor in (0, 1) by which a recording's duration scales all its cosines."""
    scales: Floats = np.sqrt(speech_seconds / (speech_seconds + _HALF_SCALE_SECONDS))
    return scales


def _compute_residual_cosines(
    products: Floats, row_projections: Floats, column_projections: Floats, direction_square: Floats
) -> Floats:
    """Return the cosines of unit vectors after a direction is projected out of them.

    `products` are their inner products with each other, the projections are those with the
    direction, and `direction_square` is its squared norm.
    """
    direction_square = np.maximum(direction_square, _EPSILON)
    row_squares = 1 - row_projections**2 / direction_square
    column_squares = 1 - column_projections**2 / direction_square
    residual_products = products - row_projections * column_projections / direction_square
    cosines: Floats = residual_products / np.sqrt(
        np.maximum(row_squares * column_squares, _EPSILON)
    )
    return cosines


def _find_score_outliers(cosines: Floats) -> Bools:
    """Return a mask of the cosines that are high outliers within their row."""
    lower, median, upper = np.quantile(cosines, [0.25, 0.5, 0.75], axis=1, keepdims=True)
    is_outlier: Bools = cosines > median + _OUTLIER_STDS * (upper - lower) / _NORMAL_IQR
    return is_outlier
