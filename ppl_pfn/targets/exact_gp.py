"""The marginal likelihood of a GP model in function space, with no inducing points.

It takes one Cholesky factorisation of a row by row matrix, or one for each Newton step under a non-Gaussian likelihood
(Rasmussen and Williams, 2006, algorithms 2.1 and 3.1).
"""

import functools
from dataclasses import replace

import numpy as np

from ppl_pfn.density.gaussian_process import Process
from ppl_pfn.interpreter.evaluator import Values
from ppl_pfn.language.functions import compute_correlation
from ppl_pfn.language.graph import Node
from ppl_pfn.numerics.arrays import Array, get_chunk_slices
from ppl_pfn.numerics.linear_algebra import solve_positive_definite
from ppl_pfn.targets.marginalized import DECREMENT_TOLERANCE, MAX_ITERATIONS, MarginalizedTarget
from ppl_pfn.targets.posterior import Posterior
from ppl_pfn.targets.symmetry import Symmetry
from ppl_pfn.utils.work import charge_work

MIN_ROW_COUNT = 65  # with fewer rows, every distinct input is an inducing point
MAX_ROWS_PER_INDUCING_POINT = 6  # up to this ratio, function space costs at most twice as much as weight space
MAX_ROW_COUNT = 1024


def is_exact_gp_affordable(target: MarginalizedTarget) -> bool:
    posterior, processes = target.posterior, target.posterior.likelihood.processes
    inducing_count = sum(map(len, posterior.layout.inducing_points.values()))
    return (
        MIN_ROW_COUNT <= len(posterior.rows) <= min(MAX_ROWS_PER_INDUCING_POINT * inducing_count, MAX_ROW_COUNT)
        and target.block.is_log_concave
        and not posterior.prior_factor
        and all(len(gp.points) == 1 and gp.weights in target.block.latents for gp in processes)
    )


class ExactGPTarget:
    """A `MarginalTarget`. The GPs' weights, given the hyperparameters, are drawn by `weight_space`."""

    symmetry = Symmetry()

    def __init__(self, weight_space: MarginalizedTarget) -> None:
        self._weight_space, posterior = weight_space, weight_space.posterior
        self.dimension, self.sample_conditional = weight_space.dimension, weight_space.sample_conditional
        self.hyperparameter_indices, self.block_indices = (
            weight_space.hyperparameter_indices,
            weight_space.block_indices,
        )
        # With its weights at 0, a GP is its residual. The smallest layout then gives the rest of the block.
        smallest = Posterior(posterior.likelihood, posterior.rows, replace(posterior.resolution, max_inducing_points=1))
        self._linear = MarginalizedTarget(smallest, weight_space.block)
        self._kernels = [_Kernel(smallest, process) for process in posterior.likelihood.processes]
        zeros = np.zeros((1, self._linear.seed_count + 1, 1, 1))
        self._zero_weights = {
            process.weights: np.broadcast_to(zeros, (*smallest.layout.get_shape(process.weights), *zeros.shape[1:]))
            for process in posterior.likelihood.processes
        }
        row_count, solve_count = len(posterior.rows), 1 if weight_space.block.is_exact else 4
        self.cost = self._linear.cost + solve_count * row_count**2 * (4 + row_count / 100)

    def compute_log_likelihood(self, positions: Array) -> Array:
        charge_work(len(positions) * self.cost)
        chunks = get_chunk_slices(len(positions), len(self._linear.posterior.rows) ** 2 // 8)
        with np.errstate(all="ignore"):
            values = np.concatenate([self._integrate(*self._compute_prior(positions[chunk])) for chunk in chunks])
        return np.where(np.isfinite(values), values, -np.inf)

    def _compute_prior(self, positions: Array) -> tuple[Values, Array, Array]:
        """The graph's values, and the predictor's prior mean (particle, row) and covariance (particle, row, row)."""
        values, mean, jacobian = self._linear.linearize(positions, self._zero_weights)
        terms = [jacobian.compute_row_covariance()] if len(self._linear.block_indices) > len(self._kernels) else []
        for kernel in self._kernels:
            overrides = self._zero_weights | dict.fromkeys(kernel.process.residuals, np.ones((1, 1, 1)))
            loadings = self._linear.linearize(positions, overrides)[1] - mean
            term = kernel.compute_correlation(values) * loadings[:, None]
            term *= loadings[..., None]
            terms.append(term)
        return values, mean, functools.reduce(np.add, terms)

    def _integrate(self, values: Values, mean: Array, covariance: Array) -> Array:
        """Laplace's method, which is exact for a Normal target. The predictor is `mean + covariance @ dual`."""
        model, initial = self._linear.observation_model, self._weight_space.initial_predictor

        def find_newton_point(predictor: Array, indices: Array | slice) -> tuple[Array, Array]:
            scores, precisions = (array[indices] for array in model.compute_derivatives(values, predictor))
            roots = np.sqrt(np.maximum(precisions, 1e-12))
            matrices = covariance[indices] * roots[:, None]
            matrices *= roots[..., None]
            np.einsum("...ii->...i", matrices)[:] += 1
            working_response = roots * (predictor - mean)[indices] + scores / roots
            solution, log_determinant = solve_positive_definite(matrices, working_response)
            return roots * solution, log_determinant

        def compute_log_joint(dual: Array) -> tuple[Array, Array]:
            offset = (covariance @ dual[..., None])[..., 0]
            log_joint = model.compute_log_likelihood(values, mean + offset) - 0.5 * (dual * offset).sum(axis=1)
            return np.nan_to_num(log_joint, nan=-np.inf, neginf=-np.inf), mean + offset

        start = mean if initial is None else np.broadcast_to(initial, mean.shape)
        goal, log_determinant = find_newton_point(start, slice(None))
        if self._linear.block.is_exact:
            return compute_log_joint(goal)[0] - 0.5 * log_determinant
        dual, step_length = np.zeros(goal.shape), np.ones(len(goal))
        best = compute_log_joint(dual)[0]
        for _ in range(MAX_ITERATIONS):
            trial = dual + step_length[:, None] * (goal - dual)
            log_joint, predictor = compute_log_joint(trial)
            is_better = (log_joint >= best) & (step_length > 0)
            is_moving = is_better & (log_joint > best + DECREMENT_TOLERANCE)
            dual[is_better], best[is_better] = trial[is_better], log_joint[is_better]
            step_length = np.where(is_better, 1.0 * is_moving, step_length / 4 * (step_length > 1e-6))
            if is_moving.any():
                goal[is_moving], log_determinant[is_moving] = find_newton_point(predictor, is_moving)
            if not step_length.any():
                break
        return best - 0.5 * log_determinant


class _Kernel:
    """One GP's correlation between the rows. Each distinct offset is evaluated once."""

    def __init__(self, posterior: Posterior, process: Process) -> None:
        self.process, self._basis = process, find_basis_node(posterior, process)
        points = get_row_inputs(posterior, self._basis)
        offsets = np.abs(points[:, None] - points[..., None])  # (input dimension, row, row)
        if len(points) == 1:
            distinct, self._indices = np.unique(offsets[0], return_inverse=True)
            self._offsets = distinct[None, None]
        else:
            self._offsets = offsets.reshape(len(points), 1, -1)
            self._indices = np.arange(offsets[0].size).reshape(offsets[0].shape)
        self._is_same_gp = None
        if process.indices:
            node = next(n for n in posterior.varying if n.op == "index" and n.args[0].shape[-1] == process.axis)
            self._is_same_gp = np.equal.outer(*[posterior.fixed[node.args[1]].ravel()] * 2)

    def compute_correlation(self, values: Values) -> Array:
        """(particle or 1, row, row)"""
        settings = values[self._basis.args[0]]
        correlations = compute_correlation(np, self._basis.attr, settings.reshape(len(settings), -1, 1), self._offsets)
        correlations = correlations.take(self._indices, axis=1)
        return correlations if self._is_same_gp is None else correlations * self._is_same_gp


def find_basis_node(posterior: Posterior, process: Process) -> Node:
    """The `gp_basis` node of the first call of `process` in the likelihood."""
    return next(node for node in posterior.likelihood.nodes if node.op == "gp_basis" and node.shape == (process.axis,))


def get_row_inputs(posterior: Posterior, basis: Node) -> Array:
    """(input dimension, row): where each row calls the GP."""
    points = posterior.fixed[basis.args[2]]
    return np.broadcast_to(points.reshape(-1, points.shape[-1]), (points[..., 0].size, len(posterior.rows)))
