"""The locations of the starter system, the default network and their calibrations."""

import os
from pathlib import Path

STARTER_PATH = Path(__file__).resolve().parents[1] / "starter" / "system.h5"
# The multi-condition calibrations of the default network and of supervectors.
NETWORK_CALIBRATION_PATH = STARTER_PATH.with_name("network.json")
SUPERVECTOR_CALIBRATION_PATH = STARTER_PATH.with_name("supervector.json")
STARTER_NAME = "starter"
DEFAULT_NETWORK_NAME = "campplus"
HUB_REPOSITORY = "csukuangfj/speaker-embedding-models"
HUB_FILE_NAME = "3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx"
HUB_FILE_SHA256 = "aa3cfc16963a10586a9393f5035d6d6b57e98d358b347f80c2a30bf4f00ceba2"


def resolve_model_path(model: str | os.PathLike[str]) -> Path:
    """Return the path of `model`, which is a path or the name of a pretrained model."""
    if model == DEFAULT_NETWORK_NAME:
        return get_default_network_path()
    return STARTER_PATH if model == STARTER_NAME else Path(model)


def get_default_network_path() -> Path:
    """Return the path of the default network, whether or not it is installed."""
    if cache_directory := os.environ.get("SPEAKERFUSE_CACHE"):
        return Path(cache_directory).expanduser() / f"{DEFAULT_NETWORK_NAME}.onnx"
    import platformdirs  # slow to import

    return platformdirs.user_cache_path("speakerfuse") / f"{DEFAULT_NETWORK_NAME}.onnx"
