"""EM training of an eigenchannel subspace on statistics that are spooled to disk."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from speakerfuse.arrays import Floats
from speakerfuse.numerics.subspace.eigenchannels import (
    Eigenchannels,
    FactorMoments,
    reestimate_loadings,
)
from speakerfuse.numerics.subspace.model import SubspaceModel
from speakerfuse.numerics.subspace.statistics import BaumWelchStatistics
from speakerfuse.parallel import map_parallel
from speakerfuse.stages.inputs.subspace_arrays import load_subspace_model, serialise_subspace_model
from speakerfuse.stages.training.loop import StoredSettings, TrainableModel
from speakerfuse.storage.archives.models import ModelArrays
from speakerfuse.storage.archives.reader import Archive
from speakerfuse.storage.filesystem.spool import Spool

BLOCK_SEGMENTS = 256


@dataclass(frozen=True)
class TrainableSubspace(TrainableModel):
    subspace: SubspaceModel
    archive_type = "subspace"
    family_name = "subspace"

    @classmethod
    def from_archive(cls, archive: Archive) -> TrainableSubspace:
        return cls(load_subspace_model(archive))

    def serialise_parameters(self) -> ModelArrays:
        return serialise_subspace_model(self.subspace)

    def update_parameters(
        self, statistics: ModelArrays, settings: StoredSettings
    ) -> TrainableSubspace:
        eigenchannels = Eigenchannels(reestimate_loadings(_deserialise_moments(statistics)))
        return TrainableSubspace(replace(self.subspace, eigenchannels=eigenchannels))

    def format_objective(self, statistics: ModelArrays) -> str:
        improvement = statistics["log_likelihood"] / statistics["n_segments"]
        return f"the subspace adds {improvement:.1f} to the log-likelihood per segment"


def pack_statistics(statistics: BaumWelchStatistics) -> Floats:
    """Return (n_segments, n_components, 1 + feature_dim) rows for a spool."""
    return np.concatenate([statistics.counts[..., None], statistics.first_order], axis=2)


def sum_over_blocks[Sum: (FactorMoments, Floats)](
    spool: Spool,
    block_starts: Sequence[int],
    jobs: int | None,
    function: Callable[[BaumWelchStatistics], Sum],
) -> Sum:
    """Sum `function` over the blocks of `spool` that start at the rows `block_starts`."""

    def process_block(start: int) -> Sum:
        rows = spool.read_rows(start, start + BLOCK_SEGMENTS)
        return function(BaumWelchStatistics(rows[..., 0].copy(), rows[..., 1:].copy()))

    total: Sum = reduce(operator.add, map_parallel(process_block, block_starts, jobs, "subspace"))
    return total


def serialise_moments(moments: FactorMoments) -> ModelArrays:
    return {
        "by_count": moments.weighted_second_moments,
        "by_first": moments.cross_moments,
        "second": moments.second_moment,
        "n_segments": np.array(moments.n_segments),
        "log_likelihood": np.array(moments.log_likelihood),
    }


def _deserialise_moments(arrays: ModelArrays) -> FactorMoments:
    return FactorMoments(
        arrays["by_count"],
        arrays["by_first"],
        arrays["second"],
        int(arrays["n_segments"]),
        float(arrays["log_likelihood"]),
    )
