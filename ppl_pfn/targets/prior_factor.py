"""The `factor` of `latent_prior`, in whitened coordinates. Samplers treat it as part of the likelihood."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ppl_pfn.interpreter.autodiff import compute_noise_gradient
from ppl_pfn.interpreter.evaluator import Evaluator
from ppl_pfn.interpreter.parameter_layout import ParameterLayout
from ppl_pfn.language.graph import Node, find_ancestors, find_descendants
from ppl_pfn.numerics.arrays import LOG_ZERO_THRESHOLD, Array, get_chunk_slices, zero_non_finite
from ppl_pfn.numerics.arrowhead import BlockArrowheadMatrix

if TYPE_CHECKING:
    from ppl_pfn.numerics.sparse_precision import BandedCoupling

HESSIAN_STEP = 1e-4
MIN_COUPLING_FRACTION = 0.01  # of the diagonal entry


@dataclass(frozen=True)
class QuadraticFactor:
    """`constant + gradient . x - x . precision . x / 2`, where `x` holds the items `indices` of a vector."""

    indices: Array
    constant: Array  # (batch or 1,)
    gradient: Array  # (batch or 1, index)
    precision: Array  # (batch or 1, index, index)

    def compute_value(self, vectors: Array) -> Array:
        items = vectors[:, self.indices]
        return self.constant + np.vecdot(items, self.gradient - 0.5 * np.matvec(self.precision, items))

    def compute_gradient(self, vectors: Array) -> Array:
        gradient = np.zeros(vectors.shape)
        gradient[:, self.indices] = self.gradient - np.matvec(self.precision, vectors[:, self.indices])
        return gradient


class PriorFactor:
    """It reads no latent with a category axis, so its coordinates lie in the dense border of a precision matrix."""

    def __init__(self, root: Node, layout: ParameterLayout) -> None:
        self.root, self._layout, nodes = root, layout, find_ancestors([root])
        dependent = find_descendants(nodes, layout.indices)
        self.varying = [node for node in nodes if node in dependent]
        self.latents = [node for node in self.varying if node in layout.indices]
        self._indices = np.concatenate(
            [np.zeros(0, dtype=int), *(layout.indices[node].ravel() for node in self.latents)]
        )
        self.fixed = Evaluator().run([node for node in nodes if node not in dependent], {})
        self.cost = sum(math.prod(layout.get_shape(node)) for node in self.varying)
        self._max_size = max((math.prod(layout.get_shape(node)) for node in self.varying), default=1)

    def compute_value(self, positions: Array) -> Array:
        """An invalid position gets a finite value, like an impossible row."""
        return self._evaluate(positions, needs_gradient=False)[0]

    def compute_value_and_grad(self, positions: Array) -> tuple[Array, Array]:
        return self._evaluate(positions, needs_gradient=True)

    def expand(self, positions: Array, indices: Array, step: float) -> QuadraticFactor:
        """Around each position, in the coordinates `indices`. It is exact for a quadratic factor at any `step`."""
        offsets = np.zeros((len(indices) + 1, positions.shape[1]))
        offsets[np.arange(1, len(offsets)), indices] = step
        constants, gradients = np.empty(len(positions)), np.empty((len(positions), len(offsets), len(indices)))
        for chunk in get_chunk_slices(len(positions), offsets.size):
            values, gradient = self.compute_value_and_grad(
                (positions[chunk, None] + offsets).reshape(-1, offsets.shape[1])
            )
            constants[chunk] = values[:: len(offsets)]
            gradients[chunk] = gradient[:, indices].reshape(gradients[chunk].shape)
        precision = (gradients[:, :1] - gradients[:, 1:]) / step
        return QuadraticFactor(indices, constants, gradients[:, 0], (precision + precision.mT) / 2)

    def add_curvature(self, fisher: BlockArrowheadMatrix, positions: Array) -> BlockArrowheadMatrix:
        """Adds the positive semidefinite part of minus the Hessian."""
        indices = np.intersect1d(self._indices, fisher.sparsity.border_indices)
        eigenvalues, vectors = np.linalg.eigh(zero_non_finite(self.expand(positions, indices, HESSIAN_STEP).precision))
        return fisher.add_dense(indices, (vectors * np.maximum(eigenvalues, 0)[:, None]) @ vectors.mT)

    @cached_property
    def coupling(self) -> BandedCoupling | None:
        """The large entries of minus the Hessian off its diagonal, if they are constant and sparse, as for an ICAR."""
        from scipy import sparse  # slow to import, and needed only for large posteriors

        from ppl_pfn.numerics.sparse_precision import MAX_BANDWIDTH, BandedCoupling

        line = np.arange(3)[:, None] * np.random.default_rng(0).standard_normal(self._layout.dimension)
        origin, near, far = self.compute_value_and_grad(line)[1]
        if not len(self._indices) or not np.allclose(far - near, near - origin, 1e-4, 1e-6 * np.abs(near).max()):
            return None
        parts = []
        for chunk in np.array_split(np.arange(len(self._indices)), len(self._indices) // 64 + 1):
            steps = np.zeros((len(chunk), self._layout.dimension))
            steps[np.arange(len(chunk)), self._indices[chunk]] = 1
            rows = (origin - self.compute_value_and_grad(steps)[1])[:, self._indices]
            is_kept = np.abs(rows) > MIN_COUPLING_FRACTION * np.abs(rows[np.arange(len(chunk)), chunk, None])
            is_kept[np.arange(len(chunk)), chunk] = False
            is_kept &= is_kept.sum(axis=1, keepdims=True) < MAX_BANDWIDTH // 4  # a dense row would fill every band
            parts.append(sparse.csr_array(rows * is_kept))
        matrix = sparse.vstack(parts, format="csr")
        return BandedCoupling.from_matrix(self._indices, matrix.multiply(matrix.T != 0).tocsr())

    def _evaluate(self, positions: Array, needs_gradient: bool) -> tuple[Array, Array]:
        totals, gradient = np.empty(len(positions)), np.zeros(positions.shape if needs_gradient else 0)
        for chunk in get_chunk_slices(len(positions), self._max_size // 4):
            evaluator = Evaluator(self._layout.unpack(positions[chunk]))
            values = evaluator.run(self.varying, self.fixed)
            totals[chunk] = values[self.root].ravel()
            partials = compute_noise_gradient(evaluator, self.varying, values, self.root) if needs_gradient else {}
            for node, partial in partials.items():
                gradient[chunk, self._layout.indices[node].ravel()] = partial.reshape(-1, partial.shape[-2]).T
        return np.where(np.isfinite(totals), totals, 10 * LOG_ZERO_THRESHOLD), zero_non_finite(gradient)
