"""How a vector of standard normal numbers maps to the latents of a program on one data set."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from ppl_pfn.data.history import find_earlier_positions, find_predecessors, get_history, get_positions, take_history
from ppl_pfn.data.rows import Rows, concatenate_rows
from ppl_pfn.density.likelihood import Likelihood
from ppl_pfn.density.series import Gaps
from ppl_pfn.errors import DataError
from ppl_pfn.interpreter.evaluator import Evaluator, Values
from ppl_pfn.interpreter.timeline import Timeline
from ppl_pfn.language.graph import Node, find_ancestors
from ppl_pfn.language.zero_sum import DENSE_AXIS_PREFIX
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.utils.wording import format_list, quote


@dataclass(frozen=True, eq=False)
class ParameterLayout:
    likelihood: Likelihood
    levels: Mapping[str, Array]  # the labels of each category
    inducing_points: Mapping[str, Array]  # (inducing point, dimension), by the axis of each GP
    observed_level_counts: Mapping[str, int] | None = None  # set where `extend` has appended unseen levels
    unrestricted_levels: Mapping[str, Array] | None = None  # set where `levels` is a subset

    @staticmethod
    def from_rows(likelihood: Likelihood, rows: Rows, max_inducing_points: int) -> ParameterLayout:
        base = ParameterLayout.without_inducing_points(likelihood, rows)
        points = base.get_gp_inputs(rows)
        inducing_points = {
            gp.axis: _select_farthest_points(points[gp.axis], max_inducing_points, gp.has_input_lengthscales)
            for gp in likelihood.processes
        }
        return ParameterLayout(likelihood, base.levels, inducing_points)

    @staticmethod
    def without_inducing_points(likelihood: Likelihood, rows: Rows) -> ParameterLayout:
        program = likelihood.program
        levels = {name: sort_levels(program.get_levels(name, rows.inputs)) for name in program.categories}
        series = None if rows.history is None else likelihood.series
        if series and (coupled := series.coupled_categories & levels.keys()):
            earlier = take_history(rows, find_earlier_positions(rows, series.lags))  # these include gaps
            inputs = concatenate_rows(rows, earlier).inputs
            levels |= {name: sort_levels(program.get_levels(name, inputs)) for name in coupled}
        return ParameterLayout(likelihood, levels, {})

    @cached_property
    def axis_labels(self) -> dict[str, Array]:
        """Of each category, and of the axis over all of its levels that a `ZeroSumNormal` is drawn along."""
        dense = {DENSE_AXIS_PREFIX + name: items for name, items in (self.unrestricted_levels or self.levels).items()}
        return {**self.levels, **dense}

    def get_shape(self, node: Node) -> tuple[int, ...]:
        items = {**self.axis_labels, **self.inducing_points}
        return tuple(len(items.get(axis, ())) if isinstance(axis, str) else axis for axis in node.shape)

    @cached_property
    def indices(self) -> dict[Node, Array]:
        """Where each value of each latent stands in the vector, in the latent's own shape."""
        indices, start = {}, 0
        for node in self.likelihood.latents:
            size = math.prod(self.get_shape(node))
            indices[node] = np.arange(start, start + size).reshape(self.get_shape(node))
            start += size
        return indices

    @cached_property
    def dimension(self) -> int:
        return sum(indices.size for indices in self.indices.values())

    @cached_property
    def separable_categories(self) -> list[str]:
        """Those of which a row depends on its own level alone. In a series, effects can act through earlier rows."""
        series = self.likelihood.series
        return [name for name in self.levels if not (series and name in series.coupled_categories)]

    @cached_property
    def dense_dimension(self) -> int:
        """The coordinates that are not effects of the largest category, with one level's worth of those."""
        sparse_counts = [
            sum(
                indices.size - indices.size // len(labels)
                for node, indices in self.indices.items()
                if self.levels.keys() & node.shape == {name}
            )
            for name, labels in self.levels.items()
            if len(labels)
        ]
        return self.dimension - max(sparse_counts, default=0)

    def unpack(self, positions: Array) -> Values:
        """The noise of each latent, from vectors (particle, dimension)."""
        by_index = np.ascontiguousarray(positions.T)[:, None, :, None]
        return {  # each is a view, since a latent's indices are consecutive
            node: by_index[start : start + indices.size].reshape(*indices.shape, *by_index.shape[1:])
            for (node, indices), start in zip(self.indices.items(), self._starts, strict=False)
        }

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *itertools.accumulate(indices.size for indices in self.indices.values())]

    def compute_values(self, nodes: Sequence[Node], positions: Array) -> list[Array]:
        """Of `nodes` that depend on the latents alone."""
        values = Evaluator(self.unpack(positions)).run(find_ancestors(nodes), {})
        return [values[node] for node in nodes]

    def encode_levels(self, category: str, rows: Rows) -> Array:
        """The index of each row's label among the levels; any other label gets the last, which queries keep spare."""
        levels, labels = self.levels[category], self.likelihood.program.get_levels(category, rows.inputs)
        if not len(levels):
            return np.zeros(len(labels), dtype=int)
        order = self._level_orders[category]
        result = order[np.searchsorted(levels, labels, sorter=order) % len(levels)]
        return np.where(levels[result] == labels, result, len(levels) - 1)

    @cached_property
    def _level_orders(self) -> dict[str, Array]:
        return {name: np.argsort(labels) for name, labels in self.levels.items()}

    def get_leaf_values(self, nodes: Iterable[Node], rows: Rows) -> Values:
        """The values of those nodes that the rows give."""
        values = {}
        for node in nodes:
            match node.op:
                case "input":
                    values[node] = rows.inputs[node.attr][..., None, None, :]
                case "is_gap":
                    values[node] = np.isin(get_positions(rows), node.attr.positions)[None, None] * 1.0
                case "category" if isinstance(node.attr, Gaps):
                    values[node] = np.searchsorted(node.attr.positions[:-1], get_positions(rows))[None, None]
                case "has_previous":
                    predecessors = find_predecessors(get_history(rows), node.attr)[get_positions(rows)]
                    values[node] = (predecessors >= 0)[None, None] * 1.0
                case "state_history":
                    from ppl_pfn.interpreter.states.factory import create_filter

                    values[node] = cast(Array, create_filter(node.attr, rows, self.get_leaf_values))
                case "history":
                    values[node] = cast(Array, Timeline(node.attr, rows, self.get_leaf_values))
                case "category":
                    values[node] = self.encode_levels(node.attr, rows)[None, None]
                case "is_level":
                    values[node] = (rows.inputs[node.attr[0]] == node.attr[1])[None, None] * 1.0
                case "level_index":
                    values[node] = np.full((1, 1, 1), self._find_level(node))
                case "is_observed_level":
                    count = self._count_observed_levels(node)
                    values[node] = (np.arange(len(self.levels[node.attr])) < count)[:, None, None, None] * 1.0
                case "is_centered_level":
                    (size,) = self.get_shape(node)
                    count = (self.observed_level_counts or {}).get(node.attr, size)
                    values[node] = (np.arange(size) < count)[:, None, None, None] * 1.0
                case "dense_level_indices":
                    labels = self.axis_labels[DENSE_AXIS_PREFIX + node.attr]
                    values[node] = np.flatnonzero(np.isin(labels, self.levels[node.attr]))[:, None, None, None]
                case "observed":
                    values[node] = rows.target[None, None]
                case "anchors":
                    values[node] = self.inducing_points[node.attr]
        return values

    def _find_level(self, node: Node) -> int:
        category, label = node.attr
        if label not in (levels := self.levels[category].tolist()):
            remedy = f"The levels are {format_list(levels)}." if levels else ""
            problem = f"no observed row has the `{category}` {quote(label)}"
            raise DataError(self.likelihood.program.source.format_message(node.position, problem, remedy))
        return int(levels.index(label))

    def _count_observed_levels(self, node: Node) -> int:
        if not (count := (self.observed_level_counts or {}).get(node.attr, len(self.levels[node.attr]))):
            problem = f"this runs over the observed levels of `{node.attr}`, and there are none"
            raise DataError(self.likelihood.program.source.format_message(node.position, problem))
        return count

    def get_input_values(self, rows: Rows) -> Values:
        """The values of the program's numeric inputs, modelled or not, that the rows hold."""
        inputs = self.likelihood.program.inputs.items()
        given = {node: rows.inputs[name] for name, node in inputs if node.op != "category" and name in rows.inputs}
        return {node: values[..., None, None, :] for node, values in given.items()}

    def get_gp_inputs(self, rows: Rows) -> dict[str, Array]:
        """The distinct points (point, dimension) at which the rows call each GP."""
        result, given = {}, self.get_input_values(rows)
        for process in self.likelihood.processes:
            nodes = find_ancestors(process.points, given)
            values = Evaluator().run(nodes, self.get_leaf_values(nodes, rows) | given)
            size = math.prod(self.get_shape(process.points[0]))
            points = np.concatenate(
                [values[point].reshape(size, values[point].shape[-1]).T for point in process.points]
            )
            result[process.axis] = np.unique(points[np.isfinite(points).all(axis=1)], axis=0)
        return result

    def extend(self, levels: Mapping[str, Array], inducing_points: Mapping[str, Array]) -> ParameterLayout:
        """With more levels and inducing points after the present ones, whose latents keep their meaning."""
        if not levels and not inducing_points:
            return self
        return ParameterLayout(
            self.likelihood,
            {name: np.concatenate([items, levels.get(name, items[:0])]) for name, items in self.levels.items()},
            {
                axis: np.concatenate([items, inducing_points.get(axis, items[:0])])
                for axis, items in self.inducing_points.items()
            },
            self.observed_level_counts or {name: len(items) for name, items in self.levels.items()},
        )

    def embed(self, positions: Array, smaller: ParameterLayout, fresh: Array) -> Array:
        """Positions of the `smaller` layout, with `fresh` (particle, index) for the indices that it lacks."""
        if self.dimension == smaller.dimension:
            return positions
        old = [
            indices[tuple(map(slice, smaller.indices[node].shape))].ravel() for node, indices in self.indices.items()
        ]
        is_old = np.zeros(self.dimension, dtype=bool)
        is_old[np.concatenate([np.zeros(0, dtype=int), *old])] = True
        embedded = np.empty((len(positions), self.dimension))
        embedded[:, is_old], embedded[:, ~is_old] = positions, fresh
        return embedded


def sort_levels(labels: Array) -> Array:
    """The distinct labels, in alphabetical order; in numerical order if all are whole numbers."""
    levels = np.unique(labels)
    texts = levels.astype(np.str_, copy=False)  # long labels of many rows are stored as objects
    return levels[np.argsort(np.strings.str_len(texts), kind="stable")] if np.strings.isdigit(texts).all() else levels


def _select_farthest_points(points: Array, max_count: int, standardise: bool) -> Array:
    """At most `max_count` of the points, each the farthest from those before it."""
    if len(points) <= max_count:
        return points
    chosen, distances = [], np.full(len(points), np.inf)
    units = points.std(axis=0) + 1e-300 if standardise else 1.0
    for _ in range(max_count):
        chosen.append(points[np.argmax(distances)])
        distances = np.minimum(distances, (((points - chosen[-1]) / units) ** 2).sum(axis=1))
    return np.array(chosen)
