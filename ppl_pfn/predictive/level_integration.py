"""Integrated importance sampling for leave-one-out (Li et al., 2016), over the latents of the row's own level.

Where a row is most of its level's data, plain importance weights have infinite variance. Here the level's latents are
integrated out, with and without the row, so only the shared latents are reweighted. Levels are conditionally
independent, so one row of every level is left out at once.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from ppl_pfn.numerics.arrays import Array, zero_non_finite
from ppl_pfn.numerics.qmc import build_lattice
from ppl_pfn.predictive.query_layout import find_level_indices, restrict_levels
from ppl_pfn.samplers.weights import log_mean_exp
from ppl_pfn.targets.posterior import Posterior

MAX_LEVEL_DIMENSION = 4
NODES_PER_DIMENSION = 12
DISCONTINUOUS_NODE_COUNT = 96
MAX_NEWTON_ITERATIONS = 20
DIFFERENCE_STEP = 1e-4
PROPOSAL_SCALE = 0.65  # of a logistic distribution, in standard deviations of the Laplace approximation


@dataclass(frozen=True, eq=False)
class IntegratedParticles:
    """Each shared particle, repeated with several draws of the levels' latents."""

    posterior: Posterior  # of the rows of these levels
    positions: Array  # (shared particle * draw, parameter)
    log_weights: Array  # (row, shared particle, draw), whose mean exponential estimates 1 / p(row | the other rows)


def select_category(posterior: Posterior) -> str | None:
    """The category with the most levels, among those whose levels have few enough latents to integrate."""
    layout = posterior.layout
    names = [name for name in layout.levels if 0 < find_level_indices(layout, name).shape[1] <= MAX_LEVEL_DIMENSION]
    return max(names, key=lambda name: len(layout.levels[name]), default=None)


def split_by_level(posterior: Posterior, category: str, row_indices: Array) -> Iterator[Array]:
    """Positions in `row_indices`, in groups that hold at most one row of each level, in the order of the levels."""
    all_codes = posterior.layout.encode_levels(category, posterior.rows)
    codes = all_codes[row_indices]
    order = np.argsort(codes, kind="stable")
    ranks = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    ranks[np.bincount(all_codes)[codes[order]] == 1] = -1  # these form a group with no other rows to evaluate
    return (order[ranks == rank] for rank in np.unique(ranks))


def integrate_levels(
    posterior: Posterior, category: str, row_indices: Array, positions: Array, draw_count: int, rng: np.random.Generator
) -> IntegratedParticles:
    """`row_indices` is a group from `split_by_level`, and `positions` are equally weighted posterior draws."""
    codes = posterior.layout.encode_levels(category, posterior.rows)
    is_in_level = np.isin(codes, codes[row_indices])
    layout, indices = restrict_levels(posterior.layout, posterior.rows.take(is_in_level))
    is_other = is_in_level & ~np.isin(np.arange(len(codes)), row_indices)
    with_row, without_row = (
        _LevelTarget(
            Posterior(posterior.likelihood, posterior.rows.take(mask), posterior.resolution, layout),
            category,
            positions[:, indices],
        )
        for mask in (is_in_level, is_other)
    )
    is_smooth = not any(category in node.shape for node in posterior.structure.discontinuous_latents)
    node_count = NODES_PER_DIMENSION * with_row.dimension if is_smooth else DISCONTINUOUS_NODE_COUNT
    with np.errstate(all="ignore"):
        _, log_weights = with_row.sample(node_count, is_smooth, rng)
        log_marginal = log_mean_exp(np.moveaxis(log_weights, 1, -1))
        draws, log_weights = without_row.sample(draw_count, is_smooth and bool(is_other.any()), rng)
        log_weights = np.moveaxis(log_weights - log_marginal[:, None], -1, 0)
    return IntegratedParticles(with_row.posterior, with_row.embed(draws), log_weights)


class _LevelTarget:
    """The density of each level's latents, given each of `positions` for the shared ones."""

    def __init__(self, posterior: Posterior, category: str, positions: Array) -> None:
        self.posterior, self._positions = posterior, positions
        self._indices = find_level_indices(posterior.layout, category)
        self.dimension = self._indices.shape[1]
        codes = posterior.layout.encode_levels(category, posterior.rows)
        self._order = np.argsort(codes, kind="stable")
        self._levels, self._starts = np.unique(codes[self._order], return_index=True)

    def embed(self, points: Array) -> Array:
        """(particle * point, parameter), from `points` (particle, point, level, coordinate)."""
        positions = np.repeat(self._positions, points.shape[1], axis=0)
        positions[:, self._indices] = points.reshape(-1, *self._indices.shape)
        return positions

    def compute_log_density(self, points: Array) -> Array:
        """(particle, point, level)"""
        log_density = -0.5 * (points**2).sum(axis=-1) - 0.5 * self.dimension * np.log(2 * np.pi)
        if len(self._order):
            by_row = self.posterior.compute_row_log_likelihood(self.embed(points))[:, self._order]
            by_level = np.add.reduceat(by_row, self._starts, axis=1)
            log_density[..., self._levels] += by_level.reshape(*points.shape[:2], -1)
        return log_density

    def sample(self, count: int, use_laplace: bool, rng: np.random.Generator) -> tuple[Array, Array]:
        """Randomised quasi-Monte Carlo draws (particle, draw, level, coordinate), and their log importance weights."""
        shifts = rng.random((len(self._positions), 1, *self._indices.shape))
        levels = ((build_lattice(count, self.dimension)[:, None] + shifts) % 1).clip(1e-12, 1 - 1e-12)
        if not use_laplace:
            points = special.ndtri(levels)
            return points, self.compute_log_density(points) + (0.5 * (points**2 + np.log(2 * np.pi))).sum(axis=-1)
        modes, axes = self._fit_laplace()
        points = modes + PROPOSAL_SCALE * np.matvec(axes, special.logit(levels))
        log_proposal = np.log(levels * (1 - levels) / PROPOSAL_SCALE).sum(axis=-1) - np.linalg.slogdet(axes)[1]
        return points, self.compute_log_density(points) - log_proposal

    def _fit_laplace(self) -> tuple[Array, Array]:
        """The modes (particle, 1, level, coordinate) by damped Newton steps, and square roots of the covariances."""
        modes = self._positions[:, None, self._indices]
        log_density, gradient, hessian = self._differentiate(modes)
        damping = np.ones(log_density.shape)
        for _ in range(MAX_NEWTON_ITERATIONS):
            precisions, vectors = np.linalg.eigh(-hessian)
            axes = vectors / np.sqrt(np.maximum(precisions, 0.5))[..., None, :]  # the prior's precision is 1
            whitened = np.vecmat(gradient, axes) * damping[..., None]
            step = np.matvec(axes, whitened).clip(-2, 2)
            if np.quantile((whitened**2).sum(axis=-1), 0.99) < 0.3:
                return modes + step, axes
            trial = self._differentiate(modes + step)
            is_better = trial[0] > log_density
            damping, log_density = np.where(is_better, 1.0, damping / 4), np.maximum(trial[0], log_density)
            modes = modes + step * is_better[..., None]
            gradient = np.where(is_better[..., None], trial[1], gradient)
            hessian = np.where(is_better[..., None, None], trial[2], hessian)
        return modes, axes

    def _differentiate(self, points: Array) -> tuple[Array, Array, Array]:
        """The log density, its gradient and its Hessian at one point for each particle, by finite differences."""
        size, steps = self.dimension, DIFFERENCE_STEP * np.eye(self.dimension)
        pairs = list(itertools.combinations(range(size), 2))
        offsets = np.vstack([np.zeros(size), steps, -steps, *(steps[i] + steps[j] for i, j in pairs)])
        values = np.moveaxis(self.compute_log_density(points + offsets[:, None]), 1, -1)[:, None]
        forward, backward = (values[..., start : start + size] - values[..., :1] for start in (1, 1 + size))
        hessian = (forward + backward)[..., None] * np.eye(size)
        for index, (i, j) in enumerate(pairs, 1 + 2 * size):
            mixed = values[..., index] - values[..., 0] - forward[..., i] - forward[..., j]
            hessian[..., i, j] = hessian[..., j, i] = mixed
        gradient = (forward - backward) / (2 * DIFFERENCE_STEP)
        return values[..., 0], zero_non_finite(gradient), zero_non_finite(hessian / DIFFERENCE_STEP**2)
