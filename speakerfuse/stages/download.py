"""`download`: installation of the default network."""

import hashlib
import logging
import os
import tempfile
import textwrap
from pathlib import Path

from speakerfuse.errors import InputError, add_error_context
from speakerfuse.stages.inputs.networks import is_default_network
from speakerfuse.storage import model_paths
from speakerfuse.storage.filesystem.atomic import write_bytes_atomically
from speakerfuse.storage.onnx_network import read_network_bytes

log = logging.getLogger(__name__)

_HEAD_TIMEOUT_SECONDS = 60
_MAX_TIMEOUT_SECONDS = 3600


def download(source: Path | None = None) -> Path:
    """Install the default network from its hub, or from the file `source`. Return its path."""
    path = model_paths.get_default_network_path()
    if source:
        with add_error_context(source):
            if not is_default_network(content := read_network_bytes(source)):
                raise InputError(
                    f"is not an export of {model_paths.HUB_FILE_NAME}. "
                    "To use another network, pass it to `embed --model`."
                )
    elif _is_installed(path):
        log.info("%s: already installed", path)
        return path
    else:
        content = _fetch_from_hub()
    write_bytes_atomically(path, content)
    log.info("%s: installed CAM++ by 3D-Speaker, under the Apache License 2.0", path)
    return path


def _is_installed(path: Path) -> bool:
    try:
        return path.is_file() and is_default_network(read_network_bytes(path))
    except InputError:  # a damaged file is replaced
        return False


def _fetch_from_hub() -> bytes:
    """Return the content of the hub's file, after checking its SHA-256."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub
    from huggingface_hub import constants

    # A huge HF_HUB_ETAG_TIMEOUT, meant as no timeout, overflows the HTTP client's poll().
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    huggingface_hub.logging.set_verbosity(logging.ERROR)  # it logs every retry
    url = huggingface_hub.hf_hub_url(model_paths.HUB_REPOSITORY, model_paths.HUB_FILE_NAME)
    hint = f"Fetch {url} by other means, then run `speakerfuse download --from FILE`."
    with tempfile.TemporaryDirectory() as directory:
        try:
            # The file is public, so the user's access token is not sent. Offline, this first
            # request fails at once, whereas the download would retry for 20 s.
            huggingface_hub.get_hf_file_metadata(url, token=False, timeout=_HEAD_TIMEOUT_SECONDS)
            downloaded_path = huggingface_hub.hf_hub_download(
                model_paths.HUB_REPOSITORY,
                model_paths.HUB_FILE_NAME,
                cache_dir=directory,
                token=False,
            )
        except Exception as error:  # from the hub's client, its HTTP library or its Xet library
            reason = textwrap.shorten(str(error).strip().partition("\n")[0], 60, placeholder="")
            raise InputError(f"the network cannot be downloaded ({reason}). {hint}") from None
        content = Path(downloaded_path).read_bytes()
    if (sha256 := hashlib.sha256(content).hexdigest()) != model_paths.HUB_FILE_SHA256:
        raise InputError(
            f"{url}: has the SHA-256 {sha256}, not {model_paths.HUB_FILE_SHA256}, so is not "
            "installed. Try again, or use `speakerfuse download --from FILE`."
        )
    return content
