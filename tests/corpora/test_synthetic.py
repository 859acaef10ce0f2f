from pathlib import Path

import numpy as np
import soundfile
from harness import read_rows, run_command


def test_phone_labels_cover_recording_and_match_signal_level(exp):
    labels = [row for row in read_rows(exp / "audio/phones.ctm") if row[0] == "f001-2"]
    samples, sample_rate = soundfile.read(exp / "audio/f001-2.wav")
    start_times, durations = np.array([row[2:4] for row in labels], float).T
    np.testing.assert_allclose(
        start_times + durations, [*start_times[1:], len(samples) / sample_rate]
    )

    def compute_median_rms(phone):
        phone_mask = [row[4] == phone for row in labels]
        midpoints = (start_times + durations / 2)[phone_mask] * sample_rate
        return np.median([samples[int(midpoint) - 80 :][:160].std() for midpoint in midpoints])

    assert compute_median_rms("aa") > 2 * compute_median_rms("s")
    assert compute_median_rms("aa") > 8 * compute_median_rms("sil")


def test_audio_depends_only_on_seed(exp):
    run_command("prepare demo --speakers 8 --exp same_seed --jobs 1")
    run_command("prepare demo --speakers 8 --exp different_seed --seed 1")
    reference_audio, same_seed_audio, different_seed_audio = (
        Path(directory, "audio/m002-1.wav").read_bytes()
        for directory in (exp, "same_seed", "different_seed")
    )
    assert reference_audio == same_seed_audio != different_seed_audio
