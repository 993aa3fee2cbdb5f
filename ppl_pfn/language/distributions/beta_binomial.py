"""The beta-binomial distribution, whose CDF has no closed form."""

import numpy as np
from scipy import special

from ppl_pfn.language.distributions.bounded import clip_shapes
from ppl_pfn.language.distributions.discrete import MAX_EXACT_COUNT, TOTAL_COUNT, count_quantile, is_count
from ppl_pfn.language.distributions.family import BETA_SHAPES, Family, FisherTerms, mask_log_prob, recompute_where
from ppl_pfn.language.distributions.incomplete import compute_beta_cdf, compute_beta_logit_quantile
from ppl_pfn.language.distributions.saddle_point import (
    LARGE_COUNT,
    LARGE_SHAPE,
    compute_deviance,
    compute_log1p_ratio,
    compute_log_beta_mode,
    compute_log_binomial_mode,
)
from ppl_pfn.language.support import COUNT, Support
from ppl_pfn.numerics.arrays import Array

MAX_SUMMED = 512  # terms of the CDF; past them, an integral is cheaper
_GRID = np.linspace(-3.6, 3.6, 49)


class BetaBinomial(Family):
    parameters = (*BETA_SHAPES, TOTAL_COUNT)
    values = COUNT
    has_expensive_cdf = True

    def support(self, parameters: tuple[Support, ...], size: int) -> Support:
        return Support(0.0, parameters[2].high, integer=True)

    def log_prob(self, value: Array, a: Array, b: Array, total: Array) -> Array:
        a, b = clip_shapes(a, b)
        log_coefficient = -np.log1p(total) - special.betaln(value + 1, total - value + 1)
        kernel = special.betaln(value + a, total - value + b) - special.betaln(a, b)
        is_large = (a + b > LARGE_SHAPE) | (total > LARGE_COUNT)
        log_prob = recompute_where(is_large, log_coefficient + kernel, _compute_large_log_prob, value, a, b, total)
        return mask_log_prob(is_count(value) & (value <= total), log_prob)

    def cdf(self, value: Array, a: Array, b: Array, total: Array) -> Array:
        k, (a, b) = np.floor(value), clip_shapes(a, b)
        few = (k < total) & (k < MAX_SUMMED)
        result = self._sum_masses(np.where(few, k, -1), a, b, total)
        if (many := np.broadcast_to((k < total) & ~few, result.shape)).any():
            # There are at most k successes where the chance is below the next order statistic of uniform draws.
            shapes = (np.broadcast_to(shape, result.shape)[many] for shape in (a, b, k + 1, total - k))
            result[many] = _compute_probability_less(*shapes)
        return np.where(k >= total, 1.0, np.minimum(result, 1))

    def sf(self, value: Array, *parameters: Array) -> Array:
        a, b, total = parameters
        return self.cdf(total - np.floor(value) - 1, b, a, total)

    def _sum_masses(self, last: Array, a: Array, b: Array, total: Array) -> Array:
        log_term = self.log_prob(np.zeros(()), a, b, total)
        running, result = np.exp(log_term), np.zeros(np.broadcast_shapes(last.shape, log_term.shape))
        requested = set(np.unique(last).tolist())
        for k in range(int(max(requested, default=-1)) + 1):
            if k in requested:
                np.copyto(result, running, where=last == k)
            log_term = log_term + np.log((total - k) / (k + 1)) + np.log((k + a) / (total - k - 1 + b))
            running = running + np.exp(log_term)
        return result + 0 * (a + b)  # an invalid shape stays NaN

    def transform_standard_normal(self, noise: Array, a: Array, b: Array, total: Array) -> Array:
        a, b = clip_shapes(a, b)
        logit = np.log(a) - np.log(b) + noise * np.sqrt(1 / a + 1 / b)
        guess = total * special.expit(
            recompute_where(total > MAX_EXACT_COUNT, logit, compute_beta_logit_quantile, noise, a, b)
        )
        return count_quantile(self, noise, guess, a, b, total)

    def compute_fisher_terms(self, a: Array, b: Array, total: Array) -> FisherTerms:
        a, b = clip_shapes(a, b)
        size = a + b
        excess = np.maximum(total - 1, 0) / (size + total)  # the fraction of the variance beyond a binomial's
        return [
            (np.log(a) - np.log(b), total * (a / size) * (b / size) * (1 - excess)),
            (np.log(size), 0.5 * excess**2),
        ]


def _compute_large_log_prob(value: Array, a: Array, b: Array, total: Array) -> Array:
    """Likelihood times prior over posterior, all at the posterior mean of the success probability."""
    size, failures = a + b, total - value
    log_prob = compute_log_binomial_mode(value, failures) + compute_log_beta_mode(a, b)
    log_prob -= compute_log_beta_mode(a + value, b + failures)
    for shape, count in ((a, value), (b, failures)):
        for part, whole, other_part, other_whole in ((shape, size, count, total), (count, total, shape, size)):
            log_ratio = compute_log1p_ratio(other_part, part) - compute_log1p_ratio(other_whole, whole)
            log_prob -= compute_deviance(part, (shape + count) * (whole / (size + total)), log_ratio)
    return log_prob


def _compute_probability_less(a: Array, b: Array, c: Array, d: Array) -> Array:
    """P(Beta(a, b) < Beta(c, d)), by the trapezoid rule over the log odds of the narrower one."""
    swap = 1 / a + 1 / b < 1 / c + 1 / d
    a, b, c, d = (np.where(swap, mirrored, shape) for mirrored, shape in ((d, a), (c, b), (b, c), (a, d)))
    centre, width = np.log(c) - np.log(d), np.sqrt(1 / c + 1 / d)
    is_normal = width < 1e-4  # the exact log weights would cancel
    chance, mass = np.zeros(a.shape), np.zeros(a.shape)
    for point in _GRID:
        logit = centre + width * np.sinh(point)
        log_weight = c * (special.log_expit(logit) - special.log_expit(centre))
        log_weight += d * (special.log_expit(-logit) - special.log_expit(-centre))
        weight = np.cosh(point) * np.exp(np.where(is_normal, -0.5 * np.sinh(point) ** 2, log_weight))
        chance, mass = chance + weight * compute_beta_cdf(a, b, logit), mass + weight
    return chance / mass
