"""Simulated channels that no training data contains, and data directories degraded by them."""

import io
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile
from scipy import signal

from speakerfuse.parallel import map_parallel
from speakerfuse.storage.audio.data_directory import (
    Recording,
    read_data_directory,
    write_data_directory,
)
from speakerfuse.storage.audio.decoding import read_audio, write_wav

SAMPLE_RATE = 8000
type Channel = Callable[[np.ndarray], np.ndarray]


def build_band_pass_channel(low_hz: float, high_hz: float, order: int = 4) -> Channel:
    sections = signal.butter(order, [low_hz, high_hz], "bandpass", fs=SAMPLE_RATE, output="sos")
    return lambda samples: signal.sosfilt(sections, samples)


def build_white_noise_channel(snr_db: float) -> Channel:
    def add_noise(samples: np.ndarray) -> np.ndarray:
        noise = np.random.default_rng(0).normal(size=len(samples))
        return np.asarray(samples + noise * samples.std() * 10 ** (-snr_db / 20))

    return add_noise


def build_codec_channel(**soundfile_options: object) -> Channel:
    def apply_codec(samples: np.ndarray) -> np.ndarray:
        buffer = io.BytesIO()
        soundfile.write(buffer, _normalise_peak(samples), SAMPLE_RATE, **soundfile_options)
        buffer.seek(0)
        return np.asarray(soundfile.read(buffer, len(samples))[0])

    return apply_codec


def build_babble_channel(data_directory: Path, snr_db: float) -> Channel:
    """Return a channel that adds six recordings of `data_directory`, drawn for each input."""
    waveforms = [
        read_audio(recording.source, SAMPLE_RATE)[: 120 * SAMPLE_RATE]
        for recording in read_data_directory(data_directory)[::4]
    ]

    def add_babble(samples: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng(zlib.crc32(samples[:SAMPLE_RATE].tobytes()))
        sources = [waveforms[index] for index in rng.choice(len(waveforms), 6, replace=False)]
        shifted_sources = (
            np.roll(source, rng.integers(len(source))) / source.std() for source in sources
        )
        babble = np.asarray(sum(np.resize(source, len(samples)) for source in shifted_sources))
        return np.asarray(samples + babble * samples.std() / babble.std() * 10 ** (-snr_db / 20))

    return add_babble


def build_test_channels(babble_directory: Path) -> dict[str, Channel]:
    return {
        "GSM": build_codec_channel(format="WAV", subtype="GSM610"),
        # The compression level gives 8.5 kbit/s.
        "Opus": build_codec_channel(format="OGG", subtype="OPUS", compression_level=0.99),
        "300-3400Hz": build_band_pass_channel(300, 3400, 8),
        "500-2500Hz": build_band_pass_channel(500, 2500, 8),
        "babble": build_babble_channel(babble_directory, 10),
    }


def write_degraded_data(data_directory: Path, channel: Channel, output_directory: Path) -> None:
    """Write a copy of `data_directory` through `channel`, with one audio file per segment."""

    def write_segments(indexed_recording: tuple[int, Recording]) -> list[Path]:
        recording_index, recording = indexed_recording
        recording_samples = read_audio(recording.source, SAMPLE_RATE)
        segment_paths = []
        for segment_index, segment in enumerate(recording.segments):
            end = segment.end and round(segment.end * SAMPLE_RATE)
            samples = channel(recording_samples[round(segment.start * SAMPLE_RATE) : end])
            path = output_directory / "audio" / f"{recording_index}-{segment_index}.wav"
            write_wav(path, _normalise_peak(samples), SAMPLE_RATE)
            segment_paths.append(path)
        return segment_paths

    recordings = read_data_directory(data_directory)
    paths_per_recording = map_parallel(write_segments, list(enumerate(recordings)), None, "")
    audio_paths = [path for paths in paths_per_recording for path in paths]
    segments = [
        replace(segment, recording=segment.id, start=0.0, end=None)
        for recording in recordings
        for segment in recording.segments
    ]
    paths_by_id = dict(zip((segment.id for segment in segments), audio_paths, strict=True))
    write_data_directory(output_directory, paths_by_id, segments)


def _normalise_peak(samples: np.ndarray) -> np.ndarray:
    """Scale `samples` to a peak amplitude of 0.5."""
    return np.asarray(samples / np.abs(samples).max() / 2)
