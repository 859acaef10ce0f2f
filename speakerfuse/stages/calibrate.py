"""Calibration of one system's scores, or trained fusion of several, to log-likelihood ratios."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from speakerfuse.arrays import Floats
from speakerfuse.errors import InputError, add_error_context, format_count, format_examples
from speakerfuse.numerics.scores.calibration import (
    CalibrationFeatures,
    compute_cross_validated_llrs,
    compute_llrs,
    train_weights,
)
from speakerfuse.numerics.scores.overflow import reject_overflow
from speakerfuse.settings import CalibrationTraining
from speakerfuse.stages.fuse import fuse
from speakerfuse.storage.archives.reader import compute_fingerprint
from speakerfuse.storage.archives.stored_settings import complete_settings
from speakerfuse.storage.text.calibration import Calibration, serialise_weights
from speakerfuse.trials import Durations, Key, Labels, Scores, Trials

log = logging.getLogger(__name__)

_OUTLIER_MARGIN_FACTOR = 20  # the margin beyond the range of most scores, in multiples of it
_MAX_RANGE_RATIO = 3


@dataclass(frozen=True)
class CalibrationInputs:
    """The scores and durations to calibrate. Pass test-train scores as `scores.swap_sides()`."""

    systems: Sequence[Scores]
    durations: Durations | None = None
    skip_missing: bool = False

    @property
    def source(self) -> str:
        return ", ".join(scores.source for scores in self.systems)

    def build_features(
        self, trials: Trials, sides: Sequence[str] | None = None
    ) -> CalibrationFeatures:
        """Return the scores of `trials`, with the durations of `sides`.

        `sides` defaults to each side ("model", "segment") that has an id in `durations`.
        """
        scores = np.array([scores.get_values(trials, self.skip_missing) for scores in self.systems])
        if not self.durations:
            return CalibrationFeatures(scores)
        columns = {
            "model": (trials.models, trials.model_index),
            "segment": (trials.segments, trials.segment_index),
        }
        if sides is None:
            ids_with_duration = self.durations.by_id.keys()
            sides = [
                side for side, (ids, _) in columns.items() if not ids_with_duration.isdisjoint(ids)
            ]
        seconds = {}
        for side in sides or ["segment"]:
            ids, index = columns[side]
            if missing_ids := [name for name in ids if name not in self.durations.by_id]:
                raise InputError(
                    f"{self.durations.source}: no duration for "
                    f"{format_count(len(missing_ids), side)} ({format_examples(missing_ids)})"
                )
            seconds[side] = np.array([self.durations.by_id[name] for name in ids])[index]
        return CalibrationFeatures(scores, seconds)


def train_calibration(
    inputs: CalibrationInputs, key: Key, settings: CalibrationTraining = CalibrationTraining()
) -> Calibration:
    """Fit calibration weights to the scores of `inputs` on the trials of `key`."""
    features, key = _select_scored_trials(inputs, key)
    with reject_overflow(inputs.source), add_error_context(key.source):
        weights = train_weights(features, key.is_target, settings)
    formatted_weights = ", ".join(f"{weight:.4g}" for weight in weights.weights)
    log.info(
        "weights %s and offset %.4g, from all of %s", formatted_weights, weights.offset, key.source
    )
    n_targets = int(key.is_target.sum())
    training = asdict(settings) | {"targets": n_targets, "nontargets": len(key.trials) - n_targets}
    score_types = [strip_digests(scores.provenance) for scores in inputs.systems]
    return Calibration(
        weights, training, score_types, [compute_score_range(values) for values in features.scores]
    )


def apply_calibration(
    inputs: CalibrationInputs, calibration: Calibration, trials: Trials | None = None
) -> Scores:
    """Return the LLRs of `trials` under `calibration`.

    Without `trials`, all inputs must have the same trials.
    """
    weights = calibration.weights
    if len(weights.weights) != len(inputs.systems):
        raise InputError(
            f"{calibration.source}: has weights for {format_count(len(weights.weights), 'input')}, "
            f"not {len(inputs.systems)}"
        )
    if bool(weights.duration_terms) != bool(inputs.durations):
        hint = "with durations, so pass" if weights.duration_terms else "without durations, so omit"
        raise InputError(f"{calibration.source}: was trained {hint} --durations")
    for scores, score_type in zip(inputs.systems, calibration.inputs, strict=True):
        if score_type and scores.provenance:
            require_same_score_type(calibration, score_type, scores.provenance, scores.source)
    for scores, (train_low, train_high) in zip(inputs.systems, calibration.ranges, strict=True):
        input_low, input_high = compute_score_range(scores.values)
        widths = sorted([train_high - train_low, input_high - input_low])
        is_mismatched = (
            input_high < train_low
            or input_low > train_high
            or widths[1] > _MAX_RANGE_RATIO * widths[0]
        )
        if is_mismatched and len(scores.values) >= 100:
            log.warning(
                "%s: ranges from %.3g to %.3g, but %s was trained on scores from %.3g to %.3g. "
                "Check the system and the order of the inputs.",
                *(scores.source, input_low, input_high, calibration.source, train_low, train_high),
            )
    output_trials = fuse(inputs.systems, trials=trials, skip_missing=inputs.skip_missing).trials
    with reject_overflow(inputs.source):
        llrs = compute_llrs(
            weights, inputs.build_features(output_trials, list(weights.duration_terms))
        )
    return _build_calibrated_scores(inputs, output_trials, llrs, serialise_weights(weights))


def cross_validate_calibration(
    inputs: CalibrationInputs,
    key: Key,
    settings: CalibrationTraining = CalibrationTraining(),
    speakers: Labels | None = None,
) -> Scores:
    """Return the LLRs of the trials of `key`, each under weights trained on other speakers."""
    from speakerfuse.stages.inputs.trial_speakers import (  # slow to import
        get_unknown_speakers_warning,
        infer_trial_speakers,
    )

    features, key = _select_scored_trials(inputs, key)
    trial_speakers = infer_trial_speakers(key, speakers)
    if not speakers and (warning := get_unknown_speakers_warning(key)):
        log.warning("%s: %s", key.source, warning)
    with (
        reject_overflow(inputs.source),
        add_error_context(f"{key.source}: has too few speakers for 5-fold cross-validation"),
    ):
        llrs = compute_cross_validated_llrs(features, key.is_target, trial_speakers, settings)
    return _build_calibrated_scores(
        inputs, key.trials, llrs, asdict(settings) | {"weights": "cross-validated"}
    )


def _select_scored_trials(inputs: CalibrationInputs, key: Key) -> tuple[CalibrationFeatures, Key]:
    """Return the features and the key of the trials that have a score in every input."""
    features = inputs.build_features(key.trials)
    for scores, values in zip(inputs.systems, features.scores, strict=True):
        _require_no_outliers(scores.source, values, key)
    is_complete = ~np.isnan(features.scores.sum(axis=0))
    if is_complete.all():
        return features, key
    log.warning(
        "%s: skipped %s without a score", key.source, format_count((~is_complete).sum(), "trial")
    )
    return features.select_trials(is_complete), key.select_rows(is_complete)


def _require_no_outliers(source: str, values: Floats, key: Key) -> None:
    """Reject extreme `values`: a single score such as -999 can dominate the training loss."""
    class_values = [values[mask & ~np.isnan(values)] for mask in (key.is_target, ~key.is_target)]
    quantiles = [
        np.quantile(scores, [0.05, 0.95], method="nearest")
        for scores in class_values
        if len(scores)
    ]
    low, high = np.min(quantiles), np.max(quantiles)
    margin = _OUTLIER_MARGIN_FACTOR * (high - low)
    outlier_rows = np.flatnonzero((values < low - margin) | (values > high + margin))
    if margin and len(outlier_rows):
        raise InputError(
            f"{source}: {format_count(len(outlier_rows), 'score')} "
            f"({format_examples(key.trials.format_pairs(outlier_rows))}) would dominate the "
            f"training, such as {values[outlier_rows[0]]:g} where most are from {low:.3g} to "
            f"{high:.3g}. Remove any that are placeholders for a failed trial, and pass "
            "--skip-missing."
        )


def _build_calibrated_scores(
    inputs: CalibrationInputs, trials: Trials, llrs: Floats, parameters: dict[str, Any]
) -> Scores:
    """Wrap `llrs` as Scores whose provenance records `parameters` and the inputs' provenance."""
    provenance = {
        "calibration": parameters | {"inputs": [scores.provenance for scores in inputs.systems]}
    }
    return Scores(
        trials, llrs, "the calibrated scores", provenance, compute_fingerprint(provenance, llrs)
    )


def compute_score_range(values: Floats) -> list[float]:
    """Return the 1st and 99th percentiles of `values`."""
    return list(np.quantile(values, [0.01, 0.99]).tolist())


def require_same_score_type(
    calibration: Calibration, expected_type: Any, provenance: Any, source: str
) -> None:
    """Raise InputError unless the `provenance` of `source` matches `expected_type`.

    `expected_type` is the provenance, without digests, of the training scores of `calibration`.
    """
    if differences := _list_differences(
        complete_settings(expected_type), complete_settings(strip_digests(provenance))
    ):
        raise InputError(
            f"{calibration.source}: was trained on a different type of scores than {source} "
            f"({'; '.join(differences[:3])}). Train it on this system's scores, in the same order."
        )


def strip_digests(provenance: Any) -> Any:
    """Return `provenance` without background-model digests, since weights apply to other data."""
    if isinstance(provenance, dict):
        return {
            name: strip_digests(value) for name, value in provenance.items() if name != "digest"
        }
    return (
        [strip_digests(value) for value in provenance]
        if isinstance(provenance, list)
        else provenance
    )


def _list_differences(expected: Any, actual: Any, name: str = "") -> list[str]:
    """Describe each value that differs between the nested settings `expected` and `actual`."""
    if isinstance(expected, list) and isinstance(actual, list):
        expected, actual = dict(enumerate(expected)), dict(enumerate(actual))
    if isinstance(expected, dict) and isinstance(actual, dict):
        return [
            difference
            for key in expected | actual
            for difference in _list_differences(expected.get(key), actual.get(key), str(key))
        ]
    if expected == actual:
        return []
    if expected is None or actual is None:
        return [f"{name} is set only in the {'scores' if expected is None else 'calibration'}"]
    return [f"{name} was {expected}, and is {actual}"]
