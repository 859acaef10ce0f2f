"""Statistics of supervectors by feature and by Gaussian."""

import numpy as np

from speakerfuse.numerics.embeddings.supervector_layout import SupervectorLayout
from speakerfuse.settings import FrontEnd

FRONT_ENDS = FrontEnd(pitch=True), FrontEnd(cepstra=6, energy=False, derivatives=0)
RNG = np.random.default_rng(0)
MEANS = [RNG.standard_normal((24, front_end.feature_dim)) for front_end in FRONT_ENDS]
LAYOUT = SupervectorLayout(list(zip(MEANS, FRONT_ENDS, strict=True)))


def test_both_groupings_partition_the_inner_product():
    first, second = (RNG.standard_normal((n, sum(map(np.size, MEANS)))) for n in (2, 3))
    terms = LAYOUT.compute_group_products(first, second)
    for groups in (slice(20), slice(20, None)):
        np.testing.assert_allclose(terms[groups].sum(axis=0), first @ second.T)
    ones = np.ones_like(first[:1])
    sizes = LAYOUT.compute_group_products(ones, ones).ravel()
    np.testing.assert_allclose(sizes / ones.size, LAYOUT.group_shares)


def test_offsets_towards_the_centre_have_a_negative_expansion_in_their_feature_only():
    offsets = [np.zeros_like(means) for means in MEANS]
    offsets[1][:, 5] = MEANS[1][:, 5].mean() - MEANS[1][:, 5]
    vectors = np.concatenate(offsets, axis=None)[None]
    (expansions,), norm = LAYOUT.compute_expansions(vectors), np.linalg.norm(vectors)
    np.testing.assert_allclose(expansions, [0] * (len(expansions) - 1) + [-norm], rtol=1e-5)
    assert LAYOUT.compute_log_energies(vectors).argmax() == len(expansions) - 1
