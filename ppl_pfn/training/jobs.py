"""The work of one worker process: records from fresh random programs, or from one program that is being fine-tuned."""

import functools
import time
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.density.likelihood import derive_likelihood
from ppl_pfn.errors import PplPfnError
from ppl_pfn.language.compiler import compile_program
from ppl_pfn.language.program import Program
from ppl_pfn.language.source import Source
from ppl_pfn.network.encoding import Inputs, has_informative_inputs
from ppl_pfn.network.graph_tokens import MAX_SLOTS
from ppl_pfn.network.target_coding import find_target_coding
from ppl_pfn.network.weights_file import Weights, decode_weights_file
from ppl_pfn.targets.posterior import Posterior, Resolution
from ppl_pfn.training.padding import QUERY_TOKEN_COUNT, TOKEN_COUNTS
from ppl_pfn.training.records import make_rollout, make_simulated_record
from ppl_pfn.training.tasks import Task, UnusableTaskError, sample_task, sample_task_for

SIMULATED_TIME_FRACTION = 0.35
MISSPECIFIED_FRACTION = 0.35  # of the rollouts
MAX_COST = 12_000.0  # of one draw; tasks above it are kept in inverse proportion to their cost
# Most generated programs are plain regressions, whose proposals are the easiest, or have a slot for every latent, so
# that they seldom need the query decoder. Rollouts keep only some of the first, and simulated records of the second.
PLAIN_ROLLOUT_FRACTION, LOW_DIMENSIONAL_SIMULATED_FRACTION = 0.5, 0.3

type Shard = dict[str, np.ndarray]  # records of equal shapes, stacked


@dataclass(frozen=True)
class FixedProgram:
    source: Source
    constants: Mapping[str, float]
    example_rows: Rows | None  # they give the inputs and the row count


@dataclass(frozen=True)
class Job:
    seed: tuple[int, ...]
    seconds: float  # of CPU time
    weights: bytes  # which the rollouts follow
    program: FixedProgram | None = None


def make_shards(job: Job) -> list[Shard]:
    rng, weights = np.random.default_rng(job.seed), decode_weights_file(job.weights, "the current weights")
    fixed = job.program
    program = compile_program(fixed.source.text, fixed.source.name, fixed.constants) if fixed else None
    example_rows = fixed.example_rows if fixed else None
    is_simulated = rng.random() < SIMULATED_TIME_FRACTION and not (program and not _can_share_draws(program))
    sample_task = functools.partial(_sample_task, program, example_rows, is_simulated, rng)
    buckets: dict[tuple[tuple[int, ...], ...], list[Inputs]] = {}
    deadline = time.process_time() + job.seconds
    while time.process_time() < deadline:
        try:
            with np.errstate(all="ignore"):
                records = _make_records(sample_task(), is_simulated, weights, rng)
        except UnusableTaskError, np.linalg.LinAlgError:
            continue
        except PplPfnError:
            if program:
                raise
            continue
        for record in records:
            buckets.setdefault(tuple(array.shape for array in record.values()), []).append(record)
    return [
        {name: np.stack([record[name] for record in records]) for name in records[0]} for records in buckets.values()
    ]


def _make_records(task: Task, is_simulated: bool, weights: Weights, rng: np.random.Generator) -> list[Inputs]:
    if is_simulated:
        return [make_simulated_record(task.program, task.observed, task.queries, rng)]
    return make_rollout(task, weights, rng)


def _can_share_draws(program: Program) -> bool:
    """Whether data sets with the same inputs can come from different latents."""
    return not program.censoring and not program.is_series and not has_informative_inputs(program)


def _sample_task(
    program: Program | None, example_rows: Rows | None, is_simulated: bool, rng: np.random.Generator
) -> Task:
    seed = int(rng.integers(2**62))
    if program:
        task = sample_task_for(program, seed, example_rows, queries=QUERY_TOKEN_COUNT)
    else:
        misspecified = not is_simulated and rng.random() < MISSPECIFIED_FRACTION
        task = sample_task(seed, misspecified=misspecified, queries=QUERY_TOKEN_COUNT, max_rows=TOKEN_COUNTS[-1])
    likelihood = derive_likelihood(task.program)
    token_count = len(task.observed) * find_target_coding(likelihood).tokens_per_row
    if not 0 < token_count <= TOKEN_COUNTS[-1] or (is_simulated and not _can_share_draws(task.program)):
        raise UnusableTaskError("no record fits the task")
    if not program:
        posterior = Posterior(likelihood, task.observed, Resolution())
        probability = min(1, MAX_COST / posterior.cost) if posterior.cost < 40 * MAX_COST else 0
        is_low_dimensional = posterior.dimension <= MAX_SLOTS
        if is_simulated:
            probability *= min(1, token_count / 12)  # its contexts are subsets, which cover the small sizes
            probability *= LOW_DIMENSIONAL_SIMULATED_FRACTION if is_low_dimensional else 1
        else:
            probability *= min(1, 0.3 * MAX_COST / posterior.cost) if task.truth is None else 1
            probability *= PLAIN_ROLLOUT_FRACTION if is_low_dimensional and "plain" in task.tags else 1
        if rng.random() > probability:
            raise UnusableTaskError("thinned")
    return task
