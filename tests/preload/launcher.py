"""Start-up of server.py, and the `speakerfuse` executable that connects to it."""

import atexit
import shlex
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

SCRIPT_DIRECTORY = Path(__file__).resolve().parent


def start_server(environment):
    """Start a server that runs until exit. Return the directory to put first on PATH."""
    cleanup = ExitStack()
    atexit.register(cleanup.close)
    # Private to this user, and shorter than pytest's directories: a socket's path has 104 bytes.
    directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    socket_path = directory / "socket"
    server = subprocess.Popen(
        [sys.executable, "-P", SCRIPT_DIRECTORY / "server.py", socket_path],
        cwd=directory,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
    )
    cleanup.enter_context(server)
    cleanup.callback(server.terminate)
    assert server.stdout.readline() == b"listening\n"

    client = [sys.executable, "-I", "-S", str(SCRIPT_DIRECTORY / "client.py"), str(socket_path)]
    executable = directory / "speakerfuse"
    executable.write_text(f'#!/bin/sh\nexec {shlex.join(client)} "$@"\n')
    executable.chmod(0o755)
    return directory
