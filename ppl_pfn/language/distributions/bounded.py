"""Distributions over an interval."""

from collections.abc import Callable

import numpy as np
from scipy import special

from ppl_pfn.language.distributions.family import (
    ALMOST_ONE,
    BETA_SHAPES,
    HIGH,
    HUGE,
    LOC,
    LOW,
    SCALE,
    TINY,
    Family,
    FisherTerms,
    Parameter,
    compute_normal_score,
    mask_log_prob,
    recompute_where,
)
from ppl_pfn.language.distributions.incomplete import compute_beta_cdf, compute_beta_logit_quantile
from ppl_pfn.language.distributions.location_scale import Normal
from ppl_pfn.language.distributions.saddle_point import LARGE_SHAPE, compute_binomial_deviance, compute_log_beta_mode
from ppl_pfn.language.support import UNIT, Support
from ppl_pfn.numerics.arrays import Array


class Uniform(Family):
    parameters = (Parameter("low"), Parameter("high"))

    def support(self, parameters: tuple[Support, ...], size: int) -> Support:
        return Support(parameters[0].low, parameters[1].high)

    def log_prob(self, value: Array, low: Array, high: Array) -> Array:
        return np.where((low <= value) & (value <= high), -np.log(high - low), -np.inf)

    def cdf(self, value: Array, low: Array, high: Array) -> Array:
        return np.clip((value - low) / (high - low), 0, 1)

    def transform_standard_normal(self, noise: Array, low: Array, high: Array) -> Array:
        return np.where(low <= high, low + (high - low) * special.ndtr(noise), np.nan)

    def compute_fisher_terms(self, low: Array, high: Array) -> FisherTerms:
        return [((low + high) / 2, 12 / (high - low) ** 2), (np.log(high - low), 2.0)]


def clip_shapes(a: Array, b: Array) -> tuple[Array, Array]:
    """A shape that has rounded to 0 or overflowed stands for its limit, which is a point mass at one end."""
    return np.clip(a, 1e-7 * TINY, 1e7 * HUGE), np.clip(b, 1e-7 * TINY, 1e7 * HUGE)


def _compute_sharp_beta_log_prob(value: Array, a: Array, b: Array) -> Array:
    log_p, log_q = np.log(value), np.log1p(-value)
    return compute_log_beta_mode(a, b) - compute_binomial_deviance(a, b, log_p, log_q) - log_p - log_q


class Beta(Family):
    parameters = BETA_SHAPES
    values = UNIT
    has_expensive_cdf = True

    def log_prob(self, value: Array, a: Array, b: Array) -> Array:
        log_prob = (a - 1) * np.log(value) + (b - 1) * np.log1p(-value) - special.betaln(a, b)
        log_prob = recompute_where(a + b > LARGE_SHAPE, log_prob, _compute_sharp_beta_log_prob, value, a, b)
        return mask_log_prob((value > 0) & (value < 1), log_prob)

    def cdf(self, value: Array, a: Array, b: Array) -> Array:
        return compute_beta_cdf(*clip_shapes(a, b), special.logit(np.clip(value, 0, 1)))

    def sf(self, value: Array, *parameters: Array) -> Array:
        return compute_beta_cdf(*clip_shapes(*parameters[::-1]), -special.logit(np.clip(value, 0, 1)))

    def transform_standard_normal(self, noise: Array, a: Array, b: Array) -> Array:
        return np.clip(special.expit(compute_beta_logit_quantile(noise, *clip_shapes(a, b))), TINY, ALMOST_ONE)

    def compute_fisher_terms(self, a: Array, b: Array) -> FisherTerms:
        precision = a * (b / (a + b)) + 0.5 * np.abs(a - b) / (a + b) / (1 + a * b)
        return [(np.log(a / b), precision), (np.log(a + b), 0.6)]


class _TruncatedExponential:
    """What a truncated normal becomes where its interval is far in a tail, or much narrower than its scale."""

    def __init__(self, loc: Array, scale: Array, low: Array, high: Array) -> None:
        self.sign = np.where(loc - low < high - loc, 1.0, -1.0)  # 1 where the density falls from `low`
        self.start, self.width = np.where(self.sign > 0, low, high), high - low
        self.rate = np.clip(np.abs(self.start - loc) / scale / scale, np.maximum(1e-17 / self.width, 1e-7 * TINY), HUGE)
        self.mass = -np.expm1(-self.rate * self.width)

    @staticmethod
    def is_applicable(loc: Array, scale: Array, low: Array, high: Array) -> Array:
        return (np.maximum(low - loc, loc - high) > 3e4 * scale) | (high - low < 1e-4 * scale)

    def log_prob(self, value: Array) -> Array:
        return np.log(self.rate / self.mass) - self.rate * np.abs(value - self.start)

    def cdf(self, value: Array) -> Array:
        distance = np.clip(self.sign * (value - self.start), 0, self.width)
        beyond = np.exp(-self.rate * distance) * -np.expm1(-self.rate * (self.width - distance))
        return np.where(self.sign > 0, -np.expm1(-self.rate * distance), np.nan_to_num(beyond)) / self.mass

    def compute_quantile(self, noise: Array) -> Array:
        nearer = -np.log1p(-self.mass * special.ndtr(self.sign * noise))
        further = -np.log(np.exp(-self.rate * self.width) + self.mass * special.ndtr(-self.sign * noise))
        return self.start + self.sign * np.where(nearer < 1, nearer, further) / self.rate


def _recompute_exponential_limit(
    result: Array, method: Callable[[_TruncatedExponential, Array], Array], value: Array, *parameters: Array
) -> Array:
    is_limit = _TruncatedExponential.is_applicable(*parameters)
    return recompute_where(
        is_limit, result, lambda x, *rest: method(_TruncatedExponential(*rest), x), value, *parameters
    )


class TruncatedNormal(Family):
    parameters = (LOC, SCALE, LOW, HIGH)
    has_expensive_cdf = True
    _normal = Normal()

    def support(self, parameters: tuple[Support, ...], size: int) -> Support:
        return Support(parameters[2].low, parameters[3].high)

    @staticmethod
    def _compute_log_mass(a: Array, b: Array) -> Array:
        """log P(a < standard normal < b), from the tail in which it does not cancel."""
        near, far = special.log_ndtr(np.minimum(b, -a)), special.log_ndtr(np.minimum(a, -b))
        return np.where((a == b) | (near == -np.inf), -np.inf, near + np.log(-np.expm1(far - near)))

    def log_prob(self, value: Array, loc: Array, scale: Array, low: Array, high: Array) -> Array:
        kept = self._compute_log_mass((low - loc) / scale, (high - loc) / scale)
        log_prob = self._normal.log_prob(value, loc, scale) - kept
        log_prob = _recompute_exponential_limit(log_prob, _TruncatedExponential.log_prob, value, loc, scale, low, high)
        return mask_log_prob((low <= value) & (value <= high), log_prob)

    def cdf(self, value: Array, loc: Array, scale: Array, low: Array, high: Array) -> Array:
        a, b, t = (low - loc) / scale, (high - loc) / scale, (np.clip(value, low, high) - loc) / scale
        cdf = np.exp(self._compute_log_mass(a, t) - self._compute_log_mass(a, b))
        return _recompute_exponential_limit(cdf, _TruncatedExponential.cdf, value, loc, scale, low, high)

    def sf(self, value: Array, *parameters: Array) -> Array:
        loc, scale, low, high = parameters
        return self.cdf(-value, -loc, scale, -high, -low)

    def transform_standard_normal(self, noise: Array, loc: Array, scale: Array, low: Array, high: Array) -> Array:
        a, b = (low - loc) / scale, (high - loc) / scale
        kept = self._compute_log_mass(a, b)
        below = np.logaddexp(special.log_ndtr(a), kept + special.log_ndtr(noise))
        above = np.logaddexp(special.log_ndtr(-b), kept + special.log_ndtr(-noise))
        draw = loc + scale * compute_normal_score(below, above)
        draw = _recompute_exponential_limit(draw, _TruncatedExponential.compute_quantile, noise, loc, scale, low, high)
        return np.clip(draw, low, high)

    def compute_fisher_terms(self, loc: Array, scale: Array, low: Array, high: Array) -> FisherTerms:
        return self._normal.compute_fisher_terms(loc, scale)
