"""The embedding extractor protocol."""

from typing import Protocol

from speakerfuse.arrays import Floats
from speakerfuse.numerics.embeddings.vectors import Embeddings


class EmbeddingExtractor(Protocol):
    """Its input is (n_samples,) samples, or the (n_frames, feature_dim) frames of an archive."""

    @property
    def digest(self) -> str:
        """Equal for two extractors only if their embeddings are comparable."""

    @property
    def embedding_dim(self) -> int: ...

    @property
    def sample_rate(self) -> int:
        """The rate in Hz of the audio that the extractor expects."""

    def extract_embedding(self, speech: Floats) -> Embeddings:
        """Return `Embeddings` with one row."""


class AudioExtractor(EmbeddingExtractor, Protocol):
    """An extractor of (n_samples,) finite samples at `sample_rate`, which finds their speech."""

    @property
    def min_sample_rate(self) -> int | None:
        """The lowest rate in Hz from which audio may be upsampled, or None if none may be."""

    @property
    def description(self) -> dict[str, object]:
        """Its `name` and its settings, for the provenance."""
