import json
from collections import Counter
from pathlib import Path

import pytest
from harness import (
    ROOT,
    load_scores,
    read_rows,
    read_tsv,
    run_command,
    run_preloaded,
    run_shell,
    write_file,
)

DEMO_RECIPE = ROOT / "recipes/demo/run.sh"
# With 16 speakers: the (min, max) EER over each system's scorings, by training condition and test
# duration. The tolerance allows for another processor's rounding, which changes the trained models.
EXPECTED_EER_RANGES = {
    "gmm": {
        "1s_3": (0.149, 0.183),
        "1s_10": (0.085, 0.134),
        "2s_3": (0.111, 0.148),
        "2s_10": (0.039, 0.107),
    },
    "hmm": {
        "1s_3": (0.149, 0.199),
        "1s_10": (0.092, 0.142),
        "2s_3": (0.099, 0.150),
        "2s_10": (0.045, 0.104),
    },
    "gmm+hmm": {
        "1s_3": (0.140, 0.140),
        "1s_10": (0.088, 0.088),
        "2s_3": (0.100, 0.104),
        "2s_10": (0.049, 0.051),
    },
    "opd": {"1s_3": (0.253, 0.285)},
    "best": {
        "1s_3": (0.177, 0.190),
        "1s_10": (0.115, 0.146),
        "2s_3": (0.127, 0.143),
        "2s_10": (0.059, 0.092),
    },
}
EER_TOLERANCE = 0.02


@pytest.mark.long
def test_demo_runs_and_writes_only_under_an_exp_path_with_shell_metacharacters():
    exp = Path("-my $exp; 'é' *")
    process = run_shell('"$1" --exp "$2" --speakers=16 --jobs 2', DEMO_RECIPE, exp)
    assert list(Path().iterdir()) == [exp]
    assert "The speech is synthetic" in process.stdout
    exp = exp.absolute()
    results = read_tsv(exp / "results.tsv")
    assert list(results[0])[:6] == ["system", "scoring", "train", "test", "eer", "min_dcf"]
    assert Counter(row["system"] for row in results) == {
        "gmm": 18,
        "hmm": 18,
        "opd": 3,
        "best": 8,
        "gmm+hmm": 6,
    }
    for row in results:
        condition = f"{row['train']}_{row['test']}"
        score_path = exp / f"scores/{row['system']}/{row['scoring']}_{condition}.h5"
        key_path = exp / "trials" / condition
        expected_trials = [(model, test) for model, test, _ in read_rows(key_path)]
        assert list(load_scores(score_path)) == expected_trials
        (metrics,) = json.loads(run_command("det --json", score_path, "--key", key_path).stdout)
        assert float(row["eer"]) == pytest.approx(metrics["eer"], abs=1e-6)
        min_eer, max_eer = EXPECTED_EER_RANGES[row["system"]][condition]
        assert min_eer - EER_TOLERANCE < metrics["eer"] < max_eer + EER_TOLERANCE, row
        assert f" {100 * float(row['eer']):.2f} " in process.stdout
        assert (exp / f"plots/{row['system']}_{condition}.png").stat().st_size > 10_000

    header, *identification_rows = read_rows(exp / "identification.tsv")
    assert (header[:3], len(identification_rows)) == (["set", "scoring", "accuracy"], 8)
    for speaker_set, scoring, accuracy, *_ in identification_rows:
        score_path = exp / f"identify/{scoring}_{speaker_set}.h5"
        key_path = exp / f"trials/identify_{speaker_set}"
        (metrics,) = json.loads(run_command("rank --json", score_path, "--key", key_path).stdout)
        assert 0.6 < float(accuracy) == pytest.approx(metrics["accuracy"], abs=1e-6)
    alpha = float((exp / "identify/alpha_m").read_text())
    primary, opd, fused = (
        load_scores(exp / f"identify/{scoring}_f.h5") for scoring in ("primary", "opd", "fused")
    )
    assert fused == pytest.approx(
        {trial: alpha * primary[trial] + (1 - alpha) * opd[trial] for trial in primary}
    )

    gmm, hmm, fused = (
        load_scores(exp / "scores" / system / "multilateral_2s_3.h5")
        for system in ("gmm", "hmm", "gmm+hmm")
    )
    assert fused == pytest.approx({trial: gmm[trial] + hmm[trial] for trial in gmm})

    modification_times = {path: path.stat().st_mtime_ns for path in exp.rglob("*.h5")}
    rerun_script = '"$1" --exp "$2" --speakers 16 "${@:3}"'
    assert run_preloaded(rerun_script, DEMO_RECIPE, exp, "--stage", "5").stdout == process.stdout
    assert run_preloaded(rerun_script, DEMO_RECIPE, exp).stdout == process.stdout
    assert modification_times == {path: path.stat().st_mtime_ns for path in exp.rglob("*.h5")}
    script = '"$1" --exp "$2" --stage 5 --opd-conf "$3"'
    process = run_preloaded(script, DEMO_RECIPE, exp, ROOT / "conf/opd.toml", status=1)
    assert "opd/extract_background, of a stage before --stage, must be run" in process.stderr
    calibrate_script = '"$1/recipes/steps/calibrate.sh" "$2" gmm+hmm 1s 3 "${@:3}"'
    run_preloaded(calibrate_script, ROOT, exp)
    cross_validated_llrs = load_scores(exp / "scores/gmm+hmm/calibrated_1s_3.h5")
    run_preloaded(calibrate_script, ROOT, exp, exp / "calibration")
    calibration = json.loads((exp / "calibration/gmm+hmm_1s_3.json").read_text())
    gmm, hmm = (
        load_scores(exp / f"scores/{system}/bilateral_1s_3.h5") for system in ("gmm", "hmm")
    )
    gmm_weight, hmm_weight = calibration["weights"]
    expected_llrs = pytest.approx(
        {
            trial: gmm_weight * gmm[trial] + hmm_weight * hmm[trial] + calibration["offset"]
            for trial in gmm
        }
    )
    assert cross_validated_llrs != expected_llrs
    assert load_scores(exp / "scores/gmm+hmm/calibrated_1s_3.h5") == expected_llrs
    run_preloaded(
        '"$1/recipes/steps/results.sh" "$2" gmm+hmm 1s 3 Title --add-calibrated', ROOT, exp
    )
    assert [row["calibrated"] for row in read_tsv(exp / "results.tsv")] == ["no", "yes"]
    assert (exp / "plots/gmm+hmm_1s_3_tippett.png").exists()

    verify_script = '"$1/recipes/steps/opd_verify.sh" "$2" "$1/conf/$3.toml" 1s 3 "$2/opd/alphas"'
    assert "for other settings" in run_preloaded(verify_script, ROOT, exp, "opd", status=1).stderr
    run_preloaded(verify_script, ROOT, exp, "opd_demo")
    alpha = float((exp / "opd/alphas/1s_3").read_text())
    primary, opd, fused = (
        load_scores(exp / f"scores/opd/{scoring}_1s_3.h5")
        for scoring in ("primary", "opd", "fused")
    )
    assert fused == pytest.approx(
        {trial: alpha * primary[trial] + (1 - alpha) * opd[trial] for trial in primary}
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--exp", "--exp needs a value"),
        ("--exp e --root /", "no option --root"),
        ("--exp e --stage x", "take numbers"),
        ("--exp e --systems gmm,svm", "no system 'svm'"),
        ("--exp e --systems=", "no system ''"),
        ("--slurm 0", "--slurm takes a number"),
        ("--sbatch --mem=1G", "--sbatch requires --slurm"),
    ],
)
def test_invalid_options_are_rejected_before_any_output(options, expected):
    assert expected in run_shell(f'"$1" {options}', DEMO_RECIPE, status=2).stderr
    assert not list(Path().iterdir())


@pytest.mark.parametrize(("stage", "expected"), [(1, "would be overwritten"), (2, "not prepared")])
def test_directory_not_created_by_prepare_is_not_modified(stage, expected):
    paths = ["existing/maps/2s", "existing/conf.toml", "existing/results.tsv"]
    for path in paths:
        write_file(path, "user data")
    process = run_shell(f'"$1" --exp existing --stage {stage}', DEMO_RECIPE, status=1)
    assert expected in process.stderr
    assert [Path(path).read_text() for path in paths] == ["user data"] * 3
