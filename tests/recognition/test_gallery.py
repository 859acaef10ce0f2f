import json
import math
from pathlib import Path

import h5py
import numpy as np
import pytest
from harness import SMALL_SYSTEM, run_command, run_rejected, run_shell, write_file

from speakerfuse.recognition import Recogniser, enrolled

GALLERY_OPTIONS = "--gallery gallery.h5 --system system.h5"


def run_json_command(command):
    return json.loads(run_command(f"{command} {GALLERY_OPTIONS} --json").stdout)


def get_recording_counts():
    return {speaker["name"]: speaker["recordings"] for speaker in run_json_command("enrol --list")}


def test_inaccessible_gallery_is_not_overwritten():
    Path("gallery.h5").symlink_to("gallery.h5")
    assert "gallery.h5: Too many levels of symbolic links" in run_rejected(
        f"enrol ann speakers/0/a.wav {GALLERY_OPTIONS}"
    )
    assert Path("gallery.h5").is_symlink()


def test_speakers_are_added_replaced_and_removed():
    special_name = "-Zoë <b> $x/007"
    run_command(f"enrol ann speakers/0/a.wav {GALLERY_OPTIONS}")
    run_command(f"enrol {GALLERY_OPTIONS} --", special_name, "speakers/1/a.wav")
    result = run_command(f"enrol ann speakers/0/a.wav speakers/0/b.wav {GALLERY_OPTIONS}")
    assert "skipped 1 recording that 'ann' already contains" in result.stderr
    assert get_recording_counts() == {"ann": 2, special_name: 1}
    run_command(f"enrol ann speakers/2/a.wav --replace {GALLERY_OPTIONS}")
    assert run_json_command("verify ann speakers/2/a.wav")["similarity"] == pytest.approx(
        1, abs=1e-3
    )
    assert "has no speaker 'bob'" in run_rejected(f"enrol bob --remove {GALLERY_OPTIONS}")
    assert "has no speaker 'bob'" in run_rejected(f"verify bob speakers/0/a.wav {GALLERY_OPTIONS}")
    run_command(f"enrol {GALLERY_OPTIONS} --remove --", special_name)
    assert get_recording_counts() == {"ann": 1}
    assert "Zoë".encode() not in Path("gallery.h5").read_bytes()
    run_command(f"enrol ann --remove {GALLERY_OPTIONS}")
    assert "is empty" in run_rejected(f"identify speakers/0/a.wav {GALLERY_OPTIONS}")
    run_command(f"enrol bob speakers/1/a.wav {GALLERY_OPTIONS}")
    assert "speakers: 1" in run_command("info gallery.h5").stdout


def test_incremental_enrolment_matches_batch_enrolment():
    def enrol_and_verify(*enrolments):
        Path("gallery.h5").unlink(missing_ok=True)
        for arguments in enrolments:
            run_command(f"enrol {arguments} {GALLERY_OPTIONS}")
        return run_json_command("verify 0 speakers/0/b.wav")

    batch_result = enrol_and_verify("--data speakers")
    incremental_result = enrol_and_verify(*(f"0 speakers/0/{session}.wav" for session in "cab"))
    single_result = enrol_and_verify("0 speakers/0/a.wav")
    assert incremental_result["similarity"] == pytest.approx(batch_result["similarity"], abs=1e-4)
    assert incremental_result["speech_seconds"] == batch_result["speech_seconds"]
    assert incremental_result["similarity"] > single_result["similarity"]
    comparison = json.loads(
        run_command("compare speakers/0/a.wav speakers/0/b.wav --system system.h5 --json").stdout
    )
    assert single_result["llr"] == pytest.approx(comparison["llr"], abs=0.01)


def test_identification_ranks_candidates_and_rejects_impostors():
    for index in range(4):
        run_command(
            f"enrol s{index} speakers/{index}/a.wav speakers/{index}/b.wav {GALLERY_OPTIONS}"
        )
    test_paths = " ".join(f"speakers/{index}/c.wav" for index in range(6))
    results = run_json_command(f"identify {test_paths} --top 3 --c-fa 1")
    assert [result["speaker"] for result in results] == ["s0", "s1", "s2", "s3", None, None]
    assert results[-1]["decision"] == "unknown"
    assert results[0]["threshold"] == pytest.approx(math.log(4))
    llrs = [candidate["llr"] for candidate in results[0]["candidates"]]
    assert len(llrs) == 3
    assert llrs == sorted(llrs, reverse=True)
    stdout = run_command(f"identify speakers/1/c.wav {GALLERY_OPTIONS}").stdout
    assert "known, as s1" in stdout
    assert f"threshold {math.log(5 * 4):.2f}" in stdout
    no_cohort_result = Recogniser().identify("gallery.h5", "speakers/1/c.wav")
    assert no_cohort_result.candidates[0].name == "s1"
    assert (no_cohort_result.speaker, no_cohort_result.decision) == (None, None)


def test_large_gallery_raises_threshold_and_identifies_speaker():
    run_command(f"enrol ann speakers/0/a.wav {GALLERY_OPTIONS}")
    with h5py.File("gallery.h5", "r+") as file:
        (codes,), rng = file["prints/codes"][()], np.random.default_rng(0)
        datasets = {
            "prints/codes": [*(rng.permutation(codes) for _ in range(119)), codes],
            "names": [*map(str, range(119)), "ann"],
            "peak_counts": [*[0] * 119, len(file["peaks"])],
        }
        for name in ("recordings", "weights", "prints/seconds", "prints/profiles"):
            datasets[name] = list(file[name][()]) * 120
        for name, values in datasets.items():
            del file[name]
            file[name] = values
    (result,) = run_json_command("identify speakers/0/a.wav")
    assert (result["speaker"], result["threshold"]) == ("ann", pytest.approx(math.log(5 * 120)))
    assert result["threshold"] > run_json_command("verify ann speakers/0/a.wav")["llr_bounds"][1]


def test_invalid_enrolment_leaves_existing_files_unchanged():
    run_command(f"enrol ann speakers/0/a.wav {GALLERY_OPTIONS}")
    write_file("notes.txt", "user data")
    original_content = Path("gallery.h5").read_bytes()
    assert "missing.wav" in run_rejected(
        f"enrol ann speakers/0/b.wav missing.wav --replace {GALLERY_OPTIONS}"
    )
    assert "is not a valid speaker name" in run_rejected(
        f"enrol {GALLERY_OPTIONS}", "two\nlines", "speakers/0/b.wav"
    )
    assert "NAME and AUDIO" in run_rejected(f"enrol speakers/0/b.wav {GALLERY_OPTIONS}", status=2)
    assert "is a file" in run_rejected(
        f"enrol speakers/0/a.wav speakers/0/b.wav {GALLERY_OPTIONS}", status=2
    )
    assert "not an HDF5" in run_rejected("enrol ann speakers/0/a.wav --gallery notes.txt")
    assert "kind is 'system'" in run_rejected("enrol ann speakers/0/a.wav --gallery system.h5")
    assert Path("gallery.h5").read_bytes() == original_content
    assert Path("notes.txt").read_text() == "user data"


def test_unlabelled_files_with_enrolled_names_are_rejected():
    run_command(f"enrol --data speakers/0 {GALLERY_OPTIONS}")
    assert "has already ('a', 'b', 'c')" in run_rejected(
        f"enrol --data speakers/1 {GALLERY_OPTIONS}"
    )


def test_concurrent_enrolments_are_all_stored():
    program = """
import sys
from speakerfuse.recognition import Recogniser
recogniser = Recogniser(sys.argv[2])
for index in range(8):
    recogniser.enrol("gallery.h5", f"{sys.argv[1]}{index}", f"impostors/{sys.argv[1]}{index}.wav")
"""
    run_shell(
        'python -c "$1" "" "$2" | python -c "$1" 1 "$2" | python -c "$1" 2 "$2"',
        program,
        SMALL_SYSTEM,
    )
    assert len(enrolled("gallery.h5")) == 24
    assert not list(Path().glob(".*lock"))
