"""Runs a series forwards, row by row, from the values of its past."""

from collections.abc import Collection, Mapping

import numpy as np

from ppl_pfn.data.history import (
    find_earlier_positions,
    find_indices,
    find_predecessors,
    get_history,
    get_positions,
    group_by_depth,
    take_history,
)
from ppl_pfn.data.missing import find_missing_inputs
from ppl_pfn.data.rows import Rows
from ppl_pfn.interpreter.evaluator import Evaluator, Values
from ppl_pfn.interpreter.parameter_layout import ParameterLayout
from ppl_pfn.interpreter.random_evaluator import RandomEvaluator
from ppl_pfn.language.graph import Node, find_ancestors, find_descendants
from ppl_pfn.language.program import Program
from ppl_pfn.numerics.arrays import Array, get_chunk_slices

CHUNK_FACTOR = 64  # the loop over the rows needs large chunks of particles to amortise the interpreter


class PathSimulator:
    """For a program whose `lagged` leaves are in place. A column that the history holds is kept, not drawn."""

    def __init__(self, program: Program, fitted: Rows, queries: Rows) -> None:
        """The history of `queries` extends that of `fitted`, whose rows the particles are conditional on."""
        self._program, history = program, get_history(queries)
        lags = {leaf.attr for leaf in program.lag_leaves}
        is_complete = ~(find_missing_inputs(program, fitted).any(axis=0) | np.isnan(fitted.target))
        earlier, positions = find_earlier_positions(fitted, lags), get_positions(fitted)
        known_rows = np.union1d(earlier, positions[is_complete])  # the rows whose lagged names the posterior holds
        self.future_positions = np.setdiff1d(find_earlier_positions(queries, lags), known_rows)
        active = np.union1d(self.future_positions, get_positions(queries))
        predecessors = {lag: find_predecessors(history, lag)[active] for lag in lags}
        reached = np.concatenate([active, *predecessors.values()])
        self.rows = take_history(queries, active)  # those that are simulated
        self.past_rows = take_history(queries, np.intersect1d(reached, np.union1d(earlier, positions)))

        # A buffer has a slot for each simulated row, and then for each other row of the past.
        slots = np.concatenate([active, np.setdiff1d(get_positions(self.past_rows), active)])
        self._slot_count = len(slots)
        self._sources = {
            lag: find_indices(earlier_rows, slots, len(history)) for lag, earlier_rows in predecessors.items()
        }
        self._past_slots = find_indices(get_positions(self.past_rows), slots, len(history))
        self.query_slots = find_indices(get_positions(queries), slots, len(history))
        pending = [
            np.where(np.isin(predecessors[lag], known_rows), -1, source_slots)
            for lag, source_slots in self._sources.items()
        ]
        self._groups = group_by_depth(pending, len(active))

    def run(
        self,
        layout: ParameterLayout,
        positions: Array,
        outputs: Collection[Node],
        rng: np.random.Generator,
        past: Mapping[Node, Array],
        residuals: Mapping[Node, Array],
    ) -> Values:
        """(*shape, 1, particle, query) for each of `outputs`.

        `past` is at `past_rows`, and NaN where a value is to be drawn. `residuals`, of the GPs, are at `rows`.
        """
        program, rows = self._program, self.rows
        columns = {**rows.inputs, program.target_name: rows.target}
        given = {node: columns[name][..., None, None, :] for name, node in program.drawn_columns.items()}
        known = {node: value for node, value in given.items() if not np.isnan(value).any()}
        nodes = find_ancestors([*outputs, *program.lagged.values()], {*known, *residuals})
        sources = [node for node in nodes if node.op == "lagged" or (node.op == "draw" and node not in known)]
        dynamic = find_descendants([node for node in nodes if node not in known], sources)
        static = [node for node in nodes if node not in dynamic]
        known |= layout.get_leaf_values(static, rows)
        results = {node: np.empty((*layout.get_shape(node), 1, len(positions), len(rows))) for node in outputs}
        size = len(rows) * (1 + sum(map(len, layout.inducing_points.values())))
        for chunk in get_chunk_slices(len(positions), size // CHUNK_FACTOR):
            chunk_known = known | {node: value[..., chunk, :] for node, value in residuals.items()}
            values = Evaluator(layout.unpack(positions[chunk])).run(static, chunk_known)
            buffers = self._fill_buffers(len(positions[chunk]), given, past, chunk)
            chunk_results = {node: result[..., chunk, :] for node, result in results.items()}
            self._run_rows([node for node in nodes if node in dynamic], values, buffers, chunk_results, rng)
        return {node: result[..., self.query_slots] for node, result in results.items()}

    def _fill_buffers(self, particle_count: int, given: Values, past: Mapping[Node, Array], chunk: slice) -> Values:
        """(slot, *shape, 1, particle) for each lagged name and each node with known values; NaN elsewhere."""
        nodes = {*self._program.lagged.values(), *past, *(node for node in given if not np.isnan(given[node]).all())}
        buffers = {
            node: np.full((self._slot_count, *map(int, node.shape), 1, particle_count), np.nan) for node in nodes
        }
        for node, buffer in buffers.items():
            if node in given:
                buffer[: len(self.rows)] = np.moveaxis(given[node], -1, 0)
            if node in past:
                buffer[self._past_slots] = np.moveaxis(past[node][..., chunk, :], -1, 0)
        return buffers

    def _run_rows(
        self, nodes: list[Node], static: Values, buffers: Values, results: Values, rng: np.random.Generator
    ) -> None:
        lagged, particle_count = self._program.lagged, next(iter(buffers.values())).shape[-1]
        frontier = static.keys() & {*(arg for node in nodes for arg in node.args), *results, *lagged.values()}
        with np.errstate(all="ignore"):
            for group in self._groups:
                evaluator = RandomEvaluator({}, (particle_count, len(group)), rng)
                values = {n: static[n][..., group] if static[n].shape[-1] > 1 else static[n] for n in frontier}
                for node in nodes:
                    if node.op == "lagged":
                        value = _move_rows_last(buffers[lagged[node.attr.name]][self._sources[node.attr][group]])
                        value = np.where(self._sources[node.attr][group] < 0, 0.0, value)
                    else:
                        value = evaluator.compute(node, *[values[arg] for arg in node.args])
                    if node in buffers:
                        stored = _move_rows_last(buffers[node][group])
                        value = np.where(np.isnan(stored), value, stored)
                    values[node] = value
                for node in lagged.values():
                    buffers[node][group] = values[node].transpose(-1, *range(values[node].ndim - 1))
                for node, result in results.items():
                    result[..., group] = values[node]


def _move_rows_last(value: Array) -> Array:
    """`np.moveaxis(value, 0, -1)`, without its overhead."""
    return value.transpose(*range(1, value.ndim), 0)
