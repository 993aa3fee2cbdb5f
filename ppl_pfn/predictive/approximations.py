"""Normalising transformations, in place of incomplete beta and gamma functions, for mixtures of many components.

They are several times quicker. Each applies only where its error is far below the mixture's Monte Carlo error.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from ppl_pfn.interpreter.evaluator import Evaluator
from ppl_pfn.language.distributions.counts import NegativeBinomial2, Poisson
from ppl_pfn.language.distributions.discrete import Binomial
from ppl_pfn.language.distributions.family import recompute_where
from ppl_pfn.language.distributions.location_scale import StudentT
from ppl_pfn.language.graph import Node
from ppl_pfn.numerics.arrays import PARTICLE_AXIS, Array, log1p

MIN_PARTICLE_COUNT = 32
MAX_CDF_ERROR = 4e-4
MIN_DF, MAX_DF = 2.5, 1e12
MAX_LOG_T_RATIO = 3.5  # of 1 + t**2 / df, up to which the series holds
MIN_BETA_SHAPE, MAX_BETA_SHAPE = 3.0, 1e8
MIN_UNTABULATED_COUNT = 50  # below it, an unbounded count's masses are quicker to sum
MAX_LOGIT = 15.0
MIN_COUNT_VARIANCE, MAX_COUNT_VARIANCE, MAX_COUNT_SKEWNESS = 1.5, 1e20, 1.7


class ApproximateEvaluator(Evaluator):
    """A CDF is within `MAX_CDF_ERROR`. A draw is only for a lattice, whose weights the CDF corrects."""

    def cdf(self, node: Node, value: Array, *parameters: Array) -> Array:
        if _has_many_particles(parameters):
            if type(node.attr) is StudentT:
                df, loc, scale = parameters
                log_ratios = log1p(np.square((value - loc) / scale) / df)
                cdf = special.ndtr(np.copysign(_normalize_t(log_ratios, df), value - loc))
                is_accurate = _is_ordinary_df(df) & (log_ratios < MAX_LOG_T_RATIO)
                return recompute_where(~is_accurate, cdf, node.attr.cdf, value, *parameters)
            if type(node.attr) in _BETA_ARGUMENTS:
                get_arguments = _BETA_ARGUMENTS[type(node.attr)]
                a, b, logit = get_arguments(value, *parameters)
                is_accurate = _is_ordinary_shape(a) & _is_ordinary_shape(b) & (np.abs(logit) < MAX_LOGIT)
                if type(node.attr) is NegativeBinomial2:
                    is_accurate &= value >= MIN_UNTABULATED_COUNT
                return _select(
                    is_accurate,
                    lambda *args: _approximate_beta_cdf(*get_arguments(*args)),
                    node.attr.cdf,
                    value,
                    *parameters,
                )
        return super().cdf(node, value, *parameters)

    def draw(self, node: Node, *parameters: Array) -> Array:
        noise, compute_exact = self.noise[node], node.attr.transform_standard_normal
        if _has_many_particles(parameters):
            if type(node.attr) is StudentT:
                df, loc, scale = parameters
                log_ratios = _invert_t(np.abs(noise), df)
                draws = loc + np.sign(noise) * scale * np.sqrt(df * np.expm1(log_ratios))
                is_accurate = _is_ordinary_df(df) & (log_ratios < MAX_LOG_T_RATIO)
                return recompute_where(~is_accurate, draws, compute_exact, noise, *parameters)
            if type(node.attr) in _COUNT_MOMENTS:
                mean, variance, skewness, high = _COUNT_MOMENTS[type(node.attr)](*parameters)
                is_accurate = (variance > MIN_COUNT_VARIANCE) & (variance < MAX_COUNT_VARIANCE)
                is_accurate &= np.abs(skewness) < MAX_COUNT_SKEWNESS
                draws = np.rint(_approximate_pearson_quantile(noise, mean, variance - 1 / 12, skewness)).clip(0, high)
                if is_accurate.mean() < 0.5:  # the family shares work between the draws of one distribution
                    return np.where(is_accurate, draws, compute_exact(noise, *parameters))
                return recompute_where(~is_accurate, draws, compute_exact, noise, *parameters)
        return super().draw(node, *parameters)


def _has_many_particles(parameters: tuple[Array, ...]) -> bool:
    return any(parameter.shape[PARTICLE_AXIS] >= MIN_PARTICLE_COUNT for parameter in parameters)


def _select(
    is_accurate: Array, approximate: Callable[..., Array], compute_exact: Callable[..., Array], *arguments: Array
) -> Array:
    """Whichever applies to most items runs on the unbroadcast `arguments`."""
    if is_accurate.mean() < 0.5:
        return recompute_where(is_accurate, compute_exact(*arguments), approximate, *arguments)
    return recompute_where(~is_accurate, approximate(*arguments), compute_exact, *arguments)


def _is_ordinary_df(df: Array) -> Array:
    return (df >= MIN_DF) & (df < MAX_DF)


def _is_ordinary_shape(shape: Array) -> Array:
    return (shape >= MIN_BETA_SHAPE) & (shape < MAX_BETA_SHAPE)


def _compute_t_factor(squares: Array, df: Array) -> Array:
    """Hill's (1970) series for a Student-t's normal score, divided by the root of its first term `squares`."""
    divisor = 48 * np.square(df - 0.5)
    remainder = (((-0.4 * squares - 3.3) * squares - 24) * squares - 85.5) / (0.8 * squares * squares + (100 + divisor))
    return (remainder + squares + 3) / divisor + 1


def _normalize_t(log_ratios: Array, df: Array) -> Array:
    """The absolute normal score, from log(1 + t**2 / df)."""
    squares = (df - 0.5) * log_ratios
    return _compute_t_factor(squares, df) * np.sqrt(squares)


def _invert_t(scores: Array, df: Array) -> Array:
    """The inverse of `_normalize_t`, by fixed-point iteration."""
    squares = np.square(scores / (1 + (scores * scores + 3) / (48 * np.square(df - 0.5))))
    for _ in range(3):
        squares = np.square(scores / _compute_t_factor(squares, df))
    return squares / (df - 0.5)


def _approximate_beta_cdf(a: Array, b: Array, logit: Array) -> Array:
    """Peizer and Pratt's (1968) approximation of `compute_beta_cdf`."""
    upper = 1 / (1 + np.exp(logit))
    lower, total = 1 - upper, a + b - 1
    upper_mean, lower_mean = total * upper, total * lower
    excess = (b - 0.5) - upper_mean
    shift = excess + (1 / 6 - upper / 3) + 0.02 * (lower / b - upper / a + (lower - 0.5) / (total + 1))
    excess = np.where(np.abs(excess) < 1e-3, 1e-3, excess)  # the deviance over its square is smooth at 0
    deviance = (upper_mean + excess) * np.log1p(excess / upper_mean) + (lower_mean - excess) * np.log1p(
        -excess / lower_mean
    )
    return special.ndtr(shift / np.abs(excess) * np.sqrt(np.abs(deviance) * (2 / (1 + 1 / (6 * total)))))


def _approximate_pearson_quantile(noise: Array, mean: Array, variance: Array, skewness: Array) -> Array:
    """Of the shifted gamma with these moments, by Wilson and Hilferty's cube, expanded so that no skewness divides."""
    shifted = noise - skewness / 6
    step = shifted * (skewness / 6)
    return mean + np.sqrt(variance) * shifted * (1 + step * (1 + step / 3))


def _compute_binomial_moments(total: Array, logits: Array) -> tuple[Array, Array, Array, Array | float]:
    p = special.expit(logits)
    variance = total * p * (1 - p)
    return total * p, variance, (1 - 2 * p) / np.sqrt(variance), total


def _compute_count_moments(
    log_mean: Array, concentration: Array | float = np.inf
) -> tuple[Array, Array, Array, Array | float]:
    mean = np.exp(log_mean)
    dispersion = 1 + mean / concentration
    return mean, mean * dispersion, (2 * dispersion - 1) / np.sqrt(mean * dispersion), np.inf


# The mean, the variance, the skewness and the largest value.
_COUNT_MOMENTS: dict[type, Callable[..., tuple[Array, Array, Array, Array | float]]] = {
    Binomial: _compute_binomial_moments,
    NegativeBinomial2: _compute_count_moments,
    Poisson: _compute_count_moments,
}
# The arguments of `compute_beta_cdf` that give the CDF at a value.
_BETA_ARGUMENTS: dict[type, Callable[..., tuple[Array, Array, Array]]] = {
    Binomial: lambda value, total, logits: (total - np.floor(value), np.floor(value) + 1, -logits),
    NegativeBinomial2: lambda value, log_mean, shape: (shape, np.floor(value) + 1, np.log(shape) - log_mean),
}
