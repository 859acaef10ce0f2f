"""Error rates of an experiment's systems on simulated channels.

Usage: python -m benchmarks.channels EXP WORK [STREAMS]
EXP is a completed LibriSpeech experiment with `best`, and optionally `gmm` and `fused`. Its
background models, back end and clean cohort are used unchanged.
"""

import sys
from pathlib import Path

from benchmarks.channel_simulation import build_test_channels, write_degraded_data
from benchmarks.recipe_steps import REPOSITORY_ROOT, create_symlinks, format_error_rates, run_step
from speakerfuse.stages.embed import embed
from speakerfuse.stages.score import score
from speakerfuse.storage.text.maps import read_map
from speakerfuse.storage.trial_lists import read_scores, read_trials, write_trial_list


def prepare_degraded_sets(experiment: Path, work_directory: Path) -> dict[str, Path]:
    """Return, by channel name, a directory with degraded copies of the sets enrol and test_10."""
    channel_directories = {}
    for channel_name, channel in build_test_channels(experiment / "data/background").items():
        channel_directories[channel_name] = work_directory / "data" / channel_name
        for set_name in ("enrol", "test_10"):
            output_directory = channel_directories[channel_name] / set_name
            if not (output_directory / "utt2spk").exists():
                write_degraded_data(experiment / "data" / set_name, channel, output_directory)
    return channel_directories


def evaluate_systems(
    experiment: Path,
    variant_directory: Path,
    enrolment_data: Path,
    test_data: Path,
    streams_directory: Path,
) -> dict[str, str]:
    """Run the systems of `experiment` in `variant_directory`; return their error rates as text."""
    data_links = {"data/enrol": enrolment_data, "data/test_10": test_data}
    shared_paths = ["data/cohort", "maps", "trials", "gmm/world.h5", "fused/backend.h5"]
    shared_paths += [
        str(path.relative_to(experiment)) for path in experiment.glob("best/*/world.h5")
    ]
    shared_links = {path: experiment / path for path in shared_paths}
    create_symlinks(variant_directory, data_links | shared_links)
    run_step("best_score", variant_directory, streams_directory, "1s", "10")
    scorings = ["best/asnorm"]
    if (experiment / "gmm/world.h5").exists():
        run_step("extract", variant_directory, "cohort", "enrol", "test_10")
        run_step("models", variant_directory, "gmm", "enrol", "1s")
        run_step("models", variant_directory, "gmm", "test_10")
        for step_name in ("train_test", "test_train", "bilateral"):
            run_step(step_name, variant_directory, "gmm", "1s", "10")
        scorings.insert(0, "gmm/bilateral")
    if (experiment / "fused/backend.h5").exists():
        score_network_systems(experiment, variant_directory, enrolment_data, test_data)
        scorings += ["neural/cosine", "fused/backend", "fused/sum"]
    key_path = experiment / "trials/1s_10"
    return {
        scoring: format_error_rates(
            read_scores(variant_directory / f"scores/{scoring}_1s_10.h5"), key_path
        )
        for scoring in scorings
    }


def score_network_systems(
    experiment: Path, variant_directory: Path, enrolment_data: Path, test_data: Path
) -> None:
    """Write the scores of neural and fused. Each degraded set is embedded once, beside its data."""
    links = {}
    for data in (enrolment_data, test_data):
        name = f"neural/embeddings/{data.name}.h5"
        links[name] = (
            experiment / name if data.is_relative_to(experiment) else data.with_suffix(".h5")
        )
        if not links[name].exists():
            embed(data, links[name])
    create_symlinks(variant_directory, links)
    enrolments, tests = links.values()
    trials, pool = read_trials(experiment / "trials/1s_10"), read_map(experiment / "maps/1s")
    cosines = score(enrolments, tests, trials, pool=pool)
    write_trial_list(cosines, variant_directory / "scores/neural/cosine_1s_10.h5")
    run_step("fused_score", variant_directory, "1s", "10")


def main(
    experiment: Path, work_directory: Path, streams_directory: Path = REPOSITORY_ROOT / "conf/best"
) -> None:
    for name, channel_directory in prepare_degraded_sets(experiment, work_directory).items():
        for sides, enrolment_data in {
            "tests": experiment / "data/enrol",
            "both": channel_directory / "enrol",
        }.items():
            test_data = channel_directory / "test_10"
            cells = evaluate_systems(
                experiment, work_directory / "exp", enrolment_data, test_data, streams_directory
            )
            print(f"{name}, {sides}:", *map(" ".join, cells.items()), sep="  ", flush=True)


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
