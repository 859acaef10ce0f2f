"""The evidence that the best of many scores is not just the highest non-target score."""

import math

import numpy as np

from speakerfuse.arrays import Floats

_TAIL_SIZE = 10


def compute_outlier_llr(scores: Floats) -> float:
    """Return the LLR that the highest of `scores` is a target's, or -inf without such evidence.

    An exponential tail is fitted to the next highest scores, and gives the p-value of the gap above
    them. The likelihood ratio is 1 / (-e p ln p) (Sellke, Bayarri and Berger, 2001), and at
    most the number of scores.
    """
    if len(scores) < _TAIL_SIZE + 2:
        return -math.inf
    best, *tail, floor = np.sort(scores)[::-1][: _TAIL_SIZE + 2].tolist()
    # The k-th gap from the top of an exponential sample, times k, has the tail's scale as its mean.
    scaled_gaps = -np.diff([*tail, floor]) @ np.arange(2, _TAIL_SIZE + 2)
    surprisal = _TAIL_SIZE * math.log1p((best - tail[0]) / max(scaled_gaps, 1e-6))
    if surprisal <= 1:
        return -math.inf
    return min(surprisal - 1 - math.log(surprisal), math.log(len(scores)))
