"""A subspace model to and from the arrays that its archive stores."""

from speakerfuse.numerics.gmm.mixture import Mixture
from speakerfuse.numerics.subspace.eigenchannels import Eigenchannels
from speakerfuse.numerics.subspace.model import SubspaceModel
from speakerfuse.numerics.subspace.statistics import (
    AlignmentFeatureSelector,
    StatisticsExtractor,
    TemperedMixture,
)
from speakerfuse.settings import FrontEnd, SubspaceTraining
from speakerfuse.stages.inputs.model_arrays import serialise_gaussians, unpack_gaussians
from speakerfuse.storage.archives.models import ModelArrays, read_background_model
from speakerfuse.storage.archives.reader import Archive


def load_subspace_model(archive: Archive) -> SubspaceModel:
    return build_subspace_model(
        read_background_model(archive, "subspace"),
        archive.parse_settings(FrontEnd, "front_end"),
        archive.parse_settings(SubspaceTraining, "subspace"),
    )


def build_subspace_model(
    arrays: ModelArrays, front_end: FrontEnd, settings: SubspaceTraining
) -> SubspaceModel:
    extractor = StatisticsExtractor(
        AlignmentFeatureSelector.from_settings(front_end, settings),
        TemperedMixture(Mixture(*unpack_gaussians(arrays)), settings.temperature),
        arrays["centres"],
        arrays["whiteners"],
    )
    eigenchannels = Eigenchannels(arrays["loadings"])
    return SubspaceModel(extractor, eigenchannels, arrays["common"], settings.frame_weight)


def serialise_subspace_model(model: SubspaceModel) -> ModelArrays:
    extractor = model.statistics_extractor
    return serialise_gaussians(extractor.tempered_mixture.mixture) | {
        "centres": extractor.centres,
        "whiteners": extractor.whiteners,
        "loadings": model.eigenchannels.loadings,
        "common": model.nuisance_directions,
    }
