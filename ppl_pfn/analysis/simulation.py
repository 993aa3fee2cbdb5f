"""Data sets from the prior."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppl_pfn.analysis.arguments import verify_model
from ppl_pfn.analysis.queries import get_row_columns
from ppl_pfn.analysis.reliability import Analysis
from ppl_pfn.data.binding import Bound, as_written, bind_queries
from ppl_pfn.data.censoring import get_uncensored_marks
from ppl_pfn.data.history import drop_history
from ppl_pfn.data.names import count_named
from ppl_pfn.data.rows import Rows, concatenate_rows
from ppl_pfn.data.table import read_table
from ppl_pfn.errors import DataError, LimitError, OptionError
from ppl_pfn.inference.model import Model
from ppl_pfn.inference.options import Options, RandomStream, verify_count
from ppl_pfn.inference.tabulate import find_free_name
from ppl_pfn.interpreter import simulation as forward
from ppl_pfn.language.covariates import is_covariate
from ppl_pfn.language.graph import Node, find_ancestors
from ppl_pfn.language.program import Program
from ppl_pfn.language.source import format_names
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.results import ResultTable
from ppl_pfn.utils.progress import track_progress as progress_bar

DEFAULT_ROWS = 100
MAX_ROWS = 5_000_000  # of all the data sets together
MAX_COUNT = 2.0**53  # past this a float does not hold every whole number

_OVERFLOW = ("a value overflows", "Narrow the priors that lead to it.")
_UNDEFINED = ("a value is undefined", "Look for an invalid parameter.")


@dataclass(frozen=True, eq=False)
class Simulations(Analysis):
    """A value that overflowed is infinite, and one that had an invalid parameter is NaN. `notices` names the lines."""

    program: Program
    data_sets: tuple[Rows, ...]

    def __repr__(self) -> str:
        return f"<Simulations: {len(self.data_sets)} data sets of {len(self.data_sets[0])} rows>"

    def __len__(self) -> int:
        return len(self.data_sets)

    def __getitem__(self, index: int) -> dict[str, Array]:
        """One data set, as columns that `Model.fit` takes."""
        rows = self.data_sets[index]
        inputs = {name: np.moveaxis(rows.inputs[name], -1, 0) for name in self.program.inputs}
        return as_written(self.program, inputs | {self.program.target_name: rows.target})

    @property
    def targets(self) -> Array:
        """(data set, row)"""
        return np.stack([rows.target for rows in self.data_sets])

    def table(self, count: int | None = None) -> ResultTable:
        """The first `count` data sets, or all. Where there are several, the column `data_set` numbers them from 1."""
        shown = self.data_sets[:count]
        rows = concatenate_rows(*shown)
        columns = get_row_columns(self.program, rows, target=True)
        numbers = np.repeat(np.arange(len(shown)) + 1, len(shown[0]))
        first = {find_free_name("data_set", columns): numbers} if len(shown) > 1 else {}
        return ResultTable(first | columns, frame_kind=rows.frame_kind)


def simulate(
    model: Model,
    inputs: object = None,
    *,
    count: int = 1,
    rows: int | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Simulations:
    """`count` data sets, each with latents of its own, at the rows of `inputs` or else at `rows` new ones."""
    verify_model("simulate", model)
    if factor := model.program.factor:
        problem = "a program with a `factor` does not say how to draw its rows, so it cannot be simulated"
        raise model.program.source.make_error(
            factor.position, problem, "To see its prior predictive, predict with no data."
        )
    verify_count("the number of data sets", count)
    options, given = Options(seed=seed), _bind_given_inputs(model.program, inputs, rows)
    if count * len(given.rows) > MAX_ROWS:
        raise LimitError(f"{count:,} data sets of {len(given.rows):,} rows are over the limit of {MAX_ROWS:,} rows.")
    data_sets, faults, invalid_counts = [], Counter[tuple[int, bool]](), Counter[tuple[int, bool]]()
    with progress_bar("simulating", progress) as report_progress:
        for index in range(count):
            rng = options.create_rng(RandomStream.SIMULATION, index)
            simulation = forward.simulate(model.program, given.rows.inputs, len(given.rows), rng)
            data_sets.append(
                _with_overflows(
                    model.program, replace(given.rows, inputs=simulation.rows.inputs, target=simulation.rows.target)
                )
            )
            found = _find_faults(simulation, data_sets[-1], given.rows, rng)
            faults.update(found)
            invalid_counts.update(set(found))
            report_progress((index + 1) / count)
    notices = []
    for (line, overflows), number in sorted(faults.items()):
        problem, remedy = _OVERFLOW if overflows else _UNDEFINED
        notices.append(
            f"{model.program.source.name}:{line}: {problem} in {100 * number / count / len(given.rows):.3g}% of the "
            f"simulated rows, in {invalid_counts[line, overflows]} of {count} data sets. {remedy}"
        )
    if model.program.censoring:
        notices.append(f"`{model.program.target_name}` is the underlying value: no simulated row is cut off.")
    if model.program.weight:
        notices.append("`weight` applies to fitting only: each simulated row is one draw, whatever its weight.")
    return Simulations(model.program, tuple(data_sets), notices=(*given.notices, *notices))


def _bind_given_inputs(program: Program, source: object, rows: int | None) -> Bound:
    """The inputs that the program does not model, and those drawn from a fixed distribution that `source` has too."""
    needed = [name for name, node in program.inputs.items() if node.op in ("input", "category")]
    if source is None:
        marks = {
            name: get_uncensored_marks(program).get(name, 0.0) for name in needed if name in program.fit_only_inputs
        }
        if missing := [name for name in needed if name not in marks]:
            raise DataError(
                f"{program.source.name} does not model {format_names(missing)}. Give a query or data with such columns."
            )
        rows = DEFAULT_ROWS if rows is None else rows
        verify_count("the number of rows", rows)
        if rows > MAX_ROWS:
            raise LimitError(f"{rows:,} rows are over the limit of {MAX_ROWS:,}.")
        return Bound(
            Rows({name: np.full(rows, mark) for name, mark in marks.items()}, np.full(rows, np.nan), np.arange(rows)),
            (),
        )
    if rows is not None:
        raise OptionError("the query or the data set the number of rows, so it cannot be given as well")
    if isinstance(source, Rows):  # of a saved fit
        names = [name for name, node in program.inputs.items() if name in needed or is_covariate(node)]
        inputs = {name: source.inputs[name] for name in names if (source.inputs[name] == source.inputs[name]).all()}
        return Bound(replace(drop_history(source).without_target(), inputs=inputs), ())
    table = read_table(source, {*program.inputs, program.target_name}, origin="inputs")
    taken = {
        name: node
        for name, node in program.inputs.items()
        if name in needed or (is_covariate(node) and count_named(table.names, [name]))
    }
    if not len(table):
        raise DataError(f"{table.origin} has no rows to simulate at.")
    return bind_queries(replace(program, inputs=taken), table)


def _mark_overflow(node: Node, values: Array) -> Array:
    return np.where(np.abs(values) > MAX_COUNT, np.copysign(np.inf, values), values) if node.support.integer else values


def _with_overflows(program: Program, rows: Rows) -> Rows:
    """The sampler of a count stops at a huge number, which must not pass for a draw."""
    inputs = {
        name: _mark_overflow(node, rows.inputs[name]) if node.op == "draw" else rows.inputs[name]
        for name, node in program.inputs.items()
    }
    return replace(rows, inputs=inputs, target=_mark_overflow(program.target, rows.target))


def _find_faults(
    simulation: forward.Simulation, rows: Rows, given: Rows, rng: np.random.Generator
) -> list[tuple[int, bool]]:
    """For each row that is not finite: the line where that began, and whether by an overflow."""
    program = simulation.layout.likelihood.program
    columns = {node: rows.inputs[name] for name, node in program.inputs.items() if name not in given.inputs}
    columns[program.target] = rows.target
    bad: dict[Node, Any] = {
        node: ~np.isfinite(values).reshape(-1, len(rows)).all(axis=0) for node, values in columns.items()
    }
    invalid_rows = np.flatnonzero(np.any(list(bad.values()), axis=0))
    if not invalid_rows.size:
        return []
    # The rows are run again with every value kept. Their hidden draws are new, so a trail can end at its first step.
    known = {name: v for name, v in rows.inputs.items() if name in given.inputs or np.isfinite(v).all()}
    nodes = {
        str(node.order): node
        for node in find_ancestors(columns)
        if node.op not in ("anchors", "category", "history", "state_history")
    }
    again = forward.run_forward(
        simulation.layout,
        simulation.position[None],
        nodes,
        replace(simulation.rows, inputs=known).take(invalid_rows),
        rng,
    )
    values = {node: _mark_overflow(node, again[key]).reshape(-1, len(invalid_rows)) for key, node in nodes.items()}
    found = []
    for index, row in enumerate(invalid_rows):
        node = next(node for node in columns if bad[node][row])
        value = columns[node][..., row]
        while sources := _find_non_finite_arguments(node, values, index):
            node = sources[0]
            value = values[node][:, index]
        found.append((node.position.line, bool(np.isinf(value).any())))
    return found


def _find_non_finite_arguments(node: Node, values: dict[Node, Array], row: int) -> list[Node]:
    args = node.args
    if node.op == "where" and args[0] in values and not args[0].shape:
        args = (args[0], args[1] if values[args[0]][0, row] else args[2])
    return [
        arg for arg in args if arg in values and arg.op != "constant" and not np.isfinite(values[arg][:, row]).all()
    ]
