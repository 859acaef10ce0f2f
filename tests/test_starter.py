"""The starter's outputs, pinned to those of release 0.1.0. Users' galleries depend on them."""

import json

import h5py
import numpy as np
import pytest
from harness import ROOT, generate_sessions, run_command, write_audio

RELEASED = ROOT / "tests/released/format_1"


def test_embedding_equals_released_embedding():
    run_command("enrol ann", RELEASED / "voice.flac", "--gallery", "new.h5")
    with h5py.File("new.h5") as actual, h5py.File(RELEASED / "starter_gallery.h5") as expected:
        assert actual.attrs["settings"] == expected.attrs["settings"]
        # Another BLAS kernel may round an int16 code the other way.
        np.testing.assert_allclose(actual["prints/codes"], expected["prints/codes"], atol=1)
        for name in ("prints/seconds", "prints/profiles", "weights"):
            np.testing.assert_allclose(actual[name], expected[name], atol=1e-4)


def test_similarities_and_llrs_equal_released_values():
    for index in range(20):
        write_audio(f"cohort/{index}.wav", generate_sessions(100 + index, [4])[0])
    recordings = [*generate_sessions(0, [6, 3]), *generate_sessions(2, [6])]
    for name, samples in zip(("enrolment", "target", "nontarget"), recordings, strict=True):
        write_audio(f"{name}.wav", samples)
    run_command("pack --cohort cohort -o system.h5")
    expected = {
        "target": (0.343172, 0.359615, 3.86, 2.17),
        "nontarget": (0.345855, -0.482603, 3.86, 4.99),
    }
    for name, values in expected.items():
        result = json.loads(
            run_command(f"compare enrolment.wav {name}.wav --system system.h5 --json").stdout
        )
        actual = result["similarity"], result["llr"], *result["speech_seconds"]
        assert actual == pytest.approx(values, abs=1e-3)
