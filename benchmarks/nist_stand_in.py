"""Substitute NIST discs, in the layout that conf/nist.toml expects, made from other speech.

Usage: python -m benchmarks.nist_stand_in EXP DISCS
EXP is a LibriSpeech experiment. Its evaluation speakers fill the 1998 discs, and its background
speakers the 1997 discs.
"""

import random
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from speakerfuse.storage.audio.data_directory import read_data_directory

SAMPLE_RATE = 8000
# Each training part's call index, and its start and end in minutes.
PARTS_97 = {"s1a": (0, 0, 1), "s1b": (0, 1, 2), "s2": (1, 0, 1), "hs2": (1, 1, 2)}
PARTS_98 = PARTS_97 | {"s1r": (0, 2, 2.5), "s2a": (1, 0, 1), "s2r": (1, 1, 1.5)}
del PARTS_98["s2"], PARTS_98["hs2"]
_MAX_TESTS_PER_CALL = 5
_MAX_MODELS_PER_TEST = 10


@dataclass(frozen=True)
class Caller:
    name: str
    sex: str
    calls: list[np.ndarray]
    is_target: bool  # a target's first two calls are its training data


def write_sphere(path: Path, samples: np.ndarray) -> None:
    """Write a mu-law SPHERE file with an upper-case name, as on the original CD-ROMs."""
    path = path.with_name(path.name.upper())
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, SAMPLE_RATE, format="NIST", subtype="ULAW")


def write_discs(
    disc_prefix: Path,
    callers: list[Caller],
    training_parts: dict[str, Any],
    seconds_per_minute: float = 60,
    has_index: bool = True,
) -> list[str]:
    """Write one disc per sex, and return the lines of the key.

    `seconds_per_minute` scales every duration.
    """
    rng, key_lines, index_lines = random.Random(0), [], defaultdict(list)
    for caller in callers:
        disc = disc_prefix.with_name(f"{disc_prefix.name}{caller.sex}".upper())
        non_target_names = [
            candidate.name
            for candidate in callers
            if candidate.is_target and candidate.sex == caller.sex and candidate is not caller
        ]
        for part, (call_index, *span) in training_parts.items() if caller.is_target else ():
            start, stop = (round(minutes * seconds_per_minute * SAMPLE_RATE) for minutes in span)
            if call_index < len(caller.calls) and len(caller.calls[call_index]) >= stop:
                path = disc / "TRAIN" / part.upper() / f"{caller.name}.wav"
                write_sphere(path, caller.calls[call_index][start:stop])
        block_size = round(seconds_per_minute / 2 * SAMPLE_RATE)
        for test_call_index, call in enumerate(caller.calls[2 * caller.is_target :]):
            for start in range(0, len(call) - block_size + 1, block_size)[:_MAX_TESTS_PER_CALL]:
                test_id = "".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=8))
                model_names = [caller.name] * caller.is_target
                model_names += rng.sample(non_target_names, len(non_target_names))
                line_code = (
                    "-" if not caller.is_target else "1h:" if test_call_index == 0 else "other"
                )
                for seconds in (3, 10, 30):
                    n_samples = max(block_size * seconds // 30, SAMPLE_RATE)
                    test_directory = disc / f"TEST/{seconds}"
                    write_sphere(test_directory / f"{test_id}.wav", call[start : start + n_samples])
                    index_lines[test_directory / "TESTS.NDX"].append(
                        f"{test_id} {' '.join(sorted(model_names[:_MAX_MODELS_PER_TEST]))}\n"
                    )
                    label = "tar" if caller.is_target else "non"
                    key_lines.append(
                        f"{test_id} {seconds} {n_samples / SAMPLE_RATE} - {caller.name} - A "
                        f"{caller.sex} {label} {line_code}{' -' * 13}\n"
                    )
    for path, lines in index_lines.items() if has_index else ():
        path.write_text("".join(lines))
    return key_lines


def _read_calls(data_directory: Path) -> dict[tuple[str, str], list[np.ndarray]]:
    """Return the samples of each chapter by (speaker, sex), in order of descending length."""
    calls_by_speaker = defaultdict(list)
    for recording in read_data_directory(data_directory):
        segment = recording.segments[0]
        samples, _ = soundfile.read(recording.source.location, dtype="f4")
        calls_by_speaker[segment.speaker, segment.sex].append(samples)
    return {
        speaker: sorted(calls, key=len, reverse=True) for speaker, calls in calls_by_speaker.items()
    }


def _can_be_target(calls: list[np.ndarray]) -> bool:
    """Return whether `calls` has training calls of 120 s and 60 s, and at least one test call."""
    return (
        len(calls) > 2 and len(calls[0]) >= 120 * SAMPLE_RATE and len(calls[1]) >= 60 * SAMPLE_RATE
    )


def main(experiment: Path, output_directory: Path) -> None:
    callers = [
        Caller(name, sex, calls, _can_be_target(calls))
        for (name, sex), calls in _read_calls(experiment / "data/test_30").items()
    ]
    output_directory.mkdir(parents=True, exist_ok=True)
    key_lines = write_discs(output_directory / "sid98e1", callers, PARTS_98)
    (output_directory / "key").write_text("".join(key_lines))
    callers = [
        Caller(name, sex, calls[:2], is_target=True)
        for (name, sex), calls in _read_calls(experiment / "data/background").items()
    ]
    write_discs(output_directory / "sid97e1", callers, PARTS_97)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
