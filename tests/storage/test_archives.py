import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from harness import read_rows, run_command, run_rejected, write_audio, write_file

pytestmark = pytest.mark.usefixtures("linked_experiment")


def open_writable_copy(path):
    shutil.copy(path, "copy.h5")
    return h5py.File("copy.h5", "r+")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("adapt enrol.h5 ubm.h5 -o x.h5", "enrol.h5: expected an archive of kind 'ubm'"),
        ("score ubm.h5 test_3.h5", "(from `speakerfuse adapt`), but its kind is 'ubm'"),
        ("score known.h5 unknown.h5", "kind 'features'"),
        ("convert known.h5", "kind 'scores'"),
        ("train-ubm maps/1s -o x.h5", "maps/1s: not an HDF5 archive"),
        ("train-ubm data/enrol -o x.h5", "Create one with `speakerfuse extract`"),
        ("train-ubm missing.h5 -o x.h5", "missing.h5: No such file"),
    ],
)
def test_wrong_input_type_is_rejected(command, expected):
    assert expected in run_rejected(command)


def test_foreign_and_truncated_archives_are_rejected():
    h5py.File("foreign.h5", "w").close()
    assert "not a complete speakerfuse archive" in run_rejected("info foreign.h5")
    write_file("truncated.h5", Path("enrol.h5").read_bytes()[:100_000])
    assert "truncated.h5: the archive is damaged" in run_rejected(
        "adapt ubm.h5 truncated.h5 -o x.h5"
    )


@pytest.mark.parametrize(
    ("path", "dataset", "value", "command"),
    [
        ("test_3.h5", "frames", np.nan, "score known.h5 copy.h5"),
        ("test_3.h5", "frames", -1e25, "train-ubm copy.h5 --components 4 -o x.h5"),
        ("test_3.h5", "offsets", 5, "score known.h5 copy.h5"),
        ("known.h5", "models", np.inf, "score copy.h5 test_3.h5"),
        ("ubm.h5", "world/variances", 0, "adapt copy.h5 enrol.h5 -o x.h5"),
    ],
)
def test_stage_and_validate_detect_invalid_values(path, dataset, value, command):
    with open_writable_copy(path) as file:
        file[dataset][3] = value
    assert "copy.h5: the archive is damaged" in run_rejected(command)
    assert "copy.h5: the archive is damaged" in run_rejected("validate copy.h5")


@pytest.mark.parametrize(
    ("ubm", "adapt_options", "score_options", "expected"),
    [
        ("other.h5", "", "", "background model: digest"),
        ("ubm.h5", "--relevance 4", "", "adaptation: relevance is 16.0 against 4.0"),
        ("ubm.h5", "", "--top 2", "scoring: top is 5 against 2"),
    ],
)
def test_cohort_from_another_system_is_rejected(ubm, adapt_options, score_options, expected):
    run_command("train-ubm enrol.h5 --init ubm.h5 --iterations 1 -o other.h5")
    run_command(f"adapt {ubm} enrol.h5 --pool maps/1s {adapt_options} -o models.h5")
    run_command(f"score models.h5 cohort.h5 --impostors {score_options} -o impostors.h5")
    run_command("score known.h5 test_3.h5 -o raw.h5")
    assert f"raw.h5 and impostors.h5 differ in their {expected}" in run_rejected(
        "znorm raw.h5 --cohort impostors.h5"
    )


def test_cohort_of_other_models_with_same_ids_is_rejected():
    (model_id, segment), (_, other_segment) = read_rows("maps/1s")[:2]
    write_file(
        "edited_map", Path("maps/1s").read_text().replace(segment, f"{segment} {other_segment}")
    )
    run_command("adapt ubm.h5 enrol.h5 --pool edited_map -o models.h5")
    run_command("score known.h5 cohort.h5 --impostors -o impostors.h5")
    run_command("score models.h5 test_3.h5 -o raw.h5")
    message = run_rejected("znorm raw.h5 --cohort impostors.h5")
    assert f"same id for 1 model ('{model_id}')" in message


def test_tnorm_cohort_of_other_segments_with_same_ids_is_rejected():
    first_id, second_id = (row[0] for row in read_rows("data/test_3/segments")[:2])
    write_file("edited_map", f"{first_id} {first_id} {second_id}\n")
    run_command("score known.h5 test_3.h5 --pool edited_map -o raw.h5")
    run_command("score unknown.h5 test_3.h5 --impostors -o impostors.h5")
    message = run_rejected("znorm raw.h5 --method t --test-cohort impostors.h5")
    assert f"same id for 1 segment ('{first_id}')" in message


def test_normalised_scores_with_raw_cohort_are_rejected():
    run_command("score known.h5 cohort.h5 --impostors -o impostors.h5")
    run_command("score known.h5 test_3.h5 -o raw.h5")
    run_command("znorm raw.h5 --cohort impostors.h5 -o normalised.h5")
    assert "differ in their normalisation" in run_rejected(
        "znorm normalised.h5 --cohort impostors.h5"
    )


def test_fingerprint_depends_on_inputs_and_settings_but_not_jobs():
    def compute_fingerprint(arguments):
        run_command(f"adapt ubm.h5 {arguments} -o models.h5")
        return json.loads(run_command("info models.h5 --json").stdout)[0]["fingerprint"]

    assert compute_fingerprint("enrol.h5 --jobs 1") == compute_fingerprint("enrol.h5 --jobs 2")
    argument_variants = [
        "enrol.h5",
        "cohort.h5",
        "enrol.h5 --relevance 8",
        "enrol.h5 --pool maps/1s",
    ]
    assert len(set(map(compute_fingerprint, argument_variants))) == 4


def test_info_and_validate_detect_every_input_type():
    run_command("score known.h5 test_3.h5 -o scores.h5")
    run_command("convert scores.h5 -o scores.txt")
    write_file("pairs", "a b\n")
    write_file("a.toml", "")
    paths = (
        "data/enrol enrol.h5 ubm.h5 known.h5 scores.h5 scores.txt trials/1s_3 pairs a.toml maps/2s"
    )
    expected_types = "data features ubm models scores scores key trials settings map".split()
    summaries = json.loads(run_command(f"info --json {paths}").stdout)
    assert [summary["kind"] for summary in summaries] == expected_types
    features, models, scores, key = (summaries[index] for index in (1, 3, 4, 6))
    assert (features["segments"], features["speakers"], features["values"]) == (18, 6, 39)
    assert (models["components"], scores["trials"], key["targets"]) == (32, 18 * 72, 144)
    assert "    filters: 19\n" in run_command("info known.h5").stdout
    lines = run_command(f"validate {paths}").stdout.splitlines()
    assert [line.split()[-1] for line in lines] == expected_types


@pytest.mark.parametrize("reference_type", ["link", "raw-file"])
def test_dataset_in_external_file_is_rejected(reference_type):
    with open_writable_copy("ubm.h5") as file:
        weights = file.pop("world/weights")[()]
        if reference_type == "link":
            file["world/weights"] = h5py.ExternalLink("ubm.h5", "world/weights")
        else:
            file.create_dataset("world/weights", data=weights, external="weights.bin")
    message = run_rejected("adapt copy.h5 enrol.h5 -o x.h5")
    assert "world/weights is stored in another file" in message


def test_skip_bad_is_suggested_only_by_commands_that_accept_it():
    write_audio("audio_files/good.wav")
    write_file("audio_files/bad.wav", "not audio")
    assert "--skip-bad" in run_rejected("extract audio_files -o features.h5")
    message = run_rejected("validate audio_files")
    assert "bad.wav: damaged" in message
    assert "--skip-bad" not in message
