"""Irregular and invalid audio, for every command that reads audio."""

import re
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from harness import run_command, run_rejected, synthesise_speech, write_audio, write_file
from inputs.uses import (
    COHORT_READERS,
    DATA_READERS,
    FILE_READERS,
    assert_rejected,
    format_case_id,
    strip_markers,
)

from speakerfuse.storage.audio.cache import AUDIO_CACHE

SPEECH_SAMPLES = synthesise_speech(seconds=4)
STEREO_SAMPLES = np.c_[synthesise_speech(1), SPEECH_SAMPLES]
SKIP_BAD_READERS = [
    command_line
    for command_line in DATA_READERS
    if command_line.startswith(("extract", "embed", "enrol", "prepare"))
]


def parametrize_commands(command_lines):
    return pytest.mark.parametrize("command_line", command_lines, ids=format_case_id)


def write_bad_audio():
    """Write one valid file and 12 bad ones, and return each bad path's expected error pattern.

    Commands that require voiced speech report some of the files as "no speech".
    """
    write_audio("audio/valid/1.wav", SPEECH_SAMPLES)
    write_audio("audio/silent/1.wav", np.zeros(16_000))
    write_audio("audio/constant/1.wav", np.full(16_000, 0.25))
    write_audio("audio/no_samples/1.wav", np.zeros(0))
    write_audio("audio/below_frame/1.wav", SPEECH_SAMPLES[:150])
    write_audio("audio/few_frames/1.wav", SPEECH_SAMPLES[:500])
    write_audio("audio/nan/1.wav", np.r_[SPEECH_SAMPLES, np.nan], subtype="FLOAT")
    write_audio("audio/low_rate/1.wav", SPEECH_SAMPLES, rate=6000)
    write_audio("audio/call/1.wav", STEREO_SAMPLES)
    write_file("audio/zero_bytes/1.wav", b"")
    write_file("audio/text/1.wav", "This is not audio. " * 200)
    write_file("audio/truncated/1.wav", Path("audio/valid/1.wav").read_bytes()[:30_000])
    Path("audio/broken_link").mkdir()
    Path("audio/broken_link/1.wav").symlink_to("missing.wav")
    reasons = {
        "broken_link": "cannot be read",
        "silent": "silent|no speech",
        "constant": "silent|no speech",
        "no_samples": "empty",
        "below_frame": "too short|no speech",
        "few_frames": "too little speech|no speech",
        "nan": "contains NaN",
        "low_rate": "sampled at 6000 Hz, (?:below the front end's|but .* at least) 8000 Hz",
        "call": "has 2 different channels. Select one with --channel",
        "zero_bytes": "empty",
        "text": "damaged, truncated or in an unknown format",
        "truncated": "truncated",
    }
    return {f"audio/{name}/1.wav": reason for name, reason in reasons.items()}


def assert_errors_reported(reasons, message, prefix=""):
    """Assert that `message` reports each path of `reasons` once, and not the valid file."""
    for path, reason in reasons.items():
        assert len(re.findall(f"{prefix}.*{path}: ({reason})", message)) == 1, (path, message)
    assert "valid/1.wav:" not in message


@parametrize_commands(FILE_READERS)
def test_bad_file_is_reported_in_one_line(command_line):
    for path, reason in write_bad_audio().items():
        assert re.fullmatch(
            f"Error: {path}: ({reason}).*\n", run_rejected(command_line.replace("@audio", path))
        )


@parametrize_commands([FILE_READERS[1], FILE_READERS[3]])
def test_every_bad_file_argument_is_reported(command_line):
    reasons = write_bad_audio()
    assert_errors_reported(
        reasons,
        run_rejected(command_line.replace("@audio", " ".join([*reasons, "audio/valid/1.wav"]))),
    )


def run_on_small_data(command_line, *options, n_speakers=1, n_files=1, n_embeddings=1):
    """Run `command_line`, assert its outcome, and return its standard error.

    The data has one recording of each of `n_speakers`. `n_files` and `n_embeddings` are the counts
    without duplicates. A command that needs more data must read it all, then fail with its error.
    """
    expected_errors = {
        "prepare folder": f"It has {n_files} speakers?, 0 of them with two sessions",
        "prepare king": "has 0 speakers with three sessions",
        "--train": f"without a cohort needs at least 24 speakers; found {n_speakers}",
        "--cohort": f"too small for a cohort, with {n_embeddings} usable recording",
    }
    if n_speakers > 1:  # these tests give every speaker the same speech
        expected_errors["enrol --data"] = "has the same recording"
    expected_error = next(
        (error for key, error in expected_errors.items() if key in command_line), None
    )
    stderr = run_command(
        strip_markers(command_line), *options, status=1 if expected_error else 0
    ).stderr
    if expected_error:
        error_line = stderr[stderr.rindex("Error: ") :]
        assert re.match(f"Error: audio: .*{expected_error}", error_line)
    return stderr


@parametrize_commands(DATA_READERS)
def test_one_run_reports_every_bad_file_in_data_directory(command_line):
    reasons = write_bad_audio()
    message = run_command(strip_markers(command_line), status=1).stderr
    # With --augment, the counts include augmented segments.
    assert "--augment" in command_line or "12 of 13 segments" in message
    assert_errors_reported(reasons, message)
    assert not list(Path("out").iterdir())


@parametrize_commands(SKIP_BAD_READERS + COHORT_READERS)
def test_bad_files_are_skipped_and_logged_with_skip_bad_or_in_cohort(command_line):
    reasons = write_bad_audio()
    options = ["--skip-bad"] if command_line in SKIP_BAD_READERS else []
    assert_errors_reported(reasons, run_on_small_data(command_line, *options), "skipped ")


def write_audio_formats():
    """Write the same speech in several formats and at several levels, and return the paths."""
    write_audio("audio/pcm16/1.wav", SPEECH_SAMPLES)
    write_audio("audio/sphere/1.WAV", SPEECH_SAMPLES, format="NIST")
    write_audio("audio/attenuated/1.wav", SPEECH_SAMPLES / 3000, subtype="FLOAT")
    write_audio("audio/amplified/1.wav", SPEECH_SAMPLES * 2, subtype="PCM_24")
    write_audio("audio/dual_mono/1.wav", np.c_[SPEECH_SAMPLES, SPEECH_SAMPLES])
    write_audio("audio/resampled/1.wav", soxr.resample(SPEECH_SAMPLES, 8000, 44_100, "VHQ"), 44_100)
    return sorted(Path("audio").glob("*/*"))


@parametrize_commands(FILE_READERS)
def test_audio_format_does_not_change_similarity(command_line):
    def compute_similarities(path, *options):
        stdout = run_command(command_line.replace("@audio", str(path)), *options).stdout
        if command_line.startswith("enrol"):
            verify_command = "verify ann a.wav --system system.h5 --gallery out/gallery.h5 --json"
            stdout += run_command(verify_command).stdout
            Path("out/gallery.h5").unlink()
        return [float(value) for value in re.findall(r'"similarity": ([-.\de]+)', stdout)]

    paths = write_audio_formats()
    assert (expected := compute_similarities("audio/pcm16/1.wav"))
    for path in paths:
        tolerance = 0.05 if "resampled" in str(path) else 1e-3
        assert compute_similarities(path) == pytest.approx(expected, abs=tolerance)
    mono_samples = soundfile.read("a.wav")[0]
    Path("a.wav").unlink()
    write_audio("a.wav", np.c_[mono_samples, mono_samples])
    write_audio("call.wav", STEREO_SAMPLES)
    assert compute_similarities("call.wav", "--channel", 2) == expected


@parametrize_commands(DATA_READERS + COHORT_READERS)
def test_all_audio_formats_are_read_and_other_files_are_ignored(command_line, monkeypatch):
    paths = write_audio_formats()
    for name in ("notes.txt", "pcm16/._1.wav", ".trash/1.wav", "pcm16/Thumbs.db"):
        write_file(f"audio/{name}", "not audio")
    decoded_signals = spy_on_audio_reads(monkeypatch)
    # Only `attenuated` and `resampled` are not duplicate files. Rounding decides whether the
    # embedding of `attenuated` is a duplicate.
    stderr = run_on_small_data(command_line, n_speakers=len(paths), n_files=3, n_embeddings="[23]")
    assert all("which is a copy of" in line for line in stderr.splitlines() if "skipped" in line)
    correlations = [np.corrcoef(samples, SPEECH_SAMPLES)[0, 1] for samples in decoded_signals]
    assert [correlation > 0.99 for correlation in correlations] == [True] * len(paths)


@parametrize_commands(DATA_READERS + COHORT_READERS)
def test_channel_option_selects_channel_in_data_directory(command_line, monkeypatch):
    for name in ("a.wav", "b.wav", "audio/call/1.wav"):
        Path(name).unlink(missing_ok=True)
        write_audio(name, STEREO_SAMPLES)
    decoded_signals = spy_on_audio_reads(monkeypatch)
    run_on_small_data(command_line, "--channel", "2")
    np.testing.assert_array_equal(decoded_signals, [SPEECH_SAMPLES])


@parametrize_commands(DATA_READERS + COHORT_READERS)
def test_wav_scp_commands_require_allow_commands_and_sph2pipe_is_not_executed(
    command_line, monkeypatch
):
    write_audio("a call.sph", STEREO_SAMPLES, format="NIST")
    write_audio("my b.wav", SPEECH_SAMPLES)
    scp = "a /no/sph2pipe -f wav -p -c 2 'a call.sph' |\nb touch ran && cat 'my b.wav' |\n"
    write_file("audio/wav.scp", scp + "c my b.wav\n")
    write_file("audio/utt2spk", "a x\nb y\nc z\n")
    assert_rejected(
        strip_markers(command_line),
        "wav.scp, line 2: the entry is a shell command",
        "--allow-commands",
    )
    decoded_signals = spy_on_audio_reads(monkeypatch)
    run_on_small_data(command_line, "--allow-commands", n_speakers=3)
    assert [np.array_equal(samples, SPEECH_SAMPLES) for samples in decoded_signals] == [True] * 3


def spy_on_audio_reads(monkeypatch):
    """Return a list that receives the samples of each DATA recording that a command reads."""
    decoded_signals, read_samples = [], AUDIO_CACHE.read_samples

    def read_and_record_samples(source, *sample_rates):
        decoded_signals.append(samples := read_samples(source, *sample_rates))
        return samples

    monkeypatch.setattr(AUDIO_CACHE, "read_samples", read_and_record_samples)
    return decoded_signals


@parametrize_commands(
    [command_line for command_line in DATA_READERS if command_line.startswith("enrol")]
    + COHORT_READERS
)
def test_noise_and_tones_in_data_directory_are_rejected_as_no_speech(command_line):
    write_audio("audio/valid/1.wav", SPEECH_SAMPLES)
    write_audio("audio/noise/1.wav", np.random.default_rng(0).normal(size=24_000) / 10)
    write_audio("audio/tone/1.wav", np.sin(np.arange(24_000) / 3) / 2)
    reasons = {f"audio/{name}/1.wav": "no speech" for name in ("noise", "tone")}
    assert_errors_reported(reasons, run_rejected(strip_markers(command_line)))
