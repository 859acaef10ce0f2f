"""Irregular and invalid text lists, for every parameter that takes a list."""

import csv
import io
import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from harness import (
    read_datasets,
    read_rows,
    read_tsv,
    run_command,
    run_rejected,
    write_file,
    write_rows,
)
from inputs.uses import (
    COMMAND_LINES,
    DATA_DIRECTORIES,
    LIST_SUFFIXES,
    assert_rejected,
    format_case_id,
    get_input_names,
    list_files,
    parametrize_inputs,
    strip_markers,
)

TEXT_SUFFIXES = (*LIST_SUFFIXES, ".toml", ".json")
CSV_INPUT_SUFFIXES = (".scores", ".key", ".trials", ".map", ".labels")
UNCHANGED_SUFFIXES = (".h5", ".onnx", ".npy", ".ark", ".ids")  # binary, or in a significant order
SCORE_PATTERN = re.compile(r"-?\d+\.\d+(?:e-\d+)?")


def format_irregular_text(path, lines):
    """Join `lines` with a BOM, CRLF and blank lines. Lists also get tabs and reversed order."""
    if path.suffix not in (".toml", ".json", ".txt"):
        lines = [re.sub(" ", "\t", line) + " " for line in reversed(lines)]
    return "\ufeff" + "\r\n\r\n".join(lines)


def format_spreadsheet_csv(path, lines):
    """Return `lines` as a spreadsheet's CSV: German locale for scores, English for other lists."""
    rows = [line.split() for line in lines]
    if path.suffix == ".scores":
        rows = [[model, segment, score.replace(".", ",")] for model, segment, score in rows]
        rows.insert(0, ["Model", "Segment", "Score"])
    elif path.suffix == ".key":
        rows = [[model, segment, label.title()] for model, segment, label in rows]
        rows.insert(0, ["Model", "Test", "Label"])
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=";" if path.suffix == ".scores" else ",").writerows(rows)
    return buffer.getvalue()


def rewrite_input(input_name, format_text, selected_path=None, destination=None):
    """Copy the file or directory `input_name`, with each text from `format_text(path, lines)`.

    If `selected_path` is given, other files are copied unmodified. The copy is written to
    `destination`, or by default replaces the symlink `input_name`.
    """
    destination = Path(destination or input_name)
    output_texts = {}
    for path in list_files(input_name):
        text = path.read_text()
        if selected_path in (None, path):
            text = format_text(path, text.splitlines())
        output_texts[destination / path.relative_to(input_name)] = text
    destination.unlink(missing_ok=True)
    for path, text in output_texts.items():
        write_file(path, text)


def read_comparable_content(path):
    """Return the datasets of an HDF5 file, or the sorted lines of a text file."""
    if path.name == "prepared":  # its digests depend on line order
        return None
    if not h5py.is_hdf5(path):
        return sorted(path.read_text().splitlines())
    return {name: np.asarray(values).tolist() for name, values in read_datasets(path).items()}


def run_and_collect_outputs(command_line):
    """Return (stdout without scores, output file contents, scores), and empty out/.

    Scores are separate because they may differ by rounding.
    """
    stdout = run_command(strip_markers(command_line)).stdout
    if "out/models.h5" in command_line:  # model order follows the map, so compare scores instead
        stdout = run_command("score out/models.h5 test.h5").stdout
        Path("out/models.h5").unlink()
    stdout = "\n".join(sorted(stdout.splitlines()))
    file_contents = {path: read_comparable_content(path) for path in list_files("out")}
    shutil.rmtree("out")
    Path("out").mkdir()
    assert stdout or file_contents or command_line.startswith("prepare check")
    scores = list(map(float, SCORE_PATTERN.findall(stdout)))
    return SCORE_PATTERN.sub("", stdout), file_contents, scores


@pytest.mark.parametrize(
    "command_line",
    [
        command_line
        for command_line in COMMAND_LINES
        if any(name.endswith(TEXT_SUFFIXES) for name in get_input_names(command_line))
    ],
    ids=format_case_id,
)
def test_irregular_text_and_csv_do_not_change_output(command_line, inputs):
    *exact_outputs, scores = run_and_collect_outputs(command_line)
    expected = *exact_outputs, pytest.approx(scores, abs=1e-5)
    text_inputs = {
        name for name in get_input_names(command_line) if not name.endswith(UNCHANGED_SUFFIXES)
    }
    for name in text_inputs:
        rewrite_input(name, format_irregular_text)
    assert run_and_collect_outputs(command_line) == expected
    if csv_inputs := [name for name in text_inputs if name.endswith(CSV_INPUT_SUFFIXES)]:
        for name in csv_inputs:
            original_lines = (inputs / name).read_text().splitlines()
            write_file(name, format_spreadsheet_csv(Path(name), original_lines))
        assert run_and_collect_outputs(command_line) == expected


def write_bad_list(input_name, transform_rows):
    """Write the transformed rows of `input_name` to the file `bad`, and return its name."""
    write_rows("bad", transform_rows(read_rows(input_name)))
    return "bad"


def write_duplicate_line_variants(input_name):
    """For each file of `input_name`, write a copy of the input in which its line 2 is duplicated.

    Yield (path of the copy, expected error location).
    """
    for index, path in enumerate(list_files(input_name)):
        variant = Path(f"{index}{Path(input_name).suffix}")
        rewrite_input(input_name, lambda _, lines: "\n".join(lines[:2] + lines[1:]), path, variant)
        yield variant, f"{variant / path.relative_to(input_name)}, line 3: "


@parametrize_inputs(*LIST_SUFFIXES, excluded_commands="prepare kaldi")
def test_duplicate_line_is_reported(template, input_name):
    for variant, error_location in write_duplicate_line_variants(input_name):
        assert_rejected(template.format(variant), error_location, "line 2")


def test_prepare_kaldi_writes_no_lists_after_duplicate_line():
    for variant, error_location in write_duplicate_line_variants("kaldi"):
        result = run_command(f"prepare kaldi custom --data {variant} --exp out", status=1)
        assert error_location in result.stderr
        assert list_files("out") in ([], [Path("out/prepared")])


@parametrize_inputs("")
def test_missing_file_is_reported(template, input_name):
    missing_name = f"missing{Path(input_name).suffix}"
    assert_rejected(template.format(missing_name), f"{missing_name}: No such file")


@parametrize_inputs(".scores")
def test_nan_score_is_reported(template, input_name):
    bad_list = write_bad_list(
        input_name, lambda rows: [*rows[:4], [*rows[4][:2], "NaN"], *rows[5:]]
    )
    assert_rejected(template.format(bad_list), "bad, line 5: the score is NaN")


@pytest.mark.parametrize("label", ["target", "nontarget"])
@parametrize_inputs("truth.key", commands=("calibrate", "fuse", "det", "report"))
def test_single_class_key_is_rejected(template, input_name, label):
    bad_list = write_bad_list(input_name, lambda rows: [row for row in rows if row[2] == label])
    assert_rejected(template.format(bad_list), "bad: ", "target")


@parametrize_inputs(".scores", commands=("calibrate", "fuse", "det", "rank", "report"))
def test_missing_score_is_reported_with_count_and_id(template, input_name):
    bad_list = write_bad_list(input_name, lambda rows: rows[1:])
    assert_rejected(template.format(bad_list), "bad", " 1 of ", "0073")


@pytest.mark.parametrize("column", [0, 1], ids=["model", "segment"])
@parametrize_inputs("truth.key", ".trials", excluded_commands=("convert", "info", "validate"))
def test_undefined_id_in_trial_is_reported(template, input_name, column):
    def replace_id(rows):
        rows[2][column] = "undefined_id"
        return rows

    message = assert_rejected(template.format(write_bad_list(input_name, replace_id)))
    assert re.search(r" [12] .*undefined_id", message)


@parametrize_inputs(".map", excluded_commands=("info", "validate"))
def test_undefined_segment_in_map_is_reported(template, input_name):
    bad_list = write_bad_list(input_name, lambda rows: [[*rows[0], "undefined_id"], *rows[1:]])
    assert_rejected(template.format(bad_list), "undefined_id")


@pytest.mark.parametrize("n_scores", [2, 12], ids=["too few scores", "zero variance"])
@pytest.mark.parametrize(
    ("method_arguments", "input_name", "affected_id"),
    [
        ("t --test-cohort bad", "t.scores", "NA3"),
        ("s --cohort z.scores --test-cohort bad", "t.scores", "NA3"),
        ("as --cohort bad --test-cohort t.scores", "z.scores", "NA"),
        (
            "zt --cohort z.scores --test-cohort t.scores --impostor-cohort bad",
            "zt.scores",
            "impostor8-1",
        ),
    ],
)
def test_degenerate_cohort_is_reported_with_id(method_arguments, input_name, affected_id, n_scores):
    id_column = int(input_name == "t.scores")
    constant_rows = [
        [*row[:2], "2"] for row in read_rows(input_name) if row[id_column] == affected_id
    ][:n_scores]
    write_bad_list(
        input_name,
        lambda rows: constant_rows + [row for row in rows if row[id_column] != affected_id],
    )
    assert_rejected(f"znorm raw.scores --method {method_arguments}", "bad", f"'{affected_id}'")


@parametrize_inputs(
    *DATA_DIRECTORIES, commands=("extract", "validate", "enrol", "prepare folder", "prepare king")
)
def test_segment_past_end_of_audio_is_reported(template, input_name):
    def extend_first_segment(_, lines):
        return "\n".join([lines[0].rpartition(" ")[0] + " 9", *lines[1:]])

    rewrite_input(input_name, extend_first_segment, Path(input_name, "segments"), "bad")
    message = run_rejected(template.format("bad"))
    assert re.search("bad/segments, line 1: '007.* past the end", message)


@pytest.mark.parametrize("command", ["info", "validate"])
def test_directory_is_detected_as_phone_labels_unless_it_contains_audio(command):
    write_file("timit/a/1.PHN", "0 800 aa\n")
    write_file("timit/README", "notes")
    assert "phone labels" in run_command(f"{command} timit").stdout
    write_file("timit/a/1.WAV", Path("a.wav").read_bytes())
    assert "data" in run_command(f"{command} timit").stdout


@pytest.mark.parametrize("header", ["", "\ufeff\nmodel segment label line\n"])
def test_convert_warns_that_key_conditions_are_dropped(header):
    write_file("key", f"{header}a x target same\nb x nontarget other\n")
    assert "key: its extra columns are not written" in run_command("convert key -o out/key").stderr
    assert run_command("convert out/key").stderr == ""


@pytest.mark.parametrize("row_step", [1, -1])
def test_tied_scores_give_chance_performance_in_report_and_rank(row_step):
    tied_scores = write_bad_list(
        "raw.scores", lambda rows: [[*row[:2], "2"] for row in rows[::row_step]]
    )
    run_command(
        f"report --row a b c d {tied_scores} truth.key --table out/results.tsv -o out/report.html"
    )
    metrics = [(row["eer"], row["min_dcf"]) for row in read_tsv("out/results.tsv")]
    assert metrics == [("0.500000", "1.000000")]
    assert "\t0.125000\t" in run_command(f"rank {tied_scores} --key truth.key --tsv").stdout
