"""Each GMM kernel's throughput, as a fraction of the float32 matrix multiplication rate."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from speakerfuse.numerics.gmm.scoring import compute_llr_sums
from speakerfuse.numerics.gmm.selection import select_gaussians
from speakerfuse.numerics.gmm.statistics import accumulate_statistics
from speakerfuse.stages.inputs.model_arrays import load_mixture
from speakerfuse.storage.archives.features import FeatureArchive
from speakerfuse.storage.archives.models import ModelArchive

N_TOP_GAUSSIANS = 5
MATRIX_SIZE = 2048


def print_kernel_efficiency(models_path: Path, features_path: Path) -> None:
    """Print each kernel's FLOP rate relative to that of a large matrix product.

    Only matrix products count as operations; exponentials, sorting and sums add only time.
    """
    with ModelArchive(models_path) as models, FeatureArchive(features_path) as features:
        ubm, mean_shifts = load_mixture(models), models.read_array("models")
        segments = [features.read_segment_frames(row) for row in range(32)]
    frames, matrix = np.concatenate(segments), np.ones((MATRIX_SIZE, MATRIX_SIZE), np.float32)
    n_density_operations = 2 * frames.size * 2 * ubm.n_components
    n_delta_operations = 2 * frames.size * N_TOP_GAUSSIANS * len(mean_shifts)
    with threadpool_limits(1):
        peak_flops = 2 * MATRIX_SIZE**3 / _measure_median_seconds(lambda: matrix @ matrix)
    print(
        f"\nOne core multiplies large float32 matrices at {peak_flops / 1e9:.0f} GFLOP/s. "
        "Relative to that:"
    )
    for name, n_operations, kernel in (
        ("selection", n_density_operations, lambda: select_gaussians(ubm, frames, N_TOP_GAUSSIANS)),
        ("EM statistics", n_density_operations, lambda: accumulate_statistics(ubm, frames)),
        (
            "scoring, with its selection",
            n_density_operations + n_delta_operations,
            lambda: compute_llr_sums(ubm, lambda: [mean_shifts], segments, N_TOP_GAUSSIANS),
        ),
    ):
        efficiency = n_operations / _measure_median_seconds(kernel) / peak_flops
        print(f"{name:<30}{efficiency:.0%}", flush=True)


def _measure_median_seconds(function: Callable[[], object]) -> float:
    durations = []
    for _ in range(9):
        start_time = time.thread_time()
        function()
        durations.append(time.thread_time() - start_time)
    return float(np.median(durations))
