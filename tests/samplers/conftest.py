"""Posteriors with two continuous latents, whose exact distribution is a sum over a grid in SciPy."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest
from scipy import special, stats

import ppl_pfn
from ppl_pfn.data.binding import bind_data
from ppl_pfn.targets.posterior import Posterior, Resolution


def parse_model(prior, row, inputs="x"):
    """From the statements of each function, separated by semicolons. The target is `y`."""
    names = ", ".join(statement.split("~")[0].split("[")[0].strip() for statement in prior.split(";"))
    returned = ", ".join(name.split(":")[0].split("[")[0].strip() for name in inputs.split(","))
    prior, row = ("".join(f"    {line.strip()}\n" for line in text.split(";")) for text in (prior, row))
    return ppl_pfn.parse(
        f"def latent_prior():\n{prior}    return {names}\n"
        f"def sample_single_example({names}):\n    input {inputs}\n{row}    return {returned}, y\n"
    )


def build_posterior(prior, row, data, inputs="x", resolution=None):
    model = parse_model(prior, row, inputs)
    return Posterior(model.likelihood, bind_data(model.program, data).rows, resolution or Resolution())


@dataclass(frozen=True)
class KnownPosterior:
    posterior: Posterior
    positions: np.ndarray  # (cell, 2): the centres of a grid in whitened coordinates
    log_likelihood: np.ndarray
    step: float

    def get_log_masses(self, inverse_temperature=1.0):
        log_prior = stats.norm.logpdf(self.positions).sum(axis=1) + 2 * np.log(self.step)
        return inverse_temperature * self.log_likelihood + log_prior

    @property
    def log_evidence(self):
        return special.logsumexp(self.get_log_masses())

    def sample(self, shape, rng, inverse_temperature=1.0):
        cells = rng.choice(len(self.positions), shape, p=special.softmax(self.get_log_masses(inverse_temperature)))
        return self.positions[cells] + self.step * rng.uniform(-0.5, 0.5, (*shape, 2))

    def compute_distance(self, positions, weights=None, inverse_temperature=1.0):
        """The largest Kolmogorov-Smirnov distance of a marginal from the exact one."""
        masses = special.softmax(self.get_log_masses(inverse_temperature)).reshape(
            2 * [round(len(self.positions) ** 0.5)]
        )
        edges = np.unique(self.positions[:, 0]) + self.step / 2
        return max(
            np.abs(np.average(positions[:, axis] <= edges[:, None], 1, weights) - masses.sum(1 - axis).cumsum()).max()
            for axis in (0, 1)
        )


X = np.linspace(0.1, 2, 12)
NOISE = stats.norm.ppf((np.argsort(np.sin(7 * np.arange(12))) + 0.5) / 12)
# The prior, the row, the target's values, and the log likelihood of whitened coordinates u and v.
KNOWN_POSTERIORS = {
    "correlated": (
        "a ~ Normal(0, 1); b ~ Normal(0, 1)",
        "y ~ Normal(a + b * x, 1)",
        1 - X + NOISE,
        lambda u, v, y: stats.norm.logpdf(y, u + v * X),
    ),
    "skewed": (
        "m ~ Normal(0, 2); s ~ LogNormal(0, 1)",
        "y ~ Laplace(m, s)",
        0.5 + NOISE,
        lambda u, v, y: stats.laplace.logpdf(y, 2 * u, np.exp(v)),
    ),
    "curved": (
        "a ~ Normal(0, 1); b ~ Normal(0, 1)",
        "y ~ Normal(a + b * b * 0.8, 1)",
        1 + NOISE,
        lambda u, v, y: stats.norm.logpdf(y, u + 0.8 * v * v),
    ),
    "bimodal": (
        "a ~ Normal(0.3, 1); b ~ Normal(0, 1)",
        "y ~ Normal(abs(a) * x + 0.2 * b, 1)",
        1.2 * X + NOISE,
        lambda u, v, y: stats.norm.logpdf(y, np.abs(u + 0.3) * X + 0.2 * v),
    ),
}


@cache
def build_known_posterior(name):
    prior, row, y, compute_log_likelihood = KNOWN_POSTERIORS[name]
    axis = np.linspace(-5, 5, 250)
    positions = np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1).reshape(-1, 2)
    log_likelihood = compute_log_likelihood(positions[:, :1], positions[:, 1:], y).sum(axis=1)
    return KnownPosterior(build_posterior(prior, row, {"x": X, "y": y}), positions, log_likelihood, axis[1] - axis[0])


@pytest.fixture(params=KNOWN_POSTERIORS)
def known(request):
    return build_known_posterior(request.param)


@pytest.fixture(name="parse_model")
def parse_model_fixture():
    return parse_model


@pytest.fixture(name="build_posterior")
def build_posterior_fixture():
    return build_posterior
