import shutil
from pathlib import Path

import pytest
from harness import (
    ROOT,
    generate_sessions,
    read_rows,
    read_tsv,
    run_command,
    run_preloaded,
    write_file,
)
from shorten import encode_shorten_sphere

PREPARE_COMMAND = ["prepare king --corpus king --exp e --table", ROOT / "conf/king.toml"]
PATTERN = "wb/w{session}_{speaker}.wav"


def write_king_corpus(directory):
    for speaker in range(1, 7):
        for session, samples in zip(
            [1, 2, 10], generate_sessions(speaker, [8, 26, 9]), strict=True
        ):
            write_file(
                directory / f"WB/W{session}_{speaker}.WAV",
                encode_shorten_sphere(samples, version=1),
            )
            write_file(directory / f"NB/W{session}_{speaker}.WAV", "the other channel")


@pytest.fixture(scope="session")
def king_corpus(shared_builder):
    return shared_builder(write_king_corpus)


@pytest.fixture(autouse=True)
def copied_corpus(scratch_directory, king_corpus):
    shutil.copytree(king_corpus, "king")


def test_recipe_writes_speaker_sets_and_identification_results():
    write_file("c.toml", "identify = { components = 4, secondary_components = 2 }")
    script = '"$1" --corpus king --pattern "$2" --opd-conf c.toml --speakers 2,4,6'
    process = run_preloaded(script, ROOT / "recipes/king/run.sh", PATTERN)
    assert ["speakers", "6", "51"] in map(str.split, process.stdout.splitlines())
    assert read_rows("exp/king/maps/identify_a") == [[speaker, f"{speaker}-1"] for speaker in "246"]
    assert read_rows("exp/king/maps/identify_b") == [[speaker, f"{speaker}-1"] for speaker in "135"]
    assert ["2-10@4+4", "2-10", "4.0", "8.0"] in read_rows("exp/king/data/identify_test/segments")
    results = read_tsv("exp/king/identification.tsv")
    assert [row["tests"] for row in results] == ["6"] * 8
    assert sum(float(row["accuracy"]) for row in results if row["scoring"] == "baseline") > 1
    assert results[0]["accuracy"] in Path("exp/king/report.html").read_text()


def test_kaldi_directory_gives_the_same_speaker_sets():
    run_command(*PREPARE_COMMAND, "--pattern", PATTERN)
    expected = read_rows("e/trials/identify_b")
    paths_by_id = {
        "-".join(path.stem[1:].split("_")[::-1]): path for path in Path("king/WB").iterdir()
    }
    write_file(
        "king/wav.scp",
        "".join(f"{recording_id} {path}\n" for recording_id, path in paths_by_id.items()),
    )
    write_file(
        "king/utt2spk",
        "".join(f"{recording_id} {recording_id[0]}\n" for recording_id in paths_by_id),
    )
    run_command(*PREPARE_COMMAND)
    assert read_rows("e/trials/identify_b") == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], "Give a --pattern"),
        (["--pattern", "x/{speaker}{session}"], "no file matches"),
        (["--pattern", "w{session}_{speaker}.wav"], "match only one channel"),
        (["--pattern", "w{n}_{speaker}.wav"], "has {n}, but its fields are"),
        (["--pattern", PATTERN, "--speakers", "1,9"], "has no speaker '9'"),
    ],
)
def test_invalid_pattern_or_speaker_is_rejected(options, expected):
    assert expected in run_command(*PREPARE_COMMAND, *options, status=1).stderr
    assert not Path("e").exists()
