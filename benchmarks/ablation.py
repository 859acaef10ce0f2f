"""An ablation study of `best`: its error rates without each of its components.

Usage: python -m benchmarks.ablation EXP WORK
EXP is a completed LibriSpeech experiment that includes `best`.
"""

import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from benchmarks.recipe_steps import REPOSITORY_ROOT, create_symlinks, format_error_rates, run_step
from speakerfuse.stages.normalise import normalise
from speakerfuse.storage.text.settings_file import format_toml, read_settings
from speakerfuse.storage.trial_lists import read_scores
from speakerfuse.trials import Scores

TEST_CONDITIONS = ("3", "10", "30")
# Overrides of the mel stream's settings, ordered to minimise repeated feature extraction.
VARIANTS: dict[str, dict[str, dict[str, float]]] = {
    "no session compensation": {"subspace": {"frame_weight": 0.0}},
    "alignment on all features": {"subspace": {"align_cepstra": 22, "align_centred": False}},
    "no nuisance directions removed": {"subspace": {"common": 0}},
    "no augmentation": {"augmentation": {"speed_steps": 0, "copies": 0, "speaker_seconds": 1e6}},
    "200 to 3800 Hz": {"front_end": {"low_hz": 200.0, "high_hz": 3800.0}},
}


def print_row(title: str, experiment: Path, scores_per_condition: Iterable[Scores]) -> None:
    cells = [
        format_error_rates(scores, experiment / f"trials/1s_{condition}")
        for scores, condition in zip(scores_per_condition, TEST_CONDITIONS, strict=True)
    ]
    print("|", " | ".join([title, *cells]), "|", flush=True)


def compute_as_norm_scores(raw_directory: Path, top: int) -> Iterable[Scores]:
    """Yield each test condition's scores from `raw_directory`, after AS-norm with `top`."""
    for condition in TEST_CONDITIONS:
        stems = f"1s_test_{condition}", "1s_cohort", f"cohort_test_{condition}"
        scores, cohort, test_cohort = (read_scores(raw_directory / f"{stem}.h5") for stem in stems)
        yield normalise(scores, "as", cohort=cohort, test_cohort=test_cohort, top=top)


def main(experiment: Path, work_directory: Path) -> None:
    top = read_scores(experiment / "scores/best/asnorm_1s_3.h5").provenance["normalisation"]["top"]
    print_row("All", experiment, compute_as_norm_scores(experiment / "best/raw", top))
    raw_paths = (experiment / f"best/raw/1s_test_{condition}.h5" for condition in TEST_CONDITIONS)
    print_row("All, no S-norm", experiment, map(read_scores, raw_paths))
    for raw_directory in sorted(experiment.glob("best/*/raw")):
        scores = compute_as_norm_scores(raw_directory, top)
        print_row(f"{raw_directory.parent.name} alone", experiment, scores)
    link_targets = {name: experiment / name for name in ("data", "maps", "trials")}
    create_symlinks(work_directory, link_targets)
    base_settings = read_settings(REPOSITORY_ROOT / "conf/best/mel.toml")
    for title, overrides in VARIANTS.items():
        sections = {
            name: replace(getattr(base_settings, name), **values)
            for name, values in overrides.items()
        }
        (work_directory / "mel.toml").write_text(format_toml(replace(base_settings, **sections)))
        run_step("best_train", work_directory, work_directory)
        run_step("best_score", work_directory, work_directory, "1s", " ".join(TEST_CONDITIONS))
        scores = compute_as_norm_scores(work_directory / "best/raw", top)
        print_row(f"mel, {title}", experiment, scores)


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
