"""Enrolment pooling: one embedding from several recordings of a speaker."""

import numpy as np

from speakerfuse.arrays import Floats
from speakerfuse.numerics.embeddings.vectors import Embeddings, normalise_length

_HALF_WEIGHT_FRAMES = 2000  # the length at which the squared weight is 1/2


def compute_pooling_weights(speech_seconds: Floats, shift_seconds: float = 0.01) -> Floats:
    """Return each recording's weight, which saturates with its duration.

    `shift_seconds` is the frame shift.
    """
    n_frames = speech_seconds / shift_seconds
    weights: Floats = np.sqrt(n_frames / (n_frames + _HALF_WEIGHT_FRAMES)).astype(np.float32)
    return weights


def pool_embeddings(embeddings: Embeddings, weights: Floats) -> tuple[Embeddings, np.float32]:
    """Return the length-normalised weighted sum of `embeddings`, and the norm of that sum.

    Pooling the result again, with the norm as its weight, equals pooling all recordings at once.
    """
    weighted_sum = weights @ embeddings.vectors
    total_seconds = embeddings.speech_seconds.sum(keepdims=True)
    speed_vectors = embeddings.speed_vectors
    if speed_vectors is not None:  # not normalised, so that they too can be pooled again
        speed_vectors = np.tensordot(embeddings.speech_seconds / total_seconds, speed_vectors, 1)[
            None
        ].astype(np.float32)
    pooled = Embeddings(
        normalise_length(weighted_sum)[None],
        total_seconds,
        embeddings.extractor_digest,
        (embeddings.speech_seconds @ embeddings.channel_features / total_seconds)[None],
        speed_vectors,
    )
    return pooled, np.float32(np.linalg.norm(weighted_sum))
