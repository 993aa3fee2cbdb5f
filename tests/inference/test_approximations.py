import numpy as np
import pytest
from scipy import special, stats

from ppl_pfn.language.distributions import FAMILIES
from ppl_pfn.predictive.approximations import ApproximateEvaluator


class StubNode:
    def __init__(self, name):
        self.attr = FAMILIES[name]


def get_cases():
    """Each family with 400 linked parameters (1, particle, 1), ordinary and extreme, and SciPy's distributions."""
    rng = np.random.default_rng(0)
    shape, size = np.exp(rng.uniform(-1, 5, (1, 400, 1))), np.exp(rng.uniform(-1, 9, (1, 400, 1)))
    logits, total = rng.normal(0, 3, shape.shape), np.ceil(size)
    return {
        "StudentT": ((shape, logits, size), stats.t(shape, logits, size)),
        "Binomial": ((total, logits), stats.binom(total, special.expit(logits))),
        "NegativeBinomial2": ((np.log(size), shape), stats.nbinom(shape, shape / (shape + size))),
        "Poisson": ((np.log(size),), stats.poisson(size)),
    }


@pytest.mark.parametrize("name", get_cases())
def test_cdfs_and_lattice_draws_match_scipy(name):
    (parameters, distribution), node = get_cases()[name], StubNode(name)
    noise = np.linspace(-3, 3, 13)[:, None, None, None]
    quantiles = distribution.ppf(special.ndtr(noise))
    evaluator = ApproximateEvaluator({node: noise})
    with np.errstate(all="ignore"):
        cdf, draws = evaluator.cdf(node, quantiles, *parameters), evaluator.draw(node, *parameters)
    assert np.abs(cdf - distribution.cdf(quantiles)).max() < 4e-4
    offsets = np.abs(quantiles - distribution.median())
    tolerance = 0.005 * offsets + 1e-9 if name == "StudentT" else 1 + 0.1 * distribution.std()
    assert (np.abs(draws - quantiles) <= tolerance).all()
