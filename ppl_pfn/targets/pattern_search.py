"""Substitutes for the derivatives of a posterior in its discontinuous coordinates, such as change points."""

import numpy as np

from ppl_pfn.numerics.arrays import Array
from ppl_pfn.numerics.arrowhead import BlockArrowheadMatrix
from ppl_pfn.targets.posterior import Posterior

DISTANCES = np.geomspace(3e-4, 1, 7)
OFFSETS = np.concatenate([[0], DISTANCES, -DISTANCES])
MAX_LOG_DENSITY_DROP = 1.5  # within the width of a mode


class PatternSearchTarget:
    """A `DifferentiableTarget` of few dimensions, from a posterior with discontinuous latents.

    In those coordinates, the Newton step goes to the best of `OFFSETS`, and the precision is that of the mode's width.
    """

    def __init__(self, posterior: Posterior) -> None:
        self._posterior, self.dimension, self.symmetry = posterior, posterior.dimension, posterior.symmetry
        self.cost, self.compute_log_likelihood = posterior.cost, posterior.compute_log_likelihood
        latents = posterior.structure.discontinuous_latents
        self._indices = np.concatenate([posterior.layout.indices[node].ravel() for node in latents])

    def compute_value_grad_fisher(
        self, positions: Array, scales: Array | None = None
    ) -> tuple[Array, Array, BlockArrowheadMatrix]:
        log_likelihood, gradient, fisher = self._posterior.compute_value_grad_fisher(positions)
        indices, smooth = self._indices, self._posterior.sparsity.border_indices
        trials = positions[:, None, None] + np.eye(self.dimension)[indices, None] * OFFSETS[:, None]
        values = self.compute_log_likelihood(trials.reshape(-1, self.dimension)).reshape(trials.shape[:3])
        is_within = (values > values[..., :1] - MAX_LOG_DENSITY_DROP)[..., 1:].reshape(*values.shape[:2], 2, -1)
        widths = (np.logical_and.accumulate(is_within, axis=-1) * DISTANCES).max(axis=(-2, -1))
        precisions = np.maximum(widths, DISTANCES[0] / 2) ** -2.0
        steps = OFFSETS[(values - 0.5 * (trials**2).sum(axis=-1) - 0.1 * (OFFSETS != 0)).argmax(axis=-1)]
        dense = np.zeros((len(positions), self.dimension, self.dimension))
        dense[:, smooth[:, None], smooth], dense[:, indices, indices] = fisher.dense_block, precisions - 1
        gradient[:, indices] = positions[:, indices] + precisions * steps
        return log_likelihood, gradient, BlockArrowheadMatrix.from_dense(dense)
