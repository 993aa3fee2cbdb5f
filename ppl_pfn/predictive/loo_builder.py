"""Builds leave-one-out predictives from the particles of the full posterior, and says where that fails."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.builder import PredictiveBuilder, PredictiveConfig
from ppl_pfn.predictive.conditional import PredictiveEvaluator
from ppl_pfn.predictive.level_integration import integrate_levels, select_category, split_by_level
from ppl_pfn.predictive.loo import LooReweighter, find_unreliable_weights
from ppl_pfn.predictive.pooling import compute_pool_weights
from ppl_pfn.predictive.query_layout import find_level_indices
from ppl_pfn.predictive.sources import SamplerPredictive
from ppl_pfn.samplers.base import SamplingResult
from ppl_pfn.samplers.weights import compute_kish_ess, log_mean_exp, normalize_log_weights, resample_systematic

MAX_INTEGRATED_LEVELS = 128  # in one group, which bounds its memory
# The integration is more precise than a reweighting that barely passes, but its cost is quadratic in a level's rows.
MAX_SMALL_LEVEL_SIZE = 8
MAX_REWEIGHTING_ERROR, MAX_CAVITY_ERROR = 0.001, 0.0045  # in nats
# With more rows, only those that fail the diagnostics with few particles get all of them.
MAX_PRECISE_LOO_ROWS, COARSE_PARTICLE_COUNT, COARSE_STRATUM_FRACTION = 8192, 384, 0.18


@dataclass(frozen=True, eq=False)
class LooPredictives:
    predictives: dict[str, SamplerPredictive]  # by sampler slot
    log_likelihood: Array  # (row,): log p(observed target | inputs, the other rows), by the harmonic mean identity
    is_unreliable: Array  # (row,)


def create_coarse_builder(
    sampling: SamplingResult, config: PredictiveConfig, rng: np.random.Generator
) -> PredictiveBuilder:
    """For a first pass over many rows, with evenly spaced pairs of particles, since those are antithetic."""
    particle_sets = {}
    for name, particles in sampling.particle_sets.items():
        pair_count = len(particles.weights) // 2
        kept_count = min(pair_count, COARSE_PARTICLE_COUNT * sampling.effort // (2 * len(sampling.particle_sets)))
        kept = (2 * (np.arange(kept_count) * pair_count // kept_count)[:, None] + np.arange(2)).ravel()
        log_weights = particles.log_weights[kept]
        ess = min(particles.ess, float(compute_kish_ess(log_weights)))
        particle_sets[name] = replace(particles, positions=particles.positions[kept], log_weights=log_weights, ess=ess)
    config = replace(config, stratum_multiplier=COARSE_STRATUM_FRACTION * config.stratum_multiplier)
    return PredictiveBuilder(replace(sampling, particle_sets=particle_sets), config, rng)


class LooBuilder:
    def __init__(self, builder: PredictiveBuilder, rng: np.random.Generator) -> None:
        self._builder, self._posterior = builder, builder.sampling.posterior
        self.width = builder.width
        self._seed = int(rng.integers(2**63))
        self._reweighters = {
            name: LooReweighter(self._posterior, builder.sampling.marginalized, particles.positions)
            for name, particles in builder.particle_sets.items()
        }
        particle_sets = builder.particle_sets.values()
        ess = np.array([[particles.ess] for particles in particle_sets])
        self._set_weights = compute_pool_weights(ess, [particles.log_evidence for particles in particle_sets])[:, 0]
        # Equally weighted particles, so that the diagnostics assess the ratios alone.
        self._resampled = {
            name: resample_systematic(particles.weights, max(1, int(weight * len(particles.weights))), rng)
            for (name, particles), weight in zip(builder.particle_sets.items(), self._set_weights, strict=True)
        }

    def reweight(self, row_indices: Array) -> LooPredictives:
        """By importance sampling."""
        builder, queries = self._builder, self._posterior.rows.take(row_indices).without_target()
        predictives, log_means, resampled = {}, [], []
        for name, particles in builder.particle_sets.items():
            log_ratios, overrides = self._reweighters[name].compute_loo_weights(row_indices)
            conditional = builder.evaluators[name].evaluate(queries, overrides)
            log_ratios = log_ratios + conditional.log_evidence
            predictives[name] = builder.build_predictive(name, conditional, log_ratios)
            with np.errstate(divide="ignore"):
                log_means.append(log_mean_exp(log_ratios.T + np.log(particles.weights * len(log_ratios))))
            resampled.append(log_ratios[self._resampled[name]].T)
        return LooPredictives(predictives, self._pool(log_means), find_unreliable_weights(np.hstack(resampled)))

    def find_imprecise_rows(self, row_indices: Array, errors: Array) -> Array:
        """(row,): whether `integrate` is worth its cost, given the estimated KL `errors` of `reweight`."""
        if self._category is None:
            return np.zeros(len(errors), dtype=bool)
        max_error = MAX_CAVITY_ERROR if self._builder.sampling.marginalized else MAX_REWEIGHTING_ERROR
        # Weights cannot show a value of a discrete latent that the row rules out, since no particle has it.
        is_discrete = any(self._category in node.shape for node in self._posterior.structure.discontinuous_latents)
        return ((errors > max_error) | is_discrete) & (self._level_sizes[row_indices] <= MAX_SMALL_LEVEL_SIZE)

    def integrate(self, row_indices: Array) -> Iterator[tuple[Array, LooPredictives]]:
        """By integrating the latents of each row's level, if it has any: positions in `row_indices`, and results."""
        if (category := self._category) is None:
            return
        for group in split_by_level(self._posterior, category, row_indices):
            for positions in np.array_split(group, -(-len(group) // MAX_INTEGRATED_LEVELS)):
                yield positions, self._integrate_group(category, row_indices[positions])

    @cached_property
    def _category(self) -> str | None:
        """None too where all of its latents have exact cavity distributions."""
        marginalized, category = self._builder.sampling.marginalized, select_category(self._posterior)
        if category and marginalized and marginalized.block.is_exact and marginalized.block.has_group_effects_or_gp:
            indices = find_level_indices(self._posterior.layout, category)
            return category if np.isin(indices, marginalized.hyperparameter_indices).any() else None
        return category

    @cached_property
    def _level_sizes(self) -> Array:
        """(row,): the number of rows in its level."""
        assert self._category is not None
        codes = self._posterior.layout.encode_levels(self._category, self._posterior.rows)
        return np.bincount(codes)[codes]

    def _integrate_group(self, category: str, row_indices: Array) -> LooPredictives:
        builder, posterior = self._builder, self._posterior
        rng = np.random.default_rng([self._seed, int(row_indices[0])])
        particle_count = max(256, builder.config.loo_particle_count // posterior.quadrature_rule.count)
        # With many levels the shared latents are well determined, and few values of them are needed.
        shared_count = particle_count // int(np.clip(len(posterior.layout.levels[category]) // 8, 4, 24))
        queries = posterior.rows.take(row_indices).without_target()
        predictives, log_means, shared_log_weights = {}, [], []
        for (name, particles), set_weight in zip(builder.particle_sets.items(), self._set_weights, strict=True):
            shared = particles.positions[resample_systematic(particles.weights, shared_count, rng)]
            integrated = integrate_levels(posterior, category, row_indices, shared, particle_count // shared_count, rng)
            conditional = PredictiveEvaluator(integrated.posterior, integrated.positions, rng).evaluate(queries)
            log_weights = integrated.log_weights.reshape(len(queries), -1) + conditional.log_evidence.T
            log_weights = np.where(np.isnan(log_weights), -np.inf, log_weights.clip(max=1e300))
            by_shared = log_mean_exp(log_weights.reshape(integrated.log_weights.shape))
            shared_ess = compute_kish_ess(by_shared) * min(1, particles.ess / shared_count)
            weights = normalize_log_weights(log_weights)
            correlation = _compute_intraclass_correlation(conditional.location[0].T, shared_count)
            ess = 1 / (correlation / (shared_ess + 1e-9) + (1 - correlation) * (weights**2).sum(axis=1))
            predictives[name] = builder.thin(conditional, weights, ess, particles.log_evidence)
            log_means.append(log_mean_exp(by_shared))
            if set_weight > 0.2 * self._set_weights.max():
                shared_log_weights.append(by_shared)
        return LooPredictives(
            predictives, self._pool(log_means), find_unreliable_weights(np.hstack(shared_log_weights))
        )

    def _pool(self, log_mean_ratios: list[Array]) -> Array:
        with np.errstate(all="ignore"):
            return -np.logaddexp.reduce(np.log(self._set_weights)[:, None] + log_mean_ratios, axis=0)


def _compute_intraclass_correlation(locations: Array, group_count: int) -> Array:
    """(row,): the fraction of the variance of the ranks of `locations` (row, particle) that lies between the groups.

    The draws within a group are stratified, so the variance of its mean is attributed to the group entirely.
    """
    ranks = np.argsort(np.argsort(locations, axis=1), axis=1).reshape(len(locations), group_count, -1)
    return ranks.mean(axis=2).var(axis=1) / ranks.var(axis=(1, 2))
