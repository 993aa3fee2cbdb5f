"""Proposals that need no derivative, and so cross discontinuities and reach other modes.

Each takes the two halves of every replicate (replicate, 2, particle, dimension), and returns proposals with their log
Hastings corrections. Each half shapes the proposals of the other: a particle that shaped its own would be biased.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ppl_pfn.numerics.arrays import Array
from ppl_pfn.numerics.linear_algebra import cholesky, invert_lower
from ppl_pfn.samplers.kernels.base import Kernel, KernelInfo, SMCState, accept_metropolis, evaluate_replicates
from ppl_pfn.targets.base import Target

type Proposal = Callable[[Array, float, np.random.Generator], tuple[Array, Array]]

PCN_ACCEPTANCE_RATE = 0.22


def propose_pcn(halves: Array, step_size: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """A preconditioned Crank-Nicolson step, which leaves the Gaussian fitted to the other half invariant."""
    others, (count, dimension) = halves[:, ::-1], halves.shape[-2:]
    mean = others.mean(axis=-2, keepdims=True)
    is_diagonal = dimension > count  # too few particles to estimate correlations
    if is_diagonal:
        factor = 1.07 * others.std(axis=-2, keepdims=True) + 1e-12
        current = (halves - mean) / factor
    else:
        covariance = (others - mean).mT @ (others - mean) * (1.15 / count)
        shrinkage, identity = max(1e-10, 1 - count / (5 * dimension)), np.eye(dimension)
        factor = cholesky(covariance * (1 - shrinkage * (1 - identity)) + 1e-24 * identity)
        current = (halves - mean) @ invert_lower(factor).mT
    steps = np.minimum(1, step_size * np.exp(rng.uniform(-0.5, 0.7, (*halves.shape[:-1], 1))))
    proposed = np.sqrt(1 - steps**2) * current + steps * rng.standard_normal(halves.shape)
    return mean + (proposed * factor if is_diagonal else proposed @ factor.mT), 0.5 * (proposed**2 - current**2).sum(-1)


def propose_differential_evolution(halves: Array, _: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """Adds a multiple of the difference of two other particles, to all coordinates or to a random subset."""
    others, (count, dimension), shape = halves[:, ::-1], halves.shape[-2:], (*halves.shape[:-1], 1)
    difference = others[:, :, rng.permutation(count)] - others[:, :, rng.permutation(count)]
    crossover = np.where(rng.random(shape) < 0.5, 1.0, rng.uniform(1 / dimension, max(0.5, 1 / dimension), shape))
    mask = rng.random(halves.shape) < crossover
    scale = 1.7 / np.sqrt(np.maximum(mask.sum(axis=-1, keepdims=True), 1)) * np.exp(rng.uniform(-2, 0.2, shape))
    return halves + mask * np.where(rng.random(shape) < 0.15, 1.0, scale) * difference, np.zeros(shape[:-1])


def propose_from_prior(halves: Array, _: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """Redraws one or two coordinates from the prior."""
    keys, dimension = rng.random(halves.shape), halves.shape[-1]
    mask = keys <= np.maximum(keys.min(axis=-1, keepdims=True), (dimension > 2) / dimension)
    proposed = np.where(mask, rng.standard_normal(halves.shape), halves)
    return proposed, 0.5 * (proposed**2 - halves**2).sum(axis=-1)


@dataclass(frozen=True, eq=False)
class GradientFreeKernel(Kernel):
    """Each particle picks one of `proposals`, with a preference for those whose jumps have been long."""

    target: Target
    proposals: tuple[Proposal, ...] = (propose_pcn, propose_differential_evolution, propose_from_prior)
    mean_squared_jump_distances: tuple[float, ...] = (2.0, 1.0, 0.5)
    pcn_step_size: float = 1.0

    def step(self, state: SMCState, rng: np.random.Generator) -> tuple[SMCState, KernelInfo]:
        shape, distances = state.positions.shape, np.array(self.mean_squared_jump_distances)
        halves = state.positions.reshape(shape[0], 2, -1, shape[-1])
        candidates, corrections = zip(
            *(propose(halves, self.pcn_step_size, rng) for propose in self.proposals), strict=True
        )
        probabilities = 0.36 / len(distances) + 0.64 * distances / distances.sum()
        choices = np.searchsorted(np.cumsum(probabilities)[:-1], rng.random(halves.shape[:-1]))
        positions = np.choose(choices[..., None], candidates).reshape(shape)
        correction = np.choose(choices, corrections).reshape(shape[:2])
        jumps = ((positions - state.positions) ** 2 / (state.positions.var(axis=1, keepdims=True) + 1e-300)).mean(-1)
        state, is_accepted = accept_metropolis(
            state, positions, evaluate_replicates(self.target, positions), correction, rng
        )
        return state, KernelInfo(
            is_accepted, choices.reshape(shape[:2]), np.where(is_accepted, np.minimum(jumps, 4), 0)
        )

    def adapt(self, info: KernelInfo) -> Self:
        assert info.proposal_indices is not None
        assert info.squared_jump_distances is not None
        choices, count = info.proposal_indices.ravel(), len(self.proposals)
        attempts = np.bincount(choices, minlength=count) + 1e-9
        distances = np.bincount(choices, info.squared_jump_distances.ravel(), count) / attempts
        acceptance_rate = info.is_accepted.ravel()[choices == 0].sum() / attempts[0]
        return replace(
            self,
            mean_squared_jump_distances=tuple(
                0.6 * np.array(self.mean_squared_jump_distances) + 0.4 * distances + 1e-9
            ),
            pcn_step_size=min(1.0, self.pcn_step_size * np.exp(2 * (acceptance_rate - PCN_ACCEPTANCE_RATE))),
        )
