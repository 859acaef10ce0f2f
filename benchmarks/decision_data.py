"""The data on which the shipped calibrations are trained and tested, at 16 kHz.

Usage: python -m benchmarks.decision_data LIBRISPEECH SPEECHOCEAN AN4 AUDIOMNIST OUTPUT
It writes a data directory for each population under OUTPUT/train and OUTPUT/test. They have no
speaker in common. A recording is a session's utterances, joined.
"""

import json
import sys
from collections.abc import Iterator
from itertools import groupby, product
from pathlib import Path

import numpy as np

from speakerfuse.numerics.features.conditions import SAMPLE_RATE
from speakerfuse.storage.audio.data_directory import write_data_directory
from speakerfuse.storage.audio.decoding import AudioSource, read_audio, write_wav
from speakerfuse.storage.audio.segment import Segment

MAX_SECONDS = 90
MAX_CHILD_AGE = 15

type Session = tuple[str, Segment, list[Path]]  # its data directory, labels and audio files


def make_session(set_name: str, speaker: str, name: str, sex: str, paths: list[Path]) -> Session:
    recording = f"{speaker}-{name}"
    segment = Segment(recording, recording, speaker=speaker, sex=sex, session=recording)
    return set_name, segment, paths


def list_librispeech_sessions(corpus: Path) -> Iterator[Session]:
    rows = (line.split("|") for line in (corpus / "SPEAKERS.TXT").read_text().splitlines())
    sexes = {row[0].strip(): row[1].strip().lower() for row in rows if row[0].strip().isdigit()}
    for part, prefix in (("train", "dev"), ("test", "test")):
        for chapter in filter(Path.is_dir, sorted(corpus.glob(f"{prefix}-*/*/*"))):
            speaker, paths = chapter.parent.name, sorted(chapter.glob("*.flac"))
            yield make_session(f"{part}/librispeech", speaker, chapter.name, sexes[speaker], paths)


def list_speechocean_sessions(corpus: Path) -> Iterator[Session]:
    for part in ("train", "test"):
        ages, sexes = (
            dict(map(str.split, (corpus / part / name).read_text().splitlines()))
            for name in ("spk2age", "spk2gender")
        )
        for speaker, age in ages.items():
            population = "children" if int(age) <= MAX_CHILD_AGE else "learners"
            paths = sorted(corpus.glob(f"WAVE/SPEAKER{speaker}/*.WAV"))
            yield make_session(f"{part}/{population}", speaker, "0", sexes[speaker], paths)


def list_an4_sessions(corpus: Path) -> Iterator[Session]:
    for index, directory in enumerate(sorted(corpus.glob("wav/*/*"))):
        speaker, part = directory.name, "test" if index % 2 else "train"
        sex, paths = speaker[0], sorted(directory.glob("*.wav"))
        yield make_session(f"{part}/an4", speaker, "0", sex, paths)


def list_audiomnist_sessions(corpus: Path) -> Iterator[Session]:
    """Every speaker counts from 0 to 9 repeatedly."""
    for speaker, labels in json.loads((corpus / "data/audioMNIST_meta.txt").read_text()).items():
        directory, indices = corpus / "data" / speaker, product(range(20), range(10))
        paths = [directory / f"{digit}_{speaker}_{take}.wav" for take, digit in indices]
        yield make_session("test/digits", speaker, "0", labels["gender"][0], paths)


def write_session(path: Path, utterance_paths: list[Path]) -> None:
    utterances: list[np.ndarray] = []
    for utterance_path in utterance_paths:
        if sum(map(len, utterances)) < MAX_SECONDS * SAMPLE_RATE:
            utterances.append(read_audio(AudioSource(str(utterance_path)), SAMPLE_RATE))
    write_wav(path, np.concatenate(utterances)[: MAX_SECONDS * SAMPLE_RATE], SAMPLE_RATE)


def main(
    librispeech: Path, speechocean: Path, an4: Path, audiomnist: Path, output_directory: Path
) -> None:
    sessions = [
        *list_librispeech_sessions(librispeech),
        *list_speechocean_sessions(speechocean),
        *list_an4_sessions(an4),
        *list_audiomnist_sessions(audiomnist),
    ]
    sessions.sort(key=lambda session: session[0])
    for set_name, set_sessions in groupby(sessions, lambda session: session[0]):
        audio_paths, segments = {}, []
        for _, segment, utterance_paths in set_sessions:
            audio_paths[segment.id] = output_directory / set_name / "audio" / f"{segment.id}.wav"
            write_session(audio_paths[segment.id], utterance_paths)
            segments.append(segment)
        write_data_directory(output_directory / set_name, audio_paths, segments)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
