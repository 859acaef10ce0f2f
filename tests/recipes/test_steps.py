import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from harness import (
    ROOT,
    link_files,
    load_scores,
    read_features,
    run_command,
    run_preloaded,
    run_scoring,
    synthesise_speech,
    write_audio,
    write_file,
)

STEPS_DIRECTORY = ROOT / "recipes/steps"


def compute_znorm_scores(models, features, options=""):
    """Score all pairs of the archives `models` and `features`, and apply Z-norm in NumPy."""
    cohort_scores = {}
    for (model, _), score in run_scoring(f"score {models} cohort.h5 --impostors").items():
        cohort_scores.setdefault(model, []).append(score)
    return {
        (model, segment): (score - np.mean(cohort_scores[model])) / np.std(cohort_scores[model])
        for (model, segment), score in run_scoring(f"score {models} {features} {options}").items()
    }


def test_scorings_support_multi_segment_models_and_tests_with_the_same_ids(linked_experiment):
    enrolment_ids, test_ids = list(read_features("enrol.h5")), list(read_features("test_3.h5"))
    enrolment_map = {"ann": enrolment_ids[:2], "bob": enrolment_ids[3:4]}
    test_map = {"ann": test_ids[8:11], "bob": test_ids[20:21]}
    for map_name, groups in (("custom", enrolment_map), ("test_3", test_map)):
        lines = [f"{group_id} {' '.join(segments)}" for group_id, segments in groups.items()]
        write_file(f"e/maps/{map_name}", "\r\n".join(lines))
    write_file("e/trials/custom_3", "ann ann 1\nann bob 0\nbob ann 0\nbob bob 1\n")
    for data_set in ("enrol", "cohort", "test_3"):
        write_file(f"e/features/{data_set}.h5", Path(f"{data_set}.h5").read_bytes())
    Path("e/gmm").mkdir()
    shutil.copy("ubm.h5", "e/gmm/world.h5")
    run_preloaded('"$1" e gmm custom 3', STEPS_DIRECTORY / "all_scorings.sh")

    def check_scores(scoring, expected):
        actual = load_scores(f"e/scores/gmm/{scoring}_custom_3.h5")
        assert actual == pytest.approx(expected, abs=1e-5)

    run_command("adapt ubm.h5 enrol.h5 -o segment_models.h5")
    forward = compute_znorm_scores("segment_models.h5", "test_3.h5")
    reverse = compute_znorm_scores("unknown.h5", "enrol.h5")
    multilateral = {}
    for model, test in product(enrolment_map, test_map):
        segment_pairs = product(enrolment_map[model], test_map[test])
        multilateral[model, test] = np.mean(
            [forward[pair] + reverse[pair[::-1]] for pair in segment_pairs]
        )
    check_scores("multilateral", multilateral)

    run_command("adapt ubm.h5 enrol.h5 --pool e/maps/custom -o pooled_enrol.h5")
    run_command("adapt ubm.h5 test_3.h5 --pool e/maps/test_3 -o pooled_test.h5")
    forward = compute_znorm_scores("pooled_enrol.h5", "test_3.h5", "--pool e/maps/test_3")
    reverse = compute_znorm_scores("pooled_test.h5", "enrol.h5", "--pool e/maps/custom")
    weights_by_scoring = {"train-test": (1, 0), "test-train": (0, 1), "bilateral": (1, 1)}
    for scoring, (forward_weight, reverse_weight) in weights_by_scoring.items():
        expected = {
            trial: forward_weight * forward[trial] + reverse_weight * reverse[trial[::-1]]
            for trial in forward
        }
        check_scores(scoring, expected)

    run_command("adapt ubm.h5 cohort.h5 -o impostors.h5")
    cohort_scores = run_scoring("score impostors.h5 test_3.h5 --pool e/maps/test_3 --impostors")
    raw_scores = run_scoring("score pooled_enrol.h5 test_3.h5 --pool e/maps/test_3")
    snorm = {}
    for (model, test), raw_score in raw_scores.items():
        impostor_scores = [
            score for (_, segment), score in cohort_scores.items() if segment == test
        ]
        tnorm_score = (raw_score - np.mean(impostor_scores)) / np.std(impostor_scores)
        snorm[model, test] = (forward[model, test] + tnorm_score) / 2
    check_scores("snorm", snorm)


def test_extract_step_forwards_options_and_reports_skipped_files():
    write_audio("e/data/enrol/call.wav", np.c_[synthesise_speech(0), synthesise_speech(1)])
    write_file("e/data/enrol/empty.wav", "")
    process = run_preloaded('"$1" e enrol --channel 2 --skip-bad', STEPS_DIRECTORY / "extract.sh")
    assert "skipped e/data/enrol/empty.wav" in process.stderr
    assert list(read_features("e/features/enrol.h5")) == ["call"]


def test_single_recording_scores_of_figure_3_sum_to_the_multilateral_score(exp):
    Path("e").mkdir()
    for directory in ("maps", "trials"):
        Path("e", directory).symlink_to(exp / directory)
    for data_set in ("enrol", "cohort", "test_3"):
        write_file(f"e/features/{data_set}.h5", (exp / f"{data_set}.h5").read_bytes())
    shutil.copy("e/features/cohort.h5", "e/features/background.h5")  # half as long to train on
    write_file("e/conf.toml", "[hmm]\nclasses = 8\niterations = 1")
    script = """
        "$1"/train_hmm.sh e
        "$1"/models.sh e hmm test_3
        "$1"/multilateral.sh e hmm 2s 3
        "$1"/plot_recordings.sh e hmm 2s 3 Title
    """
    run_preloaded(script, STEPS_DIRECTORY)
    assert Path("e/plots/hmm_2s_3_recordings.png").stat().st_size > 10_000
    score_sets = [load_scores(path) for path in sorted(Path("e/hmm/normalised").glob("*_[12].h5"))]
    assert len({tuple(scores.values()) for scores in score_sets}) == 4
    expected = {trial: sum(scores[trial] for scores in score_sets) / 2 for trial in score_sets[0]}
    assert load_scores("e/scores/hmm/multilateral_2s_3.h5") == pytest.approx(expected)

    script = '"$1"/multilateral.sh e hmm 1s 3; "$1"/plot_recordings.sh e hmm 1s 3 Title'
    assert "must have two sessions" in run_preloaded(script, STEPS_DIRECTORY, status=1).stderr


def test_system_added_to_systems_sh_is_accepted_by_every_verification_recipe():
    shutil.copytree(ROOT / "recipes", "recipes")
    link_files([ROOT / "conf"])
    with Path("recipes/steps/systems.sh").open("a") as stream:
        stream.write("all_systems+=(stub)\n")
        stream.write("validate_stub() { exit_with_error 'validate_stub was called' 3; }\n")
    # The king recipe runs only identification.
    recipe_names = {path.parent.name for path in Path("recipes").glob("*/run.sh")} - {"king"}
    assert recipe_names >= {"demo", "folder", "librispeech", "nist96", "nist97", "nist98"}
    for recipe_name in sorted(recipe_names):
        corpus_option = "" if recipe_name == "demo" else "--corpus corpus"
        script = f"recipes/{recipe_name}/run.sh --systems stub {corpus_option}"
        assert run_preloaded(script, status=3).stderr == "Error: validate_stub was called\n"
