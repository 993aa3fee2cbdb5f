"""Specialises trained weights to one program, on data sets that are simulated from it."""

import itertools
import time
from dataclasses import dataclass, replace
from os import PathLike

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.errors import DataError, OptionError
from ppl_pfn.inference.options import Options
from ppl_pfn.language.program import Program
from ppl_pfn.network.runtime import Network, load_network
from ppl_pfn.network.weights_file import encode_weights_file
from ppl_pfn.training.evaluation import Reference, build_reference
from ppl_pfn.training.jobs import FixedProgram
from ppl_pfn.training.loop import train_network
from ppl_pfn.training.tasks import sample_task_for
from ppl_pfn.training.trainer import Optimisation

MAX_TEST_COUNT, TEST_TIME_FRACTION = 200, 0.06
FINETUNE_PLAN = Optimisation(batch=8, rate=3e-4, warmup_steps=20, weight_decay=0.0)


@dataclass(frozen=True)
class FineTuned:
    weights: bytes
    task_count: int
    kl_before: float  # the mean at effort 0, from the samplers at effort 1, on data sets that are not trained on
    kl_after: float


def finetune(
    program: Program,
    example_rows: Rows | None = None,
    *,
    minutes: float = 5.0,
    seed: int = 0,
    weights: str | PathLike[str] | None = None,
    workers: int | None = None,
) -> FineTuned:
    """`example_rows` give the inputs and the row count of the simulated data sets. Their targets are not read."""
    if not 0 < minutes < np.inf:
        raise OptionError(f"the number of minutes must be positive and finite, not {minutes}")
    if program.is_series:
        raise OptionError("the network does not answer for a program with `previous`, so there is nothing to fine-tune")
    network, start = load_network(weights), time.monotonic()
    references, divergences = list[Reference](), []

    def compute_kl(index: int, candidate: Network) -> float:
        return references[index].compute_kl(program, Options(effort=0, seed=index, progress=False), candidate)

    for index in itertools.count():
        if len(references) == MAX_TEST_COUNT or (
            references and time.monotonic() > start + 60 * minutes * TEST_TIME_FRACTION
        ):
            break
        if index == MAX_TEST_COUNT and not references:
            raise DataError(
                f"the samplers failed on all {index} simulated data sets, so nothing can measure the weights."
            )
        task = sample_task_for(program, seed * 10**9 + index, example_rows)
        if reference := build_reference(program, task.observed, task.queries, effort=1):
            references.append(reference)
            divergences.append(compute_kl(len(references) - 1, network))

    plan = replace(FINETUNE_PLAN, minutes=minutes * (1 - 1.5 * TEST_TIME_FRACTION))
    fixed = FixedProgram(program.source, dict(program.overrides), example_rows)
    tuned, progress = train_network(network.weights, plan, seed, workers=workers, program=fixed)
    record = {"program": program.source.text, "seed": seed, **tuned.card["training"]}
    content = encode_weights_file(replace(tuned, card=network.weights.card | {"finetuned": record}))
    network = Network(content, "the fine-tuned weights")
    kl_after = np.mean([compute_kl(index, network) for index in range(len(references))])
    return FineTuned(content, progress.tasks, float(np.mean(divergences)), float(kl_after))
