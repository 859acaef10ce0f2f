"""Partitioning of a key's trials into conditions, by its columns or by a label file."""

import numpy as np

from speakerfuse.arrays import Ints
from speakerfuse.errors import InputError, format_count, format_examples
from speakerfuse.trials import CategoricalColumn, Key, Labels, find_id_indices

MAX_CONDITIONS = 100


def split_conditions(key: Key, labels: Labels | None = None) -> dict[str, Ints]:
    """Return the rows of `key` in each condition, by condition name.

    A condition with only targets or only non-targets gets all trials of the other class, as when
    NIST compares same-line and different-line targets.
    """
    columns = {f"{column_name}=": column for column_name, column in key.columns.items()}
    if labels:
        columns[""] = _build_label_column(key, labels)
    conditions: dict[str, Ints] = {}
    for prefix, column in columns.items():
        if len(column.values) > MAX_CONDITIONS:
            raise InputError(
                f"{key.source if prefix or not labels else labels.source}: has "
                f"{format_count(len(column.values), 'condition')} "
                f"({format_examples(column.values)}), and the limit is {MAX_CONDITIONS}"
            )
        for value in sorted(column.values):
            name, mask = prefix + value, column.index == column.values.index(value)
            is_target = key.is_target[mask]
            if len(is_target) and is_target.all() == is_target.any():
                mask |= key.is_target != is_target[0]
                name += f" (with all {'non-' * bool(is_target[0])}targets)"
                if mask.all():  # for example, a placeholder that every non-target has
                    continue
            if len(is_target):
                conditions[name] = np.flatnonzero(mask)
    return conditions


def _build_label_column(key: Key, labels: Labels) -> CategoricalColumn:
    """Return each trial's segment label, or its model label if `labels` lists no segment."""
    trials = key.trials
    has_model_labels = (
        labels.by_id.keys().isdisjoint(trials.segments) and trials.models[0] in labels.by_id
    )
    id_labels = labels.get_labels(trials.models if has_model_labels else trials.segments)
    values = sorted(set(id_labels))
    index = trials.model_index if has_model_labels else trials.segment_index
    return CategoricalColumn(values, find_id_indices(id_labels, values)[index])
