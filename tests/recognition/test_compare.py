import json
import math
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import soundfile
from harness import SMALL_SYSTEM, run_command, run_rejected, run_shell, write_audio, write_file
from scipy import signal

from speakerfuse.recognition import InputError, Recogniser, Samples
from speakerfuse.storage.model_paths import STARTER_PATH

ENROLMENT = "speakers/0/a.wav"
TARGET = "speakers/0/b.wav"
IMPOSTOR = "speakers/2/a.wav"
TIMES = np.arange(40_000) / 8000
WHITE_NOISE = np.random.default_rng(0).normal(size=len(TIMES))
NON_SPEECH_SIGNALS = {
    "white noise": WHITE_NOISE,
    "low-pass noise": signal.lfilter([1], [1, -0.99], WHITE_NOISE),
    "noise bursts": WHITE_NOISE * (TIMES % 0.5 < 0.25) + WHITE_NOISE[::-1] / 100,
    "tone": np.sin(2 * np.pi * 440 * TIMES),
    "tone bursts": np.sin(2 * np.pi * 300 * TIMES) * (TIMES % 0.5 < 0.25) + WHITE_NOISE / 50,
    "sawtooth": signal.sawtooth(2 * np.pi * 120 * TIMES) + WHITE_NOISE / 10,
    "sawtooth in modulated noise": signal.sawtooth(2 * np.pi * 120 * TIMES)
    + WHITE_NOISE * (1.02 + np.sin(9 * TIMES)) / 4,
    "chirp": signal.chirp(TIMES, 100, 5, 3000),
}


def run_compare(first_path, second_path, options="--system system.h5"):
    return json.loads(run_command(f"compare {first_path} {second_path} --json {options}").stdout)


def copy_small_cohort(directory):
    """Copy 20 recordings of other speakers, the minimum for a cohort, to `directory`."""
    for index in range(20):
        write_file(f"{directory}/{index}.wav", Path(f"impostors/{index}.wav").read_bytes())


def test_starter_system_gives_only_similarity_and_suggests_cohort():
    target_result = run_compare(ENROLMENT, TARGET, "")
    impostor_result = run_compare(ENROLMENT, IMPOSTOR, "")
    assert target_result["similarity"] > impostor_result["similarity"]
    assert (target_result["llr"], target_result["decision"]) == (None, None)
    result = run_command(f"compare {ENROLMENT} {TARGET}")
    assert "llr" not in result.stdout
    assert len(result.stderr.splitlines()) == result.stderr.count("--cohort") == 1
    (metadata,) = json.loads(run_command("info --json", STARTER_PATH).stdout)
    assert metadata["cohort"] == 0
    assert "LibriSpeech" in metadata["settings"]["credit"]["text"]
    assert STARTER_PATH.stat().st_size <= 10_000_000


def test_llr_is_symmetric_and_equal_for_packed_and_unpacked_cohort():
    target_result = run_compare(ENROLMENT, TARGET)
    impostor_result = run_compare(ENROLMENT, IMPOSTOR)
    assert (target_result["decision"], impostor_result["decision"]) == ("same", "different")
    assert target_result["threshold"] == pytest.approx(math.log(9.9))
    copy_small_cohort("cohort")
    run_command("pack --cohort cohort -o starter.h5")
    packed_result = run_compare(ENROLMENT, TARGET, "--system starter.h5")
    unpacked_result = run_compare(TARGET, ENROLMENT, "--cohort cohort")
    assert unpacked_result["llr"] == pytest.approx(packed_result["llr"], abs=1e-3)
    result = run_command(f"compare {ENROLMENT} {TARGET} --system system.h5")
    assert "decision    same" in result.stdout


def test_llr_is_bounded_by_calibration_set_size():
    training = json.loads(h5py.File("system.h5").attrs["settings"])["calibration"]["training"]
    assert run_compare(ENROLMENT, ENROLMENT)["llr"] == pytest.approx(
        math.log(training["speaker_pairs"])
    )
    low_prior_result = run_compare(ENROLMENT, ENROLMENT, "--system system.h5 --p-target 1e-7")
    assert low_prior_result["decision"] == "inconclusive"
    assert "beyond what the calibration" in low_prior_result["reason"]
    impostor_result = run_compare(ENROLMENT, IMPOSTOR, "--system system.h5 --p-target 1e-7")
    assert impostor_result["decision"] == "different"


def test_insufficient_speech_is_rejected():
    samples = soundfile.read(TARGET)[0]
    write_audio("short.wav", samples[:20_000])
    write_audio("too_short.wav", samples[:7000])
    assert 1 < run_compare(ENROLMENT, "short.wav")["speech_seconds"][1] <= 2.5
    assert "too_short.wav: too little speech" in run_rejected(f"compare {ENROLMENT} too_short.wav")


@pytest.mark.parametrize("signal_name", NON_SPEECH_SIGNALS)
def test_noise_and_tones_are_rejected(signal_name):
    samples = NON_SPEECH_SIGNALS[signal_name]
    write_audio("noise.wav", samples / np.abs(samples).max() / 2)
    assert "noise.wav: no speech" in run_rejected("compare noise.wav noise.wav")
    run_command(f"enrol ann {ENROLMENT} --gallery gallery.h5 --system", SMALL_SYSTEM)
    for command in ("enrol bob", "verify ann", "identify"):
        message = run_rejected(f"{command} noise.wav --gallery gallery.h5 --system", SMALL_SYSTEM)
        assert "noise.wav: no speech" in message


def test_surrounding_noise_is_excluded_from_speech_duration():
    samples = soundfile.read(TARGET)[0]
    noise = np.tile(WHITE_NOISE, 4) * samples.std() / 4
    write_audio("padded.wav", np.r_[noise, samples, noise])
    original_seconds, padded_seconds = run_compare(TARGET, "padded.wav")["speech_seconds"]
    assert padded_seconds == pytest.approx(original_seconds, abs=1.5)


def test_high_energy_tone_does_not_reduce_speech_duration():
    samples = np.r_[NON_SPEECH_SIGNALS["tone"][:8000] / 2, soundfile.read(TARGET)[0] / 100]
    write_audio("with_tone.wav", samples, subtype="FLOAT")
    original_seconds, seconds_with_tone = run_compare(TARGET, "with_tone.wav")["speech_seconds"]
    assert seconds_with_tone == pytest.approx(original_seconds, abs=0.5)


def test_python_api_raises_input_error_for_invalid_arguments():
    for call in (
        lambda: Recogniser("missing.h5"),
        lambda: Recogniser(channel=0),
        lambda: Recogniser(cohort="missing").compare(ENROLMENT, TARGET),
        lambda: Recogniser().identify("missing.h5", ENROLMENT),
        lambda: Recogniser().enrol("gallery.h5", "ann"),
    ):
        with pytest.raises(InputError):
            call()


def test_channel_mismatch_with_cohort_is_inconclusive():
    bandpass_filter = signal.butter(8, [300, 3400], "bandpass", fs=8000, output="sos")
    for name, path in (("filtered_enrolment", ENROLMENT), ("filtered_impostor", IMPOSTOR)):
        write_audio(f"{name}.wav", signal.sosfilt(bandpass_filter, soundfile.read(path)[0]))
    result = run_compare("filtered_enrolment.wav", "filtered_impostor.wav")
    assert (result["decision"], result["llr"]) == ("inconclusive", 0)
    result = run_compare("filtered_enrolment.wav", TARGET)
    assert result["decision"] == "inconclusive"
    assert result["reason"].startswith("filtered_enrolment.wav: mismatched with the cohort")


def test_duplicate_recordings_do_not_count_towards_cohort_size():
    for index in range(25):
        write_audio(
            f"duplicates/{index}.wav", soundfile.read(f"impostors/{index % 19}.wav", 24_000)[0]
        )
    assert "with 19 usable recordings" in run_rejected(
        f"compare {ENROLMENT} {TARGET} --cohort duplicates"
    )


def test_cohort_may_contain_target_speaker_and_invalid_files():
    copy_small_cohort("mixed")
    shutil.copy("speakers/0/c.wav", "mixed")
    write_file("mixed/empty.wav", "")
    result = run_command(f"compare {ENROLMENT} {TARGET} --system system.h5 --cohort mixed")
    assert "decision    same" in result.stdout
    assert "skipped mixed/empty.wav" in result.stderr
    impostor_result = run_compare(ENROLMENT, IMPOSTOR, "--system system.h5 --cohort mixed")
    assert impostor_result["decision"] == "different"


def test_python_api_accepts_samples_of_any_rate_and_level():
    recogniser = Recogniser("system.h5")
    expected = recogniser.compare(ENROLMENT, Path(IMPOSTOR))
    assert expected.llr == run_compare(ENROLMENT, IMPOSTOR)["llr"]
    int16_samples = soundfile.read(ENROLMENT, dtype="int16")[0]
    stereo_samples = np.c_[int16_samples, int16_samples]
    assert recogniser.compare(Samples(stereo_samples, 8000), IMPOSTOR).llr == pytest.approx(
        expected.llr, 1e-3
    )
    upsampled_audio = Samples(signal.resample(int16_samples, 2 * len(int16_samples)), 16000)
    assert recogniser.compare(upsampled_audio, ENROLMENT).similarity > 0.9
    for values, sample_rate, message in (
        (stereo_samples.T, 8000, "n_channels"),
        (int16_samples, 4000, "4000 Hz"),
    ):
        with pytest.raises(InputError, match=message):
            recogniser.compare(Samples(values, sample_rate), ENROLMENT)


def test_every_invalid_file_is_reported_and_pipe_input_is_accepted():
    write_file("text.wav", "not audio")
    message = run_rejected("compare text.wav missing.wav")
    assert "text.wav: damaged" in message
    assert "missing.wav: cannot be read" in message
    result = run_shell(f"speakerfuse compare <(cat {ENROLMENT}) {ENROLMENT}")
    assert "similarity  1.000" in result.stdout


def test_compare_imports_no_slow_library():
    script = f"python -X importtime -m speakerfuse compare {ENROLMENT} {TARGET} --system system.h5"
    imported_modules = {line.split()[-1] for line in run_shell(script).stderr.splitlines()}
    assert imported_modules & {"numpy", "numba", "scipy", "pyarrow", "matplotlib"} == {"numpy"}
