"""Secondary models of a speaker's OPD vectors and, except in the paper's method, of impostors'."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from speakerfuse.arrays import Floats
from speakerfuse.numerics.gmm.batch import GmmBatch
from speakerfuse.numerics.gmm.mixture import Mixture
from speakerfuse.numerics.gmm.statistics import accumulate_statistics
from speakerfuse.numerics.gmm.training import compute_map_shifts, fit_mixture
from speakerfuse.settings import Adaptation, OpdTraining

_MIN_VARIANCE = 1e-12


def get_secondary_shape(training: OpdTraining) -> tuple[int, int]:
    """Return (n_mixtures, n_components) of the secondary model that `training` specifies."""
    if training.secondary == "linear":
        return 2, 1
    return 1 if training.secondary == "own" else 2, training.secondary_components


@dataclass(frozen=True)
class SecondaryTrainer:
    """A trainer of secondary models. For identification, `impostor_vectors` is all speakers'."""

    training: OpdTraining
    impostor_vectors: Floats

    def train_model(self, target_vectors: Floats) -> GmmBatch:
        """Return the target GMM for `target_vectors`, followed by the impostor GMM if there is one.

        A vector's score is its log-likelihood under the first, minus that under the second.
        """
        method = self.training.secondary
        if method == "linear":
            return self._fit_linear_discriminant(target_vectors)
        if method == "adapted":
            impostor_gmm = self._impostor_mixture
            shifts = compute_map_shifts(
                impostor_gmm,
                accumulate_statistics(impostor_gmm, target_vectors),
                Adaptation.relevance,
            )
            return GmmBatch.from_mixtures(
                [replace(impostor_gmm, means=impostor_gmm.means + shifts), impostor_gmm]
            )
        return GmmBatch.from_mixtures(
            [
                self._fit_mixture(target_vectors),
                *([self._impostor_mixture] if method == "ratio" else []),
            ]
        )

    @cached_property
    def _impostor_mixture(self) -> Mixture:
        return self._fit_mixture(self.impostor_vectors)

    @cached_property
    def _impostor_moments(self) -> tuple[Floats, Floats]:
        """The mean of `impostor_vectors`, and their covariance shrunk towards a spherical one."""
        covariance = np.cov(self.impostor_vectors.T, dtype=float)
        shrinkage = self.training.shrinkage
        mean_variance = max(covariance.diagonal().mean(), _MIN_VARIANCE)
        spherical_covariance = mean_variance * np.eye(len(covariance))
        shrunk_covariance = covariance + shrinkage * (spherical_covariance - covariance)
        return self.impostor_vectors.mean(axis=0, dtype=float), shrunk_covariance

    def _fit_mixture(self, vectors: Floats) -> Mixture:
        return fit_mixture(
            vectors, self.training.secondary_components, self.training.variance_floor
        )

    def _fit_linear_discriminant(self, target_vectors: Floats) -> GmmBatch:
        """Return Fisher's discriminant, standardised by the impostors' mean and deviation.

        It is expressed as the log-likelihood ratio of two unit-variance Gaussians, so that it is
        stored and scored like the other secondary models.
        """
        centre, covariance = self._impostor_moments
        direction = np.linalg.solve(covariance, target_vectors.mean(axis=0, dtype=float) - centre)
        direction /= np.sqrt(max(float(direction @ covariance @ direction), _MIN_VARIANCE))
        means = np.array([[centre + direction / 2], [centre - direction / 2]])
        return GmmBatch(np.ones((2, 1)), means, np.ones_like(means))
