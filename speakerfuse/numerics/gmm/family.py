"""The GMM-UBM model family."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from speakerfuse.arrays import Floats
from speakerfuse.numerics.gmm.mixture import Mixture
from speakerfuse.numerics.gmm.scoring import compute_llr_sums
from speakerfuse.numerics.gmm.statistics import accumulate_statistics
from speakerfuse.numerics.gmm.training import compute_map_shifts
from speakerfuse.numerics.model_family import ModelBlocks
from speakerfuse.settings import Adaptation, Scoring


@dataclass(frozen=True)
class GmmFamily:
    """A UBM whose speaker models are mean shifts of shape (n_components, feature_dim)."""

    mixture: Mixture
    measures = ("llr", "llr-sum")
    scoring_options = ("measure", "top")

    @property
    def model_shape(self) -> tuple[int, ...]:
        return self.mixture.means.shape

    def build_model(self, segments: Sequence[Floats], settings: Adaptation) -> Floats:
        """Return the mean shifts from mean-only MAP adaptation to `segments`."""
        statistics = accumulate_statistics(self.mixture, np.concatenate(segments))
        return compute_map_shifts(self.mixture, statistics, settings.relevance)

    def score_segments(
        self, models: ModelBlocks, segments: Sequence[Floats], settings: Scoring
    ) -> Floats:
        llr_sums = compute_llr_sums(self.mixture, models, segments, settings.top)
        return (
            llr_sums
            if settings.measure == "llr-sum"
            else llr_sums / np.array(list(map(len, segments)))
        )
