"""The interface between the stages and a family of speaker models."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from speakerfuse.arrays import Floats
from speakerfuse.settings import Adaptation, Scoring

# Yields the same models each time it is called, in blocks of (n, *model_shape).
type ModelBlocks = Callable[[], Iterable[Floats]]


class ModelFamily(Protocol):
    """A background model and its scoring. Speaker models are arrays of shape `model_shape`."""

    @property
    def model_shape(self) -> tuple[int, ...]: ...

    @property
    def measures(self) -> tuple[str, ...]:
        """The names of the supported score measures, the default first."""

    @property
    def scoring_options(self) -> tuple[str, ...]:
        """The fields of `Scoring` that `score_segments` uses."""

    def score_segments(
        self, models: ModelBlocks, segments: Sequence[Floats], settings: Scoring
    ) -> Floats:
        """Return the (n_models, n_segments) scores of `models` against `segments`.

        Each score depends only on its model and its segment.
        """


class AdaptableFamily(ModelFamily, Protocol):
    """A model family that builds a speaker model from that speaker's features alone."""

    def build_model(self, segments: Sequence[Floats], settings: Adaptation) -> Floats:
        """Return a speaker model built from `segments`, each (n_frames, feature_dim)."""
