"""Process wall times of `compare`, `identify`, `verify` and `enrol`, with a packed cohort."""

from pathlib import Path

import numpy as np

from benchmarks.resource_usage import measure_median_usage, measure_usage
from speakerfuse.numerics import synthesis
from speakerfuse.storage.audio.decoding import write_wav
from speakerfuse.storage.model_paths import get_default_network_path

SAMPLE_RATE = 8000
COHORT_SIZE = 300
GALLERY_SIZE = 2000
# Each case's speakerfuse arguments, and its target in seconds.
CASES = {
    "compare two 30 s files": ("compare test/0.wav test/1.wav", 1.0),
    f"identify among {GALLERY_SIZE:,}": ("identify test/0.wav --gallery gallery.h5", 2.0),
    f"verify among {GALLERY_SIZE:,}": ("verify 0 test/0.wav --gallery gallery.h5", None),
    f"enrol among {GALLERY_SIZE:,}": ("enrol 0 test/1.wav --gallery gallery.h5 --replace", None),
}
NETWORK_CASE = "compare test/0.wav test/1.wav --system campplus", 3.0  # on two cores


def time_recognition(work_directory: Path) -> list[bool]:
    """Print the time and memory of each case, and return whether each met its target."""
    rng = np.random.default_rng(0)
    for set_name, n_speakers, seconds in (
        ("test", 2, 30),
        ("cohort", COHORT_SIZE, 8),
        ("enrolment", GALLERY_SIZE, 6),
    ):
        for index in range(n_speakers):
            speaker = synthesis.generate_speaker(rng, index % 2 == 1)
            samples = synthesis.synthesise_utterance(speaker, seconds, rng).samples
            write_wav(work_directory / set_name / f"{index}.wav", samples, SAMPLE_RATE)
    measure_usage(
        "rm -f gallery.h5; speakerfuse pack starter --cohort cohort -o system.h5;"
        "speakerfuse enrol --data enrolment --gallery gallery.h5 --system starter",
        work_directory,
        n_cores=2,
    )
    print(f"\nWall seconds and peak memory on one core, with a cohort of {COHORT_SIZE}.")
    cases = {name: (f"{line} --system system.h5", limit) for name, (line, limit) in CASES.items()}
    if get_default_network_path().exists():
        cases["compare with the network"] = NETWORK_CASE
    pass_flags = []
    for name, (arguments, max_seconds) in cases.items():
        n_cores = 2 if "campplus" in arguments else 1
        usage = measure_median_usage(f"speakerfuse {arguments}", work_directory, n_cores=n_cores)
        has_passed = max_seconds is None or usage.wall_seconds < max_seconds
        print(
            f"{name:<26}{usage.wall_seconds:.2f} s (target {max_seconds}), "
            f"{usage.peak_megabytes:.0f} MB:",
            "ok" if has_passed else "MISSED",
            flush=True,
        )
        pass_flags.append(has_passed)
    return pass_flags
