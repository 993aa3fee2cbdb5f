"""The mean and covariance of a standard normal vector, given a likelihood, by adaptive Gauss-Hermite quadrature."""

import functools
import itertools
from collections.abc import Callable

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy import special

from ppl_pfn.numerics.arrays import Array
from ppl_pfn.numerics.filters.kalman import Gaussian
from ppl_pfn.numerics.filters.small_matrices import create_identity, factorize, multiply, transpose
from ppl_pfn.numerics.qmc import build_lattice

NODES_PER_AXIS = {1: 16, 2: 8, 3: 6}
LATTICE_COUNT = 256  # of the nodes in more dimensions, before they are mirrored
# A rule resolves a posterior that keeps this much of its variance, and whose mean is this near its centre.
MIN_VARIANCE, MAX_SQUARED_SHIFT = 0.33, 4.0
MAX_ROUNDS = 10


@functools.cache
def build_normal_rule(dimension: int) -> tuple[Array, Array]:
    """Nodes (dimension, 1, 1, node) and log weights, which give the first two moments of a standard normal exactly."""
    if dimension in NODES_PER_AXIS:
        points, weights = hermegauss(NODES_PER_AXIS[dimension])
        indices = np.array(list(itertools.product(range(len(points)), repeat=dimension))).T
        return points[indices][:, None, None], np.log(weights[indices] / weights.sum()).sum(axis=0)
    points = special.ndtri(build_lattice(LATTICE_COUNT, dimension)).T
    points = np.linalg.solve(np.linalg.cholesky(points @ points.T / LATTICE_COUNT), points)
    return np.hstack([points, -points])[:, None, None], np.full(2 * LATTICE_COUNT, -np.log(2 * LATTICE_COUNT))


def match_moments(
    compute_log_likelihood: Callable[[Array, Array | slice], Array], dimension: int, particle_count: int
) -> tuple[Gaussian, Array]:
    """The posterior's moments, and the log marginal likelihood (particle,).

    `compute_log_likelihood(points, particles)` gives (particle, node) from (dimension, 1, particle or 1, node).
    Where the likelihood is narrow or far away, the rule moves onto the last estimate, for those `particles` only.
    """
    nodes, log_weights = build_normal_rule(dimension)
    result, log_totals, is_resolved = _compute_moments(nodes, log_weights + compute_log_likelihood(nodes, slice(None)))
    pending: Array = np.arange(particle_count)
    centre: Array = np.zeros(result.mean.shape)
    local, scale = result, create_identity(dimension, 1)
    for _ in range(MAX_ROUNDS):
        if is_resolved.all():
            break
        # Weights that fall on one node give no scale. At an outer node, the posterior may lie far beyond it.
        floor = create_identity(dimension, 1) * (0.03 + 0.02 * (local.mean**2).sum(axis=0))
        centre, scale = centre + multiply(scale, local.mean), multiply(scale, factorize(local.covariance + floor))
        pending, centre, scale = (array[..., ~is_resolved] for array in (pending, centre, scale))
        points = centre[..., None] + multiply(scale[..., None], nodes)
        log_ratios = 0.5 * (nodes**2 - points**2).sum(axis=(0, 1)) + np.log(scale.diagonal()).sum(axis=1)[:, None]
        log_terms = log_weights + log_ratios + compute_log_likelihood(points, pending)
        local, log_totals[pending], is_resolved = _compute_moments(nodes, log_terms)
        result.mean[..., pending] = centre + multiply(scale, local.mean)
        result.covariance[..., pending] = multiply(multiply(scale, local.covariance), transpose(scale))
    return result, log_totals


def _compute_moments(nodes: Array, log_weights: Array) -> tuple[Gaussian, Array, Array]:
    """From `log_weights` (particle, node); with their log total, and whether the rule resolves the posterior."""
    log_weights = np.fmax(log_weights, -1e300)
    top = log_weights.max(axis=1)
    shifted = log_weights - top[:, None]
    weights = np.exp(shifted)
    totals, points = weights.sum(axis=1), nodes[:, :, 0]
    mean = points @ weights.T / totals
    covariance = (points * transpose(points)) @ weights.T / totals - mean * transpose(mean)
    variances = covariance[0, 0] if len(mean) == 1 else factorize(covariance).diagonal().min(axis=1) ** 2
    is_unresolved = (variances < MIN_VARIANCE) | ((mean**2).sum(axis=(0, 1)) > MAX_SQUARED_SHIFT)
    return Gaussian(mean, covariance), top + np.log(totals), ~is_unresolved
