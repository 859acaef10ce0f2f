"""An in-process cache of decoded audio.

A recipe reads each recording for several data sets and front ends, and decoding Opus or MP3 takes
much longer than feature extraction.
"""

from speakerfuse.arrays import Floats
from speakerfuse.storage.audio.decoding import AudioSource, read_audio
from speakerfuse.storage.filesystem.paths import get_file_version

_MAX_CACHE_BYTES = 400 << 20
_MAX_HEADER_BYTES = 4096


class AudioCache:
    """A size-limited cache without eviction: reads are cyclic, so LRU would always miss."""

    def __init__(self) -> None:
        self.is_enabled = False
        self._entries: dict[object, Floats] = {}
        self._n_bytes = 0

    def read_samples(
        self, source: AudioSource, sample_rate: int, min_sample_rate: int | None = None
    ) -> Floats:
        """Return the (n_samples,) samples of `source`. The caller must not modify them."""
        if not self.is_enabled or source.is_command:
            return read_audio(source, sample_rate, min_sample_rate)
        version = get_file_version(source.location)
        if (cache_key := (source, sample_rate, min_sample_rate, *version)) in self._entries:
            return self._entries[cache_key]
        samples = read_audio(source, sample_rate, min_sample_rate)
        # Pipes have no version, and 16-bit PCM at `sample_rate` is fast to read again.
        should_skip = not version or 0 <= version[0] - 2 * len(samples) <= _MAX_HEADER_BYTES
        if not should_skip and self._n_bytes + samples.nbytes <= _MAX_CACHE_BYTES:
            self._entries[cache_key], self._n_bytes = samples, self._n_bytes + samples.nbytes
        return samples


AUDIO_CACHE = AudioCache()
