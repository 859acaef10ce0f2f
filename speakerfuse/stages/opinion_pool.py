"""The linear opinion pool of two sets of scores, weighted on development trials."""

import logging
from dataclasses import replace

from speakerfuse.errors import add_error_context
from speakerfuse.numerics.scores.opinion_pool import (
    PoolTrials,
    choose_alpha,
    choose_held_out_alphas,
)
from speakerfuse.numerics.scores.overflow import reject_overflow
from speakerfuse.settings import Criterion
from speakerfuse.stages.fuse import fuse
from speakerfuse.stages.inputs.trial_speakers import infer_trial_speakers
from speakerfuse.storage.archives.reader import compute_fingerprint
from speakerfuse.trials import Key, Labels, Scores

log = logging.getLogger(__name__)


def find_best_alpha(
    first_scores: Scores, second_scores: Scores, key: Key, criterion: Criterion = "min-dcf"
) -> float:
    """Return the weight of `first_scores` that minimises `criterion` on the trials of `key`."""
    pool_trials = _build_pool_trials(first_scores, second_scores, key)
    with (
        reject_overflow(f"{first_scores.source} and {second_scores.source}"),
        add_error_context(key.source),
    ):
        alpha = choose_alpha(pool_trials, criterion)
    log.info("alpha %.4g minimises the criterion on %s", alpha, key.source)
    return alpha


def cross_validate_pool(
    first_scores: Scores,
    second_scores: Scores,
    key: Key,
    criterion: Criterion,
    speakers: Labels | None,
) -> Scores:
    """Pool the scores of each trial of `key` with a weight chosen on other speakers."""
    trials, pool_trials = key.trials, _build_pool_trials(first_scores, second_scores, key)
    trial_speakers = infer_trial_speakers(key, speakers)
    with reject_overflow(f"{first_scores.source} and {second_scores.source}"):
        alphas = choose_held_out_alphas(pool_trials, trial_speakers, criterion)
    log.info("alpha, chosen on other speakers: from %.3g to %.3g", alphas.min(), alphas.max())
    fused_scores = fuse([first_scores, second_scores], trials=trials)
    provenance = {"fusion": fused_scores.provenance["fusion"] | {"weights": "cross-validated"}}
    fingerprint = compute_fingerprint(fused_scores.fingerprint, alphas)
    return replace(
        fused_scores,
        values=pool_trials.pool_scores_per_trial(alphas),
        provenance=provenance,
        fingerprint=fingerprint,
    )


def _build_pool_trials(first_scores: Scores, second_scores: Scores, key: Key) -> PoolTrials:
    values = first_scores.get_values(key.trials), second_scores.get_values(key.trials)
    return PoolTrials(*values, key.is_target, key.trials.segment_index)
