"""An extractor and a back end as a model family for `adapt` and `score`."""

from collections.abc import Sequence
from dataclasses import dataclass

from speakerfuse.arrays import Floats
from speakerfuse.numerics.embeddings.backends import ScoringBackend
from speakerfuse.numerics.embeddings.extractors import EmbeddingExtractor
from speakerfuse.numerics.embeddings.pooling import compute_pooling_weights, pool_embeddings
from speakerfuse.numerics.embeddings.vectors import Embeddings, concatenate_embeddings
from speakerfuse.settings import Adaptation


@dataclass(frozen=True)
class EmbeddingFamily:
    """A speaker model is the pooled embedding of the speaker's segments."""

    extractor: EmbeddingExtractor
    backend: ScoringBackend
    shift_seconds: float
    scoring_options = ("measure",)

    @property
    def measures(self) -> tuple[str, ...]:
        return (self.backend.measure,)

    @property
    def model_shape(self) -> tuple[int, ...]:
        return (self.extractor.embedding_dim,)

    def embed_segments(self, segments: Sequence[Floats]) -> Embeddings:
        """Embed the frames of each segment separately, since sessions differ, and pool them."""
        embeddings = concatenate_embeddings(list(map(self.extractor.extract_embedding, segments)))
        weights = compute_pooling_weights(embeddings.speech_seconds, self.shift_seconds)
        return pool_embeddings(embeddings, weights)[0]

    def build_model(self, segments: Sequence[Floats], settings: Adaptation) -> Floats:
        vector: Floats = self.embed_segments(segments).vectors[0]
        return vector
