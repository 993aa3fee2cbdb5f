"""Joint draws of a GP's residual at many rows: the part of the function that the inducing points leave open."""

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.density.gaussian_process import Process
from ppl_pfn.interpreter.evaluator import GP_JITTER, Evaluator, Values
from ppl_pfn.interpreter.parameter_layout import ParameterLayout
from ppl_pfn.language.functions import compute_correlation
from ppl_pfn.language.graph import find_ancestors
from ppl_pfn.numerics.arrays import Array, zero_non_finite

# Up to this many points the draws are exact. With more, blocks are independent given one point from each of this many
# cells (the partially independent conditional approximation).
MAX_BLOCK_SIZE, CELL_COUNT = 1536, 1024
# Draws with similar kernel settings share a factorisation: the most groups, and a budget in squared points.
MAX_GROUP_COUNT, GROUP_BUDGET = 128, 2**24


def sample_residuals(layout: ParameterLayout, positions: Array, rows: Rows, rng: np.random.Generator) -> Values:
    """(1, draw, row) for each residual node."""
    residuals, inputs = {}, layout.get_input_values(rows)
    for process in layout.likelihood.processes:
        settings_node, inducing_points = process.bases[0].args[0], layout.inducing_points[process.axis]
        nodes = find_ancestors([settings_node, *process.points, *process.indices], inputs)
        values = Evaluator(layout.unpack(positions)).run(nodes, layout.get_leaf_values(nodes, rows) | inputs)
        settings = values[settings_node].reshape(len(values[settings_node]), -1).T
        by_call = [values[node].reshape(-1, values[node].shape[-1]) for node in process.points]
        points = np.concatenate([np.broadcast_to(call, (len(call), len(rows))).T for call in by_call])
        indices = [np.broadcast_to(values[node].ravel(), len(rows)) for node in process.indices]
        gp_indices = zero_non_finite(np.concatenate(indices)) if indices else np.zeros(len(points))
        draws = np.empty((len(positions), len(points)))
        for gp_index in np.unique(gp_indices):  # the GPs of `f[g]` are independent
            is_member = gp_indices == gp_index
            distinct, inverse = np.unique(zero_non_finite(points[is_member]), axis=0, return_inverse=True)
            at_points = _sample_at_points(process, settings, inducing_points, distinct, len(positions), rng)
            draws[:, is_member] = at_points[:, inverse.ravel()]
        by_row = draws.reshape(len(positions), len(by_call), len(rows))
        for node in process.residuals:  # that of the i-th call depends on the first i standard normal latents
            residuals[node] = by_row[None, :, len({*process.fresh}.intersection(find_ancestors([node]))) - 1]
    return residuals


def _sample_at_points(
    process: Process, settings: Array, inducing_points: Array, points: Array, draw_count: int, rng: np.random.Generator
) -> Array:
    """(draw, point), from `settings` (draw or 1, setting)."""
    from scipy.linalg import solve_triangular  # slow to import, and needed only here

    inducing_points = inducing_points.reshape(-1, points.shape[1])
    blocks, coarse_points = [np.arange(len(points))], points[:0]
    if len(points) > MAX_BLOCK_SIZE:
        standardized = points / (points.std(axis=0) + 1e-300) if process.has_input_lengthscales else points
        blocks = _partition(standardized, 2 * len(points) // CELL_COUNT)
        coarse_points = points[[cell[0] for cell in _partition(standardized, CELL_COUNT)]]
    groups = [np.arange(draw_count)]
    if len(settings) > 1:
        work = (len(points) + len(inducing_points)) * min(len(points) + len(inducing_points), MAX_BLOCK_SIZE)
        groups = _partition(np.log(settings), int(np.clip(GROUP_BUDGET // work, 8, MAX_GROUP_COUNT)))
    conditioning, draws = np.concatenate([inducing_points, coarse_points]), np.empty((draw_count, len(points)))
    for group in groups:
        median = np.median(settings[group] if len(settings) > 1 else settings, axis=0)

        def compute_kernel(left: Array, right: Array, median: Array = median) -> Array:
            offsets = left.T[:, :, None] - right.T[:, None]
            return compute_correlation(np, process.bases[0].attr, median[:, None, None], offsets)

        factor = _factorize(compute_kernel(conditioning, conditioning))
        coarse_noise = rng.standard_normal((len(group), len(coarse_points)))
        for block in blocks:
            basis = solve_triangular(factor, compute_kernel(conditioning, points[block]), lower=True)
            block_factor = _factorize(compute_kernel(points[block], points[block]) - basis.T @ basis)
            noise = rng.standard_normal((len(group), len(block)))
            draws[np.ix_(group, block)] = coarse_noise @ basis[len(inducing_points) :] + noise @ block_factor.T
    return draws


def _factorize(covariance: Array) -> Array:
    return np.linalg.cholesky(covariance + GP_JITTER * np.eye(len(covariance)))


def _partition(points: Array, count: int) -> list[Array]:
    """The indices of at most `count` cells of equal size, from a k-d tree that halves the widest coordinate."""
    cells = [np.arange(len(points))]
    while 2 * len(cells) <= min(count, len(points)):
        ordered = (cell[np.argsort(points[cell, np.ptp(points[cell], axis=0).argmax()])] for cell in cells)
        cells = [half for cell in ordered for half in np.array_split(cell, 2)]
    return cells
