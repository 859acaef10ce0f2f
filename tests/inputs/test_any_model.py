"""Robustness and determinism tests for every trainer and model family."""

import random
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from harness import read_rows, run_command, run_scoring, write_rows
from inputs.uses import assert_rejected

# Each family's commands write models.h5 from {0}enrol.h5 and {0}cohort.h5; {0} is a prefix.
TRAINING_COMMANDS = {
    family: [
        f"train-{family} {{0}}cohort.h5 --conf small.toml -o trained.h5",
        "adapt trained.h5 {0}enrol.h5 --pool models.map -o models.h5",
    ]
    for family in ("ubm", "hmm", "subspace")
} | {
    task: [
        f"train-opd {{0}}enrol.h5 --task {task} {options} --pool models.map "
        "--conf small.toml -o models.h5"
    ]
    for task, options in (("verify", "--background {0}cohort.h5"), ("identify", ""))
}
MEASURES = [
    *(("ubm", measure) for measure in ("llr", "llr-sum")),
    *(("hmm", measure) for measure in ("frames", "units", "llr", "llr-sum")),
    ("subspace", "cosine"),
    *(
        (task, measure)
        for task in ("verify", "identify")
        for measure in ("opd", "primary", "baseline")
    ),
]


@pytest.fixture
def small_tasks(monkeypatch):
    """Reduced task sizes. By default these inputs form one task, so no second job starts."""
    monkeypatch.setattr("speakerfuse.numerics.tiling._MAX_TILE_FRAMES", 500)
    monkeypatch.setattr("speakerfuse.numerics.tiling._MAX_SUBTILE_MODELS", 3)
    monkeypatch.setattr("speakerfuse.stages.train_ubm.CHUNK_FRAMES", 1000)
    monkeypatch.setattr("speakerfuse.stages.training.ubm.CHUNK_FRAMES", 1000)
    monkeypatch.setattr("speakerfuse.stages.training.hmm._TASK_FRAMES", 1000)
    monkeypatch.setattr("speakerfuse.stages.adapt._BATCH_FRAMES", 500)


def train_and_score(family, transform_frames):
    """Apply `transform_frames` to all features, train `family` on them, and return its scores."""
    for name in ("cohort.h5", "enrol.h5", "test.h5"):
        with h5py.File(shutil.copy(name, f"transformed_{name}"), "r+") as file:
            file["frames"][...] = transform_frames(file["frames"][()])
    for template in TRAINING_COMMANDS[family]:
        run_command(template.format("transformed_"))
    return list(run_scoring("score models.h5 transformed_test.h5").values())


@pytest.mark.parametrize("family", TRAINING_COMMANDS)
def test_scores_are_robust_to_large_feature_offset(family):
    baseline_scores = list(run_scoring(f"score {family}_models.h5 test.h5").values())
    offset_scores = train_and_score(family, lambda frames: frames + 1000)
    assert np.corrcoef(offset_scores, baseline_scores)[0, 1] > 0.9


@pytest.mark.parametrize("family", TRAINING_COMMANDS)
def test_empty_gaussians_give_finite_distinct_scores(family):
    def add_outlier_and_constant_dimension(frames):
        frames[0], frames[:, -1] = 300, 1
        return frames

    scores = train_and_score(family, add_outlier_and_constant_dimension)
    assert np.isfinite(scores).all()
    assert len(set(scores)) > 10


def extract_short_segments():
    shutil.copytree("test", "short")
    rows = [
        [segment, recording, 0.3, 0.45] for segment, recording, *_ in read_rows("test/segments")
    ]
    write_rows("short/segments", rows)
    run_command("extract short -o short.h5 --skip-bad")


@pytest.mark.parametrize(
    "command_line",
    [
        "train-ubm short.h5",
        "train-hmm short.h5",
        "train-opd short.h5 --task identify",
        "train-opd enrol.h5 --task identify --validation short.h5 --conf small.toml",
        "train-opd short.h5 --task verify --background cohort.h5 --conf small.toml",
        "train-opd cohort.h5 --task verify --background short.h5 --conf small.toml",
    ],
)
def test_training_rejects_too_few_frames(command_line):
    extract_short_segments()
    assert_rejected(f"{command_line} -o out/models.h5", "short.h5", "frames")


def test_subspace_rank_is_reduced_for_few_frames():
    extract_short_segments()
    stderr = run_command("train-subspace short.h5 -o trained.h5").stderr
    assert "a subspace of rank 1" in stderr
    run_command("adapt trained.h5 enrol.h5 -o models.h5")
    assert 0.1 < np.ptp(list(run_scoring("score models.h5 test.h5").values())) <= 2


@pytest.mark.parametrize(("family", "measure"), MEASURES)
def test_score_is_independent_of_trial_list_and_job_count(family, measure, small_tasks):
    arguments = f"{family}_models.h5 test.h5 --measure {measure}"
    all_scores = run_scoring(f"score {arguments} --jobs 1")
    assert run_scoring(f"score {arguments} --jobs 3") == all_scores
    for n_trials in (1, 40):
        sampled_trials = random.Random(n_trials).sample(list(all_scores), n_trials)
        write_rows("sample.trials", sampled_trials)
        sampled_scores = run_scoring(f"score {arguments} --trials sample.trials --jobs 2")
        assert list(sampled_scores) == sampled_trials
        expected_scores = {trial: all_scores[trial] for trial in sampled_trials}
        assert sampled_scores == pytest.approx(expected_scores, rel=1e-6, abs=1e-5)


@pytest.mark.parametrize("family", TRAINING_COMMANDS)
def test_models_are_byte_identical_for_any_job_count(family, small_tasks):
    def train_models(n_jobs):
        for template in TRAINING_COMMANDS[family]:
            run_command(template.format(""), "--jobs", n_jobs)
        return Path("models.h5").read_bytes()

    assert train_models(3) == train_models(1)


def test_identification_result_is_independent_of_batching():
    options = "--system system.h5 --gallery gallery.h5"
    single_outputs = [
        run_command(f"identify {audio_file} {options}").stdout for audio_file in ("b.wav", "a.wav")
    ]
    batch_output = run_command(f"identify b.wav a.wav {options} --jobs 3").stdout
    assert batch_output == "\n".join(single_outputs)
