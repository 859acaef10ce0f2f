"""Summaries of the contents of a file or directory."""

import math
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from speakerfuse.errors import InputError
from speakerfuse.numerics.hmm.phone_clustering import PhoneClustering
from speakerfuse.stages.inputs import model_arrays
from speakerfuse.storage.archives.backend import read_backend
from speakerfuse.storage.archives.embeddings import EmbeddingTable, read_embedding_archive
from speakerfuse.storage.archives.features import FeatureArchive
from speakerfuse.storage.archives.gallery import read_gallery
from speakerfuse.storage.archives.hmm import read_units
from speakerfuse.storage.archives.models import ModelArchive, read_background_model
from speakerfuse.storage.archives.reader import Archive
from speakerfuse.storage.archives.segment_metadata import (
    SegmentMetadata,
    collect_segment_metadata,
    read_segment_metadata,
)
from speakerfuse.storage.archives.system import read_system
from speakerfuse.storage.audio.data_directory import Recording, read_data_directory
from speakerfuse.storage.audio.decoding import is_audio
from speakerfuse.storage.embedding_files import is_embedding_file, read_embedding_file
from speakerfuse.storage.filesystem.paths import iter_visible_files
from speakerfuse.storage.text.calibration import read_calibration, serialise_weights
from speakerfuse.storage.text.phone_labels import LABEL_SUFFIXES, PhoneLabels, read_phone_labels
from speakerfuse.storage.text.settings_file import read_settings
from speakerfuse.storage.trial_formats.matrices import is_archive
from speakerfuse.storage.trial_lists import read_trial_list
from speakerfuse.trials import Key, Scores, SegmentGroups, Trials


def describe(path: Path) -> dict[str, Any]:
    """Return the type, counts and settings of the file or directory at `path`.

    It may be an archive, DATA, embeddings, settings, a calibration, phone labels or a trial list.
    """
    if _is_label_directory(path):
        return _describe_labels(read_phone_labels(path))
    if path.is_dir():
        recordings = read_data_directory(path, allow_commands=True)  # no command is run
        speaker_counts = _count_speakers(_collect_recording_metadata(recordings), "segments")
        return {"kind": "data", "recordings": len(recordings)} | speaker_counts
    if path.suffix.lower() == ".toml":
        return {"kind": "settings", "settings": asdict(read_settings(path))}
    if path.suffix.lower() in LABEL_SUFFIXES:
        return _describe_labels(read_phone_labels(path))
    if path.suffix.lower() == ".json":
        calibration = read_calibration(path)
        return {
            "kind": "calibration",
            **serialise_weights(calibration.weights),
            "training": calibration.training,
        }
    if not is_archive(path):
        if is_embedding_file(path):
            return _describe_embeddings(read_embedding_file(path))
        return _describe_trial_list(read_trial_list(path))
    with Archive(path) as archive:
        header = archive.header
        summary: dict[str, Any] = {"kind": header.archive_type}
        if header.shard_info:
            summary["shard"] = str(header.shard_info.shard)
        if archive.is_empty_shard():
            summary["empty"] = True
        elif header.archive_type == "features":
            with FeatureArchive(path, allow_shard=True) as feature_archive:
                summary |= _count_speakers(feature_archive.metadata, "segments")
                seconds = (
                    feature_archive.n_frames * header.provenance["front_end"]["shift_ms"] / 1000
                )
                summary |= {
                    "frames": feature_archive.n_frames,
                    "values": feature_archive.feature_dim,
                }
                summary |= {"speech_seconds": round(seconds, 2)}
        elif header.archive_type == "embeddings":
            summary |= _describe_embeddings(read_embedding_archive(path, allow_shard=True))
        elif header.archive_type == "backend":
            read_backend(path)  # verifies the digest
            summary["dimension"] = archive.sizes.get("Q", archive.sizes["E"])
        elif header.archive_type in ("scores", "key"):
            summary |= _describe_trial_list(read_trial_list(path, allow_shard=True))
        elif header.archive_type == "system":
            system = read_system(path)
            summary |= {"identity": system.extractor_digest, "streams": len(system.streams)}
            if system.multi_condition:  # its weights would fill the screen
                header.provenance["multi_condition"] = system.multi_condition.training
            header.provenance.get("calibration", {}).pop("validation", None)
            summary |= {"cohort": len(system.cohort.codes) if system.cohort else 0}
        elif header.archive_type == "gallery":
            gallery = read_gallery(path)
            summary["speakers"] = len(gallery.names)
            summary["recordings"] = sum(map(len, gallery.recording_digests))
        else:
            if header.archive_type == "models":
                with ModelArchive(path, allow_shard=True) as model_archive:
                    summary |= _count_speakers(model_archive.metadata, "models")
            background_model = read_background_model(archive)
            *component_shape, feature_dim = background_model.get(
                "centres", background_model["means"]
            ).shape
            is_gmm_batch = "opd" in header.provenance  # separate GMMs, one per speaker
            n_components = component_shape[-1] if is_gmm_batch else math.prod(component_shape)
            summary |= {"components": n_components, "values": feature_dim}
            if "loadings" in background_model:
                summary["rank"] = background_model["loadings"].shape[-1]
            if header.archive_type == "hmm":
                summary |= _describe_units(archive)
        return summary | {
            "format_version": archive.format_version,
            "fingerprint": header.fingerprint,
            "settings": header.provenance,
        }


def _is_label_directory(path: Path) -> bool:
    """Return whether `path` is a directory with phone labels; with audio too, it is DATA."""
    if not path.is_dir() or (path / "wav.scp").exists():
        return False
    has_labels = False
    for file in iter_visible_files(path):
        if file.suffix.lower() in LABEL_SUFFIXES:
            has_labels = True
        elif file.is_file() and is_audio(file):
            return False
    return has_labels


def load_segment_metadata(path: Path) -> SegmentMetadata:
    """Return the ids and speaker labels of the DATA, features, embeddings or models at `path`."""
    if path.is_dir():
        return _collect_recording_metadata(read_data_directory(path, allow_commands=True))
    if not is_archive(path) and is_embedding_file(path):
        return read_embedding_file(path).metadata
    with Archive(path) as archive:
        if archive.header.archive_type not in ("features", "embeddings", "models"):
            raise InputError(
                f"{path}: only features, embeddings, models and DATA have a list of ids"
            )
        return read_segment_metadata(archive)


def _collect_recording_metadata(recordings: list[Recording]) -> SegmentMetadata:
    return collect_segment_metadata(
        [segment for recording in recordings for segment in recording.segments]
    )


def load_speech_seconds(path: Path) -> dict[str, float]:
    """Return the seconds of speech of each segment or model in the archive at `path`, by id."""
    if is_embedding_file(path):
        table = read_embedding_file(path)
        if not table.speech_seconds.all():
            raise InputError(f"{path}: imported embeddings have no durations")
        return dict(zip(table.metadata.ids, table.speech_seconds.round(3).tolist(), strict=True))
    with Archive(path, "features", "models") as archive:
        shift_seconds = archive.header.provenance["front_end"]["shift_ms"] / 1000
        is_features = archive.header.archive_type == "features"
        frame_counts = (
            np.diff(archive.read_array("offsets"))
            if is_features
            else archive.read_array("frame_counts")
        )
        return dict(
            zip(
                read_segment_metadata(archive).ids,
                (frame_counts * shift_seconds).round(3).tolist(),
                strict=True,
            )
        )


def load_phone_clustering(path: Path) -> PhoneClustering:
    """Return the phone confusion matrix and merges of the HMM set at `path`."""
    with Archive(path, "hmm") as archive:
        if not (clustering := model_arrays.load_phone_clustering(archive)):
            raise InputError(f"{path}: was trained without labels, so has no confusion matrix")
    return clustering


def _describe_embeddings(table: EmbeddingTable) -> dict[str, Any]:
    summary = {"kind": "embeddings"} | _count_speakers(table.metadata, "segments")
    summary["dimension"] = table.vectors.shape[1]
    if speech_seconds := float(table.speech_seconds.sum()):
        summary["speech_seconds"] = round(speech_seconds, 2)
    return summary


def _describe_units(archive: Archive) -> dict[str, Any]:
    summary: dict[str, Any] = {"units": read_units(archive)}
    if clustering := model_arrays.load_phone_clustering(archive):
        merges = zip(clustering.list_merged_names(), clustering.merge_rates.tolist(), strict=True)
        summary["phones"] = len(clustering.phones)
        summary["frame_accuracy"] = round(clustering.frame_accuracy, 4)
        summary["merges"] = {" ".join(pair): round(rate, 4) for pair, rate in merges}
    return summary


def _describe_labels(labels: PhoneLabels) -> dict[str, Any]:
    seconds = sum(
        float((alignment.ends - alignment.starts).sum()) for alignment in labels.alignments
    )
    return {
        "kind": "phone labels",
        "recordings": len(labels.alignments),
        "labels": sum(len(alignment.phones) for alignment in labels.alignments),
        "seconds": round(seconds, 2),
        "phones": labels.phones,
    }


def _count_speakers(metadata: SegmentMetadata, count_key: str) -> dict[str, Any]:
    """Return the speaker and sex counts of `metadata`, and its row count under `count_key`."""
    sex_counts = Counter(sex or "unknown" for sex in metadata.sexes)
    speakers = {name for names in metadata.speakers for name in names.split()}
    return {
        count_key: len(metadata),
        "speakers": len(speakers),
        "by_sex": dict(sorted(sex_counts.items())),
    }


def _describe_trial_list(content: Trials | Key | Scores | SegmentGroups) -> dict[str, Any]:
    if isinstance(content, dict):
        return {"kind": "map", "ids": len(content), "segments": len(set().union(*content.values()))}
    trials = content if isinstance(content, Trials) else content.trials
    summary = {
        "trials": len(trials),
        "models": len(trials.models),
        "segments": len(trials.segments),
    }
    if isinstance(content, Scores):
        min_score, max_score = float(content.values.min()), float(content.values.max())
        return {"kind": "scores", **summary, "lowest": min_score, "highest": max_score}
    if isinstance(content, Key):
        return {"kind": "key", **summary, "targets": int(content.is_target.sum())}
    return {"kind": "trials", **summary}
