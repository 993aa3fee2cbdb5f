"""Each kernel keeps exact draws exact while it moves them, and brings wrong draws to the target."""

import numpy as np
import pytest

from ppl_pfn.samplers.kernels import gradient_free
from ppl_pfn.samplers.kernels.base import SMCState, evaluate_replicates
from ppl_pfn.samplers.kernels.hmc import HMCKernel
from ppl_pfn.samplers.kernels.manifold import ManifoldRandomWalkKernel

SHAPE, INVERSE_TEMPERATURE = (2, 1500), 0.6
MAX_DISTANCE = 0.04  # the Kolmogorov-Smirnov distance of 3,000 exact draws exceeds this with probability 1e-4


def create_single_proposal_kernel(proposal):
    return lambda target: gradient_free.GradientFreeKernel(target, (proposal,), (1.0,))


KERNELS = {
    "pcn": create_single_proposal_kernel(gradient_free.propose_pcn),
    "differential_evolution": create_single_proposal_kernel(gradient_free.propose_differential_evolution),
    "prior": create_single_proposal_kernel(gradient_free.propose_from_prior),
    "mixed": gradient_free.GradientFreeKernel,
    "hmc": lambda target: HMCKernel(target, max_leapfrog_steps=5),
    "manifold": ManifoldRandomWalkKernel,
}


def run_kernel(kernel, state, step_count, rng):
    kernel = kernel.prepare(state, rng)
    for _ in range(step_count):
        state, info = kernel.step(state, rng)
        kernel = kernel.adapt(info)
    return state


@pytest.mark.parametrize("name", KERNELS)
def test_kernel_moves_particles_and_leaves_the_target_invariant(known, name):
    rng, target = np.random.default_rng(0), known.posterior
    start = SMCState.from_positions(target, known.sample(SHAPE, rng, INVERSE_TEMPERATURE), INVERSE_TEMPERATURE)
    original = start.positions.copy()
    state = run_kernel(KERNELS[name](target), start, 16, rng)
    np.testing.assert_array_equal(start.positions, original)
    assert (((state.positions - original) ** 2).mean(axis=(0, 1)) / original.var(axis=(0, 1))).min() > 0.15
    assert known.compute_distance(state.positions.reshape(-1, 2), None, INVERSE_TEMPERATURE) < MAX_DISTANCE
    np.testing.assert_allclose(state.log_likelihood, evaluate_replicates(target, state.positions))


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("known", ["skewed"], indirect=True)
def test_kernel_converges_from_prior_draws(known, name):
    rng = np.random.default_rng(1)
    start = SMCState.from_positions(known.posterior, rng.standard_normal((*SHAPE, 2)), INVERSE_TEMPERATURE)
    assert known.compute_distance(start.positions.reshape(-1, 2), None, INVERSE_TEMPERATURE) > 5 * MAX_DISTANCE
    state = run_kernel(KERNELS[name](known.posterior), start, 50, rng)
    assert known.compute_distance(state.positions.reshape(-1, 2), None, INVERSE_TEMPERATURE) < MAX_DISTANCE
