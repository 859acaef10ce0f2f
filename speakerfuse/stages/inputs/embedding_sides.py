"""The two sides of a trial list as pooled, projected embeddings."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from speakerfuse.arrays import Ints
from speakerfuse.errors import InputError, format_examples
from speakerfuse.numerics.embeddings.linear_backend import LinearBackend, PooledVectors
from speakerfuse.storage.archives.embeddings import EmbeddingTable
from speakerfuse.storage.archives.reader import Header
from speakerfuse.storage.archives.segment_metadata import SegmentMetadata
from speakerfuse.trials import SegmentGroups, Trials, find_id_indices

_FRAMES_PER_SECOND = 100


@dataclass(frozen=True)
class EmbeddingSide:
    """The models, the tests or the cohort."""

    path: Path
    header: Header
    metadata: SegmentMetadata
    frame_counts: Ints  # 0 if unknown
    vectors: PooledVectors
    segment_ids: list[str]  # of each row, separated by spaces

    @staticmethod
    def from_table(table: EmbeddingTable, backend: LinearBackend) -> EmbeddingSide:
        frame_counts = np.rint(table.speech_seconds * _FRAMES_PER_SECOND).astype(np.int64)
        vectors = PooledVectors.from_sessions(backend.project_vectors(table.vectors))
        metadata = table.metadata
        return EmbeddingSide(
            table.path, table.header, metadata, frame_counts, vectors, metadata.ids
        )

    def select_ids(self, ids: list[str]) -> EmbeddingSide:
        """Return the rows that `ids` names, or all rows if it names none."""
        rows = find_id_indices(ids, self.metadata.ids)
        if not len(rows := rows[rows >= 0]):
            return self
        return replace(
            self,
            metadata=self.metadata.select_rows(rows.tolist()),
            frame_counts=self.frame_counts[rows],
            vectors=self.vectors.select_rows(rows),
            segment_ids=[self.segment_ids[row] for row in rows],
        )

    def pool_rows(
        self, pool: SegmentGroups, listed_ids: list[str] | None, option_name: str
    ) -> EmbeddingSide:
        """Return a row for each entry of `pool`, or for each of `listed_ids` that is defined.

        An empty `pool` changes nothing. The rows must not be pooled already.
        """
        if not pool:
            return self
        if listed_ids is not None:
            if pool.keys().isdisjoint(listed_ids):
                raise InputError(
                    f"the {option_name} map ({format_examples(pool)}) has none of the trial "
                    f"list's ids for {self.path} ({format_examples(listed_ids)})"
                )
            defined_ids = pool.keys() | self.metadata.ids
            pool = {name: pool.get(name, [name]) for name in listed_ids if name in defined_ids}
        groups = self.metadata.find_pool_rows(pool, self.path, option_name)
        frame_counts = self.frame_counts.tolist()
        return replace(
            self,
            metadata=self.metadata.pool_rows(groups),
            frame_counts=np.array([sum(frame_counts[i] for i in rows) for rows in groups.values()]),
            vectors=PooledVectors.from_groups(self.vectors.means, list(groups.values())),
            segment_ids=list(map(" ".join, pool.values())),
        )


def pool_sides(
    models: EmbeddingSide,
    tests: EmbeddingSide,
    pool: SegmentGroups,
    test_pool: SegmentGroups,
    trials: Trials | None,
) -> tuple[EmbeddingSide, EmbeddingSide]:
    """Apply `pool` to `models`, and `test_pool` to `tests`. Either may be empty.

    `pool` applies to `tests` instead, as it does for features, if only they have its segments or
    only the second column of `trials` has its ids.
    """
    model_ids, test_ids = (trials.models, trials.segments) if trials else (None, None)
    members = {member for members in pool.values() for member in members}

    def matches_pool(side: EmbeddingSide, listed_ids: list[str] | None) -> bool:
        has_members = bool(members) and not members.isdisjoint(side.metadata.ids)
        return has_members and (listed_ids is None or not pool.keys().isdisjoint(listed_ids))

    if not test_pool and not matches_pool(models, model_ids) and matches_pool(tests, test_ids):
        return models, tests.pool_rows(pool, test_ids, "--pool")
    return (
        models.pool_rows(pool, model_ids, "--pool"),
        tests.pool_rows(test_pool, test_ids, "--test-pool"),
    )
