"""Score normalisation with an impostor cohort."""

from dataclasses import replace

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.errors import InputError, format_count, format_examples
from speakerfuse.numerics.scores.overflow import reject_overflow
from speakerfuse.trials import Labels, Scores, SessionMaps, Trials, find_id_indices

MIN_COHORT_SCORES = 3
_MIN_RELATIVE_STD = 1e-9


def apply_z_norm(
    scores: Scores, cohort: Scores, top_k: int = 0, labels: Labels | None = None
) -> Scores:
    """Standardise `scores` by each model's scores against the impostor segments of `cohort`.

    A non-zero `top_k` uses only that many of each model's highest cohort scores.
    """
    return replace(scores, values=_standardise_scores(scores, cohort, top_k, labels, "model"))


def apply_t_norm(
    scores: Scores, cohort: Scores, top_k: int = 0, labels: Labels | None = None
) -> Scores:
    """Standardise `scores` by the scores of the impostor models of `cohort` on each segment.

    A non-zero `top_k` uses only that many of each segment's highest cohort scores.
    """
    values = _standardise_scores(scores.swap_sides(), cohort.swap_sides(), top_k, labels, "segment")
    return replace(scores, values=values)


def apply_cohort_norm(scores: Scores, cohort: Scores, test_cohort: Scores, top_k: int) -> Scores:
    """Subtract the log of the mean likelihood ratio of each model's nearest impostors.

    The nearest impostors are the `top_k` segments that the model scores highest in `cohort`. Their
    models, which have the same ids, are looked up in `test_cohort`.
    """
    nearest_impostors: dict[str, list[str]] = {model_id: [] for model_id in scores.trials.models}
    cohort_trials = cohort.trials
    id_ranks = np.argsort(np.argsort(cohort_trials.segments))[cohort_trials.segment_index]
    for row in _select_top_rows(cohort_trials.model_index, cohort.values, id_ranks, top_k):
        impostor_ids = nearest_impostors.get(
            cohort_trials.models[cohort_trials.model_index[row]], []
        )
        impostor_ids.append(cohort_trials.segments[cohort_trials.segment_index[row]])
    if missing := [
        model_id for model_id, impostor_ids in nearest_impostors.items() if not impostor_ids
    ]:
        raise _build_cohort_error(cohort, "no scores", "model", missing)
    pairs, trial_index = scores.trials.expand_sessions(SessionMaps(models=nearest_impostors))
    rows = test_cohort.trials.find_rows(pairs)
    trial_index, values = trial_index[rows >= 0], test_cohort.values[rows[rows >= 0]]
    counts = np.bincount(trial_index, minlength=len(scores.trials))
    if not counts.all():
        missing = list(scores.trials.format_pairs(np.flatnonzero(counts == 0)))
        raise InputError(
            f"{test_cohort.source}: is missing the model's nearest impostors for "
            f"{format_count(len(missing), 'trial')} ({format_examples(missing)}). For cross-sex "
            "trials, score it without --impostors."
        )
    log_sums = np.logaddexp.reduceat(values, np.cumsum(counts) - counts)
    return replace(scores, values=scores.values - log_sums + np.log(counts))


def _standardise_scores(
    scores: Scores, cohort: Scores, top_k: int, labels: Labels | None, side: str
) -> Floats:
    """Return the values of `scores`, standardised by the means and deviations of `cohort`.

    Statistics are computed per id of the first column and per label of the second. `side` names the
    first column in error messages.
    """
    trials = scores.trials
    label_names = sorted(set(labels.by_id.values())) if labels else [""]
    trial_groups = trials.model_index.astype(np.int64) * len(label_names) + _get_label_indices(
        trials, labels, label_names
    )
    cohort_model_index = find_id_indices(cohort.trials.models, trials.models)[
        cohort.trials.model_index
    ]
    cohort_groups = cohort_model_index.astype(np.int64) * len(label_names) + _get_label_indices(
        cohort.trials, labels, label_names
    )
    cohort_groups, cohort_values = (
        cohort_groups[cohort_model_index >= 0],
        cohort.values[cohort_model_index >= 0],
    )
    if top_k:
        rows = _select_top_rows(cohort_groups, cohort_values, cohort_groups, top_k)
        cohort_groups, cohort_values = cohort_groups[rows], cohort_values[rows]

    n_groups = len(trials.models) * len(label_names)
    counts = np.bincount(cohort_groups, minlength=n_groups)
    means = np.bincount(cohort_groups, cohort_values, n_groups) / counts.clip(1)
    with reject_overflow(cohort.source):
        squared_deviations = np.bincount(
            cohort_groups, (cohort_values - means[cohort_groups]) ** 2, n_groups
        )
    stds = np.sqrt(squared_deviations / counts.clip(1))
    is_used = np.bincount(trial_groups, minlength=n_groups) > 0
    for reason, is_invalid in {
        "no scores": counts == 0,
        f"fewer than {MIN_COHORT_SCORES} scores": counts < MIN_COHORT_SCORES,
        "scores with zero variance": stds <= _MIN_RELATIVE_STD * np.abs(means),
    }.items():
        if group_names := [
            trials.models[model_index]
            + (f" with label {label_names[label_index]}" if labels else "")
            for model_index, label_index in np.argwhere(
                (is_used & is_invalid).reshape(-1, len(label_names))
            )
        ]:
            raise _build_cohort_error(cohort, reason, side, group_names)
    with reject_overflow(scores.source):
        standardised: Floats = (scores.values - means[trial_groups]) / stds[trial_groups]
    return standardised


def _get_label_indices(trials: Trials, labels: Labels | None, label_names: list[str]) -> Ints | int:
    """Return the index in `label_names` of each trial's segment label, or 0 without `labels`."""
    if labels is None:
        return 0
    return find_id_indices(labels.get_labels(trials.segments), label_names)[trials.segment_index]


def _select_top_rows(groups: Ints, values: Floats, tie_breakers: Ints, top_k: int) -> Ints:
    """Return the rows of each group's `top_k` highest `values`, with ties by `tie_breakers`."""
    # Sorting all the values would take ten times as long; small integers are radix-sorted.
    group_order = np.argsort(
        groups.astype(np.min_scalar_type(groups.max(initial=0))), kind="stable"
    )
    top_rows = []
    for rows in np.split(group_order, np.flatnonzero(np.diff(groups[group_order])) + 1):
        if len(rows) > top_k:
            group_values = values[rows]
            rows = rows[group_values >= np.partition(group_values, -top_k)[-top_k]]
        top_rows.append(rows[np.lexsort((tie_breakers[rows], -values[rows]))[:top_k]])
    return np.concatenate(top_rows)


def _build_cohort_error(cohort: Scores, reason: str, side: str, ids: list[str]) -> InputError:
    return InputError(
        f"{cohort.source}: {reason} for {format_count(len(ids), side)} "
        f"({format_examples(ids)}). Score each {side} with several different impostors."
    )
