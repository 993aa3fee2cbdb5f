"""Distributions of a positive number."""

import math
from typing import ClassVar

import numpy as np
from scipy import special

from ppl_pfn.language.distributions.family import (
    CONCENTRATION,
    DF,
    HUGE,
    LOC,
    RATE,
    SCALE,
    TINY,
    Family,
    FisherTerms,
    Parameter,
    mask_log_prob,
    recompute_where,
)
from ppl_pfn.language.distributions.incomplete import (
    compute_beta_cdf,
    compute_beta_logit_quantile,
    compute_gamma_quantile,
    compute_gamma_tail,
    compute_log_gamma_quantile,
)
from ppl_pfn.language.distributions.location_scale import (
    MAX_DF,
    SMALL_DF,
    Cauchy,
    LocationScale,
    Normal,
    StudentT,
    compute_t_logit,
)
from ppl_pfn.language.distributions.saddle_point import LARGE_SHAPE, compute_deviance, compute_log_poisson_mode
from ppl_pfn.language.support import POSITIVE
from ppl_pfn.numerics.arrays import Array


class Half(Family):
    """The absolute value of a centred distribution."""

    parameters: tuple[Parameter, ...] = (SCALE,)
    values = POSITIVE
    whole: ClassVar[LocationScale]

    def _insert_zero_loc(self, parameters: tuple[Array, ...]) -> tuple[Array, ...]:
        return (*parameters[:-1], np.zeros(()), parameters[-1])

    def log_prob(self, value: Array, *parameters: Array) -> Array:
        return mask_log_prob(value >= 0, self.whole.log_prob(value, *self._insert_zero_loc(parameters)) + math.log(2))

    def log_sf(self, value: Array, *parameters: Array) -> Array:
        return np.minimum(self.whole.log_sf(np.maximum(value, 0), *self._insert_zero_loc(parameters)) + math.log(2), 0)

    def transform_standard_normal(self, noise: Array, *parameters: Array) -> Array:
        *shape, scale = parameters
        # Near zero, 1/2 - p/2 rounds p away; there the density is flat, and the quantile is linear in p.
        small = special.ndtr(noise) / (2 * np.exp(self.whole.standard_log_prob(np.zeros(()), *shape)))
        large = -self.whole.standard_transform(special.ndtri(special.ndtr(-noise) / 2), *shape)
        return np.clip(scale * np.where(noise < -4.5, small, large), TINY, HUGE)

    def compute_fisher_terms(self, *parameters: Array) -> FisherTerms:
        return self.whole.compute_fisher_terms(*self._insert_zero_loc(parameters))[1:]

    def tail_index(self, *parameters: Array) -> Array | float:
        return self.whole.tail_index(*parameters)


class HalfNormal(Half):
    whole = Normal()

    def cdf(self, value: Array, scale: Array) -> Array:
        return special.erf(np.maximum(value, 0) * (math.sqrt(0.5) / scale))


class HalfCauchy(Half):
    whole = Cauchy()

    def cdf(self, value: Array, scale: Array) -> Array:
        return np.arctan(np.maximum(value, 0) / scale) * (2 / math.pi)


class HalfStudentT(Half):
    parameters = (DF, SCALE)
    whole = StudentT()
    has_expensive_cdf = True

    def cdf(self, value: Array, df: Array, scale: Array) -> Array:
        df = np.minimum(df, MAX_DF)
        return compute_beta_cdf(np.asarray(0.5), df / 2, compute_t_logit(np.maximum(value, 0), df, scale))

    def transform_standard_normal(self, noise: Array, *parameters: Array) -> Array:
        draw = super().transform_standard_normal(noise, *parameters)
        return recompute_where(parameters[0] < SMALL_DF, draw, self._compute_heavy_draw, noise, *parameters)

    @staticmethod
    def _compute_heavy_draw(noise: Array, df: Array, scale: Array) -> Array:
        logit = compute_beta_logit_quantile(noise, np.asarray(0.5), df / 2)
        return np.clip(np.exp(0.5 * (logit + np.log(df)) + np.log(scale)), TINY, HUGE)


class LogNormal(Family):
    parameters = (LOC, SCALE)
    values = POSITIVE
    _normal = Normal()

    def log_prob(self, value: Array, loc: Array, scale: Array) -> Array:
        return mask_log_prob(value > 0, self._normal.log_prob(np.log(value), loc, scale) - np.log(value))

    def cdf(self, value: Array, loc: Array, scale: Array) -> Array:
        return self._normal.cdf(np.log(np.maximum(value, 0)), loc, scale)

    def log_cdf(self, value: Array, *parameters: Array) -> Array:
        return self._normal.log_cdf(np.log(np.maximum(value, 0)), *parameters)

    def log_sf(self, value: Array, *parameters: Array) -> Array:
        return self._normal.log_sf(np.log(np.maximum(value, 0)), *parameters)

    def transform_standard_normal(self, noise: Array, loc: Array, scale: Array) -> Array:
        return np.clip(np.exp(loc + scale * noise), TINY, HUGE)

    def score(self, position: int, value: Array, *parameters: Array) -> Array | None:
        return self._normal.score(position, np.log(value), *parameters)

    def compute_fisher_terms(self, loc: Array, scale: Array) -> FisherTerms:
        return self._normal.compute_fisher_terms(loc, scale)


class Exponential(Family):
    parameters = (RATE,)
    values = POSITIVE

    def log_prob(self, value: Array, rate: Array) -> Array:
        return mask_log_prob(value >= 0, np.log(rate) - rate * value)

    def cdf(self, value: Array, rate: Array) -> Array:
        return -np.expm1(self.log_sf(value, rate))

    def log_sf(self, value: Array, *parameters: Array) -> Array:
        return -parameters[0] * np.maximum(value, 0)

    def transform_standard_normal(self, noise: Array, rate: Array) -> Array:
        return np.clip(-special.log_ndtr(-noise) / rate, TINY, HUGE)

    def compute_fisher_terms(self, rate: Array) -> FisherTerms:
        return [(-np.log(rate), 1.0)]


def _compute_sharp_gamma_log_prob(value: Array, concentration: Array, rate: Array) -> Array:
    log_ratio = np.log(value / (concentration / rate))
    log_ratio = np.where(np.abs(log_ratio) < 600, log_ratio, np.log(value) + np.log(rate) - np.log(concentration))
    deviance = np.where(rate * value < np.inf, compute_deviance(concentration, rate * value, log_ratio), np.inf)
    return compute_log_poisson_mode(concentration) - deviance + np.log(concentration) - np.log(value)


def _compute_underflowed_gamma_draw(noise: Array, concentration: Array, rate: Array) -> Array:
    return np.exp(compute_log_gamma_quantile(noise, concentration) - np.log(rate))


class Gamma(Family):
    parameters = (CONCENTRATION, RATE)
    values = POSITIVE
    has_expensive_cdf = True

    def log_prob(self, value: Array, concentration: Array, rate: Array) -> Array:
        kernel = (concentration - 1) * np.log(value) - rate * value
        log_prob = kernel + concentration * np.log(rate) - special.gammaln(concentration)
        is_sharp = concentration > LARGE_SHAPE
        log_prob = recompute_where(is_sharp, log_prob, _compute_sharp_gamma_log_prob, value, concentration, rate)
        return mask_log_prob(value > 0, log_prob)

    @staticmethod
    def _compute_tail(value: Array, concentration: Array, rate: Array, upper: bool) -> Array:
        value = np.maximum(value, 0)
        return compute_gamma_tail(concentration, rate * value, upper, np.log(rate) + np.log(value))

    def cdf(self, value: Array, concentration: Array, rate: Array) -> Array:
        return self._compute_tail(value, concentration, rate, upper=False)

    def sf(self, value: Array, *parameters: Array) -> Array:
        return self._compute_tail(value, parameters[0], parameters[1], upper=True)

    def transform_standard_normal(self, noise: Array, concentration: Array, rate: Array) -> Array:
        standard = compute_gamma_quantile(noise, concentration)
        is_underflowed = ~(standard > TINY)
        draw = recompute_where(
            is_underflowed, standard / rate, _compute_underflowed_gamma_draw, noise, concentration, rate
        )
        return np.clip(draw, TINY, HUGE)

    def compute_fisher_terms(self, concentration: Array, rate: Array) -> FisherTerms:
        return [(np.log(concentration / rate), concentration), (np.log(concentration), 0.5 + 0.5 / (1 + concentration))]


class InverseGamma(Family):
    parameters = (CONCENTRATION, RATE)
    values = POSITIVE
    has_expensive_cdf = True
    _gamma = Gamma()

    def log_prob(self, value: Array, concentration: Array, rate: Array) -> Array:
        return mask_log_prob(value > 0, self._gamma.log_prob(1 / value, concentration, rate) - 2 * np.log(value))

    def cdf(self, value: Array, concentration: Array, rate: Array) -> Array:
        return self._gamma.sf(1 / np.where(value > 0, value, 0.0), concentration, rate)

    def sf(self, value: Array, *parameters: Array) -> Array:
        return self._gamma.cdf(1 / np.where(value > 0, value, 0.0), *parameters)

    def transform_standard_normal(self, noise: Array, concentration: Array, rate: Array) -> Array:
        return 1 / self._gamma.transform_standard_normal(-noise, concentration, rate)

    def compute_fisher_terms(self, concentration: Array, rate: Array) -> FisherTerms:
        (location, precision), shape = self._gamma.compute_fisher_terms(concentration, rate)
        return [(-location, precision), shape]

    def tail_index(self, *parameters: Array) -> Array | float:
        return parameters[0]


class Weibull(Family):
    parameters = (SCALE, CONCENTRATION)
    values = POSITIVE

    def log_prob(self, value: Array, scale: Array, concentration: Array) -> Array:
        t = concentration * (np.log(value) - np.log(scale))
        return mask_log_prob((value > 0) & (t != np.inf), t - np.exp(t) + np.log(concentration) - np.log(value))

    def cdf(self, value: Array, scale: Array, concentration: Array) -> Array:
        return -np.expm1(self.log_sf(value, scale, concentration))

    def log_sf(self, value: Array, *parameters: Array) -> Array:
        scale, concentration = parameters
        return -np.exp(concentration * (np.log(np.maximum(value, 0)) - np.log(scale)))

    def transform_standard_normal(self, noise: Array, scale: Array, concentration: Array) -> Array:
        return np.clip(np.exp(np.log(scale) + np.log(-special.log_ndtr(-noise)) / concentration), TINY, HUGE)

    def compute_fisher_terms(self, scale: Array, concentration: Array) -> FisherTerms:
        return [(np.log(scale) + 0.42 / concentration, concentration**2), (np.log(concentration), 1.64)]
