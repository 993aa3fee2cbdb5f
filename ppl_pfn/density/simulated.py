"""The distribution of a simulator's target, estimated from simulations with common random numbers.

Its quantile function is a monotone rational quadratic spline in the normal score, so its CDF, density and draws agree
exactly. A monotone function of one draw needs no estimate: its values at the knots' scores are its quantiles.
"""

import functools

import numpy as np
from scipy import special

from ppl_pfn.language.distributions import Family, Parameter
from ppl_pfn.language.distributions.location_scale import LOG_ROOT_TAU
from ppl_pfn.numerics.arrays import COMPONENT, Array

_FITTED = np.linspace(-2.5, 2.5, 51)
_TAIL = np.array([2.65, 2.8, 3.0, 3.2, 3.4, 3.6, 3.85, 4.15, 4.5, 5.0, 5.5])  # beyond what the simulations reach
SCORES = np.concatenate([-_TAIL[::-1], _FITTED, _TAIL])
_WIDTHS = np.diff(SCORES, prepend=np.nan, append=np.nan)  # of the segment that ends at each knot


@functools.cache
def _build_smoother(simulations: int) -> Array:
    """(knot, simulation): local quadratic regression of the sorted simulations on their normal scores."""
    offsets = special.ndtri((np.arange(simulations) + 0.5) / simulations) - _FITTED[:, None]
    bandwidth = 0.16 * (256 / simulations) ** 0.25 * (1 + 0.25 * _FITTED[:, None] ** 2)
    root_weights = np.exp(-0.25 * (offsets / bandwidth) ** 2)
    powers = offsets[..., None] ** np.arange(3) * root_weights[..., None]
    return np.linalg.pinv(powers)[:, 0] * root_weights


def _resample_evenly(values: Array, log_weights: Array) -> Array:
    """Sorted values of equal weight that stand for the weighted ones; the last axis runs over simulations."""
    log_weights = np.where(np.isnan(values + log_weights), -np.inf, log_weights)
    order = np.argsort(values, axis=-1)
    weights = np.take_along_axis(np.exp(log_weights - log_weights.max(axis=-1, keepdims=True)), order, -1)
    cumulative = np.cumsum(np.nan_to_num(weights) + 1e-300, axis=-1)
    reached = np.floor(cumulative / cumulative[..., -1:] * values.shape[-1] + 0.5).astype(int)
    copies = np.diff(reached, axis=-1, prepend=0)
    return np.repeat(np.take_along_axis(values, order, -1).ravel(), copies.ravel()).reshape(values.shape)


def _extend(knots: Array) -> Array:
    """Knots past the upper end, where the slope keeps growing as it did: a heavy tail stays heavy."""
    span = 5
    inner, outer = knots[-1 - span] - knots[-1 - 2 * span], knots[-1] - knots[-1 - span]
    width = _FITTED[-1] - _FITTED[-1 - span]
    growth = np.clip(np.nan_to_num(np.log(outer / inner) / width), -0.5, 3.0)
    steps = np.diff(_TAIL, prepend=_FITTED[-1]).reshape(-1, 1, 1)
    distance = _TAIL.reshape(-1, 1, 1) - steps / 2 - _FITTED[-1] + width / 2
    return knots[-1] + np.cumsum(steps * outer / width * np.exp(growth * distance), axis=0)


def estimate_knots(values: Array, log_weights: Array, low: float, high: float) -> Array:
    """(knot, 1, run, row), from simulations along the component axis."""
    if np.ptp(log_weights, axis=COMPONENT).max() == 0 and not np.isnan(values).any():
        ordered = np.sort(np.moveaxis(values, COMPONENT, -1), axis=-1)
    else:
        ordered = _resample_evenly(*(np.moveaxis(a, COMPONENT, -1) for a in np.broadcast_arrays(values, log_weights)))
    knots = np.tensordot(_build_smoother(ordered.shape[-1]), ordered, (1, 2))
    median = len(_FITTED) // 2
    min_gap = 1e-4 * np.abs(knots[median + 8] - knots[median - 8])
    for index in range(median + 1, len(knots)):  # smoothing can overshoot; mend it from the median outwards
        floor, ceiling = knots[index - 1] + min_gap, knots[-index] - min_gap
        upper, lower = np.maximum(knots[index], floor), np.minimum(knots[-1 - index], ceiling)
        knots[index], knots[-1 - index] = upper, lower
    knots = np.concatenate([-_extend(-knots[::-1])[::-1], knots, _extend(knots)])
    return np.clip(knots, low, high)[:, None]


def tabulate_knots(values: Array) -> Array:
    """(knot, 1, particle, row), from a function of one draw at SCORES and then at equally likely scores."""
    table, simulations = values[: len(SCORES)], values[len(SCORES) :]
    table = np.where(table[-1] > table[0], table, table[::-1])
    rises = np.diff(table, axis=0)  # rounding may flatten the tails
    is_monotone = (rises >= 0).all(axis=0) & (rises[len(_TAIL) : -len(_TAIL)] > 0).all(axis=0)
    is_monotone &= np.isfinite(table[-1] - table[0])
    if not is_monotone.all():
        others = simulations[:, ~is_monotone, None]
        table[:, ~is_monotone] = estimate_knots(others, np.zeros((1, 1, 1)), -np.inf, np.inf)[:, 0, :, 0]
    return table[:, None]


class _Segment:
    """The piece of the spline that ends at knot `index`. Beyond the end knots, it goes on as a straight line."""

    def __init__(self, knots: Array, index: Array) -> None:
        index, size = np.clip(index, 1, len(SCORES) - 1), knots[0].size
        flat = index * size + np.arange(size).reshape(knots.shape[1:])
        before, self.start, end, after = (np.take(knots, flat + offset * size, mode="clip") for offset in range(-2, 2))
        self.score, self.width, self.rise = SCORES[index - 1], _WIDTHS[index], end - self.start
        self.slopes = []  # at both ends, relative to the secant: a geometric mean with the neighbour's secant
        for rise, width in ((self.start - before, _WIDTHS[index - 1]), (after - end, _WIDTHS[index + 1])):
            slope = (rise / width * self.width / self.rise) ** (self.width / (self.width + width))
            self.slopes.append(np.where(slope > 0, np.clip(slope, 0.03, 30), 1.0))
        self.bend = self.slopes[0] + self.slopes[1] - 2

    def compute_value(self, score: Array) -> Array:
        position = (score - self.score) / self.width
        t = np.clip(position, 0, 1)
        fraction = (t * t + self.slopes[0] * t * (1 - t)) / (1 + self.bend * t * (1 - t))
        return self.start + self.rise * (fraction + position - t)

    def compute_score(self, value: Array) -> tuple[Array, Array]:
        """The score of a value, and the derivative of the value by it."""
        position = np.where(value == self.start, 0.0, (value - self.start) / self.rise)
        fraction = np.clip(position, 0, 1)
        linear = self.slopes[0] - fraction * self.bend
        t = 2 * fraction / (linear + np.sqrt(linear * linear + 4 * (1 - linear) * fraction))
        slope = self.slopes[1] * t * t + 2 * t * (1 - t) + self.slopes[0] * (1 - t) ** 2
        slope *= self.rise / self.width / (1 + self.bend * t * (1 - t)) ** 2
        return self.score + self.width * (t + position - fraction), slope


def _find_segment(value: Array, knots: Array) -> Array:
    """The index of the knot that ends each value's segment, by bisection for all the values at once."""
    size, remaining = knots[0].size, len(SCORES) - 1
    flat = np.arange(size).reshape(knots.shape[1:])
    while remaining > 1:
        step = remaining // 2
        flat = flat + step * size * (knots.ravel()[step * size :].take(flat) <= value)
        remaining -= step
    return flat // size + 1


class Simulated(Family):
    parameters = (Parameter("knots", rank=1),)
    has_expensive_cdf = True

    @staticmethod
    def _compute_score(value: Array, knots: Array) -> tuple[Array, Array]:
        knots = np.ascontiguousarray(knots)
        return _Segment(knots, _find_segment(value, knots)).compute_score(value)

    def log_prob(self, value: Array, knots: Array) -> Array:
        score, slope = self._compute_score(value, knots)
        return np.where(slope > 0, -0.5 * score * score - np.log(slope) - LOG_ROOT_TAU, -np.inf)

    def cdf(self, value: Array, knots: Array) -> Array:
        return special.ndtr(self._compute_score(value, knots)[0])

    def transform_standard_normal(self, noise: Array, knots: Array) -> Array:
        return _Segment(np.ascontiguousarray(knots), np.searchsorted(SCORES, noise)).compute_value(noise)


SIMULATED = Simulated()
