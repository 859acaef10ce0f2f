"""The NIST recipes, on synthetic discs whose durations are scaled from 60 s to 6 s."""

import json
import shutil
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from harness import (
    ROOT,
    SMALL_MODEL_SETTINGS,
    generate_sessions,
    load_scores,
    read_rows,
    read_tsv,
    run_command,
    run_preloaded,
    write_audio,
    write_file,
)

from benchmarks.nist_stand_in import PARTS_97, PARTS_98, Caller, write_discs

NIST_TABLE = ROOT / "conf/nist.toml"
SETTINGS = """
ubm = { components = 16, iterations = 2 }
hmm = { classes = 6, iterations = 1 }
verify = { components = 4, secondary_components = 2, close = 1, far = 1 }
"""
# For each release: the disc name prefix, the first caller's id, and the relative path of the key.
RELEASES = {
    "96": ("sid96e1", 100, "SID96E1.KEY"),
    "96d": ("sid96d1", 106, "sid96d1.key"),  # shares callers with the 1996 evaluation data
    "97": ("sid97e1", 200, "doc/mal97_release_v4.2"),
    "98": ("sid98e1", 300, "key"),
}


def write_nist_corpus(directory):
    corpus_root = directory / "my $discs"
    for release, (disc_prefix, first_caller_id, key_name) in RELEASES.items():
        callers = [
            Caller(
                str(caller_id),
                "mf"[caller_id % 2],
                generate_sessions(caller_id, [15, 12, 6, 6]),
                is_target,
            )
            for caller_id, is_target in enumerate([True] * 6 + [False] * 4, first_caller_id)
        ]
        training_parts = PARTS_98 if release == "98" else PARTS_97
        key_lines = write_discs(
            corpus_root / release / disc_prefix,
            callers,
            training_parts,
            6,
            has_index=release[:2] != "96",
        )
        write_file(corpus_root / release / key_name, "".join(key_lines))


@pytest.fixture(scope="session")
def discs(shared_builder):
    """A read-only corpus with six target and four non-target speakers per release."""
    return shared_builder(write_nist_corpus) / "my $discs"


@pytest.fixture
def writable_discs(discs):
    """A copy of `discs` that a test may modify."""
    return Path(shutil.copytree(discs, "discs"))


def run_recipe(year, *options, status=0):
    write_file("c.toml", SETTINGS)
    script = '"$1" --exp e --conf c.toml --opd-conf c.toml --alpha 0.8 "${@:2}"'
    recipe = ROOT / f"recipes/nist{year}/run.sh"
    return run_preloaded(script, recipe, *options, status=status, blank_plots=True)


def run_prepare(release, *options, table=NIST_TABLE, status=0):
    command = f"prepare nist {release} --exp e --corpus discs --table"
    return run_command(command, table, *options, status=status)


def run_rejected_prepare(release, *options, table=NIST_TABLE):
    """Return the error message. `run_rejected` does not apply: counts are printed to stdout."""
    return run_prepare(release, *options, table=table, status=1).stderr


def read_speakers(data_set):
    return {speaker for _, speaker in read_rows(f"e/data/{data_set}/utt2spk")}


@pytest.mark.long
def test_nist98_writes_results_subsets_and_submission_files(discs):
    process = run_recipe(98, "--corpus", discs, "--key", discs / "98/key")
    assert ["male", "targets", "3", "250"] in map(str.split, process.stdout.splitlines())
    results = read_tsv("e/results.tsv")
    assert Counter(row["system"] for row in results) == {
        "gmm": 42,
        "hmm": 42,
        "opd": 27,
        "gmm+hmm": 15,
    }
    assert {row["train"] for row in results if row["scoring"] == "multilateral"} == {"2s", "2f"}
    assert np.mean([float(row["eer"]) for row in results if row["test"] == "30"]) < 0.35
    assert "not those published" in results[0]["note"]
    assert ["300", "300-s1a+300-s1b+300-s1r", "300-s2a+300-s2r"] in read_rows("e/gmm/sessions/2f")

    key_rows_by_test = {(row[0], row[1]): row for row in read_rows(discs / "98/key")}
    trials = read_rows("e/trials/2s_10")
    assert len(trials) == 3 * sum(duration == "10" for _, duration in key_rows_by_test)
    for model, test, label in trials:
        assert (key_rows_by_test[test, "10"][4] == model) == (label == "target")
    subsets = {
        "female": [trial for trial in trials if int(trial[0]) % 2],
        "same-line": [
            (model, test, label)
            for model, test, label in trials
            if key_rows_by_test[test, "10"][9] == "1h:" or label == "nontarget"
        ],
    }
    results_by_subset = {
        row["subset"]: row
        for row in read_tsv("e/results_by_subset.tsv")
        if list(row.values())[:4] == ["gmm", "bilateral", "2s", "10"]
    }
    assert results_by_subset.keys() == {"female", "male", "same-line", "different-line"}
    for subset, subset_trials in subsets.items():
        write_file("key", "\n".join(map(" ".join, subset_trials)))
        (metrics,) = json.loads(
            run_command("det e/scores/gmm/bilateral_2s_10.h5 --key key --json").stdout
        )
        assert float(results_by_subset[subset]["cllr"]) == pytest.approx(metrics["cllr"], abs=1e-6)

    (threshold,) = [
        float(row[2])
        for row in read_rows(ROOT / "conf/nist_decisions")
        if row[:2] == ["gmm", "snorm"]
    ]
    lines = read_rows("e/nist/gmm/snorm_2f_30.txt")
    assert [[*line[:6], float(line[6])] for line in lines] == [
        ["MF"[int(model) % 2], "2F", model, "30", test, "FT"[score >= threshold], score]
        for (model, test), score in load_scores("e/scores/gmm/snorm_2f_30.h5").items()
    ]
    assert {line[5] for line in lines} == {"T", "F"}
    assert len(list(Path("e/nist").glob("*/*.txt"))) == len(results)


@pytest.mark.long
def test_nist97_trains_on_phone_labels_and_scores_without_a_key(writable_discs):
    (writable_discs / "97/doc/mal97_release_v4.2").rename("key")
    for file_index, samples in enumerate(generate_sessions(1, [4, 4])):
        write_audio(f"timit/DR1/SA{file_index}.WAV", samples, format="NIST")
        write_file(f"timit/DR1/SA{file_index}.PHN", "0 32000 aa\n32000 64000 iy\n")
    options = [
        "--corpus",
        writable_discs / "97",
        "--background",
        writable_discs / "96",
        "--tests",
        "30",
    ]
    options += ["--systems", "hmm", "--trains", "2h"]
    process = run_recipe(97, *options, "--labels", "timit")
    assert "There is no key" in process.stdout
    assert "units: aa iy" in run_command("info e/hmm/world.h5").stdout
    assert read_tsv("e/results.tsv") == []
    lines = read_rows("e/nist/hmm/multilateral_2h_30.txt")
    assert [[line[2], line[4]] for line in lines] == read_rows("e/trials/2h_30")

    run_recipe(97, *options, "--labels", "timit", "--key", "key")
    assert len(read_tsv("e/results.tsv")) == 5
    assert read_rows("e/nist/hmm/multilateral_2h_30.txt") == lines


@pytest.mark.long
def test_nist96_excludes_evaluation_speakers_and_scores_all_same_sex_pairs(discs):
    process = run_recipe(96, "--corpus", discs, "--tests", "10", "--systems", "gmm")
    assert (
        "background: 6 speakers of nist96_dev, and 4 excluded as evaluation speakers"
        in process.stdout
    )
    caller_ids = {speaker.partition("-")[2] for speaker in read_speakers("background")}
    assert not caller_ids & set(map(str, range(110)))
    assert {row["train"] for row in read_tsv("e/results.tsv")} == {"1s", "1h", "2h"}
    sexes = dict(read_rows("e/data/test_10/spk2gender"))
    assert {(model, test) for model, test, _ in read_rows("e/trials/1h_10")} == {
        (str(model), test)
        for model, test in product(range(100, 106), sexes)
        if sexes[test] == "mf"[model % 2]
    }


def test_opd_paper_option_evaluates_the_development_data(writable_discs):
    for path in (writable_discs / "96").rglob(
        "*.KEY"
    ):  # otherwise every impostor is an evaluation speaker
        write_file(path, path.read_text().replace(" - 10", " - 50"))
    for path in (writable_discs / "96").glob("*/TRAIN/*/*.WAV"):
        path.rename(path.with_name(f"5{path.name[1:]}"))
    run_recipe(96, "--corpus", writable_discs, "--opd-paper")
    assert [list(row.values())[:4] for row in read_tsv("e/results.tsv")] == [
        ["opd", scoring, "1s", "3"] for scoring in ("baseline", "opd", "fused")
    ]
    assert read_speakers("enrol") == set(map(str, range(106, 112)))
    assert read_speakers("background") == {f"nist96-{caller_id}" for caller_id in range(506, 510)}


@pytest.mark.long
def test_recipe_runs_on_kaldi_data_directories(exp):
    for data_set in ("background", "enrol", "test_3"):
        shutil.copytree(exp / "data" / data_set, f"kaldi/{data_set}")
    # Add the enrolment speakers to the background set, from which `prepare` must exclude them.
    for list_name in ("wav.scp", "segments", "utt2spk", "utt2session", "spk2gender"):
        with Path(f"kaldi/background/{list_name}").open("a") as stream:
            stream.write(Path(f"kaldi/enrol/{list_name}").read_text())
    tests = [
        row for row in read_rows("kaldi/test_3/utt2spk") if row[0].endswith(("02-3s", "03-3s"))
    ]
    pairs = product(sorted({speaker for _, speaker in tests}), tests)
    key_lines = [f"{model} {test} {int(model == speaker)}\n" for model, (test, speaker) in pairs]
    write_file("kaldi/test_3/trials", "".join(key_lines))
    write_file("streams/small.toml", SMALL_MODEL_SETTINGS)
    process = run_recipe(98, "--data", "kaldi", "--systems", "gmm,best", "--best-conf", "streams")
    assert "best is not calibrated for train all, test 3 s" in process.stderr
    assert len(read_rows("e/nist/best/asnorm_all_3.txt")) == len(read_rows("e/trials/all_3"))
    assert "excluded 6 speakers of the trials" in process.stderr
    assert not read_speakers("cohort") & read_speakers("enrol")
    assert {(row["train"], row["targets"]) for row in read_tsv("e/results.tsv")} == {("all", "36")}
    assert "all_3 are within a session" in process.stdout
    write_file("kaldi/test_3/trials", "no_model no_test\n")
    assert "names 1 model ('no_model')" in run_recipe(98, "--data", "kaldi", status=1).stderr


def test_missing_audio_and_key_lines_are_reported_and_excluded(writable_discs):
    (writable_discs / "98/SID98E1M/TRAIN/S2A/300.WAV").unlink()
    (writable_discs / "98/SID98E1M/TRAIN/S2R/302.WAV").unlink()
    shutil.rmtree(writable_discs / "98/SID98E1F/TEST/3")
    shutil.rmtree(writable_discs / "98/SID98E1M/TEST/3")
    deleted_path = min((writable_discs / "98/SID98E1F/TEST/10").glob("*.WAV"))
    deleted_path.unlink()
    lines = (writable_discs / "98/key").read_text().splitlines(keepends=True)
    write_file("key", "".join(lines[3:]))
    message = run_prepare("nist98", "--key", "key").stderr
    for expected in (
        "part s2a, and the models that depend on it (1: '300')",
        "(2: 'female, 3 s', 'male, 3 s')",
    ):
        assert expected in message
    assert f"tests in the index (1: '{deleted_path.stem.lower()}')" in message
    unlabelled_test = lines[0].split()[0]
    assert f"excluded from the metrics (1: '{unlabelled_test}')" in Path("e/notes").read_text()
    assert [row[0] for row in read_rows("e/maps/2f")] == list(map(str, range(301, 306)))
    assert len(read_rows("e/index/1s_30")) == len(read_rows("e/trials/1s_30")) + 3


def test_per_trial_key_replaces_a_missing_index(writable_discs):
    run_prepare("nist98", "--key", writable_discs / "98/key")
    expected = Path("e/trials/1s_30").read_text()
    write_file("key", expected.upper().replace(" ", ","))
    for path in writable_discs.glob("98/**/*.NDX"):
        path.unlink()
    assert "has no index" in run_rejected_prepare("nist98")
    run_prepare("nist98", "--key", "key")
    assert Path("e/trials/1s_30").read_text() == expected
    assert not Path("e/trials/1s_30.same-line").exists()


def test_unrecognised_line_codes_produce_no_line_subsets(writable_discs):
    write_file("key", (writable_discs / "98/key").read_text().replace("1h:", "same"))
    assert "same (36)" in run_prepare("nist98", "--key", "key").stdout
    assert not list(Path("e/trials").glob("*line"))
    assert "1s, 2s, 2f are not split by line" in Path("e/notes").read_text()


def test_key_without_male_target_trials_is_rejected(writable_discs):
    rows = read_rows(writable_discs / "98/key")
    edited_rows = [[*row[:4], "M" * (row[7] == "m") + row[4], *row[5:]] for row in rows]
    write_file("key", "\n".join(map(" ".join, edited_rows)))
    assert "non-target trials for male targets" in run_rejected_prepare("nist98", "--key", "key")


def test_skip_bad_excludes_unusable_audio(writable_discs):
    empty_path = min(writable_discs.glob("98/*/TEST/3/*.WAV"))
    for path in (empty_path, writable_discs / "97/SID97E1M/TRAIN/S2/200.WAV"):
        write_file(path, "")
    run_prepare("nist98", "--skip-bad")
    assert f"usable audio in files (1: '{empty_path.name}')" in Path("e/notes").read_text()
    assert empty_path.stem.lower() not in Path("e/trials/1s_3").read_text()
    run_command("validate e/data/test_3 e/data/background")


def test_segment_labelled_xxx_is_never_a_target(writable_discs):
    key_path = writable_discs / "97/doc/mal97_release_v4.2"
    write_file(key_path, key_path.read_text().replace("- 200 - A m tar", "- 200 - A m XXX"))
    run_prepare("nist97")
    targets = {model for model, _, label in read_rows("e/trials/1s_3") if label == "target"}
    assert targets == set(map(str, range(201, 206)))


def test_table_overrides_directory_layout_and_key_columns(writable_discs):
    for disc in writable_discs.glob("98/SID*"):
        (disc / "TRAIN").rename(disc / "Enrol")
    message = run_rejected_prepare("nist98")
    assert "has no training audio of NIST 1998. Searched" in message
    assert "case-insensitively for 'sid98*{sex}/train/" in message
    reordered_rows = [[row[4], *row[:4], *row[5:]] for row in read_rows(writable_discs / "98/key")]
    write_file("key", "\n".join(map(" ".join, reordered_rows)))
    edited_table = NIST_TABLE.read_text() + 'train = ["sid98e1{sex}/enrol/{part}/{speaker}.wav"]\n'
    write_file("t.toml", edited_table)
    assert "Set key_columns" in run_rejected_prepare("nist98", "--key", "key", table="t.toml")
    write_file("t.toml", edited_table + "key_columns = { speaker = 1, segment = 2, duration = 3 }")
    run_prepare("nist98", "--key", "key", table="t.toml")
    assert sum(row[2] == "target" for row in read_rows("e/trials/1s_3")) == 24
    write_file("t.toml", edited_table + "durations = 3")
    message = run_rejected_prepare("x", table="t.toml")
    assert "[nist98]: durations is 3, but must be a list" in message


def test_single_sex_background_is_rejected_before_feature_extraction(writable_discs):
    for disc in writable_discs.glob("9[67]*/SID*F"):
        shutil.rmtree(disc)
    assert "has no female speech" in run_recipe(98, "--corpus", writable_discs, status=1).stderr
    assert not Path("e/features").exists()


def test_mismatched_key_and_missing_background_are_rejected(writable_discs):
    message = run_rejected_prepare("nist98", "--key", writable_discs / "96d/sid96d1.key")
    assert "gives 0 target trials" in message
    for release in ("96", "96d", "97"):
        shutil.rmtree(writable_discs / release)
    assert "no background segments after excluding the evaluation speakers" in run_rejected_prepare(
        "nist98"
    )
