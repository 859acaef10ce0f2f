"""Viterbi training of speaker-independent HMMs on speech that streams from feature archives."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.numerics.hmm.alignment import UNLABELLED, FrameLabels
from speakerfuse.numerics.hmm.model import STATES_PER_UNIT, Hmm
from speakerfuse.numerics.hmm.phone_clustering import PhoneClustering
from speakerfuse.numerics.hmm.training import (
    HmmStatistics,
    accumulate_hmm_statistics,
    reestimate_hmm,
)
from speakerfuse.parallel import map_parallel, split_into_batches
from speakerfuse.stages.inputs.model_arrays import (
    load_hmm,
    load_phone_clustering,
    serialise_hmm,
    serialise_phone_clustering,
)
from speakerfuse.stages.training.loop import StoredSettings, TrainableModel
from speakerfuse.stages.training.ubm import deserialise_gmm_statistics, serialise_gmm_statistics
from speakerfuse.storage.archives.features import FeatureArchive
from speakerfuse.storage.archives.hmm import read_units, write_hmm
from speakerfuse.storage.archives.models import ModelArrays
from speakerfuse.storage.archives.reader import Archive, Header

# Returns the state of each frame.
type AlignFunction = Callable[[Hmm, Floats, FrameLabels], Ints]

_TASK_FRAMES = 1 << 14


@dataclass(frozen=True)
class TrainableHmm(TrainableModel):
    hmm: Hmm
    unit_names: list[str]
    clustering: PhoneClustering | None  # None if it was trained without labels
    archive_type = "hmm"
    family_name = "hmm"

    @classmethod
    def from_archive(cls, archive: Archive) -> TrainableHmm:
        return cls(load_hmm(archive), read_units(archive), load_phone_clustering(archive))

    def serialise_parameters(self) -> ModelArrays:
        return serialise_hmm(self.hmm)

    def update_parameters(self, statistics: ModelArrays, settings: StoredSettings) -> TrainableHmm:
        sums = HmmStatistics(
            deserialise_gmm_statistics(statistics), statistics["visits"].astype(int)
        )
        return replace(self, hmm=reestimate_hmm(self.hmm, sums, settings["variance_floor"]))

    def write_arrays(
        self, path: Path, header: Header, parameters: ModelArrays, statistics: ModelArrays | None
    ) -> None:
        tables = serialise_phone_clustering(self.clustering) if self.clustering else None
        write_hmm(path, header, parameters, self.unit_names, tables, statistics)


@dataclass(frozen=True)
class Utterance:
    archive: FeatureArchive
    row: int
    labels: FrameLabels | None = None

    @property
    def n_frames(self) -> int:
        return int(self.archive.lengths[self.row])

    def read_frames(self) -> Floats:
        return self.archive.read_segment_frames(self.row)

    def get_frame_labels(self) -> FrameLabels:
        """Return `labels`, or labels that leave every frame UNLABELLED."""
        return self.labels or FrameLabels(np.full(self.n_frames, UNLABELLED), np.zeros(1, int))


def count_frames(utterances: Sequence[Utterance]) -> int:
    return sum(utterance.n_frames for utterance in utterances)


def accumulate_utterances(
    hmm: Hmm, utterances: Sequence[Utterance], align: AlignFunction, jobs: int | None
) -> HmmStatistics:
    def accumulate_utterance(utterance: Utterance) -> HmmStatistics:
        frames = utterance.read_frames()
        states = align(hmm, frames, utterance.get_frame_labels())
        return accumulate_hmm_statistics(hmm, frames, states)

    return _sum_over_utterances(accumulate_utterance, utterances, jobs, f"{hmm.n_units} units")


def serialise_hmm_statistics(statistics: HmmStatistics) -> ModelArrays:
    visit_counts = statistics.visit_counts.astype(float)
    return serialise_gmm_statistics(statistics.gaussians) | {"visits": visit_counts}


def count_confusions(hmm: Hmm, utterances: Sequence[Utterance], jobs: int | None) -> Ints:
    """Return (n_units, n_units) counts of frames, by labelled unit and then by decoded unit."""

    def count_utterance(utterance: Utterance) -> Ints:
        labelled_units = utterance.get_frame_labels().units.astype(int)
        decoded_units = hmm.decode_frames(utterance.read_frames()) // STATES_PER_UNIT
        cells = (labelled_units * hmm.n_units + decoded_units)[labelled_units != UNLABELLED]
        return np.bincount(cells, minlength=hmm.n_units**2).reshape(hmm.n_units, -1)

    return _sum_over_utterances(count_utterance, utterances, jobs, "recognition")


def _sum_over_utterances[Sum: (HmmStatistics, Ints)](
    function: Callable[[Utterance], Sum],
    utterances: Sequence[Utterance],
    jobs: int | None,
    description: str,
) -> Sum:
    frame_counts = (utterance.n_frames for utterance in utterances)
    tasks = split_into_batches(utterances, frame_counts, _TASK_FRAMES)

    def sum_task(task: list[Utterance]) -> Sum:
        return reduce(operator.add, map(function, task))

    return reduce(operator.add, map_parallel(sum_task, tasks, jobs, description))
