import contextlib
import json
import shutil
from pathlib import Path

import pytest
from harness import (
    ROOT,
    generate_sessions,
    link_files,
    run_command,
    write_audio,
    write_file,
    write_rows,
)
from inputs.uses import SPEAKERS, TEST_SEGMENTS
from onnx_models import METADATA, write_network

SMALL_SETTINGS = """
[augmentation]
speed_steps = 0
copies = 1
[ubm]
components = 8
iterations = 1
[hmm]
classes = 3
iterations = 1
[subspace]
components = 4
rank = 2
iterations = 1
common = 1
[verify]
components = 2
secondary_components = 2
close = 1
far = 1
[identify]
components = 2
secondary_components = 2
"""
SETUP_COMMANDS = """
extract enrol -o enrol.h5
extract test -o test.h5
extract cohort -o cohort.h5
train-ubm cohort.h5 --conf small.toml -o ubm.h5
train-hmm cohort.h5 --conf small.toml -o hmm.h5
train-subspace cohort.h5 --conf small.toml -o subspace.h5
adapt ubm.h5 enrol.h5 --pool models.map -o ubm_models.h5
adapt hmm.h5 enrol.h5 --pool models.map -o hmm_models.h5
adapt subspace.h5 enrol.h5 --pool models.map -o subspace_models.h5
train-opd enrol.h5 --task identify --pool models.map --conf small.toml -o identify_models.h5
train-opd enrol.h5 --task verify --background cohort.h5 --pool models.map --conf small.toml \
-o verify_models.h5
adapt ubm.h5 enrol.h5 -o session_models.h5
adapt ubm.h5 cohort.h5 -o impostors.h5
score ubm_models.h5 test.h5 -o raw.h5
score ubm_models.h5 cohort.h5 -o z.h5
score impostors.h5 test.h5 -o t.h5
score impostors.h5 cohort.h5 --impostors -o zt.h5
convert raw.h5 -o raw.scores
convert z.h5 -o z.scores
convert t.h5 -o t.scores
convert zt.h5 -o zt.scores
convert truth.key -o key.h5
score subspace_models.h5 test.h5 -o subspace.scores
score session_models.h5 test.h5 -o sessions.scores
fuse --reverse subspace.scores -o reversed.scores
calibrate raw.h5 --key truth.key --save calibration.json
fuse raw.h5 subspace.scores --train truth.key --save fusion.json
pack subspace.h5 -o system.h5
embed enrol --model network.onnx -o enrol_embeddings.h5
embed test --model network.onnx -o test_embeddings.h5
embed cohort --model network.onnx -o cohort_embeddings.h5
train-backend cohort_embeddings.h5 --method plda -o backend.h5
convert test_embeddings.h5 -o test.ark --format text
convert test_embeddings.h5 -o test.npy --ids test.ids
enrol --data enrol --system system.h5 --gallery gallery.h5
"""


def write_data_directory(directory, speaker_indices, session_numbers, seconds):
    """Write one segment per speaker and session, and return the segment ids.

    `speaker_indices` maps each speaker id to its index in recordings/. A session is one recording.
    """
    segments = [
        (f"{speaker}{session_number}", speaker, f"{speaker_index}-{session_number}")
        for speaker, speaker_index in speaker_indices.items()
        for session_number in session_numbers
    ]
    tables = {
        "wav.scp": [[recording, f"recordings/{recording}.wav"] for _, _, recording in segments],
        "segments": [[segment, recording, 0, seconds] for segment, _, recording in segments],
        "utt2spk": [[segment, speaker] for segment, speaker, _ in segments],
        "utt2session": [[segment, recording] for segment, _, recording in segments],
        "spk2gender": [[speaker, "m"] for speaker in speaker_indices],
    }
    for file_name, rows in tables.items():
        write_rows(f"{directory}/{file_name}", rows)
    return [segment for segment, _, _ in segments]


def write_text_inputs():
    target_indices = {speaker: index for index, speaker in enumerate(SPEAKERS)}
    impostor_indices = {f"impostor{index}-": index for index in range(8, 12)}
    write_data_directory("enrol", target_indices, (1, 2), 3)
    write_data_directory("test", target_indices, (3, 4), 2)
    write_data_directory("corpus", target_indices, (1, 2, 3), 8)
    cohort_segments = write_data_directory("cohort", impostor_indices, (1, 2, 3), 3)
    write_rows("models.map", ([speaker, f"{speaker}1", f"{speaker}2"] for speaker in SPEAKERS))
    write_rows("tests.map", zip(TEST_SEGMENTS, TEST_SEGMENTS, strict=True))
    key = [
        [speaker, segment, "target" if segment[:-1] == speaker else "nontarget"]
        for speaker in SPEAKERS
        for segment in TEST_SEGMENTS
    ]
    write_rows("truth.key", key)
    write_rows("half.key", key[::2])
    write_rows("pairs.trials", (trial[:2] for trial in key))
    write_rows("speakers.labels", ([segment, segment[:-1]] for segment in TEST_SEGMENTS))
    write_rows("sexes.labels", ([speaker, "m"] for speaker in SPEAKERS))
    write_rows("seconds.labels", ([segment, segment[-1]] for segment in TEST_SEGMENTS))
    channel_labels = [
        [segment, SPEAKERS[4 + int(segment[-1]) % 2]] for segment in TEST_SEGMENTS + cohort_segments
    ]
    write_rows("channels.labels", channel_labels)
    phone_labels = [
        [segment, 1, index / 4, 0.25, phone]
        for segment in TEST_SEGMENTS
        for index, phone in enumerate(SPEAKERS)
    ]
    write_rows("phones.ctm", phone_labels)
    write_rows("labels/phones.ctm", phone_labels)
    write_file("notes.txt", "Report notes.\n")
    write_file("table.txt", "name\tvalue\nx\t1\n")
    write_file("small.toml", SMALL_SETTINGS)
    write_file("king.toml", 'files = ["{speaker}/{session}.wav"]\npublished = {}\n')
    for source, subset_name in (("cohort", "background"), ("enrol", "enrol"), ("test", "test_3")):
        shutil.copytree(source, f"kaldi/{subset_name}")
    write_file("kaldi/maps/1s", Path("models.map").read_bytes())
    write_rows("kaldi/trials/1s_3", key)


def write_inputs(directory):
    with contextlib.chdir(directory):
        for speaker_index in range(12):
            sessions = generate_sessions(speaker_index, [8, 8, 8, 2])
            for session_number, samples in enumerate(sessions, 1):
                write_audio(f"recordings/{speaker_index}-{session_number}.wav", samples)
        shutil.copy("recordings/0-1.wav", "a.wav")
        shutil.copy("recordings/0-2.wav", "b.wav")
        write_text_inputs()
        write_network("network.onnx", metadata=METADATA | {"sample_rate": "8000"})
        for command_line in SETUP_COMMANDS.strip().splitlines():
            run_command(command_line)
        # Relabel the starter's calibration weights as this system's: training is much slower.
        weights = json.loads((ROOT / "conf/calibration/system.json").read_text())
        streams = json.loads(run_command("info --json system.h5").stdout)[0]["settings"]["streams"]
        del streams["1"]["digest"]
        write_file("system.json", json.dumps(weights | {"inputs": [streams]}, indent=1))
        run_command("pack system.h5 --apply system.json -o calibrated.h5")


@pytest.fixture(scope="session")
def inputs(shared_builder):
    """A directory with a small input of every type, all with special ids. Read-only for tests."""
    return shared_builder(write_inputs)


@pytest.fixture(autouse=True)
def linked_inputs(inputs, scratch_directory):
    Path("out").mkdir()
    link_files(inputs.iterdir())
