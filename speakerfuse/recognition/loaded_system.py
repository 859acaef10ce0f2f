"""A system with its extractor and its cohort, and its operations on single recordings."""

from functools import cached_property
from pathlib import Path

from speakerfuse.errors import InputError
from speakerfuse.numerics.features.fingerprint import Fingerprint
from speakerfuse.numerics.features.shared_audio import SharedAudio, Slots, find_shared_audio
from speakerfuse.recognition.audio_embedder import AnalysedAudio, AudioEmbedder
from speakerfuse.recognition.audio_loader import Audio, AudioOptions, LoadedAudio
from speakerfuse.recognition.cohort import embed_cohort
from speakerfuse.recognition.results import Comparison, Identification
from speakerfuse.recognition.stored_embeddings import decode_embeddings, load_cohort
from speakerfuse.recognition.system_sources import load_system
from speakerfuse.recognition.trial_scorer import TrialScorer
from speakerfuse.recognition.trial_sides import (
    Trial,
    TrialSide,
    build_trial_side,
    format_enrolment_name,
)
from speakerfuse.settings import Costs
from speakerfuse.stages.inputs.extractors import build_extractor
from speakerfuse.storage.archives.gallery import Gallery


class LoadedSystem:
    """`name` is a path or a built-in system. `cohort_path` replaces the system's cohort."""

    def __init__(self, name: str, cohort_path: Path | None, options: AudioOptions) -> None:
        self.system = load_system(name)
        if cohort_path and self.system.streams and not self.system.calibration:
            raise InputError(
                f"{name}: has no calibration, so a cohort would give no LLR. Add one with "
                "`pack --train`, or use the starter system."
            )
        self.embedder = AudioEmbedder(build_extractor(self.system), options)
        self._name, self._cohort_path = name, cohort_path

    @cached_property
    def scorer(self) -> TrialScorer:
        path = self._cohort_path
        cohort = (
            embed_cohort(self.embedder, self.system, path) if path else load_cohort(self.system)
        )
        return TrialScorer(self._name, self.system, cohort)

    def compare_audio(self, first: Audio, second: Audio, costs: Costs) -> Comparison:
        pair = self._analyse_audio(first, second)
        shared = find_shared_audio([pair[0][1].fingerprint], pair[1][1].fingerprint)
        enrolment = build_trial_side(self.embedder, *pair[0], *shared.enrolment_slots)
        test = build_trial_side(self.embedder, *pair[1], shared.test_slots)
        return self.scorer.verify_trials([Trial(enrolment, test, shared.is_copy)], costs)[0]

    def verify_audio(self, gallery: Gallery, row: int, audio: Audio, costs: Costs) -> Comparison:
        ((loaded, analysis),) = self._analyse_audio(audio)
        shared = _find_enrolled_audio(gallery, row, analysis)
        embedding = decode_embeddings(gallery.embeddings, gallery.extractor_digest, [row])
        enrolment = TrialSide(format_enrolment_name(gallery.names[row]), embedding)
        test = build_trial_side(self.embedder, loaded, analysis, shared.test_slots)
        return self.scorer.verify_trials([Trial(enrolment, test, shared.is_copy)], costs)[0]

    def identify_audio(
        self, gallery: Gallery, audio: LoadedAudio, costs: Costs, n_candidates: int
    ) -> Identification:
        analysis = self.embedder.analyse_samples(audio.samples)
        shared_by_row: dict[int, SharedAudio] = {}
        slots: Slots = frozenset()
        # Leaving audio out can bring up new candidates, who may share other audio.
        while True:
            test = build_trial_side(self.embedder, audio, analysis, slots)
            ranking = self.scorer.rank_speakers(gallery, test.embedding, n_candidates)
            for row in ranking.keys() - shared_by_row.keys():
                shared_by_row[row] = _find_enrolled_audio(gallery, row, analysis)
            is_copy = shared_by_row[next(iter(ranking))].is_copy
            all_slots = slots.union(*(shared.test_slots for shared in shared_by_row.values()))
            if is_copy or all_slots == slots:
                return self.scorer.identify_speaker(gallery, ranking, test, is_copy, costs)
            slots = all_slots

    def _analyse_audio(self, *recordings: Audio) -> list[tuple[LoadedAudio, AnalysedAudio]]:
        return self.embedder.loader.map_audio(
            recordings, lambda audio: (audio, self.embedder.analyse_samples(audio.samples))
        )


def _find_enrolled_audio(gallery: Gallery, row: int, test: AnalysedAudio) -> SharedAudio:
    return find_shared_audio(list(map(Fingerprint, gallery.fingerprints[row])), test.fingerprint)
