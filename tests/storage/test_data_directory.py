from pathlib import Path

import h5py
import numpy as np
import pytest
from harness import (
    read_features,
    run_command,
    run_rejected,
    synthesise_speech,
    write_audio,
    write_file,
)

EXTRACT_COMMAND = "extract data -o out.h5"
DEFAULT_LISTS = {
    "wav.scp": "007 my audio/a b.wav\nNA my audio/c.wav\n",
    "segments": "007/1 007 0 2\n1e3 007 2.0 -1\nJosé,$x NA 0.5 4.005\n",
    "utt2spk": "007/1 07\n1e3 07\nJosé,$x -ann\n",
    "spk2gender": "-ann f\n07 m\n",
    "utt2session": "007/1 one\n1e3 one\nJosé,$x two\n",
}
EXPECTED_METADATA = "007/1\t07\tm\tone\n1e3\t07\tm\tone\nJosé,$x\t-ann\tf\ttwo\n"


def write_data_directory(transform=lambda text: text, **replacements):
    """Write data/, applying `transform` to each list. `replacements` override its default lists."""
    if not Path("my audio").exists():
        write_audio("my audio/a b.wav")
        write_audio("my audio/c.wav", synthesise_speech(1))
    for list_name, text in DEFAULT_LISTS.items():
        write_file(
            f"data/{list_name}", transform(replacements.get(list_name.replace(".", "_"), text))
        )


def test_ids_labels_and_spans_are_preserved():
    write_data_directory()
    run_command(EXTRACT_COMMAND)
    assert run_command("info --ids out.h5").stdout == EXPECTED_METADATA
    assert run_command("info --ids data").stdout == EXPECTED_METADATA
    with h5py.File("out.h5") as file:
        assert file["spans"][()].tolist() == [[0, 2], [2, 4], [0.5, 4]]
        assert list(file["recordings"].asstr()) == ["007", "007", "NA"]


def test_segment_has_same_features_as_trimmed_audio():
    write_data_directory()
    write_audio("trimmed/1e3.wav", synthesise_speech()[16_000:])
    run_command(EXTRACT_COMMAND)
    run_command("extract trimmed -o trimmed.h5")
    np.testing.assert_array_equal(
        read_features("out.h5")["1e3"], read_features("trimmed.h5")["1e3"]
    )


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: "".join(reversed(text.splitlines(keepends=True))),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n \n" + text.replace("\n", " \t\n\n  "),
        lambda text: "\n".join(line.replace(" ", "\t ", 1) for line in text.splitlines()),
    ],
    ids=["unsorted", "bom-crlf", "cr", "blank-lines", "tabs-and-no-final-newline"],
)
def test_list_formatting_does_not_change_archive(transform):
    write_data_directory()
    run_command("extract data -o expected.h5")
    write_data_directory(transform)
    run_command(EXTRACT_COMMAND)
    assert Path("out.h5").read_bytes() == Path("expected.h5").read_bytes()


@pytest.mark.parametrize(
    ("list_name", "text", "expected"),
    [
        ("wav_scp", "007 a\nNA b\n\n007 c", "wav.scp, line 4: '007' is repeated from line 1"),
        ("wav_scp", "007 a\nNA\n", "wav.scp, line 2: expected `id path`"),
        ("wav_scp", "007 missing.wav\nNA missing too.wav\n", "missing too.wav: cannot be read"),
        ("wav_scp", "", "wav.scp: empty"),
        ("segments", "1e3 007 0 1\n1e3 007 1 2\n", "segments, line 2: '1e3' is repeated"),
        (
            "segments",
            "1e3 007 0 1\n007/1 007 1 4.5\n",
            "line 2: '007/1' of my audio/a b.wav: extends to",
        ),
        ("segments", "1e3 007 9 -1\n", "extends to 9 s, past the end of the audio at 4 s"),
        ("segments", "1e3 7 0 1\n", "line 1: there is no recording '7'"),
        ("segments", "1e3 007 2 1\n", "line 1: expected a start and a later end"),
        ("segments", "1e3 007 0,5 1,5\n", "but found '0,5 1,5'"),
        ("segments", "1e3 007 0 nan\n", "line 1: expected a start"),
        ("utt2spk", "1e3 07\n", "utt2spk: has no line for 2 segments"),
        ("utt2spk", "1e3 John Smith\n", "utt2spk, line 1: expected `segment speaker`"),
        ("spk2gender", "07 x\n", "spk2gender, line 1: expected m or f"),
        ("spk2gender", "7 m\n", "spk2gender: names none of the speakers"),
    ],
)
def test_invalid_list_error_names_file_and_line(list_name, text, expected):
    write_data_directory(**{list_name: text})
    assert expected in run_rejected(EXTRACT_COMMAND)


def test_shell_commands_require_allow_commands():
    write_audio("a.wav")
    write_file("data/wav.scp", "file a.wav\npiped touch ran && cat a.wav |\n")
    assert "line 2: the entry is a shell command" in run_rejected(EXTRACT_COMMAND)
    run_command("info data")
    assert not Path("ran").exists()
    run_command(EXTRACT_COMMAND, "--allow-commands")
    np.testing.assert_array_equal(*read_features("out.h5").values())


def test_failure_inside_shell_pipeline_is_reported():
    write_file("data/wav.scp", "a (echo broken >&2; exit 3) | cat |\n")
    assert "failed with status 3: broken" in run_rejected(EXTRACT_COMMAND, "--allow-commands")


def test_sph2pipe_entries_are_read_without_sph2pipe():
    write_audio("b.wav", synthesise_speech(1))
    write_audio("a call.sph", np.c_[synthesise_speech(0), synthesise_speech(1)], format="NIST")
    write_file("data/wav.scp", "b b.wav\nside /no/such/sph2pipe -f wav -p -c 2 'a call.sph' |\n")
    run_command(EXTRACT_COMMAND)
    np.testing.assert_array_equal(*read_features("out.h5").values())
    write_file("data/wav.scp", "side sph2pipe -f wav -t 0:1 'a call.sph' |\n")
    assert "--allow-commands" in run_rejected(EXTRACT_COMMAND)


def test_audio_directory_defines_ids_and_speakers_and_skips_other_files():
    write_audio("data/Ann Lee/day 1/call.v2.WAV", format="NIST")
    write_audio("data/Ann Lee/no extension", format="FLAC")
    write_audio("data/top_level.wav")
    write_audio("external/b.wav")
    Path("data/bob").symlink_to("../external")
    Path("external/loop").symlink_to("../data")
    for file_name in ("notes.txt", "Ann Lee/._call.wav", ".trash/old.wav", "Thumbs.db"):
        write_file(f"data/{file_name}", "not audio")
    write_file("data/spk2gender", "Ann_Lee F\n")
    run_command(EXTRACT_COMMAND)
    assert [line.split() for line in run_command("info --ids out.h5").stdout.splitlines()] == [
        ["Ann_Lee/day_1/call.v2", "Ann_Lee", "f"],
        ["Ann_Lee/no_extension", "Ann_Lee", "f"],
        ["bob/b", "bob"],
        ["top_level", "top_level"],
    ]


@pytest.mark.parametrize("input_path", ["data/utt2spk", "my audio/c.wav"])
def test_output_cannot_overwrite_list_or_recording(input_path):
    write_data_directory()
    content = Path(input_path).read_bytes()
    assert "would be overwritten" in run_rejected("extract data -o", input_path)
    assert Path(input_path).read_bytes() == content


def test_two_files_with_same_id_are_rejected():
    write_audio("data/a b.wav")
    write_audio("data/a_b.flac")
    assert "would both have the id 'a_b'" in run_rejected(EXTRACT_COMMAND)


def test_two_directories_with_same_speaker_id_are_rejected():
    write_audio("d/Ann Lee/a.wav")
    write_audio("d/Ann_Lee/b.wav")
    assert "would both be the speaker 'Ann_Lee'" in run_rejected("extract d -o f.h5")


@pytest.mark.parametrize("list_name", DEFAULT_LISTS)
def test_inaccessible_list_is_not_treated_as_missing(list_name):
    write_data_directory()
    Path("data", list_name).unlink()
    # Unlike file permissions, a symbolic link loop also blocks the root user.
    Path("data", list_name).symlink_to(list_name)
    assert f"data/{list_name}: Too many levels of symbolic links" in run_rejected(EXTRACT_COMMAND)


def test_missing_directory_or_directory_without_audio_is_rejected():
    assert "data: No such file" in run_rejected(EXTRACT_COMMAND)
    write_file("data/notes.txt", "nothing here")
    assert "neither a wav.scp nor any audio" in run_rejected(EXTRACT_COMMAND)
