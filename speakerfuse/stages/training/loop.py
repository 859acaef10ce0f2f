"""The initialise, accumulate and update loop that all background models share."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from speakerfuse.errors import InputError
from speakerfuse.shards import Shard
from speakerfuse.stages.inputs.model_families import require_same_front_end
from speakerfuse.storage.archives.features import FeatureArchive
from speakerfuse.storage.archives.models import (
    ModelArrays,
    describe_background_model,
    write_background_model,
)
from speakerfuse.storage.archives.reader import Archive, ArchiveType, Header, compute_fingerprint

log = logging.getLogger(__name__)

type StoredSettings = dict[str, Any]


class TrainableModel(ABC):
    """A background model between two iterations.

    Statistics are passed in their stored form, so a local iteration and the `merge` of shards run
    the same update.
    """

    archive_type: ClassVar[ArchiveType]  # also the name of its section of the settings
    family_name: ClassVar[str]

    @classmethod
    @abstractmethod
    def from_archive(cls, archive: Archive) -> Self: ...

    @abstractmethod
    def serialise_parameters(self) -> ModelArrays: ...

    @abstractmethod
    def update_parameters(self, statistics: ModelArrays, settings: StoredSettings) -> Self:
        """Run the M-step."""

    def format_objective(self, statistics: ModelArrays) -> str:
        log_likelihood = statistics["log_likelihood"] / statistics["counts"].sum()
        return f"log-likelihood {log_likelihood:.4f} per frame"

    def write_arrays(
        self, path: Path, header: Header, parameters: ModelArrays, statistics: ModelArrays | None
    ) -> None:
        write_background_model(path, header, parameters, statistics)


@dataclass(frozen=True)
class TrainingRun:
    feature_archives: list[FeatureArchive]
    initial_archive: Archive | None
    shard: Shard | None
    output: Path

    def train_model[Model: TrainableModel, Item](
        self,
        model: Model,
        items: Sequence[Item],
        accumulate: Callable[[Model, Sequence[Item]], ModelArrays],
        settings: StoredSettings,
        *dependencies: object,
    ) -> None:
        """Run `settings["iterations"]` iterations over `items`, and write the model.

        A shard instead writes `model` with the statistics of one iteration; `items` must then be
        that shard's part of the data. `dependencies` are further inputs of the fingerprint.
        """
        n_completed = 0
        if self.initial_archive:
            n_completed = self.initial_archive.header.provenance[model.archive_type]["iterations"]
        last_iteration = n_completed + (1 if self.shard else settings["iterations"])
        statistics = None
        if not self.shard:
            for iteration in range(n_completed + 1, last_iteration + 1):
                model = update_model(model, accumulate(model, items), settings, iteration)
        elif items:
            statistics = accumulate(model, items)

        inputs = filter(None, [*self.feature_archives, self.initial_archive])
        headers = [archive.header for archive in inputs]
        provenance = {
            "front_end": headers[0].provenance["front_end"],
            model.archive_type: settings | {"iterations": last_iteration},
        }
        input_fingerprints = [header.fingerprint for header in headers]
        fingerprint = compute_fingerprint(provenance, input_fingerprints, *dependencies)
        header = Header("statistics" if self.shard else model.archive_type, provenance, fingerprint)
        write_model(self.output, header.derive_shard_header(self.shard), model, statistics)


@contextmanager
def open_training_run(
    model_type: type[TrainableModel],
    features: Sequence[Path],
    output: Path,
    init: Path | None,
    shard: Shard | None,
) -> Iterator[TrainingRun]:
    """Open `features` and the initial model `init`, and require one front end for all."""
    if shard and not init:
        raise InputError("a shard accumulates statistics against a model, so it needs init")
    with ExitStack() as stack:
        archives = [stack.enter_context(FeatureArchive(path)) for path in features]
        initial = stack.enter_context(Archive(init, model_type.archive_type)) if init else None
        for archive in filter(None, [*archives[1:], initial]):
            require_same_front_end(archives[0], archive)
        yield TrainingRun(archives, initial, shard, output)


def update_model[Model: TrainableModel](
    model: Model, statistics: ModelArrays, settings: StoredSettings, iteration: int
) -> Model:
    log.info("iteration %d: %s", iteration, model.format_objective(statistics))
    return model.update_parameters(statistics, settings)


def write_model(
    path: Path, header: Header, model: TrainableModel, statistics: ModelArrays | None = None
) -> None:
    """Write `model`, with its family and digest added to the provenance of `header`."""
    parameters = model.serialise_parameters()
    description = describe_background_model(model.family_name, parameters)
    header = replace(header, provenance=header.provenance | {"world": description})
    model.write_arrays(path, header, parameters, statistics)
