"""Selection of the (model, segment) pairs to score.

The id tables of the returned trials are the ids of the archives, in row order.
"""

import logging

import numpy as np

from speakerfuse.errors import InputError, format_count, format_examples
from speakerfuse.stages.inputs.embedding_sides import EmbeddingSide
from speakerfuse.storage.archives.features import FeatureArchive
from speakerfuse.storage.archives.models import ModelArchive
from speakerfuse.trials import Trials, find_id_indices

log = logging.getLogger(__name__)

type TrialSide = FeatureArchive | ModelArchive | EmbeddingSide


def build_all_pairs(model_archive: TrialSide, segment_archive: TrialSide) -> Trials:
    model_index, segment_index = np.indices(
        (len(model_archive.metadata), len(segment_archive.metadata)), np.int32
    )
    return Trials(
        model_archive.metadata.ids,
        segment_archive.metadata.ids,
        model_index.ravel(),
        segment_index.ravel(),
    )


def build_impostor_pairs(model_archive: TrialSide, segment_archive: TrialSide) -> Trials:
    """Return the pairs of different speakers of the same sex, where the archives record the sex."""
    is_impostor = model_archive.metadata.compute_impostor_mask(segment_archive.metadata)
    if not is_impostor.any():
        raise InputError(
            f"{segment_archive.path}: has no speech of another speaker and the same sex for any "
            f"model of {model_archive.path}. `speakerfuse info --ids` shows the speaker labels."
        )
    model_index, segment_index = (index.astype(np.int32) for index in np.nonzero(is_impostor))
    return Trials(
        model_archive.metadata.ids, segment_archive.metadata.ids, model_index, segment_index
    )


def build_listed_pairs(
    model_archive: TrialSide, segment_archive: TrialSide, trials: Trials, skip_missing: bool
) -> Trials:
    """Return `trials` indexed by archive row.

    A trial whose model or segment is missing is an error, or is dropped with `skip_missing`.
    """
    model_ids, segment_ids = model_archive.metadata.ids, segment_archive.metadata.ids
    model_rows = find_id_indices(trials.models, model_ids)
    segment_rows = find_id_indices(trials.segments, segment_ids)
    model_index, segment_index = model_rows[trials.model_index], segment_rows[trials.segment_index]
    is_available = (model_index >= 0) & (segment_index >= 0)
    if not is_available.all():
        error_messages = [
            f"{archive.path} is missing {format_count(len(missing_ids), side)} "
            f"({format_examples(missing_ids)})"
            for archive, side, ids, rows in (
                (model_archive, "model", trials.models, model_rows),
                (segment_archive, "segment", trials.segments, segment_rows),
            )
            if (missing_ids := [ids[i] for i in np.flatnonzero(rows < 0)])
        ]
        count_text = f"{np.count_nonzero(~is_available):,} of {format_count(len(trials), 'trial')}"
        if not (skip_missing and is_available.any()):
            if set(trials.segments) <= set(model_ids) or set(trials.models) <= set(segment_ids):
                hint = "The columns seem to be swapped; see --reverse."
            elif is_available.any():
                hint = "Add them, or skip those trials with --skip-missing."
            else:
                hint = "Ids that map to several segments need --pool or --sessions."
                hint += " For tests, see --test-pool." * isinstance(segment_archive, EmbeddingSide)
            raise InputError(f"{count_text} cannot be scored: {'; '.join(error_messages)}. {hint}")
        log.warning("skipped %s: %s", count_text, "; ".join(error_messages))
    return Trials(model_ids, segment_ids, model_index[is_available], segment_index[is_available])
