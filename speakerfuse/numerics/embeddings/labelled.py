"""Embeddings with labels, and the trials among them that a calibration is trained on."""

from dataclasses import dataclass

import numpy as np

from speakerfuse.arrays import Bools, Ints
from speakerfuse.numerics.embeddings.vectors import Embeddings


@dataclass(frozen=True)
class LabelledEmbeddings:
    embeddings: Embeddings
    speakers: Ints
    sessions: Ints  # distinct within a speaker
    sexes: Ints  # 0 if unknown

    def select_rows(self, rows: Ints) -> LabelledEmbeddings:
        labels = self.speakers[rows], self.sessions[rows], self.sexes[rows]
        return LabelledEmbeddings(self.embeddings.select_rows(rows), *labels)

    def select_trials(self, other: LabelledEmbeddings) -> tuple[Bools, Ints]:
        """Return a (n, n_other) mask of same-sex, cross-session pairs, and their (2, n) speakers.

        If `other` is this object, each pair is selected once.
        """
        is_trial = np.not_equal.outer(self.speakers, other.speakers)
        is_trial |= np.not_equal.outer(self.sessions, other.sessions)
        is_trial &= np.equal.outer(self.sexes, other.sexes) | ~np.outer(
            self.sexes, other.sexes
        ).astype(bool)
        is_trial = np.triu(is_trial) if other is self else is_trial
        rows, columns = np.nonzero(is_trial)
        return is_trial, np.stack([self.speakers[rows], other.speakers[columns]])


def count_trial_speakers(trial_speakers: Ints) -> dict[str, float]:
    """Count the speakers with target trials, and the ordered pairs with non-target trials."""
    pairs = np.unique(np.sort(trial_speakers, axis=0), axis=1)
    n_speakers = int(np.count_nonzero(pairs[0] == pairs[1]))
    return {"speakers": n_speakers, "speaker_pairs": 2 * (pairs.shape[1] - n_speakers)}
