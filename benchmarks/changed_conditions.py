"""The fraction of test segments that `opd-shapes` flags when clean, band-limited or noisy.

Usage: python -m benchmarks.changed_conditions MODELS DATA CONF WORK
"""

import sys
from pathlib import Path

import numpy as np

from benchmarks.channel_simulation import (
    build_band_pass_channel,
    build_white_noise_channel,
    write_degraded_data,
)
from speakerfuse.settings import FrontEnd
from speakerfuse.stages.extract import extract
from speakerfuse.stages.opd_outputs import compute_outlier_scores
from speakerfuse.storage.text.settings_file import read_settings

CHANNELS = {
    "none": lambda samples: samples,
    "band 300-3400 Hz": build_band_pass_channel(300, 3400),
    "band 500-2500 Hz": build_band_pass_channel(500, 2500),
    "white noise at 20 dB": build_white_noise_channel(20),
    "white noise at 10 dB": build_white_noise_channel(10),
    "white noise at 0 dB": build_white_noise_channel(0),
}


def extract_degraded_features(
    data_directory: Path, front_end: FrontEnd, channel_name: str, work_directory: Path
) -> Path:
    """Extract `data_directory` through a simulated channel; return the feature archive's path."""
    write_degraded_data(data_directory, CHANNELS[channel_name], work_directory / "data")
    extract(work_directory / "data", work_directory / "features.h5", front_end)
    return work_directory / "features.h5"


def compute_flagged_fraction(
    models_path: Path,
    data_directory: Path,
    settings_path: Path,
    work_directory: Path,
    channel_name: str,
) -> float:
    """Return the fraction of outlier scores above 1. Segments without a score are excluded."""
    front_end = read_settings(settings_path).front_end
    features_path = extract_degraded_features(
        data_directory, front_end, channel_name, work_directory
    )
    outlier_scores = compute_outlier_scores(models_path, features_path).values()
    return float(np.mean(np.array([score for score in outlier_scores if score is not None]) > 1))


def main(
    models_path: Path, data_directory: Path, settings_path: Path, work_directory: Path
) -> None:
    for channel_name in CHANNELS:
        flagged_fraction = compute_flagged_fraction(
            models_path, data_directory, settings_path, work_directory, channel_name
        )
        print(f"{channel_name:<22}{flagged_fraction:7.1%}", flush=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
