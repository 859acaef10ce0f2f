import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import soundfile
from harness import (
    ROOT,
    link_files,
    parse_scores,
    run_command,
    run_rejected,
    write_audio,
    write_file,
)

from speakerfuse.numerics.features.vad import VoiceActivityDetector
from speakerfuse.recognition import Recogniser

TARGET_PAIR = "speakers/0/a.wav speakers/0/b.wav"


@pytest.fixture
def linked_subspace(exp, shared_builder):
    def write_subspace(directory):
        features, settings = directory / "augmented.h5", ROOT / "conf/best_demo/pitch.toml"
        run_command(
            "extract --augment", exp / "data/background", "--conf", settings, "-o", features
        )
        run_command(
            "train-subspace --components 16 --rank 8", features, "-o", directory / "subspace.h5"
        )

    link_files([shared_builder(write_subspace) / "subspace.h5"])


def test_packed_subspace_scores_match_stage_scores(linked_subspace):
    run_command("pack subspace.h5 -o uncalibrated.h5")
    for name in ("0/a", "0/b", "3/a"):
        samples, sample_rate = soundfile.read(f"speakers/{name}.wav", dtype="float32")
        regions = VoiceActivityDetector(sample_rate).detect_speech(samples)
        write_audio(f"speech/{name}.wav", regions.select_samples(samples, sample_rate))
    run_command("extract speech -o features.h5 --conf", ROOT / "conf/best_demo/pitch.toml")
    run_command("adapt subspace.h5 features.h5 -o models.h5")
    stage_scores = parse_scores(run_command("score models.h5 models.h5").stdout)
    for test_id in ("0/b", "3/a"):
        comparison = Recogniser("uncalibrated.h5").compare(
            "speakers/0/a.wav", f"speakers/{test_id}.wav"
        )
        assert comparison.similarity == pytest.approx(stage_scores["0/a", test_id], abs=0.005)

    assert "no calibration" in run_command(f"compare {TARGET_PAIR} --system uncalibrated.h5").stderr
    assert "no calibration" in run_rejected(
        f"compare {TARGET_PAIR} --system uncalibrated.h5 --cohort impostors"
    )
    assert "--cohort requires a calibration" in run_rejected(
        "pack subspace.h5 --cohort impostors -o out.h5"
    )
    assert "a different type of scores" in run_rejected(
        "pack subspace.h5 -o out.h5 --apply", ROOT / "conf/calibration/system.json"
    )
    assert "`pack --save`" in run_rejected(
        "pack subspace.h5 -o out.h5 --apply", ROOT / "conf/calibration/gmm_1s_3.json"
    )
    run_command("enrol ann speakers/0/a.wav --gallery gallery.h5")
    for command in ("enrol bob", "verify ann", "identify"):
        assert "another system" in run_rejected(
            f"{command} speakers/0/b.wav --gallery gallery.h5 --system uncalibrated.h5"
        )


def test_calibration_is_trained_saved_and_applied():
    run_command("pack system.h5 --train speakers --save weights.json -o trained.h5")
    calibration = json.loads(Path("weights.json").read_text())
    training = calibration["training"]
    assert (training["speakers"], training["speaker_pairs"]) == (6, 30)
    assert calibration["weights"][0] > 0
    run_command("pack --cohort impostors --apply weights.json -o applied.h5")
    pair = "speakers/0/a.wav", "speakers/2/b.wav"
    trained_llr, applied_llr, original_llr = (
        Recogniser(f"{stem}.h5").compare(*pair).llr for stem in ("trained", "applied", "system")
    )
    assert trained_llr == pytest.approx(applied_llr, abs=1e-3) != original_llr
    assert Recogniser("trained.h5").compare(pair[0], pair[0]).llr == pytest.approx(np.log(30))


def test_insufficient_speakers_are_rejected_without_if_enough(linked_subspace):
    for index in range(4):
        write_file(f"single_session/{index}.wav", Path(f"impostors/{index}.wav").read_bytes())
    assert "speakers with two sessions; found 0" in run_rejected(
        "pack system.h5 --train single_session -o out.h5"
    )
    assert "Give --cohort" in run_rejected("pack subspace.h5 --train speakers -o out.h5")
    result = run_command(
        "pack subspace.h5 --cohort speakers --train speakers --if-enough -o out.h5"
    )
    run_command(
        "pack system.h5 --train single_session --if-enough --save weights.json -o unchanged.h5"
    )
    assert not Path("weights.json").exists()
    assert "Warning: speakers: too small for a cohort" in result.stderr
    assert "cohort: 0" in run_command("info out.h5").stdout


def test_damaged_system_file_is_rejected():
    content = bytearray(Path("system.h5").read_bytes())
    with h5py.File("system.h5") as file:
        content[file["streams/1/loadings"].id.get_chunk_info(0).byte_offset + 9] ^= 1
    write_file("bit_flip.h5", bytes(content))
    write_file("truncated.h5", bytes(content[: len(content) // 2]))
    write_file("wrong_shape.h5", Path("system.h5").read_bytes())
    with h5py.File("wrong_shape.h5", "r+") as file:
        file["streams/1/centres"] = file["streams/1"].pop("centres")[1:]
    for name in ("bit_flip.h5", "truncated.h5", "wrong_shape.h5"):
        assert f"{name}: the archive is damaged" in run_rejected(
            f"compare {TARGET_PAIR} --system {name}"
        )
