"""Statistics of a system's supervectors by feature, and by groups of features or of Gaussians."""

from collections.abc import Iterator, Sequence

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.numerics.embeddings.vectors import normalise_length
from speakerfuse.settings import FrontEnd

_CEPSTRUM_GROUP_STARTS = (2, 5, 9, 14)
_GROUPS_PER_ORDER = 6  # five of cepstra, and the energy
_PITCH_GROUP = 3 * _GROUPS_PER_ORDER
_N_FEATURE_GROUPS = _PITCH_GROUP + 2
_N_GAUSSIAN_GROUPS = 12


class SupervectorLayout:
    """The groups are the same for any streams, although some may be empty."""

    def __init__(self, streams: Sequence[tuple[Floats, FrontEnd]]) -> None:
        """`streams` has each stream's (n_gaussians, feature_dim) means and its front end."""
        self._stream_means = [
            normalise_length((means - means.mean(axis=0)).T).T.astype(np.float32, "C")
            for means, _ in streams
        ]
        groups = np.concatenate([_group_features(front_end) for _, front_end in streams])
        # (n_features, n_groups)
        self.memberships: Floats = np.eye(_N_FEATURE_GROUPS, dtype=np.float32)[groups]
        sizes = np.concatenate([[len(means)] * means.shape[1] for means, _ in streams])
        self._gaussian_masks = [
            np.equal.outer(range(_N_GAUSSIAN_GROUPS), _group_gaussians(*item)) for item in streams
        ]
        gaussian_sizes = sum(
            masks.sum(axis=1) * means.shape[1]
            for masks, means in zip(self._gaussian_masks, self._stream_means, strict=True)
        )
        # The groups of features come first, then those of Gaussians.
        self.group_shares: Floats = np.r_[sizes @ self.memberships, gaussian_sizes] / sizes.sum()

    def compute_group_products(self, first: Floats, second: Floats) -> Floats:
        """Return each group's term of the inner products: (n_groups, n_first, n_second)."""
        blocks = list(zip(*map(self._iter_blocks, (first, second)), strict=True))
        feature_terms = [
            np.ascontiguousarray(rows.transpose(2, 0, 1))
            @ np.ascontiguousarray(columns.transpose(2, 1, 0))
            for rows, columns in blocks
        ]
        gaussian_terms = [
            [np.tensordot(rows[:, mask], columns[:, mask], ((1, 2), (1, 2))) for mask in masks]
            for (rows, columns), masks in zip(blocks, self._gaussian_masks, strict=True)
        ]
        feature_sums = np.tensordot(self.memberships.T, np.concatenate(feature_terms), 1)
        return np.concatenate([feature_sums, np.sum(gaussian_terms, axis=0)])

    def compute_log_energies(self, vectors: Floats) -> Floats:
        """Return the (n, n_features) log energy of each feature's offsets."""
        energies = [np.einsum("ngf,ngf->nf", block, block) for block in self._iter_blocks(vectors)]
        log_energies: Floats = np.log(np.hstack(energies) + 1e-9)
        return log_energies

    def compute_expansions(self, vectors: Floats) -> Floats:
        """Return (n, n_features) measures of how far the offsets move the Gaussians apart.

        Codecs, noise and rooms compress the range of some features.
        """
        blocks = zip(self._iter_blocks(vectors), self._stream_means, strict=True)
        return np.hstack([np.einsum("ngf,gf->nf", block, means) for block, means in blocks])

    def _iter_blocks(self, vectors: Floats) -> Iterator[Floats]:
        """Yield each stream's (n, n_gaussians, feature_dim) offsets."""
        start = 0
        for means in self._stream_means:
            yield vectors[:, start : (start := start + means.size)].reshape(-1, *means.shape)


def _group_gaussians(means: Floats, front_end: FrontEnd) -> Ints:
    """Return the group of each Gaussian, by its energy, spectral tilt and energy slope."""
    n_static = front_end.cepstra + front_end.energy
    energies, tilts = means[:, n_static - 1], means[:, 0]
    slopes = np.abs(means[:, 2 * n_static - 1]) if front_end.derivatives else tilts
    energy, tilt, slope = np.argsort([energies, tilts, slopes]).argsort() / len(means)
    groups: Ints = 4 * (3 * energy).astype(int) + 2 * (tilt > 0.35) + (slope > 0.6)
    return groups


def _group_features(front_end: FrontEnd) -> Ints:
    """Return the group of each feature: by derivative order and cepstral index, or pitch."""
    static_groups = np.searchsorted(_CEPSTRUM_GROUP_STARTS, range(front_end.cepstra), "right")
    static_groups = np.r_[static_groups, [_GROUPS_PER_ORDER - 1] * front_end.energy]
    orders = np.arange(front_end.derivatives + 1).clip(max=2)
    pitch_groups = _PITCH_GROUP + np.array([0, 1, 1, 1] * front_end.pitch)
    groups: Ints = np.r_[
        np.add.outer(orders * _GROUPS_PER_ORDER, static_groups).ravel(), pitch_groups
    ]
    return groups.astype(int)
