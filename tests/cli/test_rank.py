import json
import random

import pytest
from harness import run_command, run_rejected, write_file, write_rows

MODELS = ["ann", "=bob", "cy"]
SEGMENT_SPEAKERS = {"t1": "ann", "t2": "ann", "t3": "=bob", "t4": "cy"}
# Each segment's scores, in the order of MODELS. t2 is misidentified as cy; t4 is a three-way tie.
SCORES = {"t1": [3, 2, 1], "t2": [2, 1, 3], "t3": [0, 5, 1], "t4": [1, 1, 1]}


@pytest.fixture(autouse=True)
def input_files():
    score_rows = [
        (model, segment, score)
        for segment, scores in SCORES.items()
        for model, score in zip(MODELS, scores, strict=True)
    ]
    key_rows = [
        (model, segment, int(SEGMENT_SPEAKERS[segment] == model))
        for model, segment, _ in score_rows
    ]
    write_rows("key", key_rows)
    random.Random(0).shuffle(score_rows)
    write_rows("scores", score_rows)
    write_rows("utt2spk", SEGMENT_SPEAKERS.items())


@pytest.mark.parametrize("label_option", ["--key key", "--speakers utt2spk"])
def test_rank_reports_accuracies_and_confusion_matrix(label_option):
    (result,) = json.loads(run_command(f"rank scores {label_option} --rank 2 --json").stdout)
    expected = {"name": "scores", "accuracy": 7 / 12, "rank_2": 11 / 12, "tests": 4, "models": 3}
    assert result == pytest.approx(expected)
    assert "58.33%" in run_command(f"rank scores {label_option}").stdout
    assert run_command(f"rank scores {label_option} --confusions").stdout.splitlines() == [
        "speaker\t'=bob\tann\tcy",
        "'=bob\t1\t0\t0",
        "ann\t0\t1\t1",
        "cy\t0.333333\t0.333333\t0.333333",
    ]


def test_out_of_set_segments_are_skipped_with_warning():
    write_file("utt2spk", "t1 ann\nt2 unenrolled\nt3 =bob\nt4 unenrolled\n")
    result = run_command("rank scores --speakers utt2spk --tsv")
    assert "skipped 2 tests" in result.stderr
    assert result.stdout.splitlines()[1].split("\t")[:2] == ["scores", "1.000000"]


def test_compared_systems_require_identical_candidates():
    write_file("incomplete", "ann t1 3\ncy t1 1\n")
    message = run_rejected("rank incomplete scores --speakers utt2spk")
    assert "incomplete: no score for 10 of 12" in message


def test_missing_score_or_speaker_label_is_rejected():
    write_file("scores", "ann t1 3\ncy t1 1\nann t2 2\n")
    assert "no score for 9 of 12 trials" in run_rejected("rank scores --key key")
    assert "has 3 of the 4 pairs" in run_rejected("rank scores --speakers utt2spk")
    write_file("scores", "ann t1 3\nann t9 1\n")
    assert "no speaker for 1 id ('t9')" in run_rejected("rank scores --speakers utt2spk")
