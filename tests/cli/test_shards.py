import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from harness import (
    load_scores,
    read_datasets,
    read_features,
    run_command,
    run_rejected,
    write_audio,
    write_file,
)

pytestmark = pytest.mark.usefixtures("linked_experiment")


def run_and_merge_shards(command, n_shards, output_path="merged.h5"):
    """Run each shard of `command`, merge the outputs in reverse order, and return their paths."""
    shard_paths = [f"shard{k}.h5" for k in range(1, n_shards + 1)]
    for k, shard_path in enumerate(shard_paths, 1):
        run_command(f"{command} --shard {k}/{n_shards} -o {shard_path}")
    run_command(f"merge -o {output_path}", *reversed(shard_paths))
    return shard_paths


def read_attributes(path):
    with h5py.File(path) as file:
        return dict(file.attrs)


def assert_archives_equal(actual_path, expected_path):
    np.testing.assert_equal(read_attributes(actual_path), read_attributes(expected_path))
    np.testing.assert_equal(read_datasets(actual_path), read_datasets(expected_path))


@pytest.mark.parametrize("n_shards", [1, 3, 20])  # 20 exceeds the number of recordings
@pytest.mark.parametrize(
    "command",
    ["extract data/enrol", "adapt ubm.h5 enrol.h5 --pool maps/2s", "adapt hmm.h5 enrol.h5"],
)
def test_merged_shards_equal_unsharded_archive(command, n_shards):
    run_command(f"{command} -o unsharded.h5")
    run_and_merge_shards(command, n_shards)
    assert_archives_equal("merged.h5", "unsharded.h5")


def test_merged_opd_shards_equal_unsharded_archive():
    write_file("opd.toml", "[verify]\ncomponents = 4\nclose = 1\nfar = 1")
    command = "train-opd enrol.h5 --task verify --background background.h5 --conf opd.toml"
    run_command(f"{command} -o unsharded.h5")
    run_and_merge_shards(command, 2)
    assert_archives_equal("merged.h5", "unsharded.h5")


@pytest.mark.parametrize("n_shards", [2, 40])
@pytest.mark.parametrize("arguments", ["background.h5 --impostors", "test_3.h5 --trials reordered"])
def test_merged_scores_preserve_values_and_trial_order(arguments, n_shards):
    lines = Path("trials/1s_3").read_text().splitlines(keepends=True)
    # Sorting by reversed segment id interleaves the sexes.
    write_file("reordered", "".join(sorted(lines, key=lambda line: line.split()[1][::-1])))
    run_command(f"score known.h5 {arguments} -o unsharded.h5")
    shard_paths = run_and_merge_shards(f"score known.h5 {arguments}", n_shards)
    expected_scores = load_scores("unsharded.h5")
    assert list(load_scores("merged.h5").items()) == list(expected_scores.items())
    assert read_attributes("merged.h5") == read_attributes("unsharded.h5")
    assert 0 < len(read_datasets(shard_paths[-1])["scores"]) < len(expected_scores)


@pytest.mark.parametrize(
    "command",
    [
        "train-ubm background.h5 enrol.h5 --components 8",
        "train-hmm cohort.h5 --classes 6",
        "train-hmm cohort.h5 --classes 10 --labels audio/phones.ctm",
    ],
)
def test_sharded_iterations_match_unsharded_training(command):
    run_command(f"{command} --iterations 2 -o unsharded.h5")
    run_command(f"{command} --iterations 0 -o iteration0.h5")
    run_and_merge_shards(f"{command} --init iteration0.h5", 3, "iteration1.h5")
    run_and_merge_shards(f"{command} --init iteration1.h5", 9, "iteration2.h5")
    assert read_attributes("iteration2.h5")["kind"] == read_attributes("unsharded.h5")["kind"]
    datasets, expected_datasets = read_datasets("iteration2.h5"), read_datasets("unsharded.h5")
    assert datasets.keys() == expected_datasets.keys()
    for name, expected_values in expected_datasets.items():
        if name.startswith("world/"):
            np.testing.assert_allclose(datasets[name], expected_values, rtol=1e-5, atol=1e-6)
        else:
            np.testing.assert_array_equal(datasets[name], expected_values)
    previous_means = read_datasets("iteration1.h5")["world/means"]
    assert not np.allclose(previous_means, datasets["world/means"], atol=1e-3)
    assert "iterations: 2" in run_command("info iteration2.h5").stdout


def test_merge_rejects_missing_duplicate_and_mismatched_shards():
    run_and_merge_shards("extract data/enrol", 3)
    assert "is missing 1 shard ('2/3')" in run_rejected("merge shard1.h5 shard3.h5 -o out.h5")
    shutil.copy("shard1.h5", "duplicate.h5")
    message = run_rejected("merge shard1.h5 duplicate.h5 shard2.h5 shard3.h5 -o out.h5")
    assert "both shard 1/3" in message
    run_command("extract data/cohort --shard 2/3 -o shard2.h5")
    assert "not shards of one run" in run_rejected("merge shard1.h5 shard2.h5 shard3.h5 -o out.h5")


@pytest.mark.parametrize("shard", ["1/2", "1/100"])  # shard 1/100 is empty
def test_unmerged_shard_is_rejected_as_input(shard):
    run_command(f"extract data/enrol --shard {shard} -o features.h5")
    run_command(f"score known.h5 cohort.h5 --shard {shard} -o scores.h5")
    for command in ("adapt ubm.h5 features.h5 -o out.h5", "znorm scores.h5 --cohort scores.h5"):
        assert f"is only shard {shard}" in run_rejected(command)
    assert run_command("info features.h5 scores.h5").stdout.count(f"shard: {shard}") == 2


def test_skip_bad_accepts_shard_with_only_invalid_audio():
    write_file("corpus/a.wav", "")
    write_audio("corpus/b.wav")
    assert "a.wav: empty" in run_rejected("extract corpus --shard 1/2 -o out.h5")
    run_and_merge_shards("extract corpus --skip-bad", 2)
    assert list(read_features("merged.h5")) == ["b"]


def test_unsharded_archives_are_merged_only_if_compatible():
    run_command("merge enrol.h5 test_3.h5 -o features.h5")
    np.testing.assert_equal(
        read_features("features.h5"), read_features("enrol.h5") | read_features("test_3.h5")
    )
    assert "both contain" in run_rejected("merge background.h5 cohort.h5 -o out.h5")
    run_command("merge known.h5 unknown.h5 -o models.h5")
    for stem in ("models", "known", "unknown"):
        run_command(f"score {stem}.h5 cohort.h5 -o {stem}.txt")
    run_command("merge known.txt unknown.txt -o merged.txt")
    assert load_scores("merged.txt") == pytest.approx(load_scores("models.txt"), abs=1e-6)
    assert "both score" in run_rejected("merge known.txt models.txt")
    run_command("adapt hmm.h5 test_3.h5 -o hmm_models.h5")
    assert "differ in their" in run_rejected("merge known.h5 hmm_models.h5 -o out.h5")
    assert "cannot be merged" in run_rejected("merge ubm.h5 -o out.h5")
    assert not Path("out.h5").exists()


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("extract data/enrol --shard 0/2 -o out.h5", "K from 1 to N"),
        ("extract data/enrol --shard 3/2 -o out.h5", "K from 1 to N"),
        ("extract data/enrol --shard 2 -o out.h5", "expected K/N"),
        ("score known.h5 test_3.h5 --shard 1/2", "needs -o FILE.h5"),
        ("train-ubm background.h5 --shard 1/2 -o out.h5", "--iterations 0"),
        ("train-hmm background.h5 --init hmm.h5 --classes 5 -o out.h5", "omit --classes"),
    ],
)
def test_usage_error_exits_with_status_2(command, expected_message):
    assert expected_message in run_rejected(command, status=2)
