"""`compare --data --trials`: the trials of a list, each with the result of `compare`."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from speakerfuse.arrays import Floats
from speakerfuse.errors import InputError, format_count, format_examples
from speakerfuse.numerics.embeddings.pooling import compute_pooling_weights, pool_embeddings
from speakerfuse.numerics.embeddings.vectors import concatenate_embeddings
from speakerfuse.numerics.features.shared_audio import Slots, find_shared_audio
from speakerfuse.recognition.audio_embedder import AnalysedAudio, AudioEmbedder
from speakerfuse.recognition.audio_loader import LoadedAudio, hash_segment_files
from speakerfuse.recognition.trial_sides import Trial, TrialSide, build_trial_side
from speakerfuse.storage.audio.data_directory import Recording
from speakerfuse.storage.audio.segment import Segment
from speakerfuse.trials import SegmentGroups

log = logging.getLogger(__name__)

type IdPair = tuple[str, str]


@dataclass(frozen=True)
class DataSet:
    """The recordings of one DATA."""

    path: Path
    recordings: list[Recording]

    def select_segments(self, ids: Iterable[str]) -> list[Recording]:
        selected_ids = set(ids)
        return [
            replace(recording, segments=segments)
            for recording in self.recordings
            if (segments := [item for item in recording.segments if item.id in selected_ids])
        ]


def build_listed_trials(
    embedder: AudioEmbedder,
    data: Sequence[Path],
    id_pairs: list[IdPair],
    pool: SegmentGroups,
    skip_bad: bool,
) -> dict[IdPair, Trial]:
    """Return the trial of each of `id_pairs`, whose first ids may be entries of `pool`."""
    members = {model: pool.get(model, [model]) for model, _ in id_pairs}
    used_ids = {segment for _, segment in id_pairs}.union(*members.values())
    data_sets = _read_data_sets(embedder, data, used_ids)
    analyses: dict[str, AnalysedAudio] = {}
    for data_set in data_sets:
        analyses.update(
            embedder.loader.map_segments(
                data_set.path,
                data_set.recordings,
                lambda segment, samples: (segment.id, embedder.analyse_samples(samples)),
                skip_bad,
            )
        )
    members = {model: [name for name in ids if name in analyses] for model, ids in members.items()}
    shared_by_pair = {
        (model, segment): find_shared_audio(
            [analyses[name].fingerprint for name in members[model]], analyses[segment].fingerprint
        )
        for model, segment in id_pairs
        if members[model] and segment in analyses
    }
    if n_skipped := len(set(id_pairs)) - len(shared_by_pair):
        log.warning("skipped %s with unusable audio", format_count(n_skipped, "trial"))
    if not shared_by_pair:
        raise InputError("no trial has usable audio on both sides")

    requests = defaultdict(set)
    for (model, segment), shared in shared_by_pair.items():
        all_slots = *shared.enrolment_slots, shared.test_slots
        for name, slots in zip([*members[model], segment], all_slots, strict=True):
            requests[name].add(slots)
    sides: dict[tuple[str, Slots], TrialSide] = {}
    for data_set in data_sets:
        sides |= _build_sides(embedder, data_set, analyses, requests)

    @cache
    def build_enrolment(model: str, *member_slots: Slots) -> TrialSide:
        keys = zip(members[model], member_slots, strict=True)
        return _pool_sides(model, [sides[key] for key in keys], embedder.enrols_speed_vectors)

    return {
        (model, segment): Trial(
            build_enrolment(model, *shared.enrolment_slots),
            sides[segment, shared.test_slots],
            shared.is_copy,
        )
        for (model, segment), shared in shared_by_pair.items()
    }


def _read_data_sets(embedder: AudioEmbedder, data: Sequence[Path], ids: set[str]) -> list[DataSet]:
    """Return the segments of `data` that `ids` names. Each must be defined exactly once."""
    data_sets, path_by_id = [], dict[str, Path]()
    for path in dict.fromkeys(data):
        recordings = DataSet(path, embedder.loader.read_recordings(path)).select_segments(ids)
        for segment in (segment for recording in recordings for segment in recording.segments):
            if (first_path := path_by_id.setdefault(segment.id, path)) != path:
                raise InputError(f"{first_path} and {path} both have the id '{segment.id}'")
        data_sets += [DataSet(path, recordings)] if recordings else []
    if missing_ids := sorted(ids - path_by_id.keys()):
        raise InputError(
            f"{', '.join(map(str, data))}: missing {format_count(len(missing_ids), 'id')} of the "
            f"trials ({format_examples(missing_ids)}). A file's id is its relative path without "
            "the extension, and a model of several segments needs --pool."
        )
    return data_sets


def _build_sides(
    embedder: AudioEmbedder,
    data_set: DataSet,
    analyses: dict[str, AnalysedAudio],
    requests: dict[str, set[Slots]],
) -> dict[tuple[str, Slots], TrialSide]:
    """Return a side for each set of shared slots that `requests` lists for a segment."""
    hashes = hash_segment_files(data_set.recordings)

    def build_segment_sides(
        segment: Segment, samples: Floats
    ) -> dict[tuple[str, Slots], TrialSide]:
        audio = LoadedAudio(segment.id, samples, hashes[segment.id])
        return {
            (segment.id, slots): build_trial_side(embedder, audio, analyses[segment.id], slots)
            for slots in filter(None, requests[segment.id])
        }

    sides = {
        (name, frozenset[int]()): TrialSide(name, analyses[name].embedding, sha256)
        for name, sha256 in hashes.items()
        if name in analyses
    }
    recordings = data_set.select_segments(name for name in requests if any(requests[name]))
    for segment_sides in embedder.loader.map_segments(
        data_set.path, recordings, build_segment_sides, skip_bad=False
    ):
        sides |= segment_sides
    return sides


def _pool_sides(name: str, sides: list[TrialSide], with_speeds: bool) -> TrialSide:
    """Pool `sides` as a gallery does, without those that have no speech of their own."""
    if len(sides) == 1:
        return replace(sides[0], name=name)
    usable_sides = [side for side in sides if not side.is_exhausted]
    embeddings = concatenate_embeddings([side.embedding for side in usable_sides or sides])
    embeddings = embeddings if with_speeds else replace(embeddings, speed_vectors=None)
    pooled, _ = pool_embeddings(embeddings, compute_pooling_weights(embeddings.speech_seconds))
    shared_seconds = sum(side.shared_seconds for side in sides)
    return TrialSide(name, pooled, None, shared_seconds, not usable_sides)
