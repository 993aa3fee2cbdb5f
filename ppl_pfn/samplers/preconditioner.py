"""The inverse mass matrix of HMC: the mean Fisher information, corrected by draws and their gradients.

The correction minimises the Fisher divergence from a standard normal distribution, as nutpie's does. It is the
geometric mean of the draws' covariance and the inverse covariance of the gradients, which has no sampling error on a
Gaussian posterior.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ppl_pfn.numerics.arrays import Array
from ppl_pfn.numerics.arrowhead import BlockArrowheadMatrix, PrecisionCholesky
from ppl_pfn.numerics.linear_algebra import cholesky
from ppl_pfn.targets.posterior import Posterior

if TYPE_CHECKING:
    from ppl_pfn.numerics.sparse_precision import SparsePrecisionCholesky

type Precision = PrecisionCholesky | SparsePrecisionCholesky

MAX_SUBSPACE_DIMENSION = 256
REGULARIZATION = 0.05  # added to both covariances, which the Fisher information has brought near the identity
MIN_VARIANCE_RATIO = 2.5  # of a direction that is corrected
MAX_SCALE = 30.0  # of one correction


def factorize_precision(fisher: BlockArrowheadMatrix, posterior: Posterior) -> Precision:
    if not posterior.coupling:
        return PrecisionCholesky(fisher)
    from ppl_pfn.numerics.sparse_precision import SparsePrecisionCholesky

    return SparsePrecisionCholesky(1 + np.nan_to_num(fisher.get_diagonal()[0]), posterior.coupling)


@dataclass(frozen=True)
class Preconditioner:
    """A linear map from standardised vectors (particle, dimension) to offsets."""

    precision: Precision
    scales: Array  # (dimension,)
    directions: Array  # (dimension, direction), orthonormal
    direction_scales: Array  # (direction,)

    @staticmethod
    def from_precision(precision: Precision, dimension: int) -> Preconditioner:
        return Preconditioner(precision, np.ones(dimension), np.zeros((dimension, 0)), np.ones(0))

    @staticmethod
    def from_draws(precision: Precision, draws: Array, gradients: Array) -> Preconditioner:
        draws, gradients = draws - draws.mean(axis=0), gradients - gradients.mean(axis=0)
        draws, gradients = precision.whiten(draws[None])[0], precision.whiten_gradient(gradients[None])[0]
        scales = np.sqrt((draws.std(axis=0) + 1e-9) / (gradients.std(axis=0) + 1e-9)).clip(1 / MAX_SCALE, MAX_SCALE)
        draws, gradients, basis = draws / scales, gradients * scales, None
        if draws.shape[1] > MAX_SUBSPACE_DIMENSION:
            # A direction that needs no correction cancels in the sum of a draw and its gradient.
            residuals = draws + gradients
            leading = np.linalg.eigh(residuals @ residuals.T)[1][:, -len(draws) // 8 :]
            basis = np.linalg.qr(residuals.T @ leading)[0]
            draws, gradients = draws @ basis, gradients @ basis
        covariance, information = (
            array.T @ array / len(array) + REGULARIZATION * np.eye(array.shape[1]) for array in (draws, gradients)
        )
        factor = cholesky(information)  # a chain far out in a tail has gradients that swamp the regularisation
        eigenvalues, eigenvectors = np.linalg.eigh(factor.T @ covariance @ factor)
        root = np.linalg.solve(factor.T, eigenvectors * np.abs(eigenvalues) ** 0.25)
        variances, directions = np.linalg.eigh(root @ root.T)
        variances = variances.clip(MAX_SCALE**-2, MAX_SCALE**2)
        is_kept = np.abs(np.log(variances)) > np.log(MIN_VARIANCE_RATIO)
        directions = directions[:, is_kept] if basis is None else basis @ directions[:, is_kept]
        return Preconditioner(precision, scales, directions, np.sqrt(variances[is_kept]))

    @property
    def log_determinant(self) -> float:
        """Of `unwhiten`."""
        correction = np.log(self.scales).sum() + np.log(self.direction_scales).sum()
        return float(correction - self.precision.log_determinant[0])

    def unwhiten(self, vectors: Array) -> Array:
        return self.precision.unwhiten((self._scale_directions(vectors, self.direction_scales) * self.scales)[None])[0]

    def whiten(self, offsets: Array) -> Array:
        return self._scale_directions(self.precision.whiten(offsets[None])[0] / self.scales, 1 / self.direction_scales)

    def whiten_gradient(self, gradients: Array) -> Array:
        whitened = self.precision.whiten_gradient(gradients[None])[0] * self.scales
        return self._scale_directions(whitened, self.direction_scales)

    def _scale_directions(self, vectors: Array, factors: Array) -> Array:
        return vectors + (vectors @ self.directions * (factors - 1)) @ self.directions.T if len(factors) else vectors
