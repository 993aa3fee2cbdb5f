"""Distributions over all the reals."""

import math
from typing import ClassVar

import numpy as np
from scipy import special

from ppl_pfn.language.distributions.family import (
    DF,
    HUGE,
    LOC,
    SCALE,
    Family,
    FisherTerms,
    Parameter,
    recompute_where,
)
from ppl_pfn.language.distributions.incomplete import compute_beta_cdf, compute_beta_logit_quantile
from ppl_pfn.language.distributions.saddle_point import LARGE_SHAPE, compute_log_beta
from ppl_pfn.language.functions import softplus
from ppl_pfn.numerics.arrays import Array, log1p

LOG_ROOT_TAU = 0.5 * math.log(math.tau)
MAX_DF = 1e30  # a Student t is a normal by then
SMALL_DF = 0.2  # below it, ordinary quantiles exceed the range of SciPy's search


class LocationScale(Family):
    """`loc + scale * standard`, with any shape parameters before those two."""

    parameters: tuple[Parameter, ...] = (LOC, SCALE)
    symmetric: ClassVar[bool] = True
    information: ClassVar[tuple[float, float]]  # on the standardised location, and on the log scale

    def standard_log_prob(self, t: Array, *shape: Array) -> Array:
        raise NotImplementedError

    def standard_gradient(self, t: Array, *shape: Array) -> Array:
        """Minus the derivative of `standard_log_prob`."""
        raise NotImplementedError

    def standard_cdf(self, t: Array, *shape: Array) -> Array:
        raise NotImplementedError

    def standard_quantile(self, p: Array, *shape: Array) -> Array:
        """Only called for p <= 1/2."""
        raise NotImplementedError

    def compute_normal_scale(self, noise: Array, *shape: Array) -> Array:
        """Where the standard draw is a Normal with a random scale: the scale that this noise stands for."""
        raise NotImplementedError

    def standard_transform(self, noise: Array, *shape: Array) -> Array:
        return -np.sign(noise) * self.standard_quantile(special.ndtr(-np.abs(noise)), *shape)

    def log_prob(self, value: Array, *parameters: Array) -> Array:
        *shape, loc, scale = parameters
        return self.standard_log_prob((value - loc) / scale, *shape) - np.log(scale)

    def cdf(self, value: Array, *parameters: Array) -> Array:
        *shape, loc, scale = parameters
        return self.standard_cdf((value - loc) / scale, *shape)

    def log_sf(self, value: Array, *parameters: Array) -> Array:
        *shape, loc, scale = parameters
        return self.log_cdf(-value, *shape, -loc, scale)

    def transform_standard_normal(self, noise: Array, *parameters: Array) -> Array:
        *shape, loc, scale = parameters
        return loc + scale * self.standard_transform(noise, *shape)

    def score(self, position: int, value: Array, *parameters: Array) -> Array | None:
        *shape, loc, scale = parameters
        if position < len(shape):
            return None
        t = (value - loc) / scale
        slope = self.standard_gradient(t, *shape)
        return slope / scale if position == len(shape) else (slope * t - 1) / scale

    def compute_fisher_terms(self, *parameters: Array) -> FisherTerms:
        loc, scale = parameters
        return [(loc, self.information[0] / scale**2), (np.log(scale), self.information[1])]


class Normal(LocationScale):
    information = (1.0, 2.0)

    def standard_log_prob(self, t: Array, *shape: Array) -> Array:
        return -0.5 * t * t - LOG_ROOT_TAU

    def log_prob(self, value: Array, *parameters: Array) -> Array:
        """The commonest likelihood, in the fewest passes over the rows."""
        loc, scale = parameters
        return (-LOG_ROOT_TAU - np.log(scale)) - np.square((value - loc) * (math.sqrt(0.5) / scale))

    def standard_gradient(self, t: Array, *shape: Array) -> Array:
        return t

    def standard_cdf(self, t: Array, *shape: Array) -> Array:
        return special.ndtr(t)

    def log_cdf(self, value: Array, *parameters: Array) -> Array:
        return special.log_ndtr((value - parameters[0]) / parameters[1])

    def standard_transform(self, noise: Array, *shape: Array) -> Array:
        return noise


def compute_t_logit(value: Array, df: Array, scale: Array) -> Array:
    """log(t**2 / df), which is the logit of a Beta(1/2, df/2) draw."""
    return 2 * (np.log(np.abs(value)) - np.log(scale)) - np.log(df)


def _compute_t_log_normalizer(df: Array) -> Array:
    half = np.asarray(df / 2)
    log_beta = recompute_where(df > LARGE_SHAPE, special.betaln(0.5, half), compute_log_beta, np.asarray(0.5), half)
    return 0.5 * np.log(df) + log_beta


def _compute_far_t_log_prob(value: Array, df: Array, loc: Array, scale: Array) -> Array:
    """Where t**2 / df overflows."""
    df = np.minimum(df, MAX_DF)
    return -0.5 * (df + 1) * compute_t_logit(value - loc, df, scale) - _compute_t_log_normalizer(df) - np.log(scale)


def _compute_heavy_t_cdf(value: Array, df: Array, loc: Array, scale: Array) -> Array:
    tail = compute_beta_cdf(df / 2, np.asarray(0.5), -compute_t_logit(value - loc, df, scale)) / 2
    return np.where(value < loc, tail, 1 - tail)


def _compute_heavy_t_draw(noise: Array, df: Array, loc: Array, scale: Array) -> Array:
    half_noise = -special.ndtri_exp(special.log_ndtr(-np.abs(noise)) + math.log(2))
    log_size = 0.5 * (compute_beta_logit_quantile(half_noise, np.asarray(0.5), df / 2) + np.log(df)) + np.log(scale)
    return loc + np.sign(noise) * np.minimum(np.exp(log_size), HUGE)


class StudentT(LocationScale):
    parameters = (DF, LOC, SCALE)
    has_expensive_cdf = True

    def standard_log_prob(self, t: Array, *shape: Array) -> Array:
        df = np.minimum(shape[0], MAX_DF)
        return -0.5 * (df + 1) * log1p(t * t / df) - _compute_t_log_normalizer(df)

    def log_prob(self, value: Array, *parameters: Array) -> Array:
        log_prob = super().log_prob(value, *parameters)
        return recompute_where(log_prob == -np.inf, log_prob, _compute_far_t_log_prob, value, *parameters)

    def cdf(self, value: Array, *parameters: Array) -> Array:
        df, loc, scale = parameters
        t = (value - loc) / scale
        cdf = special.stdtr(np.minimum(df, MAX_DF), t)
        return recompute_where((df < 2) & (np.abs(t) > 1e100 * df), cdf, _compute_heavy_t_cdf, value, *parameters)

    def transform_standard_normal(self, noise: Array, *parameters: Array) -> Array:
        draw = super().transform_standard_normal(noise, *parameters)
        return recompute_where(parameters[0] < SMALL_DF, draw, _compute_heavy_t_draw, noise, *parameters)

    def standard_gradient(self, t: Array, *shape: Array) -> Array:
        df = np.minimum(shape[0], MAX_DF)
        return (df + 1) * t / (df + t * t)

    def standard_quantile(self, p: Array, *shape: Array) -> Array:
        return -np.abs(special.stdtrit(np.clip(shape[0], SMALL_DF, MAX_DF), p))

    def compute_normal_scale(self, noise: Array, *shape: Array) -> Array:
        half_df = np.minimum(shape[0], MAX_DF) / 2
        return np.sqrt(half_df / special.gammaincinv(half_df, special.ndtr(-noise)))

    def compute_fisher_terms(self, *parameters: Array) -> FisherTerms:
        df, (loc, scale) = np.minimum(parameters[0], MAX_DF), parameters[1:]
        return [
            (loc, (df + 1) / (df + 3) / scale**2),
            (np.log(scale), 2 * df / (df + 3)),
            (np.log(df), 1.5 / (df + 1) ** 2),
        ]

    def tail_index(self, *parameters: Array) -> Array | float:
        return parameters[0]


class Cauchy(LocationScale):
    information = (0.5, 0.5)

    def standard_log_prob(self, t: Array, *shape: Array) -> Array:
        return -log1p(t * t) - math.log(math.pi)

    def log_prob(self, value: Array, *parameters: Array) -> Array:
        log_prob, df = super().log_prob(value, *parameters), np.ones(())
        return recompute_where(log_prob == -np.inf, log_prob, _compute_far_t_log_prob, value, df, *parameters)

    def standard_gradient(self, t: Array, *shape: Array) -> Array:
        return 2 * t / (1 + t * t)

    def standard_cdf(self, t: Array, *shape: Array) -> Array:
        return np.arctan2(1.0, -t) / math.pi

    def standard_quantile(self, p: Array, *shape: Array) -> Array:
        return -1 / np.tan(math.pi * p)

    def compute_normal_scale(self, noise: Array, *shape: Array) -> Array:
        return math.sqrt(0.5) / special.erfinv(special.ndtr(-noise))

    def tail_index(self, *parameters: Array) -> Array | float:
        return 1.0


class Laplace(LocationScale):
    information = (1.0, 1.0)

    def standard_log_prob(self, t: Array, *shape: Array) -> Array:
        return -np.abs(t) - math.log(2)

    def standard_gradient(self, t: Array, *shape: Array) -> Array:
        return np.sign(t)

    def standard_cdf(self, t: Array, *shape: Array) -> Array:
        tail = 0.5 * np.exp(-np.abs(t))
        return np.where(t < 0, tail, 1 - tail)

    def standard_quantile(self, p: Array, *shape: Array) -> Array:
        return np.log(2 * p)

    def compute_normal_scale(self, noise: Array, *shape: Array) -> Array:
        return np.sqrt(-2 * special.log_ndtr(-noise))


class Logistic(LocationScale):
    information = (1 / 3, 1.43)

    def standard_log_prob(self, t: Array, *shape: Array) -> Array:
        return -np.abs(t) - 2 * softplus(-np.abs(t))

    def standard_gradient(self, t: Array, *shape: Array) -> Array:
        return np.tanh(t / 2)

    def standard_cdf(self, t: Array, *shape: Array) -> Array:
        return special.expit(t)

    def standard_quantile(self, p: Array, *shape: Array) -> Array:
        return special.logit(p)

    def compute_normal_scale(self, noise: Array, *shape: Array) -> Array:
        return 2 * special.kolmogi(special.ndtr(-noise))


class Gumbel(LocationScale):
    symmetric = False
    information = (1.0, 1.82)

    def standard_log_prob(self, t: Array, *shape: Array) -> Array:
        return -t - np.exp(-t)

    def standard_gradient(self, t: Array, *shape: Array) -> Array:
        return -np.expm1(-t)

    def standard_cdf(self, t: Array, *shape: Array) -> Array:
        return np.exp(-np.exp(-t))

    def sf(self, value: Array, *parameters: Array) -> Array:
        return -np.expm1(self.log_cdf(value, *parameters))

    def log_cdf(self, value: Array, *parameters: Array) -> Array:
        return -np.exp((parameters[0] - value) / parameters[1])

    log_sf = Family.log_sf

    def standard_transform(self, noise: Array, *shape: Array) -> Array:
        return -np.log(-special.log_ndtr(noise))
