"""Verification and identification results from embeddings."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.numerics.embeddings.backends import CosineBackend
from speakerfuse.numerics.embeddings.vectors import Embeddings, concatenate_embeddings
from speakerfuse.numerics.scores.outlier import compute_outlier_llr
from speakerfuse.recognition.cohort import MIN_COHORT_RECORDINGS
from speakerfuse.recognition.decisions import NETWORK_HINT, DecisionRule
from speakerfuse.recognition.llrs import Doubt, LlrScorer
from speakerfuse.recognition.results import Candidate, Comparison, Decision, Identification
from speakerfuse.recognition.stored_embeddings import decode_embeddings
from speakerfuse.recognition.system_sources import get_system_path
from speakerfuse.recognition.trial_sides import Trial, TrialSide, format_enrolment_name
from speakerfuse.settings import Costs
from speakerfuse.storage.archives.gallery import Gallery
from speakerfuse.storage.archives.system import System

_SHORTLIST_SIZE = 100  # only a gallery's most similar speakers get an LLR
_BLOCK_VALUES = 1 << 20
_TILE_SIDES = 128
_COSINE_POLE = 1.02
_VERIFICATION_THRESHOLD = Costs().bayes_threshold
_NO_CALIBRATION_REASON = (
    "This system has no calibration, so it gives no likelihood ratio or decision. "
    "See `pack --train`."
)
_NO_COHORT_REASON = (
    f"For a likelihood ratio and a decision, give --cohort: a directory of {MIN_COHORT_RECORDINGS} "
    f"or more recordings of other speakers, made under the same conditions. {NETWORK_HINT}"
)
_IDENTIFICATION_DECISIONS: dict[Decision, Literal["known", "unknown", "inconclusive"]] = {
    "same": "known",
    "different": "unknown",
    "inconclusive": "inconclusive",
}


@dataclass(frozen=True)
class PairScore:
    similarity: float
    llr: float = 0.0
    unchecked_llr: float = 0.0
    doubt: Doubt = Doubt.NONE


class TrialScorer:
    """Gives similarities and, if the system and the cohort allow, LLRs and decisions."""

    def __init__(self, system_name: str, system: System, cohort: Embeddings | None) -> None:
        self._is_network = not system.streams
        has_llrs = self._is_network or (cohort and system.calibration)
        self.llr_scorer = LlrScorer(system, cohort) if has_llrs else None
        self._no_llr_reason = _NO_COHORT_REASON if system.calibration else _NO_CALIBRATION_REASON
        with get_system_path(system_name).open("rb") as stream:
            system_sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
        self._system_fields: dict[str, Any] = {
            "system": system_name,
            "system_sha256": system_sha256,
            "cohort_size": len(cohort) if cohort else 0,
            "calibration_speakers": self.llr_scorer and self.llr_scorer.n_speakers,
        }

    def verify_trials(self, trials: Sequence[Trial], costs: Costs) -> list[Comparison]:
        scorer = self.llr_scorer
        rule = DecisionRule(costs.bayes_threshold, scorer.bounds) if scorer else None
        comparisons = []
        for trial, score in zip(trials, self._score_trials(trials), strict=True):
            sides = enrolment, test = trial.enrolment, trial.test
            llr, decision, reason = self._decide_trial(rule, score, trial)
            comparisons.append(
                Comparison(
                    similarity=score.similarity,
                    llr=llr,
                    decision=decision,
                    threshold=rule.threshold if rule else None,
                    speech_seconds=(enrolment.speech_seconds, test.speech_seconds),
                    reason=reason,
                    shared_seconds=(enrolment.shared_seconds, test.shared_seconds),
                    is_copy=trial.is_copy,
                    audio=(enrolment.name, test.name),
                    sha256=(enrolment.sha256, test.sha256),
                    llr_bounds=rule.bounds if rule else None,
                    cautions=self._list_cautions(*sides, is_copy=trial.is_copy),
                    **self._system_fields,
                )
            )
        return comparisons

    def rank_speakers(
        self, gallery: Gallery, test: Embeddings, n_candidates: int
    ) -> dict[int, PairScore]:
        """Return the best `n_candidates` rows of `gallery` with their scores, in order."""
        rows = self._select_shortlist(gallery, test, max(n_candidates, _SHORTLIST_SIZE))
        enrolment = decode_embeddings(gallery.embeddings, gallery.extractor_digest, rows)
        scores = self._score_pairs(enrolment, test, np.arange(len(rows)), np.zeros_like(rows))
        unchecked_llrs = np.array([score.unchecked_llr for score in scores])
        order = _find_top_indices(unchecked_llrs, n_candidates)
        # A calibration must allow for any condition, but the other speakers show this one.
        best, tail_scores = scores[order[0]], unchecked_llrs
        if self._is_network:  # a cosine's tail is bounded, so it is stretched
            tail_scores = 1 / (_COSINE_POLE - np.array([score.similarity for score in scores]))
        if best.llr > _VERIFICATION_THRESHOLD and tail_scores.argmax() == order[0]:
            outlier_llr = math.log(len(gallery.names)) + compute_outlier_llr(tail_scores)
            scores[order[0]] = replace(best, llr=max(best.llr, outlier_llr))
        return {int(rows[index]): scores[index] for index in order}

    def identify_speaker(
        self,
        gallery: Gallery,
        ranking: dict[int, PairScore],
        test: TrialSide,
        is_copy: bool,
        costs: Costs,
    ) -> Identification:
        """Decide on the first speaker of `ranking`, from `rank_speakers`."""
        rule = None
        if self.llr_scorer:
            # The prior is divided among the speakers. The bounds limit the evidence for the whole
            # gallery, which is its speakers' mean likelihood ratio.
            log_size, (min_llr, max_llr) = math.log(len(gallery.names)), self.llr_scorer.bounds
            rule = DecisionRule(
                costs.bayes_threshold + log_size,
                (min_llr, max_llr + log_size),
                min(log_size, _VERIFICATION_THRESHOLD),
            )
        best_row, best_score = next(iter(ranking.items()))
        best_name = gallery.names[best_row]
        embedding = decode_embeddings(gallery.embeddings, gallery.extractor_digest, [best_row])
        enrolment = TrialSide(format_enrolment_name(best_name), embedding)
        _, decision, reason = self._decide_trial(rule, best_score, Trial(enrolment, test, is_copy))
        return Identification(
            speaker=best_name if decision == "same" else None,
            decision=decision and _IDENTIFICATION_DECISIONS[decision],
            candidates=[
                Candidate(
                    gallery.names[row],
                    score.similarity,
                    rule.bound_llr(0.0 if test.is_exhausted else score.llr) if rule else None,
                )
                for row, score in ranking.items()
            ],
            threshold=rule.threshold if rule else None,
            speech_seconds=test.speech_seconds,
            reason=reason,
            shared_seconds=test.shared_seconds,
            is_copy=is_copy,
            audio=test.name,
            segment=None,
            sha256=test.sha256,
            llr_bounds=rule.bounds if rule else None,
            cautions=self._list_cautions(enrolment, test, is_copy=is_copy),
            **self._system_fields,
        )

    def _decide_trial(
        self, rule: DecisionRule | None, score: PairScore, trial: Trial
    ) -> tuple[float | None, Decision | None, str | None]:
        """Return the bounded LLR, the decision and the reason for making none."""
        names = trial.enrolment.name, trial.test.name
        if trial.enrolment.is_exhausted or trial.test.is_exhausted:
            message = (
                f"{names[0]} and {names[1]} share audio, and too little other speech remains. One "
                "may be an excerpt or a copy of the other."
            )
            return (0.0, "inconclusive", message) if rule else (None, None, message)
        if not rule:
            return None, None, self._no_llr_reason
        decision, reason = rule.decide_trial(score.llr, score.unchecked_llr, score.doubt, names)
        return rule.bound_llr(score.llr), decision, reason

    def _list_cautions(self, enrolment: TrialSide, test: TrialSide, *, is_copy: bool) -> list[str]:
        cautions = self.llr_scorer.cautions if self.llr_scorer else []
        if is_copy:
            original = enrolment.name if enrolment.sha256 else f"the audio of {enrolment.name}"
            return [f"{test.name} is a copy of {original}, not a second recording.", *cautions]
        return cautions

    def _score_trials(self, trials: Sequence[Trial]) -> list[PairScore]:
        """Score `trials` in tiles, so that each side's work is shared and memory is bounded."""
        index_by_embedding: tuple[dict[int, int], dict[int, int]] = {}, {}
        embeddings: tuple[list[Embeddings], list[Embeddings]] = [], []
        tiles = defaultdict(list)
        for trial_index, trial in enumerate(trials):
            pair = []
            for side, indices, listed in zip(
                (trial.enrolment, trial.test), index_by_embedding, embeddings, strict=True
            ):
                pair.append(indices.setdefault(id(side.embedding), len(indices)))
                listed += [side.embedding] * (len(indices) - len(listed))
            tiles[pair[0] // _TILE_SIDES, pair[1] // _TILE_SIDES].append((trial_index, *pair))
        scores: dict[int, PairScore] = {}
        for tile in tiles.values():
            trial_indices, *side_indices = np.array(tile).T
            (enrolment, rows), (test, columns) = map(
                _gather_embeddings, embeddings, side_indices, strict=True
            )
            tile_scores = self._score_pairs(enrolment, test, rows, columns)
            scores.update(zip(trial_indices.tolist(), tile_scores, strict=True))
        return [scores[trial_index] for trial_index in range(len(trials))]

    def _score_pairs(
        self, enrolment: Embeddings, test: Embeddings, rows: Ints, columns: Ints
    ) -> list[PairScore]:
        cosines = CosineBackend().compute_scores(enrolment, test)[rows, columns].clip(-1, 1)
        if not self.llr_scorer:
            return list(map(PairScore, cosines.tolist()))
        matrix = self.llr_scorer.compute_llr_matrix(enrolment, test)
        llrs, unchecked_llrs, doubts = (
            values[rows, columns].tolist() for values in vars(matrix).values()
        )
        return list(
            map(PairScore, cosines.tolist(), llrs, unchecked_llrs, map(Doubt, doubts), strict=True)
        )

    def _select_shortlist(self, gallery: Gallery, test: Embeddings, size: int) -> Ints:
        """Return the rows of the `size` gallery speakers that are most similar to `test`."""
        (query,) = test.vectors
        if self.llr_scorer and self.llr_scorer.backend:
            query = self.llr_scorer.backend.remove_cohort_direction(query)
        block_size = _BLOCK_VALUES // len(query) + 1
        products = [
            gallery.embeddings.decode_vectors(slice(start, start + block_size)) @ query
            for start in range(0, len(gallery.names), block_size)
        ]
        return _find_top_indices(np.concatenate(products), size)


def _gather_embeddings(embeddings: list[Embeddings], indices: Ints) -> tuple[Embeddings, Ints]:
    """Return the distinct `embeddings` at `indices`, and the row of each index among them."""
    distinct_indices, rows = np.unique(indices, return_inverse=True)
    return concatenate_embeddings([embeddings[index] for index in distinct_indices]), rows


def _find_top_indices(scores: Floats, count: int) -> Ints:
    return np.argsort(-scores, kind="stable")[:count]
