"""Initial HMMs: from phone labels merged into classes, or from unsupervised clusters."""

import logging
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np

from speakerfuse.arrays import Floats, Ints
from speakerfuse.errors import InputError, format_count, format_examples
from speakerfuse.numerics.gmm.mixture import Mixture
from speakerfuse.numerics.gmm.training import fit_single_gaussian
from speakerfuse.numerics.hmm.alignment import (
    UNLABELLED,
    align_decoded_uniformly,
    align_labels_uniformly,
    force_align_frames,
    force_align_labelled_frames,
)
from speakerfuse.numerics.hmm.model import GAUSSIANS_PER_STATE, STATES_PER_UNIT, Hmm
from speakerfuse.numerics.hmm.phone_clustering import PhoneClustering, cluster_phones
from speakerfuse.numerics.hmm.training import initialise_hmm, reestimate_hmm
from speakerfuse.settings import MAX_UNITS, HmmTraining, UbmTraining
from speakerfuse.stages.training.hmm import (
    AlignFunction,
    TrainableHmm,
    Utterance,
    accumulate_utterances,
    count_confusions,
    count_frames,
)
from speakerfuse.stages.training.ubm import (
    MAX_SAMPLE_FRAMES,
    MIN_FRAMES_PER_GAUSSIAN,
    train_initial_mixture,
)
from speakerfuse.storage.text.phone_labels import PhoneLabels

log = logging.getLogger(__name__)

_MIN_FRAMES_PER_UNIT = STATES_PER_UNIT * GAUSSIANS_PER_STATE * MIN_FRAMES_PER_GAUSSIAN
_MIN_FRAME_ACCURACY = 0.25  # correct labels give about twice this, and misaligned ones about half
_LABELLED_SCHEDULE: list[AlignFunction] = [
    align_labels_uniformly,
    *[force_align_labelled_frames] * 8,
]
_CLUSTERED_SCHEDULE: list[AlignFunction] = [align_decoded_uniformly, *[force_align_frames] * 20]


def initialise_from_labels(
    utterances: list[Utterance], labels: PhoneLabels, settings: HmmTraining, jobs: int | None
) -> TrainableHmm:
    """Train a unit for each phone, merge the most confused phones, and train the classes."""
    phones, phone_indices = _select_frequent_phones(utterances, labels)
    labelled = _remap_labels(
        [utterance for utterance in utterances if utterance.labels], phone_indices
    )
    global_gaussian = fit_single_gaussian(_subsample_frames(labelled, MAX_SAMPLE_FRAMES // 8))

    def train_flat_start(training_set: list[Utterance], n_units: int) -> Hmm:
        seeds = Mixture(*(np.repeat(array, n_units, axis=0) for array in astuple(global_gaussian)))
        return _run_schedule(seeds, training_set, _LABELLED_SCHEDULE, settings, jobs)

    hmm = train_flat_start(labelled, len(phones))
    clustering = cluster_phones(phones, count_confusions(hmm, labelled, jobs), settings.classes)
    log.info("phone accuracy on those frames: %.1f %%", 100 * clustering.frame_accuracy)
    if clustering.frame_accuracy < _MIN_FRAME_ACCURACY:
        log.warning("the phone accuracy is so low that the labels may not match the audio")
    if len(clustering.merges):
        log.info("classes: %s", " ".join(clustering.class_names))
        by_class = _remap_labels(labelled, clustering.phone_class_indices)
        hmm = train_flat_start(by_class, settings.classes)
    return TrainableHmm(hmm, clustering.class_names, clustering)


def initialise_from_clusters(
    utterances: list[Utterance], settings: HmmTraining, jobs: int | None
) -> TrainableHmm:
    """Seed each unit with a cluster of frames, and train on a bounded subset of `utterances`."""
    n_frames, n_units = count_frames(utterances), settings.classes
    if n_frames < _MIN_FRAMES_PER_UNIT * n_units:
        paths = ", ".join(dict.fromkeys(str(utterance.archive.path) for utterance in utterances))
        raise InputError(
            f"{paths}: {n_frames:,} frames are too few for {n_units} units, which need "
            f"{_MIN_FRAMES_PER_UNIT} each. Give more speech, or lower --classes."
        )
    clusters = train_initial_mixture(
        _subsample_frames(utterances, MAX_SAMPLE_FRAMES),
        UbmTraining(n_units, variance_floor=settings.variance_floor),
        jobs,
    )
    subset = utterances[:: -(-n_frames // MAX_SAMPLE_FRAMES)]
    hmm = _run_schedule(clusters, subset, _CLUSTERED_SCHEDULE, settings, jobs)
    return TrainableHmm(hmm, [f"u{index + 1:02d}" for index in range(hmm.n_units)], None)


def map_phones_to_units(
    utterances: list[Utterance],
    labels: PhoneLabels,
    clustering: PhoneClustering | None,
    model_path: Path,
) -> list[Utterance]:
    """Relabel `utterances` with the classes of `clustering`. Other phones become UNLABELLED."""
    units_by_phone = {}
    if clustering:
        units_by_phone = dict(zip(clustering.phones, clustering.phone_class_indices, strict=True))
    if units_by_phone.keys().isdisjoint(labels.phones):
        raise InputError(
            f"{model_path}: was not trained on the phones of {labels.path}. "
            "Omit --labels or --init."
        )
    units = np.array([units_by_phone.get(phone, UNLABELLED) for phone in labels.phones])
    return _remap_labels(utterances, units)


def _select_frequent_phones(
    utterances: list[Utterance], labels: PhoneLabels
) -> tuple[list[str], Ints]:
    """Return the phones with enough frames for a unit, and the index of each label among them."""
    frame_counts = np.zeros(len(labels.phones), int)
    for utterance in utterances:
        if utterance.labels:
            units = utterance.labels.units
            np.add.at(frame_counts, units[units != UNLABELLED], 1)
    is_frequent, phones = frame_counts >= _MIN_FRAMES_PER_UNIT, np.array(labels.phones, object)
    if (n_labels := np.count_nonzero(frame_counts)) > MAX_UNITS:
        raise InputError(
            f"{labels.path}: has {n_labels:,} different labels ({format_examples(phones)}), and "
            f"the limit is {MAX_UNITS}. Give phones, not words."
        )
    if is_frequent.sum() < 2:
        raise InputError(
            f"{labels.path}: labels {format_count(frame_counts.sum(), 'frame')} of speech, but "
            f"training needs two phones with {_MIN_FRAMES_PER_UNIT} each. Check the labels' times, "
            "give more, or train without --labels."
        )
    if len(rare_phones := phones[~is_frequent & (frame_counts > 0)]):
        log.warning(
            "%s: no model for %s with under %d frames (%s); that speech counts as unlabelled",
            labels.path,
            format_count(len(rare_phones), "phone"),
            _MIN_FRAMES_PER_UNIT,
            format_examples(rare_phones),
        )
    coverage = f"{frame_counts[is_frequent].sum():,} of {count_frames(utterances):,} frames"
    log.info("%s: %d phones, on %s", labels.path, is_frequent.sum(), coverage)
    return list(phones[is_frequent]), np.where(is_frequent, is_frequent.cumsum() - 1, UNLABELLED)


def _remap_labels(utterances: list[Utterance], new_units: Ints) -> list[Utterance]:
    return [
        replace(utterance, labels=utterance.labels and utterance.labels.remap_units(new_units))
        for utterance in utterances
    ]


def _subsample_frames(utterances: list[Utterance], max_frames: int) -> Floats:
    step = -(-count_frames(utterances) // max_frames)
    return np.concatenate([utterance.read_frames()[::step].copy() for utterance in utterances])


def _run_schedule(
    seeds: Mixture,
    utterances: list[Utterance],
    schedule: list[AlignFunction],
    settings: HmmTraining,
    jobs: int | None,
) -> Hmm:
    """Start one unit from each Gaussian of `seeds`, and run the iterations of `schedule`."""
    hmm = initialise_hmm(seeds)
    for align in schedule:
        statistics = accumulate_utterances(hmm, utterances, align, jobs)
        hmm = reestimate_hmm(hmm, statistics, settings.variance_floor)
    return hmm
