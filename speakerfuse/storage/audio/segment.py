"""A time interval of a recording, with its speaker labels."""

from dataclasses import dataclass, field

from speakerfuse.arrays import Floats
from speakerfuse.errors import InputError

_END_TOLERANCE_SECONDS = 0.01  # lists usually round their times to two decimals


@dataclass(frozen=True)
class Segment:
    """An interval of a recording, in seconds. `end` is None for the end of the recording."""

    id: str
    recording: str
    start: float = 0.0
    end: float | None = None
    speaker: str = ""
    sex: str = ""
    session: str = ""
    # Set after the audio is decoded. `channel` is 0 unless a channel was selected.
    recording_seconds: float = 0.0
    channel: int = 0
    # For augmented segments: the speed factor, the simulated channel (0 for none) and the original.
    speed: float = 1.0
    augmentation_index: int = 0
    original_id: str = field(default="", compare=False)
    source_line: str = field(default="", compare=False)  # "file, line N" that defined the interval


def slice_samples(samples: Floats, sample_rate: int, start: float, end: float | None) -> Floats:
    """Return `samples` from `start` to `end` seconds. An `end` of None is the end of the audio."""
    duration = len(samples) / sample_rate
    end = duration if end is None else end
    if (last_time := max(start, end)) > duration + _END_TOLERANCE_SECONDS:
        raise InputError(f"extends to {last_time:g} s, past the end of the audio at {duration:g} s")
    return samples[round(start * sample_rate) : round(end * sample_rate)]
