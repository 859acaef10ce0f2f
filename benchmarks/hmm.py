"""CPU time of HMM scoring per frame and model, compared with hmmlearn."""

import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.hmmlearn_loop import compute_speaker_percentages
from benchmarks.resource_usage import measure_median_usage
from speakerfuse.stages.inputs.model_arrays import load_hmm
from speakerfuse.storage.archives.features import FeatureArchive
from speakerfuse.storage.archives.models import ModelArchive
from speakerfuse.storage.trial_lists import read_scores

N_HMMLEARN_TRIALS = 100
# Options of `score`, minimum speed-up, and maximum mean score difference in percentage points.
CASES = [("", 300, 0.2), ("--beam 0", None, 0.01)]
ROW_FORMAT = "{:<30}{:>10}{:>12}{:>10}{:>10}{:>8}{:>12}  {}"


def compare_with_hmmlearn(work_directory: Path, experiment_name: str) -> list[bool]:
    """Print a row for each case, and return whether each met its target and tolerance.

    speakerfuse is timed as a process that scores all pairs; hmmlearn in-process, on a sample.
    """
    models_path = f"{experiment_name}/hmm/models/enrol.h5"
    features_path = f"{experiment_name}/features/cohort.h5"
    with (
        ModelArchive(work_directory / models_path) as models,
        FeatureArchive(work_directory / features_path) as features,
    ):
        background_model, mean_shifts = load_hmm(models), models.read_array("models")
        shape = len(mean_shifts), len(features.metadata)
        rows, columns = np.random.default_rng(0).integers(shape, size=(N_HMMLEARN_TRIALS, 2)).T
        segments = [features.read_segment_frames(column) for column in columns]
        n_scored_frames = len(mean_shifts) * features.n_frames
    with threadpool_limits(1):
        compute_speaker_percentages(background_model, mean_shifts[0], segments[0])  # warm-up
        start_time = time.process_time()
        hmmlearn_scores = [
            compute_speaker_percentages(background_model, mean_shifts[row], frames)["frames"]
            for row, frames in zip(rows, segments, strict=True)
        ]
        hmmlearn_seconds_per_frame = (time.process_time() - start_time) / sum(map(len, segments))

    n_loop_states = 2 * background_model.n_states
    print(f"\nCPU nanoseconds per frame and model, in a loop of {n_loop_states} states.")
    column_names = ["sf", "hmmlearn", "sf MB", "speed-up", "target", "difference"]
    print(ROW_FORMAT.format("job", *column_names, ""))
    pass_flags = []
    for options, min_speed_up, tolerance in CASES:
        usage = measure_median_usage(
            f"speakerfuse score {models_path} {features_path} {options} -o hmm_scores.h5 --jobs 1",
            work_directory,
        )
        seconds_per_frame = usage.cpu_seconds / n_scored_frames
        speed_up = hmmlearn_seconds_per_frame / seconds_per_frame
        scores = read_scores(work_directory / "hmm_scores.h5").values.reshape(shape)[rows, columns]
        difference = np.abs(scores - hmmlearn_scores).mean()
        failures = ["MISSED"] * (speed_up < (min_speed_up or 0))
        failures += ["RESULTS DIFFER"] * (not difference <= tolerance)
        table_row = ROW_FORMAT.format(
            f"HMM scoring {options}",
            f"{seconds_per_frame * 1e9:.0f}",
            f"{hmmlearn_seconds_per_frame * 1e9:.0f}",
            f"{usage.peak_megabytes:.0f}",
            f"{speed_up:.0f}",
            min_speed_up or "none",
            f"{difference:.2g}",
            ", ".join(failures) or "ok",
        )
        print(table_row, flush=True)
        pass_flags.append(not failures)
    return pass_flags
