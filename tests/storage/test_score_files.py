import json
from pathlib import Path

import numpy as np
import pytest
from harness import load_scores, parse_scores, run_command, run_rejected, write_file

from speakerfuse.storage.text import tables

SCORES = "007 NA 1.5\n007 é/1 -2\n7 NA 0.25\n7 é/1 3e-07\n"
KEY = "007 NA target\n007 é/1 nontarget\n7 NA nontarget\n7 é/1 target\n"

FORMATTING_VARIANTS = {
    "bom-crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "padded": lambda text: "\n\n  " + text.replace(" ", "   ").replace("\n", " \n\t\n"),
    "no-break-spaces": lambda text: text.replace(" ", "\u00a0"),
    "unsorted-no-final-newline": lambda text: "\n".join(reversed(text.splitlines())),
    "commas": lambda text: text.replace(" ", ","),
    "commas-and-spaces": lambda text: text.replace(" ", ", "),
    "semicolons-and-empty-cells": lambda text: text.replace(" ", ";").replace("\n", ";;\n;;;;\n"),
    "quoted": lambda text: "".join(
        '"' + '","'.join(line.split()) + '"\n' for line in text.splitlines()
    ),
    "decimal-commas": lambda text: text.replace(" ", ";").replace(".", ","),
    "quoted-with-tabs": lambda text: "".join(
        '"' + '"\t"'.join(line.split()) + '"\n' for line in text.splitlines()
    ),
    "header": lambda text: "Model Segment Value\n" + text,
    "header-with-spaces": lambda text: "Model ID,Test ID,Value\n" + text.replace(" ", ","),
    "header-in-another-order": lambda text: "".join(
        f"{segment},{model},{value}\n"
        for model, segment, value in map(str.split, ["modelid segmentid x", *text.splitlines()])
    ),
}


def run_det():
    return json.loads(run_command("det scores --key key --json").stdout)


@pytest.mark.parametrize("variant", FORMATTING_VARIANTS)
def test_formatting_does_not_change_scores_or_key(variant):
    write_file("scores", SCORES)
    write_file("key", KEY)
    expected = run_det()
    write_file("key", FORMATTING_VARIANTS[variant](KEY))
    assert run_det() == expected
    write_file("scores", FORMATTING_VARIANTS[variant](SCORES))
    assert load_scores("scores") == parse_scores(SCORES)


@pytest.mark.parametrize(
    ("target_label", "nontarget_label"), [("Target", "NonTarget"), ("1", "0"), ("TRUE", "FALSE")]
)
def test_alternative_label_spellings_are_accepted(target_label, nontarget_label):
    write_file("scores", SCORES)
    write_file("key", KEY)
    expected = run_det()
    write_file(
        "key", KEY.replace("nontarget", nontarget_label).replace(" target", f" {target_label}")
    )
    assert run_det() == expected


@pytest.mark.parametrize(
    "line", ["Smith,J,1 a;b;c 1", "model test 1", '"a" $(b) 1', "#1 =2+2 1", "score label 1"]
)
def test_ids_that_resemble_syntax_are_preserved(line):
    write_file("scores", line)
    assert run_command("convert scores").stdout == line + "\n"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "scores: empty"),
        ("model segment score\n", "has a header, but no trials"),
        ("a b 1\n\na c\n", "line 3: expected `model segment score`, but found 2 fields"),
        ("a b 1\na c 2 3\n", "line 2: expected `model segment score`, but found 4 fields"),
        ("a b 1\na c NaN\n", "line 2: the score is NaN"),
        ("a b -inf\n", "line 1: the score is -inf"),
        ("a b 1\na c 1e999\n", "line 2: the score is 1e999"),
        ("a b 1\na c 0,5\n", "line 2: expected `model segment score` with a score such as"),
        ("a b target\n", "found 'target' as the score"),
        ("a b 1\na c 2\na b 1\n", "line 3: the trial 'a b' is repeated from line 1"),
        ("model\tsegment\tscore\tyear\na\tb\t\t1998\n", "line 2: expected `model segment score`"),
        ("a,b,1\na,,2\n", "line 2: a field is empty"),
        ("a,b,1\nJohn Smith,b,2\n", "line 2: 'John Smith' has white space"),
        ('a,b,1\n"a,c,2\na",d,3\n', "line 2: a quotation mark is not closed"),
        ("a b 1\né b 2\n".encode("latin-1"), "line 2: not UTF-8"),
        ("a b 1\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_invalid_score_file_error_names_line_and_cause(content, expected):
    write_file("scores", content)
    assert expected in run_rejected("convert scores --kind scores -o out.h5")


def test_first_trial_that_resembles_header_is_kept():
    write_file("scores", "model test 2\nmodel other 1\nmodel third 3")
    write_file("key", "model test target\nmodel other nontarget\nmodel third target")
    assert run_det()[0]["targets"] == 2


def test_parsing_continues_across_block_boundaries(monkeypatch):
    monkeypatch.setattr(tables, "_BLOCK_CHARACTERS", 50)
    lines = "".join(f"m{i % 7} s{i} {i}\n" + "\n" * (i == 20) * 200 for i in range(100))
    write_file("scores", "model segment score\n" + lines)
    assert run_command("convert scores").stdout.split() == lines.split()
    write_file("scores", lines + "m0 s0 1")
    assert "line 301: the trial 'm0 s0' is repeated from line 1" in run_rejected("convert scores")


def test_scores_round_trip_exactly_through_text_hdf5_and_pipes():
    rng = np.random.default_rng(0)
    values = (rng.normal(size=500) * 10.0 ** rng.integers(-30, 30, 500)).tolist()
    original_text = "".join(f"m{i % 3} s{i} {value!r}\n" for i, value in enumerate(values))
    run_command("convert - -o a.h5", stdin=original_text)
    run_command("convert a.h5 -o a.txt")
    hdf5_bytes = run_command("convert a.txt --format hdf5").stdout_bytes
    assert hdf5_bytes.startswith(b"\x89HDF")
    assert Path("a.txt").read_text().startswith("m0 s0 ")
    actual_scores = parse_scores(run_command("convert -", stdin=hdf5_bytes).stdout)
    assert list(actual_scores.items()) == list(parse_scores(original_text).items())
