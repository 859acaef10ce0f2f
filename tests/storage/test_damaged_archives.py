"""Corruption of each dataset and settings section of each archive type."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from harness import read_datasets, run_command, run_rejected, run_shell

from speakerfuse.errors import InputError
from speakerfuse.stages.validate import validate

pytestmark = pytest.mark.usefixtures("linked_released_files")

# A command that reads bad.h5, for each released archive.
READER_COMMANDS = {
    "features": "score ubm_models.h5 bad.h5",
    "ubm": "adapt bad.h5 features.h5 -o x.h5",
    "hmm": "decode bad.h5 features.h5",
    "subspace": "pack bad.h5 -o x.h5",
    "hmm_statistics": "merge bad.h5 -o x.h5",
    "subspace_statistics": "merge bad.h5 -o x.h5",
    "ubm_models": "score bad.h5 features.h5",
    "hmm_models": "score bad.h5 features.h5",
    "subspace_models": "score bad.h5 subspace_models.h5",
    "verify_models": "score bad.h5 features.h5",
    "identify_models": "opd-vectors bad.h5 features.h5 -o x.h5",
    "scores": "det bad.h5 --key key.h5",
    "key": "det scores.h5 --key bad.h5",
    "system": "compare voice.flac voice.flac --system bad.h5",
    "gallery": "enrol bob voice.flac --range 0-3 --gallery bad.h5 --system system.h5",
}


def open_writable_copy(archive_name):
    """Copy the archive to bad.h5, and open the copy for writing."""
    shutil.copyfile(f"{archive_name}.h5", "bad.h5")
    return h5py.File("bad.h5", "r+")


def generate_invalid_arrays(values):
    """Yield None for a missing dataset, then arrays with the wrong dtype and the wrong shape."""
    yield None
    yield np.zeros(np.shape(values), "c8")
    if np.ndim(values):
        yield np.concatenate([values, values[..., :1]], axis=-1).astype(values.dtype)


@pytest.mark.parametrize("archive_name", READER_COMMANDS)
def test_dataset_that_is_missing_or_has_wrong_dtype_or_shape_is_rejected(archive_name):
    for dataset, values in read_datasets(f"{archive_name}.h5").items():
        for invalid_array in generate_invalid_arrays(values):
            with open_writable_copy(archive_name) as file:
                dtype = file.pop(dataset).dtype
                if invalid_array is not None:
                    file.create_dataset(
                        dataset,
                        data=invalid_array,
                        dtype=dtype if invalid_array.dtype == "O" else None,
                    )
            assert "bad.h5: " in run_command(READER_COMMANDS[archive_name], status=1).stderr, (
                dataset
            )
    assert not Path("x.h5").exists()


@pytest.mark.parametrize(
    "archive_name", [name for name in READER_COMMANDS if name not in ("scores", "key")]
)
def test_settings_that_are_missing_or_have_wrong_type_are_rejected(archive_name):
    with h5py.File(f"{archive_name}.h5") as file:
        settings = json.loads(file.attrs["settings"])
    for section in settings.keys() - {"adaptation", "calibration"}:
        for invalid_section in ({}, [], dict.fromkeys(settings[section], None)):
            with open_writable_copy(archive_name) as file:
                file.attrs["settings"] = json.dumps(settings | {section: invalid_section})
            with pytest.raises(InputError, match=r"^bad\.h5: "):
                validate(Path("bad.h5"))


def test_opd_model_with_out_of_range_background_speaker_is_rejected():
    with open_writable_copy("verify_models") as file:
        file["models"][1, -1] = 1000
    assert "bad.h5: the archive is damaged" in run_rejected(READER_COMMANDS["verify_models"])


@pytest.mark.parametrize(
    ("dataset_options", "expected"),
    [
        ({"shape": (1 << 40,)}, "scores declares the shape (1099511627776,)"),
        ({"shape": (9,), "chunks": (3,)}, "scores declares the shape (9,)"),
        ({"shape": (1 << 40,), "compression": "gzip"}, "the limit is 100 times"),
        (
            {"shape": (9,), "maxshape": (None,), "chunks": (1 << 28,), "compression": "gzip"},
            "the limit is 100 times",
        ),
        ({"shape": (9,), "compression": 32015, "allow_unknown_filter": True}, "plug-in 32015"),
    ],
)
def test_oversized_datasets_and_plugins_are_rejected_within_memory_limit(dataset_options, expected):
    with open_writable_copy("scores") as file:
        del file["scores"]
        file.create_dataset("scores", dtype=float, **dataset_options)
    process = run_shell("ulimit -v 1000000; speakerfuse det bad.h5 --key key.h5", status=1)
    assert process.stderr.startswith("Error: bad.h5: ")
    assert expected in process.stderr


def test_gzip_compressed_archive_is_read():
    with open_writable_copy("features") as file:
        file.create_dataset("frames", data=file.pop("frames")[()], compression="gzip", shuffle=True)
    expected = run_command("score ubm_models.h5 features.h5").stdout
    assert run_command(READER_COMMANDS["features"]).stdout == expected


def test_non_utf8_dataset_name_is_reported_as_damage():
    with open_writable_copy("key") as file:
        file[b"\xff"] = 2
    assert "bad.h5: the archive is damaged" in run_rejected(READER_COMMANDS["key"])


def test_archive_open_in_same_process_is_not_reported_as_damaged():
    with h5py.File("ubm.h5"):
        message = run_rejected("adapt ubm.h5 features.h5 -o x.h5")
        assert "ubm.h5: is already open in this process" in message
    with h5py.File("ubm.h5", locking=False):
        run_command("adapt ubm.h5 features.h5 -o x.h5")
