"""The trials that a multi-condition calibration is trained on, with their features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from speakerfuse.arrays import Bools, Floats, Ints
from speakerfuse.errors import InputError
from speakerfuse.numerics.embeddings.labelled import LabelledEmbeddings
from speakerfuse.numerics.embeddings.network_features import compute_channel_directions
from speakerfuse.recognition.condition_sampling import EmbeddedCondition
from speakerfuse.recognition.llrs import EvidenceExtractor, PairEvidence
from speakerfuse.storage.archives.system import System

_MIN_COHORT_SIZE = 16
# The numbers of random wrong cohorts that are clean, of the trials' population, and of any kind.
_NETWORK_COHORT_COUNTS = 1, 0, 3
_SUPERVECTOR_COHORT_COUNTS = 3, 3, 2
_CROSS_CONDITION_STEP = 3  # of the rows, so that trials within a condition stay the majority
_N_CONDITION_FOLDS = 5


@dataclass(frozen=True)
class TrainingTrials:
    evidence: PairEvidence
    speakers: Ints  # (2, n_trials)
    conditions: Ints  # the index of the condition of each trial's test side
    cohorts: Ints  # and of its cohort, or of its enrolment side if it has none

    @property
    def is_target(self) -> Bools:
        is_target: Bools = self.speakers[0] == self.speakers[1]
        return is_target

    @property
    def is_matched(self) -> Bools:
        is_matched: Bools = self.conditions == self.cohorts
        return is_matched


def compute_directions(system: System, conditions: Sequence[EmbeddedCondition]) -> Floats:
    """Return the network's channel directions. Supervectors have none."""
    if system.streams:
        return np.empty((0, 0), np.float32)
    return compute_channel_directions([condition.chunks.embeddings for condition in conditions])


def build_lone_trials(system: System, conditions: list[EmbeddedCondition]) -> TrainingTrials:
    """Return the trials within each condition, and across it and the next of its population."""
    blocks = []
    for index, directions in enumerate(_compute_held_out_directions(system, conditions)):
        extractor, chunks = EvidenceExtractor(system, None, directions), conditions[index].chunks
        blocks.append(_score_trials(extractor, chunks, chunks, index, index))
        for other in _find_next_condition(conditions, index):
            subset = chunks.select_rows(np.arange(0, len(chunks.speakers), _CROSS_CONDITION_STEP))
            blocks.append(_score_trials(extractor, subset, conditions[other].chunks, other, index))
    return _join_trials(blocks)


def build_cohort_trials(system: System, conditions: list[EmbeddedCondition]) -> TrainingTrials:
    """Return the trials of each half of a condition's speakers, with cohorts from the other half.

    The cohorts are the matched one and some wrong ones. The network also gets trials across two
    conditions, with the first one's cohort.
    """
    rng, blocks = np.random.default_rng(0), []
    counts = _SUPERVECTOR_COHORT_COUNTS if system.streams else _NETWORK_COHORT_COUNTS
    all_directions = _compute_held_out_directions(system, conditions)
    for parity in (0, 1):
        halves = [_select_half(condition, parity) for condition in conditions]
        cohort_indices = [
            _select_cohort_indices(conditions, index, counts, rng) for index in range(len(halves))
        ]
        for cohort_index, cohort_condition in enumerate(conditions):
            cohort = _select_half(cohort_condition, 1 - parity).embeddings
            if len(cohort) < _MIN_COHORT_SIZE:
                continue
            extractor = None
            for index, chunks in enumerate(halves):
                if cohort_index not in cohort_indices[index] or not len(chunks.speakers):
                    continue
                if not extractor or not system.streams:  # the network's directions differ
                    extractor = EvidenceExtractor(system, cohort, all_directions[index])
                blocks.append(_score_trials(extractor, chunks, chunks, index, cohort_index))
                if cohort_index == index and not system.streams:
                    blocks += [
                        _score_trials(extractor, chunks, halves[other], other, index)
                        for other in _find_next_condition(conditions, index)
                    ]
    return _join_trials(blocks)


def _select_cohort_indices(
    conditions: list[EmbeddedCondition],
    index: int,
    counts: tuple[int, int, int],
    rng: np.random.Generator,
) -> set[int]:
    masks = (
        [not condition.n_stages for condition in conditions],
        [condition.population == conditions[index].population for condition in conditions],
        [True] * len(conditions),
    )
    selections = zip(masks, counts, strict=True)
    return {index}.union(
        *(rng.permutation(np.flatnonzero(mask))[:count].tolist() for mask, count in selections)
    )


def _compute_held_out_directions(
    system: System, conditions: list[EmbeddedCondition]
) -> list[Floats]:
    """Return directions for each condition that are not fitted to it, as for a user's condition."""
    folds = np.arange(len(conditions)) % _N_CONDITION_FOLDS
    directions = [
        compute_directions(system, [conditions[index] for index in np.flatnonzero(folds != fold)])
        for fold in np.unique(folds)
    ]
    return [directions[fold] for fold in folds]


def _select_half(condition: EmbeddedCondition, parity: int) -> LabelledEmbeddings:
    return condition.chunks.select_rows(np.flatnonzero(condition.chunks.speakers % 2 == parity))


def _find_next_condition(conditions: list[EmbeddedCondition], index: int) -> list[int]:
    """Return the index of the next condition of the same population, if there is one."""
    others, population = (
        [*range(index + 1, len(conditions)), *range(index)],
        conditions[index].population,
    )
    return [other for other in others if conditions[other].population == population][:1]


def _score_trials(
    extractor: EvidenceExtractor,
    enrolment: LabelledEmbeddings,
    test: LabelledEmbeddings,
    condition_index: int,
    cohort_index: int,
) -> TrainingTrials:
    trial_mask, speakers = enrolment.select_trials(test)
    all_pairs = extractor.extract_evidence(enrolment.embeddings, test.embeddings)
    evidence = PairEvidence(*(array[..., trial_mask.ravel()] for array in vars(all_pairs).values()))
    n_trials = speakers.shape[1]
    return TrainingTrials(
        evidence, speakers, np.full(n_trials, condition_index), np.full(n_trials, cohort_index)
    )


def _join_trials(blocks: list[TrainingTrials]) -> TrainingTrials:
    if not blocks:
        raise InputError("too few chunks have enough speech to form a cohort")
    evidence, *labels = zip(*(vars(block).values() for block in blocks), strict=True)
    columns = zip(*(vars(item).values() for item in evidence), strict=True)
    return TrainingTrials(PairEvidence(*map(np.hstack, columns)), *map(np.hstack, labels))
