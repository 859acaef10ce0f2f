"""The HMM model family: speaker models adapted from speaker-independent subword HMMs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from speakerfuse.arrays import Floats
from speakerfuse.numerics.gmm.training import compute_map_shifts
from speakerfuse.numerics.hmm.model import Hmm
from speakerfuse.numerics.hmm.scoring import compute_loop_scores
from speakerfuse.numerics.hmm.statistics import accumulate_aligned_statistics
from speakerfuse.numerics.model_family import ModelBlocks
from speakerfuse.settings import Adaptation, Scoring


@dataclass(frozen=True)
class HmmFamily:
    """An HMM set whose speaker models are mean shifts of shape (n_units, 3, 3, feature_dim)."""

    hmm: Hmm
    measures = ("frames", "units", "llr", "llr-sum")
    scoring_options = ("measure", "beam")

    @property
    def model_shape(self) -> tuple[int, ...]:
        return self.hmm.means.shape

    def build_model(self, segments: Sequence[Floats], settings: Adaptation) -> Floats:
        """Return the mean shifts from Viterbi alignment and mean-only MAP adaptation."""
        frames = np.concatenate(segments)
        statistics = accumulate_aligned_statistics(self.hmm, frames, self.hmm.decode_frames(frames))
        shifts = compute_map_shifts(self.hmm.mixture, statistics, settings.relevance)
        return shifts.reshape(self.model_shape)

    def score_segments(
        self, models: ModelBlocks, segments: Sequence[Floats], settings: Scoring
    ) -> Floats:
        is_frame_mean = settings.measure == "llr"
        measure = "llr-sum" if is_frame_mean else settings.measure
        scores = compute_loop_scores(self.hmm, models, segments, measure, settings.beam)
        return scores / np.array(list(map(len, segments))) if is_frame_mean else scores
