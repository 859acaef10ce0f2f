"""Closed-set identification rates from scores and a key."""

import logging
from dataclasses import dataclass

from speakerfuse.arrays import Floats
from speakerfuse.errors import InputError, format_count
from speakerfuse.numerics.evaluation.ranking import Ranking, compute_confusion_matrix, rank_targets
from speakerfuse.trials import Key, Labels, Scores, find_id_indices

log = logging.getLogger(__name__)

MAX_CONFUSION_MATRIX_MODELS = 5000


@dataclass(frozen=True)
class Identification:
    key: Key  # the trials that were ranked
    values: Floats
    ranking: Ranking

    def compute_confusions(self) -> tuple[list[str], Floats]:
        """Return the sorted model ids, and counts by true (row) and predicted (column) model."""
        trials = self.key.trials
        if len(trials.models) > MAX_CONFUSION_MATRIX_MODELS:
            raise InputError(
                f"{self.key.source}: {len(trials.models):,} models are too many for a confusion "
                f"matrix. The limit is {MAX_CONFUSION_MATRIX_MODELS:,}."
            )
        model_ids = sorted(trials.models)
        model_index = find_id_indices(trials.models, model_ids)[trials.model_index]
        return model_ids, compute_confusion_matrix(
            model_index, trials.segment_index, self.values, self.key.is_target
        )


def rank(scores: Scores, key: Key) -> Identification:
    """Rank each test's true speaker among the models that `key` pairs with the test."""
    trials = key.trials
    if not key.is_target.any():
        raise InputError(f"{key.source}: no test's speaker is among the models")
    values = scores.get_values(trials)
    ranking = rank_targets(trials.segment_index, values, key.is_target)
    if n_out_of_set := len(trials.segments) - len(ranking.n_higher_nontargets):
        log.warning(
            "%s: skipped %s whose speaker has no model",
            key.source,
            format_count(n_out_of_set, "test"),
        )
    return Identification(key, values, ranking)


def build_closed_set_key(scores: Scores, speakers: Labels) -> Key:
    """Return the key of every model against every segment of `scores`, labelled by `speakers`."""
    models, segments = scores.trials.models, scores.trials.segments
    if len(scores.trials) < len(models) * len(segments):
        raise InputError(
            f"{scores.source}: has {len(scores.trials):,} of the {len(models) * len(segments):,} "
            "pairs of its models and segments. Score them all, or list the candidates in a --key."
        )
    trials = scores.trials
    # A model that `speakers` does not list is a speaker of the same name.
    speaker_ids = [speakers.by_id.get(name, name) for name in trials.models]
    speaker_ids += speakers.get_labels(trials.segments, "speaker")
    speaker_index = find_id_indices(speaker_ids, sorted(set(speaker_ids)))
    model_speakers, test_speakers = (
        speaker_index[trials.model_index],
        speaker_index[len(trials.models) + trials.segment_index],
    )
    return Key(scores.trials, model_speakers == test_speakers, speakers.source)
