"""Regressions on many correlated columns."""

from typing import Any

import numpy as np
from scipy.special import expit

from benchmarks.expensive.case import Case
from ppl_pfn.numerics.arrays import Array


def _draw_columns(rng: np.random.Generator, row_count: int, column_count: int) -> Array:
    """(row, column), with five common factors."""
    shared = rng.normal(size=(row_count, 5)) @ rng.normal(0, 0.3, (5, column_count))
    return shared + 0.75 * rng.normal(size=(row_count, column_count))


def _draw_sparse_coefficients(rng: np.random.Generator, column_count: int) -> Array:
    return np.append(rng.choice([-1, 1], 8) * np.geomspace(0.15, 1.5, 8), np.zeros(column_count - 8))


def build_wide_logistic(rng: np.random.Generator) -> Case:
    x = _draw_columns(rng, 1500, 150)
    y = rng.binomial(1, expit(x @ rng.normal(0, 0.15, 150) - 0.5))

    def define_model(jnp: Any, dist: Any, sample: Any) -> tuple[Any, dict[str, Any]]:
        a, w = sample(dist.Normal(0, 2.5)), sample(dist.Normal(), 150)
        return dist.Bernoulli(logits=a + x @ w), {"a": a, "w": w}

    prior, row = "a ~ Normal(0, 2.5)\nw[150] ~ Normal(0, 1)", "input x[150]\ny ~ Bernoulli(logits=a + w @ x)"
    return Case(prior, row, {"x": x, "y": y}, define_model)


def build_lasso(rng: np.random.Generator) -> Case:
    x = _draw_columns(rng, 600, 200)
    y = x @ _draw_sparse_coefficients(rng, 200) + rng.normal(size=600)

    def define_model(jnp: Any, dist: Any, sample: Any) -> tuple[Any, dict[str, Any]]:
        scale, sigma = sample(dist.HalfCauchy(1)), sample(dist.HalfNormal(2))
        w = scale * sample(dist.Laplace(), 200)
        return dist.Normal(x @ w, sigma), {"scale": scale, "sigma": sigma, "w": w}

    prior = "scale ~ HalfCauchy(1)\nsigma ~ HalfNormal(2)\nw[200] ~ Laplace(0, scale)"
    return Case(prior, "input x[200]\ny ~ Normal(w @ x, sigma)", {"x": x, "y": y}, define_model)


def build_horseshoe(rng: np.random.Generator) -> Case:
    x = _draw_columns(rng, 300, 100)
    y = x @ _draw_sparse_coefficients(rng, 100) + rng.normal(size=300)

    def define_model(jnp: Any, dist: Any, sample: Any) -> tuple[Any, dict[str, Any]]:
        tau, sigma = sample(dist.HalfCauchy(0.1)), sample(dist.HalfNormal(2))
        w = tau * sample(dist.HalfCauchy(1), 100) * sample(dist.Normal(), 100)
        return dist.Normal(x @ w, sigma), {"tau": tau, "sigma": sigma, "w": w}

    prior = "tau ~ HalfCauchy(0.1)\nsigma ~ HalfNormal(2)\nlocal[100] ~ HalfCauchy(1)\nw[100] ~ Normal(0, tau * local)"
    return Case(prior, "input x[100]\ny ~ Normal(w @ x, sigma)", {"x": x, "y": y}, define_model)
