"""Import and export of embeddings."""

import io
import json
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest
from harness import read_datasets, run_command, run_rejected, write_file

IDS = ["a", "é/1", "007"]
VECTORS = np.array([[1.5, -2], [1e-5, 3], [np.pi, 1e8]], np.float32)
# What Kaldi's copy-vector writes for the vector `a`, in binary and in text.
KALDI_BINARY = b"a \0BFV \x04\x02\0\0\0\0\0\xc0?\0\0\0\xc0"
KALDI_TEXT = b"a  [ 1.5 -2 ]\n"


@pytest.fixture(autouse=True)
def archive(scratch_directory):
    np.savez("source.npz", ids=IDS, vectors=VECTORS)
    run_command("convert source.npz -o source.h5")


def import_vectors(arguments, stdin=None):
    run_command(f"convert {arguments} -o imported.h5", stdin=stdin)
    datasets = read_datasets("imported.h5")
    return dict(zip(map(bytes.decode, datasets["ids"]), datasets["vectors"].tolist(), strict=True))


def serialise_arrays(save, *arrays, **named_arrays):
    save(buffer := io.BytesIO(), *arrays, **named_arrays)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("path", "export_options"),
    [
        ("x.ark", ""),
        ("x.ark", "--format text"),
        ("x.txt", ""),
        ("x.scp", ""),
        ("x.scp", "--format text"),
        ("x.npz", ""),
        ("x.npy --ids x.ids", ""),
    ],
)
def test_round_trip_is_exact(path, export_options):
    run_command(f"convert source.h5 -o {path} {export_options}")
    assert list(import_vectors(path).items()) == list(zip(IDS, VECTORS.tolist(), strict=True))


def test_written_ark_has_the_bytes_of_kaldi():
    run_command("convert source.h5 -o x.ark")
    assert Path("x.ark").read_bytes().startswith(KALDI_BINARY)
    assert run_command("convert source.h5").stdout_bytes.startswith(KALDI_TEXT)


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("x.ark", KALDI_BINARY),
        ("vectors", KALDI_BINARY),
        ("x.ark", b"a \0BDV \x04" + struct.pack("<i2d", 2, 1.5, -2)),
        ("x.ark", b"a \0BFM \x04\x01\0\0\0" + KALDI_BINARY[7:]),
        ("x.txt", KALDI_TEXT),
        ("x.ark", b"\xef\xbb\xbfa\t[1.5\t-2e0]\r\n\r\n"),
        ("x.ark", b"a  [\n  1.5 -2 ]"),
        ("x.npz", serialise_arrays(np.savez_compressed, a=[[1.5, -2]])),
        ("x.npz", serialise_arrays(np.savez, keys=[b"a"], embeddings=np.float16([[[1.5, -2]]]))),
    ],
)
def test_layouts_of_other_toolkits_are_read(path, content):
    write_file(path, content)
    assert import_vectors(path) == {"a": [1.5, -2]}
    (summary,) = json.loads(run_command("info --json", path).stdout)
    assert (summary["kind"], summary["segments"], summary["dimension"]) == ("embeddings", 1, 2)


def test_ark_is_read_from_standard_input():
    assert import_vectors("- --kind embeddings", KALDI_BINARY) == {"a": [1.5, -2]}


def test_scp_selects_and_orders_entries_of_several_files():
    write_file("1.ark", KALDI_BINARY + b"b  [ 3 4 ]\n")
    write_file("my vector", b"[ 5 6 ]\n")
    write_file("x.scp", f"z 1.ark:{len(KALDI_BINARY) + 2}\ny my vector\nx 1.ark:2\n")
    expected = [("z", [3, 4]), ("y", [5, 6]), ("x", [1.5, -2])]
    assert list(import_vectors("x.scp").items()) == expected


def test_utt2spk_labels_the_speakers():
    write_file("utt2spk", "007 bond\na ann\né/1 ann\nunused bob\n")
    run_command("convert source.npz --utt2spk utt2spk -o x.h5")
    lines = run_command("info --ids x.h5").stdout.splitlines()
    assert [line.split("\t")[1] for line in lines] == ["ann", "ann", "bond"]
    write_file("utt2spk", "a ann\n")
    assert "no speaker for 2 ids" in run_rejected("convert source.npz --utt2spk utt2spk -o y.h5")


class FileCreator:
    def __reduce__(self):
        return open, ("executed", "w")


@pytest.mark.parametrize(
    ("path", "content", "expected_message"),
    [
        ("x.ark", b"", "contains no vectors"),
        ("x.ark", b"a [ 1 nan ]\n", "1 vector with NaN or infinity ('a')"),
        ("x.ark", b"a [ 1 1e300 ]\n", "NaN or infinity"),
        ("x.ark", b"a [ 1 2 ]\nb [ 0 0 ]\n", "only zeros"),
        ("x.ark", b"a [ ]\n", "'a' has an empty vector"),
        ("x.ark", b"a [ 1 2 ]\nb [ 1 2 3 ]\n", "'b' has dimension 3, but 'a' has 2"),
        ("x.ark", b"a [ 1 2 ]\na [ 1 2 ]\n", "repeats 1 id ('a')"),
        ("x.ark", b"a [ 1,5 2 ]\n", "only numbers and spaces"),
        ("x.ark", b"a [\n 1 2\n 3 4 ]\n", "matrix of several rows"),
        ("x.ark", b"a \0BFM \x04\x02\0\0\0" + KALDI_BINARY[7:] * 2, "matrix of several rows"),
        ("x.ark", b"a \0BFV \x04\xff\xff\xff\x7f", "truncated"),
        ("x.scp", b"a touch executed |\n", "shell command, which is not run"),
        ("x.scp", b"a missing.ark:2\n", "line 1: there is no file 'missing.ark'"),
        ("x.scp", b"a source.npz:3\n", "source.npz, byte 3"),
        ("x.npz", serialise_arrays(np.savez, ids=[FileCreator()], x=VECTORS), "pickled"),
        ("x.npz", pickle.dumps(FileCreator()), "not a .npz file"),
        ("x.npz", serialise_arrays(np.savez, ids=IDS, x=VECTORS)[:-30], "truncated"),
        ("x.npz", serialise_arrays(np.savez, ids=IDS[:2], x=VECTORS), "ids (2,), x (3, 2)"),
        ("x.npz", serialise_arrays(np.savez, VECTORS), "'arr_0' is float32 of shape (3, 2)"),
        ("x.npz", serialise_arrays(np.savez, ids=["a b"], x=VECTORS[:1]), "white space"),
        ("x.npz", serialise_arrays(np.savez_compressed, a=np.ones(10**6)), "100 times its size"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_is_reported_and_runs_no_code(path, content, expected_message):
    write_file(path, content)
    for command_line in (f"convert {path} -o x.h5", f"validate {path}", f"score {path} {path}"):
        message = run_rejected(command_line)  # which fails if `executed` is created
        assert path in message
        assert expected_message in message


@pytest.mark.parametrize("entry", [KALDI_BINARY, KALDI_TEXT.strip()])
def test_ark_cut_within_an_entry_is_reported(entry):
    for length in range(1, len(entry)):
        write_file("x.ark", b"z [ 1 2 ]\n" + entry[:length])
        assert "truncated" in run_rejected("convert x.ark -o x.h5")


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (serialise_arrays(np.save, [FileCreator()]), "pickled"),
        (serialise_arrays(np.save, VECTORS)[:-1], "truncated"),
        (serialise_arrays(np.save, VECTORS[:2]), "has 2 rows, but x.ids has 3 ids"),
        (serialise_arrays(np.save, VECTORS[:, 0]), "shape (3,)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_npy_is_reported(content, expected_message):
    write_file("x.npy", content)
    write_file("x.ids", "\n".join(IDS))
    assert expected_message in run_rejected("convert x.npy --ids x.ids -o x.h5")


@pytest.mark.parametrize(
    "arguments", ["source.h5 -o x.scp", "x.ark -o x.scp", "index.scp -o x.ark"]
)
def test_ark_that_the_command_line_does_not_name_is_kept(arguments):
    write_file("x.ark", KALDI_BINARY)
    write_file("index.scp", "a x.ark:2\n")
    assert "would be overwritten" in run_rejected(f"convert {arguments}")
    assert Path("x.ark").read_bytes() == KALDI_BINARY


@pytest.mark.parametrize(
    "options",
    ["-o x.npy", "-o x.csv", "-o x.ark --ids x.ids", "-o x.npz --format text", "--extractor a"],
)
def test_inapplicable_option_is_a_usage_error(options):
    run_rejected(f"convert source.npz {options}", status=2)
