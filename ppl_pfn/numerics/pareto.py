"""The generalised Pareto shape k of importance weights (Vehtari et al., Pareto smoothed importance sampling, 2024)."""

import numpy as np

from ppl_pfn.numerics.arrays import Array

MAX_PARETO_K = 0.7  # above this, an importance estimate converges too slowly to be used
MIN_TAIL_LENGTH = 5
PRIOR_SAMPLE_SIZE = 10  # of the prior that shrinks k towards 0.5


def estimate_pareto_k(log_weights: Array) -> Array:
    """k along the last axis. Moments of order below 1 / k are finite.

    It is -inf where the largest weights are tied, and inf where the tail is too short to fit.
    """
    length = get_tail_length(log_weights.shape[-1])
    if length < MIN_TAIL_LENGTH:
        return np.full(log_weights.shape[:-1], np.inf)
    top = np.sort(np.partition(log_weights, -length - 1, axis=-1)[..., -length - 1 :], axis=-1)
    with np.errstate(all="ignore"):
        weights = np.exp(top - top[..., -1:])
        shape, _ = fit_generalized_pareto(weights[..., 1:] - weights[..., :1])
        is_tied = top[..., -1] - top[..., 0] < 1e-9
    # An undefined fit has ties in a quarter of the tail: either duplicated particles, or weights that underflow.
    return np.where(is_tied, -np.inf, np.where(np.isnan(shape), np.where(weights[..., 0] > 0, 0.0, np.inf), shape))


def get_tail_length(sample_size: int) -> int:
    return min(int(np.ceil(min(sample_size / 5, 3 * np.sqrt(sample_size)))), sample_size - 1)


def fit_generalized_pareto(exceedances: Array) -> tuple[Array, Array]:
    """The shape and scale of `exceedances`, sorted along the last axis, by Zhang and Stephens's (2009) estimator."""
    count = exceedances.shape[-1]
    grid_size = 30 + int(np.sqrt(count))
    quartile = exceedances[..., int(count / 4 + 0.5) - 1, None]
    offsets = 1 - np.sqrt(grid_size / (np.arange(grid_size) + 0.5))
    rates = 1 / exceedances[..., -1:] + offsets / (3 * quartile)  # (..., grid point): -shape / scale
    shapes = np.log1p(-rates[..., None] * exceedances[..., None, :]).mean(axis=-1)
    profile = count * (np.log(-rates / shapes) - shapes - 1)
    weights = np.exp(profile - profile.max(axis=-1, keepdims=True))
    rate = (rates * weights).sum(axis=-1) / weights.sum(axis=-1)
    shape = np.log1p(-rate[..., None] * exceedances).mean(axis=-1)
    return (count * shape + 0.5 * PRIOR_SAMPLE_SIZE) / (count + PRIOR_SAMPLE_SIZE), -shape / rate
