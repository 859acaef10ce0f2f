import threading

import numpy as np
from harness import run_shell
from threadpoolctl import threadpool_info, threadpool_limits

from speakerfuse.parallel import map_parallel


def test_tasks_run_concurrently_with_one_blas_thread_each():
    barrier = threading.Barrier(2, timeout=60)

    def run_task(task):
        barrier.wait()
        thread_counts = [
            pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"
        ]
        return np.square(task), max(thread_counts, default=1)

    with threadpool_limits(2, "blas"):
        assert list(map_parallel(run_task, range(4), 2, "")) == [(0, 1), (1, 1), (4, 1), (9, 1)]


def test_pending_task_count_is_bounded():
    started_tasks = []
    for task in map_parallel(lambda task: started_tasks.append(task) or task, range(500), 2, ""):
        assert len(started_tasks) <= task + 7
    assert len(started_tasks) == 500


def test_blas_thread_limit_applies_to_jit_kernels(linked_experiment):
    program = """
from pathlib import Path
from threadpoolctl import threadpool_info
from speakerfuse.numerics.hmm.family import HmmFamily
from speakerfuse.stages.adapt import adapt

def build_model_spy(*arguments, build_model=HmmFamily.build_model):
    model = build_model(*arguments)
    blas_pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    print(max((pool["num_threads"] for pool in blas_pools), default=1))
    return model

HmmFamily.build_model = build_model_spy
adapt(Path("hmm.h5"), Path("enrol.h5"), Path("out.h5"), jobs=1)
"""
    assert run_shell('OPENBLAS_NUM_THREADS=2 python -c "$1"', program).stdout.split() == ["1"] * 18
