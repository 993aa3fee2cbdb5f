"""An `ode` node in JAX: the same steps and error control, in compiled loops, with forward sensitivities."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl_pfn.interpreter.evaluator import Evaluator
from ppl_pfn.interpreter.ode import GraphDynamics, group_rows
from ppl_pfn.language.graph import Node, find_ancestors
from ppl_pfn.numerics import ode_steps
from ppl_pfn.numerics.arrays import BATCH_RANK, ROW, Array
from ppl_pfn.numerics.ode_steps import END_FACTOR, EXPLICIT, IMPLICIT, Cursor
from ppl_pfn.samplers.nuts.calculus import Tensor, is_fixed
from ppl_pfn.targets.posterior import Posterior

TRIAL_INTERVAL = 32  # steps between the trials of the other method


def solve_node(evaluator: Evaluator, posterior: Posterior, node: Node, *args: Tensor) -> Tensor:
    """The value of `node`. Its arguments are tracers, so rows are grouped by their values at random positions."""
    positions = np.random.default_rng(0).standard_normal((8, posterior.dimension))
    values = posterior.evaluate(positions)[1]
    initial, time, *parameters = args
    component_count, _, row_count = batch = np.broadcast_shapes(*(arg.shape[-BATCH_RANK:] for arg in args))
    keys = [_get_row_key(values, arg) for arg in node.args]
    first_rows, groups = group_rows(
        [*keys[0], *(key for argument_keys in keys[2:] for key in argument_keys)], row_count
    )
    table, slots = _tabulate_rows(groups, keys[1])

    def select_lanes(value: Tensor) -> Tensor:
        shape = value.shape[:-BATCH_RANK]
        return jnp.broadcast_to(jnp.asarray(value, float), (*shape, *batch))[..., first_rows].reshape(*shape, 1, 1, -1)

    times = jnp.broadcast_to(jnp.asarray(time, float), (*time.shape[:-BATCH_RANK], *batch))
    times = times.reshape(-1, component_count, row_count)[..., table]  # (time item, component, slot, group)
    times = times.swapaxes(1, 2).reshape(-1, component_count * len(first_rows))  # (output, lane)
    leaves = [select_lanes(value) for value in (initial, *parameters)]
    is_varying = [not is_fixed(value) for value in (initial, *parameters)]
    states = _solve_with_sensitivities(evaluator, node, leaves, is_varying, times, 1.0)
    if (time < 0).any() if is_fixed(time) else node.args[1].support.low < 0:
        backward = _solve_with_sensitivities(evaluator, node, leaves, is_varying, -times, -1.0)
        states = jnp.where(times[:, None] < 0, backward, states)
    states = states.reshape(-1, len(table), node.attr.state_size, component_count, len(first_rows))
    return jnp.moveaxis(states[:, slots, :, :, groups], 0, ROW).reshape(*map(int, node.shape), *batch)


def _get_row_key(values: dict[Node, Array], node: Node) -> list[Array]:
    """Rows in which these are equal have the same value of `node`, at any position."""
    nodes = find_ancestors([node])
    leaves = [values[item] for item in nodes if not item.args and item in values]
    return [value for value in [values[node], *leaves] if value.ndim >= BATCH_RANK]


def _tabulate_rows(groups: Array, time_keys: list[Array]) -> tuple[Array, Array]:
    """A row (slot, group) for each distinct time of each group, padded with repeats; and the slot of each row."""
    distinct_rows, row_indices = group_rows([groups, *time_keys], len(groups))
    members = [distinct_rows[groups[distinct_rows] == group] for group in range(groups.max() + 1)]
    slots = np.zeros(len(groups), dtype=int)
    for rows in members:
        slots[rows] = np.arange(len(rows))
    table = np.array([np.resize(rows, slots.max() + 1) for rows in members]).T
    return table, slots[distinct_rows][row_indices]


def _solve_with_sensitivities(
    evaluator: Evaluator, node: Node, leaves: list[Tensor], is_varying: list[bool], times: Tensor, direction: float
) -> Tensor:
    """(output, item, lane). Reverse mode cannot pass a `while` loop, so the Jacobian of each lane is explicit."""
    items = [
        (i, item) for i, leaf in enumerate(leaves) if is_varying[i] for item in np.ndindex(leaf.shape[:-BATCH_RANK])
    ]
    leaves_fixed, times_fixed = jax.lax.stop_gradient((leaves, times))

    def solve(offsets: Tensor) -> tuple[Tensor, Tensor]:
        moved = list(leaves_fixed)
        for index, (position, item) in enumerate(items):
            moved[position] = moved[position].at[item].add(offsets[index])
        dynamics = GraphDynamics(evaluator, node.attr, moved[1:], direction)
        states = _integrate(dynamics, moved[0].reshape(node.attr.state_size, -1), jnp.maximum(times_fixed, 0))
        return states, states

    if items:
        jacobian, states = jax.jacfwd(solve, has_aux=True)(jnp.zeros(len(items)))
    else:
        states, _ = solve(jnp.zeros(0))
    dynamics = GraphDynamics(evaluator, node.attr, leaves_fixed[1:], direction)
    rates = dynamics.compute_derivative(times_fixed, states.swapaxes(0, 1)).swapaxes(0, 1)
    # Each change is 0, and gives the sum its derivative.
    terms = [(rates, (times - times_fixed)[:, None])]
    terms += [(jacobian[..., k], (leaves[i] - leaves_fixed[i])[item][0, 0]) for k, (i, item) in enumerate(items)]
    return sum((jnp.where(jnp.isfinite(slope), slope, 0.0) * change for slope, change in terms), states)


def _integrate(dynamics: GraphDynamics, initial: Tensor, times: Tensor) -> Tensor:
    """Steps end at each of `times` (output, lane), in increasing order."""
    order, horizon = jnp.argsort(times, axis=0), times.max(axis=0)
    max_count = ode_steps.MAX_STEP_COUNT + len(times)

    def is_short(end: Tensor, cursor: Cursor) -> Tensor:
        return cursor.time < end * END_FACTOR

    def is_running(end: Tensor, cursor: Cursor) -> Tensor:
        return is_short(end, cursor) & ~ode_steps.is_singular(cursor, horizon)

    def take_step(end: Tensor, carry: tuple[Cursor, Tensor, Tensor]) -> tuple[Cursor, Tensor, Tensor]:
        cursor, is_stiff, count = carry
        is_trial = count % TRIAL_INTERVAL == TRIAL_INTERVAL - 1
        uses_implicit = is_stiff != is_trial
        max_step: Tensor = jnp.where(is_running(end, cursor), end - cursor.time, 0.0)
        factor: Tensor = jnp.where(
            is_trial, jnp.where(uses_implicit, IMPLICIT.trial_factor, EXPLICIT.trial_factor), 1.0
        )
        start, result = cursor._replace(step_size=factor * cursor.step_size), cursor
        for method, is_used in ((EXPLICIT, ~uses_implicit), (IMPLICIT, uses_implicit)):
            attempt = functools.partial(ode_steps.attempt_step, method, dynamics, start, horizon, max_step)
            moved = jax.lax.cond((is_used & (max_step > 0)).any(), attempt, lambda: cursor)
            is_kept = is_used & (~is_trial | (moved.time - cursor.time > 0.99 * start.step_size))
            result = jax.tree.map(functools.partial(jnp.where, is_kept), moved, result)
            is_stiff = jnp.where(is_kept, uses_implicit, is_stiff)
        return result._replace(step_size=jax.lax.stop_gradient(result.step_size)), is_stiff, count + 1

    def advance(carry: Any, end: Tensor) -> tuple[Any, Tensor]:
        carry = jax.lax.while_loop(
            lambda carry: is_running(end, carry[0]).any() & (carry[2] < max_count),
            functools.partial(take_step, end),
            carry,
        )
        state = ode_steps.reflect_rounding_errors(jnp, carry[0].state, carry[0].peak)
        return carry, jnp.where(is_short(end, carry[0]), np.nan, state)

    start = ode_steps.create_cursor(dynamics, initial, horizon), jnp.zeros(horizon.shape, bool), 0
    _, states = jax.lax.scan(advance, start, jnp.take_along_axis(times, order, axis=0))
    return jnp.take_along_axis(states, jnp.argsort(order, axis=0)[:, None], axis=0)
