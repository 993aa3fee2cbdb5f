"""Repeats the pipeline with more effort until the diagnostics pass, and keeps each effort's result."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.density.likelihood import Likelihood, derive_likelihood
from ppl_pfn.inference.missing_values import cover_missing_values, cover_queries
from ppl_pfn.inference.options import Options, RandomStream
from ppl_pfn.inference.pipeline import (
    EffortResult,
    PredictionChunk,
    bind_network_starts,
    mark_if_timed_out,
    run_pipeline,
)
from ppl_pfn.inference.series import cover_gaps
from ppl_pfn.inference.validation import verify_size
from ppl_pfn.interpreter.parameter_layout import sort_levels
from ppl_pfn.language.compiler import compile_program
from ppl_pfn.language.source import Source
from ppl_pfn.network.runtime import Network, load_network
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.support_constraints import TEST_POINT_COUNT, find_support_constraining_rows
from ppl_pfn.samplers.batched_search import prepare_samplings
from ppl_pfn.samplers.selection import PreparedSampling
from ppl_pfn.targets.batched import is_batchable
from ppl_pfn.utils.deadline import SamplingCancelledError, cancel_after_deadline, limit_time

MAX_CACHED_REFITS = 32
MIN_GRACE_PERIOD, GRACE_FRACTION = 0.5, 0.25  # in seconds, and of the timeout

type ChunkPredictor = Callable[[EffortResult, Array], Iterable[PredictionChunk]]  # takes query indices
type Restorer = Callable[[Escalation], dict[int, EffortResult]]  # gives a saved fit's results, by effort


class Escalation:
    def __init__(
        self,
        likelihood: Likelihood,
        observed: Rows,
        options: Options,
        network: Network | None,
        restore: Restorer | None = None,
        is_deferred: bool = False,
    ) -> None:
        """Unless `is_deferred`, it runs the first effort."""
        likelihood = cover_missing_values(cover_gaps(likelihood, observed), observed)
        verify_size(likelihood, observed)
        self.likelihood, self.options = likelihood, options
        self.network = network or (load_network(options.weights) if options.engine == "pfn" else None)
        order = _compute_canonical_order(observed)
        self.rows, self.row_indices = (
            observed.take(order),
            np.argsort(order),
        )  # the index in `rows` of each observed row
        self.left_out_refits: dict[int, Escalation] = {}  # by the index of the observed row that each lacks
        self._results = restore(self) if restore else {}
        self.prepared: PreparedSampling | None = None  # for the first effort
        if not is_deferred:
            _ = self.first_result

    @cached_property
    def first_result(self) -> EffortResult:
        return self.get_result(self.options.effort_schedule[0])

    def __reduce__(self) -> tuple[Any, ...]:
        """The results are a function of these arguments, so a pickle holds no particles."""
        program = self.likelihood.program
        return _restore, (program.source, dict(program.overrides), self.rows.take(self.row_indices), self.options)

    @property
    def results(self) -> Mapping[int, EffortResult]:
        """Of the efforts that have run."""
        return self._results

    def refit(self, observed: Rows, restore: Restorer | None = None) -> Escalation:
        return Escalation(self.likelihood, observed, replace(self.options, progress=False), self.network, restore)

    def refit_without(self, index: int, restore: Restorer | None = None) -> Escalation:
        """Without the observed row `index`. The first `MAX_CACHED_REFITS` are kept."""
        if index in self.left_out_refits:
            return self.left_out_refits[index]
        refit = self.refit(self.rows.take(np.delete(self.row_indices, index)), restore)
        if len(self.left_out_refits) < MAX_CACHED_REFITS:
            self.left_out_refits[index] = refit
        return refit

    def adapt_to_queries(self, queries: Rows, are_fitted: bool) -> Escalation:
        """One that shares these particles, and integrates out what `queries` lack; see `cover_queries`."""
        likelihood = cover_queries(self.likelihood, queries, are_fitted)
        return self if likelihood is self.likelihood else _SharedEscalation(self, likelihood, queries, are_fitted)

    def get_result(self, effort: int) -> EffortResult:
        """Computed on first use. The samplers receive the result of the next lower effort."""
        if effort not in self._results:
            with limit_time(self.options.timeout):
                if not effort:
                    self._results[effort] = self._run_pipeline(effort, self.network)
                elif not (completed := [done for done in self._results if done]):
                    self._results[effort] = self._run_first_effort(effort)
                else:
                    try:
                        with cancel_after_deadline():
                            self._results[effort] = mark_if_timed_out(self._run_pipeline(effort, self.network))
                    except SamplingCancelledError:  # the result is not cached, so a later call can try again
                        return mark_if_timed_out(self._results[max(completed)])
        return self._results[effort]

    def _run_first_effort(self, effort: int) -> EffortResult:
        """At the deadline the samplers end their loops. If that outlasts the grace period, effort 0 answers."""
        try:
            with cancel_after_deadline(max(MIN_GRACE_PERIOD, GRACE_FRACTION * (self.options.timeout or 0))):
                return mark_if_timed_out(self._run_pipeline(effort, self.network))
        except SamplingCancelledError:
            program = self.likelihood.program
            has_network_answer = not (program.weight or program.factor or program.is_series)
            return mark_if_timed_out(self._run_pipeline(0, self.network if has_network_answer else None))

    def _run_pipeline(self, effort: int, network: Network | None) -> EffortResult:
        previous = self._results.get(effort - 1)
        if previous and not previous.sampling.effort:  # whether effort 0 has run must not change a result
            previous = None
        prepared, self.prepared = self.prepared, None
        rng = prepared.context.rng if prepared else self.options.create_rng(RandomStream.SAMPLING, effort)
        return run_pipeline(self.likelihood, self.rows, effort, self.options, network, previous, rng, prepared)

    def escalate_effort(self, query_indices: Array, predict: ChunkPredictor) -> list[PredictionChunk]:
        """Each query escalates independently, so that its answer does not depend on the others.

        Where several chunks hold a query, the last counts.
        """
        with limit_time(self.options.timeout):
            return self._escalate_effort(query_indices, predict)

    def _escalate_effort(self, query_indices: Array, predict: ChunkPredictor) -> list[PredictionChunk]:
        chunks, pending, schedule = [], query_indices, self.options.effort_schedule
        for effort in schedule:
            if not len(pending):
                break
            result = self.get_result(effort)
            if result.failure_reason and effort < schedule[-1]:
                continue
            has_failed, done_count = np.zeros(pending.max() + 1, dtype=bool), 0
            with self.options.run_stage("predicting") as report_progress:
                for chunk in predict(result, pending):
                    chunks.append(chunk)
                    has_failed[chunk.query_indices] = (chunk.failure_reasons != "") & ~chunk.needs_refit
                    done_count += len(chunk.query_indices)
                    report_progress(done_count / len(pending))
            pending = np.flatnonzero(has_failed)
        return chunks

    def predict(self, queries: Rows) -> list[PredictionChunk]:
        return self.escalate_effort(np.arange(len(queries)), lambda result, indices: result.predict(queries, indices))

    @cached_property
    def support_constraining_rows(self) -> Array:
        """(observed row,): whether the row bounds the latents, so that only a new fit can leave it out."""
        pooled = self.get_result(max(1, self.options.effort_schedule[0])).pooled
        rng = self.options.create_rng(RandomStream.SUPPORT)
        draws = pooled.resample(TEST_POINT_COUNT, rng)
        return find_support_constraining_rows(pooled.posterior, draws.positions, rng)[self.row_indices]


class _SharedEscalation(Escalation):
    """Takes each effort's particles from `base`."""

    def __init__(self, base: Escalation, likelihood: Likelihood, queries: Rows, are_fitted: bool) -> None:
        self.likelihood, self.options, self.network = likelihood, base.options, base.network
        self.rows, self.row_indices, self._results = base.rows, base.row_indices, {}
        self._arguments = base, queries, are_fitted
        self.first_result = self.get_result(self.options.effort_schedule[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return Escalation.adapt_to_queries, self._arguments

    def get_result(self, effort: int) -> EffortResult:
        base = self._arguments[0]
        result = self._results.get(effort) or base.get_result(effort).with_likelihood(self.likelihood)
        if effort in base.results:
            self._results[effort] = result
        return result


def search_modes_together(escalations: Sequence[Escalation]) -> None:
    """Prepares the first effort of deferred fits that share their program, their options and their network."""
    options, network = escalations[0].options, escalations[0].network
    effort, batchable = options.effort_schedule[0], [item for item in escalations if is_batchable(item.likelihood)]
    if effort and options.engine != "nuts" and len(batchable) > 1:
        datasets = [
            (item.likelihood, item.rows, options.create_rng(RandomStream.SAMPLING, effort)) for item in batchable
        ]
        samplings = prepare_samplings(datasets, effort, bind_network_starts(network, options, effort))
        for escalation, prepared in zip(batchable, samplings, strict=True):
            escalation.prepared = prepared


def _restore(source: Source, constants: dict[str, float], observed: Rows, options: Options) -> Escalation:
    return Escalation(derive_likelihood(compile_program(source.text, source.name, constants)), observed, options, None)


def _compute_canonical_order(rows: Rows) -> Array:
    """An order that depends only on the rows' contents, so that a shuffled file gives the same answer."""
    numeric_key, level_keys = np.zeros(len(rows)), []
    for values in rows.inputs.values():
        if values.dtype.kind == "f":
            for column in np.atleast_2d(values):
                numeric_key = 0.7310585786 * numeric_key + np.nan_to_num(column)
        else:
            levels = sort_levels(values)
            level_keys.append(np.argsort(levels)[np.searchsorted(np.sort(levels), values)])
    # The rows of a level of the largest category are contiguous.
    return np.lexsort([rows.target, numeric_key, *sorted(level_keys, key=lambda key: key.max(initial=0))])
