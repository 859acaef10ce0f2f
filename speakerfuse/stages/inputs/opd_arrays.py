"""The shared parameters of OPD models to and from the arrays that their archive stores."""

from speakerfuse.numerics.gmm.batch import GmmBatch
from speakerfuse.numerics.opd.family import OpdFamily
from speakerfuse.numerics.opd.shapes import ShapeOutlierDetector
from speakerfuse.settings import OpdTraining
from speakerfuse.stages.inputs.model_arrays import serialise_gaussians, unpack_gaussians
from speakerfuse.storage.archives.models import ModelArrays, read_background_model
from speakerfuse.storage.archives.reader import Archive

_BLOCK_MODELS = 256


def load_opd(archive: Archive) -> tuple[OpdFamily, ShapeOutlierDetector]:
    """Load the shared parameters, and validate every speaker model against them."""
    arrays, task = read_background_model(archive, "opd"), archive.header.provenance["opd"]["task"]
    reference_gmms = GmmBatch(*unpack_gaussians(arrays))
    family = OpdFamily(reference_gmms, task, archive.parse_settings(OpdTraining, "opd"))
    model_shape = archive.get_shape("models")[1:]
    archive.require_valid(
        model_shape == family.model_shape,
        f"its models have shape {model_shape}, but its settings give {family.model_shape}",
    )
    for start in range(0, archive.sizes["S"], _BLOCK_MODELS):
        block = archive.read_array("models", slice(start, start + _BLOCK_MODELS))
        archive.require_valid(
            family.is_valid_block(block),
            "a model has an out-of-range background index or a non-positive weight or variance",
        )
    shape_gmms = GmmBatch(*unpack_gaussians(arrays, "shape_"))
    return family, ShapeOutlierDetector(
        shape_gmms, arrays["shape_centre"], arrays["shape_whitener"]
    )


def serialise_opd(family: OpdFamily, detector: ShapeOutlierDetector) -> ModelArrays:
    return (
        serialise_gaussians(family.reference_gmms)
        | serialise_gaussians(detector.reference_gmms, "shape_")
        | {"shape_centre": detector.centre, "shape_whitener": detector.whitener}
    )
