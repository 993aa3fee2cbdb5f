"""Programs with `factor`, against closed forms and against the same models written without it."""

import numpy as np
import pytest
from scipy import special, stats

import ppl_pfn
from ppl_pfn.data.binding import bind_data
from ppl_pfn.targets.posterior import Posterior, Resolution
from ppl_pfn.targets.rescaled import RescaledPosterior, find_scaled_effects, fit_sites

CHAIN = "v[12] ~ Normal(0, 5); factor(-0.5 * ((v[1:] - v[:-1]) / 0.3) ** 2); return v"
CHAIN_ROW = "input t; y ~ Normal(v[t], 0.5); return t, y"
DIFFERENCES = np.diff(np.eye(12), axis=0)
CHAIN_COVARIANCE = np.linalg.inv(np.eye(12) / 25 + DIFFERENCES.T @ DIFFERENCES / 0.09)
CHAIN_DATA = {"t": np.array([0, 1, 2, 5, 6, 6, 9]), "y": np.array([1.0, 1.4, 0.7, 2.2, 2.9, 2.4, 1.8])}
LINE_PRIOR = "a ~ Normal(0, 2); b ~ Normal(0, 1); return a, b"


def predict_chain(t, y, queries):
    noisy = CHAIN_COVARIANCE[np.ix_(t, t)] + 0.25 * np.eye(len(t))
    gain = np.linalg.solve(noisy, CHAIN_COVARIANCE[t]).T
    variances = (CHAIN_COVARIANCE - gain @ CHAIN_COVARIANCE[t]).diagonal() + 0.25
    return stats.norm((gain @ y)[queries, None], np.sqrt(variances)[queries, None])


def test_quadratic_prior_factor(model, kl_from, tmp_path):
    model(CHAIN, CHAIN_ROW).fit(CHAIN_DATA, progress=False).save(tmp_path / "chain.fit")
    fit, (t, y) = ppl_pfn.load_fit(tmp_path / "chain.fit"), CHAIN_DATA.values()
    assert kl_from(fit.predict({"t": [3, 6, 11]}), predict_chain(t, y, [3, 6, 11])) < 0.005
    assert fit.leave_one_out().mean[-1] == pytest.approx(predict_chain(t[:-1], y[:-1], [9]).mean().item(), abs=0.06)
    marginal = stats.multivariate_normal(cov=CHAIN_COVARIANCE[np.ix_(t, t)] + 0.25 * np.eye(len(t)))
    assert fit.compute_log_evidence() == pytest.approx(marginal.logpdf(y), abs=0.15)


def test_prior_factor_applies_with_no_rows(model):
    prior = ppl_pfn.prior(model(CHAIN, CHAIN_ROW), draws=2000)
    np.testing.assert_allclose(prior.sd, np.sqrt(CHAIN_COVARIANCE.diagonal()), rtol=0.08)
    assert np.diff(prior.draws).std() == pytest.approx(0.3, rel=0.08)


@pytest.mark.parametrize("likelihood", ["Normal(v[t] + a[g], 0.5)", "Poisson(exp(v[t] + a[g]))"])
def test_factor_with_a_latent_scale_equals_a_random_walk(model, kl_from, likelihood):
    shared, row = (
        "s ~ LogNormal(-1, 0.5); a[g] ~ Normal(0, 0.2)",
        f"input t, g: category; y ~ {likelihood}; return t, g, y",
    )
    rng = np.random.default_rng(0)
    t = rng.integers(0, 11, 40)
    data, queries = {"t": t, "g": np.arange(40) % 14, "y": rng.poisson(2 + t / 3)}, {"t": [0, 5, 11], "g": [0, 1, 99]}
    walk = model(f"{shared}; z[12] ~ Normal(0, 1); v = 2 * z[0] + s * (cumsum(z) - z[0]); return v, a", row)
    penalized = model(
        f"{shared}; v[12] ~ Normal(0, 100); factor(-0.5 * (v[0] / 2) ** 2); for i in range(1, 12):; "
        "    factor(-0.5 * ((v[i] - v[i - 1]) / s) ** 2 - log(s)); return v, a",
        row,
    )
    expected, actual = (variant.fit(data, progress=False).predict(queries) for variant in (walk, penalized))
    assert kl_from(actual, expected) < 0.01


def test_prior_factor_that_is_not_quadratic(model, kl_from):
    row = "input g: category; y ~ Bernoulli(logits=m + a[g]); return g, y"
    effects = "a[g] ~ StudentT(4, 0, 1); return m, a"
    data = {"g": np.arange(30) % 15, "y": np.arange(30) % 5 > 0}
    tilted = model(
        f"m ~ Uniform(-12, 12); if m > -1:;     factor(-abs(m + 1) * 2); else:;     factor(2 * m + 2); {effects}", row
    )
    expected, actual = (
        variant.fit(data, progress=False).latents(2000)["m"]
        for variant in (model(f"m ~ Laplace(-1, 0.5); {effects}", row), tilted)
    )
    assert actual.mean() == pytest.approx(expected.mean(), abs=0.08)
    assert actual.std() == pytest.approx(expected.std(), rel=0.12)


@pytest.mark.parametrize(
    ("family", "support", "log_density"),
    [
        ("Cauchy(a + b * x, 1)", "Cauchy(0, 1e4)", "-log1p((y - a - b * x) ** 2)"),
        ("Exponential(exp(a + b * x))", "Uniform(0, 1e4)", "a + b * x - y * exp(a + b * x)"),
        ("Poisson(exp(a + b * x))", "DiscreteUniform(0, 100)", "[y, 1] @ [a + b * x, -exp(a + b * x)] - lgamma(y + 1)"),
    ],
)
def test_custom_likelihood(model, family, support, log_density):
    rng = np.random.default_rng(0)
    x = rng.normal(size=15)
    data, queries = {"x": x, "y": 1 + rng.poisson(np.exp(x / 2))}, {"x": [-1, 0.5]}
    rows = f"y ~ {family}", f"y ~ {support}; factor({log_density})"
    fits = [model(LINE_PRIOR, f"input x; {row}; return x, y").fit(data, progress=False) for row in rows]
    expected, actual = (fit.predict(queries) for fit in fits)
    values = expected.quantile([0.05, 0.3, 0.6, 0.95])
    np.testing.assert_allclose(actual.cdf(values), expected.cdf(values), atol=0.015)
    np.testing.assert_allclose(actual.log_prob([2, 3]), expected.log_prob([2, 3]), atol=0.06)
    np.testing.assert_allclose(
        (actual.sample(2000) <= values[:, 2]).mean(axis=0), expected.cdf(values)[:, 2], atol=0.04
    )
    assert abs(ppl_pfn.compare({"family": fits[0], "custom": fits[1]}).difference).max() < 0.4


def test_row_factor_counts_only_on_its_branch(model, kl_from):
    program = model(
        "m ~ Normal(0, 2); return m",
        "input z; y ~ Normal(m, 1); if z < 0:;     return z, y; factor(-0.5 * (z - m) ** 2); return z, y",
    )
    prediction = program.fit({"z": [3, -1, 4], "y": [0.5, 1, 2]}, progress=False).predict({"z": [9]})
    assert kl_from(prediction, stats.norm([[10.5 / 5.25]], np.sqrt(1 + 1 / 5.25))) < 0.005


def test_row_factor_weighs_hidden_draws(model):
    program = model("m = 0; return m", "input z; c ~ Bernoulli(0.5); factor(c * z); y ~ Normal(10 * c, 1); return z, y")
    fit, expected = program.fit(progress=False), special.expit([-1, 2])
    np.testing.assert_allclose(fit.predict({"z": [-1, 2]}).mean, 10 * expected, atol=0.05)
    np.testing.assert_allclose(fit.predict({"z": [-1, 2]}, target="c").mean, expected, atol=0.04)


def test_effort_0_steps_to_the_samplers_and_simulation_is_refused(model):
    program = model(CHAIN, CHAIN_ROW)
    fit = program.fit(CHAIN_DATA, effort=0, progress=False)
    assert fit.predict({"t": [0]}).diagnostics.effort == 1 and "the samplers answer" in fit.notices[-1]
    with pytest.raises(ppl_pfn.ProgramError, match="cannot be simulated"):
        ppl_pfn.simulate(program, {"t": [0]})


@pytest.mark.parametrize(
    ("prior", "row", "message"),
    [
        ("factor(-a)", "y ~ Normal(0, 1)", "cannot run over the levels of `g`"),
        ('factor(a["x"])', "y ~ Normal(0, 1)", "a factor depends on this value"),
        ("pass", "input y; factor(-y)", "give its range in place of `input`"),
        ("pass", "log(y) ~ Normal(0, 1); factor(-y)", "not a plain draw"),
        ("pass", "c ~ Bernoulli(0.5); y ~ Normal(0, 1); factor(c * y)", "`c`, which is hidden or missing"),
        ("pass", "e ~ Normal(0, 1); y = 2 * e; factor(-abs(e))", "has no density"),
        ("pass", "z ~ Normal(previous(z, 0), 1); y ~ Normal(z, 1); factor(-z * z)", "hidden states cannot"),
        ("pass", "y ~ Normal(0, 1); z = factor(y)", "is a statement"),
    ],
)
def test_error_messages(model, prior, row, message):
    with pytest.raises(ppl_pfn.ProgramError, match=message):
        model(f"a[g] ~ Normal(0, 1); {prior}; return a", f"input g: category; {row}; return g, y")


@pytest.mark.parametrize("data", [None, {"y": [0.3, 1.2]}])
def test_hmc_target_includes_the_prior_factor(model, data):
    program = model(
        "s ~ Gamma(2, 2); v[3] ~ Normal(0, s); factor(-(v[1:] - s) ** 4); return v", "y ~ Normal(v[0], 1); return y"
    )
    posterior = Posterior(program.likelihood, bind_data(program.program, data).rows, Resolution())
    positions = np.random.default_rng(0).normal(size=(3, 4))
    plain = RescaledPosterior(posterior, {}).compute_log_density(positions)
    np.testing.assert_allclose(plain, posterior.compute_log_likelihood(positions) - 0.5 * (positions**2).sum(axis=1))
    target = RescaledPosterior(posterior, fit_sites(posterior, find_scaled_effects(posterior), positions))
    above, below = (target.compute_log_density(positions[0] + step * np.eye(4)) for step in (1e-6, -1e-6))
    np.testing.assert_allclose(target.compute_density_gradient(positions)[1][0], (above - below) / 2e-6, 1e-4, 1e-4)
