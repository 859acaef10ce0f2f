"""Time and memory of the GMM steps on synthetic data of NIST 1998's size, and of ten times that."""

import shlex
import shutil
from pathlib import Path

import numpy as np

from benchmarks.recipe_steps import REPOSITORY_ROOT
from benchmarks.resource_usage import ResourceUsage, measure_usage
from benchmarks.synthetic_data import write_audio_files, write_data_set
from speakerfuse.storage.text.tables import write_rows

N_TARGETS = 500
N_TESTS = 5000
TRIALS_PER_TEST = 10
N_SPEAKERS = 100
MAX_MEGABYTES = 4000
DET_COMMAND = "speakerfuse det scores/gmm/bilateral_1s_30.h5 --key trials/1s_30 --intervals"
STAGE_COMMANDS = {
    "features": ["extract.sh . enrol test_30"],
    "models and cohort scores": ["models.sh . gmm enrol 1s", "models.sh . gmm test_30"],
    "train-test": ["train_test.sh . gmm 1s 30"],
    "test-train": ["test_train.sh . gmm 1s 30"],
    "bilateral and error rates": ["bilateral.sh . gmm 1s 30", DET_COMMAND],
}


def time_scaling(work_directory: Path) -> list[bool]:
    """Print each stage's usage at both sizes, and return whether the targets were met."""
    long_files, short_files = (
        write_audio_files(work_directory / f"audio_{seconds}", N_SPEAKERS, seconds)
        for seconds in (120, 30)
    )
    small_run, large_run = (
        _run_experiment(work_directory / "exp", long_files, short_files, scale_factor)
        for scale_factor in (1, 10)
    )
    print(f"\n{N_TARGETS} targets and {N_TESTS:,} tests, and ten times as many, on two cores.")
    for stage in STAGE_COMMANDS:
        cells = (
            f"{usage.wall_seconds:7.1f} s{usage.peak_megabytes:6.0f} MB"
            for usage in (small_run[stage], large_run[stage])
        )
        print(f"{stage:<28}", *cells)
    small_seconds, large_seconds = (
        sum(usage.wall_seconds for usage in run.values()) for run in (small_run, large_run)
    )
    peak_megabytes = max(usage.peak_megabytes for usage in large_run.values())
    has_passed = large_seconds <= 10 * small_seconds and peak_megabytes <= MAX_MEGABYTES
    print(
        f"{small_seconds:.0f} s and {large_seconds:.0f} s: "
        f"{large_seconds / small_seconds:.1f} times (at most 10), "
        f"in {peak_megabytes:.0f} MB (at most {MAX_MEGABYTES}):",
        "ok" if has_passed else "MISSED",
        flush=True,
    )
    return [has_passed]


def _run_experiment(
    experiment: Path, long_files: list[Path], short_files: list[Path], scale_factor: int
) -> dict[str, ResourceUsage]:
    """Return the usage of each stage.

    The UBM and the cohort's features do not depend on `scale_factor`, so they are not timed.
    """
    shutil.rmtree(experiment, ignore_errors=True)
    write_data_set(experiment / "data/background", long_files, N_SPEAKERS)
    write_data_set(experiment / "data/cohort", short_files, 2 * N_SPEAKERS)
    model_ids = write_data_set(experiment / "data/enrol", long_files, N_TARGETS * scale_factor)
    test_ids = write_data_set(experiment / "data/test_30", short_files, N_TESTS * scale_factor)
    write_rows(experiment / "maps/1s", zip(model_ids, model_ids, strict=True))
    rng, trials, n_models = np.random.default_rng(0), [], len(model_ids)
    for index, test_id in enumerate(test_ids):
        # An even offset from the target model selects a non-target of the same sex.
        offsets = 2 * rng.choice(n_models // 2 - 1, TRIALS_PER_TEST - 1, replace=False) + 2
        trials.append((model_ids[index % n_models], test_id, "target"))
        trials += [
            (model_ids[(index + offset) % n_models], test_id, "nontarget") for offset in offsets
        ]
    write_rows(experiment / "trials/1s_30", trials)

    def run_commands(commands: list[str]) -> ResourceUsage:
        steps_directory = shlex.quote(str(REPOSITORY_ROOT / "recipes/steps"))
        script = "\n".join([f"PATH={steps_directory}:$PATH", *commands])
        return measure_usage(script, experiment, n_cores=2)

    run_commands(["extract.sh . background cohort", "train_ubm.sh ."])
    usages = {stage: run_commands(commands) for stage, commands in STAGE_COMMANDS.items()}
    shutil.rmtree(experiment)
    return usages
