"""`merge` for statistics: the next background model from all shards of one iteration."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path

from speakerfuse.stages.training.hmm import TrainableHmm
from speakerfuse.stages.training.loop import TrainableModel, update_model, write_model
from speakerfuse.stages.training.subspace import TrainableSubspace
from speakerfuse.stages.training.ubm import TrainableUbm
from speakerfuse.storage.archives.models import ModelArrays, get_family_name
from speakerfuse.storage.archives.reader import Archive, Header

_MODEL_TYPES: dict[str, type[TrainableModel]] = {
    model_type.family_name: model_type
    for model_type in (TrainableUbm, TrainableHmm, TrainableSubspace)
}


def merge_statistics(paths: Sequence[Path], output: Path, header: Header) -> None:
    """Sum the statistics in `paths`, and update the model that they were accumulated against."""
    statistics = reduce(_add_statistics, map(_read_statistics, paths))
    with Archive(paths[0], "statistics", allow_shard=True) as archive:
        model = _MODEL_TYPES[get_family_name(archive)].from_archive(archive)
    settings = header.provenance[model.archive_type]
    model = update_model(model, statistics, settings, settings["iterations"])
    write_model(output, replace(header, archive_type=model.archive_type), model)


def _read_statistics(path: Path) -> ModelArrays:
    with Archive(path, "statistics", allow_shard=True) as archive:
        return archive.read_group("statistics")


def _add_statistics(total: ModelArrays, addend: ModelArrays) -> ModelArrays:
    return {name: values + addend[name] for name, values in total.items()}
