"""Linear score fusion."""

from collections.abc import Sequence

import numpy as np

from speakerfuse.arrays import Floats
from speakerfuse.numerics.scores.overflow import reject_overflow
from speakerfuse.trials import Scores, SessionMaps, Trials


def compute_weighted_sum(
    inputs: Sequence[Scores],
    weights: Sequence[float],
    trials: Trials,
    sessions: SessionMaps,
    skip_missing: bool,
) -> Floats:
    """Average each input over a trial's session pairs, then sum the inputs with `weights`.

    With `skip_missing`, a trial that is missing any of its scores gets NaN.
    """
    pairs, trial_index = trials.expand_sessions(sessions)
    total = np.zeros(len(pairs))
    for scores, weight in zip(inputs, weights, strict=True):
        with reject_overflow(scores.source):
            total += weight * scores.get_values(pairs, skip_missing)
    return np.bincount(trial_index, total) / np.bincount(trial_index)
