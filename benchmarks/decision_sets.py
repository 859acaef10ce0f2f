"""Test sets for `benchmarks.decisions`: clips of one population, all through one channel."""

import subprocess
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import soxr
from scipy import signal

from speakerfuse.corpora.lists import group_segments
from speakerfuse.numerics.features import conditions
from speakerfuse.numerics.features.augmentation import generate_impulse_response
from speakerfuse.numerics.features.conditions import SAMPLE_RATE
from speakerfuse.storage.audio.codecs import transcode_samples
from speakerfuse.storage.audio.data_directory import read_data_directory, write_data_directory
from speakerfuse.storage.audio.decoding import read_audio, write_wav
from speakerfuse.storage.audio.segment import Segment

type Channel = Callable[[np.ndarray, np.random.Generator], np.ndarray]

CHANNEL_NAMES = (
    *("clean", "GSM", "AMR", "MP3", "Opus"),
    *("clipping", "room", "hum", "babble", "telephone"),
)
OTHER_POPULATIONS = ("children", "learners", "an4", "digits")


@dataclass(frozen=True)
class TestSet:
    condition: str  # a channel on LibriSpeech, or another population
    seconds: int = 10
    prefix: str = ""  # "announcement" or "keypad", before each clip
    clips_per_speaker: int = 1

    @property
    def name(self) -> str:
        return "_".join(filter(None, [self.condition, str(self.seconds), self.prefix]))


def write_test_set(data_root: Path, test_set: TestSet, directory: Path) -> None:
    """Write `test_set` from the output of `benchmarks.decision_data` as a data directory."""
    is_population = test_set.condition in OTHER_POPULATIONS
    source = data_root / "test" / (test_set.condition if is_population else "librispeech")
    channel = build_channels(data_root)["clean" if is_population else test_set.condition]
    sources = {item.segments[0]: item.source for item in read_data_directory(source)}
    audio_paths, segments = {}, list[Segment]()
    for sessions in group_segments(sources, lambda segment: segment.speaker):
        n_clips = test_set.clips_per_speaker
        recordings = [read_audio(sources[session], SAMPLE_RATE) for session in sessions[:n_clips]]
        if is_population:  # each of its speakers has one session
            recordings = np.array_split(recordings[0], n_clips)
        for index, samples in enumerate(recordings):
            clip_id = f"{sessions[0].speaker}-{index}"
            rng = np.random.default_rng(zlib.crc32(clip_id.encode()))
            clip = samples[: test_set.seconds * SAMPLE_RATE]
            prefix = generate_prefix(data_root, test_set.prefix, rng) * clip.std()
            clip = channel(np.concatenate([prefix, clip], dtype=np.float32), rng)
            audio_paths[clip_id] = directory / "audio" / f"{clip_id}.wav"
            write_wav(audio_paths[clip_id], clip / np.abs(clip).max() / 2, SAMPLE_RATE)
            segments.append(replace(sessions[0], id=clip_id, recording=clip_id, session=clip_id))
    write_data_directory(directory, audio_paths, segments)


def generate_prefix(data_root: Path, kind: str, rng: np.random.Generator) -> np.ndarray:
    """Return audio of unit variance after a random delay, or none if `kind` is empty."""
    if not kind:
        return np.empty(0)
    if kind == "announcement":
        prefix = read_other_speech(data_root)[0][SAMPLE_RATE:][: 2 * SAMPLE_RATE]
    else:
        times = np.arange(SAMPLE_RATE // 5) / SAMPLE_RATE
        keys = zip(
            rng.choice([697, 770, 852, 941], 10), rng.choice([1209, 1336, 1477], 10), strict=True
        )
        prefix = np.concatenate(
            [np.sin(2 * np.pi * np.outer(times, key)).sum(axis=1) * (times < 0.12) for key in keys]
        )
    return np.pad(prefix / prefix.std(), (int(rng.integers(SAMPLE_RATE // 4)), 0))


@cache
def read_other_speech(data_root: Path) -> list[np.ndarray]:
    """Return recordings of speakers who are in no test set."""
    recordings = read_data_directory(data_root / "train/librispeech")[::6]
    return [read_audio(recording.source, SAMPLE_RATE) for recording in recordings]


def build_channels(data_root: Path) -> dict[str, Channel]:
    rng = np.random.default_rng(1_000_000)  # no training condition has this seed
    room = generate_impulse_response(SAMPLE_RATE, 0.6, (-3, -3), rng)
    band = signal.butter(8, [300, 3400], "bandpass", fs=SAMPLE_RATE, output="sos")

    def build_codec(*codec: str | int) -> Channel:
        return lambda samples, _: transcode_samples(samples, SAMPLE_RATE, *codec)  # type: ignore[arg-type]

    def add_babble(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        speech = read_other_speech(data_root)
        sources = (speech[index] for index in rng.choice(len(speech), 6, replace=False))
        shifted = (np.roll(source, rng.integers(len(source))) / source.std() for source in sources)
        babble = np.sum([np.resize(source, len(samples)) for source in shifted], axis=0)
        return conditions.mix_at_snr(samples, babble, 10)

    return {
        "clean": lambda samples, _: samples,
        "GSM": build_codec("gsm", 8000, 13_200),
        "AMR": lambda samples, _: transcode_amr(samples),
        "MP3": build_codec("libmp3lame", 8000, 8000),
        "Opus": build_codec("libopus", 8000, 8000),
        "clipping": lambda samples, _: conditions.clip_samples(samples, 0.2),
        "room": lambda samples, _: conditions.convolve_samples(samples, room),
        "hum": partial(conditions.add_hum, conditions.generate_hum_period(50, 0.7, rng), 10),
        "babble": add_babble,
        "telephone": lambda samples, _: signal.sosfilt(band, samples),
    }


def transcode_amr(samples: np.ndarray) -> np.ndarray:
    """Return `samples` after AMR-NB at 5.9 kbit/s, by SoX, since PyAV has no encoder for it."""
    narrowband = soxr.resample(samples / np.abs(samples).max() / 2, SAMPLE_RATE, 8000)
    content, raw_format = narrowband.astype(np.float32).tobytes(), "-t f32 -r 8000 -c 1 -"
    for arguments in (f"{raw_format} -t amr-nb -C 2 -", f"-t amr-nb - {raw_format}"):
        argv = ["sox", "-R", *arguments.split()]
        content = subprocess.run(argv, input=content, capture_output=True, check=True).stdout
    return np.asarray(soxr.resample(np.frombuffer(content, np.float32), 8000, SAMPLE_RATE))
