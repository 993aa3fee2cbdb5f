"""Importance sampling: from the prior, and from a Laplace mixture that adapts to the weights.

Adaptation is mixture population Monte Carlo (Cappé et al., 2008). In few dimensions, components are also added where
the weights are largest, as in incremental mixture importance sampling (Raftery and Bao, 2010).
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ppl_pfn.numerics.arrays import Array
from ppl_pfn.numerics.arrowhead import PrecisionCholesky
from ppl_pfn.numerics.pareto import MAX_PARETO_K
from ppl_pfn.numerics.qmc import sample_antithetic_normal
from ppl_pfn.samplers.base import IMPORTANCE_NAME, PRIOR_NAME, SamplerInfo, SamplerOutput
from ppl_pfn.samplers.config import MAX_ADAPTIVE_DIMENSION, MAX_STORED_VALUES, SamplerConfig
from ppl_pfn.samplers.initialization import Probes
from ppl_pfn.samplers.mode_search import Modes
from ppl_pfn.samplers.proposal import MIN_PRIOR_FRACTION, MixtureProposal
from ppl_pfn.samplers.weights import WeightedParticles, normalize_log_weights, resample_systematic, temper_weights
from ppl_pfn.targets.base import DifferentiableTarget, Target
from ppl_pfn.utils.work import must_stop

MIN_ESS_FRACTION = 0.5  # of a proposal that needs no adaptation
MIN_FINAL_ESS_FRACTION = 0.15  # of a proposal that has had every round
UNCOVERED_LOG_WEIGHT = 3.5  # above the mean weight: the proposal hardly reaches such a position
MIN_PROBE_LOG_MASS = -5.5  # relative to the evidence
MAX_UNCOVERED_FRACTION = 0.015  # of the particles of another sampler
NEW_COMPONENT_COUNT, NEW_COMPONENT_MASS = 5, 0.4
REFERENCE_COUNT, REFERENCE_MASS = 384, 0.5
MIN_REPLICATE_ESS = 600
MAX_EXTRA_ROUNDS = 3  # of the final proposal, to reach the ESS that a good proposal would give


def draw_from_prior(target: Target, count: int, rng: np.random.Generator) -> WeightedParticles:
    positions = target.symmetry.sort_exchangeable(sample_antithetic_normal(rng, count, target.dimension))
    return WeightedParticles.from_importance_weights(positions, target.compute_log_likelihood(positions))


def sample_prior_importance(target: Target, config: SamplerConfig, rng: np.random.Generator, /) -> SamplerOutput:
    particles = draw_from_prior(target, config.get_draw_count(target), rng)
    is_converged = particles.ess_fraction > MIN_ESS_FRACTION / 2 and particles.pareto_k < MAX_PARETO_K
    return {PRIOR_NAME: particles}, SamplerInfo(is_converged)


@dataclass(frozen=True)
class LaplaceImportanceSampler:
    """A `Sampler`. It has converged once its weights are even and its proposal covers the `probes` and `reference`."""

    modes: Modes
    probes: Probes
    draw_count: int
    max_rounds: int
    is_incremental: bool = False  # whether to add components and the defensive prior, if the dimension allows
    proposal: MixtureProposal | None = None  # to start from, in place of the Laplace mixture
    reference: WeightedParticles | None = None  # the particles of another sampler
    is_expensive: bool = False  # whether to accept less even weights, as an expensive target does anyway

    def __call__(
        self, target: DifferentiableTarget, config: SamplerConfig, rng: np.random.Generator, /
    ) -> SamplerOutput:
        modes, count = self.modes, self.draw_count
        masses = normalize_log_weights(modes.log_masses)
        proposal = self.proposal or MixtureProposal(modes.positions, modes.precision, masses, target.symmetry)
        is_incremental = self.is_incremental and target.dimension <= MAX_ADAPTIVE_DIMENSION
        if is_incremental and (modes.is_multimodal or self.reference):
            proposal = _add_defensive_prior(proposal)
        reference, rounds = self._evaluate_reference(target, rng), []
        min_ess_fraction = MIN_ESS_FRACTION / (1 + (self.is_expensive or config.is_expensive(target)))
        for index in range(self.max_rounds):
            particles = _draw_from_proposal(target, proposal, count, rng)
            uncovered = self._find_uncovered(target, proposal, particles.log_evidence, reference)
            is_reliable = not len(uncovered) and particles.pareto_k < MAX_PARETO_K
            rounds.append((is_reliable, particles.ess, particles, proposal))
            is_done = is_reliable and particles.ess > min_ess_fraction * count * 0.85 ** max(index - 1, 0)
            is_done |= must_stop()
            if is_done or index == self.max_rounds - 1 or not particles.ess or target.dimension > count / 12:
                break
            positions, weights = self._get_training_set(particles, reference)
            if is_incremental:
                centers = _choose_centers(particles, uncovered, rng)
                precision = PrecisionCholesky(target.compute_value_grad_fisher(centers)[2])
                proposal = _add_defensive_prior(proposal).add_components(centers, precision, NEW_COMPONENT_MASS)
                proposal = proposal.refit(positions, weights)
            proposal = proposal.refit(positions, weights)
        # An early round that looks sound can lack a region which a later round has found.
        is_reliable, _, particles, proposal = max(rounds[-2:], key=lambda result: result[:2])
        is_converged = (
            is_reliable and particles.ess > (MIN_FINAL_ESS_FRACTION if is_incremental else min_ess_fraction) * count
        )
        if is_converged and is_incremental and (shortfall := min_ess_fraction * count / particles.ess - 1) > 0.2:
            extra = _draw_from_proposal(target, proposal, int(min(shortfall, MAX_EXTRA_ROUNDS) * count) // 4 * 4, rng)
            particles = WeightedParticles.from_importance_weights(
                np.concatenate([particles.positions, extra.positions]),
                np.concatenate([particles.log_weights, extra.log_weights]),
            )
            is_converged = particles.pareto_k < MAX_PARETO_K
        info = SamplerInfo(is_converged, modes, proposal, len(rounds) > 1)
        resume = partial(_resume, target, info, len(particles.weights), particles.ess_fraction)
        return {IMPORTANCE_NAME: particles}, replace(info, resume=resume if is_converged else None)

    def _evaluate_reference(self, target: Target, rng: np.random.Generator) -> Probes:
        if not self.reference:
            return Probes.create_empty(target.dimension)
        positions = self.reference.positions[resample_systematic(self.reference.weights, REFERENCE_COUNT, rng)]
        return Probes.from_values(positions, target.compute_log_likelihood(positions))

    def _get_reference_mass(self, log_evidence: float) -> float:
        """A reference whose evidence is far lower has missed the posterior."""
        return float(np.exp(np.fmin(self.reference.log_evidence - log_evidence, 0))) if self.reference else 0.0

    def _get_training_set(self, particles: WeightedParticles, reference: Probes) -> tuple[Array, Array]:
        weights = temper_weights(particles.log_weights, 3.0 * particles.positions.shape[1] + 10)
        mass = REFERENCE_MASS * self._get_reference_mass(particles.log_evidence)
        weights = np.append(weights, np.full(len(reference.positions), mass / REFERENCE_COUNT))
        is_used = weights > 1e-3 / len(weights)
        return np.concatenate([particles.positions, reference.positions])[is_used], weights[is_used] / (1 + mass)

    def _find_uncovered(
        self, target: DifferentiableTarget, proposal: MixtureProposal, log_evidence: float, reference: Probes
    ) -> Array:
        """Positions with posterior mass around them that the proposal does not reach, which no weight can show."""

        def select_uncovered(probes: Probes) -> Probes:
            log_weights = probes.log_likelihood - proposal.compute_log_density(probes.positions)
            return probes[log_weights > log_evidence + UNCOVERED_LOG_WEIGHT]

        uncovered = [np.zeros((0, target.dimension))]
        if len(reference.positions):
            positions = select_uncovered(reference).positions
            if len(positions) * self._get_reference_mass(log_evidence) > MAX_UNCOVERED_FRACTION * REFERENCE_COUNT:
                uncovered.append(positions)
        min_log_mass = log_evidence + MIN_PROBE_LOG_MASS - target.symmetry.log_permutation_count
        probes = select_uncovered(self.probes[self.probes.peak_log_densities > min_log_mass])
        if len(probes.positions):
            probes = probes[np.argsort(-probes.peak_log_densities)[:: len(probes.positions) // 8 + 1]]
            log_volumes = -PrecisionCholesky(target.compute_value_grad_fisher(probes.positions)[2]).log_determinant
            uncovered.append(probes.positions[probes.peak_log_densities + log_volumes > min_log_mass])
        return np.concatenate(uncovered)


def _draw_from_proposal(
    target: Target, proposal: MixtureProposal, count: int, rng: np.random.Generator
) -> WeightedParticles:
    positions = proposal.sample(count, rng)
    log_weights = target.compute_log_likelihood(positions) - proposal.compute_log_density(positions)
    return WeightedParticles.from_importance_weights(positions, np.where(np.isnan(log_weights), -np.inf, log_weights))


def _resume(
    target: Target, info: SamplerInfo, count: int, ess_fraction: float, rng: np.random.Generator
) -> SamplerOutput:
    assert info.proposal
    count = max(count, min(int(MIN_REPLICATE_ESS / ess_fraction), MAX_STORED_VALUES // target.dimension) // 2 * 2)
    particles = _draw_from_proposal(target, info.proposal, count, rng)
    is_converged = particles.pareto_k < MAX_PARETO_K and particles.ess_fraction > ess_fraction / 2
    return {IMPORTANCE_NAME: particles}, replace(info, is_converged=is_converged)


def _add_defensive_prior(proposal: MixtureProposal) -> MixtureProposal:
    return replace(proposal, prior_fraction=max(proposal.prior_fraction, MIN_PRIOR_FRACTION))


def _choose_centers(particles: WeightedParticles, uncovered: Array, rng: np.random.Generator) -> Array:
    """The particles with the largest weights, and some of the `uncovered` positions."""
    heaviest = particles.positions[np.argsort(-particles.log_weights)[:NEW_COMPONENT_COUNT]]
    return np.concatenate([heaviest, rng.permutation(uncovered)[:NEW_COMPONENT_COUNT]])


def add_smc_proposal(
    target: Target,
    proposal: MixtureProposal,
    particles: WeightedParticles,
    smc: WeightedParticles,
    rng: np.random.Generator,
) -> WeightedParticles:
    """Multiple importance sampling, with the `smc` particles as a second proposal that is worth a few draws.

    They supply the regions that `proposal` hardly reaches, such as the end of a curved ridge.
    """
    count = len(particles.positions)
    smc_positions = smc.positions[resample_systematic(smc.weights, count // 4, rng)]
    log_weights = target.compute_log_likelihood(smc_positions) - proposal.compute_log_density(smc_positions)
    log_weights = np.concatenate([particles.log_weights, log_weights])
    smc_count, log_evidence = min(smc.ess, count / 16), max(particles.log_evidence, smc.log_evidence)
    log_weights = -np.logaddexp(np.log(count) - log_weights, np.log(smc_count) - log_evidence)
    log_weights[count:] += np.log(smc_count / len(smc_positions)) + smc.log_evidence - log_evidence
    ess = 1 / (1 / particles.ess + normalize_log_weights(log_weights)[count:].sum() ** 2 / smc_count)
    return replace(
        particles, positions=np.concatenate([particles.positions, smc_positions]), log_weights=log_weights, ess=ess
    )
