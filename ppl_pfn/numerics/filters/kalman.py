"""The Kalman filter: row by row, or for a small state as a prefix scan (Särkkä and García-Fernández, 2021)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ppl_pfn.numerics.arrays import Array
from ppl_pfn.numerics.filters.prefix_scan import scan_prefixes
from ppl_pfn.numerics.filters.small_matrices import create_identity, invert, multiply, transpose

MAX_SCANNED_SIZE = 3


@dataclass(frozen=True)
class Gaussian:
    mean: Array
    covariance: Array

    def select(self, items: slice) -> Gaussian:
        return Gaussian(self.mean[items], self.covariance[items, items])

    def condition(self, index: int, target: Array, variance: Array) -> Gaussian:
        """On a measurement `target` of the item `index`. An infinite `variance` leaves it out."""
        column = self.covariance[:, index, None]
        precision = 1 / (column[index] + variance)
        mean = self.mean + column * ((target - self.mean[index]) * precision)
        return Gaussian(mean, self.covariance - column * transpose(column) * precision)


@dataclass(frozen=True)
class LinearSystem:
    """A row's outputs are `offsets + slopes @ state + noise_slopes @ noise`, with standard normal noise.

    The first outputs are the predictors, which the row's columns depend on. The next state is the other outputs,
    followed by the `kept` items of the present state. The state before the first row is 0.
    """

    offsets: Array  # (output, 1, particle, row)
    slopes: Array  # (output, state, particle or 1, row)
    noise_slopes: Array  # (output, noise, particle or 1, row)
    predictor_count: int
    kept: Array

    def take(self, rows: int | slice) -> LinearSystem:
        arrays = self.offsets[..., rows], self.slopes[..., rows], self.noise_slopes[..., rows]
        return LinearSystem(*arrays, self.predictor_count, self.kept)

    def expand(self) -> LinearSystem:
        """The same system, with the `kept` items as outputs."""
        if not len(self.kept):
            return self

        def append(array: Array, rows: Array | float) -> Array:
            return np.concatenate([array, np.broadcast_to(rows, (len(self.kept), *array.shape[1:]))])

        shift = create_identity(self.slopes.shape[1], self.slopes.ndim - 2)[self.kept]
        arrays = append(self.offsets, 0.0), append(self.slopes, shift), append(self.noise_slopes, 0.0)
        return LinearSystem(*arrays, self.predictor_count, self.kept[:0])

    def propagate(self, state: Gaussian) -> Gaussian:
        """The joint distribution of the predictors and the next state."""
        cross = multiply(self.slopes, state.covariance)
        mean = self.offsets + multiply(self.slopes, state.mean)
        top = multiply(cross, transpose(self.slopes)) + multiply(self.noise_slopes, transpose(self.noise_slopes))
        if len(top) > 1:
            top = 0.5 * (top + transpose(top))  # rounding would grow along an explosive direction
        if not len(self.kept):
            return Gaussian(mean, top)
        size, kept, cross = len(top), self.kept, cross[:, self.kept]
        covariance = np.empty((size + len(kept), size + len(kept), *top.shape[2:]))
        covariance[:size, :size], covariance[size:, size:] = top, state.covariance[kept[:, None], kept]
        covariance[:size, size:], covariance[size:, :size] = cross, transpose(cross)
        return Gaussian(np.concatenate([mean, state.mean[kept]]), covariance)


@dataclass(frozen=True)
class Filtered:
    predictors: Gaussian  # of each row, given the earlier rows
    state: Gaussian  # after the last row


def create_start(size: int, particle_count: int) -> Gaussian:
    return Gaussian(np.zeros((size, 1, particle_count)), np.zeros((size, size, particle_count)))


def filter_rows(
    predict: Callable[[int, Gaussian], Gaussian],
    update: Callable[[int, Gaussian], Gaussian],
    state: Gaussian,
    rows: range,
    predictor_count: int,
) -> Filtered:
    """`predict(row, state)` is the joint distribution of the predictors and the next state.

    `update(row, joint)` conditions that on the row.
    """
    count, particle_count = predictor_count, state.mean.shape[-1]
    means, covariances = (np.empty((len(rows), count, width, particle_count)) for width in (1, count))
    for index, row in enumerate(rows):
        joint = predict(row, state)
        means[index], covariances[index] = joint.mean[:count], joint.covariance[:count, :count]
        state = update(row, joint).select(slice(count, None))
    return Filtered(Gaussian(np.moveaxis(means, 0, -1), np.moveaxis(covariances, 0, -1)), state)


def filter_measurements(system: LinearSystem, targets: Array, variances: Array) -> Filtered:
    """`targets` and `variances` (predictor, particle or 1, row) are independent Gaussian measurements."""
    count, size, (*_, particle_count, row_count) = system.predictor_count, system.slopes.shape[1], system.offsets.shape
    if size <= MAX_SCANNED_SIZE:
        return _scan_measurements(system, targets, variances)

    def update(row: int, joint: Gaussian) -> Gaussian:
        for index in range(count):
            joint = joint.condition(index, targets[index, :, row], variances[index, :, row])
        return joint

    start = create_start(size, particle_count)
    return filter_rows(lambda row, state: system.take(row).propagate(state), update, start, range(row_count), count)


def _scan_measurements(system: LinearSystem, targets: Array, variances: Array) -> Filtered:
    count, size = system.predictor_count, system.slopes.shape[1]
    steps, start = (
        _build_steps(system.expand(), targets, variances),
        np.zeros((size, size + 1, system.offsets.shape[2])),
    )
    states = scan_prefixes(start, steps, _apply_step, _compose_steps)
    arrays = system.offsets[:count], system.slopes[:count], system.noise_slopes[:count]
    predictors = LinearSystem(*arrays, count, system.kept[:0]).propagate(Gaussian(states[:, :1], states[:, 1:]))
    last = _apply_step(states[..., -1], steps[..., -1])
    return Filtered(predictors, Gaussian(last[:, :1], last[:, 1:]))


# A step joins b, C, A, h and J along its second axis. Given the state z before its rows, the state after them is
# Normal(b + A z, C), and their log likelihood is h z - z J z / 2 plus a constant. A state is mean and covariance.


def _build_steps(system: LinearSystem, targets: Array, variances: Array) -> Array:
    size, slopes = system.slopes.shape[1], system.slopes
    offsets, covariance = system.offsets, multiply(system.noise_slopes, transpose(system.noise_slopes))
    steps = np.zeros((size, 3 * size + 2, *offsets.shape[2:]))
    b, c, a, h, j = _split_step(steps)
    for target, variance in zip(targets, variances, strict=True):  # each pass removes the first output
        precision, column, row = 1 / (covariance[0, 0] + variance), covariance[1:, :1], slopes[:1]
        gain, residual, weighted = column * precision, target - offsets[0, 0], transpose(row) * precision
        h += weighted * residual
        j += weighted * row
        offsets, slopes = offsets[1:] + gain * residual, slopes[1:] - gain * row
        covariance = covariance[1:, 1:] - gain * transpose(column)
    b[:], c[:], a[:] = offsets, covariance, slopes
    return steps


def _split_step(step: Array) -> tuple[Array, Array, Array, Array, Array]:
    size = len(step)
    middle = 2 * size + 1
    return step[:, :1], step[:, 1 : size + 1], step[:, size + 1 : middle], step[:, middle, None], step[:, middle + 1 :]


def _advance(mean: Array, covariance: Array, step: Array) -> tuple[Array, Array, Array, Array]:
    """The next mean and covariance, and the two factors that a composition needs too."""
    b, c, a, h, j = _split_step(step)
    inverse = invert(multiply(covariance, j) + create_identity(len(j), j.ndim - 2))
    forward = multiply(a, inverse)
    mean = multiply(forward, mean + multiply(covariance, h)) + b
    return mean, multiply(multiply(forward, covariance), transpose(a)) + c, forward, inverse


def _apply_step(state: Array, step: Array) -> Array:
    return np.concatenate(_advance(state[:, :1], state[:, 1:], step)[:2], axis=1)


def _compose_steps(first: Array, second: Array) -> Array:
    (b, c, a, h, j), (*_, later_h, later_j) = _split_step(first), _split_step(second)
    mean, covariance, forward, inverse = _advance(b, c, second)
    backward = transpose(multiply(inverse, a))
    h = multiply(backward, later_h - multiply(later_j, b)) + h
    j = multiply(multiply(backward, later_j), a) + j
    return np.concatenate([mean, covariance, multiply(forward, a), h, j], axis=1)
