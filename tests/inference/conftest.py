import numpy as np
import pytest

import ppl_pfn
from ppl_pfn.predictive.binning import bin_probabilities, compute_kl_divergence

LEVELS = np.array([0.005, 0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.975, 0.995])


@pytest.fixture
def model():
    """A model from the statements of its two functions, separated by semicolons or given as indented lines."""

    def make(prior, row):
        def block(text):
            return "".join(f"    {line.removeprefix(' ')}\n" for line in text.split(";"))

        names = prior.rpartition("return")[2].strip()
        return ppl_pfn.parse(f"def latent_prior():\n{block(prior)}\ndef sample_single_example({names}):\n{block(row)}")

    return make


@pytest.fixture
def kl():
    """The mean KL divergence of a prediction from an exact CDF, over bins at `edges` (query, edge)."""

    def divergence(prediction, edges, cdf):
        edges, cdf = (np.broadcast_to(table, (len(prediction), np.shape(table)[-1])) for table in (edges, cdf))
        return compute_kl_divergence(bin_probabilities(cdf.T), bin_probabilities(prediction.cdf(edges).T)).mean()

    return divergence


@pytest.fixture
def kl_from(kl):
    """The same, from a frozen SciPy distribution with parameters (query, 1), or from another prediction."""

    def divergence(prediction, exact):
        edges = exact.ppf(LEVELS) if hasattr(exact, "ppf") else exact.quantile(LEVELS)
        return kl(prediction, edges, exact.cdf(edges))

    return divergence


@pytest.fixture
def line(model):
    return model(
        "a ~ Normal(0, 5); b ~ Normal(0, 5); s ~ HalfNormal(2); return a, b, s",
        "input x; y ~ Normal(a + b * x, s); return x, y",
    )


@pytest.fixture
def line_data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=15)
    return {"x": x, "y": 1 + 2 * x + 0.5 * rng.normal(size=15)}


@pytest.fixture
def groups(model):
    return model(
        "mu ~ Normal(0, 5); tau ~ HalfNormal(2); a[g] ~ Normal(mu, tau); s ~ HalfNormal(1); return mu, tau, a, s",
        "input g: category; y ~ Normal(a[g], s); return g, y",
    )


@pytest.fixture
def groups_data():
    rng = np.random.default_rng(1)
    level = np.repeat(np.arange(14), [1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6])
    return {"g": [f"g{i}" for i in level], "y": 2 * rng.normal(size=14)[level] + 0.3 * rng.normal(size=len(level))}
