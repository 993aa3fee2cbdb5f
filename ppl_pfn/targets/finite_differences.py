"""Derivatives for a target of few dimensions that has none of its own."""

import numpy as np

from ppl_pfn.numerics.arrays import Array
from ppl_pfn.numerics.arrowhead import BlockArrowheadMatrix
from ppl_pfn.targets.base import Target

DEFAULT_STEP, MAX_STEP = 0.1, 0.3
MAX_STEP_RATIO, MAX_REFINEMENTS = 8.0, 2  # a step this much wider than the posterior is taken again
MIN_CURVATURE = 0.7


class FiniteDifferenceTarget:
    """A `DifferentiableTarget`. Its steps are as wide as the posterior, since a marginal likelihood can be noisy."""

    def __init__(self, target: Target) -> None:
        self._target, self.dimension, self.symmetry = target, target.dimension, target.symmetry
        self._pairs, axes = np.triu_indices(self.dimension, 1), np.eye(self.dimension)
        self._stencil = np.concatenate([0 * axes[:1], axes, -axes, axes[self._pairs[0]] + axes[self._pairs[1]]])

    @property
    def cost(self) -> float:
        return self._target.cost

    def compute_log_likelihood(self, positions: Array) -> Array:
        return self._target.compute_log_likelihood(positions)

    def compute_value_grad_fisher(
        self, positions: Array, scales: Array | None = None
    ) -> tuple[Array, Array, BlockArrowheadMatrix]:
        """The observed information replaces the Fisher information."""
        steps = np.full(positions.shape, DEFAULT_STEP) if scales is None else _choose_steps(scales)
        values, gradient, precision = self._difference(positions, steps)
        for _ in range(MAX_REFINEMENTS):
            finer = _choose_steps(precision.diagonal(0, 1, 2) ** -0.5)
            if not (is_coarse := (steps > MAX_STEP_RATIO * finer).any(axis=1)).any():
                break
            steps[is_coarse] = np.maximum(finer, steps / 30)[is_coarse]
            _, gradient[is_coarse], precision[is_coarse] = self._difference(positions[is_coarse], steps[is_coarse])
        return values, gradient, BlockArrowheadMatrix.from_dense(precision - np.eye(self.dimension))

    def _difference(self, positions: Array, steps: Array) -> tuple[Array, Array, Array]:
        """The log likelihood, its gradient, and a positive definite precision of the posterior."""
        dimension, (i, j), identity = self.dimension, self._pairs, np.eye(self.dimension)
        points = positions[:, None] + self._stencil * steps[:, None]
        values = self.compute_log_likelihood(points.reshape(-1, dimension)).reshape(len(positions), -1)
        changes = np.nan_to_num(values[:, 1:] - values[:, :1]).clip(-1e100, 1e100)
        forward, backward, diagonal = np.split(changes, [dimension, 2 * dimension], axis=1)
        curvature = -(forward + backward)[:, None] * identity
        curvature[:, i, j] = curvature[:, j, i] = forward[:, i] + forward[:, j] - diagonal
        # Away from a mode the curvature is indefinite, and Newton's method would descend.
        eigenvalues, eigenvectors = np.linalg.eigh(curvature / (steps[:, None] * steps[..., None]) + identity)
        precision = (eigenvectors * np.maximum(np.abs(eigenvalues), MIN_CURVATURE)[:, None]) @ eigenvectors.mT
        return values[:, 0], (forward - backward) / (2 * steps), precision


def _choose_steps(scales: Array) -> Array:
    return np.clip(0.7 * scales, 1e-7, MAX_STEP)
