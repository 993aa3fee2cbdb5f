"""The one evaluator of the graph, vectorised over components, particles and rows."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ppl_pfn.density.simulated import estimate_knots, tabulate_knots
from ppl_pfn.interpreter.far_tails import repair_far_tails
from ppl_pfn.interpreter.ode import solve_node
from ppl_pfn.interpreter.quantile_table import get_quantile_table
from ppl_pfn.language.distributions.location_scale import Normal
from ppl_pfn.language.functions import ELEMENTWISE, NUMPY, VECTOR, Library, compute_correlation, logsumexp
from ppl_pfn.language.graph import Node
from ppl_pfn.numerics.arrays import BATCH_RANK, COMPONENT, Array
from ppl_pfn.numerics.linear_algebra import cholesky, solve_lower
from ppl_pfn.utils.deadline import raise_if_cancelled

Values = dict[Node, Array]

GP_JITTER = 1e-8


class Evaluator:
    """Computes nodes from their arguments; an op with no table row has a method of its name.

    A random node is a function of its standard normal noise. The reference overrides the methods for distributions.
    """

    library: Library = NUMPY

    def __init__(self, noise: Mapping[Node, Array] | None = None) -> None:
        self.noise = noise or {}

    def run(self, nodes: Iterable[Node], known: Mapping[Node, Array]) -> Values:
        """The known values, and those of the other ordered nodes. An invalid operation gives NaN."""
        raise_if_cancelled()
        values = dict(known)
        with np.errstate(all="ignore"):
            for node in nodes:
                if node not in values:
                    values[node] = self.compute(node, *[values[arg] for arg in node.args])
        return values

    def compute(self, node: Node, *args: Array) -> Array:
        if function := ELEMENTWISE.get(node.op) or VECTOR.get(node.op):
            return function.compute(self.library, *args)
        return getattr(self, node.op)(node, *args)

    def constant(self, node: Node) -> Array:
        return np.array(node.attr, ndmin=BATCH_RANK)

    def latent(self, node: Node, *parameters: Array) -> Array:
        table, noise = get_quantile_table(node), self.noise[node]
        values = table.transform(noise) if table else node.attr.transform_standard_normal(noise, *parameters)
        return values if type(node.attr) is Normal else repair_far_tails(node, values, noise, parameters)

    def draw(self, node: Node, *parameters: Array) -> Array:
        return node.attr.transform_standard_normal(self.noise[node], *parameters)

    def log_prob(self, node: Node, value: Array, *parameters: Array) -> Array:
        return node.attr.log_prob(value, *parameters)

    def cdf(self, node: Node, value: Array, *parameters: Array) -> Array:
        return node.attr.cdf(value, *parameters)

    def log_cdf(self, node: Node, value: Array, *parameters: Array) -> Array:
        return node.attr.log_cdf(value, *parameters)

    def log_sf(self, node: Node, value: Array, *parameters: Array) -> Array:
        return node.attr.log_sf(value, *parameters)

    def tail_index(self, node: Node, *parameters: Array) -> Array:
        return np.array(node.attr.tail_index(*parameters), ndmin=BATCH_RANK)

    def snap(self, node: Node, value: Array, mark: Array) -> Array:
        return self.library.xp.where(abs(value - mark) < 1e-12 * abs(mark), mark, value)

    def stack(self, node: Node, *items: Array) -> Array:
        return self.library.xp.stack(self.library.xp.broadcast_arrays(*items))

    def index(self, node: Node, array: Array, index: Array) -> Array:
        xp = self.library.xp
        if node.args[1].op == "constant":
            return array[int(node.args[1].attr)]
        if node.args[1].op == "category" and array.shape[-1] == 1:
            axes = (*range(1, array.ndim - 1), 0)
            if len(array) > 2 * index.size:  # `take` copies all of a transposed array, with the levels that no row has
                return xp.take(array[..., 0], index[0, 0], axis=0).transpose(axes).copy()
            return xp.take(array[..., 0].transpose(axes), index[0, 0], axis=-1)
        valid = (index >= 0) & (index < len(array)) & (index == xp.floor(index))
        positions = xp.where(valid, index, 0).astype(int)[(None,) * (array.ndim - BATCH_RANK)]
        return xp.where(valid, xp.take_along_axis(array, positions, axis=0)[0], np.nan)

    def indices(self, node: Node) -> Array:
        return np.array(node.attr)[:, None, None, None]

    def take(self, node: Node, array: Array, indices: Array) -> Array:
        return array[indices.ravel()]

    def level_max(self, node: Node, items: Array) -> Array:
        return items.max(axis=0)

    def level_argmax(self, node: Node, items: Array) -> Array:
        return np.where(np.isnan(items).any(axis=0), np.nan, items.argmax(axis=0))

    def matmul(self, node: Node, left: Array, right: Array) -> Array:
        if len(node.args[0].shape) == 1:
            return contract(self.library.xp, left[None], right)[0]
        return contract(self.library.xp, left, right)

    def ode(self, node: Node, *args: Array) -> Array:
        return solve_node(self, node, *args).states

    def recurrence(self, node: Node, timeline: Any, *parameters: Array) -> Array:
        return timeline.evaluate(node, parameters)

    def filter_states(self, node: Node, states: Any, *parameters: Array) -> Array:
        return states.evaluate(node, parameters)

    def filter_rows(self, node: Node, states: Any, *parameters: Array) -> Array:
        return self.filter_states(node, states, *parameters)

    def quantile(self, node: Node, is_gap: Array, noise: Array, *parameters: Array) -> Array:
        """0 in the other rows, since a quantile function can cost far more than the rest of a row."""
        batch_shape = np.broadcast_shapes(*(value.shape[-BATCH_RANK:] for value in (noise, *parameters)))
        values, gaps = np.zeros((*noise.shape[:-BATCH_RANK], *batch_shape)), np.flatnonzero(is_gap)
        if len(gaps):
            gap_arguments = [value[..., gaps] if value.shape[-1] > 1 else value for value in (noise, *parameters)]
            values[..., gaps] = node.attr.transform_standard_normal(*gap_arguments)
        return values

    def mix(self, node: Node, log_terms: Array) -> Array:
        xp = self.library.xp
        if xp is np and log_terms.shape[:-2] == (2,):  # the commonest mixture, in half the time
            first, second = log_terms[:1], log_terms[1:]
            largest = np.fmax(np.fmax(first, second), -np.inf)
            return largest + np.log(1 + np.exp(np.fmax(-np.abs(first - second), -700)))
        return logsumexp(xp.where(xp.isnan(log_terms), -np.inf, log_terms), COMPONENT, xp)

    def knots(self, node: Node, values: Array, log_weights: Array) -> Array:
        if node.attr:
            return tabulate_knots(values)
        return estimate_knots(values, log_weights, node.support.low, node.support.high)

    def kernel(self, node: Node, settings: Array, a: Array, b: Array) -> Array:
        offsets = a - b
        return compute_correlation(
            self.library.xp, node.attr, settings, offsets if offsets.ndim > BATCH_RANK else offsets[None]
        )

    def gp_basis(self, node: Node, settings: Array, inducing_points: Array, point: Array) -> Array:
        """(inducing point, 1, particle, row), from inducing points (inducing point, dimension)."""
        xp = self.library.xp
        distinct, particle_indices = self.distinct(settings.reshape(len(settings), -1).T)

        def correlate_with(others: Array) -> Array:
            offsets = inducing_points.T[:, None, :, None] - others[:, None, None, :]
            return compute_correlation(xp, node.attr, distinct.T[:, :, None, None], offsets)

        gram = correlate_with(inducing_points.T) + GP_JITTER * np.eye(len(inducing_points))
        basis = self.whiten(gram, correlate_with(point.reshape(inducing_points.shape[1], -1)))
        return xp.moveaxis(basis[particle_indices], 1, 0)[:, None]

    def distinct(self, values: Array) -> tuple[Array, Any]:
        """Values to compute with, and the index that maps the results back; many particles share a kernel."""
        distinct, index = np.unique(values, axis=0, return_inverse=True)
        return (distinct, index) if len(distinct) < len(values) else (values, slice(None))

    def whiten(self, covariances: Array, columns: Array) -> Array:
        return solve_lower(cholesky(covariances), columns)


def contract(xp: Any, left: Array, right: Array) -> Array:
    """Sums over the second axis of `left` (i, k, *batch) and the first of `right` (k, [j], *batch).

    The usual products, of latents with inputs, become one call of a matrix multiplication.
    """
    if right.ndim > left.ndim - 1:
        return xp.stack([contract(xp, left, column) for column in xp.moveaxis(right, 1, 0)], axis=1)
    if left.shape[-1] == 1 and right.shape[1] == 1:
        weights, features = (
            xp.moveaxis(left[..., 0], 1, -1),
            right[:, 0],
        )  # (i, component, particle, k), (k, particle, row)
        if features.shape[1] == 1:
            return weights @ features[:, 0]
        return xp.moveaxis(xp.moveaxis(weights, 2, 0) @ xp.moveaxis(features, 1, 0)[:, None], 0, 2)
    if right.shape[-1] == 1 and left.shape[2] == 1:
        return xp.stack([contract(xp, right[None], row)[0] for row in left])
    return xp.einsum("ik...,k...->i...", left, right)
