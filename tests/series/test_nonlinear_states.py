"""States that are not linear and Gaussian, against a filter on a grid of the state and of one latent."""

import numpy as np
import pytest
from scipy import special, stats
from series_programs import build_model

from ppl_pfn.data.binding import bind_data
from ppl_pfn.density.likelihood import use_filtered_rows
from ppl_pfn.targets.laplace_states import LaplaceStateTarget, supports_laplace
from ppl_pfn.targets.posterior import Posterior, Resolution

SCALES, GAP = np.linspace(0.1, 1, 31)[:-1] + 0.015, 11
COUNTS = np.array([3, 1, 0, 2, 5, 9, 6, 12, 7, 3, 4, 0, 0, 1, 0, 0, 2, 6, 4, 8.0])
RETURNS = np.array(
    [0.2, -0.1, 0.4, -1.9, 2.6, -3.1, 0.8, 1.7, -0.3, 0.05, 0.2, 0, -0.1, 0.6, -0.02, 1.4, -2.2, 3.5, 1.1]
)
LEVELS = np.array([0.2, -0.3, 0.1, 4.0, 0.4, 0.9, 0.6, 2.4, 2.9, 2.5, 3.1, 0, 2.2, -1.0, 1.8, 1.4, 1.9, 1.1])
STATES = np.linspace(-7, 7, 281)
# The row, the data, the density of a state given the one before and the scale, and that of y given the state.
CASES = {
    "Poisson trend": (
        "h ~ Normal(previous(h, 0), scale); y ~ Poisson(exp(h + 1))",
        COUNTS,
        stats.norm.pdf,
        lambda y: stats.poisson.pmf(y, np.exp(STATES + 1)),
    ),
    "stochastic volatility": (
        "h ~ Normal(0.9 * previous(h, 0), scale); y ~ Normal(0, exp(h / 2))",
        RETURNS,
        lambda state, before, scale: stats.norm.pdf(state, 0.9 * before, scale),
        lambda y: stats.norm.pdf(y, 0, np.exp(STATES / 2)),
    ),
    "outliers": (
        "h ~ Normal(previous(h, 0), scale); y ~ StudentT(3, h, 0.4)",
        LEVELS,
        stats.norm.pdf,
        lambda y: stats.t.pdf(y, 3, STATES, 0.4),
    ),
    "jumps": (
        "h ~ StudentT(4, previous(h, 0), scale); y ~ Normal(h, 1)",
        LEVELS,
        lambda state, before, scale: stats.t.pdf(state, 4, before, scale),
        lambda y: stats.norm.pdf(y, STATES),
    ),
    "density dependence": (
        "n ~ LogNormal(log(previous(n, 1)) + 0.2 * (1 - previous(n, 1)), scale); h = log(n); y ~ Poisson(4 * n)",
        COUNTS,
        lambda state, before, scale: stats.norm.pdf(state, before + 0.2 * (1 - np.exp(before)), scale),
        lambda y: stats.poisson.pmf(y, 4 * np.exp(STATES)),
    ),
}


def smooth_on_grid(y, compute_transition, compute_emission):
    """p(state, y | scale) as (row, scale, state), and log p(row | earlier rows) under a uniform scale."""
    kernels = compute_transition(STATES, STATES[:, None], SCALES[:, None, None]) * (STATES[1] - STATES[0])
    emissions = [np.ones(len(STATES)) if np.isnan(value) else compute_emission(value) for value in y]
    forward, backward = [kernels[:, len(STATES) // 2] * emissions[0]], [np.ones((len(SCALES), len(STATES)))]
    for emission, later in zip(emissions[1:], emissions[:0:-1], strict=True):
        forward.append(np.vecmat(forward[-1], kernels) * emission)
        backward.insert(0, np.matvec(kernels, later * backward[0]))
    return np.multiply(forward, backward), np.diff(np.log(np.sum(forward, axis=2).mean(axis=1)), prepend=0)


@pytest.mark.parametrize("name", CASES)
def test_posterior_evidence_and_states(name):
    row, y, *densities = CASES[name]
    y = np.append(np.where(np.arange(len(y)) == GAP, np.nan, y), np.nan)
    joint, log_rows = smooth_on_grid(y, *densities)
    fit = build_model("scale ~ Uniform(0.1, 1)", f"{row}; return y").fit({"y": y})

    weights = special.softmax(np.log(joint[-2].sum(axis=1)))
    assert fit.latents()["scale"].mean() == pytest.approx(weights @ SCALES, abs=0.02)
    assert fit.compute_log_evidence() == pytest.approx(log_rows[:-1].sum(), abs=0.08)
    marginals = joint.sum(axis=1) / joint.sum(axis=(1, 2))[:, None]
    means = marginals @ STATES
    sds, states = np.sqrt(marginals @ STATES**2 - means**2), fit.predict_rows(fit.rows, target="h")
    np.testing.assert_allclose((states.mean - means) / sds, 0, atol=0.1)
    np.testing.assert_allclose(states.sd, sds, rtol=0.1)


def test_leave_future_out_of_counts():
    row, y, *densities = CASES["Poisson trend"]
    fit = build_model("scale ~ Uniform(0.1, 1)", f"{row}; return y").fit({"y": y})
    np.testing.assert_allclose(fit.predict().log_prob(y), smooth_on_grid(y, *densities)[1], atol=0.12)


def test_laplace_on_a_band_equals_laplace_on_a_dense_matrix():
    count, lag = 100, np.eye(100, k=-1)
    y = np.random.default_rng(0).poisson(np.exp(1 + np.sin(np.arange(count) / 5)))
    row = (
        "h ~ Normal(1.2 * previous(h, 1) - 0.3 * previous(h, 0, lag=2), scale); u ~ Normal(0.5 * previous(u, 0), 0.2);"
        "y ~ Poisson(exp(h + u - 0.4 * previous(u, 0))); return y"
    )
    model = build_model("scale ~ Uniform(0.1, 0.5)", row)
    posterior = Posterior(use_filtered_rows(model.likelihood), bind_data(model.program, {"y": y}).rows, Resolution())
    trend, cycle = np.linalg.inv(np.eye(count) - 1.2 * lag + 0.3 * lag @ lag), np.linalg.inv(np.eye(count) - 0.5 * lag)
    mean, factor = 1.2 * trend[:, 0], np.hstack([0.3 * trend, 0.2 * (cycle - 0.4 * lag @ cycle)])
    noise = np.zeros(2 * count)
    for _ in range(30):
        rates = np.exp(mean + factor @ noise)
        precision = np.eye(2 * count) + factor.T * rates @ factor
        noise += 0.7 * np.linalg.solve(precision, factor.T @ (y - rates) - noise)
    expected = stats.poisson.logpmf(y, rates).sum() - 0.5 * (noise @ noise + np.linalg.slogdet(precision)[1])
    assert supports_laplace(posterior)
    target = LaplaceStateTarget(posterior, np.array([[1.0]]))
    assert target.compute_log_likelihood(np.array([[0.0], [np.nan]])) == pytest.approx([expected, -np.inf], abs=0.02)


def test_many_latents_beside_counts_are_sampled_under_laplaces_method():
    """The effects sum to a Normal(1, 0.001), so the evidence is that of the program with the constant 1."""
    prior = "scale ~ Uniform(0.1, 1); effects[16] ~ Normal(1 / 16, 0.00025); offset = sum(effects)"
    row, y, *densities = CASES["Poisson trend"]
    model = build_model(prior, f"{row.replace('h + 1', 'h + offset')}; return y")
    rows = bind_data(model.program, {"y": y}).rows
    assert supports_laplace(Posterior(use_filtered_rows(model.likelihood), rows, Resolution()))
    fit = model.fit({"y": y})
    assert fit.compute_log_evidence() == pytest.approx(smooth_on_grid(y, *densities)[1].sum(), abs=0.12)


def test_a_long_series_of_counts_has_the_evidence_of_the_grid():
    row, _, *densities = CASES["Poisson trend"]
    y = np.tile(COUNTS, 5)
    fit = build_model("scale ~ Uniform(0.1, 1)", f"{row}; return y").fit({"y": y})
    assert fit.compute_log_evidence() == pytest.approx(smooth_on_grid(y, *densities)[1].sum(), abs=0.12)
