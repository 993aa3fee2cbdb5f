"""A kernel maps a state to a state and an info record. It is immutable: tuning returns a new kernel."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ppl_pfn.numerics.arrays import Array
from ppl_pfn.targets.base import Target


@dataclass(frozen=True, eq=False)
class SMCState:
    """Independent replicates, which share each evaluation of the program."""

    positions: Array  # (replicate, particle, dimension)
    log_likelihood: Array  # (replicate, particle)
    inverse_temperature: Array  # (replicate, 1)

    @staticmethod
    def from_positions(target: Target, positions: Array, inverse_temperature: float) -> SMCState:
        return SMCState(
            positions, evaluate_replicates(target, positions), np.full((len(positions), 1), inverse_temperature)
        )


@dataclass(frozen=True, eq=False)
class KernelInfo:
    is_accepted: Array  # (replicate, particle)
    proposal_indices: Array | None = None  # of a kernel that mixes several proposals
    squared_jump_distances: Array | None = None  # in units of the particles' variance


class Kernel(ABC):
    @abstractmethod
    def step(self, state: SMCState, rng: np.random.Generator) -> tuple[SMCState, KernelInfo]: ...

    def adapt(self, info: KernelInfo) -> Self:
        """The kernel for the next step."""
        return self

    def prepare(self, state: SMCState, rng: np.random.Generator) -> Self:
        """The kernel for a new temperature."""
        return self

    def is_scheduled(self, state: SMCState, sweep_index: int) -> bool:
        return True


def evaluate_replicates(target: Target, positions: Array) -> Array:
    return target.compute_log_likelihood(positions.reshape(-1, target.dimension)).reshape(positions.shape[:2])


def accept_metropolis(
    state: SMCState, positions: Array, log_likelihood: Array, log_correction: Array, rng: np.random.Generator
) -> tuple[SMCState, Array]:
    """The state after a Metropolis-Hastings test of the proposed `positions`, and which particles moved."""
    with np.errstate(all="ignore"):
        log_ratio = state.inverse_temperature * (log_likelihood - state.log_likelihood) + log_correction
        log_ratio -= 0.5 * (positions**2 - state.positions**2).sum(axis=-1)
        is_accepted = log_ratio > -rng.exponential(size=log_ratio.shape)
    positions = np.where(is_accepted[..., None], positions, state.positions)
    log_likelihood = np.where(is_accepted, log_likelihood, state.log_likelihood)
    return replace(state, positions=positions, log_likelihood=log_likelihood), is_accepted
