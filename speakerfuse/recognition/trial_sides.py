"""The two sides of a trial, after the audio that they share is left out."""

from dataclasses import dataclass

from speakerfuse.numerics.embeddings.vectors import Embeddings
from speakerfuse.numerics.features.shared_audio import SLOT_SECONDS, Slots
from speakerfuse.recognition.audio_embedder import AnalysedAudio, AudioEmbedder
from speakerfuse.recognition.audio_loader import LoadedAudio


@dataclass(frozen=True)
class TrialSide:
    name: str  # for messages
    embedding: Embeddings  # of the whole audio if `is_exhausted`
    sha256: str | None = None
    shared_seconds: float = 0.0
    is_exhausted: bool = False  # too little speech is not shared

    @property
    def speech_seconds(self) -> float:
        return float(self.embedding.speech_seconds.round(2).item())


@dataclass(frozen=True)
class Trial:
    enrolment: TrialSide
    test: TrialSide
    is_copy: bool


def build_trial_side(
    embedder: AudioEmbedder, audio: LoadedAudio, analysis: AnalysedAudio, shared_slots: Slots
) -> TrialSide:
    """Return the side of `audio`, which is embedded again if it has `shared_slots`."""
    if not shared_slots:
        return TrialSide(audio.name, analysis.embedding, audio.sha256)
    remainder = embedder.embed_remainder(audio.samples, shared_slots)
    shared_seconds = min(
        len(shared_slots) * SLOT_SECONDS, len(audio.samples) / embedder.sample_rate
    )
    return TrialSide(
        audio.name, remainder or analysis.embedding, audio.sha256, shared_seconds, not remainder
    )


def format_enrolment_name(speaker: str) -> str:
    return f"the enrolment of '{speaker}'"
