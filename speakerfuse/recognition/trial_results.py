"""Conversions between trial lists and the arguments and results of `compare_trials`."""

import logging

import numpy as np

from speakerfuse.errors import format_count
from speakerfuse.recognition.results import Comparison
from speakerfuse.storage.archives.reader import compute_fingerprint
from speakerfuse.trials import Scores, Trials

log = logging.getLogger(__name__)


def list_id_pairs(trials: Trials) -> list[tuple[str, str]]:
    indices = zip(trials.model_index.tolist(), trials.segment_index.tolist(), strict=True)
    return [(trials.models[model], trials.segments[segment]) for model, segment in indices]


def collect_scores(trials: Trials, results: dict[tuple[str, str], Comparison]) -> Scores:
    """Return the LLRs, or else the similarities, of those of `trials` that have `results`."""
    trials = trials.select_rows(np.array([pair in results for pair in list_id_pairs(trials)]))
    comparisons = [results[pair] for pair in list_id_pairs(trials)]
    first = comparisons[0]
    if first.llr is None:
        log.warning("the scores are similarities, since %s gives no LLR here", first.system)
    if n_shared := sum(any(result.shared_seconds) for result in comparisons):
        log.info("left shared audio out of %s", format_count(n_shared, "trial"))
    if n_copies := sum(result.is_copy for result in comparisons):
        log.warning(
            "a recording is compared with its own copy in %s", format_count(n_copies, "trial")
        )
    values = np.array([item.similarity if item.llr is None else item.llr for item in comparisons])
    section = "comparison" if first.llr is None else "calibration"
    provenance = {section: {"system_sha256": first.system_sha256, "cohort": first.cohort_size}}
    return Scores(
        trials, values, provenance=provenance, fingerprint=compute_fingerprint(provenance, values)
    )
