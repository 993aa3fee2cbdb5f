"""Laplace's method for Gaussian states with one predictor, by Newton's method on their banded precision."""

from dataclasses import dataclass

import numpy as np

from ppl_pfn.density.states.model import count_items
from ppl_pfn.interpreter.evaluator import Values
from ppl_pfn.interpreter.states.gaussian import GaussianFilter, LinearRow
from ppl_pfn.numerics.arrays import Array, broadcast_to, zero_non_finite
from ppl_pfn.numerics.filters.backward_information import Potential
from ppl_pfn.numerics.filters.banded import BandedLayout, solve_banded
from ppl_pfn.numerics.filters.kalman import LinearSystem
from ppl_pfn.numerics.filters.small_matrices import create_identity, factorize, multiply, transpose, whiten

MAX_ITERATIONS = 40
DECREMENT_TOLERANCE = 1e-3  # of the squared Newton decrement: twice the gain in log density of one more step
RELATIVE_STEP = 1e-3  # of the differences, in sds of a row's noise
MIN_RELATIVE_COEFFICIENT = 1e-12  # a smaller coefficient of the predictor is a rounded zero


@dataclass(frozen=True)
class Mode:
    """The arrays are (particle, row), but for `log_likelihood`."""

    system: LinearSystem
    log_likelihood: Array
    predictors: Array
    scores: Array  # the derivatives of each row's log likelihood by its predictor
    precisions: Array

    def list_rows(self) -> list[LinearRow]:
        shifts, precisions = (self.scores + self.precisions * self.predictors)[None, None], self.precisions[None, None]
        rows = range(shifts.shape[-1])
        return [LinearRow(self.system.take(row), Potential(shifts[..., row], precisions[..., row])) for row in rows]


def has_banded_precision(states: GaussianFilter) -> bool:
    """Whether the sources are Gaussian, determine the noise, and reach the columns through one predictor."""
    return (
        states.model.is_affine
        and states.model.predictor_count == 1
        and states.noise_size == count_items(states.sources)
    )


def find_mode(states: GaussianFilter, values: Values, particle_count: int, start: Array | None = None) -> Mode:
    """`start` (row,) is a guess of the predictors; by default, their prior mean."""
    observation, system, width = states.observation, states.build_system(values, particle_count), states.noise_size
    assert observation
    layout = BandedLayout(np.concatenate([np.arange(width), states.variable_offsets]), width, len(states.rows))
    equations, constants, loadings, offsets, log_scales = _whiten_system(system)
    prior_band = layout.add_squares(layout.create_band(particle_count), equations, 1.0)
    step = RELATIVE_STEP * np.sqrt((system.noise_slopes**2).mean(axis=(0, 1, 3)))[:, None]

    def evaluate_rows(predictors: Array) -> Array:
        return broadcast_to(observation.evaluate(values, predictors[None, None]), predictors.shape)

    def differentiate(predictors: Array, log_rows: Array) -> tuple[Array, Array]:
        difference_step = step + 1e-7 * np.abs(predictors).mean(axis=1, keepdims=True)
        above, below = evaluate_rows(predictors + difference_step), evaluate_rows(predictors - difference_step)
        return zero_non_finite((above - below) / (2 * difference_step)), zero_non_finite(
            np.abs(2 * log_rows - above - below) / difference_step**2
        )

    def solve(noise: Array, scores: Array, precisions: Array) -> tuple[Array, Array, Array]:
        gradient = layout.multiply_transposed(loadings, scores[None]) - layout.multiply_transposed(equations, noise)
        change, log_determinant = solve_banded(layout.add_squares(prior_band.copy(), loadings, precisions), gradient)
        return change, (change * gradient).sum(axis=1), log_determinant

    scores = precisions = np.zeros(offsets.shape)
    if start is not None:
        guess = broadcast_to(start[None], offsets.shape)
        scores, precisions = differentiate(guess, evaluate_rows(guess))
        scores = scores + precisions * (guess - offsets)
    change, _, log_determinant = solve(-constants, scores, precisions)
    mode, best, lengths = np.zeros(change.shape), np.full(particle_count, -np.inf), np.ones(particle_count)
    predictors = offsets
    for _ in range(MAX_ITERATIONS):
        trial = mode + lengths[:, None] * change
        noise, trial_predictors = (
            layout.multiply(equations, trial) - constants,
            offsets + layout.multiply(loadings, trial)[0],
        )
        log_rows = evaluate_rows(trial_predictors)
        log_joint = log_rows.sum(axis=1) - 0.5 * (noise**2).sum(axis=(0, 2))
        is_better = (log_joint > best) & (lengths > 0)  # a finished particle stays, whatever the rest of its batch does
        lengths = np.where(is_better, 1.0, lengths / 4 * np.isfinite(best))
        if is_better.any():
            derivatives = differentiate(trial_predictors, log_rows)
            next_change, decrements, determinants = solve(noise, *derivatives)
            updates = zip(
                (trial, next_change, trial_predictors, *derivatives),
                (mode, change, predictors, scores, precisions),
                strict=True,
            )
            mode, change, predictors, scores, precisions = (np.where(is_better[:, None], *pair) for pair in updates)
            best, log_determinant = np.where(is_better, [log_joint, determinants], [best, log_determinant])
            lengths[is_better & ~(decrements > DECREMENT_TOLERANCE)] = 0
        if not (lengths > 1e-9).any():
            break
    return Mode(system, np.fmax(best - log_determinant - log_scales, -np.inf), predictors, scores, precisions)


def _whiten_system(system: LinearSystem) -> tuple[Array, Array, Array, Array, Array]:
    """For u, the sources and the state: noise is `equations @ u - constants`, a predictor `offsets + loadings @ u`.

    Returns those four in that order, and the log determinant (particle,) that takes the noise to the sources.
    """
    noise_slopes, (width, _, particle_count, row_count) = system.noise_slopes, system.slopes[1:].shape
    factor = factorize(multiply(noise_slopes[1:], transpose(noise_slopes[1:])))
    identity = np.broadcast_to(create_identity(width, 2), (width, width, particle_count, row_count))
    equations = whiten(factor, np.concatenate([identity, -system.slopes[1:]], axis=1))
    constants = whiten(factor, system.offsets[1:])
    regression = transpose(whiten(factor, multiply(noise_slopes[1:], transpose(noise_slopes[:1]))))
    loadings = multiply(regression, equations)
    loadings[:, width:] += system.slopes[:1]
    loadings *= np.abs(loadings) > MIN_RELATIVE_COEFFICIENT * np.abs(loadings).max(axis=1)
    offsets = (system.offsets[:1] - multiply(regression, constants))[0, 0]
    scales = factor.diagonal()
    return equations, constants[:, 0], loadings, offsets, np.log(np.where(scales > 0, scales, np.nan)).sum(axis=(1, 2))
