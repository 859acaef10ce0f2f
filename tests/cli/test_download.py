"""`download`, from a local file and from a hub on the loopback interface."""

import hashlib
import http.server
import json
import threading
from pathlib import Path

import onnx
import pytest
from harness import ENVIRONMENT, run_command, run_rejected, run_scoring, run_shell, write_audio
from onnx_models import write_network

from speakerfuse.storage.model_paths import HUB_FILE_NAME, HUB_REPOSITORY

CONTENT = b"the network"
INSTALLED_PATH = Path("network_cache/campplus.onnx")


class HubHandler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(json.dumps([self.path, dict(self.headers)]))
        is_known_path = self.path == f"/{HUB_REPOSITORY}/resolve/main/{HUB_FILE_NAME}"
        self.send_response(200 if is_known_path else 404)
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", '"0"')
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(CONTENT)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def run_download(hub, expected_content, status):
    """Run `download` in a new process, since the hub's client reads its settings at import."""
    program = f"""
from speakerfuse.cli.main import main
from speakerfuse.storage import model_paths
model_paths.HUB_FILE_SHA256 = "{hashlib.sha256(expected_content).hexdigest()}"
main()"""
    environment = ENVIRONMENT | {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "HF_HOME": "hub_home",
        "HF_HUB_OFFLINE": "0",
        "HF_HUB_ETAG_TIMEOUT": "1500000000",
        "HF_TOKEN": "hf_secret",
        "no_proxy": "127.0.0.1",
    }
    script = 'python -c "$1" download'
    return run_shell(script, program, status=status, environment=environment).stderr


def test_download_installs_the_hub_file_without_sending_a_token(hub):
    run_rejected("download --check")
    run_download(hub, CONTENT, status=0)
    assert INSTALLED_PATH.read_bytes() == CONTENT
    assert run_command("download --check").stdout == f"{INSTALLED_PATH}\n"
    assert hub.requests
    assert not [request for request in hub.requests if "hf_secret" in request]


def test_file_with_another_hash_is_not_installed(hub):
    assert "has the SHA-256" in run_download(hub, b"other content", status=1)
    assert not INSTALLED_PATH.exists()


def test_unreachable_hub_gives_one_line_with_the_url(hub):
    hub.shutdown()
    hub.server_close()
    (line,) = run_download(hub, CONTENT, status=1).splitlines()
    assert f"/{HUB_REPOSITORY}/resolve/main/{HUB_FILE_NAME}" in line
    assert "download --from FILE" in line


def test_another_network_is_not_installed():
    write_network("other.onnx")
    assert "other.onnx: is not an export of" in run_rejected("download --from other.onnx")
    assert "missing.onnx: No such file" in run_rejected("download --from missing.onnx")


def test_default_network_is_identified_by_its_output(real_network):
    write_audio("data/a.wav")
    run_command("download --from", real_network)
    assert "already installed" in run_command("download").stderr
    run_command("embed data -o installed.h5")
    model = onnx.load(real_network)
    del model.metadata_props[:]
    onnx.save(model, "export.onnx")
    run_command("embed data --model export.onnx -o export.h5")
    assert run_scoring("score installed.h5 export.h5") == pytest.approx({("a", "a"): 1})
    tensor = next(t for t in model.graph.initializer if t.name == "xvector.dense.linear.weight")
    tensor.raw_data = (1.1 * onnx.numpy_helper.to_array(tensor)).tobytes()
    onnx.save(model, "tuned.onnx")
    assert "is not an export of" in run_rejected("download --from tuned.onnx")
