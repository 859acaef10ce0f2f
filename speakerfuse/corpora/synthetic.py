"""The demo's corpus of synthetic speakers."""

from functools import partial
from pathlib import Path

import numpy as np

from speakerfuse.corpora.identification import write_identification_experiment
from speakerfuse.corpora.lists import write_notes
from speakerfuse.corpora.protocol import Protocol, Session, write_experiment
from speakerfuse.numerics import synthesis
from speakerfuse.parallel import map_parallel
from speakerfuse.storage.audio.decoding import write_wav
from speakerfuse.storage.text.ctm import CtmToken, write_ctm
from speakerfuse.storage.text.experiment import prepare_experiment_directory

PROTOCOL = Protocol(block_seconds=10, enrol_seconds=20, test_seconds=(3, 10), cohort_step=2)

_SESSIONS_PER_SPEAKER = 3
_SESSION_SECONDS = 40
_NOTE = "The speech is synthetic: the figures show that the tools work, not how accurate they are."


def prepare_demo(
    experiment_directory: Path, n_speakers: int = 40, seed: int = 0, jobs: int | None = None
) -> None:
    """Write synthetic audio, its phone labels and the lists under `experiment_directory`.

    Half of the `n_speakers` are background speakers.
    """
    audio_directory = experiment_directory / "audio"
    write_speaker = partial(_write_speaker_audio, audio_directory, seed)
    sessions, labels = [], []
    with prepare_experiment_directory(experiment_directory, "demo") as staging_directory:
        for recordings in map_parallel(write_speaker, range(n_speakers), jobs, "speakers"):
            for session, phones in recordings:
                sessions.append(session)
                labels += phones
        write_ctm(audio_directory / "phones.ctm", labels)
        n_background = n_speakers // 2 * _SESSIONS_PER_SPEAKER
        background, evaluation = sessions[:n_background], sessions[n_background:]
        write_experiment(staging_directory, PROTOCOL, background, evaluation)
        write_identification_experiment(staging_directory, evaluation, PROTOCOL.enrol_seconds)
        write_notes(staging_directory, [_NOTE])


def _write_speaker_audio(
    audio_directory: Path, seed: int, speaker_index: int
) -> list[tuple[Session, list[CtmToken]]]:
    """Synthesise and write one speaker's sessions, and return each with its phone labels."""
    rng = np.random.default_rng([seed, speaker_index])
    sex = "mf"[speaker_index % 2]
    speaker_id = f"{sex}{speaker_index:03d}"
    speaker = synthesis.generate_speaker(rng, is_female=sex == "f")
    recordings = []
    for session_name in map(str, range(1, _SESSIONS_PER_SPEAKER + 1)):
        path = audio_directory / f"{speaker_id}-{session_name}.wav"
        session = Session(speaker_id, session_name, sex, path, _SESSION_SECONDS)
        utterance = synthesis.synthesise_utterance(speaker, _SESSION_SECONDS, rng)
        write_wav(session.path, utterance.samples, synthesis.SAMPLE_RATE)
        recordings.append((session, _make_phone_tokens(session.id, utterance)))
    return recordings


def _make_phone_tokens(recording_id: str, utterance: synthesis.Utterance) -> list[CtmToken]:
    durations = utterance.phone_frame_counts * synthesis.FRAME_SECONDS
    starts = np.cumsum(durations) - durations
    return [
        CtmToken(recording_id, start, start + duration, synthesis.PHONE_NAMES[phone_index])
        for start, duration, phone_index in zip(
            starts, durations, utterance.phone_indices, strict=True
        )
    ]
