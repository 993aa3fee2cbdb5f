"""Multinomial counts under a Dirichlet prior, whose predictive is beta-binomial."""

import numpy as np
import pytest
from scipy import stats

import ppl_pfn

PRIOR = "p[3] ~ Dirichlet(1); return p"
COUNTS = np.array([[5, 2, 3], [1, 1, 4], [7, 3, 2]])
POSTERIOR = 1 + COUNTS.sum(axis=0)
VALUES = np.arange(9)


def assert_beta_binomial(prediction, total, a, b):
    np.testing.assert_allclose(prediction.cdf(VALUES[None])[0], stats.betabinom(total, a, b).cdf(VALUES), atol=0.02)


def test_items_as_columns(model):
    program = model(PRIOR, "input n; c ~ Multinomial(n, p); yes = c[0]; no = c[2]; return n, no, yes")
    fit = program.fit({"n": COUNTS.sum(axis=1), "yes": COUNTS[:, 0], "no": COUNTS[:, 2]}, progress=False)
    assert_beta_binomial(fit.predict({"n": [8]}), 8, POSTERIOR[0], POSTERIOR[1:].sum())
    assert_beta_binomial(fit.predict({"n": [8], "no": [3]}), 5, *POSTERIOR[:2])
    assert_beta_binomial(fit.predict({"n": [8], "yes": [2]}, target="no"), 6, *POSTERIOR[:0:-1])


def test_vector_as_columns(model):
    program = model(PRIOR, "input n; c ~ Multinomial(n, p); y ~ Normal(0, 1); return n, c, y")
    data = {"n": COUNTS.sum(axis=1), "c": COUNTS, "y": [0, 0, 0]}
    means = program.fit(data, progress=False).latents(2000)["p"].mean(axis=0)
    np.testing.assert_allclose(means, POSTERIOR / POSTERIOR.sum(), atol=0.01)
    assert (ppl_pfn.simulate(program, {"n": [4, 50]}, progress=False)[0]["c"].sum(axis=1) == [4, 50]).all()
    with pytest.raises(ppl_pfn.DataError, match="do not sum to the row's `n`"):
        program.fit(data | {"n": [10, 6, 13]})


def test_helper_may_have_the_name_of_a_distribution():
    program = ppl_pfn.parse(
        "def Pareto(m):\n    z ~ Normal(m, 1)\n    return z\ndef latent_prior():\n    factor = 3\n    return factor\n"
        "def sample_single_example(factor):\n    y = Pareto(factor)\n    return y\n"
    )
    assert program.fit(progress=False).predict({"y": [np.nan]}).mean == pytest.approx([3], abs=0.01)
