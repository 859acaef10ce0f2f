"""GMMs and HMMs to and from the arrays that their archives store.

The stored names are written out, so that renaming a field cannot change the file format.
"""

from typing import TYPE_CHECKING, Any

from speakerfuse.arrays import Floats
from speakerfuse.numerics.gmm.mixture import Mixture
from speakerfuse.numerics.hmm.phone_clustering import PhoneClustering
from speakerfuse.storage.archives.hmm import read_phone_clustering
from speakerfuse.storage.archives.models import ModelArrays, read_background_model
from speakerfuse.storage.archives.reader import Archive

if TYPE_CHECKING:
    from speakerfuse.numerics.gmm.batch import GmmBatch
    from speakerfuse.numerics.hmm.model import Hmm


def unpack_gaussians(arrays: ModelArrays, prefix: str = "") -> tuple[Floats, Floats, Floats]:
    """Return the weights, means and variances whose stored names start with `prefix`."""
    return arrays[f"{prefix}weights"], arrays[f"{prefix}means"], arrays[f"{prefix}variances"]


def serialise_gaussians(model: Mixture | GmmBatch | Hmm, prefix: str = "") -> ModelArrays:
    return {
        f"{prefix}weights": model.weights,
        f"{prefix}means": model.means,
        f"{prefix}variances": model.variances,
    }


def load_mixture(archive: Archive) -> Mixture:
    return Mixture(*unpack_gaussians(read_background_model(archive, "gmm")))


def load_hmm(archive: Archive) -> Hmm:
    from speakerfuse.numerics.hmm.model import Hmm  # imports numba

    arrays = read_background_model(archive, "hmm")
    return Hmm(*unpack_gaussians(arrays), arrays["stays"])


def serialise_hmm(hmm: Hmm) -> ModelArrays:
    return serialise_gaussians(hmm) | {"stays": hmm.self_loop_probs}


def load_phone_clustering(archive: Archive) -> PhoneClustering | None:
    """Return None if the HMMs were trained without labels."""
    if not (tables := read_phone_clustering(archive)):
        return None
    return PhoneClustering(
        tables["phones"], tables["confusions"], tables["merges"], tables["merge_rates"]
    )


def serialise_phone_clustering(clustering: PhoneClustering) -> dict[str, Any]:
    return {
        "phones": clustering.phones,
        "confusions": clustering.confusions,
        "merges": clustering.merges,
        "merge_rates": clustering.merge_rates,
    }
