"""Normalises a batch of densities numerically. Arrays have the axes (point, distribution)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from ppl_pfn.errors import LimitError
from ppl_pfn.language.distributions.family import Family, compute_normal_score
from ppl_pfn.language.distributions.location_scale import LOG_ROOT_TAU
from ppl_pfn.numerics.arrays import Array

MAX_SCORE = 30.0  # the tables span this much of the base distribution's standard normal noise on each side of 0
MAX_VALUE_COUNT = 10_000  # of a whole-number target
SEARCH_GRID = np.linspace(-4, 4, 33)
MAX_BISECTIONS = 40
MIN_CELL_COUNT, MAX_CELL_COUNT = 128, 4096
LOG_TOLERANCE = 2e-3  # of the normalising constant
MIN_LOG_MASS = -700.0


@dataclass(frozen=True, eq=False)
class UnnormalizedDensity:
    base: Family
    parameters: list[Array]
    compute_factor: Callable[[Array], Array]
    count: int  # of the distributions

    def evaluate(self, method: Callable[..., Array], points: Array) -> Array:
        """A method of the base distribution."""
        return np.broadcast_to(method(points[:, None], *self.parameters)[:, 0], (len(points), self.count))

    def transform(self, scores: Array) -> Array:
        return self.evaluate(self.base.transform_standard_normal, scores)

    def compute_log_density(self, values: Array) -> Array:
        return self._add_factor(self.evaluate(self.base.log_prob, values), values)

    def compute_score_log_density(self, scores: Array) -> Array:
        """Over the base distribution's standard normal noise."""
        return self._add_factor(-0.5 * scores**2 - LOG_ROOT_TAU, self.transform(scores))

    def _add_factor(self, log_density: Array, values: Array) -> Array:
        total = log_density + self.compute_factor(values[:, None])[:, 0]
        return np.where(total < np.inf, total, -np.inf)


def find_peak(density: UnnormalizedDensity) -> tuple[Array, Array]:
    """The standard normal score of each density's mode, and the mode's approximate width."""
    log_densities = density.compute_score_log_density(SEARCH_GRID[:, None])
    center, peak_log_density = SEARCH_GRID[log_densities.argmax(axis=0)], log_densities.max(axis=0)
    step, is_searching = np.full(density.count, SEARCH_GRID[1] - SEARCH_GRID[0]), np.ones(density.count, dtype=bool)
    for _ in range(MAX_BISECTIONS):
        left, right = density.compute_score_log_density(np.stack([center - step, center + step]))
        best = np.maximum(left, right)
        # At an edge of the support one side is impossible, and the other gives the width.
        lowest = np.where(np.minimum(left, right) > -np.inf, np.minimum(left, right), best)
        is_moving = is_searching & (best > peak_log_density)
        center, peak_log_density = (
            center + is_moving * np.where(left > right, -step, step),
            np.where(is_moving, best, peak_log_density),
        )
        is_searching &= is_moving | (peak_log_density - lowest > 1)
        step = np.where(is_searching & ~is_moving, step / 2, step)
        if not is_searching.any():
            break
    return center, step


class ContinuousTable:
    """Log-linear between the nodes `center + width * sinh(u)`, for equally spaced `u`, which also reach heavy tails."""

    def __init__(self, density: UnnormalizedDensity) -> None:
        self._density, (self._center, self._width) = density, find_peak(density)
        self._start, end = (np.arcsinh((side - self._center) / self._width) for side in (-MAX_SCORE, MAX_SCORE))
        cell_count = MIN_CELL_COUNT
        while True:
            self._step = (end - self._start) / cell_count
            nodes = self._start + self._step * np.arange(cell_count + 1)[:, None]
            log_densities = density.compute_score_log_density(self._center + self._width * np.sinh(nodes))
            log_densities = log_densities + np.log(self._width * self._step * np.cosh(nodes))
            peak = log_densities.max(axis=0)
            densities = np.exp(log_densities := np.maximum(log_densities - peak, MIN_LOG_MASS))
            errors = np.abs(np.log(2 * densities[::2].sum(axis=0) / densities.sum(axis=0)))
            if cell_count >= MAX_CELL_COUNT or not (errors > LOG_TOLERANCE).any():
                break
            cell_count *= 2
        self._log_normalizer = peak + np.log(densities.sum(axis=0))
        self._rises = np.diff(log_densities, axis=0)
        masses = densities[:-1] * special.exprel(self._rises)
        self._masses = masses / masses.sum(axis=0)
        self._below, self._above = _accumulate(self._masses)

    def compute_log_prob(self, values: Array) -> Array:
        return self._density.compute_log_density(values) - self._log_normalizer

    def compute_tail(self, values: Array, is_upper: bool) -> Array:
        density, cell_count = self._density, len(self._masses)
        scores = compute_normal_score(
            *(density.evaluate(tail, values) for tail in (density.base.log_cdf, density.base.log_sf))
        )
        positions = ((np.arcsinh((scores - self._center) / self._width) - self._start) / self._step).clip(0, cell_count)
        cells = np.minimum(np.nan_to_num(positions).astype(int), cell_count - 1)
        rise, mass, outside = _look_up(cells, self._rises, self._masses, self._above if is_upper else self._below)
        fraction, rise = (1 - (positions - cells), -rise) if is_upper else (positions - cells, rise)
        return np.minimum(outside + mass * fraction * special.exprel(rise * fraction) / special.exprel(rise), 1)

    def compute_quantile(self, noise: Array) -> Array:
        levels = special.ndtr(noise)
        cells = _find_cells(self._below, levels)
        rise, mass, below = _look_up(cells, self._rises, self._masses, self._below)
        mass_fraction = ((levels - below) / mass).clip(0, 1)
        fraction = np.where(np.abs(rise) > 1e-9, np.log1p(mass_fraction * np.expm1(rise)) / rise, mass_fraction).clip(
            0, 1
        )
        return self._density.transform(
            self._center + self._width * np.sinh(self._start + self._step * (cells + fraction))
        )


class DiscreteTable:
    def __init__(self, density: UnnormalizedDensity) -> None:
        self._density = density
        self._low, high = density.transform(np.array([[-MAX_SCORE], [MAX_SCORE]]))
        if (count := np.fmax.reduce(high - self._low, initial=0) + 1) > MAX_VALUE_COUNT:
            raise LimitError(
                f"a target that a factor reads ranges over {count:,.0f} whole numbers, and the limit for predicting it "
                f"is {MAX_VALUE_COUNT:,}. Draw it from a narrower distribution."
            )
        self._values = (self._low if np.ptp(self._low) else self._low[:1]) + np.arange(count)[:, None]
        log_masses = density.compute_log_density(self._values)
        peak = log_masses.max(axis=0)
        masses = np.exp(log_masses - peak)
        self._log_normalizer, self._masses = peak + np.log(masses.sum(axis=0)), masses / masses.sum(axis=0)

    def compute_moments(self) -> Array:
        mean = (self._masses * self._values).sum(axis=0)
        return np.stack([mean, np.sqrt((self._masses * (self._values - mean) ** 2).sum(axis=0) + 1e-12)])

    def compute_log_prob(self, values: Array) -> Array:
        return self._density.compute_log_density(values) - self._log_normalizer

    def compute_tail(self, values: Array, is_upper: bool) -> Array:
        cells = np.nan_to_num(np.floor(values - self._low).clip(0, len(self._masses) - 1)).astype(int)
        below, above, mass = _look_up(cells, *_accumulate(self._masses), self._masses)
        tail = above if is_upper else below + mass
        tail = np.minimum(tail, 1)
        return np.where(values < self._low, is_upper + 0 * mass, tail)

    def compute_quantile(self, noise: Array) -> Array:
        return self._low + _find_cells(_accumulate(self._masses)[0], special.ndtr(noise)) + 0 * self._log_normalizer


def _accumulate(masses: Array) -> tuple[Array, Array]:
    """The mass before each cell, and that after it."""
    zeros = np.zeros_like(masses[:1])
    return np.vstack([zeros, masses[:-1].cumsum(axis=0)]), np.vstack([masses[:0:-1].cumsum(axis=0)[::-1], zeros])


def _look_up(cells: Array, *tables: Array) -> list[Array]:
    return [np.take_along_axis(table, cells, axis=0) for table in tables]


def _find_cells(below: Array, levels: Array) -> Array:
    """By bisection: the last cell with less than `levels` before it."""
    cells = np.zeros(levels.shape, dtype=int)
    for bit in reversed(range(len(below).bit_length())):
        trial = np.minimum(cells + 2**bit, len(below) - 1)
        cells = np.where(np.take_along_axis(below, trial, axis=0) < levels, trial, cells)
    return cells
