"""Latents with other priors than the Normal are integrated out too."""

import numpy as np
import pytest
from scipy import special, stats

from ppl_pfn.language.distributions.location_scale import Cauchy, Laplace, Logistic, StudentT

PRIORS = {
    "StudentT(3, 1, 2)": stats.t(3, 1, 2),
    "Cauchy(0, 1)": stats.cauchy(),
    "Laplace(0, 2)": stats.laplace(0, 2),
    "Logistic(0, 1)": stats.logistic(),
    "Uniform(-1, 4)": stats.uniform(-1, 5),
    "HalfNormal(2)": stats.halfnorm(0, 2),
}


@pytest.mark.parametrize(
    ("family", "shape", "exact"),
    [
        (StudentT, [2.5], stats.t(2.5)),
        (Cauchy, [], stats.cauchy),
        (Laplace, [], stats.laplace),
        (Logistic, [], stats.logistic),
    ],
)
def test_a_normal_with_the_random_scale_is_the_family(family, shape, exact):
    scales = family().compute_normal_scale(special.ndtri((np.arange(20_000) + 0.5) / 20_000), *shape)
    values = np.array([-8, -2, -0.3, 1])
    assert special.ndtr(values[:, None] / scales).mean(axis=1) == pytest.approx(exact.cdf(values), abs=1e-4)


def fit_ridge(model, prior, total):
    """One exact row fixes a * exp(c) + b, so that the posterior is a thin curved sheet."""
    program = model(
        f"a ~ {prior}; b ~ {prior}; c ~ Normal(0, 1); return a, b, c",
        "input x; y ~ Normal(a * exp(c) * x + b * (2 - x), 0.001 + (x - 1) ** 2); return x, y",
    )
    return program.fit({"x": [1.0], "y": [total]}, effort=2).predict({"x": [0.0]})


@pytest.mark.parametrize("prior", PRIORS)
def test_a_thin_ridge_against_quadrature(model, kl, prior):
    exact, total = PRIORS[prior], 3.0
    b, c = (distribution.ppf((np.arange(n) + 0.5) / n) for distribution, n in ((exact, 2000), (stats.norm, 300)))
    weights = (exact.pdf((total - b[:, None]) * np.exp(-c)) * np.exp(-c)).sum(axis=1)
    edges = np.linspace(-3, 8, 12)
    cdf = special.ndtr((edges[:, None] - 2 * b) / 1.001) @ weights / weights.sum()
    prediction = fit_ridge(model, prior, total)
    assert prediction.diagnostics.reliable
    assert kl(prediction, edges, cdf) < 0.004


def test_data_beyond_a_bound_press_the_latent_against_it(model, kl_from):
    program = model(
        "a ~ Uniform(0, 1); tau ~ HalfNormal(0.001); u[g] ~ Normal(0, tau); return a, u",
        "input g: category; y ~ Normal(a + u[g], 1); return g, y",
    )
    fit = program.fit({"g": list("abcd") * 10, "y": np.full(40, 3.0)}, effort=2)
    exact = stats.truncnorm(-3 * 40**0.5, -2 * 40**0.5, 3, 40**-0.5)
    assert fit.latents(2000)["a"].mean() == pytest.approx(exact.mean(), abs=0.2 * exact.std())
    assert kl_from(fit.predict({"g": ["a"]}), stats.norm([[exact.mean()]], 1)) < 0.001


def test_a_posterior_far_narrower_than_its_prior_keeps_its_place(model):
    program = model(
        "w[12] ~ StudentT(3, 0, 1000); s ~ LogNormal(-11, 1); return w, s",
        "input x[12]; y ~ Normal(w @ x, s); return x, y",
    )
    rng = np.random.default_rng(0)
    x = rng.normal(size=(16, 12))
    y = x @ np.abs(rng.normal(0, 1000, 12)) + rng.normal(0, np.exp(-11), 16)
    prediction = program.fit({"x": x, "y": y}, effort=1).predict({"x": x})
    assert prediction.diagnostics.reliable
    assert np.abs((prediction.mean - x @ np.linalg.lstsq(x, y)[0]) / prediction.sd).max() < 0.15
