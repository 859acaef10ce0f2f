import fcntl
import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest
import soundfile
from harness import ROOT, link_files, read_rows, run_command
from threadpoolctl import threadpool_limits

from speakerfuse.corpora.protocol import Session
from speakerfuse.storage.archives.reader import FORMAT_VERSION
from speakerfuse.storage.filesystem.atomic import open_atomic_output

# As in the CLI: idle BLAS threads spin, which slows the other workers many times over.
threadpool_limits(1, "blas")


def pytest_runtest_setup(item):
    """Skip a test whose `needs_compiled` package is missing. .ci/run makes that a failure."""
    for marker in item.iter_markers("needs_compiled"):
        (package,) = marker.args
        if find_spec(package) is None:
            reason = f"{package} is not installed: run `make install-compiled`, with a C compiler"
            if os.environ.get("SPEAKERFUSE_TEST_REQUIRE_COMPILED"):
                pytest.fail(reason, pytrace=False)
            pytest.skip(reason)


@pytest.hookimpl(trylast=True)  # after -k and -m have deselected tests
def pytest_collection_modifyitems(items):
    """Start each worker on tests marked `long`, so that short tests balance the end of the run.

    `--dist worksteal` gives each worker one contiguous slice of `items` to start with.
    """
    n_workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    long_tests = [item for item in items if item.get_closest_marker("long")]
    short_tests = [item for item in items if not item.get_closest_marker("long")]
    # The first worker decodes the real speech while a later one compiles the numba kernels.
    long_tests.sort(key=lambda item: "real_sessions" not in item.fixturenames)
    items.clear()
    for n_remaining_workers in range(n_workers, 0, -1):
        n_long = len(long_tests) // n_remaining_workers
        n_short = (len(long_tests) + len(short_tests)) // n_remaining_workers - n_long
        items += long_tests[:n_long] + short_tests[:n_short]
        del long_tests[:n_long], short_tests[:n_short]


@pytest.fixture(autouse=True)
def scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def real_data_directory():
    """Real speech and real scores; docs/architecture.md says what the directory contains."""
    directory = os.environ.get("SPEAKERFUSE_TEST_DATA")
    if not directory:
        pytest.skip("SPEAKERFUSE_TEST_DATA does not name a directory of real speech and scores")
    assert Path(directory).is_dir(), f"SPEAKERFUSE_TEST_DATA: there is no directory {directory}"
    return Path(directory).absolute()


@pytest.fixture(scope="session")
def real_network(real_data_directory):
    """An export of the default network."""
    if not (path := real_data_directory / "models/campplus.onnx").exists():
        pytest.skip(f"there is no network {path}")
    return path


@pytest.fixture(scope="session")
def shared_root(tmp_path_factory, worker_id):
    """The temporary directory that all xdist workers of this run share."""
    worker_directory = tmp_path_factory.getbasetemp()
    return worker_directory if worker_id == "master" else worker_directory.parent


@pytest.fixture(scope="session")
def shared_builder(shared_root):
    """A function that returns a directory that `write_files(directory)` has filled.

    Only the first worker to ask calls `write_files`. Tests must not change the directory.
    """

    def build_directory(write_files):
        directory = shared_root / write_files.__name__.removeprefix("write_")
        completion_marker = directory.with_suffix(".complete")
        with directory.with_suffix(".lock").open("w") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            if not completion_marker.exists():
                shutil.rmtree(directory, ignore_errors=True)  # left by a worker that failed
                directory.mkdir()
                write_files(directory)
                completion_marker.touch()
        return directory

    return build_directory


@pytest.fixture(scope="session")
def real_sessions(real_data_directory, shared_root):
    """The real recordings as WAV, which the workers share, since Opus is slow to decode."""
    directory = shared_root / "real_sessions"
    sexes = dict(read_rows(real_data_directory / "voices/spk2gender"))
    sessions = []
    for source in sorted(real_data_directory.glob("voices/*/*.opus")):
        if not (path := directory / f"{source.stem}.wav").exists():
            with open_atomic_output(path) as stream:
                soundfile.write(stream, *soundfile.read(source), format="WAV")
        speaker, name = source.stem.split("-")
        sessions.append(Session(speaker, name, sexes[speaker], path, soundfile.info(path).duration))
    return sessions


def write_experiment(exp):
    run_command("prepare demo --speakers 12 --exp", exp)
    for name in ("background", "cohort", "enrol", "test_3"):
        run_command("extract", exp / "data" / name, "-o", exp / f"{name}.h5")
    run_command(
        "train-ubm --components 32 --iterations 2", exp / "background.h5", "-o", exp / "ubm.h5"
    )
    pool = ["--pool", exp / "maps/1s"]
    run_command("adapt", exp / "ubm.h5", exp / "enrol.h5", *pool, "-o", exp / "known.h5")
    run_command("adapt", exp / "ubm.h5", exp / "test_3.h5", "-o", exp / "unknown.h5")
    labels = ["--labels", exp / "audio/phones.ctm", "--classes", "14", "--iterations", "2"]
    run_command("train-hmm", exp / "background.h5", *labels, "-o", exp / "hmm.h5")
    run_command("adapt", exp / "hmm.h5", exp / "enrol.h5", *pool, "-o", exp / "hmm_known.h5")


@pytest.fixture(scope="session")
def exp(shared_builder):
    """A small synthetic experiment, up to its speaker models. Tests must not change it."""
    return shared_builder(write_experiment)


@pytest.fixture
def linked_experiment(exp, scratch_directory):
    link_files(exp.iterdir())


@pytest.fixture
def linked_released_files(scratch_directory):
    """Links to a small archive of each type, in the newest format."""
    link_files((ROOT / f"tests/released/format_{FORMAT_VERSION}").iterdir())
