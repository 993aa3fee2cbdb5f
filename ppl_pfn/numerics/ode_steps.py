"""One step of many independent ODE systems, and its error control. It serves NumPy and JAX.

A *lane* is one initial value problem. Times and step sizes are (lane,), and states are (item, lane).
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from ppl_pfn.numerics import ode_tableaus as tableaus
from ppl_pfn.numerics.arrays import Array

MAX_STEP_COUNT = 4000  # of one lane, accepted or rejected
MAGNITUDE_FLOOR = 1e-9  # of a lane's peak magnitude; the error of a smaller item is relative to this
ROUNDING_FLOOR = 1e-13  # of a lane's peak magnitude; a smaller item has no reliable sign
MAX_MAGNITUDE = 1e100  # a solution that passes this has diverged
TIME_RESOLUTION = 2.0**-46  # relative; a lane that needs a shorter step has met a singularity
END_FACTOR = 1 - 4 * TIME_RESOLUTION  # a time at a breakpoint is reached only up to rounding
STEP_SIZES_PER_OCTAVE = 4
MIN_STEP_FACTOR, MAX_STEP_FACTOR, SAFETY_FACTOR = 0.05, 5.0, 0.9
INITIAL_STEP_FRACTION = 1 / 16  # of the horizon
MAX_FORCED_STEP_FRACTION = 1 / 24  # of the horizon, so that the stages sample a smooth forcing densely
JACOBIAN_STEP = 1e-5  # relative


def _prepend(first: float, rows: tuple[tuple[float, ...], ...]) -> list[Array]:
    return [np.array([first, *row]) for row in rows]


_DOP853_WEIGHTS, _RODAS_WEIGHTS = _prepend(1.0, tableaus.DOP853_WEIGHTS), _prepend(1.0, tableaus.RODAS_WEIGHTS)
_DOP853_TIMES = np.array([0.0, *map(sum, tableaus.DOP853_WEIGHTS[:-1])]).clip(max=1)
_DOP853_ERRORS = _prepend(0.0, (tableaus.DOP853_FIFTH_ORDER_ERROR, tableaus.DOP853_THIRD_ORDER_ERROR))
_RODAS_COUPLINGS = _prepend(0.0, ((), *tableaus.RODAS_COUPLINGS))


class Dynamics(Protocol):
    xp: Any
    is_forced: bool  # whether the derivative varies with time between its breakpoints
    has_breakpoints: bool

    def compute_derivative(self, time: Array, state: Array) -> Array:
        """`time` is ([variant], lane), and `state` and the result are (item, [variant], lane)."""

    def find_breakpoint_distance(self, time: Array) -> Array:
        """The time until the derivative next jumps or has a kink; it may be infinite."""


class Cursor(NamedTuple):
    time: Array
    state: Array
    step_size: Array  # of the next attempt
    peak: Array  # the largest magnitude of any item so far


class Method(NamedTuple):
    take_step: Callable[[Dynamics, Array, Array, Array], tuple[Array, list[Array]]]  # the new state and its errors
    tolerance: float  # of the relative error of one step
    error_order: int
    trial_factor: float  # it replaces the other method if it passes with a step this many times as long


class _Stages:
    """Arrays of one shape, and their linear combinations."""

    def __init__(self, xp: Any, first: Array, capacity: int) -> None:
        self._shape, self._count = first.shape, 0
        self._items: Any = np.empty((capacity, *first.shape)) if xp is np else [None] * capacity
        self._matrix = np.reshape(self._items, (capacity, -1)) if xp is np else None
        self.append(first)

    def append(self, item: Array) -> None:
        self._items[self._count] = item
        self._count += 1

    def combine(self, weights: Array) -> Array:
        if self._matrix is not None:
            return weights.dot(self._matrix[: self._count]).reshape(self._shape)
        terms = (weight * item for weight, item in zip(weights[1:], self._items[1:], strict=False) if weight)
        return sum(terms, weights[0] * self._items[0])


def _get_stage_times(dynamics: Dynamics, time: Array, step_size: Array, fractions: Array) -> Array:
    """(stage, lane). They stay inside the step, so that a breakpoint at either end is on the right side."""
    times = time + fractions[:, None] * step_size
    if not dynamics.has_breakpoints:
        return times
    margin = TIME_RESOLUTION * (time + step_size)
    return dynamics.xp.maximum(dynamics.xp.minimum(times, time + step_size - margin), time + margin)


def _take_explicit_step(dynamics: Dynamics, time: Array, state: Array, step_size: Array) -> tuple[Array, list[Array]]:
    stages = _Stages(dynamics.xp, state, len(_DOP853_WEIGHTS) + 1)
    for stage_time, weights in zip(
        _get_stage_times(dynamics, time, step_size, _DOP853_TIMES), _DOP853_WEIGHTS, strict=True
    ):
        stages.append(step_size * dynamics.compute_derivative(stage_time, state))
        state = stages.combine(weights)
    return state, [stages.combine(weights) for weights in _DOP853_ERRORS]


def _take_implicit_step(dynamics: Dynamics, time: Array, state: Array, step_size: Array) -> tuple[Array, list[Array]]:
    xp, gamma = dynamics.xp, tableaus.RODAS_GAMMA
    times = _get_stage_times(dynamics, time, step_size, np.array(tableaus.RODAS_TIMES))
    derivative = dynamics.compute_derivative(times[0], state)
    jacobian, time_change = _linearize(dynamics, times[0], state, step_size, derivative)
    inverse = _invert(xp, np.eye(len(state))[..., None] - gamma * step_size * jacobian)
    stages = _Stages(xp, state, len(times) + 1)
    for index, time_weight in enumerate(tableaus.RODAS_TIME_DERIVATIVE_WEIGHTS):
        if index:
            derivative = dynamics.compute_derivative(times[index], state)
        right_side = step_size * (derivative + time_weight * time_change) + stages.combine(_RODAS_COUPLINGS[index])
        increment = gamma * (inverse * right_side).sum(axis=1)
        stages.append(increment)
        state = stages.combine(_RODAS_WEIGHTS[index])
    return state, [increment]


def _linearize(
    dynamics: Dynamics, time: Array, state: Array, step_size: Array, derivative: Array
) -> tuple[Array, Array]:
    """The Jacobian (item, item, lane), and the partial derivative by time multiplied by `step_size`.

    The differences are of second order, and lead away from 0, where a power or a root would be undefined.
    """
    xp, size, magnitudes = dynamics.xp, len(state), abs(state)
    steps = JACOBIAN_STEP * (magnitudes + MAGNITUDE_FLOOR * magnitudes.max(axis=0) + 1e-200)
    steps = xp.where(state < 0, -steps, steps)
    offsets = np.concatenate([np.eye(size + 1), 2 * np.eye(size + 1)], axis=1)[..., None]  # the last row is for time
    times, states = time + offsets[-1] * JACOBIAN_STEP * step_size, state[:, None] + offsets[:-1] * steps[:, None]
    changes = dynamics.compute_derivative(times, states) - derivative[:, None]
    slopes = 2 * changes[:, : size + 1] - changes[:, size + 1 :] / 2
    return slopes[:, :-1] / steps, slopes[:, -1] / JACOBIAN_STEP


def _invert(xp: Any, matrices: Array) -> Array:
    """Of (item, item, lane); NaN for a singular matrix."""
    if len(matrices) == 1:
        return 1 / matrices
    matrices = matrices.transpose(2, 0, 1)
    is_regular = xp.isfinite(xp.linalg.slogdet(matrices)[1])[:, None, None]
    inverses = xp.linalg.inv(xp.where(is_regular, matrices, np.eye(matrices.shape[1])))
    return xp.where(is_regular, inverses, np.nan).transpose(1, 2, 0)


EXPLICIT = Method(_take_explicit_step, 1e-6, 8, 1.0)
IMPLICIT = Method(_take_implicit_step, 1e-5, 4, 2.0)


def _quantize(xp: Any, step_size: Array) -> Array:
    """Close parameters then take identical steps, so that a finite difference does not see the error control."""
    return xp.exp2(xp.floor(STEP_SIZES_PER_OCTAVE * xp.log2(step_size) + 1e-6) / STEP_SIZES_PER_OCTAVE)


def create_cursor(dynamics: Dynamics, initial: Array, horizon: Array) -> Cursor:
    """`horizon` is the last time that each lane needs."""
    xp, peak = dynamics.xp, abs(initial).max(axis=0)
    if dynamics.is_forced:  # a state that starts at 0 takes its units from the forcing
        times = np.linspace(0.1, 0.9, 5)[:, None] * horizon
        derivatives = abs(dynamics.compute_derivative(times, initial[:, None] + 0 * times))
        peak = xp.where(peak > 0, peak, horizon * xp.where(xp.isfinite(derivatives), derivatives, 0).max(axis=(0, 1)))
    return Cursor(xp.zeros(horizon.shape), initial, _quantize(xp, INITIAL_STEP_FRACTION * horizon), peak)


def attempt_step(method: Method, dynamics: Dynamics, cursor: Cursor, horizon: Array, max_step: Array) -> Cursor:
    """The cursor after one step, which the error test may reject. A lane with a `max_step` of 0 stays as it is."""
    xp, (time, state, proposed, peak) = dynamics.xp, cursor
    if dynamics.is_forced:
        proposed = xp.minimum(proposed, _quantize(xp, MAX_FORCED_STEP_FRACTION * horizon))
    step_size = xp.minimum(proposed, max_step)
    if dynamics.has_breakpoints:
        margin = TIME_RESOLUTION * (time + proposed)
        step_size = xp.minimum(step_size, margin + dynamics.find_breakpoint_distance(time + margin))
    new_state, errors = method.take_step(dynamics, time, state, step_size)
    magnitudes = abs(new_state)
    scale = xp.maximum(abs(state), magnitudes) + (MAGNITUDE_FLOOR * peak + 1e-290)
    error, *coarse = ((abs(estimate) / scale).max(axis=0) for estimate in errors)
    if coarse:  # DOP853 extrapolates the error from two estimates of lower order
        error = error * error / (xp.hypot(error, 0.1 * coarse[0]) + 1e-300)
    largest = magnitudes.max(axis=0)
    error = xp.where(largest < MAX_MAGNITUDE, error / method.tolerance, np.inf)
    is_accepted = (error <= 1) & (step_size > 0)
    factor = xp.fmax(xp.minimum(SAFETY_FACTOR * error ** (-1 / method.error_order), MAX_STEP_FACTOR), MIN_STEP_FACTOR)
    is_truncated = (step_size < proposed) & (is_accepted | (step_size <= 0))
    return Cursor(
        xp.where(is_accepted, time + step_size, time),
        xp.where(is_accepted, new_state, state),
        xp.where(is_truncated, proposed, _quantize(xp, step_size * factor)),
        xp.where(is_accepted, xp.maximum(peak, largest), peak),
    )


def is_singular(cursor: Cursor, horizon: Array) -> Array:
    """Whether the step size has collapsed, as at a pole or where the derivative is undefined."""
    return ~(cursor.step_size > TIME_RESOLUTION * cursor.time + 1e-30 * horizon)


def reflect_rounding_errors(xp: Any, state: Array, peak: Array) -> Array:
    """An item that has decayed to within the solver's error of 0 must stay a valid rate or concentration."""
    return xp.where((state < 0) & (state > -ROUNDING_FLOOR * peak), -state, state)
