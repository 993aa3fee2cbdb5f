"""Log densities at large parameters, where differences of `gammaln` cancel.

Loader's saddle point form writes a density as Poisson terms. Each is its value at the mode, minus a deviance that is
computed from log(mean / count), so no large term is ever subtracted from another.
"""

import math

import numpy as np
from scipy import special

from ppl_pfn.numerics.arrays import Array

LARGE_SHAPE = 1e4  # above it, the rounding of the direct formulas corrupts finite differences
LARGE_COUNT = 1e6


def compute_log_poisson_mode(count: Array) -> Array:
    """log(count**count * exp(-count) / count!), for any real count from 0."""
    large, small = np.maximum(count, 30.0), np.minimum(count, 30.0)
    square = (1 / large) ** 2
    stirling_error = (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square / 1680))) / large
    direct = special.xlogy(small, small) - small - special.gammaln(small + 1)
    return np.where(count < 30, direct, -0.5 * (np.log(large) + math.log(math.tau)) - stirling_error)


def compute_deviance(count: Array, mean: Array, log_ratio: Array) -> Array:
    """count * log(count / mean) + mean - count, from `log_ratio` = log(mean / count)."""
    t = np.clip(log_ratio, -1, 1)
    excess = np.where(np.abs(t) < 1e-3, t * t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t / 120))), np.expm1(t) - t)
    return np.where(count == 0, mean, np.where(np.abs(log_ratio) < 1, count * excess, mean - count * (1 + log_ratio)))


def compute_log1p_ratio(numerator: Array, denominator: Array) -> Array:
    """log(1 + numerator / denominator), even where the ratio overflows."""
    ratio = numerator / denominator
    return np.where(ratio < 1e300, np.log1p(ratio), np.log(numerator) - np.log(denominator))


def compute_log_binomial_mode(a: Array, b: Array) -> Array:
    """log P(a successes and b failures), at the success probability a / (a + b)."""
    return compute_log_poisson_mode(a) + compute_log_poisson_mode(b) - compute_log_poisson_mode(a + b)


def compute_log_beta_mode(a: Array, b: Array) -> Array:
    """The highest log density of the logit of a Beta(a, b) draw."""
    return compute_log_binomial_mode(a, b) + np.log(a) - compute_log1p_ratio(a, b)


def compute_binomial_deviance(a: Array, b: Array, log_p: Array, log_q: Array) -> Array:
    """The log likelihood of a successes and b failures at its maximum, minus that at the probabilities p and q."""
    total = a + b
    of_successes = compute_deviance(a, np.exp(log_p + np.log(total)), log_p + compute_log1p_ratio(b, a))
    return of_successes + compute_deviance(b, np.exp(log_q + np.log(total)), log_q + compute_log1p_ratio(a, b))


def compute_log_beta(a: Array, b: Array) -> Array:
    """`betaln`, which loses up to six digits where one shape is much the larger."""
    return -(a * compute_log1p_ratio(b, a) + b * compute_log1p_ratio(a, b) + compute_log_beta_mode(a, b))
