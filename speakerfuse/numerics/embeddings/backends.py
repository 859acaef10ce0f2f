"""The scoring back-end protocol, and cosine scoring."""

from typing import Protocol

from speakerfuse.arrays import Floats
from speakerfuse.numerics.embeddings.vectors import Embeddings, require_same_extractor


class ScoringBackend(Protocol):
    @property
    def measure(self) -> str:
        """The name of its score, for `--measure` and the provenance."""

    def compute_scores(self, enrolment: Embeddings, test: Embeddings) -> Floats:
        """Return the (n_enrolment, n_test) scores. Each depends only on its two embeddings."""


class CosineBackend:
    measure = "cosine"

    def compute_scores(self, enrolment: Embeddings, test: Embeddings) -> Floats:
        require_same_extractor(enrolment, test)
        return enrolment.vectors @ test.vectors.T
