"""Builds the predictive of each set of particles, before they are pooled."""

from dataclasses import dataclass, replace

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.conditional import ConditionalPredictive, PredictiveEvaluator
from ppl_pfn.predictive.mixture import get_target_graph
from ppl_pfn.predictive.sources import TEMPERED_NAME, SamplerPredictive
from ppl_pfn.predictive.thinning import build_mixture
from ppl_pfn.samplers.selection import REPLICATE_NAMES, SamplingResult
from ppl_pfn.samplers.weights import (
    WeightedParticles,
    compute_kish_ess,
    normalize_log_weights,
    resample_systematic,
    temper_weights,
)

MINOR_MODE_STRATUM_COUNT = 2048
BATCH_COUNT = 6  # of the batch means estimate of an SMC replicate's ESS
TEMPERED_ESS, TEMPERED_NOMINAL_ESS = 10.0, 5.0  # tempering biases the weights, so they count as fewer exact draws


@dataclass(frozen=True)
class PredictiveConfig:
    min_particle_count: int  # that a set keeps, however many quadrature nodes there are
    particle_budget: int  # particles times quadrature nodes, above which a set is resampled
    stratum_multiplier: float  # of the particles that thinning keeps for each query
    min_stratum_count: int
    max_unpenalized_nodes: int  # quadrature nodes, above which the strata are fewer
    loo_particle_count: int  # for each set, where the latents of a level are integrated
    is_amortized: bool = False  # whether no sampler has run, so that the weights may be degenerate


class PredictiveBuilder:
    """Holds what all queries share."""

    def __init__(self, sampling: SamplingResult, config: PredictiveConfig, rng: np.random.Generator) -> None:
        self.sampling, self.config, posterior = sampling, config, sampling.posterior
        self.graph = get_target_graph(posterior.likelihood)
        node_count = posterior.quadrature_rule.count
        max_particles = max(config.min_particle_count, config.particle_budget // node_count)
        self.particle_sets = {
            name: _limit_particles(particles, max_particles, rng) for name, particles in sampling.particle_sets.items()
        }
        self.evaluators = {
            name: PredictiveEvaluator(posterior, particles.positions, rng)
            for name, particles in self.particle_sets.items()
        }
        self.width = max(evaluator.width for evaluator in self.evaluators.values())
        self._stratum_count = self._count_strata()

        self.tempered_weights: Array | None = None
        if config.is_amortized and (particles := next(iter(self.particle_sets.values()))).ess < 3 * TEMPERED_ESS:
            self.tempered_weights = temper_weights(particles.log_weights, TEMPERED_ESS)

    def predict(self, queries: Rows) -> dict[str, SamplerPredictive]:
        """By the name of each source."""
        conditionals = {name: evaluator.evaluate(queries) for name, evaluator in self.evaluators.items()}
        predictives = {
            name: self.build_predictive(name, conditional, conditional.log_evidence)
            for name, conditional in conditionals.items()
        }
        if self.tempered_weights is not None:
            ((name, conditional),) = conditionals.items()
            with np.errstate(divide="ignore"):
                weights = normalize_log_weights(np.log(self.tempered_weights) + conditional.log_evidence.T)
            ess = np.full(len(queries), TEMPERED_NOMINAL_ESS)
            mixture = build_mixture(conditional, weights, min(self._stratum_count, 64))
            predictives[TEMPERED_NAME] = SamplerPredictive(mixture, ess, predictives[name].log_evidence)
        return predictives

    def _count_strata(self) -> int:
        posterior, config, is_smoothable = self.sampling.posterior, self.config, self.graph.is_location_scale
        if self.sampling.has_minor_modes:  # one with less weight than a stratum can still hold most of the variance
            return MINOR_MODE_STRATUM_COUNT
        # With many rows for each latent the particles nearly agree, and few of them are needed.
        uncertainty = 4 * (posterior.dimension + 1) / (len(posterior.rows) + 1)
        uncertainty = np.clip(uncertainty ** (1 if is_smoothable and not config.is_amortized else 0.5), 0.25, 1)
        has_expensive_cdf = any(term.family.has_expensive_cdf for term in posterior.likelihood.distribution.terms)
        count = (160 if has_expensive_cdf else 256 if is_smoothable else 384) * uncertainty
        count *= config.stratum_multiplier / len(self.particle_sets) ** 0.5
        node_count = posterior.quadrature_rule.count
        if not posterior.likelihood.is_likelihood_free and node_count > config.max_unpenalized_nodes:
            count /= node_count**0.5
        return int(max(count, config.min_stratum_count))

    def build_predictive(self, name: str, conditional: ConditionalPredictive, log_ratios: Array) -> SamplerPredictive:
        """`log_ratios` (particle or 1, query or 1) are added to the particles' log weights."""
        particles = self.particle_sets[name]
        weights, ess = particles.weights[None], np.full(conditional.query_count, particles.ess)
        if log_ratios.any() or len(log_ratios) > 1:
            log_weights = particles.log_weights + log_ratios.T
            ess_fraction = compute_kish_ess(log_weights) / max(float(compute_kish_ess(particles.log_weights)), 1)
            weights, ess = normalize_log_weights(log_weights), ess * np.minimum(ess_fraction, 1)
        if name in REPLICATE_NAMES:
            ess = np.minimum(ess, _compute_batch_means_ess(conditional, weights))
        return self.thin(conditional, weights, ess, particles.log_evidence)

    def thin(
        self, conditional: ConditionalPredictive, weights: Array, ess: Array, log_evidence: float
    ) -> SamplerPredictive:
        """`weights` is (query or 1, particle)."""
        mixture = build_mixture(conditional, weights, self._stratum_count)
        return SamplerPredictive(mixture, ess, log_evidence, self._get_thinned_ess(conditional))

    def _get_thinned_ess(self, conditional: ConditionalPredictive) -> float:
        posterior, count = self.sampling.posterior, self._stratum_count
        if self.config.is_amortized or conditional.particle_count <= count or self.graph.is_smoothable:
            return np.inf
        # Strata follow one location, so components that move independently of it are only a random subsample.
        if posterior.adaptive_quadrature or posterior.likelihood.enumerated:
            return count
        return count**2 / 12  # the error within a stratum is uniform


def _compute_batch_means_ess(conditional: ConditionalPredictive, weights: Array) -> Array:
    """(query,): the ESS of the location, with `weights` (query or 1, particle).

    Adjacent particles share ancestors. Where the kernels have not separated them, as between modes, whole batches
    predict alike, and the ESS is far below what the chains' autocorrelation suggests.
    """
    locations, weights = conditional.location[0], weights.T
    with np.errstate(all="ignore"):
        median = np.median(locations[:: len(locations) // 16 + 1], axis=0)
        offsets = np.nan_to_num(locations - median, posinf=0, neginf=0)
        offsets = np.tanh(offsets / (3 * np.abs(offsets).mean(axis=0)))
        offsets -= (weights * offsets).sum(axis=0)
        batch_sums = np.add.reduceat(weights * offsets, np.arange(BATCH_COUNT) * len(locations) // BATCH_COUNT)
        ess = (weights * offsets**2).sum(axis=0) / (batch_sums**2).sum(axis=0) * (1 - 1 / BATCH_COUNT)
    return np.where(ess > 0, np.maximum(ess, 2), np.inf)


def _limit_particles(particles: WeightedParticles, count: int, rng: np.random.Generator) -> WeightedParticles:
    if len(particles.positions) <= count:
        return particles
    positions = particles.positions[resample_systematic(particles.weights, count, rng)]
    return replace(particles, positions=positions, log_weights=np.zeros(count), ess=min(particles.ess, count))
