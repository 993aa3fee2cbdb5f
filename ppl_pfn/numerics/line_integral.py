"""Integrals of functions with narrow peaks, along many lines at once. Positions are fractional grid indices."""

from collections.abc import Callable

import numpy as np

from ppl_pfn.numerics.arrays import Array, zero_non_finite

MAX_PEAKS = 4
MAX_ZOOM_ITERATIONS = 16
ZOOM_NODE_COUNT = 9
INTEGRATION_NODE_COUNT = 49

type LogIntegrand = Callable[[Array], Array]  # from positions (line, node, integral) to values of that shape


class GridInterpolant:
    """Piecewise quadratic interpolation of `values` (..., line, grid point), with the minmod limiter."""

    def __init__(self, values: Array) -> None:
        with np.errstate(all="ignore"):
            steps = np.diff(values)
            self.is_monotone = not ((steps > 0).any(axis=-1) & (steps < 0).any(axis=-1)).any()
            # Rates and scales vary over orders of magnitude, but the logarithm of a square is singular at its minimum.
            self._is_logarithmic = self.is_monotone and bool((values > 0).all())
            values = np.log(values) if self._is_logarithmic else values
            slopes = np.where(values[..., 1:] == values[..., :-1], 0.0, np.diff(values))
            curvatures = zero_non_finite(np.diff(slopes, prepend=np.nan, append=np.nan))
        left, right = curvatures[..., :-1], curvatures[..., 1:]
        smaller, larger = np.minimum(left, right), np.maximum(left, right)
        limited = np.maximum(smaller, 0) + np.minimum(larger, 0)
        self._shape = slopes.shape[-2:]
        self._coefficients = np.stack([values[..., :-1], slopes, limited / 2]).reshape(3, *values.shape[:-2], -1)

    def evaluate(self, positions: Array) -> Array:
        """(..., line, node, integral)"""
        line_count, cell_count = self._shape
        cells = np.minimum(positions.astype(int), cell_count - 1)
        fractions = positions - cells
        flat_cells = cells + cell_count * np.arange(line_count)[:, None, None]
        start, slope, curvature = np.take(self._coefficients, flat_cells, axis=-1)
        values = start + fractions * (slope + (fractions - 1) * curvature)
        return np.exp(values) if self._is_logarithmic else values


def find_resolved(on_grid: Array) -> Array:
    """(integral,): whether the highest peak on nearly every line is wide enough for the trapezoid rule."""
    return ((on_grid > on_grid.max(axis=1, keepdims=True) - 2).sum(axis=1) >= 3).mean(axis=0) > 0.9


def integrate_peaks(log_integrand: LogIntegrand, on_grid: Array, log_envelope: Array) -> Array:
    """(line, integral): the log integral, from `on_grid` (line, grid point, integral), the log integrand's values.

    The grid is split at the local minima. The basins with the highest `log_envelope` (line, grid point) at their
    maximum are integrated adaptively: the values on the grid do not show how high a narrow peak is.
    """
    grid = np.arange(on_grid.shape[1])[:, None]
    rises = np.diff(on_grid.clip(-1e300), axis=1, prepend=-np.inf, append=-np.inf) > 0
    is_maximum, is_minimum = rises[:, :-1] & ~rises[:, 1:], ~rises[:, :-1] & rises[:, 1:]
    priorities = np.where(is_maximum & (on_grid > -np.inf), log_envelope[..., None], -np.inf)
    total = np.full((len(on_grid), on_grid.shape[2]), -np.inf)
    for _ in range(MAX_PEAKS):
        peaks = priorities.argmax(axis=1, keepdims=True)
        is_needed = np.take_along_axis(priorities, peaks, axis=1)[:, 0] > np.maximum(total - 10, -1e28)
        if not is_needed.any():
            break
        np.put_along_axis(priorities, peaks, -np.inf, axis=1)
        low = np.where(is_minimum & (grid < peaks), grid, 0).max(axis=1, keepdims=True)
        high = np.where(is_minimum & (grid > peaks), grid, len(grid) - 1).min(axis=1, keepdims=True)
        basin = _integrate_basin(log_integrand, low, high, peaks, is_needed)
        total = np.where(is_needed, np.logaddexp(total, basin), total)
    return total


def _integrate_basin(log_integrand: LogIntegrand, low: Array, high: Array, peaks: Array, is_needed: Array) -> Array:
    """Locates the maximum, then applies the trapezoid rule under a sinh substitution, which also covers heavy tails."""
    offsets = np.linspace(-1, 1, ZOOM_NODE_COUNT)[:, None]
    widths = np.ones(peaks.shape)
    for _ in range(MAX_ZOOM_ITERATIONS):
        positions = np.clip(peaks + widths * offsets, low, high)
        values = log_integrand(positions)
        best = values.argmax(axis=1, keepdims=True)
        peaks = np.take_along_axis(positions, best, axis=1)
        is_narrower = (values > values.max(axis=1, keepdims=True) - 1).sum(axis=1, keepdims=True) < 3
        is_narrower &= is_needed[:, None]
        if not is_narrower.any():
            break
        widths = np.where(is_narrower, widths * 2 / (ZOOM_NODE_COUNT - 1), widths)
    scales = widths / 2
    start, end = np.arcsinh((low - peaks) / scales), np.arcsinh((high - peaks) / scales)
    steps = (end - start) / INTEGRATION_NODE_COUNT
    nodes = start + steps * (np.arange(INTEGRATION_NODE_COUNT)[:, None] + 0.5)
    terms = log_integrand(peaks + scales * np.sinh(nodes)) + np.log(scales * steps * np.cosh(nodes))
    return np.logaddexp.reduce(terms, axis=1)
