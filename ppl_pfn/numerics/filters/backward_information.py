"""The backward information filter. It gives the distribution of a row's noise, given the state and all later rows."""

from dataclasses import dataclass

import numpy as np

from ppl_pfn.numerics.arrays import Array, zero_non_finite
from ppl_pfn.numerics.filters.kalman import LinearSystem
from ppl_pfn.numerics.filters.small_matrices import create_identity, multiply, transpose


@dataclass(frozen=True)
class Potential:
    """The function `exp(shift @ x - x @ precision @ x / 2)`."""

    shift: Array
    precision: Array

    def pull_back(self, offsets: Array, slopes: Array) -> Potential:
        """As a function of u, where `x = offsets + slopes @ u`, up to a constant factor."""
        shift = multiply(transpose(slopes), self.shift - multiply(self.precision, offsets))
        return Potential(shift, multiply(transpose(slopes), multiply(self.precision, slopes)))

    def evaluate_logarithm(self, points: Array) -> Array:
        """(particle, path) from `points` (item, particle, path), up to a constant for each particle."""
        centre = zero_non_finite(points[..., :1])  # so that a state far from 0 keeps its precision
        slope, offsets = self.shift - multiply(self.precision, centre[:, None, :, 0]), points - centre
        curvature = multiply(self.precision[..., None], offsets[:, None])[:, 0]
        return (offsets * (slope[:, 0, :, None] - 0.5 * curvature)).sum(axis=0)


@dataclass(frozen=True)
class NoiseConditional:
    """Each item of a row's noise is Normal, with a mean that is linear in the state and in the items before it."""

    intercepts: list[Array]  # (particle,)
    slopes: list[Array]  # (state and earlier noise, particle)
    scales: list[Array]  # (particle,)

    def sample(self, states: Array, normals: Array) -> tuple[Array, Array]:
        """The noise (item, particle, path) and its log importance weight, from standard normal `normals`."""
        known, log_weights = np.concatenate([states, normals]), np.zeros(normals.shape[1:])
        for index, (intercept, slopes, scale) in enumerate(zip(self.intercepts, self.slopes, self.scales, strict=True)):
            mean = intercept[:, None] + np.einsum("ip,ipm->pm", slopes, known[: len(slopes)])
            noise = known[len(slopes)] = mean + scale[:, None] * normals[index]
            log_weights += np.log(scale)[:, None] + 0.5 * (normals[index] ** 2 - noise**2)
        return known[len(states) :], log_weights


def step_backwards(row: LinearSystem, measurement: Potential, later: Potential) -> tuple[NoiseConditional, Potential]:
    """From the likelihoods of one `row`'s predictors and of the next state, to that of the state before the row."""
    row, count, size = row.expand(), row.predictor_count, row.slopes.shape[1]
    slopes = np.empty((len(row.offsets), size + row.noise_slopes.shape[1], row.offsets.shape[-1]))
    slopes[:, :size], slopes[:, size:] = row.slopes, row.noise_slopes
    joint = later.pull_back(row.offsets[count:], slopes[count:])
    shift, precision = joint.shift, joint.precision
    if count:
        potential = measurement.pull_back(row.offsets[:count], slopes[:count])
        shift, precision = shift + potential.shift, precision + potential.precision
    precision[size:, size:] += create_identity(len(precision) - size, 1)
    conditional = NoiseConditional([], [], [])
    while len(precision) > size:  # integrates out the last item
        variance, column = 1 / precision[-1, -1], precision[:-1, -1:]
        gain = -variance * column
        conditional.intercepts.insert(0, variance * shift[-1, 0])
        conditional.slopes.insert(0, gain[:, 0])
        conditional.scales.insert(0, np.sqrt(variance))
        shift, precision = shift[:-1] + gain * shift[-1], precision[:-1, :-1] + gain * transpose(column)
    return conditional, Potential(shift, 0.5 * (precision + transpose(precision)))
