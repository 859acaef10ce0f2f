"""Speaker-disjoint cross-validation folds."""

from collections.abc import Iterator

import numpy as np

from speakerfuse.arrays import Bools, Ints

N_FOLDS = 5


def generate_speaker_folds(trial_speakers: Ints) -> Iterator[tuple[Bools, Bools]]:
    """Yield (n_trials,) test and training masks for each pair of speaker folds.

    The test trials are between the two folds; the training trials involve neither fold.
    `trial_speakers` is (2, n_trials): the speaker indices of each model and each segment.
    """
    folds = np.sort(trial_speakers % N_FOLDS, axis=0)
    fold_pairs = folds[0] * N_FOLDS + folds[1]
    for fold_pair in np.unique(fold_pairs):
        is_first_held_out, is_second_held_out = np.isin(folds, divmod(fold_pair, N_FOLDS))
        yield fold_pairs == fold_pair, ~(is_first_held_out | is_second_held_out)
