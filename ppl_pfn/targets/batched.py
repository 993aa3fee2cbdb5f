"""One program on several data sets, evaluated together: each position carries the index of its data set.

A position's result is that of its own `Posterior`, to the last bit.
"""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property

import numpy as np

from ppl_pfn.density.likelihood import Likelihood
from ppl_pfn.interpreter.evaluator import Evaluator, Values
from ppl_pfn.language.functions import ELEMENTWISE, VECTOR
from ppl_pfn.language.graph import Node
from ppl_pfn.numerics.arrays import CHUNK_SIZE, PARTICLE_AXIS, ROW, Array
from ppl_pfn.numerics.arrowhead import BlockArrowheadMatrix
from ppl_pfn.targets.base import DifferentiableTarget
from ppl_pfn.targets.posterior import MAX_DIFFERENCED_FISHER, Posterior

MAX_BATCHED_COST = 8000.0  # of a particle; above it the arrays take the time, and not the interpreter
MAX_BATCHED_DIMENSION = 12
# The other ops share work between particles, or assume that the data are the same for all of them.
_BATCHED_OPS = {*ELEMENTWISE, *VECTOR, "latent", "log_prob", "log_cdf", "log_sf", "snap", "stack", "index", "take"}
_BATCHED_OPS |= {"matmul", "mix"}


def is_batchable(likelihood: Likelihood) -> bool:
    """Whether its latents have the same layout on every data set, and its rows are independent given them."""
    has_own_layout = likelihood.program.categories or likelihood.processes or likelihood.program.is_series
    return not (has_own_layout or likelihood.quadrature_latents or likelihood.has_ode or likelihood.program.factor)


def get_shape_signature(posterior: Posterior) -> Hashable | None:
    """Posteriors with equal signatures can form a `TargetBatch`. None if this one cannot join any."""
    is_small = posterior.cost <= MAX_BATCHED_COST and posterior.dimension <= MAX_BATCHED_DIMENSION
    if not is_small or len(posterior.rows) < 2 or posterior.structure.discontinuous_latents:
        return None
    if not is_batchable(posterior.likelihood) or any(node.op not in _BATCHED_OPS for node in posterior.varying):
        return None
    return id(posterior.likelihood), len(posterior.rows), posterior.resolution, posterior.symmetry


class TargetBatch:
    """One target of any kind, or several posteriors with the same shape signature."""

    def __init__(self, targets: Sequence[DifferentiableTarget]) -> None:
        self.targets = targets

    def select(self, dataset_indices: Array) -> DifferentiableTarget:
        """A target for one position from each of the sorted `dataset_indices`, or for equally many from each."""
        if dataset_indices[0] == dataset_indices[-1]:
            return self.targets[dataset_indices[0]]
        return _BatchedPosterior(self._stacked, dataset_indices)

    @cached_property
    def _stacked(self) -> _StackedPosterior:
        return _StackedPosterior([target for target in self.targets if isinstance(target, Posterior)])


class _BatchedPosterior:
    """A `DifferentiableTarget`."""

    def __init__(self, stacked: _StackedPosterior, dataset_indices: Array) -> None:
        self._stacked, self._dataset_indices = stacked, dataset_indices
        self.dimension, self.symmetry, self.cost = stacked.dimension, stacked.symmetry, stacked.cost

    def compute_log_likelihood(self, positions: Array) -> Array:
        chunks = self._split(len(positions), 1, CHUNK_SIZE)
        return np.concatenate([target.compute_log_likelihood(positions[chunk]) for target, chunk in chunks])

    def compute_value_grad_fisher(
        self, positions: Array, scales: Array | None = None
    ) -> tuple[Array, Array, BlockArrowheadMatrix]:
        chunks = self._split(len(positions), len(self._stacked.sparsity.seed_vectors) + 1, 4 * CHUNK_SIZE)
        parts = [target.compute_value_grad_fisher(positions[chunk]) for target, chunk in chunks]
        values, gradients, matrices = zip(*parts, strict=True)
        gradient, fisher = np.concatenate(gradients), BlockArrowheadMatrix.concatenate(matrices)
        is_sharp = ~(fisher.max_entries < MAX_DIFFERENCED_FISHER)
        dataset_indices = self._dataset_indices.repeat(len(positions) // len(self._dataset_indices))
        for index in set(dataset_indices[is_sharp].tolist()):
            chosen = is_sharp & (dataset_indices == index)
            gradient[chosen] = self._stacked.posteriors[index].compute_value_and_grad(positions[chosen])[1]
        return np.concatenate(values), gradient, fisher

    def _split(self, count: int, points_per_position: int, max_size: int) -> Iterator[tuple[Posterior, slice]]:
        """Chunks of whole data sets, each with its target. That is valid until the next is requested."""
        stacked, indices = self._stacked, self._dataset_indices.repeat(count // len(self._dataset_indices))
        limit = max_size // (points_per_position * stacked.quadrature_rule.count * len(stacked.rows))
        start, ends = 0, np.append(np.flatnonzero(np.diff(indices)) + 1, count)
        while start < count:
            end = int(max(ends[ends > start][0], ends[ends <= start + limit].max(initial=0)))
            if indices[start] == indices[end - 1]:
                yield stacked.posteriors[indices[start]], slice(start, end)
            else:
                stacked.select_data(indices[start:end].repeat(points_per_position))
                yield stacked, slice(start, end)
            start = end


class _StackedPosterior(Posterior):
    """The values of the data vary along the particle axis. It evaluates one chunk, for the particles selected."""

    def __init__(self, posteriors: Sequence[Posterior]) -> None:
        first, self.posteriors = posteriors[0], posteriors
        vars(self).update(vars(first), _particle_size=0)
        self._data = {
            node: np.concatenate([posterior.fixed[node] for posterior in posteriors], axis=PARTICLE_AXIS)
            for node, value in first.fixed.items()
            if value.shape[ROW] > 1
        }
        self._dataset_indices = np.zeros(0, dtype=int)

    def select_data(self, dataset_indices: Array) -> None:
        self._dataset_indices = dataset_indices
        selected = {node: self._data[node].take(dataset_indices, PARTICLE_AXIS) for node in self._used_data_nodes}
        self.fixed = self.fixed | selected

    def compute_value_and_grad(self, positions: Array) -> tuple[Array, Array]:
        """Placeholders for the sharp positions, which `_BatchedPosterior` takes from their own posteriors."""
        return np.zeros(len(positions)), np.zeros(positions.shape)

    @cached_property
    def _used_data_nodes(self) -> set[Node]:
        terms, weight = self.likelihood.terms, self.likelihood.program.weight
        used = {arg for node in (*self.varying, *self._gate_nodes) for arg in node.args}
        return self._data.keys() & {*used, weight, *(node for term in terms for node in (term.gate, *term.parameters))}

    def _create_evaluator(self, positions: Array) -> tuple[Evaluator, Values]:
        evaluator, known = super()._create_evaluator(positions)
        return _StackedEvaluator(evaluator, self._dataset_indices, self._used_data_nodes), known


class _StackedEvaluator(Evaluator):
    def __init__(self, evaluator: Evaluator, dataset_indices: Array, data_nodes: set[Node]) -> None:
        super().__init__(evaluator.noise)
        self._dataset_indices, self._data_nodes = dataset_indices, data_nodes

    def matmul(self, node: Node, left: Array, right: Array) -> Array:
        """One call for each data set, since BLAS rounds by the shapes of its arguments."""
        bounds = [0, *(np.flatnonzero(np.diff(self._dataset_indices)) + 1).tolist(), len(self._dataset_indices)]
        products = []
        for start, end in itertools.pairwise(bounds):
            left_part, right_part = (
                value
                if value.shape[PARTICLE_AXIS] == 1
                else np.ascontiguousarray(value[..., start : start + 1 if arg in self._data_nodes else end, :])
                for arg, value in zip(node.args, (left, right), strict=True)
            )
            products.append(super().matmul(node, left_part, right_part))
        return np.concatenate(products, axis=PARTICLE_AXIS)
