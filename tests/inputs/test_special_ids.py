"""Ids and file names that could be parsed as numbers, markup, formulas, options or shell code."""

import csv
import html
import json
import re
from pathlib import Path

import pytest
from harness import run_command, run_shell
from inputs.uses import SPEAKERS, TEST_SEGMENTS

SCORES_AND_KEY = "raw.scores --key truth.key"
NAMED_SCORES_AND_KEY = (
    " ".join(f"raw.scores --name {name}" for name in SPEAKERS) + " --key truth.key"
)
GALLERY_OPTIONS = "--system system.h5 --gallery gallery.h5"
ENROLMENT_SEGMENTS = [f"{speaker}1" for speaker in SPEAKERS]


@pytest.mark.parametrize(
    ("command_line", "expected_ids"),
    [
        *((f"info --ids {name}", SPEAKERS + TEST_SEGMENTS) for name in ("test", "test.h5")),
        ("info --durations ubm_models.h5 test.h5", SPEAKERS + TEST_SEGMENTS),
        ("info labels", SPEAKERS),
        ("score hmm_models.h5 test.h5", SPEAKERS + TEST_SEGMENTS),
        ("znorm raw.h5 --cohort z.h5", SPEAKERS + TEST_SEGMENTS),
        ("calibrate raw.scores --apply calibration.json", SPEAKERS + TEST_SEGMENTS),
        ("fuse raw.h5 --reverse reversed.scores", SPEAKERS + TEST_SEGMENTS),
        ("merge raw.h5 z.scores", SPEAKERS + TEST_SEGMENTS),
        (f"det {NAMED_SCORES_AND_KEY}", SPEAKERS),
        (f"rank {NAMED_SCORES_AND_KEY}", SPEAKERS),
        (
            "group-sessions enrol.h5 models.map --sessions - --pool out/pool",
            SPEAKERS + ENROLMENT_SEGMENTS,
        ),
        (
            "convert raw.h5 --format nist --sexes sexes.labels --condition 1 3 --threshold 0",
            TEST_SEGMENTS,
        ),
        (f"enrol --list {GALLERY_OPTIONS}", [f"{name}:" for name in SPEAKERS]),
        (f"identify a.wav --top 8 {GALLERY_OPTIONS}", SPEAKERS),
    ],
)
def test_text_output_preserves_ids(command_line, expected_ids):
    assert set(expected_ids) <= set(run_command(command_line).stdout.split())


@pytest.mark.parametrize(
    "file_format", ["text", "hdf5", "voxceleb", "nist-tsv", "bosaris", "sidekit"]
)
@pytest.mark.parametrize("input_name", ["raw.scores", "truth.key"])
def test_ids_round_trip_through_every_format(input_name, file_format):
    run_command(f"convert {input_name} --format {file_format} -o out/list")
    round_tripped = run_command("convert out/list").stdout
    assert sorted(round_tripped.splitlines()) == sorted(Path(input_name).read_text().splitlines())


def test_phone_names_are_preserved_in_decoding_and_confusion_table():
    run_command("train-hmm test.h5 --labels labels --classes 8 --iterations 0 -o out/hmm.h5")
    ctm_lines = run_command("decode out/hmm.h5 test.h5").stdout.splitlines()
    assert {line.split()[4] for line in ctm_lines} == {*SPEAKERS}
    assert_tsv_contains_ids(run_command("info --confusions out/hmm.h5").stdout, SPEAKERS)


def assert_tsv_contains_ids(text, expected_ids):
    """Assert that each id is a cell of `text`, with a leading apostrophe if it starts a formula."""
    cells = {cell for row in csv.reader(text.splitlines(), delimiter="\t") for cell in row}
    assert {f"'{name}" if name[0] in "=-" else name for name in expected_ids} <= cells


@pytest.mark.parametrize(
    ("command_line", "expected_ids"),
    [
        (f"det {NAMED_SCORES_AND_KEY} --tsv", SPEAKERS),
        (f"det {NAMED_SCORES_AND_KEY} --points -", SPEAKERS),
        (f"det {SCORES_AND_KEY} --labels channels.labels --tsv", SPEAKERS[4:6]),
        (f"rank {NAMED_SCORES_AND_KEY} --tsv", SPEAKERS),
        (f"rank {SCORES_AND_KEY} --confusions", SPEAKERS),
        ("opd-shapes identify_models.h5 test.h5", TEST_SEGMENTS),
    ],
)
def test_tsv_output_escapes_formula_ids(command_line, expected_ids):
    assert_tsv_contains_ids(run_command(command_line).stdout, expected_ids)


@pytest.mark.parametrize(
    "command_line",
    [
        f"det {NAMED_SCORES_AND_KEY}",
        f"rank {NAMED_SCORES_AND_KEY}",
        f"enrol --list {GALLERY_OPTIONS}",
    ],
)
def test_json_output_preserves_ids_as_strings(command_line):
    entries = json.loads(run_command(command_line, "--json").stdout)
    assert {entry["name"] for entry in entries} == set(SPEAKERS)


def read_svg_labels(path):
    """Return the label texts, which Matplotlib writes as SVG comments.

    One of `SPEAKERS` is invalid mathtext, so plotting fails if it is parsed as a formula.
    """
    return html.unescape(" ".join(re.findall("<!-- (.*) -->", Path(path).read_text())))


@pytest.mark.parametrize("option", ["--plot", "--tippett", "--histogram", "--bayes-error"])
def test_score_plots_render_ids_literally(option):
    names = "".join(SPEAKERS), "".join(reversed(SPEAKERS))
    run_command(f"det {SCORES_AND_KEY} --name {names[0]} --title {names[1]} {option} out/plot.svg")
    assert all(name in read_svg_labels("out/plot.svg") for name in names)


def test_opd_shapes_plot_renders_ids_literally():
    segment = TEST_SEGMENTS[8]
    run_command(f"opd-shapes identify_models.h5 test.h5 --plot out/plot.svg --segment {segment}")
    assert all(name in read_svg_labels("out/plot.svg") for name in [*SPEAKERS, segment])


def test_report_escapes_conditions_and_file_names():
    special_name = "".join(SPEAKERS).replace("/", "")
    formula = f"={special_name}"
    Path(formula).symlink_to("test")
    run_command(
        f"report --row {formula} {formula} {formula} {formula} raw.scores truth.key --by 1 "
        f"--data {formula} --subset-table out/subsets.tsv --plots out -o out/report.html"
    )
    page = Path("out/report.html").read_text()
    assert "<b>" not in page
    assert all(name in html.unescape(page) for name in [f"1={SPEAKERS[3]}", special_name])
    subset_names = [f"1={speaker}" for speaker in SPEAKERS]
    assert_tsv_contains_ids(Path("out/subsets.tsv").read_text(), [formula, *subset_names])
    assert Path(f"out/{formula}_{formula}_{formula}.png").exists()


def test_job_forwards_file_names_without_shell_expansion():
    file_name = "-=$(touch ran) `touch ran` '\"é.txt"
    run_shell('speakerfuse job out step convert raw.h5 --output="$1"', file_name)
    assert Path(file_name).read_text() == Path("raw.scores").read_text()
    assert not Path("ran").exists()
