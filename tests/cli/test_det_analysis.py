"""Confidence intervals, conditions, thresholds, DET points and score plots."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from harness import read_tsv, run_command, run_rejected, write_file, write_rows
from scipy.stats import norm

from speakerfuse.numerics.evaluation.metrics import DetectionScores
from speakerfuse.reporting.plots.detection import FIGURE_FUNCTIONS
from speakerfuse.settings import Costs
from speakerfuse.stages.evaluate import Evaluation
from speakerfuse.stages.inputs.trial_speakers import infer_trial_speakers
from speakerfuse.storage.trial_lists import read_key

# All 12 models against the 6 sessions of all 12 speakers. Each array has one entry per trial.
TRIAL_INDICES = list(product(range(12), range(12), range(6)))
TRIALS = [(f"m{model}", f"t{speaker}_{session}") for model, speaker, session in TRIAL_INDICES]
MODEL_SPEAKERS, TEST_SPEAKERS, TEST_SESSIONS = np.transpose(TRIAL_INDICES)
IS_TARGET = MODEL_SPEAKERS == TEST_SPEAKERS


def write_trial_columns(path, *columns):
    """Write one line per trial: the model, the segment, then a value from each of `columns`."""
    write_rows(path, ((*trial, *values) for trial, *values in zip(TRIALS, *columns, strict=True)))


@pytest.fixture(autouse=True)
def baseline_scores(scratch_directory):
    """The scores of the file `baseline`. Also writes `improved`, `rescaled` and a TSV `key`."""
    rng = np.random.default_rng(0)
    target_means = rng.normal(2, 1, 12)
    scores = rng.normal(IS_TARGET * target_means[MODEL_SPEAKERS]).round(2)
    write_trial_columns("baseline", scores)
    write_trial_columns("improved", scores + 0.5 * IS_TARGET)
    write_trial_columns("rescaled", 2 * scores + 1)
    key_rows = [("modelid", "segmentid", "side", "targettype", "language", "same_line")]
    for trial, is_target, session in zip(TRIALS, IS_TARGET, TEST_SESSIONS, strict=True):
        target_type = "target" if is_target else "nontarget"
        language = "" if session % 2 else "Mandarin Chinese"
        same_line = "-" if not is_target else "N" if session < 2 else "Y"
        key_rows.append((*trial, "a", target_type, language, same_line))
    write_file("key", "".join("\t".join(row) + "\n" for row in key_rows))
    return scores


def run_det(arguments):
    return json.loads(run_command(f"det {arguments} --key key --json").stdout)


def test_paired_interval_excludes_zero_although_separate_intervals_overlap():
    baseline, improved, rescaled = run_det("baseline improved rescaled --intervals")
    assert baseline["intervals"]["eer"][0] < improved["eer"] < baseline["eer"]
    assert baseline["eer"] < improved["intervals"]["eer"][1]
    eer_difference = improved["differences"]["eer"]
    assert eer_difference["value"] == improved["eer"] - baseline["eer"]
    assert eer_difference["low"] < eer_difference["value"] < eer_difference["high"] < 0
    assert rescaled["differences"]["min_dcf"] == {"value": 0, "low": 0, "high": 0}
    assert run_det("baseline --intervals")[0]["intervals"] == baseline["intervals"]
    table = run_command("det baseline improved --key key --intervals").stdout
    assert f"{eer_difference['low']:+.2%} to {eer_difference['high']:+.2%}" in table


def test_duplicated_trials_do_not_narrow_interval():
    original_width = np.ptp(run_det("baseline --intervals")[0]["intervals"]["eer"])
    for path, n_header_lines in (("baseline", 0), ("key", 1)):
        lines = Path(path).read_text().splitlines(keepends=True)
        duplicated_lines = [
            line.replace("_", f"_{k}_") for k in range(20) for line in lines[n_header_lines:]
        ]
        write_file(path, "".join(lines[:n_header_lines] + duplicated_lines))
    width = np.ptp(run_det("baseline --intervals")[0]["intervals"]["eer"])
    assert width > 0.7 * original_width  # resampling trials would give a ratio of about 0.2


def test_differences_require_identical_trials_and_unlabelled_impostors_log_warning():
    write_file("incomplete", "".join(Path("baseline").read_text().splitlines(keepends=True)[3:]))
    assert "differences" not in run_det("baseline incomplete --intervals --skip-missing")[1]
    lines = Path("key").read_text().splitlines(keepends=True)
    write_file("key", "".join(line for line in lines if not line.startswith(("m1\t", "m2\t"))))
    warning = run_command("det baseline --key key --intervals").stderr
    assert "12 of 72 segments are in no target" in warning
    write_rows(
        "utt2spk",
        ((f"t{speaker}_{session}", speaker) for speaker, session in product(range(12), range(6))),
    )
    assert run_command("det baseline --key key --speakers utt2spk").stderr == ""


def test_speakers_are_inferred_from_target_trials():
    write_file("voxceleb_key", "1 a1 a2\n1 a2 a3\n0 a3 b1\n1 b1 b2\n0 a1 c1\n")
    speaker_indices = infer_trial_speakers(read_key(Path("voxceleb_key")))
    assert speaker_indices.tolist() == [[0, 0, 0, 1, 0], [0, 0, 1, 1, 2]]
    # Model 8 and segment 8 are unrelated.
    write_file("numeric_key", "7 8 target\n8 9 target\n7 9 nontarget\n")
    assert infer_trial_speakers(read_key(Path("numeric_key"))).tolist() == [[0, 1, 0], [0, 1, 1]]
    write_file("scores", "7 8 1\n8 9 2\n7 9 0")
    assert "no intervals" in run_command("det scores --key numeric_key --intervals").stderr


def test_each_condition_is_evaluated_on_its_subset_of_trials(baseline_scores):
    def compute_eer(trial_mask):
        return DetectionScores(
            baseline_scores[trial_mask & IS_TARGET], baseline_scores[trial_mask & ~IS_TARGET]
        ).compute_eer()

    write_rows("sexes", ((f"m{speaker}", "fm"[speaker % 2]) for speaker in range(12)))
    (result,) = run_det("baseline --by Language --by same_line --labels sexes")
    is_mandarin = TEST_SESSIONS % 2 == 0
    assert {name: metrics["eer"] for name, metrics in result["conditions"].items()} == {
        "Language=": compute_eer(~is_mandarin),
        "Language=Mandarin Chinese": compute_eer(is_mandarin),
        "same_line=N (with all non-targets)": compute_eer(~IS_TARGET | (TEST_SESSIONS < 2)),
        "same_line=Y (with all non-targets)": compute_eer(~IS_TARGET | (TEST_SESSIONS >= 2)),
        "f": compute_eer(MODEL_SPEAKERS % 2 == 0),
        "m": compute_eer(MODEL_SPEAKERS % 2 == 1),
    }
    message = run_rejected("det baseline --key key --by sex")
    assert "Its columns are modelid, segmentid, side" in message
    write_trial_columns("headerless_key", IS_TARGET.astype(int), TEST_SESSIONS % 2)
    table = run_command("det baseline --key headerless_key --by 4 --tsv").stdout
    assert table.splitlines()[3].split("\t")[1] == f"{compute_eer(~is_mandarin):.6f}"


@pytest.mark.parametrize("max_false_alarm_rate", [0, 0.05, 1])
def test_thresholds_reproduce_reported_error_rates(baseline_scores, max_false_alarm_rate):
    (result,) = run_det(f"baseline --false-alarm-rate {max_false_alarm_rate} --p-target 0.2")

    def compute_error_rates(threshold):
        """Return (miss rate, false alarm rate) at `threshold`."""
        is_accepted = baseline_scores >= threshold
        return np.mean(~is_accepted[IS_TARGET]), np.mean(is_accepted[~IS_TARGET])

    for criterion in ("min_dcf", "false_alarm_rate"):
        reported_rates = result[f"miss_at_{criterion}"], result[f"false_alarm_at_{criterion}"]
        assert compute_error_rates(result[f"threshold_at_{criterion}"]) == reported_rates
    min_dcf_threshold = result["threshold_at_min_dcf"]
    expected_min_dcf = np.dot(compute_error_rates(min_dcf_threshold), [2.5, 1])
    assert expected_min_dcf == pytest.approx(result["min_dcf"])
    feasible_miss_rates = [
        miss_rate
        for miss_rate, false_alarm_rate in map(compute_error_rates, [*baseline_scores, 99])
        if false_alarm_rate <= max_false_alarm_rate
    ]
    assert result["miss_at_false_alarm_rate"] == min(feasible_miss_rates)
    assert result["false_alarm_at_false_alarm_rate"] <= max_false_alarm_rate
    table = run_command("det baseline --key key --thresholds --p-target 0.2").stdout
    assert f" {min_dcf_threshold} " in table

    run_command("det baseline --key key --points points.tsv")
    points = read_tsv("points.tsv")
    assert len(points) > 50
    for point in points:
        reported_rates = float(point["miss"]), float(point["false_alarm"])
        assert compute_error_rates(float(point["threshold"])) == reported_rates


def test_plots_of_calibrated_gaussian_llrs_match_analytic_values():
    centred_llrs = 2 * norm.ppf((np.arange(20_000) + 0.5) / 20_000)
    detection_scores = DetectionScores(centred_llrs + 2, centred_llrs - 2)
    metrics = detection_scores.compute_metrics(Costs(), 0.2)
    evaluation = Evaluation("ideal", metrics, detection_scores, Costs(), True)

    def draw_axes(plot_type):
        return FIGURE_FUNCTIONS[plot_type]([evaluation], "").axes[0]

    actual_dcf_line, min_dcf_line = draw_axes("bayes_error").lines[:2]
    np.testing.assert_allclose(actual_dcf_line.get_ydata(), min_dcf_line.get_ydata(), atol=0.03)
    assert np.interp(0, *actual_dcf_line.get_data()) == pytest.approx(2 * norm.cdf(-1), abs=1e-3)
    target_line, nontarget_line = draw_axes("tippett").lines[:2]
    assert np.interp(2 / np.log(10), *target_line.get_data()) == pytest.approx(50, abs=0.1)
    assert np.interp(0, *nontarget_line.get_data()) == pytest.approx(100 * norm.cdf(-1), abs=0.1)
    density, edges, _ = draw_axes("histogram").patches[0].get_data()
    assert (density.max(), edges[density.argmax()]) == pytest.approx((norm.pdf(0) / 2, 2), rel=0.1)
    det_axes = draw_axes("det")
    threshold = Costs().bayes_threshold
    marker_positions = [collection.get_offsets()[0] for collection in det_axes.collections]
    expected_positions = [[-1 - threshold / 2, threshold / 2 - 1]] * 2
    np.testing.assert_allclose(marker_positions, expected_positions, atol=0.05)
    assert norm.cdf(det_axes.lines[-1].get_ydata()[0]) == pytest.approx(30 / 20_000)


def test_plots_label_uncalibrated_scores():
    plot_types = ["tippett", "histogram", "bayes-error"]
    plot_paths = [Path(f"{plot_type}.svg") for plot_type in plot_types]
    plot_options = " ".join(f"--{path.stem} {path}" for path in plot_paths)
    run_command(f"det baseline improved --key key {plot_options}")
    assert all("not calibrated" in path.read_text() for path in plot_paths)
    write_trial_columns("constant", [0] * len(TRIALS))
    run_command(f"det constant --key key --calibrated {plot_options}")
    assert not any("not calibrated" in path.read_text() for path in plot_paths)


def test_report_of_external_scores_matches_det():
    run_command(
        "report baseline improved --key key -o report.html --name old --name new "
        "--table results.tsv"
    )
    html = Path("report.html").read_text()
    assert html.count("<img") == 4
    det_results = run_det("baseline improved --intervals")
    for row, det_result in zip(read_tsv("results.tsv"), det_results, strict=True):
        eer_interval = [float(row["eer_low"]), float(row["eer_high"])]
        assert eer_interval == pytest.approx(det_result["intervals"]["eer"], abs=1e-6)
    assert f"{det_results[1]['differences']['eer']['value']:+.2%} (" in html
    assert "not known to be calibrated" in html
    run_command(
        "report baseline --key key -o report.html --calibrated --by language --p-target 0.5"
    )
    html = Path("report.html").read_text()
    assert f"{run_det('baseline --p-target 0.5')[0]['min_dcf']:.4f}" in html
    assert "Only: language=Mandarin Chinese" in html
    assert "not known to be" not in html
    write_file("trials", "m0 t0_0\n")
    message = run_rejected("report baseline --key trials -o rejected.html")
    assert "expected `model segment target" in message
