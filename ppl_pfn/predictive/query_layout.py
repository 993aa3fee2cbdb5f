"""The whitened coordinates that a query depends on: the fitted ones, and those that no observed row informs."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.interpreter.evaluator import Values
from ppl_pfn.interpreter.parameter_layout import ParameterLayout
from ppl_pfn.language.graph import Node
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.numerics.qmc import sample_antithetic_normal

UNSEEN_LEVEL = ""  # represents every label that the data lack; no real label is blank


@dataclass(frozen=True, eq=False)
class QueryLayout:
    """The coordinates of `layout`, followed by one for the residual of each call of a GP."""

    layout: ParameterLayout

    @staticmethod
    def from_fitted(fitted: ParameterLayout) -> QueryLayout:
        return QueryLayout(fitted.extend({name: np.array([UNSEEN_LEVEL]) for name in fitted.levels}, {}))

    @cached_property
    def _residuals(self) -> list[Node]:
        return [node for process in self.layout.likelihood.processes for node in process.fresh]

    @property
    def dimension(self) -> int:
        return self.layout.dimension + len(self._residuals)

    def embed(self, positions: Array, fitted: ParameterLayout, rng: np.random.Generator) -> Array:
        """(particle, coordinate), with prior draws for the coordinates that `fitted` lacks."""
        fresh = sample_antithetic_normal(rng, len(positions), self.dimension - fitted.dimension)
        unseen_count = self.layout.dimension - fitted.dimension
        embedded = self.layout.embed(positions, fitted, fresh[:, :unseen_count])
        return np.hstack([embedded, fresh[:, unseen_count:]]) if self._residuals else embedded

    def find_fitted_indices(self, fitted: ParameterLayout) -> Array:
        """(coordinate,): the index of each in `fitted`, or -1."""
        unseen = np.full((1, self.layout.dimension - fitted.dimension), -1)
        indices = self.layout.embed(np.arange(fitted.dimension)[None], fitted, unseen)[0]
        return np.append(indices, np.full(len(self._residuals), -1)).astype(int)

    def unpack(self, coordinates: Array) -> Values:
        split = self.layout.dimension
        residuals = dict(zip(self._residuals, coordinates.T[split:, None, :, None], strict=True))
        return self.layout.unpack(coordinates[:, :split]) | residuals

    def restrict(self, rows: Rows) -> tuple[QueryLayout, Array]:
        """The layout of only the levels of `rows`, and the index here of each of its coordinates."""
        layout, indices = restrict_levels(self.layout, rows)
        return QueryLayout(layout), np.append(indices, np.arange(self.layout.dimension, self.dimension))


def restrict_levels(layout: ParameterLayout, rows: Rows) -> tuple[ParameterLayout, Array]:
    """The layout of only the levels of `rows`, and the index in `layout` of each of its parameters."""
    codes = {name: np.unique(layout.encode_levels(name, rows)) for name in layout.separable_categories}
    levels = {name: labels[codes.get(name, slice(None))] for name, labels in layout.levels.items()}
    indices = [np.zeros(0, dtype=int)]
    for node, node_indices in layout.indices.items():
        for axis, name in enumerate(node.shape):
            if isinstance(name, str) and name in codes:
                node_indices = np.take(node_indices, codes[name], axis=axis)
        indices.append(node_indices.ravel())
    restricted = replace(layout, levels=levels, unrestricted_levels=layout.unrestricted_levels or layout.levels)
    return restricted, np.concatenate(indices)


def find_level_indices(layout: ParameterLayout, category: str) -> Array:
    """(level, parameter): the indices of the latents that have `category` as their only category axis."""
    level_count = len(layout.levels[category])
    columns = [
        np.moveaxis(indices, node.shape.index(category), 0).reshape(level_count, -1)
        for node, indices in layout.indices.items()
        if level_count and [axis for axis in node.shape if axis in layout.levels] == [category]
    ]
    return np.hstack([np.zeros((level_count, 0), dtype=int), *columns])
