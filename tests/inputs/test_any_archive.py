"""Incompatible archives, for every parameter that takes an archive."""

import shutil

import h5py
import pytest
from harness import run_command, write_file
from inputs.uses import assert_rejected, parametrize_inputs

from speakerfuse.storage.archives.reader import FORMAT_VERSION

ANY_TYPE_COMMANDS = ("info", "validate")


@parametrize_inputs(".h5", excluded_commands=ANY_TYPE_COMMANDS)
def test_wrong_archive_type_is_reported(template, input_name):
    wrong_type = "ubm" if input_name == "gallery.h5" else "gallery"
    wrong_archive = f"{wrong_type}.h5"
    assert_rejected(template.format(wrong_archive), wrong_archive, f"'{wrong_type}'")


@parametrize_inputs(".h5")
def test_newer_archive_version_is_rejected(template, input_name):
    with h5py.File(shutil.copy(input_name, "newer.h5"), "r+") as file:
        file.attrs["format_version"] = FORMAT_VERSION + 1
    assert_rejected(
        template.format("newer.h5"), f"newer.h5: format version {FORMAT_VERSION + 1} is newer"
    )


@parametrize_inputs(".json")
def test_newer_weights_version_is_rejected(template, input_name):
    write_file("newer.json", '{"format_version": 2}')
    assert_rejected(template.format("newer.json"), "newer.json: is of a newer format")


@parametrize_inputs("enrol.h5", "test.h5", "cohort.h5", excluded_commands="group-sessions")
def test_front_end_mismatch_is_rejected(template, input_name):
    write_file("linear.toml", '[front_end]\nfilter_scale = "linear"')
    run_command(f"extract {input_name.removesuffix('.h5')} --conf linear.toml -o linear.h5")
    assert_rejected(template.format("linear.h5"), "linear.h5", "front end: filter_scale is")


@parametrize_inputs("raw.h5", "z.h5", "t.h5", commands="znorm")
def test_background_model_mismatch_in_scores_is_rejected(template, input_name):
    with h5py.File(shutil.copy(input_name, "mismatched.h5"), "r+") as file:
        file.attrs["settings"] = file.attrs["settings"].replace('"digest": "', '"digest": "0')
    assert_rejected(template.format("mismatched.h5"), "mismatched.h5", "background model: digest")


@pytest.mark.parametrize(
    "command_line", ["enrol ann a.wav", "enrol --data test", "verify 007 a.wav", "identify a.wav"]
)
def test_gallery_of_different_system_is_rejected(command_line):
    shutil.copy("gallery.h5", "mismatched.h5")
    assert_rejected(
        f"{command_line} --gallery mismatched.h5", "mismatched.h5: was enrolled with another system"
    )
