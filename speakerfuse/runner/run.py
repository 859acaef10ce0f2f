"""Execution of a stale job, with its output redirected to log files."""

import fcntl
import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from speakerfuse.errors import InputError
from speakerfuse.runner.job import Job
from speakerfuse.runner.resume import (
    compute_dependencies,
    get_stale_reason,
    read_recorded_warnings,
    write_record,
)
from speakerfuse.storage.filesystem.atomic import remove_partial_files

_LOG_TAIL_LINES = 20


class JobError(InputError):
    """A job failure whose message is already in the job's log."""


def run_job(job: Job, run_command: Callable[[], int] | None = None) -> list[str]:
    """Run `job` if it is stale, and return its warnings, including those of an earlier run.

    `run_command` overrides `job.command.run_command`.
    """
    job.log_path.parent.mkdir(parents=True, exist_ok=True)
    with job.log_path.open("ab") as lock_file:
        # Concurrent steps may run the same job. Not every file system supports locks.
        with suppress(OSError):
            fcntl.flock(lock_file, fcntl.LOCK_EX)
        _run_job_if_stale(job, run_command or job.command.run_command)
    return read_recorded_warnings(job)


def _run_job_if_stale(job: Job, run_command: Callable[[], int]) -> None:
    dependencies = compute_dependencies(job)
    if reason := get_stale_reason(job, dependencies):
        start_time = time.monotonic()
        for output in job.command.outputs:
            remove_partial_files(output)
        log_header = f"# speakerfuse {shlex.join(job.command.argv)}\n# run because {reason}\n"
        job.log_path.write_bytes(os.fsencode(log_header))
        with (
            _redirect_descriptor(1, job.stdout_path, "wb"),
            _redirect_descriptor(2, job.log_path, "ab"),
        ):
            if not (exit_status := run_command()):
                print(f"# finished in {time.monotonic() - start_time:.1f} s", file=sys.stderr)
        if not job.stdout_path.stat().st_size:
            job.stdout_path.unlink()
        if exit_status:
            raise JobError(format_failure(f"speakerfuse {job.command.name}", job.log_path))
        warnings = [
            line for line in _read_log_messages(job.log_path) if line.startswith("Warning: ")
        ]
        write_record(job, dependencies, warnings)


def require_finished_job(job: Job) -> None:
    """Raise InputError if `job`, which precedes the first requested stage, is stale."""
    if reason := get_stale_reason(job, compute_dependencies(job)):
        raise InputError(
            f"the job {job.name}, of a stage before --stage, must be run: {reason}. "
            "Omit --stage; finished jobs are skipped anyway."
        )


def format_failure(job_description: str, log_path: Path) -> str:
    """Return an error message that ends with the last lines of `log_path`."""
    log_tail = _read_log_messages(log_path)[-_LOG_TAIL_LINES:] if log_path.exists() else []
    return "\n  ".join([f"{job_description} failed. Its log is {log_path}", *log_tail])


def _read_log_messages(log_path: Path) -> list[str]:
    """Return the lines of `log_path`, except the runner's comment lines."""
    lines = log_path.read_text("utf-8", "replace").splitlines()
    return [line for line in lines if not line.startswith("# ")]


@contextmanager
def _redirect_descriptor(descriptor: int, path: Path, mode: str) -> Iterator[None]:
    """Redirect `descriptor` to `path`, including output of C libraries and child processes."""
    saved_descriptor = os.dup(descriptor)
    with path.open(mode) as stream:
        os.dup2(stream.fileno(), descriptor)
    try:
        yield
    finally:
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os.dup2(saved_descriptor, descriptor)
            os.close(saved_descriptor)
