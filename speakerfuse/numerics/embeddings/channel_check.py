"""Features that tell whether two supervectors match by their speaker or by a shared channel.

AS-norm removes a channel only if the cohort has it too. These features do not assume that it does.
They are ratios, so that one set of weights serves any streams.
"""

import numpy as np

from speakerfuse.arrays import Floats
from speakerfuse.numerics.embeddings.as_norm import AsNormBackend, compute_duration_scale
from speakerfuse.numerics.embeddings.supervector_layout import SupervectorLayout
from speakerfuse.numerics.embeddings.vectors import (
    Embeddings,
    compute_pair_seconds,
    normalise_length,
)

_MAX_EXCERPT_SPEECH_SECONDS = 12
_SECONDS_RANGE = 0.5, 15
_EPSILON = 1e-3


class ChannelCheck:
    def __init__(self, backend: AsNormBackend, layout: SupervectorLayout) -> None:
        cohort, self._layout = backend.cohort, layout
        scales = compute_duration_scale(cohort.speech_seconds)
        self._direction = normalise_length(backend.direction)
        self._mean = backend.direction / np.float32(scales.sum())
        projections = cohort.vectors @ self._direction
        pair_scales, is_impostor = np.outer(scales, scales), ~backend.same_speaker_mask
        residuals = backend.gram - np.outer(projections, projections)
        self._impostor_mean = (backend.gram / pair_scales)[is_impostor].mean().clip(0)
        self._impostor_std = (residuals / pair_scales)[is_impostor].std() + _EPSILON
        self._profile_moments = [
            (profile.mean(axis=0), profile.std(axis=0) + _EPSILON)
            for profile in self._compute_profiles(cohort)
        ]

    def compute_features(self, enrolment: Embeddings, test: Embeddings, scores: Floats) -> Floats:
        """Return the (n_features, n_enrolment, n_test) features of pairs with AS-norm `scores`.

        At least one side must have `speed_vectors`.
        """
        sides, std = (enrolment, test), self._impostor_std
        residuals = [self._remove_direction(side.vectors) for side in sides]
        scales = [compute_duration_scale(side.speech_seconds) for side in sides]
        terms = self._layout.compute_group_products(*residuals) / np.outer(*scales)
        match = (terms.sum(axis=0) / 2).clip(std)  # each of the two groupings sums to it
        # A channel matches in other features and sounds than a speaker does.
        shape = (terms / match).clip(-1, 1) - self._layout.group_shares[:, None, None]

        # A channel also survives a change of speed, which a speaker does not.
        speed_terms = []
        for index, side in enumerate(sides):
            if side.speed_vectors is not None:
                slow, fast = side.speed_vectors.transpose(1, 0, 2)
                excerpt_seconds = side.speech_seconds.clip(max=_MAX_EXCERPT_SPEECH_SECONDS)
                excerpt_scales = compute_duration_scale(excerpt_seconds)
                cross = (residuals[1 - index] @ slow.T + residuals[1 - index] @ fast.T) / 2
                cross = cross / np.outer(scales[1 - index], excerpt_scales)
                own = np.vecdot(slow, fast) - (slow @ self._direction) * (fast @ self._direction)
                own = np.broadcast_to(own / excerpt_scales**2, cross.shape)
                speed_terms.append([cross, own] if index else [cross.T, own.T])

        # In the cohort's channel, a recording is as similar to the members as they are mutually.
        affinities = [
            side.vectors @ self._mean / scale for side, scale in zip(sides, scales, strict=True)
        ]
        affinity = (np.add.outer(*affinities) / 2).clip(0)
        log_affinity = np.log((affinity + std / 2) / (self._impostor_mean + std / 2))
        pitches = (side.channel_features[:, -1] for side in sides)
        return np.array(
            [
                np.log(scores.clip(1)),
                np.log(compute_pair_seconds(*sides).clip(*_SECONDS_RANGE)),
                log_affinity.clip(max=1),
                log_affinity.clip(max=0),
                np.full(scores.shape, np.log(self._impostor_mean / std + 0.5)),
                np.abs(np.subtract.outer(*pitches)),
                *(np.mean(speed_terms, axis=0) / match).clip(-1, 2),
                *self._compare_deviations(*sides),
                *shape,
            ]
        )

    def _remove_direction(self, vectors: Floats) -> Floats:
        residuals: Floats = vectors - np.outer(vectors @ self._direction, self._direction)
        return residuals

    def _compute_profiles(self, embeddings: Embeddings) -> list[Floats]:
        """Return (n, ...) descriptions of each recording's channel. The energies are first."""
        return [
            self._layout.compute_log_energies(embeddings.vectors),
            self._layout.compute_expansions(embeddings.vectors),
            embeddings.channel_features[:, :-2],  # the spectrum
            embeddings.channel_features[:, -2:-1],  # the noise floor
        ]

    def _compute_deviations(self, embeddings: Embeddings) -> list[Floats]:
        """Return the profiles as standard scores among the cohort's."""
        profiles = zip(self._compute_profiles(embeddings), self._profile_moments, strict=True)
        return [(profile - mean) / std for profile, (mean, std) in profiles]

    def _compare_deviations(self, enrolment: Embeddings, test: Embeddings) -> list[Floats]:
        """Return the similarity and size of the sides' deviations, and their mean by group."""
        features = []
        deviations = list(zip(*map(self._compute_deviations, (enrolment, test)), strict=True))
        for sides in deviations:
            first, second = (side / side.shape[1] ** 0.5 for side in sides)
            log_norms = (np.log(np.vecdot(side, side) + 0.1) for side in (first, second))
            features += [np.arcsinh(first @ second.T), np.add.outer(*log_norms) / 2]
        memberships = self._layout.memberships
        group_weights = memberships / memberships.sum(axis=0).clip(1) ** 0.5
        first, second = (np.arcsinh(side @ group_weights).T for side in deviations[0])
        return [*features, *(first[:, :, None] + second[:, None]) / 2]
