import numpy as np
import pytest

from speakerfuse.numerics.embeddings.as_norm import AsNormBackend
from speakerfuse.numerics.embeddings.domain_mismatch import DomainMismatchDetector
from speakerfuse.numerics.embeddings.vectors import Embeddings, normalise_length

EMBEDDING_DIM = 4000
EXTRACTOR_DIGEST = "synthetic"
RNG = np.random.default_rng(0)
CHANNEL_VECTOR = RNG.normal(size=EMBEDDING_DIM)
SPEAKER_VECTORS = RNG.normal(size=(200, EMBEDDING_DIM))


def generate_embeddings(speakers, channel_scale=0.0, seed=1):
    """Return one embedding per index in `speakers`, offset along `CHANNEL_VECTOR`."""
    rng, n_rows = np.random.default_rng(seed), len(speakers)
    channel_offsets = channel_scale * rng.uniform(0.5, 1.5, (n_rows, 1)) * CHANNEL_VECTOR
    noise = 1.5 * rng.normal(size=channel_offsets.shape)
    vectors = normalise_length(SPEAKER_VECTORS[speakers] + noise + channel_offsets)
    channel_features = np.c_[rng.normal(size=(n_rows, 5)), rng.normal(5, 0.1, n_rows)]
    return Embeddings(
        vectors.astype(np.float32), np.ones(n_rows), EXTRACTOR_DIGEST, channel_features
    )


def score_trials(cohort_speakers, channel_scale):
    """Return the AS-norm target scores and impostor scores of speakers 0 to 59."""
    enrolment, test = (generate_embeddings(np.arange(60), channel_scale, seed) for seed in (2, 3))
    backend = AsNormBackend(generate_embeddings(cohort_speakers, channel_scale))
    scores = backend.compute_scores(enrolment, test)
    return scores.diagonal(), scores[~np.eye(60, dtype=bool)]


@pytest.mark.parametrize(
    "cohort_speakers", [np.arange(100, 130), np.repeat(np.arange(100, 120), 3)]
)
def test_shared_channel_does_not_raise_impostor_scores(cohort_speakers):
    _, baseline_impostor_scores = score_trials(cohort_speakers, channel_scale=0)
    target_scores, impostor_scores = score_trials(cohort_speakers, channel_scale=1)
    assert impostor_scores.mean() < baseline_impostor_scores.mean() + 0.5 < 0
    assert target_scores.min() > impostor_scores.max()


def test_target_score_is_robust_to_target_speaker_in_cohort():
    impostors = np.arange(100, 130)
    disjoint_scores, _ = score_trials(impostors, channel_scale=0)
    overlapping_scores, _ = score_trials(np.r_[impostors, 0, 0, 0], channel_scale=0)
    assert overlapping_scores[0] > 0.5 * disjoint_scores[0] > 5


def test_same_speaker_mask_finds_each_speakers_recordings():
    speakers = np.repeat(np.arange(12), 3)
    mask = AsNormBackend(generate_embeddings(speakers)).same_speaker_mask
    assert (mask == np.equal.outer(speakers, speakers)).mean() > 0.99


def test_different_channel_or_pitch_is_domain_mismatch():
    cohort = generate_embeddings(np.arange(40))
    detector = DomainMismatchDetector(
        cohort.channel_features, AsNormBackend(cohort).same_speaker_mask
    )
    in_domain_features = np.r_[np.ones(5), 5.1]
    offsets = np.array([[0] * 6, [9, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, -0.6]])
    assert detector.detect_mismatch(in_domain_features + offsets).tolist() == [False, True, True]


def test_short_cohort_recordings_do_not_raise_scores_of_long_impostor_trials():
    rng = np.random.default_rng(4)

    def generate_impostors(n_speakers, seconds):
        speaker_vectors = normalise_length(rng.normal(size=(n_speakers, 40)) @ SPEAKER_VECTORS[:40])
        noise = normalise_length(rng.normal(size=speaker_vectors.shape)) * np.sqrt(30 / seconds)
        vectors = normalise_length(speaker_vectors + noise)
        return Embeddings.from_vectors(vectors, np.full(n_speakers, seconds), EXTRACTOR_DIGEST)

    enrolment, test = generate_impostors(60, 60.0), generate_impostors(60, 60.0)
    long_cohort_scores, short_cohort_scores = (
        AsNormBackend(generate_impostors(100, seconds)).compute_scores(enrolment, test)
        for seconds in (60.0, 3.0)
    )
    assert np.quantile(short_cohort_scores, 0.99) < np.quantile(long_cohort_scores, 0.99) + 0.5
