"""Inference of the speaker on each side of a key's trials."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from speakerfuse.arrays import Ints
from speakerfuse.errors import InputError, format_count, format_examples
from speakerfuse.trials import Key, Labels, find_id_indices


def infer_trial_speakers(key: Key, labels: Labels | None = None) -> Ints:
    """Return the (2, n_trials) speaker indices, from 0, of each trial's model and segment.

    Ids connected by a chain of target trials are one speaker. Without `labels`, each id that is in
    no target trial is therefore a separate speaker.
    """
    trials, n_models = key.trials, len(key.trials.models)
    trial_edges = np.array([trials.model_index, trials.segment_index + n_models])
    n_ids = n_models + len(trials.segments)
    if not labels:
        # An id in both columns is one recording, as in VoxCeleb, unless the key contradicts that.
        matching_segments = find_id_indices(trials.models, trials.segments)
        identity_edges = np.array([np.arange(n_models), matching_segments + n_models])[
            :, matching_segments >= 0
        ]
        components = _label_connected_components(
            n_ids, np.c_[trial_edges[:, key.is_target], identity_edges]
        )[trial_edges]
        if ((components[0] == components[1]) & ~key.is_target).any():
            components = _label_connected_components(n_ids, trial_edges[:, key.is_target])[
                trial_edges
            ]
        return components
    id_speakers = labels.get_labels(trials.segments, "speaker")
    segment_speakers = set(id_speakers)
    id_speakers[:0] = [
        labels.by_id.get(name, name if name in segment_speakers else "") for name in trials.models
    ]
    speaker_names = sorted(set(id_speakers) - {""})
    speaker_index = find_id_indices(id_speakers, speaker_names)
    label_edges = np.array([np.arange(n_ids) + len(speaker_names), speaker_index])[
        :, speaker_index >= 0
    ]
    components = _label_connected_components(
        len(speaker_names) + n_ids,
        np.c_[trial_edges[:, key.is_target] + len(speaker_names), label_edges],
    )
    if len(conflicts := np.flatnonzero(np.bincount(components[: len(speaker_names)]) > 1)):
        conflicting_speakers = [
            name
            for name, component in zip(speaker_names, components, strict=False)
            if component == conflicts[0]
        ]
        raise InputError(
            f"{labels.source}: has {format_count(len(conflicting_speakers), 'speaker')} "
            f"({format_examples(conflicting_speakers)}) where the target trials of {key.source} "
            "have one. Correct one of the two files."
        )
    trial_speakers: Ints = components[trial_edges + len(speaker_names)]
    return trial_speakers


def get_unknown_speakers_warning(key: Key) -> str | None:
    """Return a warning if 10% or more of the segments of `key` are in no target trial.

    It applies when `infer_trial_speakers` is called without labels.
    """
    trials = key.trials
    target_ids = {trials.segments[i] for i in np.unique(trials.segment_index[key.is_target])}
    target_ids |= {trials.models[i] for i in np.unique(trials.model_index[key.is_target])}
    if 10 * (n_unlinked := len(set(trials.segments) - target_ids)) < len(trials.segments):
        return None
    return (
        f"{n_unlinked:,} of {format_count(len(trials.segments), 'segment')} are in no target "
        "trial, and each is treated as a separate speaker. If there are fewer speakers, the "
        "uncertainty of the results is underestimated; pass their labels with --speakers."
    )


def _label_connected_components(n_nodes: int, edges: Ints) -> Ints:
    """Return the (n_nodes,) component indices of the undirected graph of (2, n_edges) `edges`."""
    graph = coo_array((np.ones(edges.shape[1], bool), tuple(edges)), (n_nodes, n_nodes))
    components: Ints = connected_components(graph, directed=False)[1]
    return components
