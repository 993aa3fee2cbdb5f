"""Runs any sampler on a marginal target, and then draws the block that was integrated out."""

from dataclasses import dataclass, replace

import numpy as np

from ppl_pfn.numerics.arrays import Array
from ppl_pfn.numerics.pareto import MAX_PARETO_K
from ppl_pfn.numerics.qmc import sample_antithetic_normal
from ppl_pfn.samplers.base import IMPORTANCE_NAME, REPLICATE_NAMES, SamplerInfo, SamplerOutput
from ppl_pfn.samplers.config import MAX_STORED_VALUES, REPLICATE_COUNT, SamplerConfig
from ppl_pfn.samplers.hybrid import MISSED_MODE_LOG_EVIDENCE
from ppl_pfn.samplers.weights import WeightedParticles, compute_kish_ess, resample_systematic
from ppl_pfn.targets.base import MarginalTarget
from ppl_pfn.targets.level_quadrature import LevelQuadratureTarget
from ppl_pfn.targets.marginalized import MarginalizedTarget

MIN_ESS_FRACTION = 0.1  # of the conditional draws' weights
VERY_HIGH_COST = 1.5e6  # as of an exact GP on 430 rows
EVEN_ESS_FRACTION = 0.6  # above this, the weights pass whatever their Pareto k
# A replicate aims at the larger ESS of the hyperparameters where that takes less than this work.
REPLICATE_ESS_LIMITS, REPLICATE_WORK, REPLICATE_DRAW_COUNT = (450, 1500), 1e9, 6000


@dataclass(frozen=True)
class RaoBlackwellizedSampler:
    """A `Sampler`. It has converged if the importance weights show that the block's approximation is adequate."""

    hyperparameters: SamplerOutput  # of a sampler on the target
    draw_count: int  # in each replicate
    # Of the hyperparameters' ESS. A prediction depends less on those than on the block, which is redrawn.
    max_ess_ratio: float = 3.0

    def __call__(self, target: MarginalTarget, config: SamplerConfig, rng: np.random.Generator, /) -> SamplerOutput:
        # Each distinct hyperparameter draw costs a linear solve here, and a factorisation for each GP prediction.
        divisor = 8 if target.cost > VERY_HIGH_COST else 4 if config.is_expensive(target) else 1
        max_count = min(self.draw_count // 2, config.get_marginal_draw_count(target) // divisor)
        particle_sets, info = self.hyperparameters
        # Resampling by the weights' roots keeps particles in the minor modes.
        resampling_exponent = 0.25 if info.modes and info.modes.has_minor_modes else 1.0
        is_exact = isinstance(target, MarginalizedTarget) and target.block.is_exact and target.dimension > 0
        replicates, is_converged = {}, True
        for name, particles in zip(REPLICATE_NAMES, _split_replicates(particle_sets), strict=True):
            if is_exact and len(particles.positions) < max_count and particles.ess_fraction > EVEN_ESS_FRACTION:
                # Resampling would only solve for each particle several times.
                exponent, indices = 0.0, np.flatnonzero(particles.weights > 0)
            else:
                exponent, indices = (
                    resampling_exponent,
                    _resample(particles, resampling_exponent, max_count if target.dimension else 1, rng),
                )
            draws_each = self.draw_count // len(indices) // 2 * 2
            noise = sample_antithetic_normal(rng, len(indices) * draws_each, len(target.block_indices))
            noise = noise.reshape(len(indices), draws_each, -1)
            block = WeightedParticles.from_importance_weights(
                *target.sample_conditional(particles.positions[indices], noise)
            )
            is_converged &= _are_weights_adequate(block)
            log_weights = block.log_weights + (1 - exponent) * np.log(particles.weights[indices]).repeat(draws_each)
            replicates[name] = WeightedParticles(
                block.positions,
                log_weights,
                min(
                    float(compute_kish_ess(log_weights)),
                    self.max_ess_ratio * particles.ess if target.dimension else np.inf,
                ),
                particles.log_evidence + min(block.log_evidence, MISSED_MODE_LOG_EVIDENCE),  # more is one outlier
                particles.is_complete,
            )
        return replicates, SamplerInfo(is_converged, info.modes)


@dataclass(frozen=True)
class JointImportanceSampler:
    """A `Sampler` for further posterior draws, from a proposal for the hyperparameters that has converged already.

    It keeps every hyperparameter draw with its weight, and solves for each only once.
    """

    hyperparameters: SamplerOutput  # of importance sampling

    def __call__(
        self, target: MarginalizedTarget | LevelQuadratureTarget, config: SamplerConfig, rng: np.random.Generator, /
    ) -> SamplerOutput:
        (particle_sets, info), block_size = self.hyperparameters, len(target.block_indices)
        assert info.proposal
        limits = np.array(REPLICATE_ESS_LIMITS) / particle_sets[IMPORTANCE_NAME].ess_fraction
        count = int(np.clip(REPLICATE_WORK / target.cost, *limits))
        max_count = min(REPLICATE_DRAW_COUNT, MAX_STORED_VALUES // block_size)
        count = min(count, max_count) // 4 * 4
        draws_each = max(1, max_count // count // 2 * 2)
        positions = info.proposal.sample(count, rng)
        noise = sample_antithetic_normal(rng, count * draws_each, block_size).reshape(count, draws_each, -1)
        complete, block_log_weights, log_marginal = target.sample_joint(positions, noise)
        log_weights = log_marginal - info.proposal.compute_log_density(positions)
        outer = WeightedParticles.from_importance_weights(
            positions, np.where(log_weights < np.inf, log_weights, -np.inf)
        )
        # Where a hyperparameter draw has no weight, the block's approximation does not matter.
        block_log_weights = block_log_weights.reshape(count, draws_each)
        relevant = block_log_weights[np.unique(resample_systematic(outer.weights, count, rng))].ravel()
        log_weights = (outer.log_weights[:, None] + block_log_weights).ravel()
        halves = (np.split(array, REPLICATE_COUNT) for array in (complete, log_weights))
        parts = map(WeightedParticles.from_importance_weights, *halves, strict=True)
        replicates = {
            name: replace(part, ess=part.distinct_ess) for name, part in zip(REPLICATE_NAMES, parts, strict=True)
        }
        is_converged = _are_weights_adequate(outer) and _are_weights_adequate(
            WeightedParticles.from_importance_weights(relevant[:, None], relevant)
        )
        return replicates, SamplerInfo(is_converged, info.modes)


def _are_weights_adequate(particles: WeightedParticles) -> bool:
    return particles.ess_fraction > (MIN_ESS_FRACTION if particles.pareto_k < MAX_PARETO_K else EVEN_ESS_FRACTION)


def _resample(particles: WeightedParticles, exponent: float, count: int, rng: np.random.Generator) -> Array:
    """Indices, stratified along the first coordinate. They keep the particles' order, for batch means."""
    order = np.argsort(particles.positions[:, :1].sum(axis=1), kind="stable")
    return np.sort(order[resample_systematic(particles.weights[order] ** exponent, count, rng)])


def _split_replicates(particle_sets: dict[str, WeightedParticles]) -> list[WeightedParticles]:
    """The SMC replicates if there are any, and else the parts of the importance sample."""
    if REPLICATE_NAMES[0] in particle_sets:
        return [particle_sets[name] for name in REPLICATE_NAMES]
    particles = particle_sets[IMPORTANCE_NAME]
    parts = (np.array_split(array, REPLICATE_COUNT) for array in (particles.positions, particles.log_weights))
    return list(map(WeightedParticles.from_importance_weights, *parts, strict=True))
