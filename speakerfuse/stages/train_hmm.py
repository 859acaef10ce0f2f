"""`train-hmm`: speaker-independent HMMs from feature archives and optional phone labels."""

from collections.abc import Sequence
from dataclasses import asdict, astuple, replace
from pathlib import Path

from speakerfuse.numerics.hmm.alignment import force_align_frames
from speakerfuse.settings import HmmTraining
from speakerfuse.shards import Shard, select_shard_items
from speakerfuse.stages.inputs.phone_labels import compute_frame_labels, match_labels
from speakerfuse.stages.training.hmm import (
    TrainableHmm,
    Utterance,
    accumulate_utterances,
    serialise_hmm_statistics,
)
from speakerfuse.stages.training.hmm_initialisation import (
    initialise_from_clusters,
    initialise_from_labels,
    map_phones_to_units,
)
from speakerfuse.stages.training.loop import open_training_run
from speakerfuse.storage.archives.features import FeatureArchive
from speakerfuse.storage.archives.models import ModelArrays
from speakerfuse.storage.archives.reader import compute_digest
from speakerfuse.storage.text.phone_labels import PhoneLabels


def train_hmm(
    features: Sequence[Path],
    output: Path,
    settings: HmmTraining = HmmTraining(),
    *,
    labels: PhoneLabels | None = None,
    init: Path | None = None,
    shard: Shard | None = None,
    jobs: int | None = None,
) -> None:
    """Start from `init`, from `labels` or from clusters; then run Viterbi training on all speech.

    A `shard` instead writes its statistics for one iteration from `init`, which `merge` completes.
    """

    def accumulate_iteration(model: TrainableHmm, utterances: Sequence[Utterance]) -> ModelArrays:
        statistics = accumulate_utterances(model.hmm, utterances, force_align_frames, jobs)
        return serialise_hmm_statistics(statistics)

    with open_training_run(TrainableHmm, features, output, init, shard) as run:
        utterances = _list_utterances(run.feature_archives, labels)
        if run.initial_archive:
            model = TrainableHmm.from_archive(run.initial_archive)
            stored_settings = run.initial_archive.header.provenance["hmm"] | {
                "iterations": settings.iterations,
                "variance_floor": settings.variance_floor,
            }
        elif labels:
            model = initialise_from_labels(utterances, labels, settings, jobs)
            stored_settings = asdict(settings) | {"start": "labels"}
        else:
            model = initialise_from_clusters(utterances, settings, jobs)
            stored_settings = asdict(settings) | {"start": "clusters"}
        if labels:
            utterances = map_phones_to_units(utterances, labels, model.clustering, init or output)
        label_digests = [
            utterance.labels and compute_digest(*astuple(utterance.labels))
            for utterance in utterances
        ]
        run.train_model(
            model,
            select_shard_items(utterances, shard),
            accumulate_iteration,
            stored_settings,
            model.unit_names,
            label_digests,
        )


def _list_utterances(archives: list[FeatureArchive], labels: PhoneLabels | None) -> list[Utterance]:
    """Return every segment of `archives`, with its frame labels if `labels` covers it."""
    utterances = [
        Utterance(archive, row) for archive in archives for row in range(len(archive.metadata))
    ]
    for index, alignment in enumerate(match_labels(labels, archives) if labels else []):
        if alignment:
            utterance = utterances[index]
            centres = utterance.archive.compute_frame_centres(utterance.row)
            utterances[index] = replace(utterance, labels=compute_frame_labels(alignment, centres))
    return utterances
