"""Posterior draws: the effort that they need, and further independent replicates where many are requested."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ppl_pfn.diagnostics.convergence import diagnose_sampling
from ppl_pfn.diagnostics.monte_carlo_error import MAX_TAIL_MASS, compute_draw_ess, compute_max_tail_mass
from ppl_pfn.inference.config import EFFORT_CONFIGS
from ppl_pfn.inference.escalation import Escalation
from ppl_pfn.inference.options import EFFORTS, RandomStream
from ppl_pfn.inference.pipeline import EffortResult
from ppl_pfn.inference.validation import verify_latent_draws
from ppl_pfn.predictive.posterior_draws import PooledParticles, PosteriorDraws, pool_particles
from ppl_pfn.samplers.base import CHAIN_STRATEGY_NAME, IMPORTANCE_NAME, SamplingResult
from ppl_pfn.samplers.selection import sample_posterior
from ppl_pfn.targets.posterior import Posterior
from ppl_pfn.utils.deadline import (
    TIMEOUT_REASON,
    SamplingCancelledError,
    cancel_after_deadline,
    is_timed_out,
    limit_time,
)

TARGET_ESS_FRACTION = 0.75  # of the draws
# The most particles for each draw, by the cost of the posterior up to which that is affordable.
PARTICLES_PER_DRAW = ((1e3, 4.0), (3e4, 1.0), (np.inf, 0.5))
DRAWS_PER_REPLICATE, MAX_REPLICATE_COUNT = 4000, 16  # the count is for each such number of draws
MIN_DISTINCT_ESS = 400.0
MAX_POOLED_VALUES = 30_000_000
MAX_CROSS_CHECK_COST = 3e4  # of the posterior, up to which SMC checks importance sampling
MIN_ESS = 100.0  # of every parameter
MIN_DIAGNOSED_DRAWS = 2000  # fewer draws cannot show an ESS of MIN_ESS in every one of many parameters


def select_result(escalation: Escalation, adds_replicates: bool = False) -> EffortResult:
    """The lowest effort whose particles represent every latent, and not only the predictions."""
    with limit_time(escalation.options.timeout):
        for effort in EFFORTS[max(1, escalation.options.effort_schedule[0]) :]:
            result = escalation.get_result(effort)
            sampling = result.sampling
            min_ess = EFFORT_CONFIGS[effort].min_draw_ess[len(sampling.particle_sets) > 1]
            if sampling.is_resumable and (adds_replicates or sampling.strategy == CHAIN_STRATEGY_NAME):
                min_ess = 0
            # A minor mode hardly moves a prediction, but a distant one can make up most of a latent's variance.
            is_usable = not result.failure_reason and not sampling.has_minor_modes
            if is_usable and (not min_ess or result.pooled.ess >= min_ess):
                break
    return result


class PosteriorSampler:
    def __init__(self, escalation: Escalation) -> None:
        self._escalation = escalation
        self.smc_results: dict[tuple[int, int], SamplingResult | None] = {}

    def __reduce__(self) -> tuple[type[PosteriorSampler], tuple[Escalation]]:
        return PosteriorSampler, (self._escalation,)

    def draw(self, count: int, rng: np.random.Generator) -> PosteriorDraws:
        """Escalates until every parameter has an ESS of `MIN_ESS`."""
        with self._escalation.options.run_stage("drawing from the posterior"):
            draws = self._draw_with_escalation(count, rng)
            # A cross-check may have been cancelled.
            return replace(draws, failure_reason=TIMEOUT_REASON) if is_timed_out() else draws

    def _draw_with_escalation(self, count: int, rng: np.random.Generator) -> PosteriorDraws:
        for effort in EFFORTS[max(1, select_result(self._escalation, adds_replicates=True).sampling.effort) :]:
            result = self._escalation.get_result(effort)
            verify_latent_draws(count, result.sampling.posterior.dimension)
            pooled = result.pooled if result.failure_reason else self._pool_replicates(result, count)
            draws = pooled.resample(count, rng)
            positions, batch_indices = draws.positions[:, pooled.monitored_indices], draws.batch_indices
            if count < MIN_DIAGNOSED_DRAWS:
                indices = pooled.draw_indices(MIN_DIAGNOSED_DRAWS, rng)
                positions = pooled.positions[:, pooled.monitored_indices][indices]
                batch_indices = pooled.batch_indices[indices]
            ess = compute_draw_ess(positions, batch_indices).min(initial=np.inf)
            failure_reason = result.failure_reason or ("" if ess >= MIN_ESS else f"ESS {ess:.0f} is below {MIN_ESS:g}")
            if not failure_reason:
                break
        return replace(draws, failure_reason=failure_reason, effort=effort)

    def _pool_replicates(self, result: EffortResult, draw_count: int) -> PooledParticles:
        first = result.sampling
        get_replicate: Callable[[int], SamplingResult | None] = result.get_replicate
        if self._misses_mass(result) and (with_smc := self._get_smc_result(first.effort, 0)):
            first, get_replicate = with_smc, partial(self._get_smc_result, first.effort)
        samplings, max_count = [first], MAX_REPLICATE_COUNT * -(-draw_count // DRAWS_PER_REPLICATE)
        for index in range(1, max_count + 1):
            if _has_enough_particles(samplings, draw_count) or is_timed_out():
                break
            samplings += filter(None, [get_replicate(index)])
        return result.pooled if samplings == [result.sampling] else pool_particles(samplings)

    def _misses_mass(self, result: EffortResult) -> bool:
        """Whether SMC finds mass that importance sampling alone did not reach, which its weights cannot show.

        Such mass, as at the end of a curved ridge, may hardly change a prediction and still widen a latent's interval.
        """
        sampling, posterior = result.sampling, result.sampling.posterior
        if (
            {*sampling.particle_sets} != {IMPORTANCE_NAME}
            or posterior.cost > MAX_CROSS_CHECK_COST
            or posterior.structure.has_ode
        ):
            return False
        reference = self._escalation.get_result(max(1, self._escalation.options.effort_schedule[0])).sampling
        if {*reference.particle_sets} == {IMPORTANCE_NAME}:
            if not _may_be_curved(posterior) or not (with_smc := self._get_smc_result(reference.effort, 0)):
                return False
            reference = with_smc
        if reference.posterior.dimension != posterior.dimension:
            return False
        return compute_max_tail_mass(pool_particles([reference]), result.pooled) > MAX_TAIL_MASS

    def _get_smc_result(self, effort: int, index: int) -> SamplingResult | None:
        """None if it fails its diagnostics, or has another layout."""
        if (effort, index) not in self.smc_results:
            escalation, previous = self._escalation, self._escalation.get_result(effort).sampling
            rng = escalation.options.create_rng(RandomStream.FORCED_SMC, effort, index)
            try:
                with cancel_after_deadline():
                    sampling = sample_posterior(
                        escalation.likelihood, escalation.rows, effort, rng, previous=previous, force_smc=True
                    )
                    is_usable = sampling.posterior.dimension == previous.posterior.dimension
                    is_usable &= not diagnose_sampling(sampling, EFFORT_CONFIGS[effort].thresholds, rng)
            except SamplingCancelledError:
                return None
            self.smc_results[effort, index] = sampling if is_usable else None
        return self.smc_results[effort, index]


def _has_enough_particles(samplings: Sequence[SamplingResult], draw_count: int) -> bool:
    """The least informed parameter needs `MIN_DISTINCT_ESS`. Further precision is added where it is affordable."""
    first, particle_sets = samplings[0], [part for sampling in samplings for part in sampling.particle_sets.values()]
    particle_count = sum(len(particles.weights) for particles in particle_sets)
    if particle_count * first.posterior.dimension > MAX_POOLED_VALUES:
        return True
    distinct_ess = sum(particles.distinct_ess for particles in particle_sets)
    if first.is_resumable and distinct_ess < MIN_DISTINCT_ESS:
        return False
    if first.is_resumable and len(particle_sets) > len(samplings):  # such a replicate sets its own size, by its cost
        is_precise = distinct_ess >= TARGET_ESS_FRACTION * draw_count
        return is_precise or (len(samplings) - 1) * DRAWS_PER_REPLICATE >= draw_count
    factor = next(factor for max_cost, factor in PARTICLES_PER_DRAW if first.posterior.cost < max_cost)
    is_precise = sum(particles.ess for particles in particle_sets) >= TARGET_ESS_FRACTION * draw_count
    return is_precise or particle_count >= factor * draw_count


def _may_be_curved(posterior: Posterior) -> bool:
    """Whether the latents shape a nonlinear curve, or multiply each other."""
    varying = {*posterior.varying}
    has_product = any(node.op in ("*", "/", "matmul") and varying.issuperset(node.args) for node in varying)
    return has_product or bool(posterior.structure.nonlinear_latents)
