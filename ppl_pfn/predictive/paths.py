"""Joint draws of a series: of its past given the fitted rows, and of the rows that follow."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from ppl_pfn.data.history import are_within, get_history, get_positions, start_series, take_history
from ppl_pfn.data.missing import group_by_missing_columns
from ppl_pfn.data.rows import Rows, concatenate_rows
from ppl_pfn.density.expectation import substitute_means
from ppl_pfn.density.gaps import find_gaps, find_informing_columns, find_unknown_draws
from ppl_pfn.density.likelihood import Likelihood, derive_conditional, get_series
from ppl_pfn.density.recovery import find_hidden_draws
from ppl_pfn.errors import OptionError
from ppl_pfn.interpreter.evaluator import Evaluator, Values
from ppl_pfn.interpreter.parameter_layout import ParameterLayout
from ppl_pfn.interpreter.paths import PathSimulator
from ppl_pfn.interpreter.simulation import simulate_series
from ppl_pfn.language.builder import Builder
from ppl_pfn.language.graph import Node, find_ancestors
from ppl_pfn.language.program import Program
from ppl_pfn.numerics.arrays import Array, broadcast_to
from ppl_pfn.predictive.gp_residuals import sample_residuals
from ppl_pfn.predictive.joint_draws import add_unseen_levels, embed_with_prior_draws
from ppl_pfn.predictive.row_values import RowValueDraws, sample_row_values
from ppl_pfn.predictive.states import derive_given_states, sample_states, verify_future_rows


@dataclass(frozen=True, eq=False)
class Paths:
    """All that a row of the conditional likelihood needs, for each particle and query."""

    layout: ParameterLayout  # of the conditional likelihood, with the unseen levels
    positions: Array
    values: Values  # (*shape, 1, particle, query): the `lagged` leaves, the GPs' residuals and the requested outputs


def sample_past(
    layout: ParameterLayout, positions: Array, fitted: Rows, rows: Rows, rng: np.random.Generator
) -> Values:
    """A joint draw (*shape, 1, particle, row) at `rows`, given all of `fitted`, for nodes of `Series.program`.

    It holds every lagged name, and the draws of the gaps. NaN marks a value that the fitted rows leave open.
    """
    is_new = np.append(True, (positions[1:] != positions[:-1]).any(axis=1))  # resampling puts copies side by side
    series, evaluator = get_series(layout.likelihood), Evaluator(layout.unpack(positions[is_new]))
    states = sample_states(series.states, layout, positions, fitted, rows, rng) if series.states else {}
    nodes = find_ancestors(series.lagged_values.values())
    known = evaluator.run(nodes, layout.get_leaf_values(nodes, rows))
    known |= {leaf: known[node] for leaf, node in series.lagged_values.items()}
    nodes = find_ancestors(series.row_values.values(), known)
    values = evaluator.run(nodes, layout.get_leaf_values(nodes, rows) | known)
    batch_shape, copies = (1, int(is_new.sum()), len(rows)), np.cumsum(is_new) - 1
    return states | {
        node: broadcast_to(values[value_node], (*layout.get_shape(node), *batch_shape))[..., copies, :]
        for node, value_node in series.row_values.items()
    }


def sample_paths(
    layout: ParameterLayout,
    positions: Array,
    fitted: Rows,
    queries: Rows,
    rng: np.random.Generator,
    outputs: Collection[Node] = (),
    conditional: Likelihood | None = None,
) -> Paths:
    """`outputs` are nodes of `Series.program`. `conditional` replaces the result of `derive_conditional`."""
    program, conditional = get_series(layout.likelihood).program, conditional or derive_conditional(layout.likelihood)
    simulator = PathSimulator(program, fitted, queries)
    if get_series(layout.likelihood).states:
        future = take_history(queries, np.setdiff1d(simulator.future_positions, get_positions(fitted)))
        verify_future_rows(program, replace(future, origin=queries.origin, unit=queries.unit))
    else:
        find_gaps(program, take_history(queries, simulator.future_positions))  # refuses what cannot be drawn forwards
    extended = add_unseen_levels(layout, concatenate_rows(simulator.rows, queries))
    positions = embed_with_prior_draws(extended, layout, positions, rng)
    past = sample_past(extended, positions, fitted, simulator.past_rows, rng) if len(simulator.past_rows) else {}
    extended = replace(extended, likelihood=conditional)
    positions = positions[:, : extended.dimension]  # the latents of the gaps come last
    residuals = sample_residuals(extended, positions, simulator.rows, rng)
    values = simulator.run(extended, positions, {*outputs, *program.lag_leaves}, rng, past, residuals)
    return Paths(extended, positions, values | {n: array[..., simulator.query_slots] for n, array in residuals.items()})


def replicate_series(layout: ParameterLayout, positions: Array, rows: Rows, rng: np.random.Generator) -> Array:
    """(draw, row): the targets at `rows` of a new series, in which every drawn column that informs the fit is new."""
    program, history = layout.likelihood.program, get_history(rows)
    history = history.take(slice(get_positions(rows).max() + 1))
    inputs = {name: values for name, values in history.inputs.items() if name not in program.evidence_inputs}
    extended = add_unseen_levels(layout, start_series(history))
    positions, name = embed_with_prior_draws(extended, layout, positions, rng), program.target_name
    return simulate_series(extended, positions, [name], replace(history, inputs=inputs), rng)[name][
        :, get_positions(rows)
    ]


def accumulate_evidence(log_evidence: Array, queries: Rows) -> Array:
    """(particle, query): the columns that a query holds are evidence for that query and for the later ones."""
    order = np.argsort(get_positions(queries), kind="stable")
    by_query = broadcast_to(log_evidence, (len(log_evidence), len(queries)))
    return np.cumsum(by_query[:, order], axis=1)[:, np.argsort(order)]


def sample_series_values(
    layout: ParameterLayout,
    positions: Array,
    name: str,
    is_expected: bool,
    fitted: Rows,
    queries: Rows,
    rng: np.random.Generator,
) -> RowValueDraws:
    """`sample_row_values` for a series. The path gives a value, unless the row's own columns inform its draws."""
    program = get_series(layout.likelihood).program
    value = program.selected or program.drawn_columns[name]
    rows = take_history(queries, get_positions(queries))
    are_fitted = are_within(queries, fitted)
    output, is_from_path, is_evidence = value, np.ones(len(rows), dtype=bool), np.zeros(len(rows), dtype=bool)
    states = find_unknown_draws(program, program.lagged.values(), ()) if are_fitted else set[Node]()
    if is_expected:
        output, is_from_path[:] = _derive_expectation(program, value, states)
    for missing, indices in group_by_missing_columns(program, rows).items():
        unknown = {*missing, name} if is_expected else missing  # a mean in closed form ignores the row's columns
        draws = find_unknown_draws(program, [value], unknown) - states
        is_replicate = not is_expected and name in program.drawn_columns and name not in missing
        if is_replicate or find_informing_columns(program, draws, unknown):
            is_from_path[indices] = False
        is_evidence[indices] = not are_fitted and not missing.issuperset(
            {*program.evidence_inputs, program.target_name}
        )
    given = sorted(states, key=lambda node: node.order) if not is_from_path.all() else []
    paths = sample_paths(layout, positions, fitted, queries, rng, [output, *given])
    values, component_ess = paths.values[output][0], np.full(len(rows), np.inf)
    if is_from_path.all() and not is_evidence.any():
        return RowValueDraws(values, None, component_ess)
    if layout.likelihood.processes and not are_fitted and not is_from_path.all():
        raise OptionError(f"`{name}` has hidden draws to integrate, which a forecast of a series with a GP cannot do.")
    rows = _hide_column(program, rows, name)
    known = {leaf: paths.values[leaf] for leaf in program.lag_leaves}
    path_layout = paths.layout
    if given:  # the later rows inform these too, so they are not drawn again
        likelihood, value, leaves = derive_given_states(layout.likelihood, value, tuple(given))
        known |= {leaf: paths.values[draw] for leaf, draw in zip(leaves, given, strict=True)}
        path_layout = replace(path_layout, likelihood=likelihood)
    direct = sample_row_values(path_layout, paths.positions, value, is_expected, rows, rng, known)
    log_evidence = None if direct.log_evidence is None else accumulate_evidence(direct.log_evidence, queries)
    return RowValueDraws(
        np.where(is_from_path, values, direct.values),
        log_evidence,
        np.where(is_from_path, np.inf, direct.component_ess),
    )


def _derive_expectation(program: Program, value: Node, states: set[Node]) -> tuple[Node, bool]:
    """E[value | latents, the path, `states`, the columns upstream], and whether it has a closed form."""
    upstream = [
        node for node in find_ancestors([value]) if node in program.drawn_columns.values() and node is not value
    ]
    given = {*find_ancestors([*upstream, *states])}
    mean = substitute_means(value, given, Builder(program.source, program.nodes[-1].order + 1))
    return mean, not find_hidden_draws(mean, given)


def _hide_column(program: Program, rows: Rows, name: str) -> Rows:
    if name in program.drawn_inputs:
        return replace(rows, inputs={**rows.inputs, name: np.full(rows.inputs[name].shape, np.nan)})
    return rows.without_target() if name == program.target_name else rows
