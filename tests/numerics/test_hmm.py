import numpy as np
import pytest
import reference
from scipy.special import logsumexp

from speakerfuse.numerics.hmm.alignment import (
    FrameLabels,
    align_labels_uniformly,
    force_align_frames,
)
from speakerfuse.numerics.hmm.family import HmmFamily
from speakerfuse.numerics.hmm.lattice import build_lattice
from speakerfuse.numerics.hmm.model import Hmm
from speakerfuse.numerics.hmm.phone_clustering import cluster_phones
from speakerfuse.numerics.hmm.training import accumulate_hmm_statistics, reestimate_hmm
from speakerfuse.numerics.kernels.jit import compute_logsumexp3
from speakerfuse.settings import Adaptation, Scoring

MEASURES = HmmFamily.measures


def generate_hmm(rng, n_units=2, feature_dim=2, mean_std=1.0):
    shape = (n_units, 3, 3, feature_dim)
    return Hmm(
        rng.dirichlet([3, 3, 3], shape[:2]),
        mean_std * rng.normal(size=shape),
        rng.uniform(0.3, 1.5, shape),
        rng.uniform(0.1, 0.7, shape[:2]),
    )


def sample_frames(hmm, rng, n_tokens):
    """Return the frames of `n_tokens` random units of `hmm`, and their (n_frames,) state path."""
    path = np.array(
        [
            3 * unit + k
            for unit in rng.integers(hmm.n_units, size=n_tokens)
            for k in range(3)
            for _ in range(rng.geometric(1 - hmm.self_loop_probs[unit, k]))
        ]
    )
    components = 3 * path + [rng.choice(3, p=hmm.weights.reshape(-1, 3)[state]) for state in path]
    mixture = hmm.mixture
    frames = rng.normal(mixture.means[components], np.sqrt(mixture.variances[components]))
    return frames.astype(np.float32), path


def enumerate_paths(hmm, frames, *mean_shifts):
    """Return (log-likelihood, states) of every path through a loop of units.

    The loop has one instance of the units of `hmm` for each of `mean_shifts`.
    """
    state_gmms = [
        (hmm.weights[index], (hmm.means + shift)[index], hmm.variances[index])
        for shift in mean_shifts
        for index in np.ndindex(hmm.self_loop_probs.shape)
    ]
    log_emissions = np.array(
        [logsumexp(reference.compute_log_densities(*gmm, frames), axis=1) for gmm in state_gmms]
    ).T
    self_loop_probs = np.tile(hmm.self_loop_probs.ravel(), len(mean_shifts))
    entry_states = range(0, len(state_gmms), 3)

    def list_transitions(state):
        successors = [state + 1] if state % 3 < 2 else entry_states
        exit_prob = (1 - self_loop_probs[state]) / len(successors)
        return [
            (state, self_loop_probs[state]),
            *((successor, exit_prob) for successor in successors),
        ]

    paths = [(log_emissions[0, state], [state]) for state in range(len(state_gmms))]
    for frame_emissions in log_emissions[1:]:
        paths = [
            (score + np.log(probability) + frame_emissions[next_state], [*path, next_state])
            for score, path in paths
            for next_state, probability in list_transitions(path[-1])
        ]
    return paths


def compute_scores(hmm, mean_shifts, frames, measure, beam=0):
    settings = Scoring(measure, beam=beam)
    return HmmFamily(hmm).score_segments(lambda: [mean_shifts], [frames], settings)[:, 0]


def compute_reference_scores(hmm, mean_shift, frames, is_allowed=lambda path: True):
    """Return each measure's score, by enumerating the paths that satisfy `is_allowed`."""

    def find_best_path(*mean_shifts):
        paths = enumerate_paths(hmm, frames, *mean_shifts)
        return max((score, path) for score, path in paths if is_allowed(path))

    path = np.array(find_best_path(0, mean_shift)[1])
    unit_starts = [
        t for t, state in enumerate(path) if not t or (state % 3 == 0 and path[t - 1] != state)
    ]
    llr = find_best_path(mean_shift)[0] - find_best_path(0)[0]
    is_speaker_state = path >= hmm.n_states
    frame_percentage = 100 * is_speaker_state.mean()
    unit_percentage = 100 * is_speaker_state[unit_starts].mean()
    scores = frame_percentage, unit_percentage, llr / len(frames), llr
    return dict(zip(MEASURES, scores, strict=True))


def test_logsumexp3_matches_scipy():
    for a, b, c in np.random.default_rng(0).normal(size=(2000, 3)).astype(np.float32):
        assert compute_logsumexp3(a, b, c) == pytest.approx(logsumexp([float(a), b, c]), abs=1e-6)


@pytest.mark.parametrize("n_frames", [1, 2, 3, 4, 6, 9])
@pytest.mark.parametrize("seed", range(4))
def test_decoding_and_scores_match_path_enumeration(seed, n_frames, monkeypatch):
    monkeypatch.setattr("speakerfuse.numerics.hmm.likelihood_deltas._BLOCK_NODES", 20)
    rng = np.random.default_rng([seed, n_frames])
    hmm = generate_hmm(rng)
    frames = rng.normal(size=(n_frames, 2)).astype(np.float32)
    mean_shifts = rng.normal(0, 0.5, (3, *hmm.means.shape)).astype(np.float32)
    assert list(hmm.decode_frames(frames)) == max(enumerate_paths(hmm, frames, 0))[1]
    reference_scores = [compute_reference_scores(hmm, shift, frames) for shift in mean_shifts]
    for measure in MEASURES:
        expected = [model_scores[measure] for model_scores in reference_scores]
        actual = compute_scores(hmm, mean_shifts, frames, measure)
        assert actual == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_lattice_contains_exactly_the_nodes_of_paths_within_beam(seed):
    rng = np.random.default_rng(seed)
    hmm, frames = generate_hmm(rng), rng.normal(size=(8, 2)).astype(np.float32)
    paths = enumerate_paths(hmm, frames, 0)
    min_score = max(paths)[0] - 2
    expected_nodes = {
        node for score, path in paths if score >= min_score for node in enumerate(path)
    }
    lattice = build_lattice(hmm, frames, beam=2)
    frame_indices = np.repeat(range(8), np.diff(lattice.bounds))
    assert set(zip(frame_indices, lattice.states, strict=True)) == expected_nodes
    assert 8 <= len(expected_nodes) < 8 * hmm.n_states

    def is_within_lattice(path):
        return {(t, state % 6) for t, state in enumerate(path)} <= expected_nodes

    mean_shifts = rng.normal(size=(1, *hmm.means.shape)).astype(np.float32)
    expected = compute_reference_scores(hmm, mean_shifts[0], frames, is_within_lattice)
    for measure in MEASURES:
        actual = compute_scores(hmm, mean_shifts, frames, measure, beam=2)
        assert actual == pytest.approx([expected[measure]], abs=1e-4)


@pytest.mark.parametrize("n_models", [1, 9, 45])
def test_ties_resolve_to_background_model(n_models):
    rng = np.random.default_rng(0)
    hmm = generate_hmm(rng, 5, 4)
    frames, _ = sample_frames(hmm, rng, 200)
    zero_shifts = np.zeros((n_models, *hmm.means.shape), np.float32)
    for measure in ("frames", "units"):
        assert not compute_scores(hmm, zero_shifts, frames, measure).any()


def test_long_segment_is_scored_in_chunks_without_overflow():
    rng = np.random.default_rng(0)
    hmm = generate_hmm(rng)
    chunk = np.resize(sample_frames(hmm, rng, 100)[0] + 3, (1 << 15, 2))
    mean_shifts = np.full((1, *hmm.means.shape), 3, np.float32)
    for measure in ("frames", "units", "llr"):
        chunk_score = compute_scores(hmm, mean_shifts, chunk, measure)
        segment_score = compute_scores(hmm, mean_shifts, np.tile(chunk, (3, 1)), measure)
        assert segment_score == pytest.approx(chunk_score)
        assert chunk_score > (1 if measure == "llr" else 95)


@pytest.mark.parametrize("relevance", [0, 16])
def test_map_adaptation_matches_reference_and_skips_unobserved_states(relevance):
    rng = np.random.default_rng(0)
    hmm = generate_hmm(rng, 6, 3, mean_std=2)
    frames, _ = sample_frames(hmm, rng, 4)
    path = hmm.decode_frames(frames)
    mean_shifts = HmmFamily(hmm).build_model([frames], Adaptation(relevance))
    assert 0 < len(set(path)) < hmm.n_states
    for state, index in enumerate(np.ndindex(hmm.self_loop_probs.shape)):
        if state in path:
            state_gmm = hmm.weights[index], hmm.means[index], hmm.variances[index]
            expected = reference.compute_map_means(*state_gmm, frames[path == state], relevance)
            np.testing.assert_allclose(hmm.means[index] + mean_shifts[index], expected, atol=1e-4)
        else:
            assert not mean_shifts[index].any()


def test_training_on_true_path_recovers_parameters_and_skips_unobserved_units():
    rng = np.random.default_rng(0)
    true_hmm = generate_hmm(rng, 3, 4, mean_std=4)
    frames, path = sample_frames(true_hmm, rng, 6000)
    path[path >= 6] = -1
    initial_hmm = hmm = Hmm(
        true_hmm.weights[..., ::-1],
        true_hmm.means + 0.5,
        true_hmm.variances * 2,
        1 - true_hmm.self_loop_probs,
    )
    for _ in range(5):
        hmm = reestimate_hmm(hmm, accumulate_hmm_statistics(hmm, frames, path), 1e-3)
    tolerances = {"weights": 0.04, "means": 0.2, "variances": 0.3, "self_loop_probs": 0.04}
    for name, tolerance in tolerances.items():
        estimates = getattr(hmm, name)
        np.testing.assert_allclose(estimates[:2], getattr(true_hmm, name)[:2], atol=tolerance)
        np.testing.assert_array_equal(estimates[2], getattr(initial_hmm, name)[2])


@pytest.mark.parametrize("seed", range(4))
def test_forced_alignment_finds_best_path_consistent_with_labels(seed):
    rng = np.random.default_rng(seed)
    hmm, frames = generate_hmm(rng), rng.normal(size=(12, 2)).astype(np.float32)
    labels = FrameLabels(np.array([1] * 2 + [1] * 7 + [-1] * 3), np.array([0, 2, 9]))

    def is_consistent(path):
        unit_starts = [t for t in range(1, 9) if path[t] % 3 < path[t - 1] % 3]
        return all(state // 3 == 1 for state in path[:9]) and set(unit_starts) <= {2}

    paths = enumerate_paths(hmm, frames, 0)
    _, expected_path = max((score, path) for score, path in paths if is_consistent(path))
    assert list(force_align_frames(hmm, frames, labels)) == expected_path


def test_label_shorter_than_its_unit_is_not_aligned_to_another_unit():
    rng = np.random.default_rng(0)
    hmm, frames = generate_hmm(rng), rng.normal(size=(13, 2)).astype(np.float32)
    labels = FrameLabels(np.array([0] * 6 + [1] + [0] * 6), np.array([0, 6, 7]))
    assert list(force_align_frames(hmm, frames, labels) // 3) == [0] * 6 + [-1] + [0] * 6
    expected_states = [0, 0, 1, 1, 2, 2, 4, 0, 0, 1, 1, 2, 2]
    assert list(align_labels_uniformly(hmm, frames, labels)) == expected_states


def test_phone_classes_merge_in_order_of_confusion_rate():
    confusions = np.array([[600, 100, 300, 0], [0, 5, 0, 5], [400, 100, 500, 0], [0, 1, 0, 9]])
    # Mean confusion rates: a-c (0.3 + 0.4) / 2, b-d (0.5 + 0.1) / 2, then (200 / 2000 + 0) / 2.
    clustering = cluster_phones(list("abcd"), confusions, 1)
    assert clustering.list_merged_names() == [("a", "c"), ("b", "d"), ("a+c", "b+d")]
    assert clustering.merge_rates == pytest.approx([0.35, 0.3, 0.05])
    assert cluster_phones(list("abcd"), confusions, 3).class_names == ["a+c", "b", "d"]
    assert list(cluster_phones(list("abcd"), confusions, 2).phone_class_indices) == [0, 1, 0, 1]
    assert cluster_phones(list("abcd"), confusions, 28).class_names == list("abcd")
