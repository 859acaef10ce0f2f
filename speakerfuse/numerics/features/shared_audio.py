"""The intervals that the two sides of a trial share, such as announcements or hold music."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.numerics.features.fingerprint import SHIFT_SECONDS, Fingerprint, find_shared_peaks

# Intervals lie on a grid, so that many trials of a recording can reuse one embedding.
SLOT_SECONDS = 0.25
_MARGIN_SLOTS = 1
_MAX_GAP_SLOTS = 2
_MIN_COPY_FRACTION = 0.97
_MAX_UNSHARED_COPY_PEAKS = 30  # under a second of speech

type Slots = frozenset[int]


@dataclass(frozen=True)
class SharedAudio:
    enrolment_slots: list[Slots]  # of each of its recordings
    test_slots: Slots
    is_copy: bool  # the test and one enrolment recording have the same audio throughout


def find_shared_audio(enrolment: Sequence[Fingerprint], test: Fingerprint) -> SharedAudio:
    """Return the slots to leave out of a trial. There are none for a copy: nothing would remain."""
    enrolment_slots, test_slots = [], frozenset[int]()
    for recording in enrolment:
        pairs = (recording, test), (test, recording)
        slots = [_find_shared_slots(*pair) for pair in pairs]
        if all(map(_is_covered, (recording, test), slots, strict=True)):
            return SharedAudio([frozenset()] * len(enrolment), frozenset(), is_copy=True)
        enrolment_slots.append(slots[0])
        test_slots |= slots[1]
    return SharedAudio(enrolment_slots, test_slots, is_copy=False)


def is_contained(query: Fingerprint, reference: Fingerprint) -> bool:
    """Return whether `query` is a copy or an excerpt of `reference`."""
    return _is_covered(query, _find_shared_slots(query, reference))


def remove_slots(samples: Floats, sample_rate: int, slots: Slots) -> Floats:
    if not slots:
        return samples
    bounds = np.arange(0, len(samples), SLOT_SECONDS * sample_rate).round().astype(int)
    is_kept = ~np.isin(range(len(bounds)), list(slots))
    return samples[np.repeat(is_kept, np.diff(bounds, append=len(samples)))]


def _find_shared_slots(query: Fingerprint, reference: Fingerprint) -> Slots:
    if not (is_shared := find_shared_peaks(query, reference)).any():
        return frozenset()
    slots = np.unique(_get_peak_slots(query)[is_shared])
    gap_rows = np.flatnonzero(np.diff(slots) > 2 * _MARGIN_SLOTS + _MAX_GAP_SLOTS + 1)
    return frozenset(
        slot
        for run in np.split(slots, gap_rows + 1)
        for slot in range(max(run[0] - _MARGIN_SLOTS, 0), run[-1] + _MARGIN_SLOTS + 1)
    )


def _is_covered(fingerprint: Fingerprint, slots: Slots) -> bool:
    if not slots:
        return False
    is_shared = np.isin(_get_peak_slots(fingerprint), list(slots))
    return bool(
        is_shared.mean() >= _MIN_COPY_FRACTION and (~is_shared).sum() <= _MAX_UNSHARED_COPY_PEAKS
    )


def _get_peak_slots(fingerprint: Fingerprint) -> Ints:
    slots: Ints = (fingerprint.frames * (SHIFT_SECONDS / SLOT_SECONDS)).astype(np.int64)
    return slots
