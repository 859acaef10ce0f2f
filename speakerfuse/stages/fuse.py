"""Weighted fusion of several sets of scores."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from speakerfuse.errors import InputError, format_count
from speakerfuse.numerics.scores.fusion import compute_weighted_sum
from speakerfuse.storage.archives.reader import compute_fingerprint
from speakerfuse.trials import Scores, SessionMaps, Trials

log = logging.getLogger(__name__)


def fuse(
    inputs: Sequence[Scores],
    weights: Sequence[float] | None = None,
    *,
    trials: Trials | None = None,
    sessions: SessionMaps = SessionMaps(),
    skip_missing: bool = False,
    max_scores: Sequence[float] = (),
) -> Scores:
    """Return the weighted sum of `inputs` on `trials`.

    Without `trials`, all inputs must have the same trials. Pass test-train scores as
    `scores.swap_sides()`. `max_scores` has an upper limit for each input's scores.
    """
    if max_scores:
        inputs = list(map(_clip_scores, inputs, max_scores, strict=True))
    weights = [1.0] * len(inputs) if weights is None else list(weights)
    output_trials = inputs[0].trials if trials is None else trials
    values = compute_weighted_sum(inputs, weights, output_trials, sessions, skip_missing)
    if trials is None and not skip_missing:
        for scores in inputs[1:]:
            inputs[0].get_values(scores.trials)  # raises if the first input is missing a trial
    is_complete = ~np.isnan(values)
    if not is_complete.any():
        raise InputError(
            f"no trial has a score in all of {', '.join(scores.source for scores in inputs)}"
        )
    trials_by_source = (
        {scores.source: scores.trials for scores in inputs}
        if trials is None
        else {"the list": trials}
    )
    output_trials = output_trials.select_rows(is_complete)
    for source, source_trials in trials_by_source.items():
        if n_dropped := len(source_trials) - len(output_trials):
            log.warning(
                "skipped %s of %s because a score is missing",
                format_count(n_dropped, "trial"),
                source,
            )
    provenance = {
        "fusion": {"weights": weights, "inputs": [scores.provenance for scores in inputs]}
    }
    fingerprint = compute_fingerprint(
        provenance,
        [scores.fingerprint for scores in inputs],
        [sessions.models, sessions.segments, output_trials.models, output_trials.segments],
        output_trials.encode_pairs(),
    )
    return Scores(output_trials, values[is_complete], "the fused scores", provenance, fingerprint)


def _clip_scores(scores: Scores, max_score: float) -> Scores:
    if max_score == np.inf:
        return scores
    provenance = scores.provenance | {"clipping": {"max_score": max_score}}
    return replace(scores, values=scores.values.clip(max=max_score), provenance=provenance)
