"""Execution of a command as shards on Slurm, followed by `merge`."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from speakerfuse.runner.job import Command, Job
from speakerfuse.runner.resume import read_recorded_warnings
from speakerfuse.runner.run import run_job
from speakerfuse.runner.slurm import SlurmConfig, run_job_array

# The settings section of each iterative training command.
_TRAINING_SECTIONS = {"train-ubm": "ubm", "train-hmm": "hmm", "train-subspace": "subspace"}


def can_shard(command: Command) -> bool:
    """Return whether `command` has an unset --shard option and exactly one output, in HDF5."""
    is_shard_unset = command.options.get("--shard", True) is None
    return is_shard_unset and [path.suffix for path in command.outputs] == [".h5"]


def run_sharded_job(
    job: Job, slurm: SlurmConfig, parse_command: Callable[[list[str]], Command]
) -> None:
    """Run `job` as `slurm.n_shards` shards and merge them, once per iteration if it trains.

    Each shard and merge is a separate job, so that a retry skips the finished ones.
    """
    command, (output,) = job.command, job.command.outputs
    shard_directory = output.with_name(f"{output.name}.shards")
    warnings: list[str] = []

    def make_subjob(name: str, *argv: object) -> Job:
        subcommand = parse_command(list(map(str, argv)))
        return Job(job.experiment_directory, f"{job.name}.{name}", subcommand)

    def run_and_merge_shards(name: str, merged_path: Path, *options: object) -> None:
        paths = {k: shard_directory / f"{name}.{k}.h5" for k in range(1, slurm.n_shards + 1)}
        # The last occurrence of a repeated option overrides the earlier ones.
        shard_jobs = [
            make_subjob(
                f"{name}.{k}", *command.argv, *options, "--shard", f"{k}/{len(paths)}", "-o", path
            )
            for k, path in paths.items()
        ]
        run_job_array(shard_jobs, slurm, job.log_path.with_suffix(f".{name}.sbatch"))
        warnings.extend(
            line for shard_job in shard_jobs for line in read_recorded_warnings(shard_job)
        )
        run_job(make_subjob(f"{name}.merge", "merge", *paths.values(), "-o", merged_path))

    if section := _TRAINING_SECTIONS.get(command.name):
        if (n_iterations := command.options["--iterations"]) is None:
            n_iterations = command.settings[section]["iterations"]
        model_paths = [*(shard_directory / f"model_{i}.h5" for i in range(n_iterations)), output]
        warnings += run_job(
            make_subjob("start", *command.argv, "--iterations", 0, "-o", model_paths[0])
        )
        for iteration, model_path in enumerate(model_paths[1:], 1):
            previous_path = model_paths[iteration - 1]
            run_and_merge_shards(
                f"pass_{iteration}", model_path, "--iterations", 1, "--init", previous_path
            )
    else:
        run_and_merge_shards("shard", output)
    if shard_directory.exists():
        shutil.rmtree(shard_directory)
    for line in dict.fromkeys(warnings):
        print(line, file=sys.stderr)
