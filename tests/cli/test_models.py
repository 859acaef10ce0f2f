import random
from pathlib import Path

import h5py
import numpy as np
import pytest
import reference
from harness import (
    parse_scores,
    read_features,
    read_rows,
    run_command,
    run_rejected,
    run_scoring,
    write_file,
    write_rows,
)

pytestmark = pytest.mark.usefixtures("linked_experiment")

SCORE_COMMAND = "score known.h5 test_3.h5"


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    """A tile size that splits these small archives into several tasks, like full-size archives."""
    monkeypatch.setattr("speakerfuse.numerics.tiling._MAX_TILE_FRAMES", 3000)


def read_ubm(path):
    """Return [weights, means, variances]."""
    with h5py.File(path) as file:
        return [file["world"][name][()] for name in ("weights", "means", "variances")]


@pytest.mark.parametrize("top_k", [5, 0])
def test_pooled_scores_match_float64_reference(top_k):
    ubm = read_ubm("ubm.h5")
    enrol_features, test_features = read_features("enrol.h5"), read_features("test_3.h5")
    enrol_map = {model: segments for model, *segments in read_rows("maps/2s")[::7]}
    test_map = {"single": list(test_features)[:1], "pooled": list(test_features)[20:60:15]}
    write_rows("enrol_map", ([model, *segments] for model, segments in enrol_map.items()))
    write_rows("test_map", ([test_id, *segments] for test_id, segments in test_map.items()))
    run_command("adapt ubm.h5 enrol.h5 --pool enrol_map -o models.h5")
    expected_scores = {}
    for model, enrol_segments in enrol_map.items():
        enrol_frames = np.concatenate([enrol_features[segment] for segment in enrol_segments])
        speaker_means = reference.compute_map_means(*ubm, enrol_frames)
        for test_id, test_segments in test_map.items():
            test_frames = np.concatenate([test_features[segment] for segment in test_segments])
            expected_scores[model, test_id] = reference.compute_mean_llr(
                *ubm, speaker_means, test_frames, top_k
            )
    scores = run_scoring(f"score models.h5 test_3.h5 --pool test_map --top {top_k}")
    assert scores == pytest.approx(expected_scores, abs=1e-5)


def test_llr_sum_equals_mean_llr_times_frame_count():
    frame_counts = {segment: len(frames) for segment, frames in read_features("test_3.h5").items()}
    expected_scores = {
        (model, segment): mean_llr * frame_counts[segment]
        for (model, segment), mean_llr in run_scoring(SCORE_COMMAND).items()
    }
    assert run_scoring(f"{SCORE_COMMAND} --measure llr-sum") == pytest.approx(expected_scores)
    assert "Supported measures: llr, llr-sum" in run_rejected(f"{SCORE_COMMAND} --measure opd")


@pytest.mark.parametrize("n_trials", [1, 25, 400])
def test_scores_are_independent_of_trial_order_and_subset(n_trials):
    all_scores = run_scoring(SCORE_COMMAND)
    trials = random.Random(n_trials).sample(list(all_scores), n_trials)
    write_rows("trial_list", trials)
    scores = run_scoring(f"{SCORE_COMMAND} --trials trial_list")
    assert list(scores) == trials
    assert scores == pytest.approx({trial: all_scores[trial] for trial in trials}, abs=1e-7)


def test_scores_are_independent_of_model_block_count():
    segments = list(read_features("test_3.h5"))
    write_rows("map", ([f"{segment}#{i}", segment] for i in range(4) for segment in segments))
    run_command("adapt ubm.h5 test_3.h5 --pool map -o duplicates.h5")
    single_block_scores = run_scoring("score unknown.h5 enrol.h5")
    scores = run_scoring("score duplicates.h5 enrol.h5")
    assert len(scores) == 4 * 72 * 18
    expected_scores = {
        (model, segment): single_block_scores[model.split("#")[0], segment]
        for model, segment in scores
    }
    assert scores == pytest.approx(expected_scores, abs=1e-7)


def test_outputs_are_byte_identical_for_any_job_count():
    for n_jobs in (1, 3):
        for command in (
            f"extract data/background -o {n_jobs}/features.h5",
            f"train-ubm {n_jobs}/features.h5 --components 6 --iterations 2 -o {n_jobs}/ubm.h5",
            f"adapt {n_jobs}/ubm.h5 enrol.h5 -o {n_jobs}/models.h5",
            f"score {n_jobs}/models.h5 background.h5 -o {n_jobs}/scores.h5",
        ):
            run_command(f"{command} --jobs {n_jobs}")
    for stem in ("features", "ubm", "models", "scores"):
        assert Path(f"1/{stem}.h5").read_bytes() == Path(f"3/{stem}.h5").read_bytes()


def test_multiprocess_extraction_is_byte_identical_to_serial_extraction(monkeypatch):
    write_file("corpus/empty.wav", "")
    Path("corpus/valid").symlink_to("../audio")
    run_command("extract corpus --skip-bad --jobs 1 -o serial.h5")
    monkeypatch.setattr("speakerfuse.stages.inputs.recordings._MIN_FILES_FOR_PROCESSES", 1)
    result = run_command("extract corpus --skip-bad --jobs 2 -o parallel.h5")
    assert "corpus/empty.wav" in result.stderr
    assert Path("serial.h5").read_bytes() == Path("parallel.h5").read_bytes()


def test_impostors_are_different_speakers_of_same_sex():
    # An id starts with its 4-character speaker id, whose first character is the sex.
    expected_trials = [
        (model, segment)
        for model, segment in run_scoring(SCORE_COMMAND)
        if model[0] == segment[0] and model[:4] != segment[:4]
    ]
    assert list(run_scoring(f"{SCORE_COMMAND} --impostors")) == expected_trials


def test_impostors_include_unlabelled_segments_except_enrolment_segments():
    write_file("unlabelled/wav.scp", Path("data/enrol/wav.scp").read_text())
    run_command("extract unlabelled -o unlabelled.h5")
    segments = list(read_features("unlabelled.h5"))
    write_rows("map", [["model", *segments[:2]]])
    run_command("adapt ubm.h5 unlabelled.h5 --pool map -o models.h5")
    scores = run_scoring("score models.h5 unlabelled.h5 --impostors")
    assert [segment for _, segment in scores] == segments[2:]


def test_reverse_swaps_trial_columns_and_keeps_models_in_first_column():
    scores = run_scoring("score unknown.h5 enrol.h5 --pool maps/2s --trials trials/2s_3 --reverse")
    assert list(scores) == [(segment, model) for model, segment, _ in read_rows("trials/2s_3")]


def test_session_maps_score_each_pair_once():
    models = [row[0] for row in read_rows("maps/1s")[:3]]
    segments = list(read_features("test_3.h5"))[:2]
    write_rows("enrol_map", [["E01", *models[:2]], ["E12", *models[1:]]])
    write_rows("test_map", [["T01", *segments]])
    write_rows("trial_list", [["E01", "T01"], ["E12", segments[0]]])
    result = run_command(
        f"{SCORE_COMMAND} --trials trial_list --sessions enrol_map --test-sessions test_map"
    )
    scored_pairs = [tuple(line.split()[:2]) for line in result.stdout.splitlines()]
    expected_indices = [(0, 0), (0, 1), (1, 0), (1, 1), (2, 0)]
    assert scored_pairs == [(models[i], segments[j]) for i, j in expected_indices]


def test_missing_models_and_segments_are_reported_before_scoring():
    (model, segment, _), *_ = read_rows("trials/1s_3")
    write_rows(
        "trial_list",
        [(model, segment), ("missing0", segment), (model, "missing1"), (model, "missing2")],
    )
    message = run_rejected(f"{SCORE_COMMAND} --trials trial_list -o out.h5")
    assert "3 of 4 trials cannot be scored" in message
    assert "known.h5 is missing 1 model ('missing0')" in message
    assert "test_3.h5 is missing 2 segments ('missing1', 'missing2')" in message
    result = run_command(f"{SCORE_COMMAND} --trials trial_list --skip-missing")
    assert list(parse_scores(result.stdout)) == [(model, segment)]
    assert "skipped 3 of 4" in result.stderr


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("score unknown.h5 enrol.h5 --pool maps/1s --trials trials/1s_3", "see --reverse"),
        ("score known.h5 test_3.h5 --trials trials/2s_3", "need --pool or --sessions"),
        (
            "adapt ubm.h5 test_3.h5 --pool maps/1s -o out.h5",
            "missing 18 segments of the --pool map",
        ),
        ("train-ubm test_3.h5 --components 4096 -o out.h5", "too few for 4,096 Gaussians"),
    ],
)
def test_input_error_states_cause_or_hint(command, expected_message):
    assert expected_message in run_rejected(command)


@pytest.mark.parametrize(
    ("map_text", "expected_message"),
    [("m a b a\n", "line 1: 'a' is repeated"), ("m a\nm b\n", "line 2: 'm' is repeated")],
)
def test_duplicate_ids_in_map_are_rejected(map_text, expected_message):
    write_file("map", map_text)
    assert expected_message in run_rejected("adapt ubm.h5 enrol.h5 --pool map -o out.h5")


def test_training_increases_likelihood_with_non_power_of_two_component_count():
    result = run_command("train-ubm enrol.h5 cohort.h5 --components 11 --iterations 4 -o out.h5")
    log_likelihoods = [float(line.split()[3]) for line in result.stderr.splitlines()]
    assert len(set(log_likelihoods)) == 4
    assert log_likelihoods == sorted(log_likelihoods)
    assert read_ubm("out.h5")[1].shape == (11, 39)


def test_resumed_training_matches_uninterrupted_training():
    run_command("train-ubm background.h5 --components 32 --iterations 1 -o checkpoint.h5")
    run_command("train-ubm background.h5 --init checkpoint.h5 --iterations 1 -o resumed.h5")
    np.testing.assert_array_equal(read_ubm("resumed.h5")[1], read_ubm("ubm.h5")[1])


@pytest.mark.parametrize(
    "command",
    [
        f"{SCORE_COMMAND} --reverse",
        f"{SCORE_COMMAND} --impostors --trials trials/1s_3",
        f"{SCORE_COMMAND} --jobs 0",
        f"{SCORE_COMMAND} -o known.h5",
        "adapt ubm.h5 enrol.h5",
        "adapt ubm.h5 enrol.h5 -o -",
        "adapt ubm.h5 enrol.h5 -o enrol.h5",
        "adapt ubm.h5 enrol.h5 -o out.h5 --relevance -1",
        "train-ubm enrol.h5 -o out.h5 --components 0",
    ],
)
def test_usage_error_exits_with_status_2(command):
    assert "Usage:" in run_rejected(command, status=2)
