"""Slurm job submission with a fake sbatch. `make test-slurm` uses the real one."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import (
    read_features,
    read_rows,
    run_command,
    run_preloaded,
    synthesise_speech,
    write_audio,
    write_file,
)

FAKE_SBATCH_SOURCE = """
import os, subprocess, sys
*flags, script = sys.argv[1:]
options = dict(flag.partition("=")[::2] for flag in flags)
print(" ".join(flag for flag in flags if "%a" not in flag), file=open("submitted", "a"))
print(7, flush=True)
first_task, _, last_task = options["--array"].partition("-")
log_pattern = options.get("--error") or os.environ.get("SBATCH_ERROR") or options["--output"]
os.chdir(options.get("--chdir", "."))
max_status = 0
for task in range(int(first_task), int(last_task) + 1) if last_task else first_task.split(","):
    with open(log_pattern.replace("%a", str(task)).replace("%%", "%"), "a") as log:
        environment = os.environ | {"SLURM_ARRAY_TASK_ID": str(task)}
        status = subprocess.call(["sh", script], env=environment, stderr=log)
        max_status = max(max_status, status)
sys.exit(max_status)
"""


@pytest.fixture(autouse=True)
def fake_sbatch(scratch_directory):
    """bin/sbatch, which runs array tasks locally and appends its flags to `submitted`."""
    write_file("bin/sbatch", f"#!/bin/sh\nexec '{sys.executable}' bin/sbatch.py \"$@\"")
    write_file("bin/sbatch.py", FAKE_SBATCH_SOURCE)
    Path("bin/sbatch").chmod(0o755)


@pytest.fixture(autouse=True)
def audio_directory(scratch_directory):
    for index in range(3):
        write_audio(f"my audio/{index}.wav", synthesise_speech(index))


def run_job(arguments, status=0):
    """Run `speakerfuse job` with the fake sbatch, and return its standard error."""
    script = f"speakerfuse job --sbatch '--mem=1G -p x --chdir=bin' {arguments}"
    script = f"PATH=$PWD/bin:$PATH SBATCH_ERROR=overridden.log {script}"
    return run_preloaded(script, status=status).stderr


def test_failed_shard_is_reported_and_resubmitted_alone():
    job_arguments = "--slurm 3 '1% exp' features extract 'my audio' -o features.h5"
    Path("features.h5.shards/shard.2.h5").mkdir(parents=True)
    message = run_job(job_arguments, status=1)
    assert "shard 2/3 failed. Its log is 1% exp/log/features.shard.2.log" in message
    assert "is a directory" in message
    assert not Path("features.h5").exists()
    Path("features.h5.shards/shard.2.h5").rmdir()
    run_job(job_arguments)
    run_job(job_arguments.replace("--slurm 3", ""))
    assert [row[-1] for row in read_rows("submitted")] == ["--array=1-3", "--array=2"]
    assert {"--wait", "--mem=1G", "x"} <= set(read_rows("submitted")[0])
    assert not Path("features.h5.shards").exists()
    run_command("extract", "my audio", "-o", "local.h5")
    np.testing.assert_equal(read_features("features.h5"), read_features("local.h5"))


def test_backslash_in_log_path_is_rejected_before_submission():
    job_arguments = r"--slurm 2 'a\b' features extract 'my audio' -o features.h5"
    assert "backslash" in run_job(job_arguments, status=1)
    assert not Path("submitted").exists()


def test_training_submits_one_job_array_per_iteration():
    run_command("extract", "my audio", "-o", "features.h5")
    train_command = "train-ubm features.h5 --components 4 --iterations 2"
    run_job(f"--slurm 2 exp ubm {train_command} -o ubm.h5")
    assert len(read_rows("submitted")) == 2
    run_command(f"{train_command} -o local.h5")
    slurm_info, local_info = json.loads(run_command("info --json ubm.h5 local.h5").stdout)
    assert slurm_info["settings"] == local_info["settings"]  # includes the model digest
