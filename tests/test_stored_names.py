"""New archives use the released names and types, so renaming code cannot change the format."""

import json

import h5py
import pytest
from harness import read_datasets, run_command, write_file

from speakerfuse.storage.archives.stored_settings import complete_settings

SETTINGS = "identify = {components = 2, secondary_components = 1}\n"


def describe_format(path):
    with h5py.File(path) as file:
        attribute_names, settings = set(file.attrs), json.loads(file.attrs["settings"])
    setting_names = {section: set(keys) for section, keys in complete_settings(settings).items()}
    dtypes = {name: values.dtype for name, values in read_datasets(path).items()}
    return attribute_names, setting_names, dtypes


@pytest.mark.parametrize(
    ("released", "command_line"),
    [
        ("ubm.h5", "merge ubm_statistics.h5"),
        ("hmm.h5", "merge hmm_statistics.h5"),
        ("subspace.h5", "merge subspace_statistics.h5"),
        ("ubm_statistics.h5", "train-ubm features.h5 --init ubm.h5 --shard 1/1"),
        ("hmm_statistics.h5", "train-hmm features.h5 --init hmm.h5 --shard 1/1"),
        ("subspace_models.h5", "adapt subspace.h5 features.h5"),
        ("identify_models.h5", "train-opd features.h5 --task identify --conf small.toml"),
        ("scores.h5", "score ubm_models.h5 features.h5"),
        ("system.h5", "pack system.h5"),
    ],
)
def test_new_archive_has_the_released_format(linked_released_files, released, command_line):
    write_file("small.toml", SETTINGS)
    run_command(f"{command_line} -o new.h5")
    assert describe_format("new.h5") == describe_format(released)
