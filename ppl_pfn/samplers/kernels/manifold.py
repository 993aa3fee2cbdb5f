"""Random walk Metropolis with each particle's own Fisher information as its metric, for curved ridges."""

from dataclasses import dataclass

import numpy as np

from ppl_pfn.numerics.arrowhead import PrecisionCholesky
from ppl_pfn.samplers.kernels.base import Kernel, KernelInfo, SMCState, accept_metropolis, evaluate_replicates
from ppl_pfn.targets.posterior import Posterior

MOVES_PER_STEP = 2  # they share the first evaluation of the information; the kernel runs in every other sweep
MIN_INVERSE_TEMPERATURE = 0.05  # below this, ridges are wide


@dataclass(frozen=True, eq=False)
class ManifoldRandomWalkKernel(Kernel):
    target: Posterior

    def is_scheduled(self, state: SMCState, sweep_index: int) -> bool:
        return sweep_index % MOVES_PER_STEP == 0 and state.inverse_temperature.min() > MIN_INVERSE_TEMPERATURE

    def step(self, state: SMCState, rng: np.random.Generator) -> tuple[SMCState, KernelInfo]:
        shape, dimension = state.positions.shape, self.target.dimension
        inverse_temperature = np.broadcast_to(state.inverse_temperature, shape[:2]).ravel()
        has_moved = np.zeros(shape[:2], dtype=bool)
        with np.errstate(all="ignore"):
            fisher = self.target.compute_fisher(state.positions.reshape(-1, dimension)).scale(inverse_temperature)
            for _ in range(MOVES_PER_STEP):
                forward = PrecisionCholesky(fisher)
                noise = rng.standard_normal((has_moved.size, 1, dimension))
                offsets = forward.unwhiten(noise)
                step = np.exp(rng.uniform(-1.3, 0.6, (*shape[:2], 1))) / np.sqrt(dimension)
                positions = state.positions + step * offsets.reshape(shape)
                proposed_fisher = self.target.compute_fisher(positions.reshape(-1, dimension)).scale(
                    inverse_temperature
                )
                backward = PrecisionCholesky(proposed_fisher)
                correction = backward.log_determinant - forward.log_determinant
                correction += 0.5 * (noise**2 - backward.whiten(offsets) ** 2).sum(axis=(1, 2))
                log_likelihood = evaluate_replicates(self.target, positions)
                state, is_accepted = accept_metropolis(
                    state, positions, log_likelihood, correction.reshape(shape[:2]), rng
                )
                fisher[is_accepted.ravel()] = proposed_fisher[is_accepted.ravel()]
                has_moved |= is_accepted
        return state, KernelInfo(has_moved)
