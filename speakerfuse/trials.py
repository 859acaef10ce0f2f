"""In-memory trial lists, keys and scores, which are always joined by id pair."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from speakerfuse.arrays import Bools, Floats, Ints
from speakerfuse.errors import InputError, format_count, format_examples
from speakerfuse.shards import ShardInfo

# The contents of a MAP file: the segment ids of each group id.
type SegmentGroups = dict[str, list[str]]

# The settings of each stage that produced a result, keyed by section.
type Provenance = dict[str, dict[str, Any]]


def find_id_indices(requested_ids: Sequence[str], available_ids: Sequence[str]) -> Ints:
    """Return the index in `available_ids` of each of `requested_ids`, or -1 if it is missing."""
    index_by_id = {name: i for i, name in enumerate(available_ids)}
    return np.fromiter(
        (index_by_id.get(name, -1) for name in requested_ids), np.int32, len(requested_ids)
    )


def has_both_classes(is_target: Bools) -> bool:
    return bool(is_target.any() and not is_target.all())


def concatenate_ranges(starts: Ints, lengths: Ints) -> Ints:
    """Concatenate `arange(start, start + length)` over the pairs of `starts` and `lengths`."""
    ends = np.cumsum(lengths)
    ranges: Ints = np.arange(lengths.sum()) + np.repeat(starts - ends + lengths, lengths)
    return ranges


@dataclass(frozen=True)
class Labels:
    """A label for each id, such as its speaker or handset, and the name of the source file."""

    by_id: dict[str, str]
    source: str

    def get_labels(self, ids: list[str], label_name: str = "label") -> list[str]:
        """Return the label of each of `ids`. `label_name` names the label in the error message."""
        if missing_ids := [name for name in ids if name not in self.by_id]:
            raise InputError(
                f"{self.source}: no {label_name} for {format_count(len(missing_ids), 'id')} "
                f"({format_examples(missing_ids)})"
            )
        return [self.by_id[name] for name in ids]


@dataclass(frozen=True)
class Durations:
    """The speech duration of each id in seconds, and the name of the source file."""

    by_id: dict[str, float]
    source: str


@dataclass(frozen=True)
class CategoricalColumn:
    """A dictionary-encoded string column: the value in row i is `values[index[i]]`."""

    values: list[str]
    index: Ints


@dataclass(frozen=True)
class SessionMaps:
    """The segments of each id in the two columns of a trial list. Other ids map to themselves."""

    models: SegmentGroups = field(default_factory=dict)
    segments: SegmentGroups = field(default_factory=dict)

    def swap_sides(self) -> SessionMaps:
        return SessionMaps(self.segments, self.models)


@dataclass(frozen=True)
class Trials:
    """Pairs of ids: trial i is `models[model_index[i]]` against `segments[segment_index[i]]`.

    `models` and `segments` each contain no duplicates.
    """

    models: list[str]
    segments: list[str]
    model_index: Ints
    segment_index: Ints

    def __len__(self) -> int:
        return len(self.model_index)

    @staticmethod
    def concatenate_lists(trial_lists: Sequence[Trials]) -> Trials:
        """Return the concatenation of `trial_lists`, including any duplicate trials."""
        models, model_index = _concatenate_id_columns(
            [(trials.models, trials.model_index) for trials in trial_lists]
        )
        segments, segment_index = _concatenate_id_columns(
            [(trials.segments, trials.segment_index) for trials in trial_lists]
        )
        return Trials(models, segments, model_index, segment_index)

    def format_pairs(self, rows: Ints) -> Iterator[str]:
        """Yield the string `<model> <segment>` for each of `rows`."""
        for row in rows:
            yield f"{self.models[self.model_index[row]]} {self.segments[self.segment_index[row]]}"

    def swap_sides(self) -> Trials:
        return Trials(self.segments, self.models, self.segment_index, self.model_index)

    def select_rows(self, rows: Ints | Bools | slice) -> Trials:
        """Return the trials at `rows`, with unused ids removed from the id tables."""
        models, model_index = _drop_unused_ids(self.models, self.model_index[rows])
        segments, segment_index = _drop_unused_ids(self.segments, self.segment_index[rows])
        return Trials(models, segments, model_index, segment_index)

    def encode_pairs(self) -> Ints:
        """Return (n_trials,) int64 codes, which are equal only for trials with equal id pairs."""
        codes = self.model_index.astype(np.int64)
        codes *= len(self.segments)
        codes += self.segment_index
        return codes

    @property
    def _is_dense(self) -> bool:
        """Whether a lookup table of all id pairs needs no more memory than sorting."""
        return len(self.models) * len(self.segments) <= 6 * len(self)

    def find_duplicate_rows(self) -> tuple[int, int] | None:
        """Return the indices of two rows with the same id pair, or None if all are unique."""
        codes = self.encode_pairs()
        if self._is_dense:
            is_present = np.zeros(len(self.models) * len(self.segments), bool)
            is_present[codes] = True
            if np.count_nonzero(is_present) == len(codes):
                return None
        sorted_codes = np.sort(codes)
        duplicate_codes = sorted_codes[1:][sorted_codes[1:] == sorted_codes[:-1]]
        if not len(duplicate_codes):
            return None
        first_row, second_row = np.flatnonzero(codes == duplicate_codes[0])[:2]
        return int(first_row), int(second_row)

    def find_rows(self, requested: Trials) -> Ints:
        """Return the row index in this list of each trial of `requested`, or -1 if missing."""
        n_pairs = len(self.models) * len(self.segments)
        model_indices = find_id_indices(requested.models, self.models).astype(np.int64)
        segment_indices = find_id_indices(requested.segments, self.segments).astype(np.int64)
        # A trial with a missing id gets the code n_pairs, which no id pair has.
        query_codes = np.where(model_indices < 0, n_pairs, model_indices * len(self.segments))[
            requested.model_index
        ]
        query_codes += np.where(segment_indices < 0, n_pairs, segment_indices)[
            requested.segment_index
        ]
        np.minimum(query_codes, n_pairs, out=query_codes)
        codes = self.encode_pairs()
        if np.array_equal(codes[:1], query_codes[:1]) and np.array_equal(codes, query_codes):
            return np.arange(len(codes))
        if self._is_dense:
            row_by_code = np.full(n_pairs + 1, -1, np.int32)
            row_by_code[codes] = np.arange(len(codes), dtype=np.int32)
            return row_by_code[query_codes]
        # Sorted queries give the binary search cache locality.
        codes, order = _sort_codes(codes, n_pairs)
        query_codes, query_order = _sort_codes(query_codes, n_pairs)
        positions = np.searchsorted(codes, query_codes).clip(max=len(codes) - 1)
        rows = np.empty(len(query_codes), np.int32)
        rows[query_order] = np.where(codes[positions] == query_codes, order[positions], -1)
        return rows

    def expand_sessions(self, sessions: SessionMaps) -> tuple[Trials, Ints]:
        """Expand each trial into all pairs of the segments that `sessions` lists for its two ids.

        Returns the expanded trials and the source row of each. Two source rows may produce the
        same pair.
        """
        models, model_index, source_rows = _expand_id_column(
            self.models, self.model_index, sessions.models
        )
        segments, segment_index, model_rows = _expand_id_column(
            self.segments, self.segment_index[source_rows], sessions.segments
        )
        expanded_trials = Trials(models, segments, model_index[model_rows], segment_index)
        return expanded_trials, source_rows[model_rows]

    def drop_duplicates(self) -> Trials:
        """Return the first occurrence of each id pair, in the original order."""
        return self.select_rows(np.sort(np.unique(self.encode_pairs(), return_index=True)[1]))


def _sort_codes(codes: Ints, max_code: int) -> tuple[Ints, Ints]:
    """Return the sorted `codes` and the sorting permutation. May overwrite `codes`."""
    n_bits = len(codes).bit_length()
    if max_code.bit_length() + n_bits > 63:
        return codes[order := np.argsort(codes)], order
    # With the row index packed into the low bits, sort replaces the much slower argsort.
    codes <<= n_bits
    codes |= np.arange(len(codes))
    codes.sort()
    order = (codes & ((1 << n_bits) - 1)).astype(np.int32)
    codes >>= n_bits
    return codes, order


def _drop_unused_ids(ids: list[str], index: Ints) -> tuple[list[str], Ints]:
    """Return the `ids` that `index` references, and `index` remapped to them."""
    is_used = np.bincount(index, minlength=len(ids)) > 0
    used_ids = [ids[i] for i in np.flatnonzero(is_used)]
    return used_ids, (np.cumsum(is_used, dtype=np.int32) - 1)[index]


def _concatenate_id_columns(columns: list[tuple[list[str], Ints]]) -> tuple[list[str], Ints]:
    """Concatenate `columns`, each an (id table, index) pair, into one such pair."""
    index_by_id: dict[str, int] = {}
    remapped_indices = [
        np.array([index_by_id.setdefault(name, len(index_by_id)) for name in ids], np.int32)[index]
        for ids, index in columns
    ]
    return list(index_by_id), np.concatenate(remapped_indices)


def _expand_id_column(
    ids: list[str], index: Ints, segment_groups: SegmentGroups
) -> tuple[list[str], Ints, Ints]:
    """Replace each row of the column (`ids`, `index`) by one row per member of its group.

    Returns the new id table, the new index and the source row of each new row.
    """
    groups = [segment_groups.get(name, [name]) for name in ids]
    members = [member for group in groups for member in group]
    id_table = list(dict.fromkeys(members))
    sizes = np.array([len(group) for group in groups])
    member_indices = concatenate_ranges((np.cumsum(sizes) - sizes)[index], sizes[index])
    source_rows = np.repeat(np.arange(len(index)), sizes[index])
    return id_table, find_id_indices(members, id_table)[member_indices], source_rows


@dataclass(frozen=True)
class Key:
    """Trials with target labels. `source` names the key in messages."""

    trials: Trials
    is_target: Bools
    source: str = "the key"
    columns: dict[str, CategoricalColumn] = field(default_factory=dict)  # by column name
    has_extra_columns: bool = False  # in the text file, whether or not `columns` includes them

    def select_rows(self, rows: Ints | Bools) -> Key:
        return Key(self.trials.select_rows(rows), self.is_target[rows], self.source)


@dataclass(frozen=True)
class ShardRows:
    """The row indices of a shard's trials in the merged score list."""

    shard_info: ShardInfo
    rows: Ints


@dataclass(frozen=True)
class Scores:
    """Trials with (n_trials,) score values.

    `source` names the scores in messages. Text files store none of the fields after it.
    """

    trials: Trials
    values: Floats
    source: str = "scores"
    provenance: Provenance = field(default_factory=dict)
    fingerprint: str = ""
    # The frame count of each id, which distinguishes different segments with the same id.
    model_frames: dict[str, int] = field(default_factory=dict)
    segment_frames: dict[str, int] = field(default_factory=dict)
    shard_rows: ShardRows | None = None

    @property
    def is_calibrated(self) -> bool:
        """Whether the last stage was calibration, so the values are log-likelihood ratios."""
        return list(self.provenance) == ["calibration"]

    def swap_sides(self) -> Scores:
        return replace(
            self,
            trials=self.trials.swap_sides(),
            model_frames=self.segment_frames,
            segment_frames=self.model_frames,
        )

    def get_values(self, requested: Trials, skip_missing: bool = False) -> Floats:
        """Return the score of each trial of `requested`.

        A missing score is NaN if `skip_missing` is set. Raises InputError if it is not, or if
        every score is missing.
        """
        rows = self.trials.find_rows(requested)
        missing_rows = np.flatnonzero(rows < 0)
        if len(missing_rows) == len(requested) or (len(missing_rows) and not skip_missing):
            raise InputError(self._format_missing_error(requested, missing_rows))
        values = self.values[rows]
        values[missing_rows] = np.nan
        return values

    def _format_missing_error(self, requested: Trials, missing_rows: Ints) -> str:
        if (self.trials.find_rows(requested.select_rows(missing_rows).swap_sides()) >= 0).all():
            hint = "They are present with the two columns swapped; see --reverse in fuse."
        elif len(missing_rows) == len(requested):
            hint = "Check that the files belong to the same experiment."
        else:
            hint = "Score them, or omit them with --skip-missing."
        return (
            f"{self.source}: no score for {len(missing_rows):,} of "
            f"{format_count(len(requested), 'trial')} "
            f"({format_examples(requested.format_pairs(missing_rows))}). {hint}"
        )


type TrialList = Trials | Key | Scores


def get_trials(trial_list: TrialList) -> Trials:
    return trial_list if isinstance(trial_list, Trials) else trial_list.trials
