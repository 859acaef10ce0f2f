"""Invariants of scores: a trial's score depends on its ids, not on its row or other trials."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from harness import parse_scores, run_command, write_file
from hypothesis import given, settings
from hypothesis import strategies as st

from speakerfuse.numerics.gmm.family import GmmFamily
from speakerfuse.numerics.gmm.mixture import Mixture
from speakerfuse.settings import Scoring
from speakerfuse.stages.fuse import fuse
from speakerfuse.stages.normalise import normalise
from speakerfuse.trials import Scores, Trials

RNG = st.integers(0, 2**32).map(np.random.default_rng)
IDS = st.integers(0, 11).map(str)
# Dense and sparse lists use different join algorithms.
PAIRS = st.lists(st.tuples(IDS, IDS), min_size=1, max_size=30, unique=True) | st.integers(
    7, 20
).map(lambda count: [(str(index), str(index + 1)) for index in range(count)])


def generate_scores(pairs, rng):
    """Return normally distributed scores for `pairs`, in shuffled order."""
    pairs = rng.permutation(list(pairs)).tolist()
    id_tables = [list(dict.fromkeys(column)) for column in zip(*pairs, strict=True)]
    indexes = [
        np.array([id_tables[axis].index(pair[axis]) for pair in pairs], np.int32) for axis in (0, 1)
    ]
    return Scores(Trials(*id_tables, *indexes), rng.normal(size=len(pairs)))


def get_scores_by_pair(scores):
    return dict(
        zip(scores.trials.format_pairs(range(len(scores.values))), scores.values, strict=True)
    )


@given(PAIRS, PAIRS, RNG)
def test_get_values_matches_dictionary_lookup(pairs, other_pairs, rng):
    scores = generate_scores(pairs, rng)
    requested = generate_scores(sorted({*other_pairs, *pairs[::2]}), rng)
    expected = [
        get_scores_by_pair(scores).get(pair, np.nan) for pair in get_scores_by_pair(requested)
    ]
    np.testing.assert_array_equal(scores.get_values(requested.trials, skip_missing=True), expected)


@given(PAIRS, RNG, st.permutations(range(3)))
def test_fusion_is_invariant_to_input_order(pairs, rng, order):
    inputs, weights = [generate_scores(pairs, rng) for _ in order], rng.normal(size=3)
    fused_scores = get_scores_by_pair(
        fuse([inputs[index] for index in order], weights[order].tolist())
    )
    assert fused_scores == pytest.approx(
        {
            pair: weights @ [get_scores_by_pair(scores)[pair] for scores in inputs]
            for pair in get_scores_by_pair(inputs[0])
        }
    )


@settings(max_examples=10)
@given(PAIRS, RNG)
def test_reversing_twice_restores_scores(pairs, rng):
    text = "".join(f"m{model} s{segment} {rng.normal()}\n" for model, segment in pairs)
    write_file("scores", text)
    run_command("fuse --reverse scores -o reversed")
    assert parse_scores(run_command("convert reversed").stdout).keys() == {
        (f"s{segment}", f"m{model}") for model, segment in pairs
    }
    assert parse_scores(run_command("fuse --reverse reversed").stdout) == parse_scores(text)


@given(
    PAIRS,
    RNG,
    st.sampled_from(["z", "t", "zt", "s", "as"]),
    st.floats(0.01, 100),
    st.floats(-100, 100),
)
def test_normalised_scores_are_invariant_to_scale_and_offset(pairs, rng, method, scale, offset):
    scores, impostors = generate_scores(pairs, rng), list("abcde")
    cohorts = {
        "cohort": generate_scores(product(scores.trials.models, impostors), rng),
        "test_cohort": generate_scores(product(impostors, scores.trials.segments), rng),
        "impostor_cohort": generate_scores(product(impostors, impostors), rng),
    }

    def apply_affine_transform(raw_scores):
        return replace(raw_scores, values=scale * raw_scores.values + offset)

    expected = get_scores_by_pair(normalise(scores, method, top=4, **cohorts))
    transformed_cohorts = {
        parameter: apply_affine_transform(cohort) for parameter, cohort in cohorts.items()
    }
    actual = normalise(apply_affine_transform(scores), method, top=4, **transformed_cohorts)
    assert get_scores_by_pair(actual) == pytest.approx(expected, abs=1e-6)


@settings(max_examples=20)
@given(
    RNG,
    st.lists(st.integers(1, 300), min_size=2, max_size=4),
    st.integers(2, 20),
    st.sampled_from([0, 1, 5]),
)
def test_gmm_score_is_independent_of_other_trials_in_batch(rng, frame_counts, n_models, top):
    shape = (8, 5)
    family = GmmFamily(
        Mixture(rng.dirichlet(np.full(8, 5)), rng.normal(size=shape), rng.uniform(0.3, 2, shape))
    )
    models = rng.normal(0, 0.3, (n_models, *shape)).astype(np.float32)
    segments = [rng.normal(size=(n_frames, 5)).astype(np.float32) for n_frames in frame_counts]
    batch_scores = family.score_segments(
        lambda: np.array_split(models, 2), segments, Scoring("llr", top)
    )
    row, column = rng.integers(batch_scores.shape)
    single_score = family.score_segments(
        lambda: [models[row : row + 1]], [segments[column]], Scoring("llr", top)
    )
    assert single_score.item() == pytest.approx(batch_scores[row, column], abs=1e-5)
