"""The training data of a multi-condition calibration: speakers in simulated shared conditions."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soxr

from speakerfuse.arrays import Floats
from speakerfuse.corpora.lists import group_segments
from speakerfuse.errors import InputError
from speakerfuse.numerics.embeddings.labelled import LabelledEmbeddings
from speakerfuse.numerics.embeddings.vectors import Embeddings, concatenate_embeddings
from speakerfuse.numerics.features.conditions import SAMPLE_RATE, Condition, generate_condition
from speakerfuse.parallel import map_parallel
from speakerfuse.recognition.audio_embedder import AudioEmbedder
from speakerfuse.recognition.audio_loader import AudioLoader, AudioOptions
from speakerfuse.recognition.cohort import subsample_recordings
from speakerfuse.storage.audio.codecs import transcode_samples
from speakerfuse.storage.audio.segment import Segment

SPEAKERS_PER_CONDITION = 28
_MAX_SEGMENTS = 400
_MAX_SEGMENT_SECONDS = 90
_MIN_SAMPLE_RATE = 8000
_TYPICAL_SECONDS = (2.5, 30)  # the range of a condition's median chunk duration
_LOG_DURATION_STD = 0.5
_MIN_CHUNK_SECONDS = 2
# The cycle of the mild conditions, where "" is clean. Its length is odd, so that each stage meets
# each population.
_MILD_STAGES = (
    *("", "codec", "room", "codec", "noise", "codec", "hum", "codec"),
    *("", "codec", "telephone", "codec", "clipping", "codec", "denoiser"),
)


@dataclass(frozen=True)
class Speaker:
    sex: str
    sessions: list[Floats]  # at least two, at SAMPLE_RATE


@dataclass(frozen=True)
class ConditionPlan:
    index: int
    population_index: int
    condition: Condition
    speaker_indices: list[int]


@dataclass(frozen=True)
class EmbeddedCondition:
    population: tuple[int, float]  # the index of the DATA, and the speed
    chunks: LabelledEmbeddings
    n_stages: int


def read_population(data: Path, options: AudioOptions) -> list[Speaker]:
    """Return the speakers of `data`: those with two sessions, if there are enough of them.

    Otherwise the two halves of a single session stand for two sessions.
    """
    loader = AudioLoader(SAMPLE_RATE, _MIN_SAMPLE_RATE, options)
    samples_by_segment = dict(
        loader.map_segments(
            data,
            subsample_recordings(loader.read_recordings(data), _MAX_SEGMENTS),
            lambda segment, samples: (
                segment,
                samples[: _MAX_SEGMENT_SECONDS * SAMPLE_RATE].copy(),
            ),
            skip_bad=True,
        )
    )

    def join_sessions(segments: list[Segment]) -> Speaker:
        sessions = group_segments(segments, lambda segment: segment.session or segment.recording)
        return Speaker(
            segments[0].sex,
            [np.concatenate([samples_by_segment[segment] for segment in s]) for s in sessions],
        )

    groups = group_segments(list(samples_by_segment), lambda segment: segment.speaker)
    if len(speakers := list(map(join_sessions, groups))) < SPEAKERS_PER_CONDITION:
        raise InputError(
            f"{data}: has {len(speakers)} speakers, but each DATA requires at least "
            f"{SPEAKERS_PER_CONDITION}"
        )
    repeated_speakers = [speaker for speaker in speakers if len(speaker.sessions) > 1]
    if len(repeated_speakers) >= SPEAKERS_PER_CONDITION:
        return repeated_speakers
    return [
        speaker
        if len(speaker.sessions) > 1
        else Speaker(speaker.sex, np.array_split(speaker.sessions[0], 2))
        for speaker in speakers
    ]


def plan_conditions(
    populations: Sequence[list[Speaker]], n_random: int, n_mild: int
) -> list[ConditionPlan]:
    """Return `n_random` plans with any stages, then `n_mild` with at most one.

    The first population has half of the plans, and each population starts clean.
    """
    n_others, plans = len(populations) - 1, list[ConditionPlan]()
    for index in range(n_random + n_mild):
        rng = np.random.default_rng(index)
        population_index = 1 + index // 2 % n_others if n_others and index % 2 else 0
        is_first = all(plan.population_index != population_index for plan in plans)
        stage_names = None if index < n_random else [_MILD_STAGES[index % len(_MILD_STAGES)]]
        condition = (
            Condition({}) if is_first else generate_condition(rng, transcode_samples, stage_names)
        )
        speaker_order = rng.permutation(len(populations[population_index]))
        first_index = sum(map(len, populations[:population_index]))
        speaker_indices = (first_index + speaker_order[:SPEAKERS_PER_CONDITION]).tolist()
        plans.append(ConditionPlan(index, population_index, condition, speaker_indices))
    return plans


def embed_conditions(
    embedder: AudioEmbedder, populations: Sequence[list[Speaker]], plans: list[ConditionPlan]
) -> list[EmbeddedCondition]:
    """Embed a chunk from each of two sessions of each plan's speakers, in its condition."""
    speakers = [speaker for population in populations for speaker in population]

    def embed_samples(samples: Floats) -> Embeddings:
        return embedder.embed_samples(soxr.resample(samples, SAMPLE_RATE, embedder.sample_rate))

    conditions = map_parallel(
        lambda plan: _embed_condition(embed_samples, speakers, plan),
        plans,
        embedder.loader.options.jobs,
        "conditions",
    )
    return list(filter(None, conditions))


def _embed_condition(
    embed_samples: Callable[[Floats], Embeddings], speakers: list[Speaker], plan: ConditionPlan
) -> EmbeddedCondition | None:
    """Return None if the VAD rejects most chunks of the condition."""
    rng = np.random.default_rng([1, plan.index])
    log_median = rng.uniform(*np.log(_TYPICAL_SECONDS))
    embeddings, labels = [], []
    for speaker_index in plan.speaker_indices:
        speaker = speakers[speaker_index]
        for session_index in rng.permutation(len(speaker.sessions))[:2]:
            samples = speaker.sessions[session_index]
            seconds = max(rng.lognormal(log_median, _LOG_DURATION_STD), _MIN_CHUNK_SECONDS)
            length = round(seconds * SAMPLE_RATE)
            chunk = samples[rng.integers(max(len(samples) - length, 0) + 1) :][:length]
            with suppress(InputError):  # too little speech
                embeddings.append(embed_samples(plan.condition.degrade_samples(chunk, rng)))
                labels.append((speaker_index, session_index, ("", "f", "m").index(speaker.sex)))
    if len(embeddings) < SPEAKERS_PER_CONDITION:
        return None
    chunks = LabelledEmbeddings(concatenate_embeddings(embeddings), *np.array(labels).T)
    return EmbeddedCondition(
        (plan.population_index, plan.condition.speed), chunks, len(plan.condition.stages)
    )
