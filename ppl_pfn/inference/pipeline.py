"""Inference at one effort: sample, predict, diagnose, combine."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.density.likelihood import Likelihood
from ppl_pfn.diagnostics.convergence import diagnose_sampling
from ppl_pfn.diagnostics.ode_steps import check_prior_steps, verify_posterior_steps
from ppl_pfn.diagnostics.predictive_error import build_verified_predictive, diagnose_queries
from ppl_pfn.errors import DataError
from ppl_pfn.inference.config import EFFORT_CONFIGS
from ppl_pfn.inference.error_messages import describe_invalid_query
from ppl_pfn.inference.options import Options, RandomStream
from ppl_pfn.inference.validation import verify_possible
from ppl_pfn.network.runtime import Network
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.binning import bin_predictives
from ppl_pfn.predictive.builder import PredictiveBuilder
from ppl_pfn.predictive.combiner import AmortizedCombiner, Combiner
from ppl_pfn.predictive.density import DensityEstimator
from ppl_pfn.predictive.distribution import Predictive
from ppl_pfn.predictive.loo_builder import MAX_PRECISE_LOO_ROWS, LooBuilder, LooPredictives, create_coarse_builder
from ppl_pfn.predictive.posterior_draws import PooledParticles, pool_particles
from ppl_pfn.predictive.released import release_predictive
from ppl_pfn.predictive.sources import SAMPLER_NAMES, SamplerPredictive
from ppl_pfn.predictive.tail_moments import TailAnalyzer
from ppl_pfn.samplers.selection import PreparedSampling, SamplingResult, sample_posterior
from ppl_pfn.samplers.state_correction import diagnose_state_draws
from ppl_pfn.targets.posterior import Posterior, Resolution
from ppl_pfn.utils.deadline import TIMEOUT_REASON, SamplingCancelledError, cancel_after_deadline, is_timed_out
from ppl_pfn.utils.extras import needs_extra
from ppl_pfn.utils.threads import map_in_threads

if TYPE_CHECKING:
    from ppl_pfn.inference.amortized import AmortizedResult

MAX_RESIDENT_QUERIES = 30_000  # of one call; with more, their mixtures are released
UNVERIFIED_REASON = "at effort 0 no sampler verifies the network's answer"


@dataclass(frozen=True, eq=False)
class PredictionChunk:
    """The answers to some of the queries; the arrays are (query,)."""

    query_indices: Array
    predictive: Predictive
    effort: int
    samplers: tuple[str, ...]
    failure_reasons: Array  # an empty string where the diagnostics pass
    error: Array
    ess: Array
    is_rejected: Array  # whether the linear pool replaced the combiner's output
    network_roles: tuple[str, ...]
    needs_refit: Array  # for a left-out row: whether reweighting failed
    loo_log_likelihood: Array | None  # for a left-out row: that of its observed target
    nuts_statistics: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class EffortResult:
    """One effort's particles on one data set, from which it answers any number of queries."""

    sampling: SamplingResult
    failure_reason: str  # why no answer from these particles is reliable, or an empty string
    options: Options
    network: Network | None
    nuts_statistics: Mapping[str, Any] = field(default_factory=dict)
    amortized: AmortizedResult | None = None
    inherited_roles: tuple[str, ...] = ()  # the network's, in the result that `with_likelihood` copied
    replicates: dict[int, SamplingResult | None] = field(default_factory=dict, init=False)

    @cached_property
    def pooled(self) -> PooledParticles:
        return pool_particles([self.sampling])

    @cached_property
    def density_estimator(self) -> DensityEstimator:
        return DensityEstimator(self.pooled, self.options.create_rng(RandomStream.DENSITY, self.sampling.effort))

    @cached_property
    def tail_analyzer(self) -> TailAnalyzer:
        return TailAnalyzer(self.pooled, self.sampling.marginalized)

    def with_likelihood(self, likelihood: Likelihood) -> EffortResult:
        """The same particles, for a likelihood that has the same latents and the same value at the fitted rows."""
        fitted = self.sampling.posterior
        posterior = Posterior(likelihood, fitted.rows, fitted.resolution, replace(fitted.layout, likelihood=likelihood))
        posterior.symmetry = fitted.symmetry
        sampling = replace(self.sampling, posterior=posterior, marginalized=None, reusable={})
        return EffortResult(
            sampling, self.failure_reason, self.options, None, self.nuts_statistics, inherited_roles=self.network_roles
        )

    def get_replicate(self, index: int) -> SamplingResult | None:
        """Another result at this effort from an independent random stream; None if it fails or has another layout."""
        if index not in self.replicates:
            posterior, effort = self.sampling.posterior, self.sampling.effort
            options, stream = replace(self.options, progress=False), (RandomStream.EXTRA_REPLICATES, effort, index)
            try:
                with cancel_after_deadline():
                    result = run_pipeline(
                        posterior.likelihood, posterior.rows, effort, options, None, self, options.create_rng(*stream)
                    )
            except SamplingCancelledError:
                return None
            is_usable = not result.failure_reason and result.sampling.posterior.dimension == posterior.dimension
            self.replicates[index] = result.sampling if is_usable else None
        return self.replicates[index]

    @cached_property
    def builder(self) -> PredictiveBuilder:
        effort = self.sampling.effort
        rng = self.options.create_rng(RandomStream.PREDICTIVE, effort)
        return PredictiveBuilder(self.sampling, EFFORT_CONFIGS[effort].predictive, rng)

    @cached_property
    def _combiner(self) -> Combiner | None:
        """None where the linear pool, which the diagnostics assess, is the answer."""
        effort = self.sampling.effort
        if not self.network or not self.network.output_layers:
            return None if effort else AmortizedCombiner()
        from ppl_pfn.network.output_layers.combiner import OutputLayerCombiner
        from ppl_pfn.network.output_layers.tokens import FeatureEncoder

        feedback = self.amortized.direct_pass.output.feedback if self.amortized and self.amortized.direct_pass else None
        encoder = FeatureEncoder(self.builder, feedback, self.options.create_rng(RandomStream.FEATURES, effort))
        return OutputLayerCombiner(self.network.output_layers, encoder)

    @property
    def network_roles(self) -> tuple[str, ...]:
        roles = {
            "answer": self.amortized and self.amortized.is_from_network,
            "starts": self.sampling.used_extra_starts,
            "best mode": self.sampling.extra_starts_found_best_mode,
            "output layers": self.network and self.network.output_layers,
        }
        return tuple(role for role, is_held in roles.items() if is_held or role in self.inherited_roles)

    def predict(self, queries: Rows, query_indices: Array) -> Iterator[PredictionChunk]:
        def predict_chunk(indices: Array) -> PredictionChunk:
            rows = queries.take(indices)
            predictives = self.builder.predict(rows)
            if self.amortized:
                predictives |= self.amortized.predict_directly(rows, next(iter(predictives.values())))
            return self._combine(rows, indices, predictives)

        verify_posterior_steps(self.sampling, queries.take(query_indices))
        _ = self._combiner  # created once, before the threads request it
        return map_in_threads(
            _limit_memory(predict_chunk, len(query_indices)), _split_indices(query_indices, self.builder.width)
        )

    def pool_predictives(
        self, rows: Rows, query_indices: Array, predictives: Mapping[str, SamplerPredictive]
    ) -> PredictionChunk:
        """The linear pool, for predictives that the output layers were not trained on."""
        return replace(self, network=None, inherited_roles=self.network_roles)._combine(
            rows, query_indices, predictives
        )

    def predict_left_out(self, row_indices: Array, query_indices: Array) -> Iterator[PredictionChunk]:
        """`row_indices` gives the index of each query among the posterior's rows."""
        rng = self.options.create_rng(RandomStream.LEAVE_ONE_OUT, self.sampling.effort)

        def combine(indices: Array, loo: LooPredictives) -> PredictionChunk:
            rows = self.sampling.posterior.rows.take(row_indices[indices]).without_target()
            return self._combine(rows, indices, loo.predictives, loo)

        def reweight(builder: LooBuilder, indices: Array) -> Iterator[PredictionChunk]:
            predict = _limit_memory(lambda subset: combine(subset, builder.reweight(row_indices[subset])), len(indices))
            return map(predict, _split_indices(indices, builder.width))

        if len(row_indices) > MAX_PRECISE_LOO_ROWS and not self._combiner:
            coarse, remaining = (
                LooBuilder(
                    create_coarse_builder(self.sampling, EFFORT_CONFIGS[self.sampling.effort].predictive, rng), rng
                ),
                [],
            )
            for chunk in reweight(coarse, query_indices):
                is_imprecise = coarse.find_imprecise_rows(row_indices[chunk.query_indices], chunk.error)
                remaining.append(chunk.query_indices[chunk.needs_refit | is_imprecise | (chunk.failure_reasons != "")])
                yield chunk
            if not len(query_indices := np.concatenate(remaining)):
                return
        builder, failed = LooBuilder(self.builder, rng), []
        for chunk in reweight(builder, query_indices):
            is_imprecise = builder.find_imprecise_rows(row_indices[chunk.query_indices], chunk.error)
            failed.append(chunk.query_indices[chunk.needs_refit | is_imprecise])
            yield chunk
        if len(pending := np.concatenate(failed)):
            for positions, loo in builder.integrate(row_indices[pending]):
                yield combine(pending[positions], loo)

    def _combine(
        self,
        rows: Rows,
        query_indices: Array,
        predictives: Mapping[str, SamplerPredictive],
        loo: LooPredictives | None = None,
    ) -> PredictionChunk:
        posterior, config = self.sampling.posterior, EFFORT_CONFIGS[self.sampling.effort]
        binned = bin_predictives(predictives, posterior.likelihood.observed.support)
        if loo is None and binned.invalid.any():
            row = rows.take(np.flatnonzero(binned.invalid)[:1])
            raise DataError(f"{row.locate(0)}: {describe_invalid_query(posterior.likelihood, row)}")
        if self.failure_reason:
            failure_reasons = np.array([self.failure_reason], dtype=object).repeat(len(rows))
        else:
            failure_reasons = diagnose_queries(binned, posterior, config.thresholds)
        if self._combiner:
            must_match_pool = (failure_reasons == "") | (not config.predictive.is_amortized)
            output = self._combiner.combine(binned, rows, left_out=loo is not None)
            predictive, is_rejected = build_verified_predictive(binned, *output, must_match_pool)
        else:
            predictive = Predictive(binned, binned.pool_weights, np.zeros(binned.pooled.shape))
            is_rejected = np.zeros(len(rows), dtype=bool)
        return PredictionChunk(
            query_indices=query_indices,
            predictive=predictive,
            effort=self.sampling.effort,
            samplers=tuple(SAMPLER_NAMES[name] for name in binned.names),
            failure_reasons=failure_reasons,
            error=binned.error,
            ess=binned.pooled_ess,
            is_rejected=is_rejected,
            network_roles=self.network_roles,
            needs_refit=binned.invalid | (loo.is_unreliable if loo else False),
            loo_log_likelihood=loo.log_likelihood if loo else None,
            nuts_statistics=self.nuts_statistics,
        )


def _split_indices(indices: Array, width: int) -> list[Array]:
    """`width` is the number of array elements for one query."""
    size = int(np.clip(2**19 // width, 4, 384))
    size = min(size, max(128, len(indices) // 6 + 1))  # enough chunks to share among threads
    return [indices[start : start + size] for start in range(0, len(indices), size)]


def _limit_memory(predict: Callable[[Array], PredictionChunk], query_count: int) -> Callable[[Array], PredictionChunk]:
    """`predict` is a pure function of query indices."""

    def predict_and_release(indices: Array) -> PredictionChunk:
        chunk = predict(indices)
        return replace(chunk, predictive=release_predictive(chunk.predictive, lambda: predict(indices).predictive))

    return predict_and_release if query_count > MAX_RESIDENT_QUERIES else predict


def run_pipeline(
    likelihood: Likelihood,
    rows: Rows,
    effort: int,
    options: Options,
    network: Network | None,
    previous: EffortResult | None,
    rng: np.random.Generator,
    prepared: PreparedSampling | None = None,
) -> EffortResult:
    """Samples and diagnoses the posterior. `previous` is an earlier result, whose work the samplers reuse."""
    if likelihood.has_ode and not previous:
        check_prior_steps(Posterior(likelihood, rows, Resolution()))
    if options.engine == "nuts":
        with options.run_stage("NUTS"):
            return _run_nuts(likelihood, rows, options, rng)
    if network and not effort:
        return _run_network(likelihood, rows, options, network, rng)
    reused = previous.sampling if previous else None
    with options.run_stage(f"effort {effort}") as report_progress:
        sampling = sample_posterior(
            likelihood,
            rows,
            effort,
            rng,
            report_progress,
            previous=reused,
            get_extra_starts=bind_network_starts(None if likelihood.program.factor else network, options, effort),
            prepared=prepared,
        )
    verify_posterior_steps(sampling)
    verify_possible(sampling, rng)
    return EffortResult(sampling, diagnose_sampling(sampling, EFFORT_CONFIGS[effort].thresholds, rng), options, network)


def bind_network_starts(network: Network | None, options: Options, effort: int) -> Callable[[Posterior], Array] | None:
    if network is None:
        return None

    def get_extra_starts(posterior: Posterior) -> Array:
        from ppl_pfn.inference.amortized import propose_starts

        return propose_starts(network.weights, posterior, options.create_rng(RandomStream.NETWORK_STARTS, effort))

    return get_extra_starts


def mark_if_timed_out(result: EffortResult) -> EffortResult:
    """After the deadline the samplers skip steps, such as the search for further modes, that no diagnostic replaces."""
    return replace(result, failure_reason=TIMEOUT_REASON) if is_timed_out() else result


def _run_network(
    likelihood: Likelihood, rows: Rows, options: Options, network: Network, rng: np.random.Generator
) -> EffortResult:
    from ppl_pfn.inference.amortized import run_network

    amortized = run_network(network.weights, Posterior(likelihood, rows, Resolution()), rng)
    sampling = amortized.sampling
    verify_possible(sampling, rng)
    reason = (
        UNVERIFIED_REASON
        if amortized.is_from_network
        else diagnose_sampling(sampling, EFFORT_CONFIGS[0].thresholds, rng)
    )
    return EffortResult(sampling, reason, options, network, amortized=amortized)


def _run_nuts(likelihood: Likelihood, rows: Rows, options: Options, rng: np.random.Generator) -> EffortResult:
    with needs_extra("reference", "the engine nuts"):
        from ppl_pfn.samplers.nuts.nuts import run_nuts
    verify_possible(sample_posterior(likelihood, rows, 1, rng), rng)
    sampling, info = run_nuts(likelihood, rows, rng)
    verify_posterior_steps(sampling)
    failure_reason = f"NUTS did not converge (R-hat {info.r_hat:.3f}, {info.divergences} divergences)"
    failure_reason = diagnose_state_draws(sampling, rng) if info.is_converged else failure_reason
    statistics = {"r_hat": info.r_hat, "ess": info.ess, "divergences": info.divergences}
    return EffortResult(sampling, failure_reason, options, None, statistics)
