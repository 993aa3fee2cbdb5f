"""The policy: an ordered table of strategies, of which the first that applies and is accepted gives the particles."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.density.likelihood import Likelihood, use_filtered_rows
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.samplers import chain_strategies as chains
from ppl_pfn.samplers.base import CHAIN_STRATEGY_NAME, PRIOR_NAME, REPLICATE_NAMES, SamplerOutput, SamplingResult
from ppl_pfn.samplers.config import LOW_COST_THRESHOLD, MAX_ADAPTIVE_DIMENSION, PRIOR_DRAW_COUNT, SAMPLER_CONFIGS
from ppl_pfn.samplers.conjugate import find_conjugate_dirichlet, sample_conjugate_dirichlet
from ppl_pfn.samplers.importance import MIN_ESS_FRACTION, draw_from_prior, sample_prior_importance
from ppl_pfn.samplers.state_correction import correct_states
from ppl_pfn.samplers.strategies import SamplingContext
from ppl_pfn.samplers.weights import WeightedParticles, resample_systematic
from ppl_pfn.targets.discretization import MAX_DISCRETIZATION_ERROR, estimate_discretization_error, refine_resolution
from ppl_pfn.targets.label_switching import find_label_symmetry
from ppl_pfn.targets.markov import MarkovPosterior
from ppl_pfn.targets.posterior import Posterior, Resolution
from ppl_pfn.targets.prior_approximations import BOUNDED, SCALE_MIXTURES
from ppl_pfn.targets.symmetry import Symmetry
from ppl_pfn.utils.work import is_over_work_limit, limit_work, must_stop

__all__ = ["REPLICATE_NAMES", "SamplingResult", "sample_posterior"]

LAPLACE_STRATEGY_NAME = "Laplace importance sampling"
STATE_STRATEGY_NAME = "Laplace's method for hidden states"
PROBE_COUNT = 16
MIN_ROWS_PER_DIMENSION = 10  # with more, no single row weighs enough for leave-one-out to need the Gaussian block


@dataclass(frozen=True)
class Strategy:
    name: str
    precondition: Callable[[SamplingContext], object]
    sample: Callable[[SamplingContext], SamplerOutput | None]  # None if it turns out not to apply
    is_accepted: Callable[[SamplingContext, SamplerOutput], bool] = lambda _, output: output[1].is_converged


@dataclass(frozen=True)
class PreparedSampling:
    """The first steps of `sample_posterior`, which must continue with the generator of `context`."""

    posterior: Posterior
    labels: Symmetry
    context: SamplingContext


def _is_prior_sufficient(context: SamplingContext) -> bool:
    posterior = context.posterior
    if not posterior.dimension or not (len(posterior.rows) or posterior.prior_factor):
        return True
    may_hide_mode = posterior.structure.may_have_narrow_modes and _is_smooth(context)
    return context.pilot.ess_fraction > MIN_ESS_FRACTION and not may_hide_mode


def _is_smooth(context: SamplingContext) -> bool:
    return not context.posterior.structure.discontinuous_latents


def _has_useful_modes(context: SamplingContext) -> bool:
    """The joint mode of a hierarchy is the tip of a funnel, and has no mass."""
    layout = context.posterior.layout
    has_named_axes = any(isinstance(axis, str) for node in layout.indices for axis in node.shape)
    marginal = context.gaussian_marginal if has_named_axes else None
    return _is_smooth(context) and not (marginal and marginal.block.has_group_effects_or_gp)


def _sample_gaussian_marginal(context: SamplingContext) -> SamplerOutput | None:
    assert context.gaussian_marginal
    context.approximation = context.sample_gaussian_marginal(context.gaussian_marginal, "gaussian")
    return context.approximation


def _is_gaussian_marginal_accepted(context: SamplingContext, output: SamplerOutput) -> bool:
    """Weights cannot show a second mode of the block."""
    return bool(output[1].is_converged and context.gaussian_marginal and context.gaussian_marginal.block.is_log_concave)


def _sample_with_approximate_priors(families: tuple[type, ...], context: SamplingContext) -> SamplerOutput | None:
    """Applies if it integrates out latents with priors of `families`, which no earlier strategy has."""
    target = context.marginalize(families)
    if not target or not target.block.is_log_concave or target.is_slower_than_hmc:
        return None
    if chains.is_slower_than_chains(context, target):
        return None
    key = f"gaussian {sorted(node.order for node in target.block.latents)}"
    if key in context.reusable or not any(isinstance(node.attr, families) for node in target.block.latents):
        return None
    is_affordable = target.block.is_exact or context.config.approximates_priors_under_laplace
    return context.sample_gaussian_marginal(target, key) if is_affordable else None


def _prefers_gaussian_marginal(context: SamplingContext) -> bool:
    """With few hyperparameters, importance sampling is faster than SMC over those of approximate priors too."""
    marginal = context.gaussian_marginal
    if not marginal or chains.is_slower_than_chains(context, marginal):
        return False
    return marginal.block.has_group_effects_or_gp and _is_smooth(context) and marginal.dimension <= 10


def _has_unused_gaussian_marginal(context: SamplingContext) -> bool:
    marginal = context.gaussian_marginal
    if not marginal or context.approximation or marginal.is_slower_than_hmc:
        return False
    if chains.is_slower_than_chains(context, marginal):
        return False
    # Laplace's method follows one mode of the block, where the joint search has found all of them.
    is_searched = context.exploration and context.posterior.dimension <= MAX_ADAPTIVE_DIMENSION
    return marginal.block.is_log_concave or not is_searched


def _needs_level_quadrature(context: SamplingContext) -> bool:
    """Several modes would need SMC on it, and chains correct an approximation with even weights for less."""
    if context.posterior.structure.may_be_multimodal or (
        context.approximation and context.approximation[1].is_converged
    ):
        return False
    marginal = context.level_marginal if _is_smooth(context) else None
    return bool(marginal and not chains.is_slower_than_chains(context, marginal))


def _sample_level_marginal(context: SamplingContext) -> SamplerOutput:
    assert context.level_marginal
    context.approximation = context.sample_marginal(context.level_marginal, "levels")
    return context.approximation


def _accept_always(context: SamplingContext, output: SamplerOutput) -> bool:
    return True


STRATEGIES = (
    Strategy(STATE_STRATEGY_NAME, lambda context: context.posterior.states, SamplingContext.sample_laplace_states),
    Strategy(
        "prior importance sampling",
        _is_prior_sufficient,
        lambda context: sample_prior_importance(context.posterior, context.config, context.rng),
        lambda context, output: output[1].is_converged or not context.posterior.dimension,
    ),
    Strategy(
        "conjugate Dirichlet",
        lambda context: find_conjugate_dirichlet(context.posterior),
        lambda context: sample_conjugate_dirichlet(context.posterior, context.config, context.rng),
    ),
    Strategy(CHAIN_STRATEGY_NAME, chains.can_continue_chains, chains.continue_chains, chains.are_chains_accepted),
    Strategy(
        CHAIN_STRATEGY_NAME, lambda context: context.posterior.is_large, chains.sample_large_posterior, _accept_always
    ),
    Strategy(CHAIN_STRATEGY_NAME, chains.prefers_chains, chains.sample_chains_from_modes, chains.are_chains_accepted),
    Strategy(
        LAPLACE_STRATEGY_NAME,
        _has_useful_modes,
        lambda context: context.importance_output,
        lambda context, output: output[1].is_converged and context.is_search_conclusive,
    ),
    Strategy("Gaussian block", _prefers_gaussian_marginal, _sample_gaussian_marginal, _is_gaussian_marginal_accepted),
    *(
        Strategy(name, lambda context: not context.approximation, partial(_sample_with_approximate_priors, families))
        for name, families in [
            ("Gaussian block with approximate priors", SCALE_MIXTURES + BOUNDED),
            ("Gaussian block with scale mixtures", SCALE_MIXTURES),
        ]
    ),
    Strategy(
        "Gaussian block", _has_unused_gaussian_marginal, _sample_gaussian_marginal, _is_gaussian_marginal_accepted
    ),
    Strategy("level quadrature", _needs_level_quadrature, _sample_level_marginal),
    Strategy(
        CHAIN_STRATEGY_NAME,
        lambda context: context.approximation and chains.supports_chains(context),
        chains.sample_chains_from_approximation,
        chains.are_chains_accepted,
    ),
    Strategy(
        "MCMC from an approximation",
        lambda context: context.approximation,
        SamplingContext.correct_approximation,
        _accept_always,
    ),
    Strategy(
        "variational importance sampling",
        lambda context: chains.can_start_from_modes(context) and context.exploration and context.is_search_conclusive,
        SamplingContext.sample_around_mean,
    ),
    Strategy(
        CHAIN_STRATEGY_NAME, chains.can_start_from_modes, chains.sample_chains_from_modes, chains.are_chains_accepted
    ),
    Strategy("SMC with importance sampling", _has_useful_modes, SamplingContext.sample_joint_hybrid, _accept_always),
    Strategy("SMC", lambda _: True, SamplingContext.sample_joint_smc, _accept_always),
)


def starts_with_mode_search(context: SamplingContext) -> bool:
    """Whether the first strategy that applies is Laplace importance sampling."""
    return next(strategy for strategy in STRATEGIES if strategy.precondition(context)).name == LAPLACE_STRATEGY_NAME


def sample_posterior(
    likelihood: Likelihood,
    rows: Rows,
    effort: int,
    rng: np.random.Generator,
    report_progress: Callable[[float], None] = lambda _: None,
    *,
    previous: SamplingResult | None = None,
    get_extra_starts: Callable[[Posterior], Array] | None = None,
    force_smc: bool = False,
    prepared: PreparedSampling | None = None,
) -> SamplingResult:
    """Effort 0 gives plain prior particles. `report_progress` receives the fraction of the work that is done.

    `previous` is a lower effort's result, whose resolution, modes and proposals are reused; or one of this effort, to
    replicate. `get_extra_starts` gives more starts (particle, dimension) for the mode search; it is called only if a
    mode may have been missed. With `force_smc`, the result has SMC replicates even if importance sampling converges.
    """
    if not effort:
        posterior = Posterior(likelihood, rows, Resolution())
        return SamplingResult(posterior, effort, {PRIOR_NAME: draw_from_prior(posterior, PRIOR_DRAW_COUNT, rng)})
    if previous and previous.resume and previous.effort == effort and not force_smc:
        with np.errstate(all="ignore"), limit_work(SAMPLER_CONFIGS[effort].get_work_limit(previous.posterior)):
            particle_sets, info = previous.resume(rng)
        if info.is_converged:
            return replace(previous, particle_sets=_permute_labels(particle_sets, previous.labels, rng))
    method = likelihood.series.states.method if likelihood.series and likelihood.series.states else None
    exact_likelihood, likelihood = likelihood, use_filtered_rows(likelihood) if method == "approximate" else likelihood
    config, resolution = SAMPLER_CONFIGS[effort], previous.posterior.resolution if previous else Resolution()
    min_factor = config.min_simulation_factor if likelihood.is_likelihood_free else config.min_quadrature_factor
    resolution = replace(resolution, quadrature_factor=max(resolution.quadrature_factor, min_factor))
    reusable, exact_outputs = previous.reusable if previous else {}, dict[str, SamplerOutput]()

    def sample_sorted(posterior: Posterior, labels: Symmetry) -> SamplingResult:
        get_starts = partial(get_extra_starts, posterior) if get_extra_starts and not method else None
        target = posterior.restrict(labels) if labels.groups else posterior
        context = SamplingContext(
            target,
            config,
            rng,
            report_progress,
            force_smc,
            reusable,
            bool(previous and previous.posterior.resolution == posterior.resolution),
            exact_outputs,
            get_starts,
        )
        with limit_work(config.get_work_limit(target)):
            return _run_strategies(context, effort)

    with np.errstate(all="ignore"):  # positions far out in a prior overflow, and get no weight
        while True:
            if prepared:
                posterior, labels = prepared.posterior, prepared.labels
                result, prepared = _run_strategies(prepared.context, effort), None
            else:
                posterior = (MarkovPosterior if method == "forward" else Posterior)(likelihood, rows, resolution)
                labels = previous.labels if previous else find_label_symmetry(posterior)
                result = sample_sorted(posterior, labels)
            if (confirmed := find_label_symmetry(posterior, _draw_probes(result.particle_sets, rng))) != labels:
                labels, reusable = confirmed, {}
                result = sample_sorted(posterior, labels)
            if result.discretization_error > MAX_DISCRETIZATION_ERROR:
                resolution, reusable = refine_resolution(posterior, config.max_resolution), result.reusable
            if resolution == posterior.resolution or result.is_over_work_limit or must_stop():
                break
        if likelihood is not exact_likelihood:
            result = (
                correct_states(result, config, rng) if len(rows) and result.strategy != STATE_STRATEGY_NAME else result
            )
            posterior = Posterior(exact_likelihood, rows, resolution)
    particle_sets = _permute_labels(result.particle_sets, labels, rng)
    return replace(result, posterior=posterior, particle_sets=particle_sets, labels=labels)


def _permute_labels(
    particle_sets: dict[str, WeightedParticles], labels: Symmetry, rng: np.random.Generator
) -> dict[str, WeightedParticles]:
    return {
        name: replace(particles, positions=labels.permute_exchangeable(particles.positions, rng))
        for name, particles in particle_sets.items()
    }


def _needs_mode_search(context: SamplingContext, particle_sets: dict[str, WeightedParticles]) -> bool:
    """The strategies for discontinuous posteriors start from the prior alone."""
    posterior = context.posterior
    is_searchable = posterior.dimension <= MAX_ADAPTIVE_DIMENSION and not posterior.likelihood.is_likelihood_free
    return (
        is_searchable
        and not _is_smooth(context)
        and bool(len(posterior.rows))
        and all(part.ess for part in particle_sets.values())
    )


def _draw_probes(particle_sets: dict[str, WeightedParticles], rng: np.random.Generator) -> Array:
    best = max(particle_sets.values(), key=lambda particles: particles.ess)
    return best.positions[resample_systematic(best.weights, PROBE_COUNT, rng)]


def _run_strategies(context: SamplingContext, effort: int) -> SamplingResult:
    strategy, (particle_sets, info) = next(
        (strategy, output)
        for strategy in STRATEGIES
        if strategy.precondition(context)
        and (output := strategy.sample(context))
        and (strategy.is_accepted(context, output) or must_stop())
    )
    if _needs_mode_search(context, particle_sets):
        particle_sets, info = context.recover_missed_modes((particle_sets, info))
    posterior, exploration = context.posterior, context.exploration
    positions, is_possible = _draw_probes(particle_sets, context.rng), any(part.ess for part in particle_sets.values())
    has_few_rows = len(posterior.rows) < MIN_ROWS_PER_DIMENSION * posterior.dimension
    needs_block = PRIOR_NAME not in particle_sets and (len(particle_sets) > 1 or has_few_rows)
    is_chains = strategy.name == CHAIN_STRATEGY_NAME
    return SamplingResult(
        posterior,
        effort,
        particle_sets,
        marginalized=context.gaussian_marginal if needs_block else None,
        has_minor_modes=bool(info.modes and info.modes.has_minor_modes and posterior.cost < LOW_COST_THRESHOLD),
        strategy=strategy.name,
        discretization_error=estimate_discretization_error(posterior, positions, context.rng) if is_possible else 0.0,
        used_extra_starts=bool(exploration and exploration.used_extra_starts),
        extra_starts_found_best_mode=bool(exploration and exploration.extra_starts_found_best_mode),
        is_over_work_limit=is_over_work_limit() and not (is_chains and info.is_converged),
        is_resumable=bool(info.resume),
        resume=info.resume,
        reusable={key: output for key, output in context.reusable.items() if is_chains or key != chains.CHAINS},
    )
