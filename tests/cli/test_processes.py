"""Pipes and signals, which require real processes."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import (
    ENVIRONMENT,
    load_scores,
    run_command,
    run_rejected,
    run_shell,
    write_audio,
    write_file,
)


def test_pipes_and_files_give_identical_scores(linked_experiment):
    run_command("score known.h5 cohort.h5 --impostors -o impostors.h5")
    run_command("score known.h5 test_3.h5 --trials trials/1s_3 -o raw.h5")
    run_command("znorm raw.h5 --cohort impostors.h5 -o files.h5")
    run_shell("""
        speakerfuse score known.h5 test_3.h5 --trials - <trials/1s_3 |
          speakerfuse znorm - --cohort <(cat impostors.h5) | speakerfuse fuse - -o pipes.h5
    """)
    assert load_scores("pipes.h5") == load_scores("files.h5")


def test_broken_pipe_exits_without_error():
    write_file("scores", "".join(f"m s{i} {i}\n" for i in range(50_000)))
    result = run_shell("speakerfuse convert scores | head -n 1")
    assert (result.stdout, result.stderr) == ("m s0 0\n", "")


def test_killed_pipe_writer_outputs_only_complete_lines():
    # Lines have 23 bytes, so that the pipe's capacity is not a multiple of the line length.
    write_file("scores", "".join(f"m s{i:05d} 0.12345678901\n" for i in range(50_000)))
    argv = ["speakerfuse", "convert", "scores"]
    with subprocess.Popen(argv, env=ENVIRONMENT, stdout=subprocess.PIPE, bufsize=0) as process:
        received_bytes = process.stdout.read(1)
        process.kill()
        process.wait()
        received_bytes += process.stdout.read()
    assert received_bytes.endswith(b"\n")
    assert Path("scores").read_bytes()[:-1].startswith(received_bytes)


def test_upstream_failure_creates_no_output():
    result = run_shell("speakerfuse convert missing | speakerfuse fuse - -o out.h5", status=1)
    assert "standard input: empty" in result.stderr
    assert not Path("out.h5").exists()


def test_symlinks_and_devices_are_written_through_and_not_replaced():
    target_path = Path("target")
    write_file("scores", "m s 1\n")
    write_file(target_path, "original")
    target_path.chmod(0o600)
    Path("link").symlink_to(target_path)
    run_command("convert scores -o link")
    assert (target_path.read_text(), target_path.stat().st_mode & 0o777) == ("m s 1\n", 0o600)
    assert run_shell("speakerfuse convert scores -o /dev/stdout | cat").stdout == "m s 1\n"
    run_shell("speakerfuse convert scores -o /dev/stdout >>target")
    assert target_path.read_text() == "m s 1\n" * 2


def reset_signal_handlers():
    for signal_number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_DFL)


@pytest.mark.parametrize(
    "signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL]
)
def test_signal_during_write_preserves_existing_output(signal_number):
    write_audio("a.wav")
    lines = [f"a{i} a.wav\n" for i in range(150)] + ["z touch sentinel; sleep 30 |\n"]
    write_file("data/wav.scp", "".join(lines))
    write_file("out/features.h5", "original")
    argv = "speakerfuse extract data -o out/features.h5 --allow-commands --jobs 1".split()
    with subprocess.Popen(
        argv,
        env=ENVIRONMENT,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=reset_signal_handlers,
    ) as process:
        while not Path("sentinel").exists():
            assert process.poll() is None
            time.sleep(0.02)
        (partial_path,) = Path("out").glob("*.partial")
        assert partial_path.stat().st_size > 1_000_000
        os.killpg(process.pid, signal_number)
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode != 0
    assert Path("out/features.h5").read_text() == "original"
    if signal_number == signal.SIGKILL:
        assert str(partial_path) in run_rejected("info", partial_path)
    else:
        assert not partial_path.exists()


def test_cached_kernels_skip_compiler_imports_and_give_identical_output(linked_experiment):
    script = (
        "NUMBA_CACHE_DIR=cache python -X importtime -m speakerfuse adapt ubm.h5 test_3.h5 -o $1"
    )
    cold_cache_imports = set(run_shell(script, "cold.h5").stderr.split())
    warm_cache_imports = set(run_shell(script, "warm.h5").stderr.split())
    compiler_imports = {"numba.np.linalg", "scipy.linalg"}
    assert compiler_imports <= cold_cache_imports
    assert not compiler_imports & warm_cache_imports
    assert Path("cold.h5").read_bytes() == Path("warm.h5").read_bytes()
