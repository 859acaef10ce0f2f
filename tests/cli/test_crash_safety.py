"""Integrity of outputs after a failed write or a SIGKILL at a random time."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from harness import (
    ENVIRONMENT,
    ROOT,
    run_command,
    run_preloaded,
    run_rejected,
    synthesise_speech,
    write_audio,
    write_file,
)

# Each command ends with the option that takes its output path.
OUTPUT_COMMANDS = [
    "extract audio -o",
    "train-ubm features.h5 --components 2 -o",
    "train-hmm features.h5 --classes 2 -o",
    "train-opd features.h5 --task identify --conf small.toml -o",
    "adapt ubm.h5 features.h5 -o",
    "decode hmm.h5 features.h5 -o",
    "group-sessions features.h5 map --sessions - --pool",
    "score ubm_models.h5 features.h5 -o",
    "opd-vectors identify_models.h5 features.h5 -o",
    "znorm scores.h5 --cohort scores.h5 -o",
    "calibrate scores.h5 --key key.h5 --save",
    "fuse scores.h5 -o",
    "convert scores.h5 --format sidekit -o",
    "merge ubm_statistics.h5 -o",
    "det scores.h5 --key key.h5 --points",
    "report --include Scores ubm_scores.txt -o",
    "pack subspace.h5 -o",
    "enrol bob voice.flac --range 0-3 --system system.h5 --gallery",
    "enrol ann --remove --gallery",
]


@contextmanager
def limit_file_size(max_bytes):
    """Simulate a full disk: a write beyond `max_bytes` of any file fails."""
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


@pytest.mark.parametrize("command", OUTPUT_COMMANDS)
def test_full_disk_preserves_existing_output(linked_released_files, command):
    write_file("audio/a.flac", Path("voice.flac").read_bytes())
    write_file("small.toml", "identify = {components = 2, secondary_components = 1}")
    write_file("map", "model f033-1-enrol\n")
    output_path = Path("out.h5" if command.endswith("-o") else "out")
    original_bytes = Path("gallery.h5").read_bytes()
    write_file(output_path, original_bytes)
    run_command(command, output_path)
    output_size = output_path.stat().st_size
    write_file(output_path, original_bytes)
    for max_bytes in (0, output_size // 2, output_size - 1):
        original_paths = set(Path().iterdir())
        with limit_file_size(max_bytes):
            message = run_command(command, output_path, status=1).stderr
        assert message.endswith(f"Error: {output_path}: cannot be written: File too large\n")
        assert output_path.read_bytes() == original_bytes
        assert set(Path().iterdir()) == original_paths


def test_train_subspace_reports_write_error_in_temporary_file(linked_released_files):
    with limit_file_size(100):
        message = run_rejected("train-subspace features.h5 features.h5 features.h5 -o out.h5")
    assert "a temporary file cannot be written: File too large" in message


def start_process_group(*argv):
    return subprocess.Popen(
        argv, env=ENVIRONMENT, stdout=subprocess.DEVNULL, start_new_session=True
    )


def kill_process_group(process):
    """Send SIGKILL to the group of `process`, and return the exit status of `process`."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    return process.wait()


def test_gallery_keeps_completed_enrolments_when_concurrent_writer_is_killed(linked_released_files):
    shutil.copyfile("gallery.h5", "enrolled.h5")
    enrol_argv = "speakerfuse enrol --system system.h5 --gallery enrolled.h5".split()
    rng, expected_names = random.Random(0), {"ann"}
    for iteration in range(4):
        killed_name, completed_name = f"killed{iteration}", f"completed{iteration}"
        for seed, name in enumerate((killed_name, completed_name), 2 * iteration + 1):
            write_audio(f"{name}.wav", synthesise_speech(seed))
        killed_process = start_process_group(*enrol_argv, killed_name, f"{killed_name}.wav")
        concurrent_process = start_process_group(
            *enrol_argv, completed_name, f"{completed_name}.wav"
        )
        while not any(Path().glob(".*.lock")) and killed_process.poll() is None:
            time.sleep(0.0005)
        time.sleep(rng.uniform(0, 0.004))
        if kill_process_group(killed_process) == 0:  # it exited before the signal
            expected_names.add(killed_name)
        assert concurrent_process.wait() == 0
        expected_names.add(completed_name)
        speakers = json.loads(run_command("enrol --list --json --gallery enrolled.h5").stdout)
        assert {speaker["name"] for speaker in speakers} >= expected_names
    write_file("enrolled.h5.0123abcd.partial", "partial output that contains ann's embedding")
    run_command("enrol ann --remove --gallery enrolled.h5")
    assert [path.name for path in Path().glob("*enrolled*")] == ["enrolled.h5"]


def count_completed_jobs(exp):
    return len(list(Path(exp, "done").rglob("*.json")))


def read_score_files(exp):
    """Return the text form of each score file, keyed by its path relative to `exp`."""
    return {
        path.relative_to(exp): run_command("convert", path).stdout
        for path in Path(exp).glob("scores/*/*.h5")
    }


@pytest.mark.long
def test_recipe_killed_at_random_times_resumes_with_identical_scores():
    demo_argv = [ROOT / "recipes/demo/run.sh", "--speakers=8", "--systems=gmm", "--stop-stage=4"]
    run_preloaded('"$@" --exp uninterrupted', *demo_argv)
    n_jobs, rng = count_completed_jobs("uninterrupted"), random.Random(0)
    for n_jobs_before_kill in sorted(rng.sample(range(n_jobs - 5), 3)):
        recipe_process = start_process_group(*demo_argv, "--exp", "interrupted")
        while count_completed_jobs("interrupted") < n_jobs_before_kill:
            assert recipe_process.poll() is None
            time.sleep(0.005)
        time.sleep(rng.uniform(0, 0.03))
        assert kill_process_group(recipe_process) == -signal.SIGKILL
        if archive_paths := list(Path("interrupted").rglob("*.h5")):
            run_command("validate", *archive_paths)
    run_preloaded('"$@" --exp interrupted', *demo_argv)
    expected_scores = read_score_files("uninterrupted")
    assert len(expected_scores) > 10
    assert read_score_files("interrupted") == expected_scores
    assert not list(Path("interrupted").rglob("*.partial"))
