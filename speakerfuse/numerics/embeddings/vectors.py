"""The common type of fixed-length speaker representations, independent of the extractor."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.errors import InputError

_MIN_NORM = np.float32(1e-20)


@dataclass(frozen=True)
class Embeddings:
    """One row for each recording, segment or speaker."""

    vectors: Floats  # (n, embedding_dim) of unit length
    speech_seconds: Floats  # (n,)
    extractor_digest: str  # embeddings are comparable only if this is equal
    channel_features: Floats  # (n, n_channel_features); no columns if they were not measured
    # (n, 2, embedding_dim): an excerpt slowed down and sped up, as two voices in the same channel.
    speed_vectors: Floats | None = None

    @staticmethod
    def from_vectors(vectors: Floats, speech_seconds: Floats, extractor_digest: str) -> Embeddings:
        """Return embeddings without channel features."""
        return Embeddings(vectors, speech_seconds, extractor_digest, np.empty((len(vectors), 0)))

    def __len__(self) -> int:
        return len(self.vectors)

    def select_rows(self, rows: Ints | list[int] | slice) -> Embeddings:
        return Embeddings(
            self.vectors[rows],
            self.speech_seconds[rows],
            self.extractor_digest,
            self.channel_features[rows],
            None if self.speed_vectors is None else self.speed_vectors[rows],
        )


def concatenate_embeddings(batches: Sequence[Embeddings]) -> Embeddings:
    require_same_extractor(*batches)
    speed_vectors = [batch.speed_vectors for batch in batches if batch.speed_vectors is not None]
    return Embeddings(
        np.concatenate([batch.vectors for batch in batches]),
        np.concatenate([batch.speech_seconds for batch in batches]),
        batches[0].extractor_digest,
        np.concatenate([batch.channel_features for batch in batches]),
        np.concatenate(speed_vectors) if len(speed_vectors) == len(batches) else None,
    )


def require_same_extractor(*batches: Embeddings) -> None:
    if len(digests := sorted({batch.extractor_digest for batch in batches})) > 1:
        raise InputError(
            f"the embeddings are from different extractors ({', '.join(digests)}). "
            "Use the same extractor for all."
        )


def compute_pair_seconds(enrolment: Embeddings, test: Embeddings) -> Floats:
    """Return the reciprocal of each pair's summed reciprocal durations: the shorter dominates."""
    seconds: Floats = 1 / np.add.outer(1 / enrolment.speech_seconds, 1 / test.speech_seconds)
    return seconds


def normalise_length(vectors: Floats) -> Floats:
    """Scale `vectors` to unit length along the last axis. A zero vector stays zero."""
    norms = np.sqrt(np.vecdot(vectors, vectors))[..., None]
    normalised: Floats = vectors / np.maximum(norms, _MIN_NORM)
    return normalised
