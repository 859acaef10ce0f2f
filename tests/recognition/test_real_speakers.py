"""Regression tests on real speech. The starter system's training data includes these speakers."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import soundfile
from harness import read_rows, run_rejected, write_audio

from speakerfuse.recognition import Recogniser, Samples


@pytest.fixture
def paths_by_speaker(real_sessions):
    paths = {}
    for session in real_sessions:
        paths.setdefault(session.speaker, []).append(session.path)
    return paths


@pytest.fixture
def first_session_paths(paths_by_speaker):
    return [paths[0] for paths in paths_by_speaker.values()]


def read_clip(path, start_seconds, duration_seconds):
    return soundfile.read(path, duration_seconds * 8000, start_seconds * 8000)[0]


def write_cohort(directory, paths, start_times=(0,)):
    """Write an 8 s clip of each of `paths` at each of `start_times`, and return `directory`."""
    for path in paths:
        for start_time in start_times:
            write_audio(f"{directory}/{path.stem}-{start_time}.wav", read_clip(path, start_time, 8))
    return directory


@pytest.mark.long
def test_decisions_meet_min_accuracy_and_short_speech_lowers_target_llrs(paths_by_speaker):
    cohort_paths = [paths[0] for paths in paths_by_speaker.values() if len(paths) == 1]
    recogniser = Recogniser(cohort=write_cohort("cohort", cohort_paths))
    target_pairs = [paths[:2] for paths in paths_by_speaker.values() if len(paths) > 1][:9]

    def compare_clips(*paths, seconds=10):
        return recogniser.compare(*(Samples(read_clip(path, 0, seconds), 8000) for path in paths))

    target_results = [compare_clips(*pair) for pair in target_pairs]
    impostor_results = [
        compare_clips(enrolment_path, test_path)
        for (enrolment_path, _), (_, test_path) in combinations(target_pairs, 2)
    ]
    # The channel check withholds about half of the matches in clean speech.
    n_accepted = sum(result.decision == "same" for result in target_results)
    n_withheld = sum("channel check" in (result.reason or "") for result in target_results)
    assert n_accepted >= 2
    assert n_accepted + n_withheld >= 8
    assert sum(result.decision == "different" for result in target_results) <= 1
    assert sum(result.decision == "different" for result in impostor_results) >= 30
    short_clip_llrs = [compare_clips(*pair, seconds=4).llr for pair in target_pairs]
    assert sum(short_clip_llrs) < 0.8 * sum(result.llr for result in target_results)


def test_impostor_trials_with_same_noise_type_are_inconclusive(first_session_paths):
    recogniser = Recogniser(cohort=write_cohort("cohort", first_session_paths[:30]))
    rng = np.random.default_rng(0)
    clips = [read_clip(path, 0, 10) for path in first_session_paths[30:35]]
    noisy_clips = [Samples(clip + rng.normal(0, clip.std() / 5, len(clip)), 8000) for clip in clips]
    results = [recogniser.compare(*pair) for pair in combinations(noisy_clips, 2)]
    assert {(result.decision, result.llr) for result in results} == {("inconclusive", 0)}


def test_enrolling_different_speaker_under_same_name_logs_warning(paths_by_speaker, caplog):
    recogniser = Recogniser()
    recogniser.enrol("gallery.h5", "ann", *paths_by_speaker["1272"][:2])
    assert not caplog.text
    recogniser.enrol("gallery.h5", "ann", paths_by_speaker["1988"][0])
    assert "1 recording for 'ann' may be of another speaker" in caplog.text


def test_impostors_in_a_codec_that_the_cohort_lacks_are_not_accepted(first_session_paths):
    write_cohort("cohort", first_session_paths[:30])
    for index, path in enumerate(first_session_paths[30:42]):
        write_audio(f"calls/{index}.wav", read_clip(path, 0, 10), subtype="GSM610")
    trials = combinations(map(str, range(12)), 2)
    results = Recogniser(cohort="cohort").compare_trials("calls", trials).values()
    assert not any(result.decision == "same" for result in results)
    assert sum("channel check" in (result.reason or "") for result in results) >= 15


@pytest.mark.parametrize("n_speakers", [1, 3, 7])
def test_cohort_with_too_few_speakers_is_rejected(first_session_paths, n_speakers):
    write_cohort("cohort", first_session_paths[:n_speakers], range(0, 84, 4 * n_speakers))
    assert "of few speakers" in run_rejected("pack --cohort cohort -o out.h5")


def test_male_trials_with_female_cohort_are_inconclusive(paths_by_speaker, real_data_directory):
    sexes = dict(read_rows(real_data_directory / "voices/spk2gender"))
    female_paths, male_paths = (
        [paths[0] for speaker, paths in paths_by_speaker.items() if sexes[speaker] == sex]
        for sex in "fm"
    )
    recogniser = Recogniser(cohort=Path(write_cohort("cohort", female_paths)))
    clips = [Samples(read_clip(path, 0, 10), 8000) for path in male_paths[:12]]
    decisions = [recogniser.compare(*clips[i : i + 2]).decision for i in range(0, 12, 2)]
    assert decisions.count("inconclusive") >= 5
