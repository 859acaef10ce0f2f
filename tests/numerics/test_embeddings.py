import numpy as np
import pytest

from speakerfuse.errors import InputError
from speakerfuse.numerics.embeddings.as_norm import AsNormBackend
from speakerfuse.numerics.embeddings.backends import CosineBackend
from speakerfuse.numerics.embeddings.pooling import compute_pooling_weights, pool_embeddings
from speakerfuse.numerics.embeddings.vectors import (
    Embeddings,
    concatenate_embeddings,
    normalise_length,
)


def generate_embeddings(count, seed=0, extractor_digest="a"):
    rng = np.random.default_rng(seed)
    vectors = normalise_length(rng.normal(size=(count, 50))).astype(np.float32)
    speech_seconds, channel_features = rng.uniform(2, 60, count), rng.normal(size=(count, 3))
    return Embeddings(vectors, speech_seconds, extractor_digest, channel_features)


def test_pooling_weights_saturate_with_duration():
    weights = compute_pooling_weights(np.array([5.0, 20.0, 180.0]))
    assert weights**2 == pytest.approx([0.2, 0.5, 0.9])
    assert compute_pooling_weights(np.array([200.0]), shift_seconds=0.1) ** 2 == pytest.approx(0.5)


def test_incremental_pooling_equals_pooling_at_once():
    embeddings = generate_embeddings(5)
    weights = compute_pooling_weights(embeddings.speech_seconds)
    expected, expected_norm = pool_embeddings(embeddings, weights)
    partial_pool, partial_norm = pool_embeddings(embeddings.select_rows(slice(3)), weights[:3])
    actual, actual_norm = pool_embeddings(
        concatenate_embeddings([partial_pool, embeddings.select_rows(slice(3, None))]),
        np.append(partial_norm, weights[3:]),
    )
    assert expected.vectors[0] * expected_norm == pytest.approx(weights @ embeddings.vectors)
    assert actual.vectors == pytest.approx(expected.vectors, abs=1e-6)
    assert actual_norm == pytest.approx(expected_norm)
    assert actual.speech_seconds == pytest.approx([embeddings.speech_seconds.sum()])
    assert actual.channel_features == pytest.approx(expected.channel_features)


@pytest.mark.parametrize("backend", [CosineBackend(), AsNormBackend(generate_embeddings(30, 1))])
def test_backend_score_depends_only_on_its_pair(backend):
    enrolment, test = generate_embeddings(4, 2), generate_embeddings(3, 3)
    scores = backend.compute_scores(enrolment, test)
    assert scores.shape == (4, 3)
    pair_score = backend.compute_scores(enrolment.select_rows([2]), test.select_rows([1])).item()
    assert pair_score == pytest.approx(scores[2, 1], abs=1e-4)
    assert pytest.approx(scores, abs=1e-4) == backend.compute_scores(test, enrolment).T


def test_embeddings_of_different_extractors_are_rejected():
    expected, foreign = generate_embeddings(30), generate_embeddings(2, extractor_digest="b")
    with pytest.raises(InputError, match=r"different extractors \(a, b\)"):
        concatenate_embeddings([expected, foreign])
    with pytest.raises(InputError, match="different extractors"):
        CosineBackend().compute_scores(expected, foreign)
    with pytest.raises(InputError, match="different extractors"):
        AsNormBackend(expected).compute_scores(foreign, foreign)
