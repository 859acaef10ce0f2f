"""Submission of shards as the tasks of a Slurm job array."""

import logging
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from speakerfuse.errors import InputError, format_count
from speakerfuse.runner.job import Job
from speakerfuse.runner.resume import VersionMap, compute_dependencies, get_stale_reason
from speakerfuse.runner.run import format_failure

log = logging.getLogger(__name__)

_NFS_TIMEOUT_SECONDS = 60  # how long NFS caching may delay another machine's writes


@dataclass(frozen=True)
class SlurmConfig:
    n_shards: int
    sbatch_options: Sequence[str] = ()


def run_job_array(jobs: Sequence[Job], slurm: SlurmConfig, script_path: Path) -> None:
    """Run the stale `jobs` as a job array and wait for it. Raises InputError if any fails.

    `jobs` must be named `<name>.1`, `<name>.2`, ... in order. The batch script is written to
    `script_path`.
    """
    if not (stale_jobs := _select_stale_jobs(dict(enumerate(jobs, 1)))):
        return
    if not shutil.which("sbatch"):
        raise InputError("--slurm needs Slurm's sbatch, which is not on the PATH")
    log_prefix = str(jobs[0].log_path.absolute()).removesuffix(".1.log")
    if "\\" in log_prefix:  # a backslash disables Slurm's %a expansion and cannot be escaped
        raise InputError(
            f"{jobs[0].log_path.absolute()}: Slurm cannot log to a path with a backslash"
        )
    script_path.parent.mkdir(parents=True, exist_ok=True)
    script_path.write_bytes(os.fsencode(_format_batch_script(stale_jobs)))
    for job in stale_jobs.values():
        job.log_path.parent.mkdir(parents=True, exist_ok=True)
        job.log_path.unlink(missing_ok=True)
    options = [f"--job-name={jobs[0].name.removesuffix('.1')}", *slurm.sbatch_options]
    # Slurm's messages, such as a time limit being exceeded, also go to the job's log.
    # --error defaults to --output, but SBATCH_ERROR would override that default.
    log_pattern = f"{log_prefix.replace('%', '%%')}.%a.log"
    options += [f"--{stream}={log_pattern}" for stream in ("output", "error")]
    options += ["--open-mode=append", f"--array={_format_array_spec(list(stale_jobs))}"]
    has_failed = _run_sbatch([*options, str(script_path.absolute())])

    # A task cancelled before it starts has no exit status, so check the completion records.
    deadline = time.monotonic() + (0 if has_failed else _NFS_TIMEOUT_SECONDS)
    while (stale_jobs := _select_stale_jobs(stale_jobs)) and time.monotonic() < deadline:
        time.sleep(2)
    if stale_jobs:
        task_id, job = next(iter(stale_jobs.items()))
        n_other_failures = len(stale_jobs) - 1
        suffix = f", and {format_count(n_other_failures, 'other')}," if n_other_failures else ""
        raise InputError(format_failure(f"shard {task_id}/{len(jobs)}{suffix}", job.log_path))


def _select_stale_jobs(jobs: dict[int, Job]) -> dict[int, Job]:
    dependencies: dict[int, VersionMap] = {}
    # All shards have the same inputs, whose versions may be slow to compute.
    for task_id, job in jobs.items():
        dependencies[task_id] = compute_dependencies(
            job, cached_versions=next(iter(dependencies.values()), None)
        )
    return {
        task_id: job
        for task_id, job in jobs.items()
        if get_stale_reason(job, dependencies[task_id])
    }


def _format_batch_script(jobs: dict[int, Job]) -> str:
    lines = ["#!/bin/sh", "export SPEAKERFUSE_JOBS=${SLURM_CPUS_PER_TASK:-1}"]
    # Paths in the commands are relative to this directory, regardless of sbatch's --chdir.
    lines += [f"cd {shlex.quote(str(Path.cwd()))} || exit"]
    lines += ["unset SPEAKERFUSE_SLURM", "case $SLURM_ARRAY_TASK_ID in"]
    for task_id, job in jobs.items():
        runner_argv = [sys.executable, "-P", "-m", "speakerfuse", "job", "--quiet", "--"]
        argv = [*runner_argv, str(job.experiment_directory), job.name, *job.command.argv]
        lines.append(f"  {task_id}) exec {shlex.join(argv)} ;;")
    return "\n".join([*lines, "esac", ""])


def _format_array_spec(task_ids: list[int]) -> str:
    """Return the value of sbatch's --array for the sorted `task_ids`: `1-4` or `1,3`."""
    is_contiguous = task_ids[-1] - task_ids[0] == len(task_ids) - 1 > 0
    return f"{task_ids[0]}-{task_ids[-1]}" if is_contiguous else ",".join(map(str, task_ids))


def _run_sbatch(arguments: list[str]) -> bool:
    """Run sbatch with `arguments` and return whether a task failed. Cancel it if interrupted."""
    command = ["sbatch", "--parsable", "--wait", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as sbatch:
        assert sbatch.stdout
        job_id, _, cluster = sbatch.stdout.readline().strip().partition(";")
        if not job_id:
            raise InputError("sbatch rejected the job")
        try:
            log.info("Slurm job %s", job_id)
            return sbatch.wait() != 0
        except BaseException:
            subprocess.run(["scancel", job_id, *([f"--clusters={cluster}"] * bool(cluster))])
            sbatch.terminate()
            raise
