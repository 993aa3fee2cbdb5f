"""Evaluates an `ode` node. Rows with the same initial state and parameters share one solution."""

import copy
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ppl_pfn.language.functions import ELEMENTWISE
from ppl_pfn.language.graph import Node, find_ancestors
from ppl_pfn.language.ode import OdeSystem
from ppl_pfn.numerics.arrays import BATCH_RANK, COMPONENT, ROW, Array, get_chunk_slices
from ppl_pfn.numerics.linear_ode import is_exponential_faster, solve_linear_problems
from ppl_pfn.numerics.ode_solver import Solution, solve_initial_value_problems

if TYPE_CHECKING:
    from ppl_pfn.interpreter.evaluator import Evaluator

RELATIVE_STEP = 1e-7  # of a finite difference
_OPERATORS: dict[str, Callable[..., Array]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "negate": operator.neg,
}


class _CompiledGraph:
    """Nodes as a flat list of calls. A solver evaluates a derivative thousands of times, mostly on small arrays."""

    def __init__(self, evaluator: Evaluator, leaves: Sequence[Node], roots: Sequence[Node]) -> None:
        nodes = [node for node in find_ancestors(roots, leaves) if node not in leaves]
        constants = [node for node in nodes if not node.args]
        computed = [node for node in nodes if node.args]
        slots = {node: slot for slot, node in enumerate([*leaves, *constants, *computed])}
        self._constants = [evaluator.compute(node) for node in constants]
        self._roots = [slots[node] for node in roots]
        self._calls: list[tuple[Callable[..., Array], Callable[[list[Array]], Sequence[Array]]]] = []
        for node in computed:
            function: Callable[..., Array] = functools.partial(evaluator.compute, node)
            args = [slots[arg] for arg in node.args]
            if node.op == "index" and node.args[1].op == "constant":
                function, args = operator.itemgetter(int(node.args[1].attr)), args[:1]
            elif node.op in ELEMENTWISE:
                function = _OPERATORS.get(node.op) or functools.partial(ELEMENTWISE[node.op].compute, evaluator.library)
            get_args = operator.itemgetter(*args) if args[1:] else operator.itemgetter(slice(args[0], args[0] + 1))
            self._calls.append((function, get_args))

    def evaluate(self, leaves: list[Array]) -> list[Array]:
        values = leaves + self._constants
        for function, get_args in self._calls:
            values.append(function(*get_args(values)))
        return [values[slot] for slot in self._roots]


class GraphDynamics:
    """The `BatchDynamics` of a system. With a `direction` of -1, the solver's time is the negative of the program's."""

    def __init__(self, evaluator: Evaluator, system: OdeSystem, parameters: Sequence[Array], direction: float) -> None:
        """Each of `parameters` is (*shape, 1, 1, lane or 1)."""
        self.xp, self.is_forced = evaluator.library.xp, system.is_forced
        self.has_breakpoints = system.breakpoint_distance is not None
        self._parameters, self._direction = list(parameters), direction
        self._state_shape = tuple(map(int, system.state.shape))
        self._is_stacked = system.derivative.op == "stack" and system.derivative not in system.parameters
        items = system.derivative.args if self._is_stacked else [system.derivative]
        self._derivative = _CompiledGraph(evaluator, [system.time, system.state, *system.parameters], items)
        if system.breakpoint_distance:
            leaves = [system.time, system.direction, *system.parameters]
            self._distance = _CompiledGraph(evaluator, leaves, [system.breakpoint_distance])

    def take(self, lanes: Array) -> Self:
        subset = copy.copy(self)
        subset._parameters = [
            value.take(lanes, axis=ROW) if value.shape[ROW] > 1 else value for value in self._parameters
        ]
        return subset

    def compute_derivative(self, time: Array, state: Array) -> Array:
        batch = (1, state.shape[1] if state.ndim > 2 else 1, state.shape[-1])
        time = (time if self._direction > 0 else -time).reshape(batch)
        items = self._derivative.evaluate([time, state.reshape(self._state_shape + batch), *self._parameters])
        if self.xp is not np:
            shape = batch if self._is_stacked else self._state_shape + batch
            result = self.xp.stack([self.xp.broadcast_to(item, shape) for item in items])
        elif self._is_stacked:
            result = np.empty((len(items), *batch))
            for index, item in enumerate(items):
                result[index] = item
        else:
            result = items[0] if items[0].size == state.size else np.broadcast_to(items[0], self._state_shape + batch)
        return (result if self._direction > 0 else -result).reshape(state.shape)

    def find_breakpoint_distance(self, time: Array) -> Array:
        direction = np.array(self._direction, ndmin=BATCH_RANK)
        return self._distance.evaluate([direction * time, direction, *self._parameters])[0][0, 0]


def group_rows(values: Sequence[Array], row_count: int) -> tuple[Array, Array]:
    """The first row of each group in which all `values` (..., row or 1) are equal, and the group of each row."""
    columns = [np.asarray(value, dtype=float).reshape(-1, row_count).T for value in values if value.shape[ROW] > 1]
    if not columns:
        return np.zeros(1, dtype=int), np.zeros(row_count, dtype=int)
    table = np.ascontiguousarray(np.concatenate(columns, axis=1))
    keys = table.view(np.dtype((np.void, table.shape[1] * table.itemsize))).ravel()
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def solve_node(evaluator: Evaluator, node: Node, initial: Array, time: Array, *parameters: Array) -> Solution:
    """The node's value, and its step counts (*time's shape, component, particle, row)."""
    system: OdeSystem = node.attr
    *draw_shape, row_count = batch = np.broadcast_shapes(*(v.shape[-BATCH_RANK:] for v in (initial, time, *parameters)))
    time_shape, draw_count = time.shape[:-BATCH_RANK], math.prod(draw_shape)
    if not draw_count * row_count:
        return Solution(np.zeros((*map(int, node.shape), *batch)), np.zeros(time_shape + batch))
    first_rows, groups = group_rows([initial, *parameters], row_count)
    distinct_rows, row_indices = group_rows([groups, time], row_count)

    def select_rows(value: Array, rows: Array) -> Array:
        """(*shape, draw, row)"""
        value, shape = value.take(rows, axis=ROW) if value.shape[ROW] > 1 else value, value.shape[:-BATCH_RANK]
        return np.broadcast_to(value, (*shape, *draw_shape, len(rows))).reshape(*shape, draw_count, len(rows))

    initial, *by_draw = (select_rows(value, first_rows) for value in (initial, *parameters))
    times = select_rows(time, distinct_rows).reshape(-1, draw_count, len(distinct_rows)).astype(float)
    states, step_counts = np.empty((system.state_size, *times.shape)), np.empty(times.shape)
    outputs_per_lane = len(times) * len(distinct_rows) / len(first_rows)
    is_exponential = system.is_linear and is_exponential_faster(system.state_size, outputs_per_lane)
    solve = solve_linear_problems if is_exponential else solve_initial_value_problems
    for chunk in get_chunk_slices(draw_count, 4 * system.state_size * len(first_rows)):
        lane_parameters = [value[..., chunk, :].reshape(*value.shape[:-2], 1, 1, -1) for value in by_draw]
        lane_initial, lane_times = initial[..., chunk, :].reshape(system.state_size, -1).astype(float), times[:, chunk]
        lanes = np.arange(lane_times.shape[1])[:, None] * len(first_rows) + groups[distinct_rows]
        lanes, is_backward = np.broadcast_to(lanes, lane_times.shape), lane_times < 0
        for direction, is_selected in ((1.0, ~is_backward), (-1.0, is_backward)):
            if is_selected.any():
                dynamics = GraphDynamics(evaluator, system, lane_parameters, direction)
                part = solve(dynamics, lane_initial, lanes[is_selected], abs(lane_times[is_selected]))
                states[:, :, chunk][:, is_selected], step_counts[:, chunk][is_selected] = part.states, part.step_counts
    return Solution(
        states.swapaxes(0, 1).take(row_indices, axis=ROW).reshape(*map(int, node.shape), *batch),
        step_counts.take(row_indices, axis=ROW).reshape(time_shape + batch),
    )


def compute_ode_vjps(
    evaluator: Evaluator, node: Node, positions: Sequence[int], args: Sequence[Array], adjoint: Array
) -> dict[int, Array]:
    """The cotangent of each argument at `positions`. All the finite differences are lanes of one solution."""
    component_count = max(arg.shape[COMPONENT] for arg in args)
    items = [(position, item) for position in positions for item in np.ndindex(args[position].shape[:-BATCH_RANK])]
    variants, steps = [], {}
    for position, arg in enumerate(args):
        shape = (*arg.shape[:-BATCH_RANK], len(items) + 1, component_count, *arg.shape[-2:])
        variants.append(np.broadcast_to(np.expand_dims(arg, -BATCH_RANK - 1), shape).astype(float, order="C"))
        steps[position] = RELATIVE_STEP * np.where(arg == 0, 1.0, abs(arg))
    for variant, (position, item) in enumerate(items, 1):
        variants[position][*item, variant] += steps[position][item]
    merged = (value.reshape(*value.shape[:-4], -1, *value.shape[-2:]) for value in variants)
    states = solve_node(evaluator, node, *merged).states
    states = states.reshape(-1, len(items) + 1, component_count, *states.shape[-2:])
    terms = adjoint.reshape(len(states), 1, *adjoint.shape[-BATCH_RANK:]) * (states[:, 1:] - states[:, :1])
    changes = np.where(np.isfinite(terms), terms, 0.0).sum(axis=0)
    cotangents: dict[int, Any] = {p: np.empty((*args[p].shape[:-BATCH_RANK], *changes.shape[1:])) for p in positions}
    for change, (position, item) in zip(changes, items, strict=True):
        cotangents[position][item] = change / steps[position][item]
    return cotangents
