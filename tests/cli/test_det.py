import json
import random
from pathlib import Path

import numpy as np
import pytest
from harness import run_command, run_rejected, write_file
from scipy.stats import norm

from speakerfuse.reporting.plots.det import draw_det_figure
from speakerfuse.stages.evaluate import evaluate
from speakerfuse.storage.trial_lists import read_key, read_scores

METRIC_NAMES = ["targets", "nontargets", "eer", "min_dcf", "act_dcf", "cllr", "min_cllr"]


def write_trials(target_scores, nontarget_scores, seed=0):
    """Write the files `scores` and `key`, each in a different random order."""
    trials = [(score, "target") for score in target_scores]
    trials += [(score, "nontarget") for score in nontarget_scores]
    for column, path in enumerate(["scores", "key"]):
        lines = [f"m s{i} {trial[column]}\n" for i, trial in enumerate(trials)]
        random.Random(seed + column).shuffle(lines)
        write_file(path, "".join(lines))


def compute_metrics(options=""):
    return json.loads(run_command(f"det scores --key key --json {options}").stdout)[0]


@pytest.mark.parametrize(
    ("dataset_name", "published_values"),
    [
        ("evalita2009", [15252, 9600, 0.0773851, 0.3459306, 0.3587787, 0.2898529, 0.2713229]),
        ("tied", [50, 50, 0.1163636, 0.48, 9.9, 3.6183346, 0.4030620]),
    ],
)
def test_metrics_match_published_values(real_data_directory, dataset_name, published_values):
    directory = real_data_directory / "scores" / dataset_name
    result = run_command("det --json", directory / "scores", "--key", directory / "key")
    (metrics,) = json.loads(result.stdout)
    assert [metrics[name] for name in METRIC_NAMES] == pytest.approx(published_values, abs=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_tied_scores_give_chance_metrics_in_any_order(seed):
    write_trials([2] * 5, [2] * 9, seed)
    metrics = compute_metrics()
    assert (metrics["eer"], metrics["min_dcf"]) == (0.5, 1)


def test_distances_given_as_scores_log_warning():
    write_trials(range(20), range(15, 40))
    assert "Negate scores that are distances" in run_command("det scores --key key").stderr
    write_trials(range(15, 40), range(20))
    assert run_command("det scores --key key").stderr == ""


def test_cost_and_miss_rate_options_are_applied_and_printed():
    write_trials([1, 3, 5, 7], [0, 2, 4, 6])
    options = "--p-target 0.9 --c-miss 1 --c-fa 1 --miss-rate 0.5"
    default_metrics, custom_metrics = compute_metrics(), compute_metrics(options)
    assert default_metrics["min_dcf"] == pytest.approx(0.75)
    assert default_metrics["false_alarm_at_miss"] == pytest.approx(0.75)
    assert custom_metrics["false_alarm_at_miss"] == 0.25
    assert custom_metrics["act_dcf"] == pytest.approx(1)
    table = run_command(f"det scores --key key {options}").stdout
    assert "Ptarget 0.9, Cmiss 1, Cfa 1" in table
    assert "37.50%" in table


def test_missing_scores_are_rejected_and_extra_scores_are_ignored():
    write_trials([1, 2], [0, 3])
    write_file("scores", "m s0 1\nm s2 0\nm s3 3\nextra s0 9\n")
    message = run_rejected("det scores --key key --plot det.png")
    assert "scores: no score for 1 of 4 trials ('m s1')" in message
    metrics = compute_metrics("--skip-missing")
    assert (metrics["targets"], metrics["nontargets"]) == (1, 2)


@pytest.mark.parametrize(
    ("key_text", "expected_message"),
    [
        ("m s0 target\n", "key: 1 target trial and 0 non-target trials"),
        ("m s0 target\nm s1 maybe\n", "key, line 2: expected target or nontarget"),
        ("m s0\n", "key, line 1: expected `model segment target|nontarget`"),
    ],
)
def test_invalid_key_is_rejected(key_text, expected_message):
    write_trials([1], [0])
    write_file("key", key_text)
    assert expected_message in run_rejected("det scores --key key")


@pytest.mark.parametrize(
    ("suffix", "magic_bytes"), [("png", b"\x89PNG"), ("SVG", b"<?xml"), ("pdf", b"%PDF")]
)
def test_each_plot_format_treats_names_as_literal_text(suffix, magic_bytes):
    write_trials([1, 3], [0, 2])
    options = ["--name", r"_$\undefined{$ <b>", "--name", "=1+1", "--title", "$^$"]
    table = run_command(f"det scores scores --key key --tsv --plot det.{suffix}", *options).stdout
    assert Path(f"det.{suffix}").read_bytes().startswith(magic_bytes)
    assert table.splitlines()[2].split("\t")[:2] == ["'=1+1", "0.250000"]


def test_gaussian_scores_give_straight_line_on_probit_axes():
    quantiles = norm.ppf((np.arange(4000) + 0.5) / 4000)
    write_trials(quantiles + 3, quantiles)
    evaluation = evaluate(read_scores(Path("scores")), read_key(Path("key")), name="_system")
    (axes,) = draw_det_figure([evaluation], "").axes
    x, y = axes.lines[1].get_data()
    is_in_range = (np.maximum(x, y) < norm.ppf(0.4)) & (np.minimum(x, y) > norm.ppf(0.01))
    assert is_in_range.sum() > 100
    np.testing.assert_allclose((x + y)[is_in_range], -3, atol=0.02)
    tick_percentages = [float(label.get_text()) for label in axes.get_xticklabels()]
    np.testing.assert_allclose(100 * norm.cdf(axes.get_xticks()), tick_percentages)
    assert axes.get_legend().get_texts()[0].get_text().startswith("_system (EER 6.")


@pytest.mark.parametrize(
    "options", ["--plot det.doc", "--miss-rate 20", "--p-target 1", "--c-fa nan"]
)
def test_usage_error_exits_with_status_2(options):
    write_trials([1], [0])
    assert "Usage:" in run_rejected(f"det scores --key key {options}", status=2)
