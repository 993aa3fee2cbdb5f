"""A Dirichlet latent: exact draws under class counts, and its weights under a permutation of labels."""

import numpy as np
import pytest
from scipy import stats

import ppl_pfn
from ppl_pfn.language.distributions import FAMILIES
from ppl_pfn.targets.symmetry import ExchangeableGroup

PROGRAM = """
def latent_prior():
    p[shop, 5] ~ Dirichlet(0.002)
    return p

def sample_single_example(p):
    input shop: category
    y ~ Categorical(p[shop])
    return shop, y
"""


def test_sparse_counts_give_the_conjugate_posterior():
    data = {"shop": ["a"] * 90 + ["b"] * 3, "y": [1] * 60 + [4] * 30 + [0, 0, 2]}
    fit = ppl_pfn.parse(PROGRAM).fit(data)
    prediction, concentration = (
        fit.predict({"shop": ["a", "b"]}),
        0.002 + np.array([[0, 60, 0, 0, 30], [2, 0, 1, 0, 0]]),
    )
    assert prediction.diagnostics.reliable
    np.testing.assert_allclose(prediction.probabilities, concentration / concentration.sum(axis=1)[:, None], atol=0.015)
    draws = fit.latents(4000)["p"]
    assert stats.kstest(draws[:, 0, 4], stats.beta(30.002, 60.008).cdf).statistic < 0.05
    assert (draws[:, 0, 2] < 1e-100).mean() == pytest.approx(stats.beta(0.002, 90).cdf(1e-100), abs=0.04)


@pytest.mark.parametrize("concentration", [0.05, 1.0, 4.0])
def test_permuted_labels_carry_their_weights(concentration):
    positions, order = np.random.default_rng(0).standard_normal((50, 6)), np.array([[2, 0, 1]])
    group = ExchangeableGroup(np.arange(3)[:, None], simplices=(((3, 4, 5), concentration),))
    before, after = (
        FAMILIES["Dirichlet"].transform_standard_normal(
            noise.T[3:, None, :, None], np.full((3, 1, 1, 1), concentration)
        )
        for noise in (positions, group.permute(positions, order))
    )
    np.testing.assert_allclose(after, before[order[0]], rtol=1e-8)
