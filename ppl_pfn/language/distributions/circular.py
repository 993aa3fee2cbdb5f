"""Distributions of an angle, from -π to π."""

import functools
import math

import numpy as np
from scipy import special

from ppl_pfn.language.distributions.family import CONCENTRATION, LOC, Family, FisherTerms, mask_log_prob
from ppl_pfn.language.distributions.quantile_search import search_quantile
from ppl_pfn.language.support import Support
from ppl_pfn.numerics.arrays import Array

NEGLIGIBLE_LOG_DROP = 30.0

_get_legendre_rule = functools.cache(lambda: np.polynomial.legendre.leggauss(20))


def _wrap_angle(angle: Array) -> Array:
    return angle - math.tau * np.rint(angle / math.tau)


def _compute_log_density(offset: Array, concentration: Array) -> Array:
    return -2 * concentration * np.sin(offset / 2) ** 2 - np.log(math.tau * special.i0e(concentration))


def _compute_centered_tail(offset: Array, concentration: Array) -> Array:
    """The mass from `abs(offset)` to π, around a mode at 0, by Gauss-Legendre quadrature as far as it matters."""
    start = np.abs(offset)
    haversine = np.sin(start / 2) ** 2 + NEGLIGIBLE_LOG_DROP / (2 * concentration)
    haversine = np.minimum(haversine, 1)
    end = 2 * np.arcsin(np.sqrt(haversine))
    middle, radius = (start + end) / 4, (end - start) / 4  # of half the angle
    total = sum(
        weight * np.exp(-2 * concentration * np.sin(middle + radius * node) ** 2)
        for node, weight in zip(*_get_legendre_rule(), strict=True)
    )
    return total * radius / (math.pi * special.i0e(concentration))


class VonMises(Family):
    parameters = (LOC, CONCENTRATION)
    values = Support(-math.pi, math.pi)
    has_expensive_cdf = True

    def log_prob(self, value: Array, loc: Array, concentration: Array) -> Array:
        return mask_log_prob(np.abs(value) <= math.pi, _compute_log_density(value - loc, concentration))

    def cdf(self, value: Array, loc: Array, concentration: Array) -> Array:
        """From the tails on each side of the mode, so that an arc which lacks the mode keeps its precision."""
        mode = _wrap_angle(loc)
        first, last = _wrap_angle(-math.pi - mode), _wrap_angle(np.clip(value, -math.pi, math.pi) - mode)
        start = np.where(first <= 0, 1, -1) * _compute_centered_tail(first, concentration)
        end = np.where(last < 0, 1, -1) * _compute_centered_tail(last, concentration)
        cdf = np.clip(end - start + (mode <= value), 0, 1)
        return np.where(np.abs(value) >= math.pi, (value > 0) + 0 * start, cdf)

    def sf(self, value: Array, *parameters: Array) -> Array:
        return self.cdf(-value, -parameters[0], parameters[1])

    def transform_standard_normal(self, noise: Array, loc: Array, concentration: Array) -> Array:
        uniform = math.pi * (2 * special.ndtr(noise) - 1)
        start = np.where(concentration > 1, _wrap_angle(loc) + noise / np.sqrt(concentration), uniform)
        return search_quantile(self, noise, start, math.pi, loc, concentration)

    def compute_fisher_terms(self, loc: Array, concentration: Array) -> FisherTerms:
        mean_cosine = special.i1e(concentration) / special.i0e(concentration)
        return [(loc, concentration * mean_cosine), (np.log(concentration), 0.5 / (1 + concentration**-2.0))]
