"""Log-likelihood ratios (LLRs) of pairs of embeddings under a system, and their bounds."""

import math
from dataclasses import asdict, dataclass
from enum import IntFlag
from typing import Any

import numpy as np
from numpy.typing import NDArray

from speakerfuse.arrays import Floats, Ints
from speakerfuse.errors import InputError
from speakerfuse.numerics.embeddings.as_norm import AsNormBackend
from speakerfuse.numerics.embeddings.channel_check import ChannelCheck
from speakerfuse.numerics.embeddings.domain_mismatch import DomainMismatchDetector
from speakerfuse.numerics.embeddings.network_features import NetworkFeatures
from speakerfuse.numerics.embeddings.supervector_layout import SupervectorLayout
from speakerfuse.numerics.embeddings.vectors import Embeddings, compute_pair_seconds
from speakerfuse.numerics.scores.calibration import CalibrationFeatures, compute_llrs
from speakerfuse.numerics.scores.perceptron import Perceptron
from speakerfuse.recognition.system_sources import load_multi_condition_calibration
from speakerfuse.storage.archives.reader import compute_digest
from speakerfuse.storage.archives.system import System
from speakerfuse.storage.text.calibration import Calibration, Validation

_POSITIVE_LLR_SCALE = 0.7
_MAX_MARGIN = 1.0


class Doubt(IntFlag):
    """Why a supervector system's score against the cohort allows no decision."""

    NONE = 0
    ENROLMENT_MISMATCH = 1
    TEST_MISMATCH = 2
    UNCONFIRMED = 4  # the channel check has lowered the LLR


@dataclass(frozen=True)
class LlrMatrix:
    """Every array is (n_enrolment, n_test). The LLRs are not bounded yet."""

    llrs: Floats
    unchecked_llrs: Floats  # without regard to `doubts`
    doubts: Ints


@dataclass(frozen=True)
class PairEvidence:
    """What a system measures on pairs, before any calibration. The pairs are in row-major order."""

    features: Floats  # (n_features, n_pairs) for the multi-condition calibration
    cohort_scores: Floats  # (n_pairs,) of AS-norm, for supervectors
    seconds: Floats
    mismatches: Ints  # `Doubt` flags


class EvidenceExtractor:
    """Supervectors require a `cohort`, and only the network has channel `directions`."""

    def __init__(self, system: System, cohort: Embeddings | None, directions: Floats) -> None:
        self.backend = backend = AsNormBackend(cohort) if cohort else None
        self._check = self._detector = None
        if backend and system.streams:
            streams = [(item.arrays["centres"], item.front_end) for item in system.streams]
            self._check = ChannelCheck(backend, SupervectorLayout(streams))
            self._detector = DomainMismatchDetector(
                backend.cohort.channel_features, backend.same_speaker_mask
            )
        else:
            self._network_features = NetworkFeatures(directions, cohort)

    def extract_evidence(self, enrolment: Embeddings, test: Embeddings) -> PairEvidence:
        seconds = compute_pair_seconds(enrolment, test)
        scores, mismatches = np.zeros_like(seconds), np.zeros(seconds.shape, int)
        if self.backend and self._check and self._detector:
            scores = self.backend.compute_scores(enrolment, test)
            features = self._check.compute_features(enrolment, test, scores)
            masks = self._detector.detect_pair_mismatch(
                enrolment.channel_features, test.channel_features
            )
            mismatches = masks[0] * Doubt.ENROLMENT_MISMATCH + masks[1] * Doubt.TEST_MISMATCH
        else:
            features = self._network_features.compute_features(enrolment, test)
        return PairEvidence(
            features.reshape(len(features), -1), scores.ravel(), seconds.ravel(), mismatches.ravel()
        )


class LlrScorer:
    """All of a system's steps from embeddings to LLRs."""

    def __init__(self, system: System, cohort: Embeddings | None) -> None:
        self._multi_condition = multi_condition = load_multi_condition_calibration(system)
        self._calibration = system.calibration
        self._variant = "cohort" if cohort else "alone"
        self._perceptron = Perceptron(
            np.array(multi_condition.weights[self._variant]),
            np.array(multi_condition.hidden_weights),
        )
        directions = np.array(multi_condition.directions, np.float32)
        self._extractor = EvidenceExtractor(system, cohort, directions)
        self.backend = self._extractor.backend
        if self._calibration:
            validate_system_calibration(self._calibration)
            require_calibrated_cohort_use(system, bool(cohort))
        training = (self._calibration or multi_condition).training
        self.n_speakers = int(training["speakers"])
        self.bounds = compute_llr_bounds(training)

    @property
    def cautions(self) -> list[str]:
        own_cautions = self._calibration.cautions if self._calibration else []
        return [*own_cautions, *self._multi_condition.cautions]

    @property
    def validation(self) -> Validation | None:
        own, multi_condition = self._calibration, self._multi_condition
        if own and digest_weights(own) != multi_condition.validated_calibration:
            return own.validation
        return multi_condition.validations.get(self._variant)

    def compute_raw_scores(
        self, enrolment: Embeddings, test: Embeddings
    ) -> tuple[CalibrationFeatures, Floats, Ints]:
        """Return the input of the system's own calibration, the highest LLRs and the mismatches."""
        evidence = self._extractor.extract_evidence(enrolment, test)
        if not self._perceptron.accepts_features(len(evidence.features)):
            raise InputError(
                f"the multi-condition calibration's weights are not for {len(evidence.features)} "
                "features. Train it again with `train-calibration`."
            )
        llrs = self._perceptron.compute_outputs(evidence.features)
        if self._multi_condition.is_for_network:
            scores, max_llrs = shrink_llrs(llrs), np.full(len(llrs), np.inf)
        else:
            scores, max_llrs = evidence.cohort_scores, llrs.clip(0)
        features = CalibrationFeatures(scores[None], {"segment": evidence.seconds})
        return features, max_llrs, evidence.mismatches

    def compute_llr_matrix(self, enrolment: Embeddings, test: Embeddings) -> LlrMatrix:
        features, max_llrs, mismatches = self.compute_raw_scores(enrolment, test)
        (unchecked_llrs,) = features.scores
        if self._calibration:
            unchecked_llrs = compute_llrs(self._calibration.weights, features)
        arrays: tuple[NDArray[Any], ...] = (
            apply_checks(unchecked_llrs, max_llrs, mismatches),
            unchecked_llrs,
            mismatches | (max_llrs < unchecked_llrs) * Doubt.UNCONFIRMED,
        )
        return LlrMatrix(*(array.reshape(len(enrolment), len(test)) for array in arrays))


def shrink_llrs(llrs: Floats) -> Floats:
    """Lower the positive `llrs`, as a margin for conditions unlike any in the training."""
    shrunk: Floats = llrs - ((1 - _POSITIVE_LLR_SCALE) * llrs).clip(0, _MAX_MARGIN)
    return shrunk


def apply_checks(llrs: Floats, max_llrs: Floats, mismatches: Ints) -> Floats:
    # Two recordings with the same domain mismatch score high regardless of speaker.
    is_mismatched = mismatches == Doubt.ENROLMENT_MISMATCH | Doubt.TEST_MISMATCH
    return np.where(is_mismatched, 0, np.minimum(llrs, max_llrs))


def compute_llr_bounds(training: dict[str, float]) -> tuple[float, float]:
    # Zero errors in n independent trials bound the error rate only to about 1 / n.
    return -math.log(training["speakers"]), math.log(training["speaker_pairs"])


def digest_weights(calibration: Calibration) -> str:
    return compute_digest(asdict(calibration.weights))


def require_calibrated_cohort_use(system: System, has_cohort: bool) -> None:
    """Reject a network's own calibration for the LLRs of the variant that it was not trained on."""
    calibration = None if system.streams else system.calibration
    if calibration and bool(calibration.training.get("cohort_size")) != has_cohort:
        if has_cohort:
            raise InputError(
                f"{calibration.source}: was calibrated without a cohort. Omit --cohort, or run "
                "`pack` again with both --cohort and --train."
            )
        raise InputError(f"{calibration.source}: was calibrated with a cohort. Give --cohort.")


def validate_system_calibration(calibration: Calibration) -> None:
    counts = (calibration.training.get(name) for name in ("speakers", "speaker_pairs"))
    has_counts = all(isinstance(count, int) and count > 0 for count in counts)
    weights = calibration.weights
    if not has_counts or len(weights.weights) != 1 or list(weights.duration_terms) != ["segment"]:
        raise InputError(f"{calibration.source}: is not a calibration that `pack --save` wrote")
