"""A segment with its voice activity labels, from which chunks of speech can be extracted."""

from dataclasses import dataclass, replace

from speakerfuse.arrays import Bools
from speakerfuse.storage.audio.decoding import AudioSource
from speakerfuse.storage.audio.segment import Segment

FRAME_SECONDS = 0.01
_MIN_SPEECH_FRACTION = 0.25


@dataclass(frozen=True, eq=False)
class Utterance:
    segment: Segment
    source: AudioSource
    is_speech: Bools  # (n_frames,) at a shift of FRAME_SECONDS

    @property
    def seconds(self) -> float:
        return (self.segment.end or self.segment.recording_seconds) - self.segment.start

    def compute_speech_seconds(self, start: float = 0, seconds: float | None = None) -> float:
        """Return the speech duration in the `seconds` after `start`, by default to the end."""
        stop_frame = None if seconds is None else round((start + seconds) / FRAME_SECONDS)
        return int(self.is_speech[round(start / FRAME_SECONDS) : stop_frame].sum()) * FRAME_SECONDS

    def extract_chunk(self, start: int, seconds: float) -> Segment | None:
        """Return the segment of `seconds` from `start`, or None if out of range or mostly silence.

        Silence must be detected here: without the surrounding audio, the VAD would classify its
        noise as speech.
        """
        if start + seconds > self.seconds:
            return None
        if start == 0 and seconds == self.seconds:
            return self.segment
        if self.compute_speech_seconds(start, seconds) < _MIN_SPEECH_FRACTION * seconds:
            return None
        chunk_start = self.segment.start + start
        chunk_id = f"{self.segment.id}@{start}+{seconds:.0f}"
        return replace(
            self.segment, id=chunk_id, start=chunk_start, end=round(chunk_start + seconds, 6)
        )
