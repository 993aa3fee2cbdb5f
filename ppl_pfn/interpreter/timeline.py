"""The value of the leaf `history`: the earlier rows that some rows of a series depend on."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ppl_pfn.data.history import (
    encode_panels,
    find_earlier_positions,
    find_indices,
    find_predecessors,
    get_history,
    get_positions,
    group_by_depth,
    take_history,
)
from ppl_pfn.data.rows import Rows
from ppl_pfn.density.recursion import Recursion, Stage
from ppl_pfn.interpreter.autodiff import backpropagate
from ppl_pfn.interpreter.evaluator import Evaluator, Values
from ppl_pfn.interpreter.feedback import FeedbackSolver, scatter_rows, take_rows
from ppl_pfn.language.builder import get_fixed_size
from ppl_pfn.language.graph import Lag, Node
from ppl_pfn.numerics.arrays import BATCH_RANK, PARTICLE_AXIS, Array, broadcast_to, get_chunk_slices

LOOP_CHUNK_FACTOR = 32  # a loop over the rows needs larger chunks of particles to amortise the interpreter

type StageSolver = Callable[[Stage, Values], Values]  # gives the values of a stage with feedback


class Timeline:
    def __init__(
        self, recursion: Recursion, rows: Rows, get_leaf_values: Callable[[Iterable[Node], Rows], Values]
    ) -> None:
        self.recursion, history = recursion, get_history(rows)
        positions = find_earlier_positions(rows, recursion.lags)
        if len(categories := {lag.by for lag in recursion.lags}) == 1:  # contiguous panels keep the band narrow
            positions = positions[np.argsort(encode_panels(history, *categories)[positions], kind="stable")]
        self.earlier, self._get_leaf_values = take_history(rows, positions), get_leaf_values

        def find_sources(readers: Array) -> dict[Lag, Array]:
            predecessors = {lag: find_predecessors(history, lag)[readers] for lag in recursion.lags}
            return {
                lag: find_indices(earlier_rows, positions, len(history)) for lag, earlier_rows in predecessors.items()
            }

        # The index in `earlier` of the row that each row reads, or -1: for the earlier rows, and for `rows`.
        self.sources, self._row_sources = find_sources(positions), find_sources(get_positions(rows))
        self._last_solution: tuple[Sequence[Array], Values] = (), {}  # the reverse pass follows with the same arrays
        self._solvers = {
            stage: FeedbackSolver(stage, recursion.sources, self.sources, lambda: self._groups)
            for stage in recursion.stages
            if stage.feedback
        }

    def evaluate(self, node: Node, parameters: Sequence[Array]) -> Array:
        """(item, component, particle, row): the value of a `recurrence` node."""
        batch_shape = np.broadcast_shapes((1, 1, 1), *(value.shape[-BATCH_RANK:] for value in parameters))
        if batch_shape[0] > 1:  # the seed vectors of a Gaussian block, which are solved as further particles
            full = (np.broadcast_to(value, (*value.shape[:-BATCH_RANK], *batch_shape)) for value in parameters)
            stacked = self.evaluate(node, [value.reshape(*value.shape[:-BATCH_RANK], 1, -1, 1) for value in full])
            return stacked.reshape(len(stacked), *batch_shape[:2], -1)
        particle_count = batch_shape[PARTICLE_AXIS]
        size = len(self.earlier) // (LOOP_CHUNK_FACTOR if self.recursion.has_nonlinear_feedback else 2)
        parts = []
        for chunk in get_chunk_slices(particle_count, size):
            chunk_parameters = [
                value[..., chunk, :] if value.shape[PARTICLE_AXIS] > 1 else value for value in parameters
            ]
            values = self.run_stages(Evaluator(), chunk_parameters, self._solve)
            part = self.stack_outputs(node, values, np)
            parts.append(broadcast_to(part, (len(part), 1, len(range(particle_count)[chunk]), part.shape[-1])))
        if len(parts) > 1:
            return np.concatenate(parts, axis=PARTICLE_AXIS)
        self._last_solution = parameters, values
        return parts[0]

    def run_stages(self, evaluator: Evaluator, parameters: Sequence[Array], solve: StageSolver) -> Values:
        """The values at the earlier rows; with no `parameters`, only those that no latent changes."""
        if not parameters or not len(self.earlier):
            return self._fixed
        values = self._fixed | dict(zip(self.recursion.parameters, parameters, strict=True))
        return self._run(evaluator, [stage for stage in self.recursion.stages if not stage.is_static], values, solve)

    def stack_outputs(self, node: Node, values: Values, xp: Any) -> Array:
        """The lagged values at the rows, from `values` at the earlier rows."""
        items = []
        for leaf in node.attr.leaves:
            sources, size = self._row_sources[leaf.attr], get_fixed_size(leaf.shape)
            if len(self.earlier):
                value = take_rows(values[self.recursion.sources[leaf]], sources, xp)
                items += list(value.reshape(size, *value.shape[-BATCH_RANK:]))
            else:
                items += [np.zeros((1, 1, len(sources)))] * size
        return items[0][None] if len(items) == 1 else xp.stack(xp.broadcast_arrays(*items))

    def compute_cotangents(self, node: Node, parameters: Sequence[Array], adjoint: Array) -> dict[int, Array]:
        """The vector-Jacobian product of a `recurrence` node, by the position of each argument."""
        recursion, evaluator, adjoints, row_count = self.recursion, Evaluator(), Values(), len(self.earlier)
        solved_parameters, values = self._last_solution
        if list(map(id, solved_parameters)) != list(map(id, parameters)):
            values = self.run_stages(evaluator, parameters, self._solve)

        def add_to_source(leaf: Node, cotangent: Array, sources: Array) -> None:
            value = recursion.sources[leaf]
            adjoints[value] = adjoints.get(value, 0.0) + scatter_rows(cotangent, sources, row_count)

        starts = np.cumsum([get_fixed_size(leaf.shape) for leaf in node.attr.leaves])[:-1]
        for leaf, leaf_adjoint in zip(node.attr.leaves, np.split(adjoint, starts), strict=True):
            add_to_source(
                leaf, leaf_adjoint.reshape(*map(int, leaf.shape), *leaf_adjoint.shape[1:]), self._row_sources[leaf.attr]
            )
        totals = {key: np.zeros(value.shape) for key, value in zip(recursion.parameters, parameters, strict=True)}
        for stage in reversed(recursion.stages):
            if (
                stage.is_static
                or not row_count
                or not (seeds := {v: adjoints[v] for v in stage.values if v in adjoints})
            ):
                continue
            if stage.feedback:
                values = evaluator.run(stage.inner, values)
                seeds = self._solvers[stage].solve_adjoint(values, seeds)
            nodes = [node for node in (*stage.upstream, *stage.inner) if node.args and node not in totals]
            for leaf, cotangent in backpropagate(nodes, values, seeds, recursion.varying - {*stage.feedback}).items():
                if leaf in totals:
                    totals[leaf] += cotangent
                elif leaf in recursion.sources:
                    add_to_source(leaf, cotangent, self.sources[leaf.attr])
        return dict(enumerate(totals.values(), 1))

    @cached_property
    def _groups(self) -> list[Array]:
        return group_by_depth(self.sources.values(), len(self.earlier))

    @cached_property
    def _fixed(self) -> Values:
        if not len(self.earlier):
            return {}
        recursion, evaluator = self.recursion, Evaluator()
        stages = [stage for stage in recursion.stages if stage.is_static]
        values = self._run(evaluator, stages, self._get_leaf_values(recursion.nodes, self.earlier), self._solve)
        return evaluator.run([node for node in recursion.nodes if node not in recursion.varying], values)

    def _run(self, evaluator: Evaluator, stages: Sequence[Stage], values: Values, solve: StageSolver) -> Values:
        for stage in stages:
            values = evaluator.run(stage.upstream, values)
            if stage.feedback:
                values |= solve(stage, values)
            for leaf in stage.leaves:
                if leaf in self.recursion.inner_leaves:
                    source = values[self.recursion.sources[leaf]]
                    values[leaf] = take_rows(source, self.sources[leaf.attr], evaluator.library.xp)
        return values

    def _solve(self, stage: Stage, values: Values) -> Values:
        return self._solvers[stage].solve(values)
