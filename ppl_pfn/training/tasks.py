"""Data sets to train on, each a function of its seed alone."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.errors import DataError
from ppl_pfn.interpreter.simulation import Simulation, simulate
from ppl_pfn.language.compiler import compile_program
from ppl_pfn.language.covariates import is_covariate
from ppl_pfn.language.program import Program
from ppl_pfn.language.support import Support
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.training.generator import sample_program
from ppl_pfn.training.generator.censoring import apply_censoring
from ppl_pfn.training.generator.columns import UNSEEN_FRACTION, Category, Column, Numbers, draw_columns, format_label
from ppl_pfn.training.generator.plausibility import is_plausible

EXPENSIVE_KINDS = frozenset({"gp", "simulator", "hidden_continuous"})
MAX_EXPENSIVE_ROWS = 100
MAX_ROWS = 2000
MAX_ATTEMPTS = 1000


class UnusableTaskError(Exception):
    """The task gives no record. The reason never depends on a label, so skipping it biases nothing."""


@dataclass(frozen=True, eq=False)
class Task:
    program: Program
    observed: Rows
    queries: Rows  # their targets are NaN
    tags: frozenset[str]
    truth: Simulation | None  # of the observed rows followed by the queries; None if the program did not make them


def sample_task(
    seed: int, *, held_out: bool = False, misspecified: bool = False, queries: int = 16, max_rows: int = MAX_ROWS
) -> Task:
    rng = np.random.default_rng([seed, held_out, misspecified])
    while True:
        drawn = sample_program(rng, held_out, misspecified=misspecified)
        program = compile_program(drawn.source)
        simulator = program if drawn.sibling is None else compile_program(drawn.sibling)
        # Without a few rows, nothing would show that such a prior has drawn absurd latents.
        min_count = 3 if "epsilon_prior" in drawn.tags and not misspecified else 0
        max_count = min(max_rows, MAX_EXPENSIVE_ROWS) if drawn.tags & EXPENSIVE_KINDS else max_rows
        for _ in range(3):
            count = min(max(_sample_row_count(rng, max_count), min_count), max_count)
            simulation = simulate(simulator, draw_columns(drawn.columns, count, queries, rng), count + queries, rng)
            simulation = apply_censoring(simulation, count, rng)
            rows = replace(simulation.rows, inputs={name: simulation.rows.inputs[name] for name in program.inputs})
            task = _split(program, rows, count, drawn.tags, None if misspecified else simulation)
            if is_plausible(program, task.observed, task.queries):
                if "rounded" in drawn.tags:
                    return replace(task, observed=_round_targets(task.observed, program.target.support, rng))
                return task


def sample_task_for(program: Program, seed: int, example_rows: Rows | None = None, *, queries: int = 16) -> Task:
    """Data simulated from the program. Inputs that are no evidence are resampled from any `example_rows`."""
    rng = np.random.default_rng(seed)
    if example_rows:
        count = min(len(example_rows), MAX_ROWS) if rng.random() < 0.5 else _sample_row_count(rng, len(example_rows))
    else:
        count = _sample_row_count(
            rng, MAX_EXPENSIVE_ROWS if any(node.op == "gp" for node in program.nodes) else MAX_ROWS
        )
    count = max(count, 1)  # without a row, nothing would show that a vague prior has drawn absurd latents
    for _ in range(MAX_ATTEMPTS):
        if example_rows:
            given = _resample_inputs(program, example_rows, count, queries, rng)
        else:
            given = _sample_standard_inputs(program, count, queries, rng)
        simulation = apply_censoring(simulate(program, given, count + queries, rng), count, rng)
        task = _split(program, simulation.rows, count, frozenset(), simulation)
        if is_plausible(program, task.observed, task.queries):
            return task
    raise DataError(
        f"none of {MAX_ATTEMPTS} data sets simulated from the program was finite and of a sane size. "
        "Give data whose inputs it can use, or narrow its priors."
    )


def _sample_row_count(rng: np.random.Generator, max_count: int) -> int:
    """Log-uniform up to 400 rows; occasionally none, or more."""
    kind = rng.random()
    if kind < 0.02 or max_count < 1:
        return 0
    low, high = (400, MAX_ROWS) if kind > 0.955 and max_count > 400 else (1.9, 400)
    return min(int(math.exp(rng.uniform(math.log(low), math.log(min(high, max_count) + 1)))), max_count)


def _split(program: Program, rows: Rows, observed: int, tags: frozenset[str], truth: Simulation | None) -> Task:
    return Task(program, rows.take(slice(observed)), rows.take(slice(observed, None)).without_target(), tags, truth)


def _round_targets(rows: Rows, support: Support, rng: np.random.Generator) -> Rows:
    """As an instrument would record the targets; none moves onto or off a boundary of the support."""
    spread = float(np.std(rows.target)) if len(rows) else 0.0
    if support.integer or not spread:
        return rows
    target = np.round(rows.target, -math.floor(math.log10(spread * rng.uniform(0.2, 1))))
    inside = (np.minimum(target, rows.target) > support.low) & (np.maximum(target, rows.target) < support.high)
    return replace(rows, target=np.where(inside, target, rows.target))


def _sample_standard_inputs(
    program: Program, observed: int, queries: int, rng: np.random.Generator
) -> Mapping[str, Array]:
    """Inputs of order 1. A category has each label that the program tests for, and at least one more."""
    tests = [node.attr for node in program.nodes if node.op == "is_level"]
    tested = {name: [text for category, text in tests if category == name] for name in program.inputs}
    columns: list[Column] = []
    for name, node in program.inputs.items():
        if node.op == "category":
            columns.append(Category(name, max(int(rng.integers(3, 9)), len(tested[name]) + 1)))
        elif node.op == "input":
            marginal = "count" if node.support.integer else "skewed" if node.support.low >= 0 else "normal"
            marginal = "binary" if name in program.fit_only_inputs else marginal
            columns.append(Numbers(name, marginal, shape=tuple(map(int, node.shape))))
    given = draw_columns(columns, observed, queries, rng)
    for name, texts in tested.items():
        for level, text in enumerate(texts):
            given[name] = np.where(given[name] == format_label(level), text, given[name])
    return given


def _resample_inputs(
    program: Program, example_rows: Rows, observed: int, queries: int, rng: np.random.Generator
) -> Mapping[str, Array]:
    rows = example_rows.take(rng.integers(len(example_rows), size=observed + queries))
    unseen = (np.arange(len(rows)) >= observed) & (rng.random(len(rows)) < UNSEEN_FRACTION)
    given = {name: rows.inputs[name] for name, node in program.inputs.items() if is_covariate(node)}
    return {name: v if v.dtype.kind == "f" else np.where(unseen, "<unseen>", v) for name, v in given.items()}
