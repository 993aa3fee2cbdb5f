"""The Cholesky factor of a diagonal matrix plus a sparse one, in an order that makes it banded."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse

from ppl_pfn.numerics.arrays import Array

MAX_BANDWIDTH = 400


@dataclass(frozen=True, eq=False)
class BandedCoupling:
    """A symmetric matrix with a zero diagonal, over the coordinates `indices`."""

    indices: Array  # in reverse Cuthill-McKee order
    matrix: Any  # a SciPy sparse array, in that order
    bands: Array  # (offset, index): its lower triangle, as LAPACK stores it

    @staticmethod
    def from_matrix(indices: Array, matrix: Any) -> BandedCoupling | None:
        """None if no order is found that gives it at most `MAX_BANDWIDTH` bands."""
        order = sparse.csgraph.reverse_cuthill_mckee(matrix, symmetric_mode=True)
        matrix = matrix[order][:, order]
        lower = sparse.tril(matrix).tocoo()
        if not 0 < (bandwidth := (lower.row - lower.col).max(initial=0)) <= MAX_BANDWIDTH:
            return None
        bands = np.zeros((bandwidth + 1, len(order)), order="F")
        bands[lower.row - lower.col, lower.col] = lower.data
        return BandedCoupling(indices[order], matrix, bands)

    def multiply(self, vectors: Array) -> Array:
        """(batch, dimension)"""
        result = np.zeros(vectors.shape)
        result[:, self.indices] = vectors[:, self.indices] @ self.matrix
        return result


class SparsePrecisionCholesky:
    """Has the methods of a `PrecisionCholesky` with a batch of 1, for diag(`diagonal`) + `coupling`."""

    def __init__(self, diagonal: Array, coupling: BandedCoupling) -> None:
        self._indices, self._roots, bands = coupling.indices, np.sqrt(diagonal), coupling.bands.copy(order="F")
        bands[0] = diagonal[self._indices]
        try:
            self._factor = linalg.cholesky_banded(bands, lower=True)
        except linalg.LinAlgError:  # the diagonal is an estimate; a dominant one is always enough
            min_diagonal = 1 + abs(coupling.matrix).sum(axis=0)
            bands[0] = np.maximum(bands[0], min_diagonal)
            self._factor = linalg.cholesky_banded(bands, lower=True)
        self._roots[self._indices] = self._factor[0]
        self.log_determinant = np.log(self._roots).sum(keepdims=True)

    def whiten_gradient(self, gradients: Array) -> Array:
        return self._solve(gradients, "N")

    def unwhiten(self, noise: Array) -> Array:
        return self._solve(noise, "T")

    def whiten(self, offsets: Array) -> Array:
        result, size = offsets * self._roots, len(self._indices)
        factor = sparse.dia_array((self._factor, -np.arange(len(self._factor))), shape=(size, size))
        result[0][:, self._indices] = offsets[0][:, self._indices] @ factor
        return result

    def _solve(self, vectors: Array, transpose: str) -> Array:
        result, coupled = vectors / self._roots, vectors[0][:, self._indices].T
        result[0][:, self._indices] = linalg.lapack.dtbtrs(self._factor, coupled, uplo="L", trans=transpose)[0].T
        return result
