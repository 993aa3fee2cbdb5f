"""All that a fit file holds: written from a fit's samplers, and read back into new ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.inference.draws import PosteriorSampler
from ppl_pfn.inference.escalation import Escalation
from ppl_pfn.inference.leave_one_out import LeaveOneOut
from ppl_pfn.inference.options import Options, RandomStream
from ppl_pfn.inference.pipeline import EffortResult
from ppl_pfn.inference.storage.container import Document, write_container
from ppl_pfn.inference.storage.rows import encode_rows
from ppl_pfn.inference.storage.samplings import decode_sampling, encode_float, encode_sampling
from ppl_pfn.inference.validation import MAX_DRAWN
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.samplers.base import SamplingResult

SAVED_DRAW_COUNT = 4000  # the default of `posterior`
TRIAL_ROW_COUNT, MAX_SAVED_REFITS = 500, 8
MAIN, REPLICATE, CROSS_CHECK = "main", "replicate", "cross-check"


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The stored sampler results. A record with no `sampling` is of one that failed, and need not be tried again."""

    records: Sequence[Document]
    arrays: dict[str, Array]

    def restore_results(self, escalation: Escalation, left_out: int | None = None) -> dict[int, EffortResult]:
        results = {}
        for record, sampling in self._decode(escalation, MAIN, left_out):
            assert sampling
            statistics = {name: float(value) for name, value in record["nuts"].items()}
            statistics |= {"divergences": int(statistics["divergences"])} if statistics else {}
            results[sampling.effort] = EffortResult(
                sampling, str(record["failure_reason"]), escalation.options, escalation.network, statistics
            )
        for record, sampling in self._decode(escalation, REPLICATE, left_out):
            results[record["effort"]].replicates[record["index"]] = sampling
        return results

    def restore_auxiliary_results(self, escalation: Escalation, sampler: PosteriorSampler) -> None:
        """The cross-checks, and the fits without one row."""
        for record, sampling in self._decode(escalation, CROSS_CHECK):
            sampler.smc_results[record["effort"], record["index"]] = sampling
        for row in dict.fromkeys(record.get("left_out") for record in self.records):
            if row is not None:
                escalation.refit_without(row, partial(self.restore_results, left_out=row))

    def _decode(
        self, escalation: Escalation, role: str, left_out: int | None = None
    ) -> Iterator[tuple[Document, SamplingResult | None]]:
        for index, record in enumerate(self.records):
            if record["role"] == role and record.get("left_out") == left_out:
                stored, prefix = record["sampling"], f"results/{index}"
                yield (
                    record,
                    stored and decode_sampling(escalation.likelihood, escalation.rows, stored, prefix, self.arrays),
                )


def sample_ahead(escalation: Escalation, sampler: PosteriorSampler, observed: Rows, blank: Rows) -> str:
    """Runs the samplers that the commands need by default, and returns the posterior draws' failure reason."""
    options, dimension = escalation.options, escalation.first_result.sampling.posterior.dimension
    count = min(SAVED_DRAW_COUNT, MAX_DRAWN // max(dimension, 1))
    failure_reason = sampler.draw(count, options.create_rng(RandomStream.LATENTS)).failure_reason
    if escalation.likelihood.series:  # a forecast uses the same particles, and leave-future-out fits anew
        return failure_reason
    if len(options.effort_schedule) > 1:
        for rows in (observed, blank):
            queries = rows.take(_select_trial_rows(rows)).without_target()
            escalation.adapt_to_queries(queries, are_fitted=True).predict(queries)
    if options.effort_schedule != (0,):
        leave_one_out = LeaveOneOut(escalation, observed)
        _, refit_indices = leave_one_out.reweight(_select_trial_rows(observed))
        if len(refit_indices) <= MAX_SAVED_REFITS:
            leave_one_out.refit(refit_indices)
    return failure_reason


def write_snapshot(
    path: str | PathLike[str], escalation: Escalation, sampler: PosteriorSampler, rows: Rows, notices: Sequence[str]
) -> None:
    program, options, arrays = escalation.likelihood.program, escalation.options, dict[str, Array]()
    records: list[Document] = []

    def add_record(role: str, effort: int, index: int, sampling: SamplingResult | None, **fields: object) -> None:
        stored = sampling and encode_sampling(sampling, f"results/{len(records)}", arrays)
        records.append({"role": role, "effort": effort, "index": index, "sampling": stored, **fields})

    for row, row_escalation in [(None, escalation), *sorted(escalation.left_out_refits.items())]:
        for effort, result in sorted(row_escalation.results.items()):
            if not result.sampling.effort:  # one pass of the network, which depends on the shipped weights
                continue
            nuts = {name: encode_float(value) for name, value in result.nuts_statistics.items()}
            add_record(MAIN, effort, 0, result.sampling, left_out=row, failure_reason=result.failure_reason, nuts=nuts)
            for index, sampling in sorted(result.replicates.items()):
                add_record(REPLICATE, effort, index, sampling, left_out=row)
    for (effort, index), sampling in sorted(sampler.smc_results.items()):
        add_record(CROSS_CHECK, effort, index, sampling)
    if escalation.network and escalation.network.content is not None:
        arrays["weights"] = np.frombuffer(escalation.network.content, dtype=np.uint8)
    document = {
        "program": {
            "name": program.source.name,
            "text": program.source.text,
            "constants": {name: float(value) for name, value in program.overrides.items()},
        },
        "options": _encode_options(options),
        "rows": encode_rows(rows, arrays),
        "notices": list(notices),
        "results": records,
    }
    write_container(path, document, arrays)


def _encode_options(options: Options) -> Document:
    return {
        "engine": options.engine,
        "effort": options.effort if options.effort == "auto" else int(options.effort),
        "seed": int(options.seed),
        "weights": None if options.weights is None else str(options.weights),
    }


def _select_trial_rows(rows: Rows) -> Array:
    return np.linspace(0, len(rows) - 1, min(len(rows), TRIAL_ROW_COUNT)).round().astype(int)
