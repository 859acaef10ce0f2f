import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from harness import load_scores, run_command, run_rejected, run_scoring, write_file, write_rows


def write_gaussian_scores(path, seed=0, n_speakers=20):
    """Write scores to `path`, and the files `key`, `durations` and `utt2spk`.

    The true LLR is `d * score - d * d / 2`, where d is 1 for 1 s segments and 3 for 9 s segments.
    """
    rng = np.random.default_rng(seed)
    segments = [
        (f"t{speaker}_{index}", speaker, 1 + 8 * (index % 2))
        for speaker, index in product(range(n_speakers), range(20))
    ]
    score_rows, key_rows = [], []
    for model_speaker, (segment, speaker, seconds) in product(range(n_speakers), segments):
        is_target = model_speaker == speaker
        score = rng.normal(is_target * np.sqrt(seconds))
        score_rows.append((f"m{model_speaker}", segment, score))
        key_rows.append((f"m{model_speaker}", segment, int(is_target)))
    write_rows(path, score_rows)
    write_rows("key", key_rows)
    write_rows("durations", ((segment, seconds) for segment, _, seconds in segments))
    write_rows("utt2spk", ((segment, speaker) for segment, speaker, _ in segments))


def compute_metrics(scores_path):
    return json.loads(run_command(f"det {scores_path} --key key --json").stdout)[0]


def read_calibration():
    return json.loads(Path("weights.json").read_text())


def test_saved_weights_calibrate_other_scores():
    write_gaussian_scores("dev")
    write_gaussian_scores("eval", seed=1)
    dev_llrs = run_scoring("calibrate dev --key key --save weights.json")
    assert run_scoring("calibrate dev --apply weights.json") == dev_llrs
    run_command("calibrate eval --apply weights.json -o llrs.h5")
    (weight,), offset = read_calibration()["weights"], read_calibration()["offset"]
    assert load_scores("llrs.h5") == pytest.approx(
        {trial: weight * score + offset for trial, score in load_scores("eval").items()}
    )
    raw_metrics, llr_metrics = compute_metrics("eval"), compute_metrics("llrs.h5")
    assert llr_metrics["cllr"] < llr_metrics["min_cllr"] + 0.06 < raw_metrics["cllr"]
    assert (raw_metrics["calibrated"], llr_metrics["calibrated"]) == (False, True)
    assert "*" in run_command("det eval --key key").stdout
    assert "*" not in run_command("det llrs.h5 --key key").stdout
    assert "*" not in run_command("det eval --key key --calibrated").stdout
    run_command("znorm llrs.h5 --cohort llrs.h5 -o normalised.h5")
    assert not compute_metrics("normalised.h5")["calibrated"]


def test_calibration_scale_depends_on_duration():
    write_gaussian_scores("dev", n_speakers=40)
    run_command("calibrate dev --key key --durations durations --save weights.json -o llrs.h5")
    write_file("eval", "m short 2\nm long 2\nm longer 2\n")
    write_file("seconds", "short 1\nlong 9\nlonger 500\n")
    apply_command = "calibrate eval --apply weights.json"
    llrs = run_scoring(f"{apply_command} --durations seconds")
    short_llr, long_llr, longer_llr = llrs.values()
    assert (short_llr, long_llr) == pytest.approx((1 * 2 - 0.5, 3 * 2 - 4.5), abs=0.3)
    assert longer_llr == long_llr
    run_command("calibrate dev --key key -o no_durations.h5")
    assert compute_metrics("llrs.h5")["cllr"] < compute_metrics("no_durations.h5")["cllr"] - 0.03
    assert "with durations, so pass --durations" in run_rejected(apply_command)
    assert "no duration for 3 segments" in run_rejected(f"{apply_command} --durations durations")
    write_file("seconds", "short 0\n")
    message = run_rejected(f"{apply_command} --durations seconds")
    assert "line 1: expected seconds above 0" in message


def test_trained_fusion_handles_scaled_negated_and_reversed_input():
    write_gaussian_scores("a")
    write_gaussian_scores("b", seed=1)
    write_rows(
        "reversed",
        ((segment, model, -100 * score) for (model, segment), score in load_scores("b").items()),
    )
    run_command("fuse a --reverse reversed --train key --save weights.json -o fused.h5")
    forward_weight, reversed_weight = read_calibration()["weights"]
    assert -100 * reversed_weight == pytest.approx(forward_weight, rel=0.3)
    assert compute_metrics("fused.h5")["eer"] < 0.85 * compute_metrics("a")["eer"]
    assert run_scoring("fuse a --reverse reversed --apply weights.json") == load_scores("fused.h5")
    assert "has weights for 2 inputs, not 1" in run_rejected("calibrate a --apply weights.json")


@pytest.mark.parametrize("option", ["--cross-validate", "--speakers utt2spk"])
def test_cross_validation_excludes_trial_speakers_from_training(option):
    write_gaussian_scores("scores")
    original_llrs = run_scoring(f"calibrate scores --key key {option}")
    held_out_trial, *shifted_trials = [
        (model, segment)
        for model, segment in original_llrs
        if model == "m3" or segment.startswith("t3_")
    ]
    scores = load_scores("scores")
    for trial in shifted_trials:
        scores[trial] += 9
    write_rows("scores", ((*trial, score) for trial, score in scores.items()))
    shifted_llrs = run_scoring(f"calibrate scores --key key {option}")
    assert shifted_llrs[held_out_trial] == pytest.approx(original_llrs[held_out_trial], abs=1e-9)
    assert shifted_llrs["m1", "t1_0"] != pytest.approx(original_llrs["m1", "t1_0"], abs=1e-3)


def test_outlier_score_is_rejected_and_scale_mismatch_logs_warning():
    write_gaussian_scores("scores")
    run_command("calibrate scores --key key --save weights.json")
    lines = Path("scores").read_text().splitlines()
    write_file("outlier", "\n".join(["m0 t0_0 -999", *lines[1:]]))
    assert "1 score ('m0 t0_0') would dominate" in run_rejected("calibrate outlier --key key")
    write_rows(
        "scaled", ((*trial, score * 1e-200) for trial, score in load_scores("scores").items())
    )
    assert "Check the system" in run_command("calibrate scaled --apply weights.json").stderr
    expected_llrs = run_scoring("calibrate scores --apply weights.json")
    assert run_scoring("calibrate scaled --key key") == pytest.approx(expected_llrs)


def test_weights_are_rejected_for_different_score_type(linked_experiment):
    run_command("score known.h5 test_3.h5 --trials trials/1s_3 -o llr.h5")
    run_command("score known.h5 test_3.h5 --trials trials/1s_3 --measure llr-sum -o llr_sum.h5")
    write_file("seconds", run_command("info --durations known.h5 test_3.h5").stdout)
    run_command("calibrate llr.h5 --key trials/1s_3 --durations seconds --save weights.json")
    duration_terms = read_calibration()["durations"]
    assert duration_terms.keys() == {"model", "segment"}
    assert 1 < duration_terms["segment"]["longest"] <= 3
    message = run_rejected("calibrate llr_sum.h5 --apply weights.json --durations seconds")
    assert "measure was llr, and is llr-sum" in message


@pytest.mark.parametrize(
    ("command", "status", "expected_message"),
    [
        ("calibrate scores", 2, "Give --key"),
        (
            "calibrate scores --key key --apply weights",
            2,
            "cannot be combined with --train",
        ),
        ("calibrate scores --key key --prior 1", 2, "prior is 1.0"),
        ("calibrate scores --key key --save key", 2, "would be overwritten"),
        ("fuse scores scores --save weights", 2, "require --train"),
        ("calibrate scores --key targets", 1, "both target and non-target"),
        ("calibrate scores --key key --cross-validate", 1, "too few speakers"),
        ("calibrate scores --apply key", 1, "not a valid calibration file"),
        ("calibrate incomplete --key key", 1, "no score for 79"),
    ],
)
def test_invalid_input_or_usage_is_rejected(command, status, expected_message):
    write_gaussian_scores("scores", n_speakers=2)
    write_file("targets", "m0 t0_0 1")
    write_file("incomplete", "m0 t0_0 1")
    assert expected_message in run_rejected(command, status=status)
