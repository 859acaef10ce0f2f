"""An ONNX file as an extractor: its front end, and its identity."""

from pathlib import Path

import numpy as np

from speakerfuse.arrays import Floats
from speakerfuse.errors import InputError, add_error_context
from speakerfuse.numerics.embeddings.network import NetworkExtractor
from speakerfuse.numerics.embeddings.vectors import normalise_length
from speakerfuse.numerics.features.fbank import FbankExtractor, WindowType
from speakerfuse.settings import Network
from speakerfuse.storage.archives.reader import compute_digest
from speakerfuse.storage.model_paths import DEFAULT_NETWORK_NAME, HUB_FILE_SHA256
from speakerfuse.storage.onnx_network import OnnxNetwork, read_network_bytes

# Each framework's window, and its sample value for full scale. Both subtract the features' mean.
_FRONT_ENDS: dict[str, tuple[WindowType, float]] = {
    "3d-speaker": ("povey", 1.0),
    "wespeaker": ("hamming", 32768.0),
}
_DEFAULT_NETWORK_METADATA = {"framework": "3d-speaker", "sample_rate": "16000"}
_PROBE_FRAMES = 200
# The start of the default network's unit output for the probe. Its exports differ in their bytes.
_DEFAULT_PROBE_OUTPUT = np.ravel(
    [
        [-0.1089, -0.0126, 0.0380, -0.0193, -0.0785, 0.0235, -0.0037, -0.0110],
        [-0.0344, 0.1142, 0.0236, 0.0686, 0.0658, -0.0200, 0.0829, 0.0475],
    ]
)
_PROBE_TOLERANCE = 1e-3
_SETTINGS_HINT = (
    'Give both in a settings file, such as `network = { framework = "wespeaker", '
    "sample_rate = 16000 }`, and pass it as --conf."
)


def load_network_extractor(path: Path, settings: Network, n_threads: int = 1) -> NetworkExtractor:
    with add_error_context(path):
        network = OnnxNetwork(read_network_bytes(path), n_threads)
        probe_output = compute_probe_output(network)
        is_default = _matches_default_network(network, probe_output)
        metadata = _DEFAULT_NETWORK_METADATA if is_default else network.metadata
        framework, sample_rate = _resolve_front_end(metadata, settings)
        window_type, full_scale = _FRONT_ENDS[framework]
        fbank_extractor = FbankExtractor(sample_rate, network.n_filters, window_type)
    description: dict[str, object] = {
        "name": DEFAULT_NETWORK_NAME if is_default else framework,
        "sample_rate": sample_rate,
        "window_seconds": settings.window_seconds,
        "speech_range_db": settings.speech_range_db,
        "dither_db": settings.dither_db,
    }
    digest = compute_digest(description, HUB_FILE_SHA256 if is_default else network.sha256)
    return NetworkExtractor(
        network.compute_output,
        fbank_extractor,
        full_scale,
        settings,
        len(probe_output),
        digest,
        description,
    )


def is_default_network(content: bytes) -> bool:
    """Return whether the ONNX file `content` is an export of the default network."""
    network = OnnxNetwork(content)
    return _matches_default_network(network, compute_probe_output(network))


def compute_probe_output(network: OnnxNetwork) -> Floats:
    """Return the unit output of `network` for fixed, sinusoidally modulated features."""
    frame_index, filter_index = np.indices((_PROBE_FRAMES, network.n_filters))
    frames = np.sin(filter_index / 2 + 3 * np.sin(frame_index / 9)) + 2 * np.sin(frame_index / 5)
    return normalise_length(network.compute_output(frames.astype(np.float32)))


def _matches_default_network(network: OnnxNetwork, probe_output: Floats) -> bool:
    prefix = probe_output[: len(_DEFAULT_PROBE_OUTPUT)]
    return network.sha256 == HUB_FILE_SHA256 or (
        len(prefix) == len(_DEFAULT_PROBE_OUTPUT)
        and np.allclose(prefix, _DEFAULT_PROBE_OUTPUT, rtol=0, atol=_PROBE_TOLERANCE)
    )


def _resolve_front_end(metadata: dict[str, str], settings: Network) -> tuple[str, int]:
    """Return the framework and the sample rate. A guess could silently degrade the vectors."""
    resolved_values = []
    for key in ("framework", "sample_rate"):
        stored_value, given_value = metadata.get(key), str(getattr(settings, key) or "")
        if not (stored_value or given_value):
            raise InputError(
                f"its metadata has no {key}, so its front end is unknown. The framework and the "
                f"sample rate are required. {_SETTINGS_HINT}"
            )
        if stored_value and given_value and stored_value != given_value:
            raise InputError(
                f"its {key} is {stored_value[:40]!r}, but the settings give {given_value!r}"
            )
        resolved_values.append(stored_value or given_value)
    framework, sample_rate = resolved_values
    if framework not in _FRONT_ENDS:
        raise InputError(
            f"its framework is {framework[:40]!r}. Supported frameworks: {', '.join(_FRONT_ENDS)}."
        )
    expected_metadata = {
        "normalize_samples": str(int(_FRONT_ENDS[framework][1] == 1)),
        "feature_normalize_type": "global-mean",
    }
    for key, expected_value in expected_metadata.items():
        if (stored_value := metadata.get(key) or expected_value) != expected_value:
            raise InputError(
                f"its {key} is {stored_value[:40]!r}, but {framework}'s front end has "
                f"{expected_value!r}"
            )
    if not (sample_rate.isdecimal() and len(sample_rate) <= 6):
        raise InputError(f"its sample_rate is {sample_rate[:40]!r}, not a rate in Hz")
    return framework, int(sample_rate)
