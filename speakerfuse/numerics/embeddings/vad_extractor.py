"""Voice activity detection in front of an extractor."""

from dataclasses import replace

import numpy as np

from speakerfuse.arrays import Floats
from speakerfuse.errors import InputError
from speakerfuse.numerics.embeddings.extractors import EmbeddingExtractor
from speakerfuse.numerics.embeddings.vectors import Embeddings
from speakerfuse.numerics.features.augmentation import perturb_speed
from speakerfuse.numerics.features.channel import compute_channel_features
from speakerfuse.numerics.features.vad import SpeechRegions, VoiceActivityDetector

_MIN_SPEECH_SECONDS = 1.0
_SPEEDS = (0.85, 1.15)


class VadExtractor:
    """Detects the speech in samples, and embeds it with `extractor`."""

    def __init__(
        self,
        extractor: EmbeddingExtractor,
        name: str,
        excerpt_seconds: float,
        min_sample_rate: int | None = None,
    ) -> None:
        """`excerpt_seconds` is the duration of the speech that is embedded at other speeds."""
        self.digest = extractor.digest
        self.embedding_dim = extractor.embedding_dim
        self.sample_rate = extractor.sample_rate
        self.min_sample_rate = min_sample_rate
        self.description: dict[str, object] = {"name": name}
        self._extractor = extractor
        self._excerpt_length = round(excerpt_seconds * self.sample_rate)
        self._vad = VoiceActivityDetector(self.sample_rate)

    def extract_embedding(self, speech: Floats) -> Embeddings:
        regions = self.detect_speech(speech)
        return self._embed_speech(regions.select_samples(speech, self.sample_rate), regions)

    def detect_speech(self, samples: Floats) -> SpeechRegions:
        """Return the speech regions of `samples`. Raise InputError if they are too short."""
        regions = self._vad.detect_speech(samples)
        if not len(regions.intervals):
            raise InputError("no speech: only noise, tones or whispering")
        if regions.speech_seconds < _MIN_SPEECH_SECONDS:
            raise InputError(
                f"too little speech: {regions.speech_seconds:.2f} s, but at least "
                f"{_MIN_SPEECH_SECONDS:g} s is required"
            )
        return regions

    def embed_regions(self, samples: Floats, regions: SpeechRegions) -> Embeddings:
        """Return the embedding of the speech in `regions`, with its channel features."""
        speech = regions.select_samples(samples, self.sample_rate)
        features = np.append(compute_channel_features(speech, self.sample_rate), regions.log_pitch)
        return replace(self._embed_speech(speech, regions), channel_features=features[None])

    def add_speed_vectors(
        self, embedding: Embeddings, samples: Floats, regions: SpeechRegions
    ) -> Embeddings:
        """Return `embedding` with the vectors of the middle of its speech at other speeds."""
        speech = regions.select_samples(samples, self.sample_rate)
        excerpt = speech[max(len(speech) - self._excerpt_length, 0) // 2 :][: self._excerpt_length]
        speed_vectors = [
            self._extractor.extract_embedding(perturb_speed(excerpt, speed)).vectors
            for speed in _SPEEDS
        ]
        return replace(embedding, speed_vectors=np.stack(speed_vectors, axis=1))

    def _embed_speech(self, speech: Floats, regions: SpeechRegions) -> Embeddings:
        embedding = self._extractor.extract_embedding(speech)
        return replace(embedding, speech_seconds=np.array([regions.speech_seconds]))
