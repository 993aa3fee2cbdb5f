"""Refines log densities: by more particles, by line sampling, and last by a ratio of marginal likelihoods."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from ppl_pfn.data.rows import Rows, concatenate_rows
from ppl_pfn.density.likelihood import LOG_ATOM, Likelihood
from ppl_pfn.errors import DataError, LimitError
from ppl_pfn.inference.escalation import Escalation
from ppl_pfn.inference.options import RandomStream
from ppl_pfn.inference.pipeline import EffortResult
from ppl_pfn.interpreter.censoring import find_censored_rows
from ppl_pfn.interpreter.row_weights import compute_row_weights
from ppl_pfn.language.graph import Node
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.density import MAX_ERROR, TARGET_ERROR, DensityEstimator
from ppl_pfn.predictive.line_sampling import UnresolvedModeError
from ppl_pfn.utils.deadline import is_timed_out

MAX_REFITS = 200  # in one call
MAX_REWEIGHTED_PAIRS, MAX_SHARED_ERROR = 512, 0.1  # for the other queries that the fit with one query serves
MAX_LINE_ERROR = 0.1  # above this, line sampling's skewed estimates understate their error, so a refit follows
MAX_SHORTFALL = 1.0  # in nats
MIN_ESS = 100.0  # of a fit whose marginal likelihood is used

type ProbabilityKind = Literal["density", "mass", "lower tail", "upper tail"]
TAIL_KINDS = ("lower tail", "upper tail")


@dataclass
class RefitBudget:
    remaining: int = MAX_REFITS

    def consume(self) -> bool:
        """Whether one more fit is allowed."""
        self.remaining -= 1
        return self.remaining >= 0 and not is_timed_out()


@dataclass(frozen=True, eq=False)
class LogProbRequest:
    """Pairs of a query and a value; the arrays are (pair,)."""

    query_indices: Array
    values: Array
    estimates: Array  # (2, pair): the log probabilities so far, and their standard errors
    kind: ProbabilityKind
    budget: RefitBudget
    target_error: float = TARGET_ERROR

    def take(self, which: Array) -> LogProbRequest:
        indices, values, estimates = self.query_indices[which], self.values[which], self.estimates[:, which]
        return replace(self, query_indices=indices, values=values, estimates=estimates)


def get_probability_node(likelihood: Likelihood, kind: ProbabilityKind) -> Node | None:
    distribution = likelihood.distribution
    if kind in TAIL_KINDS:
        return distribution.log_sf if kind == "upper tail" else distribution.log_cdf
    return distribution.log_mass if kind == "mass" else distribution.log_density


def get_atom_offset(likelihood: Likelihood, kind: ProbabilityKind) -> float:
    """What the log likelihood of a row adds to a log probability of this kind."""
    return LOG_ATOM if kind == "mass" and likelihood.distribution.log_density else 0.0


def refine_log_prob(escalation: Escalation, queries: Rows, request: LogProbRequest, effort: int) -> Array:
    """(2, pair): the log probabilities and their standard errors, for queries that `effort` answered."""
    node = get_probability_node(escalation.likelihood, request.kind)
    if node is None:
        return np.stack([request.estimates[0], np.zeros(len(request.values))])
    result = escalation.get_result(max(1, effort))
    estimator, indices, values = result.density_estimator, request.query_indices, request.values
    estimates = estimator.estimate_from_particles(queries, indices, values, node)
    ratio_estimator = _EvidenceRatioEstimator(escalation, result, request.kind, node)
    is_pending = estimates[1] > request.target_error
    for index in np.unique(indices[is_pending]):
        if not len(pairs := np.flatnonzero(is_pending & (indices == index))):
            continue
        is_pending[pairs], query = False, queries.take(np.array([index]))
        can_reweight = True
        try:
            estimates[:, pairs] = estimator.refine_by_lines(
                query, values[pairs], node, estimates[:, pairs], request.target_error
            )
        except UnresolvedModeError:
            estimates[1, pairs], can_reweight = np.inf, False
        pairs = pairs[estimates[1, pairs] > MAX_LINE_ERROR]
        pairs = pairs[np.argsort(values[pairs])]
        while len(pairs) and request.budget.consume():
            middle, others = pairs[len(pairs) // 2], np.flatnonzero(is_pending & ratio_estimator.serves_other_queries)
            tried = np.concatenate([pairs, others[:MAX_REWEIGHTED_PAIRS]])
            rows = replace(queries.take(indices[tried]), target=values[tried])
            refined = ratio_estimator.estimate(replace(query, target=values[[middle]]), rows, indices[tried] == index)
            # Reweighting cannot reach a mode that the row's fit lacks, and then falls far below the earlier estimate.
            is_reached = can_reweight & (refined[0] >= estimates[0, tried] - MAX_SHORTFALL) | (tried == middle)
            limits = np.where(is_pending[tried], MAX_SHARED_ERROR, MAX_ERROR)
            max_errors = np.minimum(estimates[1, tried], limits)
            is_resolved = (refined[1] < max_errors) & is_reached
            estimates[:, tried[is_resolved]], is_pending[tried[is_resolved]] = refined[:, is_resolved], False
            pairs = pairs[~is_resolved[: len(pairs)] & (pairs != middle)]
    return estimates


@dataclass(frozen=True, eq=False)
class _EvidenceRatioEstimator:
    """p(row | data) = p(data, row) / p(data), with the numerator from a fit that includes the row."""

    escalation: Escalation
    result: EffortResult
    kind: ProbabilityKind
    node: Node

    @property
    def serves_other_queries(self) -> bool:
        """Not where a value could select a mode or an inducing point, nor where the inputs are evidence."""
        likelihood = self.escalation.likelihood
        structure = self.result.sampling.posterior.structure
        return structure.is_generalized_linear and not (likelihood.processes or likelihood.program.evidence_inputs)

    def estimate(self, row: Rows, queries: Rows, has_same_inputs: Array) -> Array:
        """(2, query): at each target. Those like the row's are reached by reweighting the particles of its fit."""
        likelihood, failure = self.escalation.likelihood, np.full((2, len(queries)), np.inf)
        is_censored = find_censored_rows(self.result.sampling.posterior.layout, row)[0]
        # The new row must count once: with a weight of 1, and with inputs that the fit does not hold already.
        counts_once = (
            compute_row_weights(likelihood.program, row)[0] == 1
            and not likelihood.missingness.are_queries_fitted
            and not likelihood.program.row_factor
        )
        if is_censored != (self.kind in TAIL_KINDS) or not counts_once or self._log_evidence is None:
            return failure
        try:
            extended = self._fit(concatenate_rows(self.escalation.rows, row))
        except DataError:  # the value is impossible
            return np.where(has_same_inputs & (queries.target == row.target[0]), [[-np.inf], [0.0]], failure)
        except LimitError:
            return failure
        if extended is None:
            return failure
        rng = self.escalation.options.create_rng(RandomStream.DENSITY)
        log_ratios, errors = DensityEstimator(extended.pooled, rng).estimate_ratios(row, queries, self.node)
        log_prob = extended.pooled.log_evidence - self._log_evidence - get_atom_offset(likelihood, self.kind)
        return np.stack([log_ratios + log_prob - self.result.density_estimator.compute_log_input_density(row), errors])

    @cached_property
    def _log_evidence(self) -> float | None:
        result = self._fit(self.escalation.rows) if self.escalation.options.engine == "nuts" else self.result
        return result.pooled.log_evidence if result else None

    def _fit(self, rows: Rows) -> EffortResult | None:
        """NUTS gives no marginal likelihood, so the engine is always `particles`."""
        options = replace(self.escalation.options, engine="particles", effort="auto", weights=None, progress=False)
        results = map(Escalation(self.escalation.likelihood, rows, options, None).get_result, options.effort_schedule)
        return next((result for result in results if not result.failure_reason and result.pooled.ess >= MIN_ESS), None)
