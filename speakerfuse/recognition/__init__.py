"""The API of `compare`, `enrol`, `verify` and `identify`, and the embedding of a recording."""

from speakerfuse.errors import InputError
from speakerfuse.recognition.audio_loader import Audio, Excerpt, Samples
from speakerfuse.recognition.embedder import Embedder
from speakerfuse.recognition.enrolment import enrolled, remove
from speakerfuse.recognition.recogniser import Recogniser
from speakerfuse.recognition.results import Candidate, Comparison, Enrolled, Identification
from speakerfuse.settings import Costs

__all__ = [
    "Audio",
    "Candidate",
    "Comparison",
    "Costs",
    "Embedder",
    "Enrolled",
    "Excerpt",
    "Identification",
    "InputError",
    "Recogniser",
    "Samples",
    "enrolled",
    "remove",
]
