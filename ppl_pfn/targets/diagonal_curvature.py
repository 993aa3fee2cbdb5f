"""The diagonal of a log likelihood's curvature, from differences of its gradient, at a cost linear in the dimension.

It replaces the Fisher information where that matrix would not fit in memory.
"""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np

from ppl_pfn.numerics.arrays import Array, zero_non_finite

if TYPE_CHECKING:
    from ppl_pfn.numerics.sparse_precision import BandedCoupling

PROBE_COUNT = 8  # for each latent; one with at most this many items gets exact values
STEP = 1e-4


def build_probes(latent_indices: Iterable[Array], dimension: int) -> Array:
    """(probe, dimension). Each moves a part of one latent's items, with random signs, as in Hutchinson's estimator.

    The estimate is exact for the items of a latent that no row or factor combines, such as group effects.
    """
    rng, probes = np.random.default_rng(0), []
    for indices in latent_indices:
        parts = np.array_split(rng.permutation(indices.ravel()), PROBE_COUNT)
        for part in filter(len, parts):
            probes.append(np.zeros(dimension))
            probes[-1][part] = rng.choice([-1.0, 1.0], len(part))
    return np.reshape(probes, (len(probes), dimension))


def estimate_diagonal_curvature(
    compute_gradient: Callable[[Array], Array], positions: Array, probes: Array, coupling: BandedCoupling | None
) -> Array:
    """(particle, dimension): the magnitude of each second derivative. The known `coupling` adds no noise to it."""
    diagonal, offsets = np.empty(positions.shape), STEP * np.vstack([np.zeros(positions.shape[1]), probes])
    for index, position in enumerate(positions):
        gradients = compute_gradient(position + offsets)
        diagonal[index] = ((gradients[1:] - gradients[0]) * probes).sum(axis=0) / STEP
    coupled = (coupling.multiply(probes) * probes).sum(axis=0) if coupling else 0.0
    return np.abs(zero_non_finite(diagonal) + coupled)
