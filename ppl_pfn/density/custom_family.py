"""The distribution of a target that a `factor` reads: its base distribution times exp(factor), normalised numerically.

Fitting needs only the product, which `density.factors` writes into the graph. This class serves predictions.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ppl_pfn.density.density_tables import ContinuousTable, DiscreteTable, UnnormalizedDensity, find_peak
from ppl_pfn.language.distributions.family import Family, FisherTerms, Parameter
from ppl_pfn.language.functions import ELEMENTWISE, NUMPY, VECTOR
from ppl_pfn.language.graph import Node
from ppl_pfn.language.support import Support
from ppl_pfn.numerics.arrays import BATCH_RANK, Array

CHUNK_LENGTH = 512  # distributions in one table
MAX_CACHED_DISTRIBUTIONS, CACHE_LENGTH = 50_000, 2

type Table = ContinuousTable | DiscreteTable


class CustomFamily(Family):
    """Its parameters are those of the base distribution, and then the `operands` of the factor."""

    has_expensive_cdf = True

    def __init__(self, variable: Node, steps: Sequence[Node], operands: Sequence[Node]) -> None:
        """`steps` compute the factor from the draw `variable` and the `operands`. The last is the factor."""
        self.variable, self.steps, self.operands = variable, steps, operands
        self.base: Family = variable.attr
        self.values = variable.support
        self.parameters = (*self.base.parameters, *(Parameter("operand", rank=len(node.shape)) for node in operands))
        self._cache = deque[tuple[tuple[Array, ...], list[Table]]](maxlen=CACHE_LENGTH)

    def support(self, parameters: tuple[Support, ...], size: int) -> Support:
        return self.values

    def log_prob(self, value: Array, *parameters: Array) -> Array:
        return self._apply(lambda table, points: table.compute_log_prob(points), value, parameters)

    def cdf(self, value: Array, *parameters: Array) -> Array:
        return self._apply(lambda table, points: table.compute_tail(points, is_upper=False), value, parameters)

    def sf(self, value: Array, *parameters: Array) -> Array:
        return self._apply(lambda table, points: table.compute_tail(points, is_upper=True), value, parameters)

    def transform_standard_normal(self, noise: Array, *parameters: Array) -> Array:
        return self._apply(lambda table, scores: table.compute_quantile(scores), noise, parameters)

    def compute_fisher_terms(self, *parameters: Array) -> FisherTerms:
        """Only the location and its precision, which order the particles."""
        parts = [
            DiscreteTable(density).compute_moments() if self.values.integer else _compute_peak_moments(density)
            for density in self._split(parameters)
        ]
        location, scale = np.concatenate(parts, axis=1).reshape(2, *_get_batch_shape(parameters))
        return [(location, scale**-2.0)]

    def _split(self, parameters: tuple[Array, ...]) -> Iterator[UnnormalizedDensity]:
        """In chunks, with the batch flattened into the last axis."""
        shape, count = _get_batch_shape(parameters), len(self.base.parameters)
        flat = [
            np.broadcast_to(array, (*array.shape[:-BATCH_RANK], *shape)).reshape(*array.shape[:-BATCH_RANK], 1, 1, -1)
            if array.shape[-BATCH_RANK:] != (1, 1, 1)
            else array
            for array in parameters
        ]
        for start in range(0, size := int(np.prod(shape)), CHUNK_LENGTH):
            chunk = [array[..., start : start + CHUNK_LENGTH] if array.shape[-1] > 1 else array for array in flat]
            length = min(CHUNK_LENGTH, size - start)
            yield UnnormalizedDensity(self.base, chunk[:count], self._bind_factor(chunk[count:]), length)

    def _bind_factor(self, operands: list[Array]) -> Callable[[Array], Array]:
        def compute_factor(points: Array) -> Array:
            values = {self.variable: points, **dict(zip(self.operands, operands, strict=True))}
            for node in self.steps:
                values[node] = _compute_step(node, *(values[arg] for arg in node.args))
            return values[self.steps[-1]]

        return compute_factor

    def _get_tables(self, parameters: tuple[Array, ...]) -> Iterator[Table]:
        """A search for quantiles calls `cdf` many times with the same arrays."""
        for known, tables in list(self._cache):
            if all(a is b for a, b in zip(known, parameters, strict=True)):
                return iter(tables)
        create = DiscreteTable if self.values.integer else ContinuousTable
        fresh: Iterator[Table] = (create(density) for density in self._split(parameters))
        if np.prod(_get_batch_shape(parameters)) > MAX_CACHED_DISTRIBUTIONS:
            return fresh
        self._cache.append((parameters, tables := list(fresh)))
        return iter(tables)

    def _apply(self, compute: Callable[[Table, Array], Array], value: Array, parameters: tuple[Array, ...]) -> Array:
        """`compute` takes values (point, distribution)."""
        shape = np.broadcast_shapes(np.shape(value), batch_shape := _get_batch_shape(parameters))
        order = np.argsort(np.array((1,) * (len(shape) - BATCH_RANK) + batch_shape) > 1, kind="stable")
        moved = np.broadcast_to(value, shape).transpose(order)
        flat = moved.reshape(-1, int(np.prod(batch_shape)))
        with np.errstate(all="ignore"):
            results = [
                compute(table, flat[:, index * CHUNK_LENGTH : (index + 1) * CHUNK_LENGTH])
                for index, table in enumerate(self._get_tables(parameters))
            ]
        return np.hstack(results).reshape(moved.shape).transpose(np.argsort(order))


def _get_batch_shape(parameters: tuple[Array, ...]) -> tuple[int, ...]:
    return np.broadcast_shapes((1, 1, 1), *(array.shape[-BATCH_RANK:] for array in parameters))


def _compute_peak_moments(density: UnnormalizedDensity) -> Array:
    center, width = find_peak(density)
    low, high = density.transform(np.stack([center - width, center + width]))
    return np.stack([(low + high) / 2, (high - low) / 2])


def _compute_step(node: Node, *args: Array) -> Array:
    if function := ELEMENTWISE.get(node.op) or VECTOR.get(node.op):
        return function.compute(NUMPY, *args)
    if node.op == "stack":
        return np.stack(np.broadcast_arrays(*args))
    left, right = args
    if node.op == "index":
        return sum((np.where(right == index, item, 0.0) for index, item in enumerate(left)), np.zeros(()))
    rows, columns = "i" * (len(node.args[0].shape) - 1), "j" * (len(node.args[1].shape) - 1)
    return np.einsum(f"{rows}k...,k{columns}...->{rows}{columns}...", left, right)
