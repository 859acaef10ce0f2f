"""Training of a system's calibration, on chunks of many durations from held-out speakers."""

import logging
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from speakerfuse.arrays import Bools, Floats
from speakerfuse.errors import InputError, format_count
from speakerfuse.numerics.embeddings.labelled import LabelledEmbeddings, count_trial_speakers
from speakerfuse.numerics.embeddings.vectors import Embeddings, concatenate_embeddings
from speakerfuse.numerics.evaluation.metrics import DetectionScores
from speakerfuse.numerics.features.augmentation import simulate_channel
from speakerfuse.numerics.scores.calibration import (
    CalibrationFeatures,
    compute_cross_validated_llrs,
    train_weights,
)
from speakerfuse.recognition.audio_embedder import AudioEmbedder
from speakerfuse.recognition.cohort import (
    MIN_COHORT_RECORDINGS,
    InsufficientDataError,
    subsample_recordings,
)
from speakerfuse.recognition.llrs import LlrScorer, apply_checks, compute_llr_bounds
from speakerfuse.recognition.stored_embeddings import load_cohort
from speakerfuse.settings import CalibrationTraining, Costs
from speakerfuse.stages.calibrate import compute_score_range, strip_digests
from speakerfuse.storage.archives.system import System
from speakerfuse.storage.audio.segment import Segment
from speakerfuse.storage.text.calibration import Calibration, Validation

log = logging.getLogger(__name__)

_MAX_SEGMENTS = 400
_CHUNK_SECONDS = ((1.5, 5), (5, 15), (15, 60))  # a segment gives one chunk from each range
_MIN_SPEAKERS = 4  # with two sessions
_AUGMENTATION_PROBABILITY = 0.6
_N_SPLITS = 6
_SESSION_CAUTION = (
    "The system's own calibration data had no session labels. If a speaker's files were recorded "
    "together, the evidence for different speakers is overstated."
)
_SEX_CAUTION = (
    "The system's own calibration data had no sex labels, so it included pairs of different sexes. "
    "Within a sex, the evidence for one speaker is overstated, by up to a factor of two."
)
_TRAINING = CalibrationTraining(prior=0.3)
_QUANTILES = (np.arange(200) + 0.5) / 200


def train_system_calibration(
    embedder: AudioEmbedder, system: System, data: Sequence[Path]
) -> Calibration:
    """Train a calibration of `system` on the labelled `data`.

    For supervectors without a cohort, the result must generalise across domains, so random subsets
    of the speakers serve as cohorts, and most chunks get a simulated channel.
    """
    source, cohort = ", ".join(map(str, data)), load_cohort(system)
    needs_cohorts = bool(system.streams) and not cohort
    chunks, cautions = _embed_data_chunks(embedder, data, should_augment=needs_cohorts)
    splits = _generate_cohort_splits(chunks, source) if needs_cohorts else [(cohort, chunks)]
    uncalibrated = replace(system, calibration=None)
    trials = [_score_trials(LlrScorer(uncalibrated, cohort), chunks) for cohort, chunks in splits]
    scores, seconds, max_llrs, mismatches, trial_speakers = map(
        np.hstack, zip(*trials, strict=True)
    )
    is_target, counts = trial_speakers[0] == trial_speakers[1], count_trial_speakers(trial_speakers)
    if counts["speakers"] < _MIN_SPEAKERS or is_target.all():
        raise InsufficientDataError(
            f"{source}: calibration needs at least {_MIN_SPEAKERS} speakers with two sessions; "
            f"found {counts['speakers']}. Label the speakers with directories or an utt2spk."
        )
    features = CalibrationFeatures(scores, {"segment": seconds})
    weights = train_weights(features, is_target, _TRAINING)
    validation, summary = None, "too few to cross-validate"
    with suppress(InputError):  # a fold has no target or no non-target trial
        llrs = compute_cross_validated_llrs(features, is_target, trial_speakers, _TRAINING)
        validation = summarise_llrs(apply_checks(llrs, max_llrs, mismatches), is_target, counts)
        summary = f"cross-validated Cllr {validation.cllr:.3f} (minCllr {validation.min_cllr:.3f})"
    trial_count = format_count(len(is_target), "trial")
    log.info("calibrated on %s of %d speakers: %s", trial_count, counts["speakers"], summary)
    return Calibration(
        weights,
        asdict(_TRAINING) | counts | {"cohort_size": len(cohort) if cohort else 0},
        [strip_digests(system.score_type)],
        [compute_score_range(scores[0])],
        validation=validation,
        cautions=cautions,
    )


def summarise_llrs(llrs: Floats, is_target: Bools, counts: dict[str, float]) -> Validation:
    """Return the distribution of `llrs` within the bounds that the training `counts` give."""
    llrs = llrs.astype(float).clip(*compute_llr_bounds(counts))
    classes = llrs[is_target], llrs[~is_target]
    metrics = DetectionScores(*classes).compute_metrics(Costs(), miss_rate=1)
    targets, nontargets = (np.quantile(values, _QUANTILES).round(2).tolist() for values in classes)
    return Validation(targets, nontargets, round(metrics.cllr, 4), round(metrics.min_cllr, 4))


def _embed_data_chunks(
    embedder: AudioEmbedder, data: Sequence[Path], should_augment: bool
) -> tuple[LabelledEmbeddings, list[str]]:
    """Return the embedded chunks of `data`, and cautions about its labels."""
    chunks: list[tuple[Segment, Embeddings]] = []
    embed_segment = partial(_embed_segment_chunks, embedder, should_augment)
    for path in data:
        recordings = subsample_recordings(
            embedder.loader.read_recordings(path), _MAX_SEGMENTS // len(data)
        )
        for segment_chunks in embedder.loader.map_segments(
            path, recordings, embed_segment, skip_bad=True, require_usable=False
        ):
            chunks += segment_chunks
    if not chunks:
        raise InsufficientDataError(
            f"{data[0]}: has no recording with enough speech to calibrate on"
        )
    segments, embeddings = zip(*chunks, strict=True)
    speakers = [segment.speaker for segment in segments]
    sessions = [f"{segment.speaker} {segment.session or segment.recording}" for segment in segments]
    labelled = LabelledEmbeddings(
        concatenate_embeddings(embeddings),
        np.unique(speakers, return_inverse=True)[1],
        np.unique(sessions, return_inverse=True)[1],
        np.array([("", "f", "m").index(segment.sex) for segment in segments]),
    )
    cautions = [_SESSION_CAUTION] * (not all(segment.session for segment in segments))
    return labelled, cautions + [_SEX_CAUTION] * (not labelled.sexes.all())


def _embed_segment_chunks(
    embedder: AudioEmbedder, should_augment: bool, segment: Segment, samples: Floats
) -> list[tuple[Segment, Embeddings]]:
    """Embed one random chunk of `samples` for each range of `_CHUNK_SECONDS` that they can fill."""
    rng = np.random.default_rng(zlib.crc32(segment.id.encode()))
    sample_rate = embedder.sample_rate
    chunks: list[tuple[Segment, Embeddings]] = []
    for min_seconds, max_seconds in _CHUNK_SECONDS:
        if chunks and len(samples) < min_seconds * sample_rate:
            break
        length = round(sample_rate * min_seconds * (max_seconds / min_seconds) ** rng.random())
        chunk = samples[rng.integers(max(len(samples) - length, 0) + 1) :][:length]
        if should_augment and len(chunk) and rng.random() < _AUGMENTATION_PROBABILITY:
            chunk = simulate_channel(chunk, sample_rate, rng)
        with suppress(InputError):  # the chunk lies in a pause
            chunks.append((segment, embedder.embed_samples(chunk)))
    if not chunks:
        embedder.embed_samples(samples)  # raises InputError if the entire segment is unusable
    return chunks


def _generate_cohort_splits(
    chunks: LabelledEmbeddings, source: str
) -> Iterator[tuple[Embeddings, LabelledEmbeddings]]:
    """Yield random speaker-disjoint splits of `chunks` into a cohort and trial chunks."""
    speakers, rng = np.unique(chunks.speakers), np.random.default_rng(0)
    if len(speakers) < (min_speakers := MIN_COHORT_RECORDINGS + _MIN_SPEAKERS):
        raise InsufficientDataError(
            f"{source}: calibration without a cohort needs at least {min_speakers} speakers; "
            f"found {len(speakers)}. Give --cohort."
        )
    n_cohort_speakers = max(len(speakers) // 2, MIN_COHORT_RECORDINGS)
    for split_index in range(_N_SPLITS):
        cohort_speakers = rng.permutation(speakers)[:n_cohort_speakers]
        cohort_rows = [
            rng.permutation(np.flatnonzero(chunks.speakers == speaker))[: 1 + split_index % 3]
            for speaker in cohort_speakers
        ]
        trial_rows = np.flatnonzero(~np.isin(chunks.speakers, cohort_speakers))
        cohort = chunks.embeddings.select_rows(np.concatenate(cohort_rows))
        yield cohort, chunks.select_rows(trial_rows)


def _score_trials(scorer: LlrScorer, chunks: LabelledEmbeddings) -> list[NDArray[Any]]:
    """Return the trials' scores, durations, highest LLRs, mismatches and (2, n) speakers."""
    trial_mask, trial_speakers = chunks.select_trials(chunks)
    features, *checks = scorer.compute_raw_scores(chunks.embeddings, chunks.embeddings)
    arrays = features.scores, features.seconds["segment"], *checks
    return [*(array[..., trial_mask.ravel()] for array in arrays), trial_speakers]
