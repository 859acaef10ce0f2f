"""Helpers that run speakerfuse, write its inputs and parse its outputs."""

import csv
import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import soundfile
from click.testing import CliRunner
from preload.launcher import start_server

from speakerfuse.cli.main import run_cli
from speakerfuse.numerics import synthesis

ROOT = Path(__file__).resolve().parents[1]
# Where accuracy does not matter: it loads and embeds many times faster than the starter.
SMALL_SYSTEM = ROOT / "tests/released/format_1/system.h5"
# For tests of a recipe's steps rather than of accuracy. It serves every system.
SMALL_MODEL_SETTINGS = """
ubm = { components = 8, iterations = 1 }
hmm = { classes = 3, iterations = 1 }
verify = { components = 4, secondary_components = 1, close = 1, far = 1 }
augmentation = { speed_steps = 0, copies = 1, speaker_seconds = 30.0 }
subspace = { components = 8, rank = 4, iterations = 1, common = 1 }
"""
# Relative to each test's directory, so that no test sees or changes the user's installed network.
os.environ["SPEAKERFUSE_CACHE"] = "network_cache"
ENVIRONMENT = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "PYTHONDONTWRITEBYTECODE": "",  # or each process would compile the package again
}


def run_command(command_line, *arguments, status=0, stdin=None):
    """Run the CLI in this process. `command_line` is split at spaces; `arguments` are not."""
    result = CliRunner().invoke(
        run_cli, [*command_line.split(), *map(str, arguments)], stdin, catch_exceptions=False
    )
    assert result.exit_code == status, result.stderr
    return result


def run_rejected(command_line, *arguments, status=1):
    """Run a command that must fail without creating a file. Return its standard error."""
    initial_paths = set(Path().rglob("*"))
    result = run_command(command_line, *arguments, status=status)
    assert set(Path().rglob("*")) == initial_paths
    assert result.stdout == ""
    return result.stderr


def run_shell(script, *arguments, status=0, environment=ENVIRONMENT):
    """Run `script` in bash, with real processes and pipes."""
    command = ["bash", "-euo", "pipefail", "-c", script, "bash", *map(str, arguments)]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == status, process.stderr
    return process


def run_preloaded(script, *arguments, status=0, blank_plots=False):
    """Run `script` in bash, with each `speakerfuse` forked from a process that has imported it.

    This saves a second for each command. Only descriptors 0 to 2 reach a command, and no signal,
    limit or variable that is read at import: tests of those must start real processes.
    With `blank_plots`, figures are built but saved as blank images.
    """
    environment = ENVIRONMENT | {
        "PATH": f"{get_preload_directory()}{os.pathsep}{ENVIRONMENT['PATH']}",
        "SPEAKERFUSE_JOBS": "1",  # the other workers occupy the other cores
        "SPEAKERFUSE_TEST_BLANK_PLOTS": "true" if blank_plots else "",
    }
    return run_shell(script, *arguments, status=status, environment=environment)


@functools.cache
def get_preload_directory():
    return start_server(ENVIRONMENT)


def write_file(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text if isinstance(text, bytes) else text.encode())


def write_rows(path, lines):
    write_file(path, "".join(" ".join(map(str, line)) + "\n" for line in lines))


def link_files(paths):
    """Link `paths` into the working directory, so that command lines stay short."""
    for path in paths:
        Path(path.name).symlink_to(path)


def read_rows(path):
    return [line.split() for line in Path(path).read_text().splitlines()]


def read_tsv(path):
    return list(csv.DictReader(Path(path).read_text().splitlines(), delimiter="\t"))


def parse_scores(text):
    return {
        (model, segment): float(score)
        for model, segment, score in map(str.split, text.splitlines())
    }


def run_scoring(command_line, *arguments):
    return parse_scores(run_command(command_line, *arguments).stdout)


def load_scores(path):
    return run_scoring("convert", path)


def measure_eer(background_model):
    """Return the EER of `background_model` on the 1-session, 3 s trials of the fixture `exp`."""
    run_command(f"adapt {background_model} enrol.h5 --pool maps/1s -o eer_models.h5")
    run_command("score eer_models.h5 test_3.h5 --trials trials/1s_3 -o eer_scores.h5")
    return json.loads(run_command("det eer_scores.h5 --key trials/1s_3 --json").stdout)[0]["eer"]


def read_datasets(path):
    with h5py.File(path) as file:
        file.visit((names := []).append)
        return {name: file[name][()] for name in names if isinstance(file[name], h5py.Dataset)}


def read_features(path):
    with h5py.File(path) as file:
        segments = np.split(file["frames"][()], file["offsets"][1:-1])
        return dict(zip(file["ids"].asstr()[()], segments, strict=True))


@functools.cache
def synthesise_speech(seed=0, seconds=4):
    """Return samples at 8 kHz that 16-bit audio represents exactly."""
    rng = np.random.default_rng(seed)
    samples = synthesis.synthesise_utterance(
        synthesis.generate_speaker(rng, False), seconds, rng
    ).samples
    return np.rint(samples / np.abs(samples).max() * 16000).astype(float) / 32768


def generate_sessions(speaker_index, durations):
    """Return one recording for each of `durations`. An odd `speaker_index` is female."""
    return [samples.copy() for samples in synthesise_sessions(speaker_index, tuple(durations))]


@functools.lru_cache(maxsize=64)
def synthesise_sessions(speaker_index, durations):
    rng = np.random.default_rng([1, speaker_index])
    speaker = synthesis.generate_speaker(rng, speaker_index % 2 == 1)
    return [
        synthesis.synthesise_utterance(speaker, duration, rng).samples for duration in durations
    ]


def write_audio(path, samples=None, rate=8000, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, synthesise_speech() if samples is None else samples, rate, **options)
