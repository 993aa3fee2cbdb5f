"""The error of quadrature and of GP inducing points, and the resolution that would remove it."""

import math
from dataclasses import replace

import numpy as np

from ppl_pfn.density.gaussian_process import Process
from ppl_pfn.interpreter.evaluator import Evaluator
from ppl_pfn.interpreter.parameter_layout import ParameterLayout
from ppl_pfn.numerics.arrays import Array, zero_non_finite
from ppl_pfn.targets.exact_gp import MAX_ROWS_PER_INDUCING_POINT, find_basis_node, get_row_inputs
from ppl_pfn.targets.posterior import Posterior, Resolution

MAX_DISCRETIZATION_ERROR = 0.5  # the sd over particles of what a finer resolution adds to the log likelihood
MAX_AUTOCORRELATION_SCORE = 3.0
SHORT_LENGTHSCALE_SCORE = -4.0  # the whitened coordinate of the shortest plausible lengthscale
MAX_EXPLAINED_VARIANCE = 0.98  # above this fraction of a GP's prior variance, inducing points represent it
MAX_SPARSE_INDUCING_POINTS = 512  # more are useful only where they make the GP exact
MAX_LEVEL_GP_SIZE = 40_000_000  # rows times squared inducing points: the Jacobian of `f[g]` takes that many values


def estimate_discretization_error(posterior: Posterior, positions: Array, rng: np.random.Generator) -> float:
    """At posterior draws `positions`. A GP that misses a shorter lengthscale counts with its autocorrelation score."""
    likelihood, layout, resolution = posterior.likelihood, posterior.layout, posterior.resolution
    extra_points = _find_extra_points(posterior)
    if not extra_points and not likelihood.quadrature_latents:
        return 0.0
    finer_resolution = replace(resolution, quadrature_factor=3 * resolution.quadrature_factor)
    finer = Posterior(likelihood, posterior.rows, finer_resolution, layout.extend({}, extra_points))
    fresh = rng.standard_normal((len(positions), finer.dimension - layout.dimension))
    changes = finer.compute_log_likelihood(finer.layout.embed(positions, layout, fresh))
    changes -= posterior.compute_log_likelihood(positions)
    scores = [_test_autocorrelation(posterior, gp, positions) for gp in likelihood.processes if gp.axis in extra_points]
    return max(
        [float(changes.clip(-1e9, 1e9).std()), *(score for score in scores if score > MAX_AUTOCORRELATION_SCORE)]
    )


def refine_resolution(posterior: Posterior, limit: Resolution) -> Resolution:
    """The next finer resolution within `limit`, which is the present one if there is none."""
    resolution, row_count = posterior.resolution, len(posterior.rows)
    factor, point_count = resolution.quadrature_factor, resolution.max_inducing_points
    if posterior.likelihood.quadrature_latents:
        factor = max(factor, min(2 * factor, limit.quadrature_factor))
    if _find_extra_points(posterior):
        max_count = limit.max_inducing_points if row_count <= limit.max_inducing_points else MAX_SPARSE_INDUCING_POINTS
        if any(process.indices for process in posterior.likelihood.processes):
            max_count = min(max_count, math.isqrt(MAX_LEVEL_GP_SIZE // row_count))
        is_nearly_exact = row_count <= MAX_ROWS_PER_INDUCING_POINT * point_count
        point_count = max(point_count, min(max(3 * point_count, row_count * is_nearly_exact), max_count))
    return Resolution(factor, point_count)


def _find_extra_points(posterior: Posterior) -> dict[str, Array]:
    """Twice as many inducing points, for each GP that has more distinct inputs than inducing points."""
    if not posterior.likelihood.processes:
        return {}
    count = posterior.resolution.max_inducing_points
    doubled = ParameterLayout.from_rows(posterior.likelihood, posterior.rows, 2 * count).inducing_points
    return {axis: points for axis, points in doubled.items() if len(points) > count}


def _test_autocorrelation(posterior: Posterior, process: Process, positions: Array) -> float:
    """The score test for a short-lengthscale component: the correlation of the rows' scores with their neighbours'.

    Sparse inducing points remove the posterior mode at a short lengthscale, so no error shows at the mode that remains.
    """
    basis = find_basis_node(posterior, process)
    indices = posterior.structure.get_scalar_indices(
        posterior.structure.find_latents(basis.args[:1]), posterior.dimension
    )
    if not len(indices):
        return 0.0
    shortest = positions[:1].copy()
    shortest[:, indices] = SHORT_LENGTHSCALE_SCORE
    if (posterior.evaluate(shortest)[1][basis] ** 2).sum(axis=0).mean() > MAX_EXPLAINED_VARIANCE:
        return 0.0
    evaluator, root = (
        Evaluator(posterior.quadrature_rule.noise | posterior.layout.unpack(positions[::4])),
        posterior.likelihood.log_row,
    )
    base, perturbed = (
        evaluator.run(posterior.varying, posterior.fixed | dict.fromkeys(process.residuals, np.full((1, 1, 1), step)))
        for step in (0.0, 1e-6)
    )
    points, point_indices = np.unique(get_row_inputs(posterior, basis).T, axis=0, return_inverse=True)
    scores = np.bincount(point_indices.ravel(), zero_non_finite(perturbed[root] - base[root])[0].mean(axis=0))
    if points.shape[1] == 1:
        products = scores[1:] * scores[:-1]
    else:
        from scipy.spatial import KDTree

        points = points / (points.std(axis=0) + 1e-300) if process.has_input_lengthscales else points
        pairs = np.unique(np.sort(KDTree(points).query(points, k=2)[1], axis=1), axis=0)
        products = scores[pairs].prod(axis=1)
    return float(products.sum() / (np.linalg.norm(products) + 1e-300))
