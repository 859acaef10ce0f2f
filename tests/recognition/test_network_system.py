"""The default system on the real network, and the training of multi-condition calibrations."""

import json
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import h5py
import numpy as np
import pytest
import soundfile
from harness import SMALL_SYSTEM, run_command, run_rejected, write_audio, write_file
from onnx_models import write_network

from speakerfuse.errors import InputError
from speakerfuse.numerics.embeddings.vectors import Embeddings
from speakerfuse.recognition import Recogniser
from speakerfuse.recognition.llrs import LlrScorer
from speakerfuse.recognition.system_sources import load_system
from speakerfuse.storage.model_paths import NETWORK_CALIBRATION_PATH, SUPERVECTOR_CALIBRATION_PATH

NETWORK_PATH = Path("network_cache/campplus.onnx")


def run_json(command):
    return json.loads(run_command(f"{command} --json").stdout)


@pytest.fixture
def calls(real_network, real_sessions):
    """The network, and calls/: two sessions of each of three women, through GSM."""
    NETWORK_PATH.parent.mkdir()
    NETWORK_PATH.symlink_to(real_network)
    for speaker in ("1462", "1988", "1993"):
        sessions = [session for session in real_sessions if session.speaker == speaker]
        for name, session in zip("ab", sessions, strict=False):
            samples = soundfile.read(session.path, 8 * 8000)[0]
            write_audio(f"calls/{speaker}/{name}.wav", samples, subtype="GSM610")


@pytest.mark.long
def test_network_decides_without_a_cohort_and_galleries_keep_their_extractor(calls):
    ids = [str(path.relative_to("calls").with_suffix("")) for path in Path("calls").glob("*/*")]
    results = Recogniser().compare_trials("calls", combinations(sorted(ids), 2))
    accepted_pairs = {pair for pair, result in results.items() if result.decision == "same"}
    assert accepted_pairs <= {(f"{name}/a", f"{name}/b") for name in ("1462", "1988", "1993")}
    assert len(accepted_pairs) >= 2
    expected = results["1462/a", "1462/b"]
    assert (expected.system, expected.cohort_size) == ("campplus", 0)

    run_command("enrol ann calls/1462/a.wav --gallery network.h5")
    run_command("enrol ann calls/1462/a.wav --gallery starter.h5 --system starter")
    run_command("pack -o packed.h5")
    for options in ("", "--system packed.h5"):
        result = run_json(f"verify ann calls/1462/b.wav --gallery network.h5 {options}")
        assert result["llr"] == pytest.approx(expected.llr, abs=0.01)
    assert run_json("verify ann calls/1462/b.wav --gallery starter.h5")["system"] == "starter"

    with h5py.File("network.h5", "r+") as file:  # a gallery of 500, with random other speakers
        permutations = [np.random.default_rng(seed).permutation(192) for seed in range(499)]
        datasets = {"names": ["ann", *map(str, range(499))]}
        datasets["peak_counts"] = [len(file["peaks"]), *[0] * 499]
        for name in ("prints/codes", "prints/speed_codes"):
            (codes,) = file[name][()]
            datasets[name] = [codes, *(codes[..., permutation] for permutation in permutations)]
        for name in ("recordings", "weights", "prints/seconds", "prints/profiles"):
            datasets[name] = list(file[name][()]) * 500
        for name, values in datasets.items():
            del file[name]
            file[name] = values
    results = run_json("identify calls/1462/b.wav calls/1988/b.wav --gallery network.h5")
    assert [result["decision"] for result in results] == ["known", "unknown"]

    NETWORK_PATH.unlink()
    command = "verify ann calls/1462/b.wav --gallery network.h5"
    assert "Run `speakerfuse download`" in run_rejected(command)
    write_network(NETWORK_PATH)
    assert "is not the network that the system was made for" in run_rejected(command)


@pytest.mark.parametrize(
    ("cohort_size", "expected_text"), [(0, "without a cohort"), (20, "with a cohort")]
)
def test_own_calibration_is_rejected_for_the_other_use_of_a_cohort(cohort_size, expected_text):
    calibration = load_system("starter").calibration
    training = calibration.training | {"cohort_size": cohort_size}
    system = replace(load_system("campplus"), calibration=replace(calibration, training=training))
    cohort = Embeddings.from_vectors(
        np.eye(20, 192, dtype=np.float32), np.ones(20), system.extractor_digest
    )
    matching_cohort, other_cohort = (cohort, None) if cohort_size else (None, cohort)
    assert LlrScorer(system, matching_cohort).n_speakers == training["speakers"]
    with pytest.raises(InputError, match=f"was calibrated {expected_text}"):
        LlrScorer(system, other_cohort)


@pytest.mark.long
def test_trained_channel_check_replaces_the_shipped_one(real_sessions):
    first_sessions = {session.speaker: session for session in real_sessions}
    for speaker, session in list(first_sessions.items())[:28]:
        write_audio(f"data/{speaker}/0.wav", soundfile.read(session.path, 16 * 8000)[0])
    command = "train-calibration data --conditions 2 --caution Untested. -o check.json --system"
    assert "cross-validated Cllr" in run_command(command, SMALL_SYSTEM).stderr
    assert "requires at least 28" in run_rejected(command.replace("data", "speakers"), SMALL_SYSTEM)
    run_command("pack --multi-condition check.json -o checked.h5", SMALL_SYSTEM)
    result = run_json("compare speakers/0/a.wav speakers/0/b.wav --system checked.h5")
    assert result["cautions"] == ["Untested."]


def test_unsuitable_multi_condition_calibration_is_rejected():
    write_file("cut.json", SUPERVECTOR_CALIBRATION_PATH.read_bytes()[:-9])
    for path, expected_text in (
        (NETWORK_CALIBRATION_PATH, "another extractor"),
        ("cut.json", "not a valid calibration file"),
    ):
        assert expected_text in run_rejected("pack -o out.h5 --multi-condition", path)
