"""The public class that returns the embedding of a recording."""

import os

from speakerfuse.arrays import Floats
from speakerfuse.errors import convert_os_errors
from speakerfuse.recognition.audio_loader import Audio, AudioLoader, AudioOptions
from speakerfuse.settings import Network
from speakerfuse.stages.inputs.extractors import load_extractor
from speakerfuse.storage.model_paths import DEFAULT_NETWORK_NAME, resolve_model_path


class Embedder:
    """A loaded extractor. Bad input raises `InputError`.

    `model` is "campplus", "starter", or the path of an ONNX network or a system file.
    """

    @convert_os_errors()
    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_NETWORK_NAME,
        settings: Network = Network(),
        *,
        channel: int | None = None,
    ) -> None:
        options = AudioOptions(channel)
        self._extractor = extractor = load_extractor(resolve_model_path(model), settings)
        self._loader = AudioLoader(extractor.sample_rate, extractor.min_sample_rate, options)

    @convert_os_errors()
    def extract_embedding(self, audio: Audio) -> Floats:
        """Return the (embedding_dim,) unit vector that `speakerfuse embed` gives for `audio`."""
        (embedding,) = self._loader.map_audio(
            [audio], lambda loaded: self._extractor.extract_embedding(loaded.samples)
        )
        vector: Floats = embedding.vectors[0]
        return vector
