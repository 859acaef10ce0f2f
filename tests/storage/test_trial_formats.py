"""Trial lists, keys and scores in the formats of other toolkits."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from harness import load_scores, run_command, run_rejected, write_file

from speakerfuse.trials import Trials

SCORES = "b/1.wav x 1.5\nb/1.wav é -2\n007 x 0.25\n007 z 3e-7\n"
KEY = "b/1.wav x target\nb/1.wav é nontarget\n007 x nontarget\n007 z target\n"
FILE_FORMATS = ["text", "hdf5", "voxceleb", "nist-tsv", "bosaris", "sidekit"]


@pytest.fixture(autouse=True)
def list_files(scratch_directory):
    write_file("scores", SCORES)
    write_file("key", KEY)


def run_det(scores, key, **options):
    return json.loads(run_command(f"det {scores} --key {key} --json --name x", **options).stdout)


@pytest.mark.parametrize("file_format", FILE_FORMATS)
def test_every_format_is_detected_automatically(file_format):
    for list_type in ("scores", "key"):
        run_command(f"convert {list_type} --format {file_format} -o {list_type}.out")
        lines = run_command(f"convert {list_type}.out").stdout.splitlines()
        assert sorted(lines) == sorted(Path(list_type).read_text().splitlines())
        assert f"valid {list_type}" in run_command(f"validate {list_type}.out").stdout
    key_bytes = Path("key.out").read_bytes()
    assert (
        run_det("scores.out", "key.out")
        == run_det("scores.out", "-", stdin=key_bytes)
        == run_det("scores", "key")
    )
    assert len(run_command("fuse scores.out --trials key.out").stdout.splitlines()) == 4
    for arguments in ("scores.out --key scores.out", "key.out --key key") * (
        file_format != "voxceleb"
    ):
        assert "Error: " in run_rejected(f"det {arguments}")


def test_text_formats_match_voxceleb_and_nist_conventions():
    assert run_command("convert key --format voxceleb").stdout.startswith(
        "1 b/1.wav x\n0 b/1.wav é\n"
    )
    assert run_command("convert scores --format voxceleb").stdout.startswith("1.5 b/1.wav x\n")
    assert run_command("convert key --format nist-tsv").stdout.startswith(
        "modelid\tsegmentid\ttargettype\n"
    )
    write_file(
        "scored_key",
        "modelid\tsegment\tside\tLLR\ttargettype\na\tb\ta\t2\ttarget\na\tc\ta\t1\tnontarget\n",
    )
    assert run_det("scored_key", "scored_key")[0]["eer"] == 0


def test_real_bosaris_key_round_trips(real_data_directory):
    original_path = real_data_directory / "scores/bosaris/core-core_det5_key.h5"
    (summary,) = json.loads(run_command("info --json", original_path).stdout)
    assert (summary["targets"], summary["trials"]) == (708, 708 + 29_665)
    run_command("convert", original_path, "-o", "key.txt")
    run_command("convert key.txt --format bosaris -o copy.h5")
    with h5py.File(original_path) as expected, h5py.File("copy.h5") as actual:
        rows, columns = (np.argsort(expected[f"ID/{axis}_ids"][()]) for axis in ("row", "column"))
        for dataset, order in {
            "ID/row_ids": rows,
            "ID/column_ids": columns,
            "file_format": (),
        }.items():
            np.testing.assert_array_equal(actual[dataset], expected[dataset][()][order])
        mask = expected["trial_mask"][()][rows][:, columns]
        np.testing.assert_array_equal(actual["trial_mask"][()], mask, strict=True)


def write_sidekit_scores(**overrides):
    with h5py.File("s.h5", "w") as file:
        datasets = {"modelset": np.array(["a", "b"], "S"), "segset": np.array(["x", "y", "z"], "S")}
        datasets |= {"scores": [[1, 2, np.nan], [4, 5, 6]], "score_mask": [[1, 1, 0], [0, 0, 1]]}
        file.update(datasets | overrides)


def test_sidekit_matrices_are_read_in_either_orientation():
    expected = {("a", "x"): 1, ("a", "y"): 2, ("b", "z"): 6}
    write_sidekit_scores()
    assert load_scores("s.h5") == expected
    write_sidekit_scores(scores=[[1, 4], [2, 5], [3, 6]], score_mask=[[1, 0], [1, 0], [0, 1]])
    assert load_scores("s.h5") == expected


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"score_mask": np.ones((2, 3))}, "the score of 'a z' is not a finite number"),
        (
            {"score_mask": np.ones((2, 2))},
            "score_mask has the shape (2, 2), but the ids give (2, 3)",
        ),
        ({"modelset": np.array(["a", "a"], "S")}, "'a' in modelset is repeated"),
        ({"modelset": [1, 2]}, "not a valid BOSARIS or SIDEKIT file"),
        (
            {"score_mask": h5py.ExternalLink("other.h5", "mask")},
            "its score_mask is stored in another file",
        ),
    ],
)
def test_invalid_sidekit_matrices_are_rejected(overrides, expected):
    write_sidekit_scores(**overrides)
    assert f"s.h5: {expected}" in run_rejected("convert s.h5")


def test_only_ambiguous_lists_require_an_option():
    write_file("numbers", "1001 2002 0.5\n1001 2003 3\n")
    assert load_scores("numbers") == {("1001", "2002"): 0.5, ("1001", "2003"): 3}
    write_file("numbers", "0.5 1001 2002\n3 1001 2003\n")
    assert "either its first or its last column" in run_rejected("fuse numbers")
    assert run_command("convert numbers --value first").stdout == "1001 2002 0.5\n1001 2003 3\n"
    write_file("vox", "1 1001 2002\n0 1001 2003\n")
    write_file("numbers", "score model segment\n0.5 1001 2002\n3 1001 2003\n")
    assert run_det("numbers", "vox")[0]["targets"] == 1
    write_file("index", "1001 x A\n1002 x A\n")
    assert "has 'A' last, which is not a score" in run_rejected("fuse index")
    assert "its first column could be labels" in run_rejected("convert vox")
    write_file("with_header", "modelid segmentid duration cosine\na b 30 0.5\n")
    assert "could be in any of duration, cosine" in run_rejected("fuse with_header")
    write_file("binary", "a x 1\na y 0\n")
    assert "could be labels or scores" in run_rejected("convert binary -o b.h5")
    for list_type in ("key", "scores"):
        run_command(f"convert binary --kind {list_type} -o b.h5")
        assert f"kind: {list_type}" in run_command("info b.h5").stdout


@pytest.mark.parametrize("n_ids", [8, 200])  # dense and sparse lists are joined differently
def test_find_rows_matches_dictionary_lookup_and_duplicates_are_detected(n_ids):
    rng = np.random.default_rng(0)

    def generate_trials(min_id):
        ids = [str(numeric_id) for numeric_id in rng.permutation(n_ids) + min_id]
        pair_indexes = rng.permutation(8 * n_ids)[:50]
        return Trials(ids, ids[::-1], *np.divmod(pair_indexes, n_ids))

    trials = generate_trials(0)
    requested_trials = Trials.concatenate_lists(
        [generate_trials(3), trials.select_rows(rng.permutation(50)[:20])]
    )
    row_by_pair = {pair: row for row, pair in enumerate(trials.format_pairs(np.arange(50)))}
    expected_rows = [
        row_by_pair.get(pair, -1) for pair in requested_trials.format_pairs(np.arange(70))
    ]
    assert trials.find_rows(requested_trials).tolist() == expected_rows
    assert trials.find_duplicate_rows() is None
    trials_with_duplicate = Trials.concatenate_lists([trials, trials.select_rows(np.array([7]))])
    assert trials_with_duplicate.find_duplicate_rows() == (7, 50)
