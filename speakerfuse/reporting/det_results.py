"""Evaluation of the score files that `det` is given."""

import logging
from collections.abc import Sequence
from pathlib import Path

from speakerfuse.settings import Costs
from speakerfuse.stages.evaluate import Evaluation, Resampling, compare_systems
from speakerfuse.stages.inputs.conditions import split_conditions
from speakerfuse.storage.filesystem.streams import get_display_name
from speakerfuse.storage.trial_lists import read_key, read_scores
from speakerfuse.trials import Key, Labels

log = logging.getLogger(__name__)

# Each system's evaluation, by condition. The first condition is '', which has all trials.
type DetResults = dict[str, list[Evaluation]]


def evaluate_score_files(
    score_paths: Sequence[Path],
    key_path: Path,
    costs: Costs,
    *,
    system_names: Sequence[str],
    condition_columns: Sequence[str],
    labels_path: Path | None,
    with_intervals: bool,
    speakers_path: Path | None,
    n_resamples: int | None,
    miss_rate: float,
    skip_missing: bool,
    calibrated: bool,
) -> DetResults:
    """Evaluate each score file on all trials of the key, and on each condition.

    The conditions are the values of the key's `condition_columns` and the labels in `labels_path`.
    `speakers_path` and `n_resamples` each imply `with_intervals`.
    """
    key = read_key(key_path, condition_columns)
    condition_labels = speakers = resampling = None
    if labels_path or speakers_path:
        from speakerfuse.storage.text.maps import read_label_file  # slow to import

        condition_labels = read_label_file(labels_path) if labels_path else None
        speakers = read_label_file(speakers_path, "id speaker") if speakers_path else None
    if with_intervals or speakers_path or n_resamples:
        resampling = _build_resampling(key, speakers, n_resamples or Resampling.n_resamples)
    names = system_names or map(get_display_name, score_paths)
    return compare_systems(
        zip(names, map(read_scores, score_paths), strict=True),
        key,
        costs,
        miss_rate=miss_rate,
        conditions=split_conditions(key, condition_labels),
        resampling=resampling,
        skip_missing=skip_missing,
        calibrated=calibrated,
    )


def _build_resampling(key: Key, speakers: Labels | None, n_resamples: int) -> Resampling:
    from speakerfuse.stages.inputs import trial_speakers  # slow to import

    if not speakers and (warning := trial_speakers.get_unknown_speakers_warning(key)):
        log.warning("%s: %s", key.source, warning)
    return Resampling(trial_speakers.infer_trial_speakers(key, speakers), n_resamples)
