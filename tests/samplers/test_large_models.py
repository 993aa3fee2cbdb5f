"""Many columns, many levels and the work limit, against closed forms and grids."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

import ppl_pfn
from ppl_pfn.analysis import latents
from ppl_pfn.inference import pipeline
from ppl_pfn.language.distributions.discrete import OrderedLogistic
from ppl_pfn.samplers.config import SAMPLER_CONFIGS
from ppl_pfn.samplers.selection import sample_posterior


def test_wide_regression_has_the_conjugate_noise_scale_and_evidence(build_posterior):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 100))
    y = x @ rng.normal(0, 0.3, 100) + rng.normal(size=600)
    prior, row = "s ~ LogNormal(0, 1); w[100] ~ Normal(0, 1)", "y ~ Normal(w @ x, s)"
    posterior = build_posterior(prior, row, {"x": x, "y": y}, "x[100]")
    result = sample_posterior(posterior.likelihood, posterior.rows, 1, rng)
    (eigenvalues, eigenvectors), grid = np.linalg.eigh(x @ x.T), np.linspace(-0.3, 0.3, 301)
    sds = np.sqrt(eigenvalues[:, None] + np.exp(2 * grid))
    log_masses = stats.norm.logpdf((y @ eigenvectors)[:, None], 0, sds).sum(axis=0) + stats.norm.logpdf(grid)
    (particles,) = result.particle_sets.values()
    assert result.strategy == "variational importance sampling"
    assert particles.weights @ particles.positions[:, 0] == pytest.approx(special.softmax(log_masses) @ grid, abs=0.004)
    assert particles.log_evidence == pytest.approx(special.logsumexp(log_masses) + np.log(0.002), abs=0.1)


@pytest.mark.parametrize("seed", range(2))
def test_scale_of_groups_with_constant_outcomes_has_many_effective_draws(parse_model, seed):
    outcomes, size = np.arange(15) < 5, 3
    model = parse_model("s ~ HalfCauchy(2); a[g] ~ Normal(0, s)", "y ~ Bernoulli(logits=a[g])", "g: category")
    fit = model.fit({"g": np.arange(15).repeat(size), "y": 1 * outcomes.repeat(size)}, seed=seed)
    levels = (np.arange(1000) + 0.5) / 1000
    scales = stats.halfcauchy(scale=2).ppf(levels)
    likelihood = (special.expit(scales[:, None] * stats.norm.ppf(levels)) ** size).mean(axis=1) ** 15
    draws, cdf = ppl_pfn.posterior(fit), likelihood.cumsum() / likelihood.sum()
    assert draws.ess[0] > 600
    assert stats.ks_1samp(draws["s"], lambda x: np.interp(x, scales, cdf), method="asymp").statistic < 0.04


def test_coarse_leave_one_out_and_default_draws_on_many_levels(parse_model, monkeypatch):
    monkeypatch.setattr(pipeline, "MAX_PRECISE_LOO_ROWS", 100)
    monkeypatch.setattr(latents, "DEFAULT_VALUE_COUNT", 500 * 400)
    rng = np.random.default_rng(0)
    y = (rng.normal(size=(400, 1)) + rng.normal(size=(400, 3))).ravel()
    model = parse_model("a[g] ~ Normal(0, 1)", "y ~ Normal(a[g], 1)", "g: category")
    fit = model.fit({"g": np.arange(400).repeat(3), "y": y})
    sums, left_out = y.reshape(-1, 3).sum(axis=1), fit.leave_one_out()
    assert left_out.diagnostics.reliable
    assert left_out.mean == pytest.approx((sums.repeat(3) - y) / 3, abs=0.06)
    assert left_out.sd == pytest.approx(np.sqrt(4 / 3), abs=0.08)
    draws = ppl_pfn.posterior(fit)
    assert draws.draws.shape == (500, 400)
    assert draws.mean == pytest.approx(sums / 4, abs=0.12)


def test_effort_stops_at_its_work_limit_and_a_higher_one_answers(parse_model, monkeypatch):
    monkeypatch.setitem(SAMPLER_CONFIGS, 1, replace(SAMPLER_CONFIGS[1], max_work=(3e5, 0)))
    model = parse_model("a ~ Normal(0, 1); s ~ HalfNormal(1)", "y ~ Normal(a * x, s)")
    data = {"x": np.arange(20.0), "y": np.arange(20) + np.sin(np.arange(20))}
    with pytest.warns(ppl_pfn.UnreliableWarning, match="work limit of effort 1"):
        model.fit(data, effort=1).predict({"x": [1.0]})
    diagnostics = model.fit(data).predict({"x": [1.0]}).diagnostics
    assert (diagnostics.reliable, diagnostics.effort) == (True, 2)


def test_scores_of_shared_cutpoints_match_differences():
    rng, family = np.random.default_rng(0), OrderedLogistic()
    value, predictor = np.arange(12.0)[None, None] % 4, 3 * rng.normal(size=(1, 5, 12))
    cutpoints = np.sort(2 * rng.normal(size=(3, 1, 5, 1)), axis=0)

    def difference(predictor_step, cutpoint_step):
        above, below = (
            family.log_prob(value, predictor + s * predictor_step, cutpoints + s * cutpoint_step) for s in (1, -1)
        )
        return (above - below) / 2e-6

    assert family.score(0, value, predictor, cutpoints) == pytest.approx(difference(1e-6, 0), abs=1e-5)
    expected = np.stack([difference(0, step[:, None, None, None]) for step in 1e-6 * np.eye(3)])
    assert family.score(1, value, predictor, cutpoints) == pytest.approx(expected, abs=1e-4)
