"""Linear calibration of one or more scores per trial, optionally dependent on durations."""

from dataclasses import dataclass, field

import numpy as np

from speakerfuse.arrays import Bools, Floats, Ints
from speakerfuse.numerics.evaluation.folds import generate_speaker_folds
from speakerfuse.numerics.scores.logistic import fit_logistic_regression
from speakerfuse.settings import CalibrationTraining, CalibrationWeights, DurationTerm


@dataclass(frozen=True)
class CalibrationFeatures:
    """The inputs of a calibration: each system's scores and each side's speech durations."""

    scores: Floats  # (n_inputs, n_trials)
    # (n_trials,) speech durations, keyed by side: "model" or "segment".
    seconds: dict[str, Floats] = field(default_factory=dict)

    def select_trials(self, mask: Bools) -> CalibrationFeatures:
        return CalibrationFeatures(
            self.scores[:, mask], {side: seconds[mask] for side, seconds in self.seconds.items()}
        )


def train_weights(
    features: CalibrationFeatures, is_target: Bools, settings: CalibrationTraining
) -> CalibrationWeights:
    """Fit calibration weights to `features` by logistic regression.

    The weights and the offset each vary linearly with the log of each duration.
    """
    ones = np.ones(len(is_target))
    feature_blocks, duration_ranges = [features.scores], {}
    for side, seconds in features.seconds.items():
        min_seconds, max_seconds = duration_ranges[side] = (
            float(seconds.min()),
            float(seconds.max()),
        )
        feature_blocks.append(
            np.vstack([features.scores, ones])
            * _compute_log_duration(seconds, min_seconds, max_seconds)
        )
    slopes, offset = fit_logistic_regression(
        np.vstack(feature_blocks), is_target, settings.prior, settings.regularisation
    )
    score_weights, *duration_weights = (
        block_weights.tolist()
        for block_weights in np.split(slopes, np.cumsum(list(map(len, feature_blocks)))[:-1])
    )
    duration_terms = {
        side: DurationTerm(block_weights[:-1], block_weights[-1], *duration_ranges[side])
        for side, block_weights in zip(duration_ranges, duration_weights, strict=True)
    }
    return CalibrationWeights(score_weights, offset, duration_terms)


def compute_llrs(weights: CalibrationWeights, features: CalibrationFeatures) -> Floats:
    """Return the (n_trials,) log-likelihood ratios of `features` under `weights`."""
    llrs: Floats = np.array(weights.weights) @ features.scores + weights.offset
    for side, term in weights.duration_terms.items():
        log_duration = _compute_log_duration(
            features.seconds[side], term.min_seconds, term.max_seconds
        )
        llrs += (np.array(term.weights) @ features.scores + term.offset) * log_duration
    return llrs


def compute_cross_validated_llrs(
    features: CalibrationFeatures,
    is_target: Bools,
    trial_speakers: Ints,
    settings: CalibrationTraining,
) -> Floats:
    """Return each trial's LLR under weights trained without either of its speakers.

    `trial_speakers` is (2, n_trials): the speaker indices of each model and each segment.
    """
    llrs = np.empty(len(is_target))
    for test_mask, train_mask in generate_speaker_folds(trial_speakers):
        weights = train_weights(features.select_trials(train_mask), is_target[train_mask], settings)
        llrs[test_mask] = compute_llrs(weights, features.select_trials(test_mask))
    return llrs


def _compute_log_duration(seconds: Floats, min_seconds: float, max_seconds: float) -> Floats:
    """Return log(`seconds`), clipped to the training range and centred on its midpoint."""
    log_durations: Floats = (
        np.log(seconds.clip(min_seconds, max_seconds))
        - (np.log(min_seconds) + np.log(max_seconds)) / 2
    )
    return log_durations
