"""The CDFs and quantiles of the standard gamma and beta, on the scales of the logarithm and the logit.

SciPy's serve for ordinary arguments. A limit replaces them where the value underflows or a shape is extreme.
"""

import numpy as np
from scipy import special

from ppl_pfn.language.distributions.family import from_nearer_tail, recompute_where
from ppl_pfn.language.distributions.saddle_point import LARGE_SHAPE, compute_deviance, compute_log_beta
from ppl_pfn.numerics.arrays import Array

LOG_NEGLIGIBLE = -40.0  # below it, the first term of a series is the whole sum
LARGE_GAMMA_SHAPE = 2e5  # above it, SciPy's series stop too early beyond 4.5 sd below the mean
GAMMA_LIMIT = 1e15  # the ratio of a beta's shapes above which it is a scaled gamma
NORMAL_LIMIT = 1e9  # the smaller shape of a beta above which its logit is a normal with a correction for skewness


def _compute_log_factorial(x: Array) -> Array:
    return np.where(x < 1e-5, x * (np.pi**2 / 12 * x - np.euler_gamma), special.gammaln(x + 1))


def _select_tail(log_cdf: Array, upper: bool) -> Array:
    return -np.expm1(log_cdf) if upper else np.exp(log_cdf)


def _compute_far_lower_gamma_tail(shape: Array, value: Array) -> Array:
    """Lugannani and Rice's formula."""
    root = np.sqrt(2 * compute_deviance(shape, value, np.log(value / shape)))
    correction = np.sqrt(shape) / (shape - value) - 1 / root
    return special.ndtr(-root) + np.exp(-0.5 * root * root) / np.sqrt(2 * np.pi) * correction


def compute_gamma_tail(shape: Array, value: Array, upper: bool, log_value: Array | None = None) -> Array:
    """P(draw > value) if `upper`, else P(draw <= value). `log_value` is read where `value` underflows."""
    tail = np.minimum((special.gammaincc if upper else special.gammainc)(shape, value), 1)
    if np.any(shape > LARGE_GAMMA_SHAPE):
        is_far = (shape > LARGE_GAMMA_SHAPE) & (value < shape - 4 * np.sqrt(shape))
        tail = recompute_where(
            is_far, tail, lambda *args: abs(upper - _compute_far_lower_gamma_tail(*args)), shape, value
        )
    if log_value is None:
        return tail
    return recompute_where(
        value < 1e-300, tail, lambda a, x: _select_tail(a * x - _compute_log_factorial(a), upper), shape, log_value
    )


def approximate_gamma_quantile(noise: Array, mean: Array, dispersion: Array) -> Array:
    """Wilson and Hilferty's quantile of the gamma with this mean, and this variance over the mean squared."""
    return mean * np.maximum(1 - dispersion / 9 + noise * np.sqrt(dispersion) / 3, 0) ** 3


def compute_gamma_quantile(noise: Array, shape: Array) -> Array:
    """It may underflow to 0."""
    if np.all(shape == 1):  # an exponential, which needs no search
        return -special.log_ndtr(-noise) * shape
    searched_shape = np.minimum(shape, LARGE_GAMMA_SHAPE)
    quantile = from_nearer_tail(noise, special.gammaincinv, special.gammainccinv, searched_shape)
    return recompute_where(shape > LARGE_GAMMA_SHAPE, quantile, approximate_gamma_quantile, noise, shape, 1 / shape)


def compute_log_gamma_quantile(noise: Array, shape: Array) -> Array:
    near_zero = (special.log_ndtr(noise) + _compute_log_factorial(shape)) / shape
    return recompute_where(
        near_zero > LOG_NEGLIGIBLE, near_zero, lambda *args: np.log(compute_gamma_quantile(*args)), noise, shape
    )


def _compute_log_series_constant(a: Array, b: Array) -> Array:
    """log(a * B(a, b)), with a small relative error even where `a` is tiny."""
    first_order = np.log1p(a / b) - a * (np.euler_gamma + special.digamma(b + 1))
    return np.where(a < 1e-8, first_order, np.log(a) + compute_log_beta(a, b))


def _compute_logit_cumulants(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """The mean, sd and skewness of the logit of a beta with two large shapes."""
    sd = np.sqrt(1 / a + 1 / b)
    return np.log(a / b) + 0.5 * (1 / b - 1 / a), sd, (1 / b - 1 / a) / sd


def compute_beta_cdf(a: Array, b: Array, logit: Array) -> Array:
    """P(draw <= sigmoid(logit))"""
    is_extreme = np.maximum(a, b) > NORMAL_LIMIT
    if is_extreme.any():  # SciPy can take milliseconds on such shapes
        cdf = special.betainc(np.where(is_extreme, 1.0, a), np.where(is_extreme, 1.0, b), special.expit(logit))
    else:
        cdf = special.betainc(a, b, special.expit(logit))
    return recompute_where(is_extreme | (logit > 9) | (logit < -690), cdf, _compute_extreme_beta_cdf, a, b, logit)


def _compute_extreme_beta_cdf(a: Array, b: Array, logit: Array) -> Array:
    cdf, is_open = np.full(logit.shape, np.nan), (a > 0) & (b > 0)
    for is_applicable, compute in (
        (logit + np.log1p(b) < LOG_NEGLIGIBLE, lambda a, b, x: np.exp(a * x - _compute_log_series_constant(a, b))),
        (np.log1p(a) - logit < LOG_NEGLIGIBLE, lambda a, b, x: -np.expm1(-b * x - _compute_log_series_constant(b, a))),
        (np.minimum(a, b) > NORMAL_LIMIT, _compute_near_normal_cdf),
        (b / GAMMA_LIMIT > a + 1, lambda a, b, x: compute_gamma_tail(a, np.exp(x + np.log(b)), False)),
        (a / GAMMA_LIMIT > b + 1, lambda a, b, x: compute_gamma_tail(b, np.exp(np.log(a) - x), True)),
        (logit > 0, lambda a, b, x: special.betaincc(b, a, special.expit(-x))),
        (logit <= 0, lambda a, b, x: special.betainc(a, b, special.expit(x))),
    ):
        cdf, is_open = recompute_where(is_open & is_applicable, cdf, compute, a, b, logit), is_open & ~is_applicable
    return cdf


def _compute_near_normal_cdf(a: Array, b: Array, logit: Array) -> Array:
    mean, sd, skewness = _compute_logit_cumulants(a, b)
    score = np.clip((logit - mean) / sd, -50, 50)
    return special.ndtr(score - skewness * (score * score - 1) / 6)


def compute_beta_logit_quantile(noise: Array, a: Array, b: Array) -> Array:
    """The logit keeps the precision of both a draw and its complement."""
    is_ordinary = (np.minimum(a, b) > 0.3) & (np.maximum(a, b) < LARGE_SHAPE) & (np.abs(noise) < 8)
    logit = recompute_where(is_ordinary, np.full(is_ordinary.shape, np.nan), _search_beta_logit, noise, a, b)
    if not (is_extreme := ~(logit < 9)).any():
        return logit
    constants = _compute_log_series_constant(a, b), _compute_log_series_constant(b, a)  # before they are broadcast
    return recompute_where(is_extreme, logit, _compute_extreme_beta_logit, noise, a, b, *constants)


def _search_beta_logit(noise: Array, a: Array, b: Array) -> Array:
    return special.logit(from_nearer_tail(noise, special.betaincinv, special.betainccinv, a, b))


def _search_smaller_side(noise: Array, a: Array, b: Array) -> Array:
    """Searches for the draw or for its complement, whichever is below 1/2."""
    tail, is_lower = special.ndtr(-np.abs(noise)), noise < 0
    tail_at_half = special.betainc(np.where(is_lower, a, b), np.where(is_lower, b, a), 0.5)
    is_small = (tail < tail_at_half) == is_lower
    sign = np.where(is_small, 1.0, -1.0)
    return sign * _search_beta_logit(sign * noise, np.where(is_small, a, b), np.where(is_small, b, a))


def _compute_extreme_beta_logit(
    noise: Array, a: Array, b: Array, lower_constant: Array, upper_constant: Array
) -> Array:
    near_zero = (special.log_ndtr(noise) + lower_constant) / a
    near_one = -(special.log_ndtr(-noise) + upper_constant) / b
    is_near_zero, is_near_one = near_zero + np.log1p(b) < LOG_NEGLIGIBLE, np.log1p(a) - near_one < LOG_NEGLIGIBLE
    is_valid = (a > 0) & (b > 0) & ~np.isnan(noise)
    logit = np.where(is_valid, np.where(is_near_zero, near_zero, near_one), np.nan)
    is_open = is_valid & ~is_near_zero & ~is_near_one
    for is_applicable, compute in (
        (np.minimum(a, b) > NORMAL_LIMIT, _compute_near_normal_logit),
        (b / GAMMA_LIMIT > a + 1, lambda z, a, b: compute_log_gamma_quantile(z, a) - np.log(b)),
        (a / GAMMA_LIMIT > b + 1, lambda z, a, b: np.log(a) - compute_log_gamma_quantile(-z, b)),
        (is_open, _search_smaller_side),
    ):
        logit, is_open = recompute_where(is_open & is_applicable, logit, compute, noise, a, b), is_open & ~is_applicable
    return logit


def _compute_near_normal_logit(noise: Array, a: Array, b: Array) -> Array:
    mean, sd, skewness = _compute_logit_cumulants(a, b)
    return mean + sd * (noise + skewness * (noise * noise - 1) / 6)
