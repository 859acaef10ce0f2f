"""Hand-edited, Windows and spreadsheet text: parsed correctly, or rejected with the cause."""

import io
from pathlib import Path

import pytest
from harness import write_file

from speakerfuse.errors import InputError
from speakerfuse.storage.audio.data_directory import read_data_directory, write_data_directory
from speakerfuse.storage.text import tables
from speakerfuse.storage.text.calibration import read_calibration
from speakerfuse.storage.text.maps import read_durations, read_labels, read_map, read_sexes
from speakerfuse.storage.text.phone_labels import read_phone_labels
from speakerfuse.storage.text.settings_file import read_settings
from speakerfuse.storage.trial_lists import read_key, read_scores, read_trials


def parse_content(reader, content):
    write_file("list", content)
    return reader(Path("list"))


def get_error_message(reader, content):
    with pytest.raises(InputError) as error_info:
        parse_content(reader, content)
    return str(error_info.value)


@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
def test_line_ending_may_span_two_blocks(monkeypatch, line_ending):
    expected_text = "é b 1\n\nab c 2\na d 3\n" * 5
    for block_size in range(1, 12):
        monkeypatch.setattr(tables, "_BLOCK_CHARACTERS", block_size)
        chunks = list(
            tables.decode_chunks(
                b"", io.BytesIO(expected_text.replace("\n", line_ending).encode()), ""
            )
        )
        assert "".join(chunks) == expected_text
        assert all(chunk.endswith("\n") and len(chunk) < 25 for chunk in chunks)


def test_oversized_line_is_rejected_before_end_of_stream():
    stream = io.BytesIO(b"a b\n" + b"a " * tables.MAX_LINE_BYTES)
    with pytest.raises(InputError, match="line 2: is longer than the limit of 16,000,000"):
        list(tables.decode_chunks(b"", stream, "list"))
    assert stream.read(1)


@pytest.mark.parametrize(
    "reader", [read_scores, read_map, read_phone_labels, read_settings, read_calibration]
)
def test_every_reader_rejects_oversized_line(reader):
    assert "than the limit" in get_error_message(reader, b"a" * (tables.MAX_LINE_BYTES + 1))


def test_empty_label_files_in_directory_are_skipped():
    write_file("labels/a.phn", "")
    write_file("labels/b.ctm", ";; nothing aligned\r\n")
    write_file("labels/c.ptlola", "MillisecondsPerFrame: 1\nEND OF HEADER\n")
    write_file("labels/d.phn", "0 160 aa\n")
    assert [alignment.name for alignment in read_phone_labels(Path("labels")).alignments] == ["d"]


def read_trial_pairs(path):
    trial_list = read_trials(path)
    return list(trial_list.format_pairs(range(len(trial_list))))


def read_scores_by_pair(path):
    return dict(zip(read_trial_pairs(path), read_scores(path).values, strict=True))


def read_durations_by_id(path):
    return read_durations(path).by_id


def read_phone_spans(path):
    return [
        (alignment.name, *alignment.starts, *alignment.ends)
        for alignment in read_phone_labels(path).alignments
    ]


def read_audio_locations(path):
    write_file("data/wav.scp", path.read_bytes())
    return [recording.source.location for recording in read_data_directory(Path("data"))]


def read_segment_spans(path):
    write_file("data/wav.scp", "r a.wav")
    write_file("data/segments", path.read_bytes())
    return [
        (segment.id, segment.start, segment.end)
        for segment in read_data_directory(Path("data"))[0].segments
    ]


@pytest.mark.parametrize(
    ("reader", "content", "expected"),
    [
        (read_map, "Speaker ID,Segments\nann,a,b\n", {"ann": ["a", "b"]}),
        (read_map, "speaker1 utt1 utt2\n", {"speaker1": ["utt1", "utt2"]}),
        (read_labels, "utt_id handset\na x\n", {"a": "x"}),
        (read_labels, "test test\n", {"test": "test"}),
        (read_labels, "a\u200cb x\n", {"a\u200cb": "x"}),
        (read_sexes, "sep=;\r\nspeaker;gender\r\nann;F\r\n", {"ann": "f"}),
        (
            read_durations_by_id,
            "id seconds\na 2,5\nb 1.5E+02\nc 0,125\n",
            {"a": 2.5, "b": 150, "c": 0.125},
        ),
        (read_durations_by_id, "a;1,234\n", {"a": 1.234}),
        (read_audio_locations, "recording,path\nr,a b.wav\n", ["a b.wav"]),
        (read_segment_spans, "segment;recording;start;end\ns;r;0,5;2,25\n", [("s", 0.5, 2.25)]),
        (read_phone_spans, "file,channel,start,duration,phone\nr,1,1,2,#\n", [("r", 1, 3)]),
        (read_scores_by_pair, '"model" "segment" "score"\n"a" "b" 1.5\n', {"a b": 1.5}),
        (read_scores_by_pair, "\tmodel\tsegment\tscore\n0\ta\tb\t1.5\n", {"a b": 1.5}),
        (read_scores_by_pair, ",model,segment,score\n0,a,b,1.5\n", {"a b": 1.5}),
        (read_scores_by_pair, "Model ID\tTest ID\tScore\na\tb\t1.5\n", {"a b": 1.5}),
        (read_scores_by_pair, "file,speaker,score\nb,a,1.5\n", {"a b": 1.5}),
        (read_scores_by_pair, "speaker,model,segment,score\nx,a,b,1.5\n", {"a b": 1.5}),
        (read_trial_pairs, "speaker utterance\na b\n", ["a b"]),
        (read_trial_pairs, "speaker file target\n", ["speaker file"]),
        (read_trial_pairs, "\tmodel\tsegment\n0\ta\tb\n", ["a b"]),
    ],
)
def test_formatting_variants_are_parsed(reader, content, expected):
    assert parse_content(reader, content) == expected


@pytest.mark.parametrize(
    ("reader", "content", "expected"),
    [
        (read_map, "speaker,segment1,segment2\nann,a,b\n", "line 1: looks like a header"),
        (read_map, "ann a b # from May\n", "cannot have comments"),
        (read_map, "speaker segments\n", "a header, but no entries"),
        (read_labels, "a x\n\ufeffb y\n", "line 2: '\\ufeffb' has an invisible character"),
        (read_labels, "a x\r\n\x1a", "Ctrl-Z"),
        (read_labels, "speaker,id\nann,a\n", "looks like a header"),
        (read_labels, "Handsets\na x\n", "If it is a title"),
        (read_labels, b"PK\x03\x04\x14\0\0\0", "a workbook"),
        (read_sexes, "sex,speaker\nf,ann\n", "but not `speaker m|f`"),
        (read_durations_by_id, "a 1,234\n", "no thousands separators"),
        (read_durations_by_id, "a " + "9" * 400, "expected seconds above 0"),
        (read_audio_locations, "r C:\\audio\\a.wav\n", "with / and not \\"),
        (read_audio_locations, 'r "my audio/a.wav"\n', "without quotation marks"),
        (read_segment_spans, "segment recording start duration\ns r 1 2\n", "looks like a header"),
        (read_segment_spans, "s r 0 \u22121\n", "U+2212 (minus sign)"),
        (read_phone_spans, "file channel start end phone\nr 1 1 2 a\n", "looks like a header"),
        (read_phone_spans, "r 1 0 1 a\n\ufeffs 1 0 1 a\n", "byte-order mark"),
        (read_scores_by_pair, "a b\u200b 1\n", "U+200B (zero width space)"),
        (read_scores, "a;b;0,5\na;c;1.234\n", "line 2: either the comma or the point"),
        (read_scores, "a b \u22121.5\n", "U+2212 (minus sign)"),
        (read_key, "# made in May\na b target\n", "cannot have comments"),
        (read_key, 'a,b,1\n"a",' + "b" * 200_000 + ",1\n", "line 2: field larger"),
        (read_trial_pairs, "# males\na b\n", "cannot have comments"),
        (read_trial_pairs, "0,a,b\n1,a,c\n2,a,d\n", "row numbers"),
        (read_trial_pairs, "a\tb\nAnn Lee\tb\n", "line 2: expected `model segment"),
        (
            read_trial_pairs,
            "model segment\na b\nmodel segment\na c\n",
            "line 3: repeats the header",
        ),
        (read_settings, "[scoring]\nmeasure = \u201cllr\u201d\n", "left double quotation mark"),
        (read_settings, "[ubm]\ncomponents =\xa08\n", "no-break space"),
        (read_calibration, "{\u201ckind\u201d: 1}", "left double quotation mark"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else None,
)
def test_invalid_text_error_names_cause(reader, content, expected):
    assert expected in get_error_message(reader, content)


def test_id_derived_from_file_name_round_trips_through_lists():
    write_file("audio/\u200ecall 1.wav", "")
    (recording,) = read_data_directory(Path("audio"))
    write_data_directory(Path(), {"_call_1": recording.source}, recording.segments)
    assert read_data_directory(Path())[0].segments == recording.segments
