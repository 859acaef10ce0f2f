"""The two-covariance model of embeddings: estimation, shrinkage and domain adaptation."""

from dataclasses import dataclass

import numpy as np

from speakerfuse.arrays import Floats, Ints

_EM_ITERATIONS = 10
_MIN_INITIAL_FRACTION = 0.05
_BLOCK_ROWS = 4096
_MIN_RELATIVE_EIGENVALUE = 1e-8
_MIN_EIGENVALUE = 1e-14
# Of a new domain's excess variance; the remainder is between speakers.
_WITHIN_EXCESS_FRACTION = 0.75


@dataclass(frozen=True)
class SpeakerCovariances:
    """The (embedding_dim, embedding_dim) covariances of zero-mean vectors."""

    within: Floats
    between: Floats

    def diagonalise_jointly(self) -> tuple[Floats, Floats]:
        """Return a projection that whitens `within` and diagonalises `between`, and that diagonal.

        The columns are in descending order of between-speaker variance.
        """
        whitener = compute_whitener(self.within)
        variances, rotation = np.linalg.eigh(whitener.T @ self.between @ whitener)
        return whitener @ rotation[:, ::-1], variances[::-1].clip(0)

    def apply_shrinkage(self, shrinkage: float) -> SpeakerCovariances:
        return SpeakerCovariances(
            shrink_covariance(self.within, shrinkage), shrink_covariance(self.between, shrinkage)
        )

    def add_excess_variance(self, domain_covariance: Floats, weight: float) -> SpeakerCovariances:
        """Add `weight` times the variance by which `domain_covariance` exceeds the total one."""
        total = self.within + self.between
        whitener = compute_whitener(total)
        ratios, rotation = np.linalg.eigh(whitener.T @ domain_covariance @ whitener)
        directions = total @ whitener @ rotation
        excess = weight * directions * (ratios - 1).clip(0) @ directions.T
        return SpeakerCovariances(
            self.within + _WITHIN_EXCESS_FRACTION * excess,
            self.between + (1 - _WITHIN_EXCESS_FRACTION) * excess,
        )


def estimate_covariances(vectors: Floats, speaker_index: Ints) -> SpeakerCovariances:
    """Fit the model to (n, embedding_dim) centred `vectors` by EM.

    At least one speaker of the (n,) `speaker_index` must have two rows.
    """
    _, speaker_index, counts = np.unique(speaker_index, return_inverse=True, return_counts=True)
    sorted_vectors = vectors[np.argsort(speaker_index, kind="stable")]
    speaker_vectors = np.split(sorted_vectors, np.cumsum(counts)[:-1])
    means = np.array([rows.mean(axis=0, dtype=float) for rows in speaker_vectors])
    counts, n_vectors, n_speakers = counts[:, None], len(vectors), len(means)
    within_scatter = compute_second_moment(vectors) * n_vectors - (counts * means).T @ means
    model = SpeakerCovariances(
        within_scatter / (n_vectors - n_speakers), means.T @ means / n_speakers
    )
    # EM converges slowly where speakers differ little, so it starts from the method of moments.
    projection, variances = model.diagonalise_jointly()
    inverse = np.linalg.inv(projection)
    variances = np.maximum(variances - np.mean(1 / counts), _MIN_INITIAL_FRACTION * variances)
    model = SpeakerCovariances(model.within, inverse.T * variances @ inverse)
    for _ in range(_EM_ITERATIONS):
        projection, variances = model.diagonalise_jointly()
        projected_means, posterior_variances = (
            means @ projection,
            variances / (1 + counts * variances),
        )
        posterior_means = counts * posterior_variances * projected_means
        residuals = projected_means - posterior_means
        within = (counts * residuals).T @ residuals + np.diag(counts[:, 0] @ posterior_variances)
        between = posterior_means.T @ posterior_means + np.diag(posterior_variances.sum(axis=0))
        inverse = np.linalg.inv(projection)
        model = SpeakerCovariances(
            (within_scatter + inverse.T @ within @ inverse) / n_vectors,
            inverse.T @ between @ inverse / n_speakers,
        )
    return model


def compute_second_moment(vectors: Floats) -> Floats:
    """Return the float64 mean of the outer products of the rows of `vectors`."""
    scatter = np.zeros((vectors.shape[1],) * 2)
    for start in range(0, len(vectors), _BLOCK_ROWS):
        block = vectors[start : start + _BLOCK_ROWS].astype(float)
        scatter += block.T @ block
    return scatter / len(vectors)


def shrink_covariance(covariance: Floats, shrinkage: float) -> Floats:
    """Interpolate from `covariance` at 0 to the spherical covariance of the same trace at 1."""
    spherical = np.eye(len(covariance)) * covariance.diagonal().mean()
    shrunk: Floats = (1 - shrinkage) * covariance + shrinkage * spherical
    return shrunk


def compute_whitener(covariance: Floats) -> Floats:
    """Return a matrix P with P.T @ `covariance` @ P = I. Tiny eigenvalues are floored."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    floor = max(eigenvalues[-1] * _MIN_RELATIVE_EIGENVALUE, _MIN_EIGENVALUE)
    whitener: Floats = eigenvectors / np.sqrt(eigenvalues.clip(floor))
    return whitener
