"""The decisions of `compare` with no cohort, a matched cohort and wrong cohorts.

Usage: python -m benchmarks.decisions SYSTEM DATA WORK
SYSTEM is campplus, starter or a file, and DATA is the output of `benchmarks.decision_data`. Trials
are all same-sex pairs of a set. With a cohort they are within each half of the speakers, and the
other half is the cohort: from the same set, or for a wrong cohort from each other condition.
"""

import logging
import sys
from collections import Counter
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

import numpy as np

from benchmarks.decision_sets import CHANNEL_NAMES, OTHER_POPULATIONS, TestSet, write_test_set
from speakerfuse.numerics.embeddings.vectors import Embeddings, concatenate_embeddings
from speakerfuse.numerics.evaluation.metrics import compute_softplus
from speakerfuse.recognition.audio_embedder import AudioEmbedder
from speakerfuse.recognition.audio_loader import AudioOptions
from speakerfuse.recognition.stored_embeddings import encode_embeddings
from speakerfuse.recognition.system_sources import load_system
from speakerfuse.recognition.trial_list import IdPair, build_listed_trials
from speakerfuse.recognition.trial_scorer import TrialScorer
from speakerfuse.recognition.trial_sides import Trial, TrialSide
from speakerfuse.settings import IDENTIFY_COSTS, Costs
from speakerfuse.stages.inputs.extractors import build_extractor
from speakerfuse.storage.archives.gallery import Gallery
from speakerfuse.storage.audio.data_directory import read_data_directory

MAX_NETWORK_DIM = 1024
CONDITIONS = (*CHANNEL_NAMES, *OTHER_POPULATIONS)
MAIN_SETS = [TestSet(condition, clips_per_speaker=2) for condition in CONDITIONS]
# These have only non-target trials.
IMPOSTOR_SETS = {
    "3 s": [TestSet(condition, 3) for condition in CONDITIONS],
    "60 s": [TestSet(name, 60) for name in ("clean", "AMR", "digits")],
    "announcement": [TestSet(name, 10, "announcement") for name in ("clean", "AMR")],
    "keypad": [TestSet("AMR", 10, "keypad")],
}


@dataclass(frozen=True)
class EmbeddedSet:
    id_pairs: list[IdPair]
    trials: dict[IdPair, Trial]  # of the pairs with usable audio
    speakers: dict[str, str]  # by clip
    halves: dict[str, int]

    def collect_sides(self) -> dict[str, TrialSide]:
        sides = (side for trial in self.trials.values() for side in (trial.enrolment, trial.test))
        return {side.name: side for side in sides if not side.shared_seconds}

    def select_cohort(self, half: int) -> Embeddings:
        members = [side for name, side in self.collect_sides().items() if self.halves[name] == half]
        return concatenate_embeddings([side.embedding for side in members])


@dataclass(frozen=True)
class Rates:
    impostors_accepted: float
    targets_accepted: float  # a target with unusable audio is not accepted
    cllr: float


def embed_set(system_name: str, data_root: Path, test_set: TestSet, directory: Path) -> EmbeddedSet:
    if not (directory / "utt2spk").exists():
        write_test_set(data_root, test_set, directory)
    segments = [recording.segments[0] for recording in read_data_directory(directory)]
    id_pairs = [(a.id, b.id) for a, b in combinations(segments, 2) if a.sex == b.sex]
    embedder = AudioEmbedder(build_extractor(load_system(system_name)), AudioOptions())
    speaker_order = sorted({(segment.sex, segment.speaker) for segment in segments})
    return EmbeddedSet(
        id_pairs,
        build_listed_trials(embedder, [directory], id_pairs, {}, skip_bad=True),
        {segment.id: segment.speaker for segment in segments},
        {item.id: speaker_order.index((item.sex, item.speaker)) % 2 for item in segments},
    )


def measure_rates(scorers: list[TrialScorer], embedded: EmbeddedSet) -> Rates:
    """Score all trials with one scorer, or each half's trials with its own."""
    outcomes = []
    for half, scorer in enumerate(scorers):
        pairs = [
            pair
            for pair in embedded.id_pairs
            if len(scorers) == 1 or all(embedded.halves[name] == half for name in pair)
        ]
        usable_pairs = [pair for pair in pairs if pair in embedded.trials]
        comparisons = scorer.verify_trials(
            [embedded.trials[pair] for pair in usable_pairs], Costs()
        )
        results = dict(zip(usable_pairs, comparisons, strict=True))
        for first, second in pairs:
            is_target = embedded.speakers[first] == embedded.speakers[second]
            if result := results.get((first, second)):
                outcomes.append((is_target, result.decision == "same", result.llr))
            elif is_target:
                outcomes.append((True, False, 0.0))
    target_flags, accepted, llrs = np.array(outcomes, float).T
    if not (is_targets := target_flags == 1).any():
        return Rates(accepted.mean(), np.nan, np.nan)
    loss = compute_softplus(-llrs[is_targets]).mean() + compute_softplus(llrs[~is_targets]).mean()
    return Rates(accepted[~is_targets].mean(), accepted[is_targets].mean(), loss / np.log(4))


def count_identifications(scorers: list[TrialScorer], embedded: EmbeddedSet) -> Counter[str]:
    """Enrol each half of the speakers in turn from their first clips, and test the second clips."""
    counts, sides = Counter[str](), embedded.collect_sides()
    for half in (0, 1):
        scorer = scorers[half % len(scorers)]
        clips = [name for name in sides if name.endswith("-0") and embedded.halves[name] == half]
        names = [embedded.speakers[clip] for clip in clips]
        enrolments = concatenate_embeddings([sides[clip].embedding for clip in clips])
        if enrolments.vectors.shape[1] > MAX_NETWORK_DIM:  # as in a gallery of supervectors
            enrolments = replace(enrolments, speed_vectors=None)
        stored = encode_embeddings(enrolments)
        gallery = Gallery(enrolments.extractor_digest, names, [], [], np.empty(0), stored)
        for name, side in sides.items():
            if name.endswith("-1"):
                ranking = scorer.rank_speakers(gallery, side.embedding, 1)
                result = scorer.identify_speaker(gallery, ranking, side, False, IDENTIFY_COSTS)
                group = "enrolled" if embedded.speakers[name] in names else "impostor"
                is_correct = result.speaker == embedded.speakers[name]
                counts.update([group, f"{group} {'correct' if is_correct else result.decision}"])
    return counts


def format_cells(*values: float) -> str:
    return " | ".join(f"{100 * value:.1f}" for value in values)


def main(system_name: str, data_root: Path, work_directory: Path) -> None:
    logging.disable(logging.WARNING)
    system = load_system(system_name)

    def load_set(test_set: TestSet) -> EmbeddedSet:
        return embed_set(system_name, data_root, test_set, work_directory / test_set.name)

    main_sets = {test_set.condition: load_set(test_set) for test_set in MAIN_SETS}
    cohort_scorers = {
        condition: [
            TrialScorer(system_name, system, embedded.select_cohort(half)) for half in (1, 0)
        ]
        for condition, embedded in main_sets.items()
    }
    lone_scorer = TrialScorer(system_name, system, None)

    def measure_cohorts(condition: str, embedded: EmbeddedSet) -> list[Rates]:
        """Return the rates with no cohort if that is possible, the matched one, and the worst."""
        rates = {name: measure_rates(scorers, embedded) for name, scorers in cohort_scorers.items()}
        lone_rates = [measure_rates([lone_scorer], embedded)] if lone_scorer.llr_scorer else []
        matched_rates = rates.pop(condition)
        return [*lone_rates, matched_rates, max(rates.values(), key=lambda r: r.impostors_accepted)]

    print("For no cohort (the network only), then a matched one: impostors and targets accepted")
    print("in %, and Cllr. Last: impostors accepted with the worst wrong cohort.")
    table = []
    for condition, embedded in main_sets.items():
        *rates, wrong = measure_cohorts(condition, embedded)
        table.append([value for item in rates for value in vars(item).values()])
        cells = [
            f"{format_cells(r.impostors_accepted, r.targets_accepted)} | {r.cllr:.2f}"
            for r in rates
        ]
        print(
            "|",
            " | ".join([condition, *cells, format_cells(wrong.impostors_accepted)]),
            "|",
            flush=True,
        )
    print("Means:", np.mean(table, axis=0).round(3))
    counts = Counter[str]()
    for condition in CHANNEL_NAMES:
        scorers = [lone_scorer] if lone_scorer.llr_scorer else cohort_scorers[condition]
        counts += count_identifications(scorers, main_sets[condition])
    print("Open-set identification over the channels:", dict(sorted(counts.items())))
    print("Impostors accepted in %, with the same cohorts.")
    for title, test_sets in IMPOSTOR_SETS.items():
        for test_set in test_sets:
            rates = measure_cohorts(test_set.condition, load_set(test_set))
            cell_text = format_cells(*(item.impostors_accepted for item in rates))
            print(f"| {title}, {test_set.condition} | {cell_text} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], *map(Path, sys.argv[2:]))
