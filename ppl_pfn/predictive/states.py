"""Draws of the hidden states of a series, given all the fitted rows."""

import functools
from dataclasses import replace

import numpy as np

from ppl_pfn.data.missing import group_by_missing_columns
from ppl_pfn.data.rows import Rows, concatenate_rows
from ppl_pfn.density.gaps import find_informing_columns, find_unknown_draws
from ppl_pfn.density.likelihood import Likelihood, derive_unweighted, get_series
from ppl_pfn.density.states.model import StateModel
from ppl_pfn.errors import DataError
from ppl_pfn.interpreter.evaluator import Values
from ppl_pfn.interpreter.parameter_layout import ParameterLayout
from ppl_pfn.language.builder import Builder
from ppl_pfn.language.graph import Lag, Node
from ppl_pfn.language.program import Program
from ppl_pfn.language.rewrite import rewrite
from ppl_pfn.language.source import format_names
from ppl_pfn.numerics.arrays import Array


def sample_states(
    model: StateModel, layout: ParameterLayout, positions: Array, fitted: Rows, rows: Rows, rng: np.random.Generator
) -> Values:
    """One joint draw (*shape, 1, particle, row) at `rows` for each of `positions`, by the node of `Series.program`."""
    from ppl_pfn.interpreter.states.factory import create_filter

    states = create_filter(model, concatenate_rows(fitted, rows), layout.get_leaf_values)
    distinct, particle_indices = np.unique(positions, axis=0, return_inverse=True)  # resampled particles share a filter
    parameters = layout.compute_values(model.parameters, distinct)
    with np.errstate(all="ignore"):
        drawn = states.sample(parameters, particle_indices * bool(parameters), states.row_indices[len(fitted) :], rng)
    return {node: drawn[recorded] for node, recorded in model.recorded.items()}


@functools.lru_cache(maxsize=4)
def derive_given_states(
    likelihood: Likelihood, value: Node, draws: tuple[Node, ...]
) -> tuple[Likelihood, Node, list[Node]]:
    """That of one row in which `lagged` leaves stand for `draws` too; with the copy of `value`, and those leaves."""
    series = get_series(likelihood)
    program, builder = series.program, Builder(series.program.source, series.program.nodes[-1].order + 1)
    leaves = {
        draw: builder.create_node("lagged", (), Lag(draw.name, 0, None), draw.shape, draw.support) for draw in draws
    }
    mapped = rewrite(builder, program.nodes, lambda node, copy: leaves.get(node, copy))
    program = replace(program.with_nodes(mapped), selected=mapped[value])
    return derive_unweighted(program, series.processes, builder), mapped[value], list(leaves.values())


def verify_future_rows(program: Program, rows: Rows) -> None:
    """`rows` are simulated forwards for later queries to read, so none may hold a column that informs its states."""
    for missing, indices in group_by_missing_columns(program, rows).items():
        draws = find_unknown_draws(program, program.lagged.values(), missing)
        if informing := find_informing_columns(program, draws, missing):
            raise DataError(
                f"{rows.locate(indices[0])}: this query holds {format_names(informing)}, which informs the hidden "
                "states of the queries after it. Append these rows to the data, with empty cells for the values to "
                "predict, and give no query. For a state at the rows of the data, give no query either."
            )
