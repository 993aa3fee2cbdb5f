"""Hamiltonian Monte Carlo, with the mean Fisher information of a few particles as the mass matrix."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ppl_pfn.numerics.arrays import Array
from ppl_pfn.numerics.arrowhead import PrecisionCholesky
from ppl_pfn.samplers.kernels.base import Kernel, KernelInfo, SMCState, accept_metropolis
from ppl_pfn.targets.posterior import Posterior

MASS_PARTICLE_COUNT = 3
ACCEPTANCE_RATE = 0.7


@dataclass(frozen=True, eq=False)
class HMCKernel(Kernel):
    target: Posterior
    max_leapfrog_steps: int
    step_size: float = 0.9  # times the fourth root of the dimension
    mass: PrecisionCholesky | None = None  # `prepare` sets it

    def prepare(self, state: SMCState, rng: np.random.Generator) -> Self:
        chosen = state.positions[:, rng.choice(state.positions.shape[1], MASS_PARTICLE_COUNT, replace=False)]
        weights = np.kron(np.diag(state.inverse_temperature[:, 0]), np.ones(MASS_PARTICLE_COUNT) / MASS_PARTICLE_COUNT)
        with np.errstate(all="ignore"):
            fisher = self.target.compute_fisher(chosen.reshape(-1, self.target.dimension))
            return replace(self, mass=PrecisionCholesky(fisher.combine_linearly(weights)))

    def step(self, state: SMCState, rng: np.random.Generator) -> tuple[SMCState, KernelInfo]:
        shape, mass, is_smooth = state.positions.shape, self.mass, self.target.sparsity.seed_vectors.any(axis=0)
        assert mass is not None

        def compute_value_and_grad(positions: Array) -> tuple[Array, Array]:
            log_likelihood, gradient = self.target.compute_value_and_grad(positions.reshape(-1, shape[-1]))
            log_density_gradient = state.inverse_temperature[..., None] * gradient.reshape(shape) - positions
            return log_likelihood.reshape(shape[:2]), mass.whiten_gradient(log_density_gradient * is_smooth)

        mean_step = self.step_size * shape[-1] ** -0.25
        step = mean_step * np.exp(rng.uniform(-1.0, 0.4, (*shape[:2], 1)))
        step_count = int(np.clip(np.ceil(2.0 / mean_step), 2, self.max_leapfrog_steps))
        initial_momentum = rng.standard_normal(shape) * is_smooth
        with np.errstate(all="ignore"):
            positions = state.positions
            momentum = initial_momentum + 0.5 * step * compute_value_and_grad(positions)[1]
            for remaining in reversed(range(step_count)):
                positions = np.clip(np.nan_to_num(positions + step * mass.unwhiten(momentum)), -1e6, 1e6)
                log_likelihood, gradient = compute_value_and_grad(positions)
                momentum = momentum + (step if remaining else 0.5 * step) * gradient
            correction = 0.5 * (initial_momentum**2 - momentum**2).sum(axis=-1)
        state, is_accepted = accept_metropolis(state, positions, log_likelihood, correction, rng)
        return state, KernelInfo(is_accepted)

    def adapt(self, info: KernelInfo) -> Self:
        step_size = self.step_size * np.exp(2.0 * (info.is_accepted.mean() - ACCEPTANCE_RATE))
        return replace(self, step_size=min(1.2 * self.target.dimension**0.25, step_size))
