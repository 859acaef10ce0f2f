import pytest
from harness import generate_sessions, link_files, run_command, write_audio


def write_speakers(directory):
    for index in range(36):
        write_audio(directory / f"impostors/{index}.wav", generate_sessions(100 + index, [8])[0])
    for index in range(6):
        for session, samples in zip("abc", generate_sessions(index, [15] * 3), strict=True):
            write_audio(directory / f"speakers/{index}/{session}.wav", samples)
    for index in range(12):
        for session, samples in zip("ab", generate_sessions(200 + index, [16] * 2), strict=True):
            write_audio(directory / f"labelled/{index}/{session}.wav", samples)
    data_options = "--cohort", directory / "impostors", "--train", directory / "labelled"
    run_command("pack", *data_options, "-o", directory / "system.h5")


@pytest.fixture(scope="session")
def speaker_data(shared_builder):
    """A directory with three disjoint sets of synthetic speakers, and system.h5.

    system.h5 is the starter system with impostors/ as its cohort, calibrated on labelled/.
    """
    return shared_builder(write_speakers)


@pytest.fixture(autouse=True)
def linked_speaker_data(speaker_data, scratch_directory):
    link_files(speaker_data.iterdir())
