"""Hamiltonian dynamics of many chains at once, in coordinates that are fitted to draws from the posterior."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ppl_pfn.numerics.arrays import Array
from ppl_pfn.samplers.preconditioner import Preconditioner, factorize_precision
from ppl_pfn.samplers.weights import log_mean_exp
from ppl_pfn.targets.posterior import Posterior
from ppl_pfn.targets.rescaled import RescaledPosterior, ScaledEffect, fit_exponents, fit_sites

FISHER_POINT_COUNTS, FISHER_WORK = (2, 16), 4e6
MIN_CORRECTION_DRAWS, MIN_EXPONENT_DRAWS = 48, 96
LOG_STEP_JITTER = (-0.6, 0.3)  # it varies the trajectories' lengths, and lets a chain leave a region of high curvature
MIN_DIVERGENT_ERROR = 30.0  # in the energy
BRIDGE_ITERATIONS = 30


@dataclass(frozen=True, eq=False)
class ChainState:
    positions: Array  # (chain, dimension), rescaled
    log_densities: Array  # (chain,)
    gradients: Array  # (chain, dimension), standardised


@dataclass(frozen=True, eq=False)
class TransitionInfo:
    acceptance_probabilities: Array  # (chain,)
    is_divergent: Array  # (chain,)


@dataclass(frozen=True, eq=False)
class Dynamics:
    target: RescaledPosterior
    preconditioner: Preconditioner

    @staticmethod
    def from_draws(
        posterior: Posterior, effects: Sequence[ScaledEffect], draws: Array, rng: np.random.Generator
    ) -> Dynamics:
        """`draws` (particle, dimension) are in whitened coordinates."""
        count = int(np.clip(FISHER_WORK / posterior.fisher_cost, *FISHER_POINT_COUNTS))
        chosen = rng.permutation(len(draws))[:count]
        sites = fit_sites(posterior, effects, draws[chosen]) if effects else {}
        if len(draws) >= MIN_EXPONENT_DRAWS:
            sites = fit_exponents(posterior, sites, draws)
        target = RescaledPosterior(posterior, sites)
        positions, prior_precisions = target.from_whitened(draws)
        gradients = target.compute_density_gradient(positions)[1]
        fisher = target.compute_fisher(positions[chosen]).combine_linearly(np.full((1, len(chosen)), 1 / len(chosen)))
        # The prior's curvature along a hyperparameter is not in the Fisher information, but the gradients show it.
        missing = np.maximum(gradients.var(axis=0) - fisher.get_diagonal() - 1, 0) * target.is_hyperparameter
        prior_change = 0.0 if posterior.is_large else prior_precisions.mean(axis=0) - 1  # else `fisher` holds it
        precision = factorize_precision(fisher.add_diagonal(missing + prior_change + 1e-9), posterior)
        if len(draws) < MIN_CORRECTION_DRAWS or not np.isfinite((gradients**2).sum() + positions.sum()):
            return Dynamics(target, Preconditioner.from_precision(precision, posterior.dimension))
        return Dynamics(target, Preconditioner.from_draws(precision, positions, gradients))

    def create_state(self, whitened: Array) -> ChainState:
        positions = self.target.from_whitened(whitened)[0]
        log_densities, gradients = self.target.compute_density_gradient(positions, needs_value=True)
        return ChainState(positions, log_densities, self.preconditioner.whiten_gradient(gradients))

    def step(
        self, state: ChainState, step_size: float, step_count: int, rng: np.random.Generator
    ) -> tuple[ChainState, TransitionInfo]:
        """One leapfrog trajectory of each chain, and its Metropolis test."""
        positions, initial_momenta = state.positions, rng.standard_normal(state.positions.shape)
        steps = step_size * np.exp(rng.uniform(*LOG_STEP_JITTER, (len(positions), 1)))
        momenta = initial_momenta + 0.5 * steps * state.gradients
        for remaining in reversed(range(step_count)):
            # A trajectory that has diverged would make every later evaluation take the slow paths of extreme values.
            momenta = np.where(np.abs(momenta).max(axis=1, keepdims=True) < 1e3, momenta, np.nan)
            positions = positions + steps * self.preconditioner.unwhiten(momenta)
            is_finite = np.isfinite(positions.sum(axis=1))
            evaluated = positions if is_finite.all() else np.where(is_finite[:, None], positions, state.positions)
            log_densities, gradients = self.target.compute_density_gradient(evaluated, needs_value=not remaining)
            gradients = self.preconditioner.whiten_gradient(gradients)
            momenta += (steps if remaining else 0.5 * steps) * gradients
        log_ratios = log_densities - state.log_densities + 0.5 * (initial_momenta**2 - momenta**2).sum(axis=1)
        log_ratios = np.where(np.isnan(log_ratios), -np.inf, log_ratios)
        is_accepted = log_ratios > -rng.exponential(size=len(positions))
        moved = ChainState(
            np.where(is_accepted[:, None], positions, state.positions),
            np.where(is_accepted, log_densities, state.log_densities),
            np.where(is_accepted[:, None], gradients, state.gradients),
        )
        is_divergent = (log_ratios < -MIN_DIVERGENT_ERROR) & (log_densities > -1e300)  # not merely out of order
        return moved, TransitionInfo(np.exp(np.minimum(log_ratios, 0)), is_divergent)

    def estimate_log_evidence(
        self, positions: Array, log_densities: Array, mean: Array, rng: np.random.Generator
    ) -> float:
        """By bridge sampling (Meng and Wong, 1996) between draws at `positions` and a Gaussian around `mean`."""
        noise, log_determinant = rng.standard_normal(positions.shape), self.preconditioner.log_determinant
        proposed = self.target.compute_log_density(mean + self.preconditioner.unwhiten(noise))
        at_proposals = proposed + 0.5 * (noise**2).sum(axis=1) + log_determinant
        at_draws = log_densities + 0.5 * (self.preconditioner.whiten(positions - mean) ** 2).sum(axis=1)
        at_draws += log_determinant
        estimate = float(np.median(at_draws))
        for _ in range(BRIDGE_ITERATIONS):
            numerator = log_mean_exp(-np.logaddexp(0, estimate - at_proposals))
            # Half of the usual step, which oscillates where the two samples hardly overlap.
            estimate += 0.5 * float(numerator - log_mean_exp(-np.logaddexp(0, at_draws - estimate)))
        return estimate
