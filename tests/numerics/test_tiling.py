import numpy as np
import pytest

from speakerfuse.numerics.tiling import plan_tiles, split_tile
from speakerfuse.trials import Trials


def build_trials(trial_mask):
    """Return the trials of the (n_models, n_segments) `trial_mask`, in random order."""
    order = np.random.default_rng(0).permutation(trial_mask.sum())
    models, segments = (list(map(str, range(size))) for size in trial_mask.shape)
    return Trials(models, segments, *(index[order] for index in np.nonzero(trial_mask)))


def generate_trial_masks():
    rng = np.random.default_rng(0)
    is_same_sex = rng.integers(2, size=(400, 1)) == rng.integers(2, size=600)
    is_different_recording = np.arange(400)[:, None] != np.arange(600) // 6
    return {
        "dense": np.ones((400, 600), bool),
        "same sex, different recording": is_same_sex & is_different_recording,
        "sparse": rng.random((400, 600)) < 0.025,
    }


@pytest.mark.parametrize("layout", generate_trial_masks())
def test_tiles_cover_each_trial_once_with_few_redundant_pairs(layout):
    trials = build_trials(generate_trial_masks()[layout])
    tiles = list(plan_tiles(trials, np.full(600, 2000)))
    trial_indices = np.concatenate([tile.trial_indices for tile in tiles])
    assert sorted(trial_indices) == list(range(len(trials)))
    for tile in tiles:
        assert set(trials.model_index[tile.trial_indices]) == set(tile.model_indices)
        assert set(trials.segment_index[tile.trial_indices]) == set(tile.segment_indices)
    n_scored_pairs = sum(len(tile.model_indices) * len(tile.segment_indices) for tile in tiles)
    assert n_scored_pairs < (2 if layout == "sparse" else 1.02) * len(trials)
    assert layout == "sparse" or len(tiles) < 30


def test_tile_with_many_models_is_split_into_subtiles():
    trials = build_trials(np.random.default_rng(0).random((10_000, 3)) < 0.99)
    [tile] = plan_tiles(trials, np.full(3, 300))
    subtiles = list(split_tile(tile, trials))
    assert len(subtiles) == 3
    trial_indices = np.concatenate([subtile.trial_indices for subtile in subtiles])
    assert sorted(trial_indices) == list(range(len(trials)))
    for subtile in subtiles:
        assert set(trials.model_index[subtile.trial_indices]) == set(subtile.model_indices)
