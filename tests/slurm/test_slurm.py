import signal
import subprocess
import time
from pathlib import Path

import h5py
import pytest
from harness import (
    ENVIRONMENT,
    ROOT,
    load_scores,
    read_rows,
    run_command,
    run_shell,
    write_audio,
    write_file,
)

RECIPE = ROOT / "recipes/nist98/run.sh"
OPTIONS = "--data lists --conf c.toml --opd-conf c.toml --alpha 0.5 --trains 1s --tests 3"
SETTINGS = """
ubm = { components = 16, iterations = 2 }
hmm = { classes = 8, iterations = 2 }
verify = { components = 4, close = 1, far = 1 }
"""


@pytest.fixture
def prepared_lists():
    run_command("prepare demo --speakers 12 --exp lists")
    write_file("c.toml", SETTINGS)


def test_sharded_scores_equal_local_scores(prepared_lists):
    run_shell(f'"$1" {OPTIONS} --exp local', RECIPE)
    run_shell(f'"$1" {OPTIONS} --exp "on slurm, 100%" --slurm 2 --sbatch --time=5', RECIPE)
    exp = Path("on slurm, 100%")
    for job_name in (
        "extract_enrol.shard",
        "gmm/world.pass_2",
        "hmm/world.pass_2",
        "opd/train_1s.shard",
    ):
        assert "--shard 2/2" in (exp / f"log/{job_name}.2.log").read_text()
    assert "Slurm job" in (exp / "log/hmm/score_test-train_1s_3.log").read_text()
    score_paths = [path.relative_to("local") for path in Path("local/scores").glob("*/*.h5")]
    assert len(score_paths) == 13
    for path in score_paths:
        local, sharded = load_scores("local" / path), load_scores(exp / path)
        assert list(sharded) == list(local)
        assert sharded == pytest.approx(local, abs=1e-6)
    assert read_rows(exp / "results.tsv") == read_rows("local/results.tsv")


def test_failed_shard_is_reported_with_its_log(prepared_lists):
    last_audio_path = read_rows("lists/data/background/wav.scp")[-1][1]
    write_file(last_audio_path, "")
    message = run_shell(f'"$1" {OPTIONS} --exp e --slurm 3', RECIPE, status=1).stderr
    log_path = Path("e/log/extract_background.shard.3.log").absolute()
    assert f"shard 3/3 failed. Its log is {log_path}" in message
    assert f"{last_audio_path}: empty" in message
    assert f"{last_audio_path}: empty" in log_path.read_text()
    assert not Path("e/features/background.h5").exists()


def test_rejected_sbatch_options_are_reported(prepared_lists):
    options = f"{OPTIONS} --exp e --slurm 2 --sbatch --partition=none"
    assert "invalid partition" in run_shell(f'"$1" {options}', RECIPE, status=1).stderr


def test_sigint_cancels_queued_shards():
    write_audio("audio/a.wav")
    command = "speakerfuse job --slurm 2 --sbatch --hold e f extract audio -o f.h5"
    process = subprocess.Popen(command.split(), env=ENVIRONMENT)

    def wait_for_queue_state(is_queued):
        deadline = time.monotonic() + 30
        while bool(run_shell("squeue --noheader").stdout) != is_queued:
            assert time.monotonic() < deadline
            time.sleep(0.2)

    wait_for_queue_state(is_queued=True)
    process.send_signal(signal.SIGINT)
    assert process.wait(30) != 0
    wait_for_queue_state(is_queued=False)


def test_sharded_subspace_training_equals_local_training(exp):
    run_command(
        "extract --augment -o augmented.h5",
        exp / "data/background",
        "--conf",
        ROOT / "conf/best_demo/pitch.toml",
    )
    train_command = "train-subspace augmented.h5 --components 16 --rank 6 --iterations 2"
    run_command(f"{train_command} -o local.h5")
    run_shell(f"speakerfuse job --slurm 2 e extractor {train_command} -o sharded.h5")
    local, sharded = (
        h5py.File(f"{name}.h5")["world/loadings"][()] for name in ("local", "sharded")
    )
    assert sharded == pytest.approx(local, abs=1e-3)
