"""Phone label files in every format, as read by `train-hmm`."""

import random
import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import soundfile
from harness import read_rows, run_command, run_rejected, write_audio, write_file

from speakerfuse.stages.inputs.phone_labels import compute_frame_labels
from speakerfuse.storage.text.phone_labels import read_phone_labels

TRAIN_COMMAND = "train-hmm feats.h5 --iterations 1 -o hmm.h5 --labels"
OGI_HEADER = "MillisecondsPerFrame: 5.0\nEND OF HEADER\n"
# A CTM line whose `recording` value includes the channel column, as in "call A".
CHANNEL_TEMPLATE = "{recording} {start} {duration} {phone}\n"


@pytest.fixture
def phone_spans(exp):
    """Each recording's (start, end, phone) spans in centiseconds.

    The recordings are speech/<speaker>/<n>.wav, with features in feats.h5 and labels in phones.ctm.
    """
    spans = defaultdict(list)
    for recording, _, start, duration, phone in read_rows(exp / "audio/phones.ctm"):
        if recording in ("m000-1", "m000-2", "f001-1"):
            start, duration = round(100 * float(start)), round(100 * float(duration))
            spans[recording.replace("-", "/")].append((start, start + duration, phone))
    for recording in spans:
        audio_path = exp / f"audio/{recording.replace('/', '-')}.wav"
        write_file(f"speech/{recording}.wav", audio_path.read_bytes())
    run_command("extract speech -o feats.h5")
    write_file("phones.ctm", format_ctm(spans))
    return spans


def format_ctm(phone_spans, line_template="{recording} 1 {start} {duration} {phone}\n"):
    return "".join(
        line_template.format(
            recording=recording, start=start / 100, duration=(end - start) / 100, phone=phone
        )
        for recording, spans in phone_spans.items()
        for start, end, phone in spans
    )


def format_timit(spans, sample_rate=16_000):
    return "".join(
        f"{start * sample_rate // 100} {end * sample_rate // 100} {phone}\n"
        for start, end, phone in spans
    )


def format_ogi(spans):
    lines = [f"{2 * start} {2 * end} {phone}{'_0' * (start % 2)}\n" for start, end, phone in spans]
    return OGI_HEADER + "10 90 .br\n" + "".join(lines)


def train_hmm(labels_path, options=""):
    """Return the bytes of the trained model archive."""
    run_command(f"{TRAIN_COMMAND} {labels_path} {options}")
    return Path("hmm.h5").read_bytes()


def test_frame_gets_label_at_its_centre():
    write_file("x.ctm", "r 1 0.1 0.1 b\nr 1 0.2 0.1 b\nr 1 0.5 0.1 a\n")
    (alignment,) = read_phone_labels(Path("x.ctm")).alignments
    labels = compute_frame_labels(alignment, np.array([0.05, 0.11, 0.19, 0.29, 0.4, 0.55, 0.61]))
    assert list(labels.units) == [-1, 1, 1, 1, -1, 0, -1]
    assert list(labels.starts) == [0, 1, 3, 4, 5, 6]


def test_every_label_format_gives_same_model(phone_spans):
    expected_model = train_hmm("phones.ctm")
    for recording, spans in phone_spans.items():
        write_file(f"TIMIT/TRAIN/{recording.upper()}.PHN", format_timit(spans))
        write_file(f"TIMIT/TRAIN/{recording.upper()}.WRD", "0 8000 word\n")
        write_file(f"ogi/{recording}.ptlola", format_ogi(spans).replace("\n", "\r\n"))
        write_file(f"ogi_as_phn/{recording}.phn", format_ogi(spans))
        write_file(f"timit_8khz/{recording}.phn", format_timit(spans, 8000))
    for directory in ("TIMIT", "ogi", "ogi_as_phn"):
        assert train_hmm(directory) == expected_model
    assert "20.00 s, well before the end" in run_rejected(f"{TRAIN_COMMAND} timit_8khz")
    write_file("8khz.toml", "[labels]\nphn_rate = 8000")
    assert train_hmm("timit_8khz", "--conf 8khz.toml") == expected_model
    assert "past the end of the audio at 40.00 s" in run_rejected(
        f"{TRAIN_COMMAND} TIMIT --conf 8khz.toml"
    )


def test_ctm_formatting_does_not_change_model(phone_spans):
    lines = format_ctm(
        phone_spans, "{recording}\tA\t{start}\t{duration}\t{phone}\t0.9\r\n"
    ).splitlines(True)
    random.Random(0).shuffle(lines)
    variants = [
        "\ufeff;; made by an aligner\r\n\r\n" + "".join(lines).rstrip(),
        format_ctm(phone_spans, "{recording};1;{start};{duration};{phone}\n").replace(".", ","),
        format_ctm(phone_spans) + "another 1 0 1 aa\nm000/1 1 3 0 empty\n",
    ]
    expected_model = train_hmm("phones.ctm")
    for text in variants:
        write_file("labels.txt", text)
        assert train_hmm("labels.txt") == expected_model


def test_label_times_may_be_relative_to_recording_or_segment(phone_spans):
    write_file(
        "speech/segments",
        "".join(f"{recording}_late {recording} 10 40\n" for recording in phone_spans),
    )
    run_command("extract speech -o feats.h5")
    segment_phones = {
        f"{recording}_late": [
            (max(start - 1000, 0), end - 1000, phone) for start, end, phone in spans if end > 1000
        ]
        for recording, spans in phone_spans.items()
    }
    write_file("segments.ctm", format_ctm(segment_phones))
    assert train_hmm("segments.ctm") == train_hmm("phones.ctm")
    scaled_spans = [(10 * start, 10 * end, phone) for start, end, phone in phone_spans["m000/1"]]
    write_file("scaled.ctm", format_ctm({"m000/1": scaled_spans}))
    assert "past the end of the audio at 40.00 s" in run_rejected(f"{TRAIN_COMMAND} scaled.ctm")

    write_file(
        "speech/segments", "".join(f"{recording} {recording} 0 20\n" for recording in phone_spans)
    )
    run_command("extract speech -o feats.h5")
    assert "phones, on" in run_command(f"{TRAIN_COMMAND} phones.ctm").stderr


def test_ogi_parallel_directories_are_matched_from_corpus_root(phone_spans):
    for recording, spans in phone_spans.items():
        write_file(f"corpus/labels/{recording}.story-bt.ptlola", format_ogi(spans))
        write_file(
            f"corpus/speech/{recording}.story-bt.wav", Path(f"speech/{recording}.wav").read_bytes()
        )
    run_command("extract corpus -o feats.h5")
    assert train_hmm("corpus") == train_hmm("corpus/labels")
    assert "are missing" not in run_command(f"{TRAIN_COMMAND} corpus").stderr


def test_labels_do_not_match_other_recording_with_similar_id(phone_spans):
    write_file("bob/2.phn", format_timit(phone_spans["m000/2"]))
    assert "labels none of the recordings" in run_rejected(f"{TRAIN_COMMAND} bob")
    shutil.copy("feats.h5", "duplicate.h5")
    assert "feats.h5 and duplicate.h5 both contain 'f001/1'" in run_rejected(
        f"{TRAIN_COMMAND} phones.ctm duplicate.h5"
    )
    write_file("partial.ctm", format_ctm(phone_spans).replace("m000/2", "m000/2.wav"))
    stderr = run_command(f"{TRAIN_COMMAND} partial.ctm").stderr
    assert "are missing 1 of 3 recordings ('m000/2.wav')" in stderr


def test_labels_of_extracted_channel_are_selected(phone_spans):
    recordings = list(phone_spans)[:2]
    spans_a, spans_b = (phone_spans[recording] for recording in recordings)
    samples = [soundfile.read(f"speech/{recording}.wav")[0] for recording in recordings]
    write_audio("calls/call.wav", np.transpose(samples))
    run_command("extract calls --channel 2 -o feats.h5")
    write_file(
        "two_channels.ctm", format_ctm({"call A": spans_a, "call B": spans_b}, CHANNEL_TEMPLATE)
    )
    write_file("kaldi.ctm", format_ctm({"call 1": spans_b}, CHANNEL_TEMPLATE))
    write_file("wrong_channel.ctm", format_ctm({"call A": spans_a}, CHANNEL_TEMPLATE))
    assert train_hmm("two_channels.ctm") == train_hmm("kaldi.ctm")
    assert "but the features are of channel 2" in run_rejected(f"{TRAIN_COMMAND} wrong_channel.ctm")
    assert run_command("decode hmm.h5 feats.h5").stdout.startswith("call 2 ")


def test_recording_id_may_include_channel(phone_spans):
    recording_a, recording_b = list(phone_spans)[:2]
    spans_a, spans_b = phone_spans[recording_a], phone_spans[recording_b]
    write_file(
        "calls/wav.scp", f"call-A speech/{recording_a}.wav\ncall-B speech/{recording_b}.wav\n"
    )
    run_command("extract calls -o feats.h5")
    write_file("plain.ctm", format_ctm({"call-A": spans_a, "call-B": spans_b}))
    write_file("channels.ctm", format_ctm({"call A": spans_a, "call B": spans_b}, CHANNEL_TEMPLATE))
    assert train_hmm("channels.ctm") == train_hmm("plain.ctm")


def test_small_label_overrun_is_cropped_and_large_overrun_is_rejected(phone_spans):
    expected_model = train_hmm("phones.ctm")
    write_file("overrun.ctm", format_ctm(phone_spans) + "m000/2 1 40 0.3 aa\n")
    assert train_hmm("overrun.ctm") == expected_model
    write_file("overrun.ctm", format_ctm(phone_spans) + "m000/2 1 40 9 aa\n")
    assert "labels of 'm000/2' run to 49.00 s, past the end" in run_rejected(
        f"{TRAIN_COMMAND} overrun.ctm"
    )


@pytest.mark.parametrize(
    ("file_name", "text", "expected"),
    [
        ("x.ctm", "", "x.ctm: empty"),
        ("x.ctm", "r 1 0 1 a\nr 1 1 1\n", "x.ctm, line 2: expected `recording channel"),
        ("x.ctm", ";; c\nr 1 0 1s a\n", "line 2: expected `recording channel start duration"),
        ("x.ctm", "r 1 0 nan a\n", "line 1: the duration is nan"),
        ("x.ctm", "r 1 -1 1 a\n", "line 1: the start is -1, but cannot be negative"),
        ("x.ctm", "r 1 0.5 1 b\nr 1 0 1 a\n", "line 1: overlaps the label of line 2"),
        ("x.ctm", "r,1,0,1,a b\n", "line 1: 'a b' has white space"),
        ("x.ctm", "r 1 0 1 a\n", "labels none of the recordings. It names 'r'"),
        ("x.ctm", "m000/1 A 0 1 a\nm000/1 B 0 1 a\n", "labels channels A and B of 'm000/1'"),
        ("x.phn", "0.0 0.5 a\n", "line 1: times in this format are integer sample indexes"),
        ("x.phn", "0 5 a\n9 6 b\n", "line 2: expected `start end phone`, but the end is before"),
        ("x.ptlola", "END OF HEADER\n0 5 a\n", "is missing a line like `MillisecondsPerFrame"),
        ("x.ptlola", OGI_HEADER + "0 5 a\n5 b c\n", "line 4: expected `start end phone`"),
        ("x.ptlola", OGI_HEADER + "0 5 .pau\n", "It names no phone"),
    ],
)
def test_invalid_label_file_error_names_cause(phone_spans, file_name, text, expected):
    write_file(file_name, text)
    assert expected in run_rejected(f"{TRAIN_COMMAND} {file_name}")


def test_label_directory_must_label_each_recording_once(phone_spans):
    assert "contains no file that ends in .ctm" in run_rejected(f"{TRAIN_COMMAND} speech")
    for recording in ("a-b", "a_b"):
        shutil.copy("speech/m000/1.wav", f"speech/{recording}.wav")
    run_command("extract speech -o feats.h5")
    write_file("a/b.phn", format_timit(phone_spans["m000/1"]))
    assert "could be any of 'a-b', 'a_b'" in run_rejected(f"{TRAIN_COMMAND} a")
    write_file("speech/m000/1.phn", format_timit(phone_spans["m000/1"]))
    shutil.copy("phones.ctm", "speech")
    assert "both label 'm000/1'" in run_rejected(f"{TRAIN_COMMAND} speech")
