"""Asymmetric distributions: over all the reals, and the power law above a threshold."""

import functools
import math

import numpy as np
from scipy import special

from ppl_pfn.language.distributions.family import (
    HUGE,
    LOC,
    SCALE,
    Family,
    FisherTerms,
    Parameter,
    mask_log_prob,
    recompute_where,
)
from ppl_pfn.language.distributions.location_scale import LOG_ROOT_TAU
from ppl_pfn.language.distributions.quantile_search import search_quantile
from ppl_pfn.language.functions import NUMPY, Library
from ppl_pfn.language.support import POSITIVE, Support
from ppl_pfn.numerics.arrays import Array

MAX_ALPHA = 1e12  # a skew normal is a half normal by then
MAX_STANDARD_QUANTILE = 1e3
THIN_TAIL_SCORE = -3.0  # of alpha * t, below which the CDF's two terms cancel

_get_laguerre_rule = functools.cache(lambda: np.polynomial.laguerre.laggauss(20))


def _compute_thin_log_cdf(t: Array, alpha: Array) -> Array:
    """The CDF is the integral of exp(-t² (1 + x²) / 2) / (π (1 + x²)) over x above `alpha`."""
    nodes, weights = _get_laguerre_rule()
    squares = alpha**2 + 2 * nodes[:, None] / t**2
    return np.log(weights @ (1 / (np.sqrt(squares) * (1 + squares))) / (math.pi * t**2)) - t**2 * (1 + alpha**2) / 2


class SkewNormal(Family):
    parameters = (LOC, SCALE, Parameter("alpha"))
    has_expensive_cdf = True

    def log_prob(self, value: Array, loc: Array, scale: Array, alpha: Array, m: Library = NUMPY) -> Array:
        t = (value - loc) / scale
        return m.special.log_ndtr(alpha * t) - 0.5 * t * t + (math.log(2) - LOG_ROOT_TAU - m.xp.log(scale))

    def cdf(self, value: Array, loc: Array, scale: Array, alpha: Array) -> Array:
        t, alpha = np.clip((value - loc) / scale, -1e100, 1e100), np.clip(alpha, -MAX_ALPHA, MAX_ALPHA)
        return np.clip(special.ndtr(t) - 2 * special.owens_t(t, alpha), 0, 1)

    def log_cdf(self, value: Array, *parameters: Array) -> Array:
        loc, scale, alpha = parameters
        t, alpha = np.maximum((value - loc) / scale, -1e100), np.minimum(alpha, MAX_ALPHA)
        is_thin = (t < 0) & (alpha * t < THIN_TAIL_SCORE)
        return recompute_where(is_thin, super().log_cdf(value, *parameters), _compute_thin_log_cdf, t, alpha)

    def log_sf(self, value: Array, *parameters: Array) -> Array:
        loc, scale, alpha = parameters
        return self.log_cdf(-value, -loc, scale, -alpha)

    def transform_standard_normal(self, noise: Array, loc: Array, scale: Array, alpha: Array) -> Array:
        alpha = np.clip(alpha, -MAX_ALPHA, MAX_ALPHA)
        mean, sd = _compute_standard_moments(alpha)
        standard = np.zeros(()), np.ones(()), alpha
        return loc + scale * search_quantile(self, noise, mean + sd * noise, MAX_STANDARD_QUANTILE, *standard)

    def compute_fisher_terms(self, loc: Array, scale: Array, alpha: Array) -> FisherTerms:
        """Of the mean, the log sd and the skewness, as near a normal; and of the edge at a large `alpha`."""
        mean, sd = _compute_standard_moments(alpha)
        skewness, steepness = (2 - math.pi / 2) * (mean / sd) ** 3, np.hypot(1, np.minimum(np.abs(alpha), MAX_ALPHA))
        moments = [(loc + scale * mean, (scale * sd) ** -2.0), (np.log(scale * sd), 2.0), (skewness, 1 / 6)]
        return [*moments, (loc, 0.7 * mean**4 * steepness / scale**2), (np.log(steepness), 0.5 * mean**4 / steepness)]


def _compute_standard_moments(alpha: Array) -> tuple[Array, Array]:
    mean = math.sqrt(2 / math.pi) * alpha / np.hypot(1, alpha)
    return mean, np.sqrt(1 - mean**2)


class AsymmetricLaplace(Family):
    """The left tail has the scale `scale * asymmetry`, and the right one `scale / asymmetry`."""

    parameters = (LOC, SCALE, Parameter("asymmetry", POSITIVE))

    def log_prob(self, value: Array, loc: Array, scale: Array, asymmetry: Array) -> Array:
        t = (value - loc) / scale
        return np.minimum(t / asymmetry, -t * asymmetry) - np.log(scale) - np.log(asymmetry + 1 / asymmetry)

    def cdf(self, value: Array, *parameters: Array) -> Array:
        return np.exp(self.log_cdf(value, *parameters))

    def log_cdf(self, value: Array, *parameters: Array) -> Array:
        loc, scale, asymmetry = parameters
        t, logit = (value - loc) / scale, 2 * np.log(asymmetry)  # of the mass below `loc`
        right_mass = -special.expit(-logit) * np.expm1(-np.maximum(t, 0) * asymmetry)
        return np.where(t <= 0, special.log_expit(logit) + t / asymmetry, np.log(special.expit(logit) + right_mass))

    def log_sf(self, value: Array, *parameters: Array) -> Array:
        loc, scale, asymmetry = parameters
        return self.log_cdf(-value, -loc, scale, 1 / asymmetry)

    def transform_standard_normal(self, noise: Array, loc: Array, scale: Array, asymmetry: Array) -> Array:
        logit = 2 * np.log(asymmetry)
        left, right = (special.log_ndtr(side * noise) - special.log_expit(side * logit) for side in (1, -1))
        return loc + scale * np.where(left < right, left * asymmetry, -right / asymmetry)

    def compute_fisher_terms(self, loc: Array, scale: Array, asymmetry: Array) -> FisherTerms:
        return [(loc, scale**-2.0), (np.log(scale), 1.0), (np.log(asymmetry), 1.0)]


class Pareto(Family):
    parameters = (SCALE, Parameter("alpha", POSITIVE))
    values = POSITIVE

    def support(self, parameters: tuple[Support, ...], size: int) -> Support:
        return Support(max(parameters[0].low, 0.0))

    def log_prob(self, value: Array, scale: Array, alpha: Array) -> Array:
        return mask_log_prob(value >= scale, np.log(alpha) - np.log(value) + self.log_sf(value, scale, alpha))

    def cdf(self, value: Array, scale: Array, alpha: Array) -> Array:
        return -np.expm1(self.log_sf(value, scale, alpha))

    def log_sf(self, value: Array, *parameters: Array) -> Array:
        scale, alpha = parameters
        return alpha * (np.log(scale) - np.log(np.maximum(value, scale)))

    def transform_standard_normal(self, noise: Array, scale: Array, alpha: Array) -> Array:
        log_values = np.log(scale) - special.log_ndtr(-noise) / alpha
        values = np.minimum(np.exp(log_values), HUGE)
        return np.maximum(values, scale)

    def compute_fisher_terms(self, scale: Array, alpha: Array) -> FisherTerms:
        return [(np.log(scale) + 1 / alpha, alpha**2), (np.log(scale), alpha**2)]

    def tail_index(self, *parameters: Array) -> Array | float:
        return parameters[1]
