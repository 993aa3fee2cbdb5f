"""Adaptive HMC and its rescaled coordinates, against differences and closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import signal, special, stats

from ppl_pfn.numerics.autocorrelation import compute_autocorrelation_times
from ppl_pfn.numerics.segments import sum_by_code
from ppl_pfn.samplers.chains import AdaptiveHMC
from ppl_pfn.samplers.config import SAMPLER_CONFIGS
from ppl_pfn.samplers.selection import sample_posterior
from ppl_pfn.samplers.weights import merge_particles
from ppl_pfn.targets.fixed_scales import find_scale_coordinates
from ppl_pfn.targets.rescaled import RescaledPosterior, find_scaled_effects, fit_sites

INPUTS = "g: category, h: category, x"
# The prior, the row, and the names of the effects that are rescaled.
HIERARCHIES = {
    "centred": (
        "m ~ Normal(0, 2); s[2] ~ HalfNormal(1); a[g] ~ Normal(m, s[0]); b[h] ~ LogNormal(0, s[1])",
        "y ~ Poisson(exp(0.2 * b[h] * (a[g] + x)))",
        ["a", "b"],
    ),
    "scaled_in_row": (
        "z[g] ~ Normal(0, 1); m ~ Normal(0, 2); s ~ HalfCauchy(1); k ~ Gamma(3, 1); b[h] ~ Normal(0, 1)",
        "y ~ NegativeBinomial2(exp(m + s * z[g] + b[h] * x), k)",
        ["z"],
    ),
    "horseshoe": (
        "z[3] ~ Normal(0, 1); t ~ HalfNormal(1); local[3] ~ HalfCauchy(1); b[h] ~ Normal(0, 1); a[g] ~ Normal(0, 1)",
        "y ~ Normal((z * local * t) @ [1, x, x * x] + a[g] + b[h], 2)",
        ["z"],
    ),
}


def create_rows(rng, row_count=60):
    columns = {"g": rng.integers(14, size=row_count), "h": rng.integers(4, size=row_count)}
    return columns | {"x": rng.normal(size=row_count), "y": rng.poisson(2, row_count)}


@pytest.mark.parametrize("exponent", [1.0, 0.4])
@pytest.mark.parametrize("name", HIERARCHIES)
def test_rescaled_density_has_the_jacobian_of_its_map_and_an_exact_gradient(build_posterior, name, exponent):
    (prior, row, expected_names), rng = HIERARCHIES[name], np.random.default_rng(0)
    posterior = build_posterior(prior, row, create_rows(rng), INPUTS)
    effects = find_scaled_effects(posterior)
    assert [effect.latent.name for effect in effects] == expected_names
    sites = fit_sites(posterior, effects, 0.5 * rng.normal(size=(4, posterior.dimension)))
    sites[effects[0]] = replace(sites[effects[0]], exponent=exponent)
    target = RescaledPosterior(posterior, sites)
    position, steps = 0.5 * rng.normal(size=(1, posterior.dimension)), 1e-5 * np.eye(posterior.dimension)
    whitened = target.to_whitened(position)
    assert target.from_whitened(whitened)[0] == pytest.approx(position)
    jacobian = (target.to_whitened(position + steps) - target.to_whitened(position - steps)) / 2e-5
    expected = posterior.compute_log_likelihood(whitened) - (whitened**2).sum() / 2 + np.linalg.slogdet(jacobian)[1]
    assert target.compute_log_density(position) == pytest.approx(expected, abs=1e-6)
    differences = (target.compute_log_density(position + steps) - target.compute_log_density(position - steps)) / 2e-5
    for needs_value in (False, True):
        gradient = target.compute_density_gradient(position, needs_value)[1][0]
        assert gradient == pytest.approx(differences, rel=1e-4, abs=1e-4)


def test_only_the_items_of_a_vector_that_scale_effects_are_scale_coordinates(build_posterior):
    prior, row = "s[3] ~ HalfNormal(1); a[g] ~ Normal(0, s[1])", "y ~ Normal(a[g] + s[0] * x, s[2])"
    posterior = build_posterior(prior, row, create_rows(np.random.default_rng(0)), INPUTS)
    assert np.flatnonzero(find_scale_coordinates(posterior)).tolist() == [1]


@pytest.mark.parametrize("noise_sd", [3.0, 0.7, 0.02])
def test_chains_give_the_exact_scale_and_evidence_of_a_funnel(build_posterior, noise_sd):
    rng, level_count = np.random.default_rng(1), 20
    y = rng.normal(size=level_count) + noise_sd * rng.normal(size=level_count)
    prior, data = "s ~ HalfCauchy(2); a[g] ~ Normal(0, s)", {"g": np.arange(level_count), "y": y}
    posterior = build_posterior(prior, f"y ~ Normal(a[g], {noise_sd})", data, "g: category")
    starts = rng.normal(size=(32, posterior.dimension))
    with np.errstate(all="ignore"):
        particle_sets, info = AdaptiveHMC(starts, min_ess=1000)(posterior, SAMPLER_CONFIGS[1], rng)
    particles, grid = merge_particles([*particle_sets.values()]), np.linspace(-5, 5, 2001)
    scales = stats.halfcauchy(scale=2).ppf(stats.norm.cdf(grid))
    log_masses = stats.norm.logpdf(y[:, None], 0, np.hypot(scales, noise_sd)).sum(axis=0) + stats.norm.logpdf(grid)
    cdf = special.softmax(log_masses).cumsum()
    assert info.is_converged
    assert stats.ks_1samp(particles.positions[:, 0], lambda x: np.interp(x, grid, cdf)).statistic < 0.05
    assert particles.log_evidence == pytest.approx(special.logsumexp(log_masses) + np.log(0.005), abs=0.15)


def test_chains_in_two_modes_have_not_converged(build_posterior):
    rng = np.random.default_rng(0)
    data = {"g": np.arange(13), "y": 9 + 0.1 * rng.normal(size=13)}
    posterior = build_posterior(
        "m ~ Normal(0, 3); a[g] ~ Normal(0, 0.1)", "y ~ Normal(m * m + a[g], 0.1)", data, "g: category"
    )
    starts = 0.001 * rng.normal(size=(32, posterior.dimension))
    starts[:, 0] += np.tile([1, -1], 16)
    config = replace(SAMPLER_CONFIGS[1], chains=replace(SAMPLER_CONFIGS[1].chains, max_gradient_count=1000))
    with np.errstate(all="ignore"):
        particle_sets, info = AdaptiveHMC(starts)(posterior, config, rng)
    assert not info.is_converged and not any(particles.is_complete for particles in particle_sets.values())


def test_nonlinear_hierarchy_is_sampled_by_chains_and_a_replicate_agrees(build_posterior):
    rng = np.random.default_rng(0)
    g, x = np.arange(120) // 10, np.tile(np.linspace(0, 3, 10), 12)
    y = rng.lognormal(1, 0.3, 12)[g] * np.exp(-rng.lognormal(0, 0.3, 12)[g] * x) + 0.2 * rng.normal(size=120)
    prior = "m[4] ~ Normal(0, 1); s[4] ~ HalfNormal(1); a[g] ~ LogNormal(m[0], s[0]); b[g] ~ LogNormal(m[1], s[1])"
    posterior = build_posterior(
        prior, "y ~ Normal(a[g] * exp(-b[g] * x), s[2])", {"g": g, "x": x, "y": y}, "g: category, x"
    )
    first = sample_posterior(posterior.likelihood, posterior.rows, 1, rng)
    second = sample_posterior(posterior.likelihood, posterior.rows, 1, rng, previous=first)
    assert first.strategy == second.strategy == "HMC"
    one, other = (merge_particles([*result.particle_sets.values()]) for result in (first, second))
    assert one.log_evidence == pytest.approx(other.log_evidence, abs=0.4)
    assert np.abs((one.positions.mean(axis=0) - other.positions.mean(axis=0)) / one.positions.std(axis=0)).max() < 0.25


@pytest.mark.parametrize("correlation", [0.0, 0.5, 0.9])
def test_autocorrelation_time_of_an_autoregression(correlation):
    chains = signal.lfilter([1], [1, -correlation], np.random.default_rng(0).normal(size=(16, 1100, 2)), axis=1)
    expected = (1 + correlation) / (1 - correlation)
    assert compute_autocorrelation_times(chains[:, 100:]) == pytest.approx([expected] * 2, rel=0.2)


@pytest.mark.parametrize(
    ("batch_size", "code_count", "is_sorted"), [(1, 5, False), (6, 5, False), (6, 5, True), (6, 90, False)]
)
def test_sum_by_code_is_a_product_with_indicators(batch_size, code_count, is_sorted):
    rng = np.random.default_rng(0)
    codes, terms = rng.choice([0, 2, 3], 100), rng.normal(size=(2, batch_size, 100))
    codes = np.sort(codes) if is_sorted else codes
    assert sum_by_code(terms, codes, code_count) == pytest.approx(terms @ np.eye(code_count)[codes])
