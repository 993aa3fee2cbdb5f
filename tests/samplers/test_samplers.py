"""Every sampler against every posterior of the table in conftest.py."""

from dataclasses import replace

import numpy as np
import pytest

from ppl_pfn.samplers.config import SAMPLER_CONFIGS
from ppl_pfn.samplers.exploration import explore_posterior
from ppl_pfn.samplers.hybrid import HybridSampler
from ppl_pfn.samplers.importance import LaplaceImportanceSampler, draw_from_prior, sample_prior_importance
from ppl_pfn.samplers.kernels.gradient_free import GradientFreeKernel
from ppl_pfn.samplers.kernels.hmc import HMCKernel
from ppl_pfn.samplers.kernels.manifold import ManifoldRandomWalkKernel
from ppl_pfn.samplers.selection import sample_posterior
from ppl_pfn.samplers.smc import TemperedSMC
from ppl_pfn.samplers.weights import merge_particles

CONFIG = replace(SAMPLER_CONFIGS[1], work=1e8, draw_counts=(30_000, 60_000))


def create_importance_sampler(posterior, rng):
    exploration = explore_posterior(posterior, CONFIG, rng, draw_from_prior(posterior, 256, rng), np.zeros((0, 2)))
    return LaplaceImportanceSampler(exploration.modes, exploration.probes, 4096, max_rounds=5, is_incremental=True)


def create_smc(posterior, *kernels):
    return TemperedSMC([GradientFreeKernel(posterior), *kernels], particle_count=1024)


def create_hybrid_sampler(posterior, rng):
    importance = create_importance_sampler(posterior, rng)
    return HybridSampler(create_smc(posterior), importance, importance(posterior, CONFIG, rng), keeps_replicates=True)


SAMPLERS = {
    "prior": lambda posterior, rng: sample_prior_importance,
    "importance": create_importance_sampler,
    "smc": lambda posterior, rng: create_smc(posterior),
    "smc_hmc": lambda posterior, rng: create_smc(posterior, HMCKernel(posterior, 5)),
    "smc_manifold": lambda posterior, rng: create_smc(posterior, ManifoldRandomWalkKernel(posterior)),
    "mcmc": lambda posterior, rng: replace(
        create_smc(posterior), initial=[draw_from_prior(posterior, 30_000, rng)] * 2
    ),
    "hybrid": create_hybrid_sampler,
}


def assert_matches(known, particle_sets):
    particles = merge_particles(list(particle_sets.values()))
    assert known.compute_distance(particles.positions, particles.weights) < 0.045
    assert particles.log_evidence == pytest.approx(known.log_evidence, abs=0.12)


@pytest.mark.parametrize("name", SAMPLERS)
def test_sampler_gives_the_exact_marginals_and_evidence(known, name):
    rng = np.random.default_rng(0)
    particle_sets, _ = SAMPLERS[name](known.posterior, rng)(known.posterior, CONFIG, rng)
    assert_matches(known, particle_sets)


def test_higher_effort_reuses_the_previous_result(known):
    posterior, rng = known.posterior, np.random.default_rng(0)
    first = sample_posterior(posterior.likelihood, posterior.rows, 1, rng)
    second = sample_posterior(posterior.likelihood, posterior.rows, 2, rng, previous=first)
    assert_matches(known, second.particle_sets)
    assert sum(part.ess for part in second.particle_sets.values()) > 1.5 * sum(
        p.ess for p in first.particle_sets.values()
    )


def test_effort_zero_gives_prior_draws(known):
    posterior = known.posterior
    result = sample_posterior(posterior.likelihood, posterior.rows, 0, np.random.default_rng(0))
    (name, particles), *others = result.particle_sets.items()
    assert (name, others) == ("prior", [])
    assert np.cov(particles.positions.T) == pytest.approx(np.eye(2), abs=0.01)
    assert particles.log_weights == pytest.approx(posterior.compute_log_likelihood(particles.positions))


def test_extra_starts_are_not_requested_for_a_linear_model(build_posterior):
    posterior = build_posterior(
        "a ~ Normal(0, 5); s ~ HalfNormal(1)", "y ~ Normal(a * x, s)", {"x": [1, 2, 3, 4], "y": [1, 2, 4, 4]}
    )
    rng, calls = np.random.default_rng(0), []
    result = sample_posterior(posterior.likelihood, posterior.rows, 1, rng, get_extra_starts=calls.append)
    assert not calls and not result.used_extra_starts


@pytest.mark.parametrize(("start", "is_found"), [(0.7312, True), (-0.5, False)])
def test_extra_starts_supply_a_mode_that_no_heuristic_finds_and_higher_efforts_keep_it(
    build_posterior, start, is_found
):
    row = "y ~ Normal(x * exp(-((a - 0.7312) * 1e5) ** 2), 0.1)"
    posterior = build_posterior("a ~ Normal(0, 1)", row, {"x": [1.0, 2.0], "y": [1.0, 2.0]})
    arguments, rng = (posterior.likelihood, posterior.rows), np.random.default_rng(0)
    result = sample_posterior(*arguments, 1, rng, get_extra_starts=lambda _: np.array([[start + 2e-6]]))
    assert result.used_extra_starts and result.extra_starts_found_best_mode == is_found
    particles = merge_particles(list(sample_posterior(*arguments, 2, rng, previous=result).particle_sets.values()))
    assert particles.weights @ (np.abs(particles.positions[:, 0] - 0.7312) < 1e-4) == pytest.approx(
        float(is_found), abs=0.01
    )
