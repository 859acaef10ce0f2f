"""Changes to a gallery. Each is atomic, and a file lock serialises concurrent processes."""

import logging
import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.errors import InputError, convert_os_errors, format_count, format_examples
from speakerfuse.numerics.embeddings.as_norm import compute_duration_scale
from speakerfuse.numerics.embeddings.pooling import compute_pooling_weights, pool_embeddings
from speakerfuse.numerics.embeddings.vectors import (
    Embeddings,
    concatenate_embeddings,
    normalise_length,
)
from speakerfuse.numerics.features.fingerprint import Fingerprint
from speakerfuse.numerics.features.shared_audio import is_contained
from speakerfuse.recognition.audio_embedder import AnalysedAudio
from speakerfuse.recognition.results import Enrolled
from speakerfuse.recognition.stored_embeddings import decode_embeddings, encode_embeddings
from speakerfuse.storage.archives.gallery import (
    Gallery,
    concatenate_galleries,
    read_gallery,
    write_gallery,
)
from speakerfuse.storage.archives.quantised_embeddings import quantise_vectors
from speakerfuse.storage.archives.reader import compute_digest
from speakerfuse.storage.archives.system import System
from speakerfuse.storage.filesystem.atomic import lock_file
from speakerfuse.storage.filesystem.paths import is_existing_path

log = logging.getLogger(__name__)

_MIN_SUPERVECTOR_COSINE = 0.22  # few very long recordings of one speaker score lower
_MIN_NETWORK_COSINE = 0.4
_MAX_COMPARED_RECORDINGS = 50  # of one speaker, so that enrolment takes linear time
_SKETCH_DIM = 256  # enough of an embedding's values to find a copy of its recording

type Recordings = list[tuple[str, AnalysedAudio]]  # each with its name for messages


@convert_os_errors()
def enrolled(gallery: str | os.PathLike[str]) -> list[Enrolled]:
    """Return the speakers of `gallery`, sorted by name."""
    return _list_speakers(read_gallery(Path(gallery)))


@convert_os_errors()
def remove(gallery: str | os.PathLike[str], name: str) -> None:
    """Remove the speaker `name`. None of that speaker's data remains in the file."""
    path = Path(gallery)
    path.stat()
    with lock_file(path):
        previous = read_gallery(path)
        write_gallery(path, previous.drop_rows({find_speaker_row(previous, path, name)}))


def add_speakers(
    path: Path, system: System, speakers: Mapping[str, Recordings], replace: bool
) -> list[Enrolled]:
    """Add each speaker's recordings to the gallery at `path`, which is created if it is missing."""
    with lock_file(path):
        previous = read_matching_gallery(path, system) if is_existing_path(path) else None
        rows = {name: row for row, name in enumerate(previous.names)} if previous else {}
        entries = []
        for name, recordings in speakers.items():
            entry = None
            if previous and name in rows and not replace:
                entry = previous.select_rows([rows[name]])
            entries.append(_build_entry(system, name, [item for _, item in recordings], entry))
        changed_rows = {rows[name] for name in speakers if name in rows}
        unchanged = [previous.drop_rows(changed_rows)] if previous else []
        gallery = concatenate_galleries(unchanged + entries)
        _require_one_name_per_recording(gallery, speakers)
        write_gallery(path, gallery)
    return _list_speakers(concatenate_galleries(entries))


def read_matching_gallery(path: Path, system: System) -> Gallery:
    """Read a gallery, and require that the extractor of `system` made it."""
    gallery = read_gallery(path)
    has_same_layout = gallery.embeddings.codes.shape[1] == system.embedding_dim
    has_same_layout &= (gallery.embeddings.speed_codes is None) == bool(system.streams)
    if gallery.extractor_digest != system.extractor_digest or not has_same_layout:
        raise InputError(
            f"{path}: was enrolled with another system. Give that one as --system, or enrol the "
            "speakers again in a new gallery."
        )
    return gallery


def find_speaker_row(gallery: Gallery, path: Path, name: str) -> int:
    if name not in gallery.names:
        name_list = format_examples(sorted(gallery.names))
        hint = f"Enrolled speakers: {name_list}." if gallery.names else "It is empty."
        raise InputError(f"{path}: has no speaker '{name}'. {hint}")
    return gallery.names.index(name)


def validate_speaker_name(name: str) -> None:
    if not name or name != name.strip() or not name.isprintable():
        raise InputError(
            f"{name!r} is not a valid speaker name. "
            "Use printable text without leading or trailing spaces."
        )


def _require_one_name_per_recording(gallery: Gallery, speakers: Mapping[str, Recordings]) -> None:
    """Reject a recording of `speakers` that another speaker of `gallery` has too, in any coding."""
    step = gallery.embeddings.codes.shape[1] // _SKETCH_DIM + 1
    sketches = normalise_length(gallery.embeddings.codes[:, ::step].astype(np.float32))
    row_by_name = {name: row for row, name in enumerate(gallery.names)}
    rows_by_digest = defaultdict(set)
    for row, digests in enumerate(gallery.recording_digests):
        for digest in digests:
            rows_by_digest[digest].add(row)
    conflicts = []
    for name, recordings in speakers.items():
        for recording_name, recording in recordings:
            (vector,), own_row = recording.embedding.vectors, row_by_name[name]
            similarities = sketches @ vector[::step]
            similarities[own_row] = -np.inf
            nearest_row = int(similarities.argmax())
            rows = set(rows_by_digest[compute_digest(quantise_vectors(vector))])
            if _is_enrolled(recording, gallery.fingerprints[nearest_row]):
                rows.add(nearest_row)
            if other_rows := rows - {own_row}:
                conflicts.append(
                    f"{recording_name}: cannot be enrolled as '{name}', because "
                    f"'{gallery.names[min(other_rows)]}' has the same recording."
                )
    if conflicts:
        hint = "Give each recording to one speaker. --replace or --remove corrects an enrolment."
        raise InputError("\n  ".join([*conflicts, hint]))


def _is_enrolled(recording: AnalysedAudio, fingerprints: list[Ints]) -> bool:
    return any(is_contained(recording.fingerprint, Fingerprint(peaks)) for peaks in fingerprints)


def _is_duplicate(recordings: list[AnalysedAudio], row: int, previous: Gallery | None) -> bool:
    """Return whether the speaker already has the audio of `recordings[row]`, in any coding."""
    fingerprints = previous.fingerprints[0][-_MAX_COMPARED_RECORDINGS:] if previous else []
    earlier = recordings[max(row - _MAX_COMPARED_RECORDINGS, 0) : row]
    return _is_enrolled(
        recordings[row], fingerprints + [item.fingerprint.peaks for item in earlier]
    )


def _build_entry(
    system: System, name: str, recordings: list[AnalysedAudio], previous: Gallery | None
) -> Gallery:
    """Return a one-speaker gallery that pools `recordings` with the speaker's `previous` entry."""
    embeddings = concatenate_embeddings([recording.embedding for recording in recordings])
    previous_digests = previous.recording_digests[0] if previous else []
    digests = map(compute_digest, quantise_vectors(embeddings.vectors))
    new_rows = {
        digest: row
        for row, digest in enumerate(digests)
        if digest not in previous_digests and not _is_duplicate(recordings, row, previous)
    }
    if n_duplicates := len(embeddings) - len(new_rows):
        count = format_count(n_duplicates, "recording")
        log.warning("skipped %s that '%s' already contains", count, name)
    embeddings = embeddings.select_rows(list(new_rows.values()))
    weights = compute_pooling_weights(embeddings.speech_seconds)
    if previous:
        stored = decode_embeddings(previous.embeddings, previous.extractor_digest)
        pooled, pooled_weight = pool_embeddings(
            concatenate_embeddings([embeddings, stored]), np.append(weights, previous.weights)
        )
    else:
        pooled, pooled_weight = pool_embeddings(embeddings, weights)
    all_digests = [*previous_digests, *new_rows]
    n_outliers = _count_outliers(system, embeddings, weights, pooled, pooled_weight)
    fingerprints = [recordings[row].fingerprint.peaks for row in new_rows.values()]
    if n_outliers and len(all_digests) > 1:
        log.warning(
            "%s for '%s' may be of another speaker. If so, enrol again with --replace.",
            format_count(n_outliers, "recording"),
            name,
        )
    return Gallery(
        pooled.extractor_digest,
        [name],
        [all_digests],
        [(previous.fingerprints[0] if previous else []) + fingerprints],
        np.array([pooled_weight]),
        encode_embeddings(pooled),
    )


def _count_outliers(
    system: System,
    embeddings: Embeddings,
    weights: Floats,
    pooled: Embeddings,
    pooled_weight: np.float32,
) -> int:
    """Count the embeddings that have a low cosine with the pool of all the others."""
    remainders = pooled_weight * pooled.vectors - weights[:, None] * embeddings.vectors
    cosines = np.vecdot(embeddings.vectors, normalise_length(remainders))
    if not system.streams:
        return int((cosines < _MIN_NETWORK_COSINE).sum())
    remainder_seconds = (pooled.speech_seconds - embeddings.speech_seconds).clip(0)
    thresholds = (
        _MIN_SUPERVECTOR_COSINE
        * compute_duration_scale(embeddings.speech_seconds)
        * compute_duration_scale(remainder_seconds)
    )
    return int((cosines < thresholds).sum())


def _list_speakers(gallery: Gallery) -> list[Enrolled]:
    recording_counts = map(len, gallery.recording_digests)
    speech_seconds = gallery.embeddings.speech_seconds.round(2).tolist()
    speakers = map(Enrolled, gallery.names, recording_counts, speech_seconds, strict=True)
    return sorted(speakers, key=lambda speaker: speaker.name)
