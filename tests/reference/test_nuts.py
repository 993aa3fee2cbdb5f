"""NUTS against posteriors that are known exactly."""

import itertools
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import distributions as dist
from scipy import special, stats

from ppl_pfn.errors import NoReferenceError, OptionError
from ppl_pfn.interpreter.evaluator import Evaluator
from ppl_pfn.language.graph import find_ancestors
from ppl_pfn.samplers.nuts import convergence
from ppl_pfn.samplers.nuts.nuts import run_nuts
from ppl_pfn.samplers.selection import REPLICATE_NAMES


def sample(posterior, **options):
    options = {"draws": 1000, "warmup": 400} | options
    sampling, info = run_nuts(posterior.likelihood, posterior.rows, np.random.default_rng(0), **options)
    return SimpleNamespace(sampling=sampling, **vars(info))


def get_latents(run):
    """{name: (*shape, draw)}"""
    posterior = run.sampling.posterior
    nodes = posterior.likelihood.program.latents
    positions = np.concatenate([particles.positions for particles in run.sampling.particle_sets.values()])
    values = Evaluator(posterior.layout.unpack(positions)).run(find_ancestors(nodes.values()), {})
    return {name: values[node][..., 0, :, 0] for name, node in nodes.items()}


def assert_follows(draws, distribution):
    assert draws.mean() == pytest.approx(distribution.mean(), abs=0.1 * distribution.std())
    assert draws.std() == pytest.approx(distribution.std(), rel=0.1)


def test_a_regression_with_vague_priors_matches_its_closed_form(posterior_of):
    rng = np.random.default_rng(0)
    x = 100 + rng.standard_normal(30)
    y = 3 + 2 * x + rng.standard_normal(30)
    prior = "precision ~ Gamma(0.01, 0.01); w[2] ~ Normal(0, 1000 / sqrt(precision))"
    run = sample(posterior_of(prior, "input x; y ~ Normal(w[0] + w[1] * x, 1 / sqrt(precision))", y, x=x), warmup=1000)

    design = np.stack([np.ones(30), x], axis=1)
    covariance = np.linalg.inv(design.T @ design + 1e-6 * np.eye(2))
    mean = covariance @ design.T @ y
    shape, rate = 0.01 + 15, 0.01 + (((y - design @ mean) ** 2).sum() + 1e-6 * mean @ mean) / 2
    draws = get_latents(run)
    assert_follows(draws["precision"], stats.gamma(shape, scale=1 / rate))
    for i in range(2):
        assert_follows(draws["w"][i], stats.t(2 * shape, mean[i], np.sqrt(rate / shape * covariance[i, i])))
    assert run.r_hat < 1.02 and run.ess > 400 and run.divergences < 5
    assert (run.sampling.effort, tuple(run.sampling.particle_sets)) == (3, REPLICATE_NAMES)
    assert all(len(chain.positions) == 2000 >= chain.ess > 200 for chain in run.sampling.particle_sets.values())


def test_class_shares_match_their_closed_form_and_global_settings_are_kept(posterior_of):
    run = sample(posterior_of("p ~ Dirichlet([0.5, 1, 2]); idle ~ Poisson(3)", "y ~ Categorical(p)", [0, 0, 0, 2]))
    draws = get_latents(run)
    for fraction, concentration in zip(draws["p"], [3.5, 1, 3], strict=True):
        assert_follows(fraction, stats.beta(concentration, 7.5 - concentration))
    assert_follows(draws["idle"], stats.poisson(3))
    assert jnp.ones(1).dtype == np.float32
    with pytest.raises(ValueError, match="scale"):
        dist.Normal(0.0, -1.0)


def test_discrete_latents_match_enumeration(posterior_of):
    x, y = np.arange(8.0), np.array([0.3, -0.4, 0.2, 1.1, 0.4, 1.9, 1.2, 1.6])
    prior = "on[2] ~ Bernoulli(0.4); k ~ DiscreteUniform(2, 5 + on[1]); jump ~ Normal(0, 2 * on[0])"
    draws = get_latents(sample(posterior_of(prior, "input x; y ~ Normal(jump * (x >= k) + on[1] / 2, 1)", y, x=x)))

    settings = [s for s in itertools.product([0, 1], [0, 1], range(2, 7)) if s[2] <= 5 + s[1]]
    log_masses = [
        stats.bernoulli.logpmf([a, b], 0.4).sum()
        - np.log(4 + b)
        + stats.multivariate_normal.logpdf(y - b / 2, cov=np.eye(8) + 4 * a * np.outer(x >= k, x >= k))
        for a, b, k in settings
    ]
    sampled = np.stack([*draws["on"], draws["k"]], axis=1)
    fractions = [(sampled == setting).all(axis=1).mean() for setting in settings]
    assert sum(fractions) == pytest.approx(1)
    np.testing.assert_allclose(fractions, special.softmax(log_masses), atol=0.03)


def test_a_program_with_only_a_discrete_latent(posterior_of):
    run = sample(posterior_of("k ~ Categorical([0.2, 0.3, 0.5])", "y ~ Normal(k, 1)", [0.5]), warmup=0)
    expected = special.softmax(np.log([0.2, 0.3, 0.5]) + stats.norm.logpdf(0.5, [0, 1, 2]))
    np.testing.assert_allclose(np.bincount(get_latents(run)["k"].astype(int)) / 4000, expected, atol=0.03)


def test_a_hidden_draw_whose_shape_is_latent(posterior_of):
    y, grid = [0, 1, 7], np.linspace(1, 5, 401)
    posterior = posterior_of("s ~ Uniform(1, 5)", "e ~ Gamma(s, 1); y ~ Poisson(e)", y)
    draws = get_latents(sample(posterior, draws=150, warmup=50, chains=2))["s"]
    weights = special.softmax(stats.nbinom.logpmf(y, grid[:, None], 0.5).sum(axis=1))
    assert draws.mean() == pytest.approx(weights @ grid, abs=0.3)


def test_chains_do_not_start_in_the_spike_of_a_hierarchy(posterior_of):
    """With a huge spread of slopes, tiny abilities fit these answers best, but there is no mass there."""
    rng = np.random.default_rng(0)
    person, item = np.divmod(np.arange(400), 4)
    y = rng.random(400) < special.expit(rng.standard_normal(100)[person] + 1)
    prior = (
        "ability[person] ~ Normal(0, 1); difficulty[item] ~ Normal(0, 5); "
        "spread ~ HalfCauchy(5); slope[item] ~ LogNormal(0, spread)"
    )
    row = (
        "input person: category, item: category; "
        "y ~ Bernoulli(logits=slope[item] * (ability[person] - difficulty[item]))"
    )
    posterior = posterior_of(prior, row, y * 1.0, person=person.astype(str), item=item.astype(str))
    draws = get_latents(sample(posterior, draws=100, warmup=150, chains=2))
    assert draws["ability"].std() == pytest.approx(1, abs=0.1)


def test_no_rows_give_the_prior(posterior_of):
    run = sample(
        posterior_of(
            "s ~ Gamma(2, 3); u[g] ~ Normal(0, s)", "input g: category; y ~ Normal(u[g], s)", [], g=np.array([], str)
        )
    )
    assert_follows(get_latents(run)["s"], stats.gamma(2, scale=1 / 3))
    assert (run.r_hat, run.ess, run.divergences) == (1, 4000, 0)


@pytest.mark.parametrize(
    ("prior", "row", "reason"),
    [
        ("a ~ Normal(0, 1)", "z ~ Normal(0, 1); y = a + z * tanh(z)", "has no density"),
        ("n ~ Poisson(3)", "y ~ Normal(n, 1)", "`n` is a whole number with no largest value"),
        ("n ~ DiscreteUniform(0, 100000)", "y ~ Normal(n, 1)", "more than 4096 values"),
        ("top ~ Uniform(0.1, 0.2)", "y ~ Uniform(0, top)", "make the data possible"),
    ],
)
def test_refusals_say_why(posterior_of, prior, row, reason):
    with pytest.raises(NoReferenceError, match=reason):
        sample(posterior_of(prior, row, [1.0]))


def test_one_chain_is_refused(posterior_of):
    with pytest.raises(OptionError, match="at least 2 chains"):
        sample(posterior_of("a ~ Normal(0, 1)", "y ~ Normal(a, 1)", [1.0]), chains=1)


def test_diagnostics_show_chains_that_are_apart_or_stuck():
    mixed = np.random.default_rng(0).standard_cauchy(400)
    for site, converged in [(mixed, True), (mixed + np.repeat([0, 50], 200), False), (np.ones(400), False)]:
        table = convergence.stack_sites([site], 2, 200)
        assert (convergence.compute_r_hat(table) < 1.05) == (convergence.compute_chain_ess(table) > 100) == converged
    assert convergence.compute_r_hat(convergence.stack_sites([mixed, np.ones(400, int)], 2, 200)) < 1.05


def test_r_hat_shows_chains_of_unequal_width():
    draws = np.random.default_rng(0).standard_normal((4, 500, 1)) * np.array([1, 1, 1, 10])[:, None, None]
    assert convergence.compute_r_hat(draws) > 1.2
