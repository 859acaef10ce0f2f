"""Error rates of each back end on the network's embeddings, with 1 session and 3 s tests.

Usage: python -m benchmarks.backends EXP WORK
EXP is a completed LibriSpeech experiment with `fused`. The rows that change the network's settings
embed the enrolments and tests again.
"""

import sys
from pathlib import Path
from typing import get_args

from benchmarks.recipe_steps import format_error_rates
from speakerfuse.settings import BackendMethod, BackendTraining, Network
from speakerfuse.stages.embed import embed
from speakerfuse.stages.inputs.backend_scorer import BackendOptions
from speakerfuse.stages.score import score
from speakerfuse.stages.train_backend import train_backend
from speakerfuse.storage.text.maps import read_map
from speakerfuse.storage.trial_lists import read_trials

_SET_NAMES = ("enrol", "test_3")


def main(experiment: Path, work_directory: Path) -> None:
    key_path, background = experiment / "trials/1s_3", experiment / "fused/background.h5"
    trials, pool = read_trials(key_path), read_map(experiment / "maps/1s")

    def print_row(name: str, directory: Path, options: BackendOptions = BackendOptions()) -> None:
        enrolments, tests = (directory / f"{set_name}.h5" for set_name in _SET_NAMES)
        scores = score(enrolments, tests, trials, pool=pool, backend_options=options)
        print(f"| {name} | {format_error_rates(scores, key_path)} |", flush=True)

    embeddings_directory = experiment / "neural/embeddings"
    print_row("Plain cosine", embeddings_directory)
    print_row("AS-norm", embeddings_directory, BackendOptions(cohort=background))
    for method in get_args(BackendMethod):
        train_backend([background], work_directory / "backend.h5", BackendTraining(method))
        print_row(method, embeddings_directory, BackendOptions(work_directory / "backend.h5"))
    for set_name in _SET_NAMES:
        output = work_directory / f"{set_name}.h5"
        embed(experiment / "data" / set_name, output, settings=Network(dither_db=0))
    print_row("Plain cosine, no dither", work_directory)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
