"""The entry point of `make bench`, which compares speakerfuse with Kaldi and hmmlearn.

The exit status is 1 if a target is missed or the toolkits' results differ.
"""

import os
import shlex
import shutil
import sys
from pathlib import Path

import click

from benchmarks import inputs
from benchmarks.hmm import compare_with_hmmlearn
from benchmarks.interfaces import time_interfaces
from benchmarks.kaldi_comparisons import KALDI_COMPARISONS, KaldiComparison
from benchmarks.kernels import print_kernel_efficiency
from benchmarks.plda import prepare_plda
from benchmarks.recognition import time_recognition
from benchmarks.resource_usage import MIN_TWO_JOB_SPEED_UP, measure_median_usage, measure_usage
from benchmarks.scale import time_scaling
from speakerfuse.storage.model_paths import get_default_network_path

RECIPES_DIRECTORY = Path(__file__).resolve().parents[1] / "recipes"
MAX_RECIPE_SECONDS = {"gmm": 360, "hmm": 1200, "opd": 300, "best": 900, "fused": 2700}
MAX_RECIPE_MEGABYTES = 3000
EXPERIMENT_NAMES = {
    "gmm": "exp",
    "hmm": "exp_hmm",
    "opd": "exp_opd",
    "best": "exp_best",
    "fused": "exp_fused",
}
RECIPE_BENCHMARKS = ("opd", "best", "fused")
BENCHMARK_NAMES = (
    *KALDI_COMPARISONS,
    "hmm",
    *RECIPE_BENCHMARKS,
    "recognition",
    "interfaces",
    "scale",
)
ROW_FORMAT = "{:<30}{:>10}{:>10}{:>10}{:>10}{:>10}{:>8}{:>12}  {}"


@click.command()
@click.option(
    "--kaldi", "kaldi_prefix", type=Path, required=True, help="The directory with Kaldi's bin/."
)
@click.option(
    "--work", "work_directory", type=Path, required=True, help="A scratch directory (about 60 GB)."
)
@click.option("--corpus", type=Path, help="The LibriSpeech directory.  [default: synthetic speech]")
@click.option(
    "--only",
    "requested_names",
    type=click.Choice(BENCHMARK_NAMES),
    multiple=True,
    help="Run only these benchmarks.",
)
def main(
    kaldi_prefix: Path, work_directory: Path, corpus: Path | None, requested_names: tuple[str, ...]
) -> None:
    if not corpus and set(RECIPE_BENCHMARKS) & set(requested_names):
        raise click.UsageError("opd, best and fused time the LibriSpeech recipe: give --corpus.")
    search_path = [Path(sys.executable).parent, kaldi_prefix.resolve() / "bin", os.environ["PATH"]]
    os.environ["PATH"] = os.pathsep.join(map(str, search_path))
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # both toolkits use native kernels
        os.environ.pop(variable, None)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has cached bytecode
    work_directory = work_directory.resolve()
    work_directory.mkdir(parents=True, exist_ok=True)
    selected_names = requested_names or BENCHMARK_NAMES
    comparisons = [
        comparison for name in selected_names for comparison in KALDI_COMPARISONS.get(name, [])
    ]
    systems = ["gmm"] * bool(set(selected_names) & {"features", "em", "scoring"})
    systems += ["hmm"] * ("hmm" in selected_names)
    systems += [system for system in RECIPE_BENCHMARKS if system in selected_names and corpus]
    if "fused" in systems and not requested_names and not get_default_network_path().exists():
        print("fused is skipped: run `speakerfuse download`.")
        systems.remove("fused")
    pass_flags = prepare_models(work_directory, corpus, systems) if systems else []
    if "eer" in selected_names:
        inputs.write_score_lists(work_directory)
    if "plda" in selected_names:
        prepare_plda(work_directory)
    if comparisons:
        print("\nCPU seconds and peak memory of speakerfuse (sf) and Kaldi processes on one core.")
        column_names = ["sf s", "Kaldi s", "sf MB", "Kaldi MB", "speed-up", "target", "difference"]
        print(ROW_FORMAT.format("job", *column_names, ""))
        pass_flags += [run_comparison(comparison, work_directory) for comparison in comparisons]
        print("Kaldi has no program that scores many models at once: it rereads the features.")
    if "scoring" in selected_names:
        print_kernel_efficiency(
            work_directory / "exp/gmm/models/enrol.h5", work_directory / "exp/features/test_30.h5"
        )
    if "hmm" in selected_names:
        experiment_name = EXPERIMENT_NAMES["hmm"] if corpus else "exp"
        pass_flags += compare_with_hmmlearn(work_directory, experiment_name)
    if "recognition" in selected_names:
        pass_flags += time_recognition(work_directory / "recognition")
    if "interfaces" in selected_names:
        pass_flags += time_interfaces(work_directory / "interfaces")
    if "scale" in selected_names:
        pass_flags += time_scaling(work_directory / "scale")
    sys.exit(not all(pass_flags))


def prepare_models(work_directory: Path, corpus: Path | None, systems: list[str]) -> list[bool]:
    """Train the models that both toolkits use.

    With `corpus`, also time each system's recipe, and return whether each met its targets.
    """
    pass_flags, steps_directory = [], shlex.quote(str(RECIPES_DIRECTORY / "steps"))
    experiment = work_directory / "exp"
    if corpus:
        pass_flags = [time_recipe(work_directory, corpus, system) for system in systems]
        commands = [
            f"{steps_directory}/models.sh {EXPERIMENT_NAMES[system]} {system} enrol"
            for system in systems
            if system in ("gmm", "hmm")
        ]
    else:
        print("Synthetic speech. For the published figures: make bench CORPUS=path/to/LibriSpeech")
        shutil.rmtree(experiment, ignore_errors=True)
        inputs.write_synthetic_experiment(experiment)
        commands = [f"{steps_directory}/extract.sh exp background cohort enrol test_30"]
        for system in systems:
            training_step = {"gmm": "train_ubm.sh", "hmm": "train_hmm.sh"}[system]
            commands.append(f"{steps_directory}/{training_step} exp")
            commands.append(f"{steps_directory}/models.sh exp {system} enrol")
    measure_usage("\n".join(commands), work_directory, n_cores=2)
    if "gmm" in systems:
        inputs.export_features(experiment / "features/test_30.h5", work_directory / "features.ark")
        inputs.export_models(experiment / "gmm/models/enrol.h5", work_directory / "models")
    return pass_flags


def time_recipe(work_directory: Path, corpus: Path, system: str) -> bool:
    """Run the LibriSpeech recipe for `system`, and return whether it met its targets."""
    argv = [RECIPES_DIRECTORY / "librispeech/run.sh", "--corpus", corpus.resolve()]
    options = f"--exp {EXPERIMENT_NAMES[system]} --fold test --systems {system}"
    # The recipe would resume an existing experiment.
    shutil.rmtree(work_directory / EXPERIMENT_NAMES[system], ignore_errors=True)
    usage = measure_usage(f"{shlex.join(map(str, argv))} {options}", work_directory, n_cores=2)
    max_seconds = MAX_RECIPE_SECONDS[system]
    has_passed = usage.wall_seconds <= max_seconds and usage.peak_megabytes <= MAX_RECIPE_MEGABYTES
    print(
        f"LibriSpeech's test fold on two cores, {system}: "
        f"{usage.wall_seconds:.0f} s (at most {max_seconds}), "
        f"{usage.peak_megabytes:.0f} MB (at most {MAX_RECIPE_MEGABYTES}):",
        "ok" if has_passed else "MISSED",
        flush=True,
    )
    return has_passed


def run_comparison(comparison: KaldiComparison, work_directory: Path) -> bool:
    """Print the table row of `comparison`, and return whether it met its targets and tolerance."""
    script = comparison.speakerfuse_script
    usage = measure_median_usage(script, work_directory)
    kaldi_usage = measure_median_usage(comparison.kaldi_script, work_directory)
    speed_up = kaldi_usage.cpu_seconds / usage.cpu_seconds
    difference = comparison.compute_difference(work_directory)
    failures = []
    if speed_up < (comparison.min_speed_up or 0) or usage.peak_megabytes > comparison.max_megabytes:
        failures.append("MISSED")
    if not difference <= comparison.tolerance:
        failures.append("RESULTS DIFFER")
    row = ROW_FORMAT.format(
        comparison.name,
        f"{usage.cpu_seconds:.2f}",
        f"{kaldi_usage.cpu_seconds:.2f}",
        f"{usage.peak_megabytes:.0f}",
        f"{kaldi_usage.peak_megabytes:.0f}",
        f"{speed_up:.1f}",
        comparison.min_speed_up or "none",
        f"{difference:.2g}",
        ", ".join(failures) or "ok",
    )
    print(row, flush=True)
    if "--jobs 1" in script:
        two_job_script = script.replace("--jobs 1", "--jobs 2")
        two_job_usage = measure_median_usage(two_job_script, work_directory, n_cores=2)
        two_job_speed_up = usage.wall_seconds / two_job_usage.wall_seconds
        two_job_failures = ["MISSED"] * (two_job_speed_up < MIN_TWO_JOB_SPEED_UP)
        failures += two_job_failures
        print(
            f"  two jobs: {two_job_speed_up:.2f} times as fast (target {MIN_TWO_JOB_SPEED_UP})",
            *two_job_failures,
        )
    return not failures


main()
