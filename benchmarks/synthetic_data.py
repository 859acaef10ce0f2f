"""Large data directories that use little disk space, because recordings share audio files."""

from pathlib import Path

import numpy as np
import soundfile
import soxr

from speakerfuse.numerics import synthesis
from speakerfuse.storage.audio.data_directory import write_data_directory
from speakerfuse.storage.audio.segment import Segment


def write_audio_files(
    output_directory: Path, n_speakers: int, seconds: float, audio_format: str = "WAV PCM_16 8000"
) -> list[Path]:
    """Write one file for each of `n_speakers` synthetic speakers, and return the paths.

    `audio_format` is a soundfile format, a subtype and a sample rate.
    """
    container, subtype, rate_text = audio_format.split()
    sample_rate = int(rate_text)
    rng, paths = np.random.default_rng(n_speakers), []
    output_directory.mkdir(parents=True, exist_ok=True)
    for index in range(n_speakers):
        speaker = synthesis.generate_speaker(rng, index % 2 == 1)
        utterance = synthesis.synthesise_utterance(speaker, min(seconds, 120), rng)
        samples = np.resize(utterance.samples, round(seconds * synthesis.SAMPLE_RATE))
        samples = soxr.resample(samples, synthesis.SAMPLE_RATE, sample_rate)
        paths.append(output_directory / f"{index}.{container.lower()}")
        soundfile.write(paths[-1], samples.clip(-1, 1), sample_rate, subtype, format=container)
    return paths


def write_data_set(output_directory: Path, audio_paths: list[Path], n_recordings: int) -> list[str]:
    """Write a data directory whose recordings cycle through `audio_paths`, and return their ids.

    Recordings with an odd index are female.
    """
    set_name, n_files = output_directory.name, len(audio_paths)
    ids = [f"{set_name}{index:06d}" for index in range(n_recordings)]
    segments = [
        Segment(recording_id, recording_id, speaker=f"{set_name}-{i % n_files}", sex="mf"[i % 2])
        for i, recording_id in enumerate(ids)
    ]
    paths_by_id = {recording_id: audio_paths[i % n_files] for i, recording_id in enumerate(ids)}
    write_data_directory(output_directory, paths_by_id, segments)
    return ids
