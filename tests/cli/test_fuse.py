import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from harness import (
    parse_scores,
    read_rows,
    run_command,
    run_rejected,
    run_scoring,
    write_file,
    write_rows,
)


@pytest.fixture(autouse=True)
def score_files():
    write_file("a", "m x 1\nm y 2\nn x 3\n")
    write_file("b", "n x 30\nm x 10\nm y 20\n")
    write_file("swapped", "y m 200\nx n 300\nx m 100\n")
    write_file("incomplete", "m y 20\nm x 10\n")


def test_inputs_are_matched_by_trial_id():
    assert run_command("fuse a b --reverse swapped").stdout == "m x 111\nm y 222\nn x 333\n"


def test_weights_apply_to_forward_inputs_before_reversed_inputs():
    result = run_command("fuse --reverse swapped a - --weights 2,0,-1", stdin="m x 5\nm y 5\nn x 5")
    assert result.stdout == "m x -98\nm y -196\nn x -294\n"


def test_max_scores_clip_each_input_before_weighting():
    assert run_command("fuse a b --weights 1,2 --max-scores inf,20").stdout == (
        "m x 21\nm y 42\nn x 43\n"
    )
    for options in ("--max-scores 1,2", "--weights 1,2 --max-scores 1"):
        assert "--max-scores needs --weights" in run_command(f"fuse a b {options}", status=2).stderr


def test_single_reversed_input_only_swaps_id_columns():
    assert run_command("fuse --reverse swapped").stdout == "m y 200\nn x 300\nm x 100\n"


def test_enrolment_and_test_sessions_are_averaged_before_summing_inputs():
    rows = [("e1", "t1", 1), ("e1", "t2", 2), ("e2", "t1", 4), ("e2", "t2", 9)]
    write_rows("forward", rows)
    write_rows("backward", ((segment, model, 10 * score) for model, segment, score in rows))
    write_file("map", "E e1 e2\nT t1 t2\n")
    write_file("trials", "E t1\ne1 T\nE T\ne2 t2\n")
    assert run_scoring("fuse forward --reverse backward --sessions map --trials trials") == {
        ("E", "t1"): 27.5,
        ("e1", "T"): 16.5,
        ("E", "T"): 44,
        ("e2", "t2"): 99,
    }


@pytest.mark.parametrize("inputs", ["a incomplete", "incomplete a"])
def test_missing_score_is_rejected_without_skip_missing(inputs):
    assert "incomplete: no score for 1 of 3 trials ('n x')" in run_rejected(f"fuse {inputs} -o out")
    result = run_command(f"fuse {inputs} --skip-missing")
    assert parse_scores(result.stdout) == {("m", "x"): 11, ("m", "y"): 22}
    assert "skipped 1 trial" in result.stderr


def test_swapped_columns_without_reverse_are_detected():
    assert "columns swapped" in run_rejected("fuse a swapped")


def test_overflowing_sum_is_rejected():
    write_file("large", "m x 1e308\n")
    assert "large: some scores are too large" in run_rejected("fuse large large")


@pytest.mark.parametrize(
    "arguments", ["", "a b --weights 1", "a --weights nan", "a --sessions b", "- -", "a b -o b"]
)
def test_usage_error_exits_with_status_2(arguments):
    assert "Usage:" in run_rejected(f"fuse {arguments}", status=2)


def write_anticorrelated_scores():
    """Write the score files `first` and `second`, with their `key` and `speakers`.

    `second` has the negated noise of `first` and 3 times its scale, so alpha 0.75 is noiseless.
    """
    rng = np.random.default_rng(0)
    trials = [
        (f"m{model_speaker}", f"t{test_speaker}_{session}", int(model_speaker == test_speaker))
        for model_speaker, test_speaker, session in product(range(10), range(10), range(5))
    ]
    noise = 3 * rng.normal(size=len(trials))
    write_rows("key", trials)
    write_rows("speakers", {(name, name[1]) for trial in trials for name in trial[:2]})
    for path, scale, errors in (("first", 1, noise), ("second", 3, -noise)):
        rows = [
            (model, segment, scale * (is_target + error))
            for (model, segment, is_target), error in zip(trials, errors, strict=True)
        ]
        write_rows(path, rows)


def test_opinion_pool_uses_fixed_or_optimised_alpha():
    write_file("low", "m t 2\n")
    write_file("high", "m t 10\n")
    assert run_command("fuse low high --alpha 0.75").stdout == "m t 4\n"
    write_anticorrelated_scores()
    optimised_output = run_command("fuse first second --key key --save-alpha alpha").stdout
    alpha = Path("alpha").read_text().strip()
    assert float(alpha) == pytest.approx(0.75, abs=0.01)
    assert run_command("fuse first second --alpha", alpha).stdout == optimised_output
    run_command("fuse first second --key key --speakers speakers -o pooled.h5")
    assert json.loads(run_command("det pooled.h5 --key key --json").stdout)[0]["eer"] < 0.02


@pytest.mark.parametrize(
    ("options", "status", "expected_message"),
    [
        ("--alpha 1.5", 2, "from 0 to 1"),
        ("--alpha nan", 2, "from 0 to 1"),
        ("first --alpha 0.5", 2, "two inputs, not 3"),
        ("--alpha 0.5 --key key", 2, "only one of"),
        ("--key key --save-alpha key", 2, "would be overwritten"),
        ("--key targets", 1, "both target and non-target"),
        ("--key key --speakers conflicting", 1, "where the target trials of key have one"),
    ],
)
def test_invalid_opinion_pool_options_are_rejected(options, status, expected_message):
    write_anticorrelated_scores()
    write_file("targets", "m0 t0_0 1\n")
    write_rows("conflicting", ((name, name) for name, _ in read_rows("speakers")))
    assert expected_message in run_rejected(f"fuse first second {options}", status=status)
