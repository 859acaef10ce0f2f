"""`train-calibration`: the weights of a calibration that holds in unseen conditions."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from speakerfuse.arrays import Bools, Floats
from speakerfuse.errors import InputError, format_count
from speakerfuse.numerics.embeddings.labelled import count_trial_speakers
from speakerfuse.numerics.evaluation.folds import generate_speaker_folds
from speakerfuse.numerics.scores.calibration import CalibrationFeatures, compute_llrs
from speakerfuse.numerics.scores.logistic import fit_logistic_regression
from speakerfuse.numerics.scores.perceptron import Perceptron, fit_perceptron
from speakerfuse.recognition.audio_embedder import AudioEmbedder
from speakerfuse.recognition.audio_loader import AudioOptions
from speakerfuse.recognition.calibration import summarise_llrs
from speakerfuse.recognition.condition_sampling import (
    EmbeddedCondition,
    embed_conditions,
    plan_conditions,
    read_population,
)
from speakerfuse.recognition.condition_trials import (
    TrainingTrials,
    build_cohort_trials,
    build_lone_trials,
    compute_directions,
)
from speakerfuse.recognition.llrs import (
    apply_checks,
    digest_weights,
    shrink_llrs,
)
from speakerfuse.recognition.system_sources import load_system, select_default_system
from speakerfuse.settings import Costs
from speakerfuse.stages.inputs.extractors import build_extractor
from speakerfuse.storage.archives.system import System
from speakerfuse.storage.text.calibration import Calibration, Validation
from speakerfuse.storage.text.multi_condition import (
    SUPERVECTOR,
    MultiConditionCalibration,
    write_multi_condition_calibration,
)

log = logging.getLogger(__name__)

_NETWORK_PRIOR = 0.1
_REGULARISATION = 0.1
# The channel check is trained on the trials that AS-norm favours.
_MIN_CHECKED_LLR = 1.0
_CHECK_HIDDEN_UNITS = 16
_CHECK_WEIGHT_DECAY = 3e-3
_MILD_MISMATCH_WEIGHT = 5  # such non-targets are few, but they are the ones that pass
_SMOOTHING_COUNTS = 3, 100  # of a cohort's targets and non-targets
# The check passes the default threshold at these log odds, and soon stops limiting the LLR.
_CHECK_LOG_ODDS = 3.0
_CHECK_SLOPE = 3.0


def train_calibration(
    data: Sequence[Path],
    output: Path,
    system_source: str | os.PathLike[str] | None = None,
    n_conditions: int = 48,
    cautions: Sequence[str] = (),
    audio_options: AudioOptions = AudioOptions(),
) -> None:
    """Write a multi-condition calibration for a system. Each of `data` is a population."""
    system = load_system(system_source or select_default_system())
    if system.streams and not system.calibration:
        raise InputError(f"{system_source}: has no calibration. Add one with `pack --train`.")
    embedder = AudioEmbedder(build_extractor(system), audio_options)
    populations = [read_population(path, audio_options) for path in data]
    # The channel check must detect even a cohort that differs from the trial by one stage.
    plans = plan_conditions(populations, n_conditions, n_conditions if system.streams else 0)
    if len(conditions := embed_conditions(embedder, populations, plans)) < 2:
        raise InputError(f"{data[0]}: has too little speech to simulate conditions on")
    write_multi_condition_calibration(output, fit_calibration(system, conditions, cautions))


def fit_calibration(
    system: System, conditions: list[EmbeddedCondition], cautions: Sequence[str]
) -> MultiConditionCalibration:
    trials = {"cohort": build_cohort_trials(system, conditions)}
    if not system.streams:
        trials["alone"] = build_lone_trials(system, conditions)
    counts = count_trial_speakers(trials["cohort"].speakers)
    own_calibration = system.calibration if system.streams else None
    weights, validations = {}, {}
    for variant, variant_trials in trials.items():
        if own_calibration:
            perceptron, validation = _fit_channel_check(variant_trials, conditions, own_calibration)
        else:
            perceptron, validation = _fit_network_weights(variant_trials, counts)
        weights[variant] = perceptron.output_weights.astype(float).round(5).tolist()
        validations[variant] = validation
        log.info(
            "%s: %s, cross-validated Cllr %.3f (minCllr %.3f)",
            "with a cohort" if variant == "cohort" else "without a cohort",
            format_count(len(variant_trials.cohorts), "trial"),
            *(validation.cllr, validation.min_cllr),
        )
    return MultiConditionCalibration(
        SUPERVECTOR if system.streams else system.extractor_digest,
        compute_directions(system, conditions).astype(float).round(4).tolist(),
        perceptron.hidden_weights.astype(float).round(5).tolist(),
        weights,
        counts | {"conditions": len(conditions)},
        validations,
        digest_weights(own_calibration) if own_calibration else "",
        list(cautions),
    )


def _fit_network_weights(
    trials: TrainingTrials, counts: dict[str, float]
) -> tuple[Perceptron, Validation]:
    features, is_target = trials.evidence.features.astype(float), trials.is_target

    def fit_weights(mask: Bools) -> Perceptron:
        weights = fit_logistic_regression(
            features[:, mask], is_target[mask], _NETWORK_PRIOR, _REGULARISATION
        )
        return Perceptron(np.append(*weights), np.empty(0))

    perceptron, llrs = _fit_and_cross_validate(trials, fit_weights)
    return perceptron, summarise_llrs(shrink_llrs(llrs), is_target, counts)


def _fit_channel_check(
    trials: TrainingTrials, conditions: list[EmbeddedCondition], calibration: Calibration
) -> tuple[Perceptron, Validation]:
    """Separate the targets of matched cohorts from the non-targets that wrong cohorts favour."""
    evidence, is_target = trials.evidence, trials.is_target
    scores = CalibrationFeatures(evidence.cohort_scores[None], {"segment": evidence.seconds})
    llrs = compute_llrs(calibration.weights, scores)
    is_selected = (llrs > _MIN_CHECKED_LLR) & (evidence.mismatches == 0)
    is_selected &= is_target == trials.is_matched
    # Both classes weigh the same with each cohort, or the check would learn to distrust cohorts.
    groups = 2 * trials.cohorts + ~is_target
    group_sizes = np.bincount(groups, is_selected)[groups] + np.where(is_target, *_SMOOTHING_COUNTS)
    is_mild = np.array([condition.n_stages <= 1 for condition in conditions])
    is_hard = is_mild[trials.conditions] & is_mild[trials.cohorts] & ~is_target
    trial_weights = np.where(is_hard, _MILD_MISMATCH_WEIGHT, 1) / group_sizes

    def fit_check(mask: Bools) -> Perceptron:
        mask = mask & is_selected
        perceptron = fit_perceptron(
            evidence.features[:, mask],
            is_target[mask],
            trial_weights[mask],
            *(_CHECK_HIDDEN_UNITS, _CHECK_WEIGHT_DECAY),
        )
        weights = _CHECK_SLOPE * perceptron.output_weights
        weights[-1] += Costs().bayes_threshold - _CHECK_SLOPE * _CHECK_LOG_ODDS
        return replace(perceptron, output_weights=weights)

    perceptron, max_llrs = _fit_and_cross_validate(trials, fit_check)
    llrs, is_matched = apply_checks(llrs, max_llrs.clip(0), evidence.mismatches), trials.is_matched
    return perceptron, summarise_llrs(llrs[is_matched], is_target[is_matched], calibration.training)


def _fit_and_cross_validate(
    trials: TrainingTrials, fit_trials: Callable[[Bools], Perceptron]
) -> tuple[Perceptron, Floats]:
    """Return the fit to all trials, and each trial's output from a fit to other speakers."""
    outputs = np.empty(len(trials.cohorts))
    # Halved, because the parity of a speaker's index separates trials from cohorts.
    for test_mask, train_mask in generate_speaker_folds(trials.speakers // 2):
        perceptron = fit_trials(train_mask)
        outputs[test_mask] = perceptron.compute_outputs(trials.evidence.features[:, test_mask])
    return fit_trials(np.ones(len(outputs), bool)), outputs
