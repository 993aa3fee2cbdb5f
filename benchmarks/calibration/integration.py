"""Integrates a posterior over a few scalar latents: on an adaptive grid, or by importance sampling for one mode."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, special, stats

from benchmarks.calibration.case import DRAW_COUNT, Solution, Table, Values
from benchmarks.calibration.priors import Prior

CELL_COUNTS = {1: 400, 2: 60, 3: 30}  # along each axis at resolution 1, by the number of continuous latents
ADAPTATION_COUNT = 5
CHUNK_SIZE = 2048
PROPOSAL_DF = 5


@dataclass(frozen=True)
class Problem:
    """The functions take latents with the shape (point, 1), which broadcasts against columns."""

    priors: Sequence[Prior]
    compute_log_likelihood: Callable[[Values, Table], np.ndarray]  # (point,)
    # Given the latents and the data: draws of the latents that the likelihood integrates out, and the predictive.
    complete: Callable[[Values, Table, np.random.Generator], tuple[Values, Any]]
    start: dict[str, float] | None = None  # near the only mode; selects importance sampling

    def solve(self, data: Table, resolution: float, rng: np.random.Generator) -> Solution:
        integrate = self._sample_importance if self.start else self._integrate_grid
        nodes, draws, log_evidence = integrate(data, resolution, rng)
        others, predictive = self.complete({name: values[:, None] for name, values in nodes.items()}, data, rng)
        latents = {name: values for name, values in (draws | others).items() if not name.startswith("_")}
        return Solution(latents, predictive, log_evidence)

    def _evaluate(self, columns: Sequence[np.ndarray], data: Table) -> np.ndarray:
        parts = []
        for start in range(0, len(columns[0]), CHUNK_SIZE):
            chunk = (column[start : start + CHUNK_SIZE, None] for column in columns)
            values = dict(zip((prior.name for prior in self.priors), chunk, strict=True))
            parts.append(self.compute_log_likelihood(values, data))
        return np.nan_to_num(np.concatenate(parts), nan=-np.inf, neginf=-np.inf)

    def _integrate_grid(self, data: Table, resolution: float, rng: np.random.Generator) -> tuple[Values, Values, float]:
        dimension = sum(1 + bool(prior.cell_count) for prior in self.priors if not prior.is_discrete)
        counts = [resolution * (prior.cell_count or CELL_COUNTS[min(dimension, 3)]) for prior in self.priors]
        axes = [_Axis(prior, count) for prior, count in zip(self.priors, counts, strict=True)]
        for iteration in range(ADAPTATION_COUNT + 1):
            nodes, log_masses = zip(*(axis.compute_cells() for axis in axes), strict=True)
            mesh = np.meshgrid(*nodes, indexing="ij")
            log_weights = self._evaluate([part.ravel() for part in mesh], data).reshape(mesh[0].shape)
            log_weights += sum(np.meshgrid(*log_masses, indexing="ij", sparse=True))
            weights = special.softmax(log_weights)
            for index, axis in enumerate(axes if iteration < ADAPTATION_COUNT else ()):
                marginal = np.moveaxis(weights, index, 0).reshape(len(nodes[index]), -1).sum(axis=1)
                axis.adapt(marginal, is_final=iteration == ADAPTATION_COUNT - 1)
        cells = np.unravel_index(_resample(weights.ravel(), rng), weights.shape)
        names = [prior.name for prior in self.priors]
        return (
            {name: values[cell] for name, values, cell in zip(names, nodes, cells, strict=True)},
            {name: axis.draw_within(cell, rng) for name, axis, cell in zip(names, axes, cells, strict=True)},
            float(special.logsumexp(log_weights)),
        )

    def _sample_importance(
        self, data: Table, resolution: float, rng: np.random.Generator
    ) -> tuple[Values, Values, float]:
        def compute_log_posterior(points: np.ndarray) -> np.ndarray:
            pairs = list(zip(self.priors, points.T, strict=True))
            log_prior = sum(prior.compute_log_density(column) for prior, column in pairs)
            return np.fmax(
                log_prior + self._evaluate([prior.compute_value(column) for prior, column in pairs], data), -1e300
            )

        def compute_energy_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
            steps = 1e-5 * np.eye(len(point))
            energy, *sides = -compute_log_posterior(np.vstack([point, point + steps, point - steps]))
            return energy, np.subtract(*np.split(np.array(sides), 2)) / 2e-5

        start = np.array([prior.compute_coordinate(self.start[prior.name]) for prior in self.priors], dtype=float)
        mode = optimize.minimize(compute_energy_and_gradient, start, jac=True, options={"gtol": 1e-2, "maxiter": 40})
        mean, covariance = mode.x, mode.hess_inv + 1e-3 * np.eye(len(start))  # at a kink, BFGS finds a vast curvature
        for count in [2048] * (ADAPTATION_COUNT - 1) + [int(20000 * resolution)]:
            standard = stats.multivariate_t(np.zeros(len(mean)), df=PROPOSAL_DF, seed=rng)
            offsets, factor = standard.rvs(count).reshape(count, -1), np.linalg.cholesky(covariance)
            points = mean + offsets @ factor.T
            log_weights = compute_log_posterior(points) - standard.logpdf(offsets) + np.log(factor.diagonal()).sum()
            weights = special.softmax(log_weights)
            # Few effective draws cannot give a covariance.
            sample_weight = 1 / (1 + 2 * len(mean) * (weights @ weights))
            mean = weights @ points
            covariance = (
                sample_weight * (weights * (points - mean).T) @ (points - mean) + (1 - sample_weight) * covariance
            )
        draws = points[_resample(weights, rng)]
        values = {prior.name: prior.compute_value(column) for prior, column in zip(self.priors, draws.T, strict=True)}
        return values, values, float(special.logsumexp(log_weights) - np.log(count))


class _Axis:
    """The cells of one latent, with edges on its coordinate."""

    def __init__(self, prior: Prior, cell_count: float) -> None:
        self.prior, self.cell_count = prior, int(cell_count)
        self.pilot_count = self.cell_count if prior.cell_count else int(0.65 * cell_count)
        if prior.is_discrete:
            return
        tails = special.ndtr(np.linspace(-6, 0, self.pilot_count // 4 + 1))
        edges = prior.compute_coordinate(np.concatenate([prior.distribution.ppf(tails), prior.distribution.isf(tails)]))
        if prior.search_range:
            low, high = prior.search_range
            values = (np.linspace if low <= 0 or high < 5 * low else np.geomspace)(low, high, self.pilot_count)
            edges = np.concatenate([edges, prior.compute_coordinate(values)])
        self.edges = self.initial_edges = np.unique(edges)

    def compute_cells(self) -> tuple[np.ndarray, np.ndarray]:
        """A value in each cell, and the log of the cell's prior mass. The end cells also hold the mass beyond them."""
        distribution = self.prior.distribution
        if self.prior.is_discrete:
            values = np.arange(distribution.support()[0], distribution.support()[1] + 1)
            return values, distribution.logpmf(values)
        centres, (lowest, highest) = (
            (self.edges[1:] + self.edges[:-1]) / 2,
            self.prior.compute_value(self.edges[[0, -1]]),
        )
        log_masses = self.prior.compute_log_density(centres) + np.log(np.diff(self.edges))
        log_masses[[0, -1]] = np.logaddexp(
            log_masses[[0, -1]], [distribution.logcdf(lowest), distribution.logsf(highest)]
        )
        return self.prior.compute_value(centres), log_masses

    def adapt(self, masses: np.ndarray, is_final: bool) -> None:
        """Spreads the edges by the mass, by the cube root of the density, and as at first, to lose no region."""
        if self.prior.is_discrete:
            return
        masses = np.convolve(masses, [0.1, 1, 0.1], "same")  # a cell beside a peak may hide a part of it
        knots = np.union1d(self.edges, self.initial_edges)
        measure = 0.15 * np.interp(knots, self.initial_edges, np.linspace(0, 1, len(self.initial_edges)))
        for weight, parts in ((0.4, masses), (0.45, np.cbrt(masses * np.diff(self.edges) ** 2))):
            measure += weight * np.interp(knots, self.edges, np.append(0, parts.cumsum() / parts.sum()))
        levels = np.linspace(0, 1, 1 + (self.cell_count if is_final else self.pilot_count))
        self.edges = np.unique(np.interp(levels, measure, knots))

    def draw_within(self, cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.prior.is_discrete:
            return self.compute_cells()[0][cells]
        return self.prior.compute_value(rng.uniform(self.edges[cells], self.edges[cells + 1]))


def _resample(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    levels = (np.arange(DRAW_COUNT) + rng.random(DRAW_COUNT)) / DRAW_COUNT
    return np.searchsorted(weights.cumsum(), levels * weights.sum()).clip(max=len(weights) - 1)


def compute_log_prob(distribution: Any, values: np.ndarray) -> np.ndarray:
    is_discrete = hasattr(getattr(distribution, "dist", distribution), "pmf")
    return distribution.logpmf(values) if is_discrete else distribution.logpdf(values)


def make_problem(
    priors: Sequence[Prior], model: Callable[[Values, Table], Any], query: Table, start: dict[str, float] | None = None
) -> Problem:
    """From `model`, which gives the distribution of `y` in each row of a table."""
    return Problem(
        priors,
        lambda values, data: compute_log_prob(model(values, data), data["y"]).sum(axis=1),
        lambda values, data, rng: ({}, model(values, query)),
        start,
    )
