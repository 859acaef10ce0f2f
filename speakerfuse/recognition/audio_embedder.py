"""What a decision needs of a recording: its embedding and its fingerprint."""

from dataclasses import dataclass

from speakerfuse.arrays import Floats
from speakerfuse.errors import InputError
from speakerfuse.numerics.embeddings.vad_extractor import VadExtractor
from speakerfuse.numerics.embeddings.vectors import Embeddings
from speakerfuse.numerics.features.dtmf import remove_dtmf_tones
from speakerfuse.numerics.features.fingerprint import Fingerprint, compute_fingerprint
from speakerfuse.numerics.features.shared_audio import Slots, remove_slots
from speakerfuse.numerics.features.vad import SpeechRegions
from speakerfuse.recognition.audio_loader import AudioLoader, AudioOptions
from speakerfuse.storage.model_paths import DEFAULT_NETWORK_NAME


@dataclass(frozen=True)
class AnalysedAudio:
    embedding: Embeddings
    fingerprint: Fingerprint


class AudioEmbedder:
    """Embeds (n_samples,) finite samples from `loader`, without their keypad tones."""

    def __init__(self, extractor: VadExtractor, options: AudioOptions) -> None:
        self.sample_rate = extractor.sample_rate
        self.loader = AudioLoader(extractor.sample_rate, extractor.min_sample_rate, options)
        # Supervectors are too large to store three for each speaker.
        self.enrols_speed_vectors = extractor.description["name"] == DEFAULT_NETWORK_NAME
        self._extractor = extractor

    def embed_samples(self, samples: Floats, excluded_slots: Slots = frozenset()) -> Embeddings:
        samples = remove_slots(self._remove_tones(samples), self.sample_rate, excluded_slots)
        return self._embed_regions(samples, self._extractor.detect_speech(samples))

    def embed_cohort_member(self, samples: Floats) -> Embeddings:
        """Return the embedding without `speed_vectors`, which only a trial's sides need."""
        samples = self._remove_tones(samples)
        return self._extractor.embed_regions(samples, self._extractor.detect_speech(samples))

    def analyse_samples(self, samples: Floats, with_speeds: bool = True) -> AnalysedAudio:
        samples = self._remove_tones(samples)
        regions = self._extractor.detect_speech(samples)
        embed_regions = self._embed_regions if with_speeds else self._extractor.embed_regions
        fingerprint = compute_fingerprint(samples, self.sample_rate, regions.intervals)
        return AnalysedAudio(embed_regions(samples, regions), fingerprint)

    def analyse_enrolment(self, samples: Floats) -> AnalysedAudio:
        return self.analyse_samples(samples, self.enrols_speed_vectors)

    def embed_remainder(self, samples: Floats, shared_slots: Slots) -> Embeddings | None:
        """Return the embedding without `shared_slots`, or None if too little speech remains."""
        try:
            return self.embed_samples(samples, shared_slots)
        except InputError:
            return None

    def _embed_regions(self, samples: Floats, regions: SpeechRegions) -> Embeddings:
        embedding = self._extractor.embed_regions(samples, regions)
        return self._extractor.add_speed_vectors(embedding, samples, regions)

    def _remove_tones(self, samples: Floats) -> Floats:
        remainder = remove_dtmf_tones(samples, self.sample_rate)
        if len(remainder) < min(len(samples), self.sample_rate):
            raise InputError("no speech: only keypad tones")
        return remainder
