"""When adaptive HMC samples a posterior, and where its chains start."""

import numpy as np

from ppl_pfn.numerics.arrays import Array
from ppl_pfn.samplers.base import SamplerOutput
from ppl_pfn.samplers.chains import AdaptiveHMC
from ppl_pfn.samplers.config import MAX_ADAPTIVE_DIMENSION
from ppl_pfn.samplers.exploration import explore_posterior
from ppl_pfn.samplers.importance import draw_from_prior
from ppl_pfn.samplers.large_starts import find_chain_starts
from ppl_pfn.samplers.mode_search import Modes
from ppl_pfn.samplers.proposal import MixtureProposal
from ppl_pfn.samplers.strategies import SamplingContext
from ppl_pfn.samplers.weights import merge_particles, normalize_log_weights, resample_systematic, temper_weights
from ppl_pfn.targets.base import MarginalTarget
from ppl_pfn.targets.fixed_scales import FixedScalesPosterior, find_scale_coordinates
from ppl_pfn.targets.marginalized import MarginalizedTarget
from ppl_pfn.targets.prior_approximations import BOUNDED, SCALE_MIXTURES

CHAINS = "chains"  # the key among the reusable outputs
MAX_SMC_DIMENSION = 100  # above this, SMC does no better than chains that have not converged
APPROXIMATION_DRAW_COUNT = 256
SCALE_START_SD = 0.3  # in prior sds
# A gradient takes as long as this many array elements of a marginal target: a multiple of the cost, and an overhead.
GRADIENT_COST_FACTOR, GRADIENT_OVERHEAD, TYPICAL_GRADIENT_COUNT = 4, 32_000, 25_000
# A marginal target may take this many times as long where an effect has few levels: rescaling leaves a funnel in their
# mean. That does not hold for a large inexact block, whose importance weights seldom pass.
MARGINAL_PREFERENCE, MAX_FEW_LEVELS, MAX_INEXACT_BLOCK_SIZE = 3.0, 11, 200


def supports_chains(context: SamplingContext) -> bool:
    posterior = context.posterior
    return (
        posterior.has_gradient and posterior.dimension > MAX_ADAPTIVE_DIMENSION and not posterior.likelihood.processes
    )


def can_start_from_modes(context: SamplingContext) -> bool:
    """Tempering finds the modes that a search misses, where it is affordable."""
    posterior = context.posterior
    needs_smc = posterior.structure.may_be_multimodal and not context.config.is_expensive(posterior)
    return supports_chains(context) and not (needs_smc or context.force_smc or CHAINS in context.reusable)


def is_slower_than_chains(context: SamplingContext, marginal: MarginalTarget) -> bool:
    """False once chains have failed. The number of evaluations grows with the finite difference stencil."""
    marginal_work = (3000 + 120 * marginal.dimension**2) * marginal.cost
    chain_work = TYPICAL_GRADIENT_COUNT * (GRADIENT_COST_FACTOR * context.posterior.cost + GRADIENT_OVERHEAD)
    if not can_start_from_modes(context) or marginal_work < chain_work:
        return False
    has_few_levels = any(len(levels) <= MAX_FEW_LEVELS for levels in context.posterior.layout.levels.values())
    is_exact = isinstance(marginal, MarginalizedTarget) and marginal.block.is_exact
    is_preferred = has_few_levels and (is_exact or len(marginal.block_indices) <= MAX_INEXACT_BLOCK_SIZE)
    return not is_preferred or marginal_work > MARGINAL_PREFERENCE * chain_work


def prefers_chains(context: SamplingContext) -> bool:
    """For a hierarchy that no marginal target samples both exactly and quickly."""
    if not can_start_from_modes(context) or not find_scale_coordinates(context.posterior).any():
        return False
    blocks = [context.gaussian_marginal, context.marginalize(SCALE_MIXTURES + BOUNDED)]
    marginals: list[MarginalTarget] = [target for target in blocks if target and target.block.is_log_concave]
    if context.level_marginal:
        marginals.append(context.level_marginal)
    return all(is_slower_than_chains(context, marginal) for marginal in marginals)


def can_continue_chains(context: SamplingContext) -> bool:
    return CHAINS in context.previous and context.has_previous_resolution and not context.force_smc


def continue_chains(context: SamplingContext) -> SamplerOutput:
    """From the draws of a lower effort."""
    particle_sets, info = context.previous[CHAINS]
    return _run_chains(context, merge_particles([*particle_sets.values()]).positions, info.is_converged)


def sample_chains_from_modes(context: SamplingContext) -> SamplerOutput:
    posterior, config, rng = context.posterior, context.config, context.rng
    if context.exploration:
        return _run_chains(context, _draw_near_modes(context, context.exploration.modes))
    searched = FixedScalesPosterior(posterior)
    pilot = draw_from_prior(searched, config.search.pilot_count // 4, rng)
    context.exploration = explore_posterior(
        searched, config, rng, pilot, pilot.positions[:0], context.get_extra_starts, scans_ridges=False
    )
    starts = _draw_near_modes(context, context.exploration.modes)
    return _run_chains(context, starts * np.where(searched.is_free, 1, SCALE_START_SD))


def sample_large_posterior(context: SamplingContext) -> SamplerOutput:
    """Every other strategy needs the Fisher information in full."""
    count = context.config.get_chain_count(context.posterior)
    return _run_chains(context, find_chain_starts(context.posterior, count, context.rng))


def sample_chains_from_approximation(context: SamplingContext) -> SamplerOutput:
    assert context.approximation
    particles = merge_particles([*context.approximation[0].values()])
    weights = temper_weights(particles.log_weights, APPROXIMATION_DRAW_COUNT)
    return _run_chains(
        context, particles.positions[resample_systematic(weights, APPROXIMATION_DRAW_COUNT, context.rng)]
    )


def are_chains_accepted(context: SamplingContext, output: SamplerOutput) -> bool:
    """Where SMC is no remedy, unconverged chains fail the diagnostics, and a higher effort continues them."""
    posterior = context.posterior
    is_large = posterior.dimension > MAX_SMC_DIMENSION or context.config.is_expensive(posterior)
    return output[1].is_converged or is_large


def _draw_near_modes(context: SamplingContext, modes: Modes) -> Array:
    symmetry, count = context.posterior.symmetry, context.config.get_chain_count(context.posterior)
    proposal = MixtureProposal(modes.positions, modes.precision, normalize_log_weights(modes.log_masses), symmetry)
    return symmetry.sort_exchangeable(proposal.sample(count, context.rng))


def _run_chains(context: SamplingContext, starts: Array, is_stationary: bool = False) -> SamplerOutput:
    sampler = AdaptiveHMC(starts, is_stationary, report_progress=context.report_progress)
    context.reusable[CHAINS] = output = sampler(context.posterior, context.config, context.rng)
    return output
