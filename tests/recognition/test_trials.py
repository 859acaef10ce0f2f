"""Shared audio, copies, excerpts and trial lists, through the commands."""

import hashlib
import json
import re
from pathlib import Path

import numpy as np
import pytest
import soundfile
from harness import parse_scores, run_command, run_rejected, write_audio, write_file, write_rows

SYSTEM = "--system system.h5"


def run_json(command):
    return json.loads(run_command(f"{command} {SYSTEM} --json").stdout)


def read_samples(name):
    return soundfile.read(f"speakers/{name}.wav")[0]


@pytest.fixture
def announced_files():
    """first.wav and second.wav are of two speakers, after the same announcement."""
    announcement = read_samples("4/a")[:48_000]
    write_audio("first.wav", np.r_[announcement, read_samples("0/a")[:48_000]])
    write_audio("second.wav", np.r_[np.zeros(901), announcement, read_samples("2/a")[:48_000]])


def test_announcement_is_left_out_of_a_pair_and_of_a_gallery_test(announced_files):
    result = run_json("compare first.wav second.wav")
    assert result["shared_seconds"] == pytest.approx([6.5, 6.5], abs=1)
    assert (result["decision"] == "same", result["is_copy"]) == (False, False)
    assert max(result["speech_seconds"]) < 6  # each file has 6 s after the announcement
    assert "s, left out" in run_command(f"compare first.wav second.wav {SYSTEM}").stdout
    run_command(f"enrol ann first.wav --gallery gallery.h5 {SYSTEM}")
    verification = run_json("verify ann second.wav --gallery gallery.h5")
    (identification,) = run_json("identify second.wav --gallery gallery.h5")
    assert verification["shared_seconds"] == [0, result["shared_seconds"][1]]
    for seconds in (verification["speech_seconds"][1], identification["speech_seconds"]):
        assert seconds == result["speech_seconds"][1]
    assert identification["shared_seconds"] == result["shared_seconds"][1]
    assert (verification["decision"] == "same", identification["speaker"]) == (False, None)


def test_copy_is_reported_and_an_excerpt_is_inconclusive():
    write_audio("copy.mp3", read_samples("0/a"))
    write_audio("excerpt.wav", read_samples("0/a")[8000:56_000])
    assert run_json("compare speakers/0/a.wav copy.mp3")["is_copy"]
    stdout = run_command("compare speakers/0/a.wav copy.mp3").stdout
    assert "copy.mp3 is a copy of speakers/0/a.wav" in stdout
    result = run_json("compare speakers/0/a.wav excerpt.wav")
    assert (result["decision"], result["llr"], result["is_copy"]) == ("inconclusive", 0, False)
    assert "an excerpt or a copy" in result["reason"]


def test_file_named_like_a_built_in_system_is_rejected():
    Path("starter").symlink_to("system.h5")
    for command in ("compare speakers/0/a.wav speakers/0/b.wav --system", "pack -o out.h5"):
        assert "both a built-in system and a file" in run_rejected(command, "./starter")


def test_one_recording_cannot_have_two_names():
    write_audio("copy.mp3", read_samples("0/a"))
    write_audio("excerpt.wav", read_samples("0/a")[8000:64_000])
    command = f"enrol ann speakers/0/a.wav speakers/0/b.wav copy.mp3 --gallery gallery.h5 {SYSTEM}"
    assert "ann: 2 recordings" in run_command(command).stdout
    content = Path("gallery.h5").read_bytes()
    for path in ("speakers/0/b.wav", "copy.mp3", "excerpt.wav"):
        message = run_rejected(f"enrol bob {path} --gallery gallery.h5 {SYSTEM}")
        assert f"{path}: cannot be enrolled as 'bob', because 'ann' has the same" in message
    assert Path("gallery.h5").read_bytes() == content
    for name in ("ann", "bob"):
        write_audio(f"data/{name}/call.wav", read_samples("1/a"))
    assert "same recording" in run_rejected(f"enrol --data data --gallery new.h5 {SYSTEM}")


def test_channel_and_range_select_a_part_of_each_file():
    first, second = read_samples("2/a")[:96_000], read_samples("0/b")[:96_000]
    write_audio("call.wav", np.c_[first, second])
    write_audio("part.wav", second[16_000:80_000])
    expected = run_json("compare part.wav speakers/0/a.wav")["similarity"]
    for channels in ("--channel 2", "--channel 2 --channel 1"):
        result = run_json(
            f"compare call.wav speakers/0/a.wav {channels} --range 2-0:10 --range all"
        )
        assert result["similarity"] == pytest.approx(expected, abs=1e-4)
    assert result["audio"][0] == "call.wav (channel 2, 2 s to 10 s)"
    assert not run_json("compare call.wav call.wav --channel 1 --channel 2")["is_copy"]
    for options, status, expected_text in (
        ("--channel 2 --channel 2", 1, "part.wav (channel 2): has 1 channel"),
        ("--channel 2 --range 0-99 --range all", 1, "past the end of the audio at 12 s"),
        ("--range 1-5", 2, "once for each AUDIO"),
        ("--range 5-1 --range all", 2, "a start and a later end"),
    ):
        assert expected_text in run_rejected(f"compare call.wav part.wav {options}", status=status)


def test_trial_list_gives_the_results_of_compare_and_verify(announced_files):
    for name in ("first.wav", "second.wav"):
        write_file(f"data/{name}", Path(name).read_bytes())
    write_file("data/broken.wav", "")
    write_rows("models", [["ann", "0/a", "0/b"]])
    write_rows("trials", [["first", "second"], ["0/a", "0/c"], ["ann", "2/c"], ["0/a", "broken"]])
    command = "compare --data data --data speakers --trials trials --pool models"
    assert "broken.wav: empty" in run_rejected(f"{command} {SYSTEM}")
    results = run_json(f"{command} --skip-bad")
    run_command(f"enrol ann speakers/0/a.wav speakers/0/b.wav --gallery gallery.h5 {SYSTEM}")
    for result, single_command in zip(
        results,
        (
            "compare first.wav second.wav",
            "compare speakers/0/a.wav speakers/0/c.wav",
            "verify ann speakers/2/c.wav --gallery gallery.h5",
        ),
        strict=True,
    ):
        expected = run_json(single_command)
        assert result["llr"] == pytest.approx(expected["llr"], abs=0.01)
        for field in ("decision", "shared_seconds", "sha256"):
            assert result[field] == expected[field]
    scores = parse_scores(run_command(f"{command} --skip-bad {SYSTEM}").stdout)
    assert scores == {(result["model"], result["segment"]): result["llr"] for result in results}
    assert "missing 1 id of the trials ('ann')" in run_rejected(
        command.removesuffix("--pool models")
    )


def test_identify_takes_data_and_skips_bad_audio():
    run_command(f"enrol --data speakers --gallery gallery.h5 {SYSTEM}")
    write_audio("calls/monday call.wav", read_samples("3/a"))
    write_file("calls/broken.wav", "")
    assert "broken.wav: empty" in run_rejected(f"identify calls --gallery gallery.h5 {SYSTEM}")
    (result,) = run_json("identify calls --skip-bad --gallery gallery.h5")
    assert (result["segment"], result["speaker"], result["is_copy"]) == ("monday_call", "3", True)
    (result,) = run_json(
        "identify calls/broken.wav speakers/1/a.wav --skip-bad --gallery gallery.h5"
    )
    assert (result["audio"], result["speaker"]) == ("speakers/1/a.wav", "1")


def test_report_has_the_result_the_hashes_and_the_tippett_plot():
    write_file("<b>.wav", content := Path("speakers/0/a.wav").read_bytes())
    stdout = run_command(f"compare <b>.wav speakers/2/b.wav {SYSTEM} --report case.html").stdout
    page = Path("case.html").read_text()
    assert re.search(r"evidence +(.*)", stdout)[1].replace("<", "&lt;") in page
    assert hashlib.sha256(content).hexdigest() in page
    assert "&lt;b&gt;.wav" in page
    assert "had no session labels" in page
    assert page.count("data:image/png") == 1
    assert "is also an input" in run_rejected("compare <b>.wav <b>.wav --report <b>.wav", status=2)
