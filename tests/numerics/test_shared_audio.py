"""Fingerprints, shared audio and keypad tones."""

import numpy as np
import pytest
import soxr
from harness import generate_sessions

from speakerfuse.numerics.features.dtmf import remove_dtmf_tones
from speakerfuse.numerics.features.fingerprint import compute_fingerprint
from speakerfuse.numerics.features.shared_audio import SLOT_SECONDS, find_shared_audio, remove_slots
from speakerfuse.storage.audio.codecs import transcode_samples

RATE = 8000


def generate_speech(speaker_index, seconds):
    (samples,) = generate_sessions(speaker_index, [seconds])
    return (samples[: seconds * RATE] / samples.std()).astype(np.float32)


def compute_whole_fingerprint(samples, rate=RATE):
    return compute_fingerprint(samples.astype(np.float32), rate, np.array([[0, np.inf]]))


def find_shared(first, second):
    return find_shared_audio([compute_whole_fingerprint(first)], compute_whole_fingerprint(second))


def get_span(slots):
    return min(slots) * SLOT_SECONDS, (max(slots) + 1) * SLOT_SECONDS


def test_shared_interval_is_found_at_its_time_in_each_recording_despite_a_codec():
    announcement = generate_speech(50, 3)
    first = np.r_[announcement, generate_speech(0, 6)]
    second = np.r_[generate_speech(2, 5), np.zeros(37), announcement / 3, generate_speech(4, 2)]
    shared = find_shared(first, transcode_samples(second, RATE, "gsm", RATE, 0))
    assert not shared.is_copy
    assert get_span(shared.enrolment_slots[0]) == pytest.approx((0, 3), abs=0.8)
    assert get_span(shared.test_slots) == pytest.approx((5, 8), abs=0.8)
    remainder = remove_slots(first, RATE, shared.enrolment_slots[0])
    np.testing.assert_array_equal(remainder[-5 * RATE :], first[-5 * RATE :])
    assert len(remainder) == len(first) - len(shared.enrolment_slots[0]) * SLOT_SECONDS * RATE


def test_recordings_of_one_speaker_share_nothing_even_with_the_same_hum():
    first, second = (samples / samples.std() for samples in generate_sessions(0, [12, 12]))
    times = np.arange(11 * RATE) / RATE
    hum = sum(np.sin(2 * np.pi * 100 * harmonic * times) for harmonic in range(1, 30)) / 30
    for noise in (0, hum):
        shared = find_shared(first[: len(times)] + noise, second[: len(times)] + noise)
        assert (shared.enrolment_slots, shared.test_slots) == ([frozenset()], frozenset())


def test_copy_is_recognised_at_another_rate_but_an_excerpt_is_not_a_copy():
    samples = generate_speech(0, 12)
    resampled = compute_whole_fingerprint(soxr.resample(samples, RATE, 22_050), 22_050)
    assert find_shared_audio([resampled], compute_whole_fingerprint(samples)).is_copy
    shared = find_shared(samples, samples[: 6 * RATE])
    assert not shared.is_copy
    assert get_span(shared.enrolment_slots[0]) == pytest.approx((0, 6), abs=0.8)


def test_long_shared_audio_with_brief_different_speech_is_no_copy():
    hold_music = np.tile(generate_speech(50, 12), 10)
    first, second = (np.r_[hold_music, generate_speech(index, 3)] for index in (0, 2))
    assert not find_shared(first, second).is_copy


def test_every_repetition_of_a_loop_is_found_across_blocks():
    loop = generate_speech(50, 4)
    long_recording = np.tile(np.r_[loop, np.zeros(RATE)], 30)
    shared = find_shared(np.r_[generate_speech(0, 5), loop], long_recording)
    assert {round((5 * index + 2) / SLOT_SECONDS) for index in range(30)} <= shared.test_slots


@pytest.mark.parametrize("rate", [8000, 16_000])
def test_keypad_tones_are_removed_and_speech_is_unchanged(rate):
    speech = soxr.resample(generate_speech(0, 4), RATE, rate)
    times = np.arange(rate // 10) / rate
    tone = np.sin(2 * np.pi * 770 * times) + np.sin(2 * np.pi * 1477 * times) / 2
    samples = np.r_[np.tile(np.r_[tone, 0 * tone], 5), speech].astype(np.float32)
    assert remove_dtmf_tones(speech, rate) is speech
    remainder = remove_dtmf_tones(samples, rate)
    np.testing.assert_array_equal(remainder[-len(speech) :], speech)
    assert not remainder[: -len(speech)].any()
