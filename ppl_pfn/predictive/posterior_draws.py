"""Equally weighted posterior draws, from the pooled particle sets."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.pooling import compute_pool_weights, compute_pooled_ess
from ppl_pfn.predictive.quantiles import invert_weighted_cdf
from ppl_pfn.samplers.selection import REPLICATE_NAMES, SamplingResult
from ppl_pfn.targets.posterior import Posterior

BATCHES_PER_SET = 24  # of adjacent particles, which share ancestors or are antithetic
MAX_MONITORED_COUNT = 512


@dataclass(frozen=True, eq=False)
class PosteriorDraws:
    posterior: Posterior
    positions: Array  # (draw, parameter), in random order
    batch_indices: Array  # (draw,): divided by BATCHES_PER_SET, the index of the draw's particle set
    failure_reason: str = ""
    effort: int = 1  # of the particles, where `PosteriorSampler` chose it


@dataclass(frozen=True, eq=False)
class PooledParticles:
    posterior: Posterior
    positions: Array  # (particle, parameter)
    weights: Array  # (particle,)
    batch_indices: Array  # (particle,)
    ess: float
    log_evidence: float

    @cached_property
    def monitored_indices(self) -> Array:
        """At most `MAX_MONITORED_COUNT` evenly spaced parameters of each latent."""
        items = [indices.ravel() for indices in self.posterior.layout.indices.values()]
        return np.concatenate(
            [np.zeros(0, dtype=int), *(item[:: len(item) // MAX_MONITORED_COUNT + 1] for item in items)]
        )

    def resample(self, count: int, rng: np.random.Generator) -> PosteriorDraws:
        indices = self.draw_indices(count, rng)
        positions = self.posterior.structure.symmetry.permute_exchangeable(self.positions[indices], rng)
        return PosteriorDraws(self.posterior, positions, self.batch_indices[indices])

    def draw_indices(self, count: int, rng: np.random.Generator) -> Array:
        # Stratified by distance from the mean, so that tails and minor modes get their fraction of the draws.
        monitored = self.positions.T[self.monitored_indices]
        squares = (monitored - (monitored @ self.weights)[:, None]) ** 2
        order = np.argsort((squares / (squares @ self.weights + 1e-300)[:, None]).max(axis=0, initial=0))
        # Not systematic: antithetic pairs are adjacent in this order, and equal steps would favour one of each pair.
        levels = (rng.permutation(count) + rng.uniform(1e-9, 1 - 1e-9, count)) / count
        return order[invert_weighted_cdf(self.weights[None, order], levels[None])[0]]


def pool_particles(samplings: Sequence[SamplingResult]) -> PooledParticles:
    """From independent results with the same parameter layout."""
    particle_sets = [particles for sampling in samplings for particles in sampling.particle_sets.values()]
    # Importance weights measure the mass of a mode far better than SMC's particle counts do.
    discounts = [
        [10 if sampling.has_minor_modes and name in REPLICATE_NAMES else 1]
        for sampling in samplings
        for name in sampling.particle_sets
    ]
    # Replicates can differ in how many particles share their hyperparameters.
    ess = np.array([[particles.distinct_ess if len(samplings) > 1 else particles.ess] for particles in particle_sets])
    log_evidences = np.array([particles.log_evidence for particles in particle_sets])
    set_weights = compute_pool_weights(ess / discounts, log_evidences)
    sizes = [len(particles.weights) for particles in particle_sets]
    # The sets of a resumable result have no mode weights of their own, and a variance between four sets is very noisy.
    is_merged = len(samplings) > 1 and samplings[0].is_resumable
    set_sizes = [sum(len(part.weights) for part in sampling.particle_sets.values()) for sampling in samplings]
    batches = [
        (np.arange(size) / size + index) * BATCHES_PER_SET
        for index, size in enumerate(set_sizes if is_merged else sizes)
    ]
    with np.errstate(divide="ignore"):
        log_evidence = float(np.logaddexp.reduce(np.log(set_weights[:, 0]) + log_evidences))
    return PooledParticles(
        samplings[0].posterior,
        np.concatenate([particles.positions for particles in particle_sets]),
        np.concatenate([particles.weights for particles in particle_sets]) * np.repeat(set_weights, sizes),
        np.concatenate(batches).astype(int),
        float(compute_pooled_ess(set_weights, ess)[0]),
        log_evidence,
    )
