"""Posterior draws with their Monte Carlo error, and joint draws of a GP."""

import numpy as np
import pytest
from scipy import special, stats

import ppl_pfn
from ppl_pfn.diagnostics.monte_carlo_error import compute_draw_ess
from ppl_pfn.inference import draws as draws_module
from ppl_pfn.predictive import gp_residuals
from ppl_pfn.predictive.posterior_draws import BATCHES_PER_SET


def test_the_network_does_not_change_the_draws(line, line_data):
    with_network, without = (line.fit(line_data, engine=engine).latents(200)["s"] for engine in ("pfn", "particles"))
    assert np.array_equal(with_network, without)


def test_the_probabilities_of_a_discrete_latent(model):
    program = model(
        "k ~ Categorical([0.5, 0.3, 0.2]); d ~ Normal(0, 0.5); return k, d", "y ~ Normal(k * k * d, 1); return y"
    )
    y = np.random.default_rng(0).normal(0.25, 1, 60)
    log_evidences = stats.norm(0, np.sqrt(1 / 60 + np.array([0, 1, 16]) / 4)).logpdf(y.mean())
    counts = np.bincount(ppl_pfn.posterior(program.fit({"y": y}), draws=10_000)["k"].astype(int))
    assert counts / 10_000 == pytest.approx(special.softmax(log_evidences + np.log([0.5, 0.3, 0.2])), abs=0.02)


def test_more_draws_come_from_more_particles(model):
    fit = model("r ~ Gamma(2, 1); return r", "y ~ Poisson(r); return y").fit({"y": [3, 1, 4]})
    latents, exact = ppl_pfn.posterior(fit, draws=40_000), stats.gamma(10, scale=1 / 4)
    assert len(np.unique(latents["r"])) > 20_000 and latents.ess[0] > 15_000
    assert stats.kstest(latents["r"], exact.cdf).statistic < 0.012


def test_draws_do_not_depend_on_earlier_calls(line, line_data):
    used, fresh = line.fit(line_data), line.fit(line_data)
    used.latents(5000)
    assert np.array_equal(used.latents(2000)["a"], fresh.latents(2000)["a"])


def test_the_monte_carlo_error_matches_the_spread_between_seeds(groups, groups_data):
    results = [ppl_pfn.posterior(groups.fit(groups_data, seed=seed), draws=2000) for seed in range(8)]
    spread = np.std([result.mean for result in results], axis=0, ddof=1)
    ratios = spread / np.mean([result.mcse for result in results], axis=0)
    assert 0.5 < np.median(ratios) < 1.3 and ratios.max() < 2


def test_batch_means_see_repeated_particles_and_disagreeing_sets():
    rng, batches = np.random.default_rng(0), np.arange(9600) // 50
    independent, repeated = rng.normal(size=9600), np.repeat(rng.normal(size=960), 10)
    shifted = independent + batches // BATCHES_PER_SET % 2
    ess = compute_draw_ess(np.column_stack([independent, repeated, shifted, np.ones(9600)]), batches)
    assert ess[0] > 4000 and 400 < ess[1] < 1300 and ess[2] < 50 and ess[3] == 9600


def test_a_low_ess_is_reported(line, line_data, monkeypatch):
    monkeypatch.setattr(draws_module, "MIN_ESS", 1e6)
    with pytest.warns(ppl_pfn.UnreliableWarning, match=r"ESS \d+ is below"):
        assert not ppl_pfn.posterior(line.fit(line_data)).reliable


def test_the_table_shows_the_digits_that_the_error_supports():
    draws = np.random.default_rng(0).normal([1234.5678, 0.00123456], [200, 0.00002], (1000, 2))
    draws += [1234.5678, 0.00123456] - draws.mean(axis=0)
    table = ppl_pfn.Latents(("a", "b"), ("a", "b"), draws, np.array([100.0, 100.0]), False).table()
    header, *rows = (line.split() for line in table.to_text().splitlines())
    assert header == ["latent", "mean", "sd", "q5", "q50", "q95", "mcse", "ess"]
    assert [row[1] for row in rows] == ["1230", "0.001235"]
    assert table["mean"] == pytest.approx([1234.5678, 0.00123456])


def compute_matern32(left, right, lengthscale):
    distances = np.sqrt(3) * np.abs(left[:, None] - right) / lengthscale
    return (1 + distances) * np.exp(-distances)


@pytest.mark.parametrize("max_block_size", [1536, 100])
def test_joint_draws_of_a_rough_gp(model, monkeypatch, max_block_size):
    monkeypatch.setattr(gp_residuals, "MAX_BLOCK_SIZE", max_block_size)
    monkeypatch.setattr(gp_residuals, "CELL_COUNT", 128)
    program = model('f ~ GP("matern32", 2, 1); return f', "input x; y ~ Normal(f(x), 0.05); return x, y")
    x, query = np.array([3.0, 20, 21]), np.linspace(0, 40, 400)
    cross = compute_matern32(query, x, 2)
    covariance = compute_matern32(query, query, 2) + 0.0025 * np.eye(400)
    covariance -= cross @ np.linalg.solve(compute_matern32(x, x, 2) + 0.0025 * np.eye(3), cross.T)
    draws = program.fit({"x": x, "y": [1, 0, -1]}).predict({"x": query}).sample(1000)
    assert draws.sum(axis=1).std() == pytest.approx(np.sqrt(covariance.sum()), rel=0.08)
    differences = np.diag(np.diff(np.diff(covariance, axis=0), axis=1))
    assert np.diff(draws).var(axis=0).mean() == pytest.approx(differences.mean(), rel=0.05)


def test_joint_draws_of_a_smooth_gp_are_smooth(model):
    program = model(
        'l ~ Uniform(1, 3); f ~ GP("rbf", l, 1); return l, f', "input x; y ~ Normal(f(x), 0.001); return x, y"
    )
    fit, query = program.fit({"x": [-100.0], "y": [0.0]}), {"x": np.arange(300) * 0.01}
    expected = 0.01**2 / 3  # the mean of (step / l) ** 2
    assert np.diff(fit.predict(query).sample(1000)).var() == pytest.approx(expected + 2e-6, rel=0.12)
    assert np.diff(ppl_pfn.posterior(fit, query, draws=1000).draws[:, 1:]).var() == pytest.approx(expected, rel=0.12)


def test_joint_draws_of_a_gp_that_a_row_calls_twice(model):
    program = model('f ~ GP("rbf", 1, 1); return f', "input a, b; y ~ Normal(f(a) - f(b), 0.1); return a, b, y")
    draws = program.fit({"a": [-50], "b": [-60], "y": [0]}).predict({"a": [0, 10, 20], "b": [10, 20, 0]}).sample(2000)
    assert draws.std(axis=0) == pytest.approx(np.sqrt(2.01), rel=0.06)
    assert draws.sum(axis=1).std() == pytest.approx(np.sqrt(0.03), rel=0.06)
