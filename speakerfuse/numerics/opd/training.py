"""Training of primary models, OPD vectors and complete OPD models from enrolment features."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from speakerfuse.arrays import Bools, Floats, Ints
from speakerfuse.numerics.gmm.batch import GmmBatch
from speakerfuse.numerics.gmm.mixture import Mixture
from speakerfuse.numerics.gmm.training import fit_mixture
from speakerfuse.numerics.opd.background import (
    compute_speaker_distances,
    select_background_speakers,
)
from speakerfuse.numerics.opd.family import OpdFamily
from speakerfuse.numerics.opd.secondary import SecondaryTrainer
from speakerfuse.numerics.opd.vectors import compute_opd_vectors
from speakerfuse.settings import OpdTraining

_MAX_FRAMES = 10_000


@dataclass(frozen=True)
class PrimaryModels:
    baseline: Mixture  # trained on both the training and the validation frames
    primary: Mixture
    # Frames for the secondary model, each paired with a primary model that was not trained on them.
    held_out: list[tuple[Floats, Mixture]]


def fit_primary_models(
    training_frames: Floats, validation_frames: Floats, training: OpdTraining
) -> PrimaryModels:
    def fit_gmm(frames: Floats) -> Mixture:
        return fit_mixture(frames, training.components, training.variance_floor)

    baseline = fit_gmm(np.concatenate([training_frames, validation_frames]))
    training_gmm = fit_gmm(training_frames)
    if not training.cross_validate:
        return PrimaryModels(
            baseline, training_gmm, [(subsample_rows(validation_frames), training_gmm)]
        )
    held_out = [
        (subsample_rows(validation_frames), training_gmm),
        (subsample_rows(training_frames), fit_gmm(validation_frames)),
    ]
    return PrimaryModels(baseline, baseline, held_out)


def subsample_rows[Item: np.generic](
    rows: NDArray[Item], max_rows: int = _MAX_FRAMES
) -> NDArray[Item]:
    """Return at most `max_rows` evenly spaced `rows`."""
    return rows if len(rows) <= max_rows else rows[np.arange(max_rows) * len(rows) // max_rows]


def compute_identification_vectors(
    speakers: Sequence[PrimaryModels], training: OpdTraining
) -> list[Floats]:
    """Return each speaker's held-out OPD vectors under all speakers' primary models."""
    folds = list(zip(*(speaker.held_out for speaker in speakers), strict=True))
    batches = [GmmBatch.from_mixtures(model for _, model in fold) for fold in folds]
    return [
        np.concatenate(
            [
                compute_opd_vectors(batch.compute_log_likelihoods(frames), training.entries)
                for batch, (frames, _) in zip(batches, speaker.held_out, strict=True)
            ]
        )
        for speaker in speakers
    ]


@dataclass(frozen=True)
class VerificationTrainer:
    """A trainer of verification models against the background speakers of `family`."""

    family: OpdFamily
    frames: Floats  # a sample of each background speaker's frames, concatenated
    speaker_indices: Ints  # (n_frames,) the background speaker of each frame

    def build_model(
        self, training_frames: Floats, validation_frames: Floats, is_eligible: Bools
    ) -> Floats:
        """Return the packed model of one target speaker.

        `is_eligible` is a mask of the background speakers that may serve as the target's impostors.
        """
        reference_gmms, training = self.family.reference_gmms, self.family.training
        primary_models = fit_primary_models(training_frames, validation_frames, training)
        enrolment_frames = subsample_rows(np.concatenate([training_frames, validation_frames]))
        background_indices = self._select_background(
            primary_models.baseline, enrolment_frames, is_eligible
        )
        background_gmms = reference_gmms.select_mixtures(background_indices)
        target_entries = [
            np.vstack(
                [
                    _compute_log_likelihoods(model, frames),
                    background_gmms.compute_log_likelihoods(frames),
                ]
            )
            for frames, model in primary_models.held_out
        ]
        # Selected speakers are excluded: they score higher under their models than impostors do.
        impostor_indices = subsample_rows(
            np.flatnonzero(
                is_eligible[self.speaker_indices]
                & ~np.isin(self.speaker_indices, background_indices)
            )
        )
        primary_entries = _compute_log_likelihoods(
            primary_models.primary, self.frames[impostor_indices]
        )
        impostor_entries = np.vstack(
            [
                primary_entries,
                self._reference_log_likelihoods[np.ix_(background_indices, impostor_indices)],
            ]
        )
        trainer = SecondaryTrainer(
            training, compute_opd_vectors(impostor_entries, training.entries)
        )
        secondary = trainer.train_model(
            compute_opd_vectors(np.hstack(target_entries), training.entries)
        )
        return self.family.pack_model(
            primary_models.baseline, primary_models.primary, secondary, background_indices
        )

    def _select_background(self, model: Mixture, frames: Floats, is_eligible: Bools) -> Ints:
        """Return the indices of the background speakers for the target's `model` and `frames`."""
        target_distances = compute_speaker_distances(
            float(_compute_log_likelihoods(model, frames).mean(dtype=float)),
            self.family.reference_gmms.compute_log_likelihoods(frames).mean(axis=1, dtype=float),
            self._cross_log_likelihoods.diagonal(),
            self._average_by_speaker(_compute_log_likelihoods(model, self.frames)),
        )
        self_scores = self._cross_log_likelihoods.diagonal()
        eligible_indices = np.flatnonzero(is_eligible)
        pairwise_distances = compute_speaker_distances(
            self_scores[:, None],
            self._cross_log_likelihoods.T,
            self_scores,
            self._cross_log_likelihoods,
        )[np.ix_(eligible_indices, eligible_indices)]
        training = self.family.training
        return eligible_indices[
            select_background_speakers(
                target_distances[eligible_indices], pairwise_distances, training.close, training.far
            )
        ]

    @cached_property
    def _reference_log_likelihoods(self) -> Floats:
        return self.family.reference_gmms.compute_log_likelihoods(self.frames)

    @cached_property
    def _cross_log_likelihoods(self) -> Floats:
        """The matrix of mean log-likelihoods of speaker j's frames under model i, at [i, j]."""
        return np.array([self._average_by_speaker(row) for row in self._reference_log_likelihoods])

    def _average_by_speaker(self, values: Floats) -> Floats:
        return np.bincount(self.speaker_indices, values) / np.bincount(self.speaker_indices)


def _compute_log_likelihoods(model: Mixture, frames: Floats) -> Floats:
    log_likelihoods: Floats = GmmBatch.from_mixtures([model]).compute_log_likelihoods(frames)[0]
    return log_likelihoods
