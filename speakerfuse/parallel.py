"""An order-preserving parallel map over threads or processes.

Threads are the default, because NumPy, BLAS, libsndfile and the JIT-compiled kernels all release
the GIL. Callers partition their work independently of the number of jobs, so it changes no result.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import cache
from itertools import accumulate, groupby

from threadpoolctl import threadpool_limits


def map_parallel[Task, Result](
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    jobs: int | None,
    description: str,
    use_processes: bool = False,
) -> Iterator[Result]:
    """Yield `function(task)` for each of `tasks`, in order, using `jobs` workers.

    `jobs` defaults to the number of available cores. If stderr is a terminal, a progress bar is
    labelled with `description`. `use_processes` adds about a second of start-up time, but suits
    operations on small arrays, which hold the GIL.
    """
    jobs = min(resolve_job_count(jobs), len(tasks)) if len(tasks) > 1 else 1
    _raise_malloc_thresholds()
    with threadpool_limits(1, "blas"):
        if jobs <= 1:
            results: Iterator[Result] = map(function, tasks)
        else:
            pool = _create_process_pool(jobs) if use_processes else ThreadPoolExecutor(jobs)
            results = _map_buffered(pool, function, tasks, buffer_size=3 * jobs)
        yield from _add_progress_bar(results, len(tasks), description)


def split_into_batches[Task](
    items: Iterable[Task], sizes: Iterable[int], batch_size: int
) -> list[list[Task]]:
    """Split `items` into consecutive batches whose `sizes` sum to about `batch_size`.

    Batching amortises the overhead of each task.
    """
    offset_items = zip(accumulate(sizes), items, strict=True)
    return [
        [item for _, item in batch]
        for _, batch in groupby(offset_items, lambda pair: pair[0] // batch_size)
    ]


@cache  # a second allocation would come from the heap and have to be zeroed
def _raise_malloc_thresholds() -> None:
    """Make glibc retain freed memory, so that each task's arrays cause no new page faults.

    The page faults can take longer than the task. glibc sets its trim threshold to twice the
    largest block under 32 MB that it has freed. The block allocated here is never accessed.
    """
    bytes(31 << 20)


def resolve_job_count(jobs: int | None) -> int:
    """Return `jobs`, or by default the number of available cores."""
    if jobs:
        return jobs
    import loky  # slow to import

    return int(loky.cpu_count())  # respects a container's CPU quota


def _create_process_pool(jobs: int) -> Executor:
    import loky

    pool: Executor = loky.ProcessPoolExecutor(
        jobs,
        initializer=_initialise_worker,
        initargs=(os.getpid(),),
        env={"OPENBLAS_NUM_THREADS": "1"},
    )
    return pool


def _initialise_worker(parent_pid: int) -> None:
    """Ignore SIGINT, which the parent handles, and exit when process `parent_pid` does."""

    def monitor_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(1)
        os._exit(1)

    _raise_malloc_thresholds()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=monitor_parent, daemon=True).start()


def _map_buffered[Task, Result](
    pool: Executor, function: Callable[[Task], Result], tasks: Sequence[Task], buffer_size: int
) -> Iterator[Result]:
    """Map `function` over `tasks` with at most `buffer_size` pending results, to bound memory."""
    with pool:
        # loky's override of `map` has no `buffersize`.
        yield from Executor.map(pool, function, tasks, buffersize=buffer_size)


def _add_progress_bar[Result](
    results: Iterator[Result], total: int, description: str
) -> Iterable[Result]:
    if not sys.stderr.isatty():
        return results
    from tqdm import tqdm

    progress_bar: Iterable[Result] = tqdm(results, description, total, leave=False, delay=1)
    return progress_bar
