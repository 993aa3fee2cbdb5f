"""Predicts from joint posterior draws: expected values, any named scalar of a row, and weighted sums over queries."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.density.likelihood import Likelihood, derive_likelihood
from ppl_pfn.diagnostics.monte_carlo_error import compute_draw_ess
from ppl_pfn.errors import DataError, LimitError, OptionError
from ppl_pfn.inference.draws import PosteriorSampler
from ppl_pfn.inference.error_messages import describe_invalid_query
from ppl_pfn.inference.escalation import Escalation
from ppl_pfn.inference.log_prob import LogProbRequest
from ppl_pfn.inference.options import RandomStream
from ppl_pfn.inference.pipeline import PredictionChunk
from ppl_pfn.inference.series import cover_gaps
from ppl_pfn.inference.validation import MAX_DRAWN
from ppl_pfn.interpreter.censoring import find_censored_rows
from ppl_pfn.language.compiler import compile_program
from ppl_pfn.language.graph import Node, find_ancestors
from ppl_pfn.language.program import Program
from ppl_pfn.language.support import Support
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.empirical import EmpiricalPredictive
from ppl_pfn.predictive.paths import sample_series_values
from ppl_pfn.predictive.posterior_draws import PosteriorDraws
from ppl_pfn.predictive.quantiles import compute_weighted_quantiles
from ppl_pfn.predictive.row_values import sample_row_values
from ppl_pfn.predictive.sources import SAMPLER_NAMES
from ppl_pfn.samplers.weights import normalize_log_weights

MIN_DRAW_COUNT, MAX_DRAW_COUNT = 1000, 4000
VALUE_BUDGET = 3_000_000  # draws times queries, above which the draws are fewer than MAX_DRAW_COUNT
GP_QUERY_COST = 8  # of one query, against one with no GP
MIN_ESS = 50.0
MIN_COMPONENT_ESS = 2.0
MAX_VARIANCE_FRACTION = 0.3  # that one draw may contribute before the moments are reported as unstable


@dataclass(frozen=True, eq=False)
class JointDraws:
    """A `PredictionBackend`. Nothing refines the draws."""

    values: Array  # (draw, query)
    posterior_draws: PosteriorDraws
    ess_fractions: Array  # (query,): what is left after conditioning the latents on the query's columns
    failure_reasons: Array  # (query,)

    def sample_joint(self, count: int, rng: np.random.Generator) -> Array:
        return self.values[np.resize(rng.permutation(len(self.values)), count)]

    def refine_log_prob(self, chunk: PredictionChunk, request: LogProbRequest) -> Array:
        return np.where(request.estimates[1] > 0, request.estimates, [[-np.inf], [np.inf]])

    def find_divergent_moments(self, chunk: PredictionChunk) -> Array:
        return np.zeros((2, 2, len(chunk.query_indices)), dtype=bool)

    def __getstate__(self) -> dict[str, object]:
        """A pickle holds no particles."""
        draws = self.posterior_draws
        return vars(self) | {"posterior_draws": replace(draws, posterior=None, positions=draws.positions[:, :0])}  # type: ignore[arg-type]

    def build_chunk(self, support: Support, escalation: Escalation) -> PredictionChunk:
        ess = compute_draw_ess(self.values, self.posterior_draws.batch_indices) * self.ess_fractions
        low_ess = np.where(ess >= MIN_ESS, "", f"the ESS is below {MIN_ESS:g}")
        result, query_count = escalation.get_result(self.posterior_draws.effort), self.values.shape[1]
        return PredictionChunk(
            query_indices=np.arange(query_count),
            predictive=EmpiricalPredictive(self.values, support),
            effort=self.posterior_draws.effort,
            samplers=tuple(SAMPLER_NAMES[name] for name in result.sampling.particle_sets),
            failure_reasons=np.where(self.failure_reasons != "", self.failure_reasons, low_ess),
            error=1 / ess,  # the expected KL divergence of a normal distribution that is fitted to `ess` draws
            ess=ess,
            is_rejected=np.zeros(query_count, dtype=bool),
            network_roles=result.network_roles,
            needs_refit=np.zeros(query_count, dtype=bool),
            loo_log_likelihood=None,
            nuts_statistics=result.nuts_statistics,
        )

    def describe_heavy_tails(self, name: str) -> list[str]:
        with np.errstate(all="ignore"):
            squares = (self.values - self.values.mean(axis=0)) ** 2
            is_unstable = squares.max(axis=0) > MAX_VARIANCE_FRACTION * squares.sum(axis=0)
        if not (count := np.count_nonzero(is_unstable & (np.ptp(self.values, axis=0) > 1))):
            return []
        return [
            f"in {count:,} of the results for `{name}`, one draw makes up much of the variance. "
            "The mean and the sd are unstable there and may not be finite, so use the quantiles."
        ]


@dataclass(frozen=True, eq=False)
class RowValue:
    """The scalar `name` of the row, or its expectation, at `queries`."""

    escalation: Escalation
    posterior_sampler: PosteriorSampler
    queries: Rows  # a target that is not NaN is a column to condition on
    name: str
    is_expected: bool
    are_queries_fitted: bool  # whether the posterior is already conditional on the queries' columns
    notices: tuple[str, ...]  # on the queries

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def likelihood(self) -> Likelihood:
        """One whose graph holds the value, with the parameter layout of the fit."""
        fitted = self.escalation.likelihood
        program = fitted.program
        if self.name == program.target_name or (
            self.name in program.drawn_inputs and not program.inputs[self.name].shape
        ):
            return fitted
        selected = derive_likelihood(
            compile_program(program.source.text, program.source.name, program.overrides, self.name)
        )
        if [gp.weights.position for gp in selected.processes] != [gp.weights.position for gp in fitted.processes]:
            raise OptionError(f"the target `{self.name}` calls a GP that no column depends on. Use `posterior` for it.")
        return cover_gaps(selected, self.escalation.rows)

    @property
    def node(self) -> Node:
        program = self.likelihood.program
        return program.selected or {**program.inputs, program.target_name: program.target}[self.name]

    @cached_property
    def program(self) -> Program:
        """The fit's program with the value as its target, to describe the results."""
        program, node = self.likelihood.program, self.node
        labels = dict(program.labels)
        if self.is_expected:
            if (value_labels := labels.pop(self.name, None)) and len(value_labels.names) > 2:
                raise OptionError(f"`{self.name}` is a label, so it has no expected value; use `probabilities`")
            node = replace(node, support=replace(node.support, integer=False))
        inputs = {name: node for name, node in program.inputs.items() if name != self.name}
        if not np.isnan(self.conditioned_queries.target).all():
            inputs[program.target_name] = program.target
        return replace(program, inputs=inputs, target_name=self.name, target=node, labels=labels)

    @cached_property
    def conditioned_queries(self) -> Rows:
        """NaN in the columns that are ignored: the value's own, and the target's unless a hidden draw links them."""
        program, queries = self.likelihood.program, self.queries
        if self.name in program.drawn_inputs:
            missing = np.full(queries.inputs[self.name].shape, np.nan)
            queries = replace(queries, inputs={**queries.inputs, self.name: missing})
        else:
            columns = set(program.inputs.values())
            has_draws = any(node.op == "draw" and node not in columns for node in find_ancestors([self.node], columns))
            if self.node is program.target or not has_draws:
                return queries.without_target()
        layout = self.escalation.first_result.sampling.posterior.layout
        is_censored = find_censored_rows(layout, queries) & ~np.isnan(queries.target)
        if is_censored.any():
            raise DataError(
                f"{queries.locate(is_censored.argmax())}: `{program.target_name}` is censored, and `{self.name}` "
                f"cannot be predicted from a censored value. Give queries in which `{program.target_name}` is empty."
            )
        return queries

    @property
    def displayed_queries(self) -> Rows:
        """With the inputs of `program`."""
        queries = self.conditioned_queries
        columns = {**queries.inputs, self.likelihood.program.target_name: queries.target}
        return replace(queries.without_target(), inputs={name: columns[name] for name in self.program.inputs})

    @cached_property
    def draws(self) -> JointDraws:
        queries, rng = self.conditioned_queries, self.escalation.options.create_rng(RandomStream.ROW_VALUES)
        if MIN_DRAW_COUNT * len(queries) > MAX_DRAWN:
            limit = MAX_DRAWN // MIN_DRAW_COUNT
            raise LimitError(f"{len(queries):,} queries to draw jointly are over the limit of {limit:,}.")
        cost = max(len(queries), 1) * (GP_QUERY_COST if self.likelihood.processes else 1)
        drawn = self.posterior_sampler.draw(int(np.clip(VALUE_BUDGET // cost, MIN_DRAW_COUNT, MAX_DRAW_COUNT)), rng)
        layout = replace(drawn.posterior.layout, likelihood=self.likelihood)
        if self.likelihood.series:
            fitted = self.escalation.rows
            simulated = sample_series_values(layout, drawn.positions, self.name, self.is_expected, fitted, queries, rng)
        else:
            simulated = sample_row_values(layout, drawn.positions, self.node, self.is_expected, queries, rng)
        is_invalid = np.isnan(simulated.values)
        if (undefined := np.flatnonzero(is_invalid.all(axis=0))).size:
            row = queries.take(undefined[:1])
            raise DataError(f"{row.locate(0)}: {describe_invalid_query(self.likelihood, row)}")
        values, ess_fractions = simulated.values, np.ones(len(queries))
        log_evidence = None if self.are_queries_fitted else simulated.log_evidence
        if log_evidence is not None or is_invalid.any():
            log_weights = np.where(is_invalid, -np.inf, 0.0 if log_evidence is None else log_evidence)
            values, ess_fractions = _reweight_marginals(values, log_weights, rng)
        is_coarse = simulated.component_ess < MIN_COMPONENT_ESS
        reasons = np.where(is_coarse, "the query's hidden draws cannot be integrated finely enough", "")
        reasons = np.full(len(queries), drawn.failure_reason) if drawn.failure_reason else reasons
        return JointDraws(values, drawn, ess_fractions, reasons)


def _reweight_marginals(values: Array, log_weights: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Equally weighted draws of each query's weighted marginal, with the ranks of `values`; and the ESS fractions."""
    weights = normalize_log_weights(log_weights.T).T
    ranks = np.lexsort((rng.random(values.shape), values), axis=0).argsort(axis=0)
    quantiles = compute_weighted_quantiles(values, weights, (ranks + 0.5) / len(values))
    return quantiles, 1 / (len(values) * (weights**2).sum(axis=0))
