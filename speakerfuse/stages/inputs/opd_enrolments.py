"""The split of each OPD model's frames into primary-model training and validation sets."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.errors import InputError, format_count, format_examples
from speakerfuse.settings import OpdTraining
from speakerfuse.stages.training.ubm import MIN_FRAMES_PER_GAUSSIAN
from speakerfuse.storage.archives.features import FeatureArchive


class Enrolments:
    """The training and validation frames of each OPD model.

    The validation frames are those of the `validation` segment with the model's id and speaker, or
    else of all that speaker's segments. Without `validation`, they are the second half of each of
    the model's segments. `lengths` holds the (n_models, 2) frame counts of both sets.
    """

    def __init__(
        self,
        feature_archive: FeatureArchive,
        validation: FeatureArchive | None,
        settings: OpdTraining,
    ) -> None:
        self.feature_archive, self._validation = feature_archive, validation
        self.rows = range(len(feature_archive.metadata))
        if validation:
            self._validation_rows = _match_validation_rows(feature_archive, validation)
            for index, rows in enumerate(self._validation_rows):
                _require_held_out(feature_archive, index, validation, rows)
            validation_lengths = [validation.lengths[rows].sum() for rows in self._validation_rows]
            self.lengths = np.column_stack([feature_archive.lengths, validation_lengths])
        else:
            training_lengths = np.array(
                [(feature_archive.get_member_lengths(row) // 2).sum() for row in self.rows]
            )
            self.lengths = np.column_stack(
                [training_lengths, feature_archive.lengths - training_lengths]
            )
        n_validation_gaussians = max(
            settings.secondary_components, settings.components * settings.cross_validate
        )
        description = "model" if validation else "half of the speech of model"
        require_frames(
            feature_archive.path,
            feature_archive.metadata.ids,
            self.lengths[:, 0],
            settings.components,
            description,
        )
        validation_path = (validation or feature_archive).path
        require_frames(
            validation_path,
            feature_archive.metadata.ids,
            self.lengths[:, 1],
            n_validation_gaussians,
            description,
        )

    def read_frames(self, index: int) -> tuple[Floats, Floats]:
        """Return the training frames and the validation frames of the model at `index`."""
        if self._validation:
            validation_frames = map(
                self._validation.read_segment_frames, self._validation_rows[index]
            )
            return self.feature_archive.read_segment_frames(index), np.concatenate(
                list(validation_frames)
            )
        halves = [
            np.split(frames, [len(frames) // 2])
            for frames in self.feature_archive.read_member_frames(index)
        ]
        training_half, validation_half = map(np.concatenate, zip(*halves, strict=True))
        return training_half, validation_half


def require_frames(
    path: Path, ids: list[str], frame_counts: Ints, n_gaussians: int, description: str
) -> None:
    """Raise InputError if any of `frame_counts` is too small to train `n_gaussians`.

    `description` precedes the offending entry of `ids` in the message.
    """
    min_frames = MIN_FRAMES_PER_GAUSSIAN * n_gaussians
    if len(short_rows := np.flatnonzero(frame_counts < min_frames)):
        raise InputError(
            f"{path}: {n_gaussians} Gaussians need {min_frames:,} frames, but {description} "
            f"'{ids[short_rows[0]]}' has {frame_counts[short_rows[0]]:,} ({len(short_rows):,} of "
            f"{len(ids):,} are too short). Provide more speech, or lower the number of components."
        )


def _match_validation_rows(
    feature_archive: FeatureArchive, validation: FeatureArchive
) -> list[list[int]]:
    """Return the rows of `validation` that belong to each model of `feature_archive`."""
    row_by_id = {segment_id: row for row, segment_id in enumerate(validation.metadata.ids)}
    rows_by_speaker = defaultdict(list)
    for row, speaker in enumerate(validation.metadata.speakers):
        rows_by_speaker[speaker].append(row)

    def find_rows(model_id: str, speaker: str) -> list[int]:
        if model_id in row_by_id:
            validation_speaker = validation.metadata.speakers[row_by_id[model_id]]
            # An unlabelled segment has its own id as its speaker.
            if validation_speaker in (speaker, model_id) or speaker == model_id:
                return [row_by_id[model_id]]
        return rows_by_speaker[speaker] or rows_by_speaker[model_id]

    rows = list(
        map(find_rows, feature_archive.metadata.ids, feature_archive.metadata.speakers, strict=True)
    )
    if unmatched_ids := [
        model_id
        for model_id, model_rows in zip(feature_archive.metadata.ids, rows, strict=True)
        if not model_rows
    ]:
        raise InputError(
            f"{validation.path}: has no segment of the id or the speaker of "
            f"{format_count(len(unmatched_ids), 'model')} ({format_examples(unmatched_ids)}). "
            "`speakerfuse info --ids` shows the speaker labels."
        )
    return rows


def _require_held_out(
    feature_archive: FeatureArchive, index: int, validation: FeatureArchive, rows: list[int]
) -> None:
    """Raise InputError if one of `rows` of `validation` is a training segment of model `index`."""
    for row in np.array(rows)[
        np.isin(validation.lengths[rows], feature_archive.get_member_lengths(index))
    ]:
        frames = validation.read_segment_frames(row)
        if any(
            np.array_equal(frames, training_frames)
            for training_frames in feature_archive.read_member_frames(index)
        ):
            raise InputError(
                f"{validation.path}: '{validation.metadata.ids[row]}' is training data of the "
                f"primary model of '{feature_archive.metadata.ids[index]}'. Provide other speech, "
                "or omit --validation."
            )
