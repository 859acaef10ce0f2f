"""Conversions between the embeddings that systems and galleries store and `Embeddings`."""

from speakerfuse.arrays import Ints
from speakerfuse.numerics.embeddings.vectors import Embeddings
from speakerfuse.storage.archives.quantised_embeddings import StoredEmbeddings, quantise_vectors
from speakerfuse.storage.archives.system import System


def load_cohort(system: System) -> Embeddings | None:
    return decode_embeddings(system.cohort, system.extractor_digest) if system.cohort else None


def encode_embeddings(embeddings: Embeddings) -> StoredEmbeddings:
    codes = quantise_vectors(embeddings.vectors)
    speed_codes = (
        None if embeddings.speed_vectors is None else quantise_vectors(embeddings.speed_vectors)
    )
    return StoredEmbeddings(
        codes, embeddings.speech_seconds, embeddings.channel_features, speed_codes
    )


def decode_embeddings(
    stored: StoredEmbeddings, extractor_digest: str, rows: Ints | list[int] | slice = slice(None)
) -> Embeddings:
    return Embeddings(
        stored.decode_vectors(rows),
        stored.speech_seconds[rows],
        extractor_digest,
        stored.channel_features[rows],
        stored.decode_speed_vectors(rows),
    )
