"""The OPD model family: models packed into one array each, and their three score measures."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from speakerfuse.arrays import Floats, Ints
from speakerfuse.numerics.gmm.batch import GmmBatch
from speakerfuse.numerics.gmm.mixture import Mixture
from speakerfuse.numerics.model_family import ModelBlocks
from speakerfuse.numerics.opd.secondary import get_secondary_shape
from speakerfuse.numerics.opd.vectors import compute_background_llr, compute_opd_vectors
from speakerfuse.settings import OpdTask, OpdTraining, Scoring

_CHUNK_FRAMES = 1 << 15
_MIXTURE_FIELDS = ("weights", "means", "variances")


@dataclass(frozen=True)
class OpdFamily:
    """The reference GMMs and settings that OPD models have in common.

    `reference_gmms` holds the background speakers' models or, for identification, all speakers'
    primary models.
    """

    reference_gmms: GmmBatch
    task: OpdTask
    training: OpdTraining
    measures = ("opd", "baseline", "primary")
    scoring_options = ("measure",)

    @cached_property
    def model_dtype(self) -> np.dtype[Any]:
        """The structured dtype of a model. `background` holds indices into `reference_gmms`."""
        n_background = self.training.close + self.training.far if self.task == "verify" else 0
        n_entries = 1 + n_background if self.task == "verify" else len(self.reference_gmms)

        def make_mixture_fields(*shape: int) -> list[Any]:
            shapes = shape[:-1], shape, shape
            return [
                (name, "f4", field_shape)
                for name, field_shape in zip(_MIXTURE_FIELDS, shapes, strict=True)
            ]

        return np.dtype(
            [
                ("baseline", make_mixture_fields(*self.reference_gmms.means.shape[1:])),
                ("primary", make_mixture_fields(*self.reference_gmms.means.shape[1:])),
                ("secondary", make_mixture_fields(*get_secondary_shape(self.training), n_entries)),
                ("background", "f4", (n_background,)),
            ]
        )

    @property
    def model_shape(self) -> tuple[int, ...]:
        return (self.model_dtype.itemsize // 4,)

    def pack_model(
        self, baseline: Mixture, primary: Mixture, secondary: GmmBatch, background: Ints
    ) -> Floats:
        """Return one model as a float32 array of shape `model_shape`."""
        mixtures = (
            tuple(getattr(mixture, name) for name in _MIXTURE_FIELDS)
            for mixture in (baseline, primary, secondary)
        )
        packed = np.array([(*mixtures, background)], self.model_dtype)
        return np.frombuffer(packed.tobytes(), np.float32)

    def unpack_models(self, block: Floats) -> NDArray[Any]:
        """View `block`, (n_models, *model_shape), as (n_models,) records of `model_dtype`."""
        return np.ascontiguousarray(block, np.float32).view(self.model_dtype)[:, 0]

    def is_valid_block(self, block: Floats) -> bool:
        """Return whether background indices are in range and weights and variances positive."""
        models = self.unpack_models(block)
        mixtures = (models[name] for name in ("baseline", "primary", "secondary"))
        return bool(
            np.isin(models["background"], range(len(self.reference_gmms))).all()
            and all((gmm["weights"] > 0).all() and (gmm["variances"] > 0).all() for gmm in mixtures)
        )

    def compute_log_likelihoods(self, frames: Floats, model: Floats | None = None) -> Floats:
        """Return the (n_entries, n_frames) log-likelihoods of `frames` under `reference_gmms`.

        For a verification `model`, the entries are instead its primary GMM and its background
        speakers' GMMs.
        """
        if model is None:
            return self.reference_gmms.compute_log_likelihoods(frames)
        record = self.unpack_models(model[None])
        batches = (
            _unpack_gmm_batch(record["primary"]),
            self.reference_gmms.select_mixtures(record["background"][0].astype(int)),
        )
        return np.vstack([batch.compute_log_likelihoods(frames) for batch in batches])

    def score_segments(
        self, models: ModelBlocks, segments: Sequence[Floats], settings: Scoring
    ) -> Floats:
        """Return the (n_models, n_segments) scores.

        `reference_gmms` is evaluated once for each frame, regardless of the number of models.
        """
        frames, lengths = np.concatenate(segments), np.array(list(map(len, segments)))
        segment_indices = np.repeat(np.arange(len(segments)), lengths)
        is_background_llr = self.task == "verify" and settings.measure != "opd"
        needs_reference = is_background_llr or settings.measure == "opd"
        mean_scores = reference_means = np.zeros(())
        for start in range(0, len(frames), _CHUNK_FRAMES):
            chunk = slice(start, start + _CHUNK_FRAMES)
            reference_scores = self.reference_gmms.compute_log_likelihoods(
                frames[chunk] if needs_reference else frames[:0]
            )
            block_scores = (
                self._compute_frame_scores(
                    self.unpack_models(block), frames[chunk], reference_scores, settings.measure
                )
                for block in models()
            )
            mean_scores = mean_scores + np.concatenate(
                [
                    _compute_partial_means(frame_scores, segment_indices[chunk], lengths)
                    for frame_scores in block_scores
                ]
            )
            if is_background_llr:
                reference_means = reference_means + _compute_partial_means(
                    reference_scores, segment_indices[chunk], lengths
                )
        if not is_background_llr:
            return mean_scores
        background_indices = np.concatenate(
            [self.unpack_models(block)["background"] for block in models()]
        ).astype(int)
        return np.array(
            [
                compute_background_llr(model_means, reference_means[indices])
                for model_means, indices in zip(mean_scores, background_indices, strict=True)
            ]
        )

    def _compute_frame_scores(
        self, models: NDArray[Any], frames: Floats, reference_scores: Floats, measure: str
    ) -> Floats:
        """Return the (n_models, n_frames) scores of `frames` for `measure`."""
        if measure != "opd":
            return _unpack_gmm_batch(models[measure]).compute_log_likelihoods(frames)
        if self.task == "identify":
            vectors = compute_opd_vectors(reference_scores, self.training.entries)
            return np.array([_compute_secondary_scores(model, vectors) for model in models])
        scores = _unpack_gmm_batch(models["primary"]).compute_log_likelihoods(frames)
        for row, model in zip(scores, models, strict=True):
            entries = np.vstack([row, reference_scores[model["background"].astype(int)]])
            vectors = compute_opd_vectors(entries, self.training.entries)
            row[:] = _compute_secondary_scores(model, vectors)
        return scores


def _unpack_gmm_batch(mixtures: NDArray[Any]) -> GmmBatch:
    return GmmBatch(*(mixtures[name].astype(float) for name in _MIXTURE_FIELDS))


def _compute_secondary_scores(model: NDArray[Any], vectors: Floats) -> Floats:
    """Return the log-likelihoods of `vectors`, minus those under the impostor GMM if it exists."""
    secondary_gmms = _unpack_gmm_batch(model["secondary"])
    target_scores, *impostor_scores = secondary_gmms.compute_log_likelihoods(vectors)
    scores: Floats = target_scores - impostor_scores[0] if impostor_scores else target_scores
    return scores


def _compute_partial_means(values: Floats, segment_indices: Ints, lengths: Ints) -> Floats:
    """Return the (n_rows, n_segments) contributions of `values` to the per-segment means.

    `values` is (n_rows, n_frames), and `lengths` is the total frame count of each segment.
    """
    present_segments, starts = np.unique(segment_indices, return_index=True)
    partial_means = np.zeros((len(values), len(lengths)))
    partial_means[:, present_segments] = (
        np.add.reduceat(values, starts, axis=1, dtype=float) / lengths[present_segments]
    )
    return partial_means
