"""A neural network on log-mel filterbank features, as an embedding extractor."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from speakerfuse.arrays import Bools, Floats
from speakerfuse.errors import InputError, format_count
from speakerfuse.numerics.embeddings.vectors import Embeddings, normalise_length
from speakerfuse.numerics.features.cepstra import MIN_SPEECH_FRAMES, compute_reference_energy
from speakerfuse.numerics.features.fbank import FbankExtractor
from speakerfuse.numerics.features.vad import sum_windows
from speakerfuse.settings import Network

_TARGET_RMS = 0.18  # of the loudest frames, as in speech at the usual -26 dB of full scale
_BLOCK_FRAMES = 4096
_MIN_RELATIVE_POWER = 1e-9  # relative to the DC offset
_MAX_EDGE_FRAMES = 4
_UPPER_BAND_HZ = 4500
_EMPTY_BAND_FRACTION = 1e-4
_PAUSE_MARGIN_FRAMES = 51
_SHIFT_SECONDS = 0.01


@dataclass(frozen=True)
class NetworkExtractor:
    """Averages a network's outputs over windows of the speech, which also bounds its memory."""

    compute_output: Callable[[Floats], Floats]  # (n_frames, n_filters) to (embedding_dim,)
    fbank_extractor: FbankExtractor
    full_scale: float  # the sample value that the network expects for full scale
    settings: Network
    embedding_dim: int
    digest: str
    description: dict[str, object]

    @property
    def sample_rate(self) -> int:
        return self.fbank_extractor.settings.sample_rate

    @property
    def min_sample_rate(self) -> int:
        return min(self.sample_rate, 8000)

    def extract_embedding(self, speech: Floats) -> Embeddings:
        # The features' floor is absolute, so the level would otherwise change the embedding.
        target_rms = self.full_scale * _TARGET_RMS
        gain = target_rms / _measure_level(speech, self.fbank_extractor.settings.frame_samples)
        frames = self.fbank_extractor.compute_fbank(speech, gain)
        is_speech, is_narrowband = self._analyse_frames(frames)
        if (n_speech_frames := int(is_speech.sum())) < MIN_SPEECH_FRAMES:
            raise InputError(
                f"too little speech: {format_count(n_speech_frames, 'frame')}, "
                f"and at least {MIN_SPEECH_FRAMES} are needed"
            )
        if is_narrowband and self.settings.dither_db:
            # The upper filters contain only resampling residue, which noise replaces.
            dither = target_rms * 10 ** (-self.settings.dither_db / 20)
            frames = self.fbank_extractor.compute_fbank(speech, gain, dither)
        # Short pauses stay, as in the network's training data.
        positions = np.flatnonzero(sum_windows(is_speech, _PAUSE_MARGIN_FRAMES))
        n_windows = max(round(len(positions) * _SHIFT_SECONDS / self.settings.window_seconds), 1)
        vector_sum = np.zeros(self.embedding_dim, np.float32)
        for window_positions in np.array_split(positions, n_windows):
            window = frames[window_positions]
            window -= window.mean(axis=0)
            vector_sum += normalise_length(self.compute_output(window))
        speech_seconds = np.array([n_speech_frames * _SHIFT_SECONDS])
        return Embeddings.from_vectors(
            normalise_length(vector_sum)[None], speech_seconds, self.digest
        )

    def _analyse_frames(self, frames: Floats) -> tuple[Bools, bool]:
        """Return a mask of the high-energy `frames`, and whether their upper band is empty."""
        is_upper = self.fbank_extractor.centres_hz > _UPPER_BAND_HZ
        band_masks = np.array([np.ones_like(is_upper), is_upper], np.float32).T
        energy, upper_energy = np.concatenate(
            [np.exp(block) @ band_masks for block in _split_rows(frames)]
        ).T
        threshold = compute_reference_energy(energy) * 10 ** (-self.settings.speech_range_db / 10)
        is_narrowband = is_upper.any() and upper_energy.sum() < _EMPTY_BAND_FRACTION * energy.sum()
        return energy >= threshold, bool(is_narrowband)


def _measure_level(samples: Floats, frame_length: int) -> float:
    """Return the RMS of the loudest frames of `samples`."""
    if len(samples) < frame_length:
        raise InputError(
            f"too short: {format_count(len(samples), 'sample')}, and one frame needs {frame_length}"
        )
    frames = samples[: len(samples) // frame_length * frame_length].reshape(-1, frame_length)
    powers = np.concatenate([block.var(axis=1, dtype=float) for block in _split_rows(frames)])
    # Resampling a constant signal leaves ripples, which are large only at its ends.
    n_varying = np.count_nonzero(powers > _MIN_RELATIVE_POWER * samples.mean(dtype=float) ** 2)
    if n_varying < min(len(powers), _MAX_EDGE_FRAMES + 1):
        raise InputError("silent: every sample has the same value")
    return float(np.sqrt(compute_reference_energy(powers)))


def _split_rows(frames: Floats) -> list[Floats]:
    """Return `frames` in blocks, so that temporary arrays stay small for hours of audio."""
    return np.array_split(frames, len(frames) // _BLOCK_FRAMES + 1)
