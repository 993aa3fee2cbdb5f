"""Predicts each observed row from the others: from the full fit where that is reliable, and else from a new fit."""

from dataclasses import replace

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.inference.backends import QueryBackend
from ppl_pfn.inference.escalation import Escalation
from ppl_pfn.inference.log_prob import TAIL_KINDS, LogProbRequest, get_atom_offset
from ppl_pfn.inference.pipeline import PredictionChunk
from ppl_pfn.interpreter.censoring import find_censored_rows
from ppl_pfn.interpreter.row_weights import compute_row_weights
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.density import MAX_ERROR
from ppl_pfn.utils.deadline import TIMEOUT_REASON, is_timed_out

MAX_LARGE_REFITS = 4  # each takes as long as the fit, and hundreds of rows may ask for one
REFIT_LIMIT_REASON = (
    f"the row needs a fit of its own, and a model with this many latents gets {MAX_LARGE_REFITS} refits"
)


class LeaveOneOut:
    """A `PredictionBackend` whose queries are `observed`, the first rows of `escalation` in the user's order."""

    def __init__(self, escalation: Escalation, observed: Rows) -> None:
        self._escalation, self._observed = escalation, observed

    def __reduce__(self) -> tuple[type[LeaveOneOut], tuple[Escalation, Rows]]:
        return LeaveOneOut, (self._escalation, self._observed)

    def predict(self) -> tuple[list[PredictionChunk], int]:
        """The chunks, and the number of refits."""
        with self._escalation.options.run_stage("leaving rows out"):
            chunks, refit_indices = self.reweight(np.arange(len(self._observed)))
            is_large = bool(chunks) and self._escalation.first_result.sampling.posterior.is_large
            affordable = refit_indices[: MAX_LARGE_REFITS if is_large else None]
            refitted = self.refit(affordable, stops_at_deadline=bool(chunks))
        if len(skipped := refit_indices[len(refitted) :]):
            reason = TIMEOUT_REASON if len(refitted) < len(affordable) else REFIT_LIMIT_REASON
            chunks = [_mark_skipped(chunk, skipped, reason) for chunk in chunks]
        return chunks + refitted, len(refitted)

    def reweight(self, row_indices: Array) -> tuple[list[PredictionChunk], Array]:
        """The chunks from the full fit, and those of `row_indices` that need a refit."""
        escalation, chunks = self._escalation, []
        # At effort 0 every source depends on the targets in a way that no reweighting removes.
        if escalation.options.effort_schedule != (0,):
            chunks = escalation.escalate_effort(
                row_indices, lambda result, indices: result.predict_left_out(escalation.row_indices, indices)
            )
        needs_refit = np.full(len(self._observed), not chunks)
        for chunk in chunks:
            indices = chunk.query_indices
            needs_refit[indices] = chunk.needs_refit | escalation.support_constraining_rows[indices]
        return chunks, row_indices[needs_refit[row_indices]]

    def refit(self, row_indices: Array, stops_at_deadline: bool = True) -> list[PredictionChunk]:
        chunks = []
        with self._escalation.options.run_stage("refitting") as report_progress:
            for index in row_indices.tolist():
                if stops_at_deadline and is_timed_out():
                    break
                refit = self._get_refit(index)
                chunks.append(replace(refit.escalation.predict(refit.queries)[-1], query_indices=np.array([index])))
                report_progress(len(chunks) / len(row_indices))
        return chunks

    def sample_joint(self, count: int, rng: np.random.Generator) -> Array | None:
        return None

    def refine_log_prob(self, chunk: PredictionChunk, request: LogProbRequest) -> Array:
        estimates, is_pending = request.estimates.copy(), np.ones(len(request.values), dtype=bool)
        if chunk.loo_log_likelihood is not None:
            rows = self._observed.take(request.query_indices)
            is_censored = find_censored_rows(self._escalation.first_result.sampling.posterior.layout, rows)
            is_observed = (request.values == rows.target) & (is_censored == (request.kind in TAIL_KINDS))
            is_observed &= compute_row_weights(self._escalation.likelihood.program, rows) == 1  # else it is a power
            is_observed &= not self._escalation.likelihood.program.row_factor  # a factor need not be normalised
            order = np.argsort(chunk.query_indices)
            positions = order[np.searchsorted(chunk.query_indices, request.query_indices[is_observed], sorter=order)]
            offset = get_atom_offset(self._escalation.likelihood, request.kind)
            estimates[0, is_observed], estimates[1, is_observed] = chunk.loo_log_likelihood[positions] - offset, 0.0
            is_pending = estimates[1] > MAX_ERROR
        for index in np.unique(request.query_indices[is_pending]).tolist():
            if chunk.loo_log_likelihood is None or request.budget.consume():
                pairs = is_pending & (request.query_indices == index)
                refit, subset = self._get_refit(index), request.take(pairs)
                refit_chunk = chunk if chunk.loo_log_likelihood is None else refit.escalation.predict(refit.queries)[-1]
                estimates[:, pairs] = refit.refine_log_prob(
                    refit_chunk, replace(subset, query_indices=0 * subset.query_indices)
                )
        return estimates

    def find_divergent_moments(self, chunk: PredictionChunk) -> Array:
        """A refitted row is divided out of the full posterior too, which avoids keeping or repeating its fit."""
        analyzer = self._escalation.get_result(max(1, self._escalation.options.effort_schedule[0])).tail_analyzer
        queries, row_indices = (
            self._observed.take(chunk.query_indices),
            self._escalation.row_indices[chunk.query_indices],
        )
        return analyzer.find_divergent(queries.without_target(), *chunk.predictive.robust_summary, row_indices)

    def _get_refit(self, index: int) -> QueryBackend:
        query = self._observed.take(np.array([index])).without_target()
        return QueryBackend(self._escalation.refit_without(index), query)


def _mark_skipped(chunk: PredictionChunk, row_indices: Array, reason: str) -> PredictionChunk:
    is_skipped = np.isin(chunk.query_indices, row_indices)
    return replace(chunk, failure_reasons=np.where(is_skipped, reason, chunk.failure_reasons))
