"""Partitioning of a trial list into tiles of models by segments, each scored in one call."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from speakerfuse.arrays import Ints
from speakerfuse.trials import Trials

_MAX_TILE_FRAMES = 1 << 16
# Each subtile repeats the background model's computation, which costs as much as 100 models.
_MAX_SUBTILE_MODELS = 4096
# The unit of cost is the time to score one model on one frame.
_LOAD_MODEL_COST = 2000
_START_TILE_COST = 30_000


@dataclass(frozen=True)
class Tile:
    model_indices: Ints  # ascending
    segment_indices: Ints  # ascending
    trial_indices: Ints  # the trials that it covers


def split_tile(tile: Tile, trials: Trials) -> Iterator[Tile]:
    """Split `tile` into subtiles of at most `_MAX_SUBTILE_MODELS` models, for parallel jobs."""
    n_subtiles = -(-len(tile.model_indices) // _MAX_SUBTILE_MODELS)
    trial_models = trials.model_index[tile.trial_indices]
    for models in np.array_split(tile.model_indices, n_subtiles):
        yield Tile(
            models,
            tile.segment_indices,
            tile.trial_indices[(models[0] <= trial_models) & (trial_models <= models[-1])],
        )


def plan_tiles(trials: Trials, segment_lengths: Ints) -> Iterator[Tile]:
    """Yield tiles that cover each trial once.

    `segment_lengths` is the frame count of each of `trials.segments`. A segment is added to a tile
    only if that is cheaper than scoring it separately, so a sparse list costs in proportion to its
    trials, and a dense list amortises the loading of its models.
    """
    trial_order = np.argsort(trials.segment_index, kind="stable")
    used_segments, starts = np.unique(trials.segment_index[trial_order], return_index=True)
    trials_by_segment = np.split(trial_order, starts[1:])
    # Segments with mostly the same models, such as those of one sex, have the same minimum index.
    min_model_indices = np.minimum.reduceat(trials.model_index[trial_order], starts)
    is_in_tile = np.zeros(len(trials.models), bool)
    tile_segments: list[int] = []
    n_models = n_frames = 0

    def build_tile() -> Tile:
        trial_indices = np.concatenate([trials_by_segment[segment] for segment in tile_segments])
        return Tile(
            np.unique(trials.model_index[trial_indices]),
            np.sort(used_segments[tile_segments]),
            trial_indices,
        )

    for candidate in np.argsort(min_model_indices, kind="stable").tolist():
        models = trials.model_index[trials_by_segment[candidate]]
        length = int(segment_lengths[used_segments[candidate]])
        n_new_models = len(models) - int(np.count_nonzero(is_in_tile[models]))
        separate_cost = _estimate_cost(n_models, n_frames) + _estimate_cost(len(models), length)
        merged_cost = _estimate_cost(n_models + n_new_models, n_frames + length)
        if tile_segments and (merged_cost > separate_cost or n_frames + length > _MAX_TILE_FRAMES):
            yield (tile := build_tile())
            is_in_tile[tile.model_indices] = False
            tile_segments, n_models, n_frames, n_new_models = [], 0, 0, len(models)
        tile_segments.append(candidate)
        is_in_tile[models] = True
        n_models, n_frames = n_models + n_new_models, n_frames + length
    yield build_tile()


def _estimate_cost(n_models: int, n_frames: int) -> int:
    return n_models * (n_frames + _LOAD_MODEL_COST) + _START_TILE_COST
