"""Marginal likelihoods against closed forms, and Rao-Blackwellised sampling on them."""

import numpy as np
import pytest
from scipy import special, stats

from ppl_pfn.samplers.selection import sample_posterior
from ppl_pfn.samplers.weights import merge_particles
from ppl_pfn.targets.discretization import MAX_DISCRETIZATION_ERROR, estimate_discretization_error
from ppl_pfn.targets.exact_gp import ExactGPTarget
from ppl_pfn.targets.gaussian_block import find_gaussian_block
from ppl_pfn.targets.level_quadrature import LevelQuadratureTarget, find_level_effect
from ppl_pfn.targets.marginalized import MarginalizedTarget
from ppl_pfn.targets.posterior import Resolution

POSITIONS = np.array([[0.0, 0.0], [-1.5, 0.7], [1.0, -1.0]])
X = np.linspace(0, 20, 70)
COUNTS = np.random.default_rng(0).poisson(np.exp(1.5 + np.sin(X)))


def marginalize(posterior):
    return MarginalizedTarget(posterior, find_gaussian_block(posterior))


def test_exact_gp_with_group_effects_matches_the_multivariate_normal(build_posterior):
    prior = 'c ~ LogNormal(0, 1); s ~ LogNormal(0, 1); u[g] ~ Normal(1, 2); f ~ GP("rbf", c, 1.5)'
    data = {"x": X, "g": np.arange(70) % 14, "y": np.cos(X)}
    target = ExactGPTarget(
        marginalize(build_posterior(prior, "y ~ Normal(u[g] + x * f(x), s)", data, "x, g: category"))
    )
    for position, actual in zip(POSITIONS, target.compute_log_likelihood(POSITIONS), strict=True):
        lengthscale, sd = np.exp(position)
        covariance = 2.25 * np.outer(X, X) * np.exp(-0.5 * ((X - X[:, None]) / lengthscale) ** 2)
        covariance += 4 * (data["g"] == data["g"][:, None]) + sd**2 * np.eye(70)
        assert actual == pytest.approx(stats.multivariate_normal.logpdf(data["y"], np.ones(70), covariance))


def test_laplace_approximations_agree_in_function_space_and_weight_space(build_posterior):
    prior, data = 'c ~ LogNormal(0, 1); s ~ LogNormal(0, 1); f ~ GP("matern32", c, s)', {"x": X, "y": COUNTS}
    target = marginalize(build_posterior(prior, "y ~ Poisson(exp(f(x)))", data, resolution=Resolution(1, 70)))
    expected = target.compute_log_likelihood(POSITIONS)
    assert ExactGPTarget(target).compute_log_likelihood(POSITIONS) == pytest.approx(expected, abs=0.3)


def test_marginal_likelihood_does_not_depend_on_the_batch_or_on_earlier_calls(build_posterior):
    prior, data = "m ~ Uniform(0, 2); t ~ LogNormal(0, 1); u[g] ~ Normal(m, t)", {"g": np.arange(70) // 5, "y": COUNTS}
    target = marginalize(build_posterior(prior, "y ~ Poisson(exp(u[g]))", data, "g: category"))
    separate = [target.compute_log_likelihood(position[None])[0] for position in POSITIONS]
    assert target.compute_log_likelihood(POSITIONS) == pytest.approx(separate, abs=1e-6)


def test_level_quadrature_matches_the_beta_binomial(build_posterior):
    counts, prior = np.array([0, 0, 1, 40, 300]), "a ~ LogNormal(-1, 1); b ~ LogNormal(0, 1); p[g] ~ Beta(a, b)"
    posterior = build_posterior(prior, "y ~ Binomial(300, p[g])", {"g": np.arange(5), "y": counts}, "g: category")
    target = LevelQuadratureTarget(posterior, find_level_effect(posterior))
    a, b = np.exp(POSITIONS - [1, 0]).T[..., None]
    expected = stats.betabinom.logpmf(counts, 300, a, b).sum(axis=1)
    log_marginals = target.compute_log_likelihood(POSITIONS)
    assert log_marginals == pytest.approx(expected, abs=0.1)
    _, log_weights = target.sample_conditional(POSITIONS, np.random.default_rng(0).standard_normal((3, 500, 5)))
    corrections = special.logsumexp(log_weights.reshape(3, 500), axis=1) - np.log(500)
    assert log_marginals + corrections == pytest.approx(expected, abs=0.02)


def test_groups_with_constant_outcomes_match_a_grid(build_posterior):
    groups = np.repeat(np.arange(16), 5)
    prior, data = "t ~ LogNormal(1, 1.5); u[g] ~ Normal(0, t)", {"g": groups, "y": groups % 2}
    posterior = build_posterior(prior, "y ~ Bernoulli(logits=u[g])", data, "g: category")
    result = sample_posterior(posterior.likelihood, posterior.rows, 1, np.random.default_rng(0))
    grid, effects = np.linspace(-3, 6, 200), stats.norm.ppf((np.arange(5000) + 0.5) / 5000)
    likelihood = (special.expit(np.exp(1 + 1.5 * grid[:, None]) * effects) ** 5).mean(axis=1)
    masses = likelihood**16 * stats.norm.pdf(grid) * (grid[1] - grid[0])
    particles = merge_particles(list(result.particle_sets.values()))
    assert result.strategy == "level quadrature"
    assert particles.log_evidence == pytest.approx(np.log(masses.sum()), abs=0.1)
    assert particles.weights @ particles.positions[:, 0] == pytest.approx(np.average(grid, weights=masses), abs=0.08)


@pytest.mark.parametrize(("amplitude", "is_detected"), [(0.0, False), (0.5, True)])
def test_autocorrelation_shows_a_lengthscale_below_the_inducing_spacing(build_posterior, amplitude, is_detected):
    x, rng = np.arange(600.0), np.random.default_rng(0)
    data = {"x": x, "y": amplitude * np.sin(x) + 0.2 * rng.normal(size=600)}
    posterior = build_posterior('c ~ LogNormal(5, 1.5); f ~ GP("rbf", c, 1)', "y ~ Normal(f(x), 0.4)", data)
    error = estimate_discretization_error(posterior, np.zeros((16, posterior.dimension)), rng)
    assert (error > MAX_DISCRETIZATION_ERROR) == is_detected
