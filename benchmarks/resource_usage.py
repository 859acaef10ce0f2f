"""CPU time, wall time and peak memory of bash scripts."""

import json
import os
import resource
import statistics
import subprocess
import sys
import time
from dataclasses import astuple, dataclass
from pathlib import Path

N_REPEATS = 3
MIN_TWO_JOB_SPEED_UP = 1.7


@dataclass(frozen=True)
class ResourceUsage:
    cpu_seconds: float  # user and system time, summed over all processes
    wall_seconds: float
    peak_megabytes: float  # resident set size of the largest process


def measure_usage(script: str, work_directory: Path, n_cores: int = 1) -> ResourceUsage:
    """Run the bash `script` in `work_directory`, pinned to `n_cores` cores."""
    log_path = work_directory / "bench.log"
    # A child inherits its parent's peak memory, so a small intermediate process starts the script.
    with log_path.open("a") as log_file:
        process = subprocess.run(
            [sys.executable, "-S", __file__, script, str(n_cores)],
            cwd=work_directory,
            stdout=subprocess.PIPE,
            stderr=log_file,
        )
    if process.returncode:
        sys.exit(f"This script failed; see {log_path}:\n{script}")
    return ResourceUsage(*json.loads(process.stdout))


def measure_median_usage(
    script: str, work_directory: Path, n_cores: int = 1, repeat_below_seconds: float = 60
) -> ResourceUsage:
    """Return the usage of the run with the median CPU time.

    A `script` that takes `repeat_below_seconds` or longer runs only once.
    """
    usages = [measure_usage(script, work_directory, n_cores)]
    while len(usages) < N_REPEATS and usages[0].wall_seconds < repeat_below_seconds:
        usages.append(measure_usage(script, work_directory, n_cores))
    median_seconds = statistics.median_low(usage.cpu_seconds for usage in usages)
    return next(usage for usage in usages if usage.cpu_seconds == median_seconds)


def _run_pinned_script(script: str, n_cores: int) -> ResourceUsage:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:n_cores])
    start_time = time.perf_counter()
    subprocess.run(["bash", "-euo", "pipefail", "-c", script], stdout=sys.stderr, check=True)
    wall_seconds = time.perf_counter() - start_time
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return ResourceUsage(cpu_seconds, wall_seconds, usage.ru_maxrss * 1024 / 1e6)


if __name__ == "__main__":
    print(json.dumps(astuple(_run_pinned_script(sys.argv[1], int(sys.argv[2])))))
