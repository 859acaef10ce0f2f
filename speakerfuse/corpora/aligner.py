"""Phone labels for English speech with a transcript, from pocketsphinx's forced alignment."""

from importlib.util import find_spec

import numpy as np

from speakerfuse.arrays import Floats
from speakerfuse.errors import InputError

_SHIFT_SECONDS = 0.01
_WINDOW_SECONDS = 0.025625


def require_aligner() -> None:
    """Raise InputError if the optional dependency pocketsphinx is not installed."""
    if not find_spec("pocketsphinx"):
        raise InputError(
            "phone labels need the extra `align`: run `pip install pocketsphinx`. A recipe "
            "does not need it with `--labels none` or `--systems gmm`."
        )


class ForcedAligner:
    def __init__(self) -> None:
        import pocketsphinx

        self._decoder = pocketsphinx.Decoder(lm=None, bestpath=False, loglevel="FATAL")

    def align_phones(self, samples: Floats, transcript: str) -> list[tuple[float, float, str]]:
        """Return (start, end, phone) tuples, with times in seconds, for `samples` at 16 kHz.

        The list is empty if `transcript` has an out-of-vocabulary word or cannot be aligned.
        """
        decoder, transcript_tokens = self._decoder, transcript.lower().split()
        if not (transcript_tokens and all(map(decoder.lookup_word, transcript_tokens))):
            return []
        pcm_bytes = np.clip(np.rint(samples * 32768), -32768, 32767).astype(np.int16).tobytes()
        try:
            decoder.set_align_text(" ".join(transcript_tokens))
            self._decode_audio(pcm_bytes)
            if decoder.hyp() is None:
                return []
            decoder.set_alignment()  # the first decoding pass aligns only the words
            self._decode_audio(pcm_bytes)
        except RuntimeError:
            return []
        return [
            (
                _compute_boundary_time(phone.start),
                _compute_boundary_time(phone.start + phone.duration),
                phone.name,
            )
            for phone in decoder.get_alignment().phones()
        ]

    def _decode_audio(self, pcm_bytes: bytes) -> None:
        self._decoder.start_utt()
        self._decoder.process_raw(pcm_bytes, full_utt=True)
        self._decoder.end_utt()


def _compute_boundary_time(frame_index: int) -> float:
    """Return the time, in seconds, midway between the centres of a frame and its predecessor."""
    return frame_index * _SHIFT_SECONDS + (_WINDOW_SECONDS - _SHIFT_SECONDS) / 2
