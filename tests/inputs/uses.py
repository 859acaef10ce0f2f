"""Command lines that cover every input path parameter. The prefix @ marks an input under test."""

from pathlib import Path

import pytest
from harness import run_rejected

SPEAKERS = ["007", "NA", "é/1", "<b>&lt", r"$\x$", "=1+1", "-o", "\"q'`"]
TEST_SEGMENTS = [f"{speaker}{take}" for speaker in SPEAKERS for take in (3, 4)]

_OPD_OPTIONS = "--conf small.toml -o out/models.h5"
_INSPECTED_INPUTS = (
    "test",
    "raw.scores",
    "truth.key",
    "models.map",
    "phones.ctm",
    "labels",
    "calibration.json",
    "ubm.h5",
)

# Each succeeds on the files that conftest.py writes. A file's suffix identifies its type.
COMMAND_LINES = [
    "compare a.wav b.wav --system @system.h5",
    "compare --data @enrol --data @test --trials @pairs.trials --pool @models.map "
    "--system system.h5",
    "enrol ann a.wav --system @system.h5 --gallery out/gallery.h5",
    "enrol --data @test --system system.h5 --gallery out/gallery.h5",
    "enrol --list --gallery @gallery.h5",
    "verify 007 a.wav --system @system.h5 --gallery @gallery.h5",
    "identify a.wav --system @system.h5 --gallery @gallery.h5",
    "identify --data @test --system system.h5 --gallery gallery.h5",
    "prepare check --enrol @enrol --cohort @cohort --background @cohort "
    "--condition @models.map @test @pairs.trials",
    "prepare kaldi custom --data @kaldi --exp out",
    "prepare folder --corpus @corpus --exp out",
    "prepare king --corpus @corpus --table @king.toml --exp out",
    "prepare settings @small.toml",
    "extract @test --conf @small.toml -o out/features.h5",
    "extract @test --augment --conf small.toml -o out/features.h5",
    "embed @test --model @network.onnx --conf @small.toml -o out/embeddings.h5",
    "embed enrol --model @system.h5 -o out/embeddings.h5",
    "train-backend @enrol_embeddings.h5 @cohort_embeddings.h5 --adapt @test_embeddings.h5 "
    "--method plda --conf @small.toml -o out/backend.h5",
    "score @enrol_embeddings.h5 @test_embeddings.h5 --trials @pairs.trials --pool @models.map "
    "--test-pool @tests.map --backend @backend.h5 --cohort @cohort_embeddings.h5",
    "convert @test.ark --utt2spk @speakers.labels -o out/embeddings.h5",
    "convert @test.npy --ids @test.ids -o out/embeddings.h5",
    "convert @test_embeddings.h5",
    "merge @enrol_embeddings.h5 @test_embeddings.h5 -o out/embeddings.h5",
    "train-ubm @enrol.h5 @cohort.h5 --conf @small.toml -o out/trained.h5",
    "train-ubm @test.h5 --init @ubm.h5 --iterations 1 -o out/trained.h5",
    "train-hmm @test.h5 @cohort.h5 --labels @phones.ctm --conf @small.toml -o out/trained.h5",
    "train-hmm @test.h5 --init @hmm.h5 --iterations 1 -o out/trained.h5",
    "decode @hmm.h5 @test.h5",
    "train-subspace @enrol.h5 @cohort.h5 --conf @small.toml -o out/trained.h5",
    "train-subspace @enrol.h5 --init @subspace.h5 --iterations 1 -o out/trained.h5",
    "adapt @ubm.h5 @enrol.h5 --pool @models.map --conf @small.toml -o out/models.h5",
    "adapt @hmm.h5 @enrol.h5 -o out/models.h5",
    "adapt @subspace.h5 @enrol.h5 -o out/models.h5",
    "group-sessions @enrol.h5 @models.map --sessions out/sessions --pool out/pool",
    "train-opd @enrol.h5 --task identify --validation @test.h5 --pool @models.map "
    "--conf @small.toml -o out/models.h5",
    f"train-opd enrol.h5 --task verify --background @cohort.h5 --pool models.map {_OPD_OPTIONS}",
    "score @ubm_models.h5 @test.h5 --trials @pairs.trials --conf @small.toml",
    "score @hmm_models.h5 @test.h5 --trials @truth.key",
    "score @subspace_models.h5 @test.h5",
    "score @verify_models.h5 @test.h5",
    "score ubm_models.h5 enrol.h5 --pool @models.map",
    "score session_models.h5 test.h5 --trials pairs.trials --sessions @models.map",
    "score session_models.h5 test.h5 --trials pairs.trials --model-sessions @models.map "
    "--test-sessions @tests.map",
    "opd-vectors @identify_models.h5 @test.h5 -o out/features.h5",
    "opd-shapes @identify_models.h5 @enrol.h5 --pool @models.map",
    "znorm @raw.scores --method zt --cohort @z.scores --test-cohort @t.scores "
    "--impostor-cohort @zt.scores",
    "znorm raw.scores --cohort z.scores --labels @channels.labels",
    "znorm @raw.h5 --method zt --cohort @z.h5 --test-cohort @t.h5 --impostor-cohort @zt.h5",
    "calibrate @raw.scores --key @truth.key --speakers @speakers.labels "
    "--durations @seconds.labels",
    "calibrate @raw.h5 --apply @calibration.json",
    "fuse @raw.scores @subspace.scores --reverse @reversed.scores",
    "fuse @sessions.scores --trials @pairs.trials --sessions @models.map",
    "fuse sessions.scores --trials pairs.trials --model-sessions @models.map "
    "--test-sessions @tests.map",
    "fuse @raw.scores subspace.scores --train @truth.key --speakers @speakers.labels "
    "--durations @seconds.labels",
    "fuse raw.scores @subspace.scores --key @truth.key",
    "fuse @raw.h5 subspace.scores --apply @fusion.json",
    "det @raw.scores --key @truth.key --speakers @speakers.labels --labels @channels.labels --tsv",
    "det @raw.h5 --key @key.h5",
    "rank @raw.scores --key @truth.key --confusions",
    "rank @raw.h5 --speakers @speakers.labels",
    "report @raw.scores --key @truth.key --speakers @speakers.labels -o out/report.html",
    "report --row a b c d @raw.scores @truth.key --subset c d half @half.key --data @test "
    "--notes @notes.txt --include extra @table.txt --subset-table out/subsets.tsv "
    "-o out/report.html",
    "pack @subspace.h5 -o out/system.h5",
    "pack @system.h5 --apply @system.json -o out/system.h5",
    "convert @raw.scores --format nist --sexes @sexes.labels --condition 1 3 --threshold 0",
    "convert @truth.key --format voxceleb",
    "convert @raw.h5",
    "merge @raw.scores @z.scores",
    "merge @enrol.h5 @test.h5 -o out/features.h5",
    *(f"{command} @{name}" for command in ("info", "validate") for name in _INSPECTED_INPUTS),
    "validate --conf @small.toml ubm.h5",
]

FILE_READERS = [
    "compare @audio a.wav --system system.h5 --json",
    "enrol ann @audio --system system.h5 --gallery out/gallery.h5 --json",
    "verify 007 @audio --system system.h5 --gallery gallery.h5 --json",
    "identify @audio --system system.h5 --gallery gallery.h5 --json",
]
DATA_READERS = [
    "extract @audio -o out/features.h5",
    "extract @audio --augment --conf small.toml -o out/features.h5",
    "embed @audio --model network.onnx -o out/embeddings.h5",
    "validate @audio",
    "enrol --data @audio --system system.h5 --gallery out/gallery.h5",
    "prepare folder --corpus @audio --exp out",
    "prepare king --corpus @audio --table king.toml --exp out",
]
# These skip bad audio without --skip-bad.
COHORT_READERS = [
    "pack calibrated.h5 --train @audio -o out/system.h5",
    "compare a.wav b.wav --system calibrated.h5 --cohort @audio",
    "verify 007 a.wav --system calibrated.h5 --gallery gallery.h5 --cohort @audio",
    "identify a.wav --system calibrated.h5 --gallery gallery.h5 --cohort @audio",
    "pack calibrated.h5 --cohort @audio -o out/system.h5",
]

# Corpora with specific layouts, which tests/corpora, tests/recipes and tests/recognition
# build, and output directories.
PARAMETERS_TESTED_ELSEWHERE = {
    "job": {"exp"},
    "recipe": {"copy"},
    "download": {"source"},
    "pack": {"multi_condition"},
    "train-calibration": {"data", "system"},
    "prepare voxceleb": {"corpus", "lists", "background"},
    "prepare librispeech": {"corpus"},
    "prepare librispeech-phones": {"corpus"},
    "prepare nist": {"corpus", "table", "background", "key"},
}

DATA_DIRECTORIES = ("enrol", "test", "cohort", "corpus", "kaldi")
LIST_SUFFIXES = (
    ".scores",
    ".key",
    ".trials",
    ".map",
    ".labels",
    ".ctm",
    "labels",
    *DATA_DIRECTORIES,
)


def get_input_names(command_line):
    """Return the arguments of `command_line` that have the @ marker, without it."""
    return [argument[1:] for argument in command_line.split() if argument.startswith("@")]


def strip_markers(command_line):
    return command_line.replace("@", "")


def format_case_id(command_line):
    return strip_markers(command_line)[:70]


def parametrize_inputs(*suffixes, commands=("",), excluded_commands=()):
    """Return a decorator with one case for each @ argument that ends in one of `suffixes`.

    A case has `template`, the command line with `{}` for that argument, and `input_name`, the
    argument. `commands` and `excluded_commands` are prefixes that filter `COMMAND_LINES`.
    """
    cases = []
    for command_line in COMMAND_LINES:
        if not command_line.startswith(commands) or command_line.startswith(excluded_commands):
            continue
        argv = command_line.split()
        for index, argument in enumerate(argv):
            if argument.startswith("@") and argument.endswith(suffixes):
                template = strip_markers(" ".join([*argv[:index], "{}", *argv[index + 1 :]]))
                case_id = f"{format_case_id(command_line)} [{index}]"
                cases.append(pytest.param(template, argument[1:], id=case_id))
    return pytest.mark.parametrize(("template", "input_name"), cases)


def list_files(name):
    """Return the sorted files under `name` if it is a directory, otherwise only that path."""
    path = Path(name)
    return sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]


def assert_rejected(command_line, *expected_fragments):
    """Assert that `command_line` fails with at most two lines of error, and return that error."""
    message = run_rejected(command_line)
    assert len(message.splitlines()) <= 2, message
    for fragment in expected_fragments:
        assert fragment in message, message
    return message
