"""Reynolds's selection of maximally spread close and far background speakers."""

import numpy as np

from speakerfuse.arrays import Floats, Ints

_SHORTLIST_SIZE = 20
_MIN_DISTANCE = 1e-6  # sampling noise can make the distance of very similar speakers <= 0


def compute_speaker_distances(
    a_under_a: Floats | float, a_under_b: Floats, b_under_b: Floats, b_under_a: Floats
) -> Floats:
    """Return the symmetric log-likelihood-ratio distances between speakers a and b.

    `x_under_y` is the mean log-likelihood of speaker x's frames under speaker y's model. The
    arguments are broadcast.
    """
    distances: Floats = np.maximum(a_under_a - a_under_b + b_under_b - b_under_a, _MIN_DISTANCE)
    return distances


def select_background_speakers(
    target_distances: Floats, pairwise_distances: Floats, n_close: int, n_far: int
) -> Ints:
    """Return the candidate indices of `n_close` close speakers, then of `n_far` far speakers.

    `target_distances` is (n_candidates,) and `pairwise_distances` is (n_candidates, n_candidates).
    """
    order = np.argsort(target_distances, kind="stable").tolist()
    close_indices = _select_diverse_speakers(order, pairwise_distances / target_distances, n_close)
    far_order = [candidate for candidate in reversed(order) if candidate not in close_indices]
    return np.array(
        close_indices
        + _select_diverse_speakers(far_order, pairwise_distances * target_distances, n_far)
    )


def _select_diverse_speakers(order: list[int], diversity: Floats, count: int) -> list[int]:
    """Select `count` candidates greedily from the start of `order`, beginning with `order[0]`.

    Each step adds the candidate with the highest mean of `diversity[selected, candidate]`.
    """
    shortlist = order[: max(_SHORTLIST_SIZE, count)]
    selected: list[int] = []
    while len(selected) < count:
        best_index = (
            int(diversity[np.ix_(selected, shortlist)].mean(axis=0).argmax()) if selected else 0
        )
        selected.append(shortlist.pop(best_index))
    return selected
