"""Functions that run variants of a completed experiment with the recipes' step scripts."""

import subprocess
import sys
from pathlib import Path

from speakerfuse.stages.evaluate import evaluate
from speakerfuse.storage.trial_lists import read_key
from speakerfuse.trials import Scores

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]


def create_symlinks(directory: Path, link_targets: dict[str, Path]) -> None:
    """Create or replace a symlink at each key of `link_targets`, relative to `directory`."""
    for relative_path, target in link_targets.items():
        link_path = directory / relative_path
        link_path.parent.mkdir(parents=True, exist_ok=True)
        link_path.unlink(missing_ok=True)
        link_path.symlink_to(target)


def run_step(step_name: str, *arguments: str | Path) -> None:
    argv = [REPOSITORY_ROOT / f"recipes/steps/{step_name}.sh", *arguments]
    if (process := subprocess.run(argv, capture_output=True, text=True)).returncode:
        sys.exit(process.stderr)


def format_error_rates(scores: Scores, key_path: Path) -> str:
    """Return the table cell "EER % / minDCF" of `scores`."""
    metrics = evaluate(scores, read_key(key_path)).metrics
    return f"{100 * metrics.eer:.2f} / {metrics.min_dcf:.3f}"
