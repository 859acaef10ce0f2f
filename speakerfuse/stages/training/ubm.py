"""EM training of a Gaussian mixture on chunks of frames."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from speakerfuse.arrays import Floats
from speakerfuse.numerics.gmm.mixture import Mixture
from speakerfuse.numerics.gmm.statistics import GmmStatistics, accumulate_statistics
from speakerfuse.numerics.gmm.training import fit_single_gaussian, grow_mixture, update_mixture
from speakerfuse.parallel import map_parallel
from speakerfuse.settings import UbmTraining
from speakerfuse.stages.inputs.model_arrays import load_mixture, serialise_gaussians
from speakerfuse.stages.training.loop import StoredSettings, TrainableModel
from speakerfuse.storage.archives.models import ModelArrays
from speakerfuse.storage.archives.reader import Archive

MIN_FRAMES_PER_GAUSSIAN = 10
MAX_SAMPLE_FRAMES = 1 << 19  # of the subsample that a model is initialised on
CHUNK_FRAMES = 1 << 14

# Each returns one (n_frames, feature_dim) chunk.
type ChunkReaders = Sequence[Callable[[], Floats]]


@dataclass(frozen=True)
class TrainableUbm(TrainableModel):
    mixture: Mixture
    archive_type = "ubm"
    family_name = "gmm"

    @classmethod
    def from_archive(cls, archive: Archive) -> TrainableUbm:
        return cls(load_mixture(archive))

    def serialise_parameters(self) -> ModelArrays:
        return serialise_gaussians(self.mixture)

    def update_parameters(self, statistics: ModelArrays, settings: StoredSettings) -> TrainableUbm:
        sums = deserialise_gmm_statistics(statistics)
        return TrainableUbm(update_mixture(self.mixture, sums, settings["variance_floor"]))


def train_initial_mixture(frames: Floats, settings: UbmTraining, jobs: int | None) -> Mixture:
    """Grow a mixture on `frames` by splitting, from one Gaussian to `settings.components`."""
    chunks = [chunk.view for chunk in np.array_split(frames, -(-len(frames) // CHUNK_FRAMES))]

    def run_em_iteration(mixture: Mixture) -> Mixture:
        statistics = accumulate_chunks(mixture, chunks, jobs)
        return update_mixture(mixture, statistics, settings.variance_floor)

    single_gaussian = fit_single_gaussian(frames[:: len(chunks)])
    return grow_mixture(single_gaussian, settings.components, run_em_iteration)


def accumulate_chunks(mixture: Mixture, chunks: ChunkReaders, jobs: int | None) -> GmmStatistics:
    chunk_statistics = map_parallel(
        lambda read_chunk: accumulate_statistics(mixture, read_chunk()),
        chunks,
        jobs,
        f"{mixture.n_components} Gaussians",
    )
    total: GmmStatistics = reduce(operator.add, chunk_statistics)
    return total


def serialise_gmm_statistics(statistics: GmmStatistics) -> ModelArrays:
    return {
        "counts": statistics.counts,
        "first": statistics.first,
        "second": statistics.second,
        "log_likelihood": np.array(statistics.log_likelihood),
    }


def deserialise_gmm_statistics(arrays: ModelArrays) -> GmmStatistics:
    log_likelihood = float(arrays["log_likelihood"])
    return GmmStatistics(arrays["counts"], arrays["first"], arrays["second"], log_likelihood)
