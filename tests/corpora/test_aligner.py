from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from harness import read_rows, run_command, run_rejected, synthesise_speech, write_audio, write_file

ALIGN_COMMAND = "prepare librispeech-phones --corpus corpus -o phones.ctm"
# LibriSpeech's utterance 1272-128104-0000, which lasts 5.855 s.
TRANSCRIPT = (
    "MISTER QUILTER IS THE APOSTLE OF THE MIDDLE CLASSES AND WE ARE GLAD TO WELCOME HIS GOSPEL"
)


def write_chapter(chapter_id, *utterances):
    """Write `utterances`, each (samples at 8 kHz, transcript), in LibriSpeech's layout."""
    directory = Path("corpus/train-clean-5", *chapter_id.split("-"))
    transcript_lines = []
    for index, (samples, transcript) in enumerate(utterances):
        utterance_id = f"{chapter_id}-{index}"
        resampled_samples = soxr.resample(samples, 8000, 16_000)
        write_audio(directory / f"{utterance_id}.flac", resampled_samples, 16_000)
        transcript_lines.append(f"{utterance_id} {transcript}\n")
    write_file(directory / f"{chapter_id}.trans.txt", "".join(transcript_lines))


@pytest.mark.needs_compiled("pocketsphinx")
def test_phone_times_are_chapter_relative_despite_skipped_utterances(real_data_directory):
    samples = soundfile.read(real_data_directory / "voices/1272/1272-128104.opus", frames=46_840)[0]
    utterance = (samples, TRANSCRIPT)
    write_chapter("1-2", utterance)
    write_chapter("3-4", (samples, "MISTER QXZQX"), (samples[:4000], TRANSCRIPT), utterance)
    assert "phones of 2 of 4 utterances" in run_command(ALIGN_COMMAND).stderr
    onset_seconds = np.flatnonzero(np.abs(samples) > 0.1 * np.abs(samples).max())[0] / 8000
    for chapter_id, offset_seconds in (("1-2", 0), ("3-4", 5.855 + 0.5)):
        tokens = [
            (float(start), phone)
            for recording, _, start, _, phone in read_rows("phones.ctm")
            if recording == chapter_id and phone != "SIL"
        ]
        start_times, phones = zip(*tokens, strict=True)
        assert " ".join(phones).startswith("M IH S T ER K W IH L T ER")
        assert start_times[0] - offset_seconds == pytest.approx(onset_seconds, abs=0.15)


@pytest.mark.needs_compiled("pocketsphinx")
def test_corpus_without_alignable_utterances_is_rejected():
    write_chapter("1-2", (synthesise_speech(), "QXZQX"))
    assert "no utterance matches its transcript" in run_rejected(ALIGN_COMMAND)
    Path("corpus/train-clean-5/1/2/1-2.trans.txt").unlink()
    assert "1-2.trans.txt: No such file" in run_rejected(ALIGN_COMMAND)


def test_missing_pocketsphinx_error_gives_install_command(monkeypatch):
    monkeypatch.setattr("speakerfuse.corpora.aligner.find_spec", lambda name: None)
    for command_line in (ALIGN_COMMAND, f"{ALIGN_COMMAND} --check"):
        assert "pip install pocketsphinx" in run_rejected(command_line)
