from pathlib import Path

from harness import read_rows

from speakerfuse.corpora.identification import write_identification_experiment
from speakerfuse.corpora.protocol import Session


def make_sessions(speaker, sex, **seconds_by_session):
    return [
        Session(speaker, session_name, sex, Path("x.wav"), seconds)
        for session_name, seconds in seconds_by_session.items()
    ]


def test_identification_set_uses_first_19_speakers_with_three_long_recordings():
    sessions = make_sessions("short", "m", a=60, b=60, c=59)
    sessions += make_sessions("female", "f", d=60, a=9, c=90, b=60, e=61)
    for speaker_index in range(25):
        sessions += make_sessions(str(speaker_index), "m", a=60, b=60, c=60)
    write_identification_experiment(Path(), sessions, 60)
    assert [row[0] for row in read_rows("maps/identify_m")] == list(map(str, range(19)))
    assert len(read_rows("trials/identify_m")) == 19 * 19 * 15
    assert read_rows("maps/identify_f") == [["female", "female-b-enrol"]]
    secondary_segments = read_rows("data/identify_secondary/segments")
    assert ["female-c-enrol", "female-c", "0", "60"] in secondary_segments
    test_segments = [
        row[1:] for row in read_rows("data/identify_test/segments") if row[0].startswith("female")
    ]
    assert test_segments == [
        [recording, str(start), str(start + 4)]
        for recording in ("female-d", "female-e")
        for start in range(0, 60, 4)
    ]
