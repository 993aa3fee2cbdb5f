"""Predicts each row from the rows before it, under the posterior of those rows alone.

A fit to the first rows is reweighted by the likelihood of each further row, until its weights keep too little of the
ESS. Then the rows so far are fitted anew. Forward weights are likelihoods, not their reciprocals, so their tails are
light.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from ppl_pfn.data.history import get_positions, take_history
from ppl_pfn.data.rows import Rows
from ppl_pfn.density.likelihood import Likelihood, use_filtered_rows
from ppl_pfn.inference.backends import QueryBackend
from ppl_pfn.inference.escalation import Escalation
from ppl_pfn.inference.log_prob import LogProbRequest, get_probability_node
from ppl_pfn.inference.missing_values import cover_missing_values
from ppl_pfn.inference.pipeline import EffortResult, PredictionChunk
from ppl_pfn.inference.series import cover_gaps
from ppl_pfn.language.zero_sum import DENSE_AXIS_PREFIX
from ppl_pfn.numerics.arrays import LOG_ZERO_THRESHOLD, Array
from ppl_pfn.predictive.conditional import ConditionalPredictive
from ppl_pfn.predictive.density import MAX_ERROR
from ppl_pfn.predictive.thinning import build_mixture
from ppl_pfn.samplers.weights import compute_kish_ess, normalize_log_weights
from ppl_pfn.targets.posterior import Posterior
from ppl_pfn.utils.deadline import TIMEOUT_REASON, is_timed_out

MIN_ESS_FRACTION = 0.25  # of a fit's ESS that its weights must retain
MIN_BLOCK_SIZE, MAX_BLOCK_SIZE = 16, 512  # rows that are evaluated together


class LeaveFutureOut:
    """A `PredictionBackend`. Its queries are those of `rows`, from `start` on, that have a target."""

    def __init__(self, escalation: Escalation, rows: Rows, start: int = 0) -> None:
        """`rows` are in the order of the data. `escalation` gives the program and the options."""
        self._escalation, self._rows, self._start = escalation, rows, start
        self._row_indices = start + np.flatnonzero(~np.isnan(rows.target[start:]))  # of each query
        self._fits: dict[int, Escalation] = {}  # by the number of rows
        self._fitted_counts = np.zeros(len(rows), dtype=int)  # of the fit that predicts each row
        self.queries = rows.take(self._row_indices)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_likelihood"} | {"_fits": {}}

    @cached_property
    def _likelihood(self) -> Likelihood:
        """All fits share it, so that each can evaluate the later rows. A gap that it does not read keeps its prior."""
        return cover_missing_values(cover_gaps(self._escalation.likelihood, self._rows), self._rows)

    def predict(self) -> tuple[list[PredictionChunk], int]:
        """The chunks, and the number of refits."""
        chunks, count, options = list[PredictionChunk](), self._start, self._escalation.options
        with options.run_stage("predicting from the earlier rows") as report_progress:
            while len(self._row_indices) and count <= self._row_indices[-1]:
                count = int(self._row_indices[np.searchsorted(self._row_indices, count)])
                has_timed_out = is_timed_out() and bool(chunks)
                fitted_count = self._fitted_counts[count - 1 :: -1].max() if has_timed_out else count
                stop = len(self._rows) if has_timed_out else self._find_stop(count)
                self._fitted_counts[count:stop] = fitted_count
                indices = np.flatnonzero((self._row_indices >= count) & (self._row_indices < stop))
                refit_chunks = self._get_fit(fitted_count).escalate_effort(indices, self._predict_chunks)
                chunks += [_mark_timed_out(chunk) for chunk in refit_chunks] if has_timed_out else refit_chunks
                count = stop
                report_progress(count / len(self._rows))
        return chunks, len(self._fits)

    def sample_joint(self, count: int, rng: np.random.Generator) -> Array | None:
        return None

    def refine_log_prob(self, chunk: PredictionChunk, request: LogProbRequest) -> Array:
        """From all particles of the chunk's fit, and where that is imprecise from a fit to all the earlier rows."""
        estimates, row_indices = request.estimates.copy(), self._row_indices[request.query_indices]
        if (node := get_probability_node(self._likelihood, request.kind)) is None:
            return np.stack([estimates[0], np.zeros(len(row_indices))])
        result = self._get_fit(self._fitted_counts[row_indices[0]]).get_result(chunk.effort)
        for pairs in np.array_split(np.argsort(row_indices), len(row_indices) // MAX_BLOCK_SIZE + 1):
            by_set, ess = [], []
            for name, conditional, log_ratios in self._reweight(result, row_indices[pairs]):
                log_weights = result.builder.particle_sets[name].log_weights + log_ratios.T
                mixture = build_mixture(conditional, normalize_log_weights(log_weights))
                by_set.append(mixture.estimate_log_mean(node, request.values[None, pairs])[:, 0])
                ess.append(result.builder.particle_sets[name].ess + 1e-9)
            (log_means, variances), log_fractions = np.stack(by_set, axis=1), np.log(np.divide(ess, sum(ess)))[:, None]
            estimates[0, pairs] = np.logaddexp.reduce(log_means + log_fractions, axis=0)
            estimates[1, pairs] = np.sqrt((variances * np.exp(2 * log_fractions)).sum(axis=0))
        is_pending = ~(estimates[1] <= MAX_ERROR)
        for index in np.unique(row_indices[is_pending]).tolist():
            if request.budget.consume():
                pairs, query = is_pending & (row_indices == index), self._rows.take(np.array([index]))
                subset = replace(request, estimates=estimates).take(pairs)
                backend = QueryBackend(self._get_fit(index), query.without_target())
                estimates[:, pairs] = backend.refine_log_prob(
                    chunk, replace(subset, query_indices=0 * subset.query_indices)
                )
        return estimates

    def find_divergent_moments(self, chunk: PredictionChunk) -> Array:
        """Under the chunk's fit, which may lack the last few of a query's earlier rows."""
        count = self._fitted_counts[self._row_indices[chunk.query_indices[0]]]
        analyzer = self._get_fit(count).get_result(chunk.effort).tail_analyzer
        queries = self.queries.take(chunk.query_indices).without_target()
        return analyzer.find_divergent(queries, *chunk.predictive.robust_summary, None)

    def _get_fit(self, count: int) -> Escalation:
        if count not in self._fits:
            base, rows = self._escalation, self._rows.take(slice(count))
            options = replace(base.options, progress=False)
            options = replace(options, effort="auto") if options.effort_schedule == (0,) else options
            self._fits[count] = Escalation(self._likelihood, rows, options, base.network)
        return self._fits[count]

    def _find_stop(self, count: int) -> int:
        """The end of the rows that the fit to the first `count` can predict."""
        pooled = self._get_fit(count).first_result.pooled
        posterior, size = pooled.posterior, MIN_BLOCK_SIZE
        with np.errstate(divide="ignore"):
            log_weights = np.log(pooled.weights)
        min_ess, last = MIN_ESS_FRACTION * compute_kish_ess(log_weights), self._find_first_unseen(posterior, count)
        while count < last:
            indices = np.arange(count, min(count + max(size, count // 4), count + MAX_BLOCK_SIZE, last))
            totals = log_weights + np.cumsum(self._compute_row_terms(posterior, pooled.positions, indices).T, axis=0)
            if (is_degenerate := ~(compute_kish_ess(totals) >= min_ess)).any():
                return int(indices[is_degenerate.argmax()]) + 1
            count, size, log_weights = int(indices[-1]) + 1, 2 * size, totals[-1]
        return min(last + 1, len(self._rows))

    def _find_first_unseen(self, posterior: Posterior, count: int) -> int:
        """The first row that has latents which the fit lacks. It can be predicted, but not added to the weights."""
        layout, later = posterior.layout, self._rows.take(slice(count, None))
        if layout.inducing_points:
            return count
        positions = get_positions(later) if layout.likelihood.series else np.arange(count, len(self._rows))
        if layout.likelihood.series:  # the gaps between the rows count too
            first = get_positions(self._rows)[count - 1] + 1 if count else 0
            later = take_history(later, np.arange(first, positions[-1] + 1))
        program, is_unseen = layout.likelihood.program, np.zeros(len(later), dtype=bool)
        axes = {str(axis).removeprefix(DENSE_AXIS_PREFIX) for node in layout.indices for axis in node.shape}
        for name in axes & layout.levels.keys():
            is_unseen |= ~np.isin(program.get_levels(name, later.inputs), layout.levels[name])
        unseen_position = positions[-1] + 1 - len(later) + np.append(is_unseen, True).argmax()
        return count + int(np.searchsorted(positions, unseen_position))

    def _compute_row_terms(self, fitted: Posterior, positions: Array, indices: Array) -> Array:
        """(particle, row): log p(row | earlier rows, latents)."""
        posterior = Posterior(
            use_filtered_rows(fitted.likelihood), self._rows.take(indices), fitted.resolution, fitted.layout
        )
        terms = posterior.compute_row_log_likelihood(positions)
        return np.where(terms > LOG_ZERO_THRESHOLD, terms, -np.inf)  # so that their sums do not overflow

    def _reweight(self, result: EffortResult, indices: Array) -> Iterator[tuple[str, ConditionalPredictive, Array]]:
        """For each set of particles: its distributions at the sorted rows `indices`, and log ratios (particle, row)."""
        posterior, builder = result.sampling.posterior, result.builder
        queries, count = self._rows.take(indices).without_target(), len(posterior.rows)
        for name, particles in builder.particle_sets.items():
            totals = np.zeros((len(particles.positions), indices[-1] - indices[0] + 1))
            for start in range(count, indices[0], 8 * MAX_BLOCK_SIZE):
                skipped = np.arange(start, min(start + 8 * MAX_BLOCK_SIZE, indices[0]))
                totals += self._compute_row_terms(posterior, particles.positions, skipped).sum(axis=1, keepdims=True)
            terms = self._compute_row_terms(posterior, particles.positions, np.arange(indices[0], indices[-1]))
            totals[:, 1:] += np.cumsum(terms, axis=1)
            conditional = builder.evaluators[name].evaluate(queries)
            yield name, conditional, totals[:, indices - indices[0]] + conditional.log_evidence

    def _predict_chunks(self, result: EffortResult, query_indices: Array) -> Iterator[PredictionChunk]:
        size = int(np.clip(2**20 // result.builder.width, 4, MAX_BLOCK_SIZE))
        for indices in np.array_split(query_indices, -(-len(query_indices) // size)):
            reweighted = self._reweight(result, self._row_indices[indices])
            predictives = {name: result.builder.build_predictive(name, own, ratios) for name, own, ratios in reweighted}
            yield result.pool_predictives(self.queries.take(indices).without_target(), indices, predictives)


def _mark_timed_out(chunk: PredictionChunk) -> PredictionChunk:
    return replace(chunk, failure_reasons=np.full(len(chunk.query_indices), TIMEOUT_REASON))
