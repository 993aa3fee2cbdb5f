"""Solves a stage whose values depend on their own past, with no loop over the rows where that is possible.

An affine stage is one banded triangular system. Any other is solved by Newton's method on all rows at once, or by a
loop over the rows where the particles are many enough to amortise it, or Newton's method does not converge.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ppl_pfn.density.recursion import Stage
from ppl_pfn.interpreter.autodiff import backpropagate
from ppl_pfn.interpreter.evaluator import Evaluator, Values
from ppl_pfn.language.builder import get_fixed_size
from ppl_pfn.language.graph import Lag, Node
from ppl_pfn.numerics.arrays import PARTICLE_AXIS, Array, broadcast_to
from ppl_pfn.numerics.recurrence import Coupling, solve_linear_recurrence

MIN_LOOP_WIDTH = 96  # values in one step, from which the loop is faster than Newton's method
MAX_NEWTON_ITERATIONS = 16
NEWTON_TOLERANCE = 1e-14  # of the residual, relative to the largest value; finite differences divide it by 1e-6


def take_rows(value: Array, sources: Array, xp: Any = np) -> Array:
    """Where a source is -1, the result is that of the first row, which `has_previous` then discards."""
    return xp.take(value, np.clip(sources, 0, value.shape[-1] - 1), axis=-1)


def scatter_rows(cotangent: Array, sources: Array, row_count: int) -> Array:
    """The transpose of `take_rows`."""
    totals = np.zeros((*cotangent.shape[:-1], row_count + 1))
    if np.bincount(sources + 1)[1:].max(initial=0) > 1:
        np.add.at(totals, (..., sources), cotangent)
    else:
        totals[..., sources] = cotangent
    return totals[..., :-1]


class FeedbackSolver:
    """The state (item, particle, row) holds the items of the stage's values in order."""

    def __init__(
        self,
        stage: Stage,
        leaf_values: Mapping[Node, Node],
        sources: Mapping[Lag, Array],
        get_groups: Callable[[], list[Array]],
    ) -> None:
        self._stage, self._get_groups = stage, get_groups
        stops = np.cumsum([get_fixed_size(value.shape) for value in stage.values]).tolist()
        self._items = {
            v: slice(stop - get_fixed_size(v.shape), stop) for v, stop in zip(stage.values, stops, strict=True)
        }
        self._reads = {leaf: (self._items[leaf_values[leaf]], sources[leaf.attr]) for leaf in stage.feedback}
        self._shapes = {node: tuple(map(int, node.shape)) for node in (*stage.values, *stage.feedback)}
        self._item_count, self._row_count = stops[-1], len(sources[stage.feedback[0].attr])

    def solve(self, values: Values) -> Values:
        """The stage's values, from those of its frontier."""
        known = {node: values[node] for node in self._stage.frontier}
        particle_count = max(value.shape[PARTICLE_AXIS] for value in known.values())
        state = np.zeros((self._item_count, particle_count, self._row_count))
        with np.errstate(all="ignore"):
            if self._stage.is_affine:
                values = self._evaluate(known, state, is_zero=True)
                state = solve_linear_recurrence(self._linearize(values), self._pack(values, state), self._get_groups)
            elif particle_count * self._row_count >= MIN_LOOP_WIDTH * len(self._get_groups()):
                state = self._solve_by_loop(known, particle_count)
            else:
                state = self._solve_by_newton(known, state)
        return self._unpack(state)

    def solve_adjoint(self, values: Values, seeds: Values) -> Values:
        """The total adjoints of the stage's values, from `seeds`, which leave out the paths through later rows."""
        state = np.zeros((self._item_count, *next(iter(seeds.values())).shape[-2:]))
        offsets = self._pack(dict.fromkeys(self._stage.values, np.zeros((1, 1, 1))) | seeds, state)
        return self._unpack(solve_linear_recurrence(self._linearize(values), offsets, self._get_groups, transpose=True))

    def _solve_by_newton(self, known: Values, state: Array) -> Array:
        for _ in range(2):  # fixed point steps move the start into the domain of functions such as `log`
            state = np.nan_to_num(self._pack(self._evaluate(known, state), state), nan=1.0, posinf=1.0, neginf=1.0)
        for _ in range(MAX_NEWTON_ITERATIONS):
            values = self._evaluate(known, state)
            updated = self._pack(values, state)
            errors = np.abs(updated - state).max(axis=-1)
            is_converged = (errors <= NEWTON_TOLERANCE * np.abs(state).max(axis=-1)).all(axis=0)
            if (is_converged | ~np.isfinite(errors).all(axis=0)).all():
                break
            steps = solve_linear_recurrence(self._linearize(values), updated - state, self._get_groups)
            state = updated + (steps - (updated - state)) * ~is_converged[:, None]  # exact where the Jacobian is 0
        if len(failed := np.flatnonzero(~is_converged)):
            failed_known = {node: v[..., failed, :] if v.shape[PARTICLE_AXIS] > 1 else v for node, v in known.items()}
            updated[:, failed] = self._solve_by_loop(failed_known, len(failed))
        return updated

    def _solve_by_loop(self, known: Values, particle_count: int) -> Array:
        evaluator, values = Evaluator(), dict(known)
        by_row = {node: np.moveaxis(value, -1, 0).copy() for node, value in known.items() if value.shape[-1] > 1}
        state = np.zeros((self._row_count, self._item_count, particle_count))
        for rows in self._get_groups():
            if is_single := len(rows) == 1:  # an integer index makes views, at a fraction of the overhead
                rows = rows[0]
            for node, value in by_row.items():
                values[node] = value[rows][..., None] if is_single else np.moveaxis(value[rows], 0, -1)
            for leaf, (items, sources) in self._reads.items():
                past = state[sources[rows], items]
                past = past if is_single else past.transpose(1, 2, 0)
                values[leaf] = past.reshape(*self._shapes[leaf], 1, particle_count, -1)
            for node in self._stage.inner:
                values[node] = evaluator.compute(node, *[values[arg] for arg in node.args])
            for node, items in self._items.items():
                value = values[node].reshape(items.stop - items.start, particle_count, -1)
                state[rows, items] = value[..., 0] if is_single else value.transpose(2, 0, 1)
        return state.transpose(1, 2, 0)

    def _evaluate(self, known: Values, state: Array, is_zero: bool = False) -> Values:
        leaves = {
            leaf: (state[items] if is_zero else take_rows(state[items], sources)).reshape(
                *self._shapes[leaf], 1, *state.shape[1:]
            )
            for leaf, (items, sources) in self._reads.items()
        }
        return Evaluator().run(self._stage.inner, known | leaves)

    def _linearize(self, values: Values) -> list[Coupling]:
        """One reverse pass for each item gives its derivatives by every lagged item, in all rows."""
        stage, couplings = self._stage, []
        active = {*stage.inner, *stage.feedback}
        for node, items in self._items.items():
            for item in range(items.start, items.stop):
                unit = (np.arange(items.start, items.stop) == item).reshape(*self._shapes[node], 1, 1, 1) * 1.0
                seeds = {node: broadcast_to(unit, values[node].shape)}
                for leaf, partials in backpropagate(stage.inner, values, seeds, active, stage.is_affine).items():
                    source_items, sources = self._reads[leaf]
                    for index, coefficients in enumerate(
                        partials.reshape(-1, *partials.shape[-2:]), source_items.start
                    ):
                        couplings.append(Coupling(item, index, sources, coefficients))
        return couplings

    def _pack(self, values: Values, like: Array) -> Array:
        state = np.empty(like.shape)
        for node, items in self._items.items():
            state[items] = values[node].reshape(-1, *values[node].shape[-2:])
        return state

    def _unpack(self, state: Array) -> Values:
        return {
            node: state[items].reshape(*self._shapes[node], 1, *state.shape[1:]) for node, items in self._items.items()
        }
