"""Loading of the extractor in a system file or an ONNX file."""

from pathlib import Path

from speakerfuse.errors import InputError
from speakerfuse.numerics.embeddings.extractors import AudioExtractor
from speakerfuse.numerics.embeddings.vad_extractor import VadExtractor
from speakerfuse.numerics.subspace.extractors import StreamExtractor, SupervectorExtractor
from speakerfuse.settings import Network
from speakerfuse.stages.inputs.subspace_arrays import build_subspace_model
from speakerfuse.storage.archives.hdf5 import is_hdf5
from speakerfuse.storage.archives.system import System, read_system
from speakerfuse.storage.model_paths import DEFAULT_NETWORK_NAME, get_default_network_path

# The duration of speech that is embedded at other speeds. The shipped calibrations depend on them.
_NETWORK_EXCERPT_SECONDS = 5
_SUPERVECTOR_EXCERPT_SECONDS = 15


def load_extractor(path: Path, settings: Network = Network(), n_threads: int = 1) -> AudioExtractor:
    """Load the system file or the network at `path`. Only a network uses the other parameters."""
    if is_hdf5(path):
        return build_extractor(read_system(path))
    if not path.exists() and path == get_default_network_path():
        raise InputError(
            f"the network {DEFAULT_NETWORK_NAME} is not installed ({path} is missing). "
            "Run `speakerfuse download`, or select another model, such as starter."
        )
    from speakerfuse.stages.inputs.networks import load_network_extractor  # slow to import

    return load_network_extractor(path, settings, n_threads)


def build_extractor(system: System) -> VadExtractor:
    if not system.streams:
        extractor = build_network_extractor()
        if extractor.digest != system.extractor_digest:
            raise InputError(
                f"{get_default_network_path()}: is not the network that the system was made for. "
                "Run `speakerfuse download`."
            )
        return extractor
    stream_extractors = [
        StreamExtractor(
            build_subspace_model(stream.arrays, stream.front_end, stream.training),
            stream.front_end,
            stream.digest,
        )
        for stream in system.streams
    ]
    supervectors = SupervectorExtractor(stream_extractors, system.extractor_digest)
    return VadExtractor(supervectors, "supervector", _SUPERVECTOR_EXCERPT_SECONDS)


def build_network_extractor() -> VadExtractor:
    """Return the default network with the VAD of the recognition commands."""
    network = load_extractor(get_default_network_path())
    return VadExtractor(
        network, DEFAULT_NETWORK_NAME, _NETWORK_EXCERPT_SECONDS, network.min_sample_rate
    )
