"""Supervectors as embeddings: implementations of `EmbeddingExtractor`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from speakerfuse.arrays import Floats
from speakerfuse.numerics.embeddings.vectors import Embeddings, normalise_length
from speakerfuse.numerics.features.cepstra import FeatureExtractor
from speakerfuse.numerics.subspace.model import SubspaceModel
from speakerfuse.settings import FrontEnd


@dataclass(frozen=True)
class StreamExtractor:
    """Embeds the feature frames of one front end."""

    model: SubspaceModel
    front_end: FrontEnd
    digest: str

    @property
    def embedding_dim(self) -> int:
        return int(self.model.nuisance_directions.shape[1])

    @property
    def sample_rate(self) -> int:
        return self.front_end.sample_rate

    def extract_embedding(self, speech: Floats) -> Embeddings:
        speech_seconds = np.array([len(speech) * self.front_end.shift_seconds])
        supervector = self.model.compute_supervector(speech)
        return Embeddings.from_vectors(supervector[None], speech_seconds, self.digest)


class SupervectorExtractor:
    """Embeds samples as the concatenated supervectors of streams that share one sample rate."""

    def __init__(self, streams: Sequence[StreamExtractor], digest: str) -> None:
        self.digest = digest
        self.embedding_dim = sum(stream.embedding_dim for stream in streams)
        self.sample_rate = streams[0].sample_rate
        self._streams = [(FeatureExtractor(stream.front_end), stream) for stream in streams]

    def extract_embedding(self, speech: Floats) -> Embeddings:
        supervectors = [
            stream.extract_embedding(extract_features(speech).frames).vectors[0]
            for extract_features, stream in self._streams
        ]
        vector = normalise_length(np.concatenate(supervectors))
        speech_seconds = np.array([len(speech) / self.sample_rate])
        return Embeddings.from_vectors(vector[None], speech_seconds, self.digest)
