"""Counts with no upper bound."""

import itertools
from collections.abc import Callable

import numpy as np
from scipy import special

from ppl_pfn.language.distributions.discrete import FAR_SCORE, MAX_EXACT_COUNT, MAX_LOGIT, count_quantile, is_count
from ppl_pfn.language.distributions.family import (
    CONCENTRATION,
    HUGE,
    Family,
    FisherTerms,
    Parameter,
    mask_log_prob,
    recompute_where,
)
from ppl_pfn.language.distributions.incomplete import (
    approximate_gamma_quantile,
    compute_beta_cdf,
    compute_gamma_tail,
    compute_log_gamma_quantile,
)
from ppl_pfn.language.distributions.saddle_point import (
    LARGE_COUNT,
    LARGE_SHAPE,
    compute_binomial_deviance,
    compute_deviance,
    compute_log1p_ratio,
    compute_log_beta,
    compute_log_binomial_mode,
    compute_log_poisson_mode,
)
from ppl_pfn.language.functions import softplus
from ppl_pfn.language.support import COUNT, POSITIVE
from ppl_pfn.numerics.arrays import Array, broadcast_to, clamp

MAX_TABULATED = 400
TERMS_PER_CALL = 80  # of the recurrence, that take as long as one incomplete beta or gamma function
SEARCH_CALLS = 3  # of the CDF, that a search for a quantile takes
MAX_CONCENTRATION = 1e30  # a negative binomial is a Poisson by then, for every count that a float holds exactly
MIN_LOGIT = -1e4  # a finite substitute for the logit of a mean of 0


class UnboundedCount(Family):
    """Where each distribution is asked about several small counts, summing its masses is far quicker than its CDF."""

    values = COUNT
    has_expensive_cdf = True

    def compute_direct_cdf(self, value: Array, *parameters: Array) -> Array:
        raise NotImplementedError

    def get_recurrence(self, *parameters: Array) -> tuple[Array, Array | float, Array]:
        """P(0), and Panjer's a and b: P(k) = P(k - 1) (a + b / k)."""
        raise NotImplementedError

    def _tabulate_cdf(self, calls: int, needed: Array, parameters: tuple[Array, ...]) -> Array | None:
        """(count, *distribution): the CDF from 0 on, for as many of the `needed` counts as it is the quicker way to."""
        distributions = np.broadcast(*parameters).size
        cost = (distributions + 300) / (
            TERMS_PER_CALL * max(calls, 1)
        )  # of one count in the table, as a fraction of the calls
        if cost > 0.3:
            return None
        some = clamp(needed.ravel()[:: needed.size // 499 + 1], 0, MAX_TABULATED + 1).astype(int)
        gains = np.bincount(some)[: MAX_TABULATED + 1].cumsum() / len(some)
        gains -= cost * np.arange(len(gains))
        if gains.max() < 0.2:
            return None
        largest = gains.argmax()
        mass, a, b = self.get_recurrence(*parameters)
        table = np.empty((largest + 1, *mass.shape))
        table[0] = mass
        np.multiply.outer(1 / np.arange(1, len(table)), broadcast_to(b, mass.shape), out=table[1:])
        table[1:] += a
        for below, entry in itertools.pairwise(table.reshape(len(table), -1)):  # quicker than `cumprod` and `cumsum`
            mass = mass.ravel() * entry
            np.add(below, mass, out=entry)
        return table

    def cdf(self, value: Array, *parameters: Array) -> Array:
        table = self._tabulate_cdf(np.broadcast(value, *parameters).size, np.asarray(value), parameters)
        if table is None:
            return self.compute_direct_cdf(value, *parameters)
        counts = clamp(value, 0, len(table) - 1).astype(int)
        cdf = np.where(value < 0, 0.0, _look_up(table, counts).clip(0, 1))
        if (beyond := ~(value < len(table))).any():
            beyond, *arrays = np.broadcast_arrays(beyond, value, *parameters)
            cdf[beyond] = self.compute_direct_cdf(*(array[beyond] for array in arrays))
        return cdf

    def log_cdf(self, value: Array, *parameters: Array) -> Array:
        """The table starts from P(0), which underflows before the CDF does."""
        return self._compute_log_tail(self.compute_direct_cdf(value, *parameters), -1, value, parameters)

    def quantile(self, noise: Array, guess: Array, *parameters: Array) -> Array:
        table = self._tabulate_cdf(SEARCH_CALLS * guess.size, guess + 2, parameters)
        if table is None:
            return count_quantile(self, noise, guess, *parameters)
        level, counts = special.ndtr(noise), np.zeros(guess.shape, dtype=int)
        for bit in reversed(range(len(table).bit_length())):  # bisection, for all the draws at once
            counts += 2**bit * (_look_up(table, np.minimum(counts + (2**bit - 1), len(table) - 1)) < level)
        result = counts.astype(float)
        if (left := (counts >= len(table)) | np.isnan(guess) | (np.abs(noise) > FAR_SCORE)).any():
            arrays = np.broadcast_arrays(noise, guess, *parameters)
            result[left] = count_quantile(self, *(array[left] for array in arrays))
        return result


def _look_up(table: Array, counts: Array) -> Array:
    """Each distribution's entry of a table (count, *distribution), at counts that broadcast with the distributions."""
    distributions = np.arange(table[0].size).reshape(table.shape[1:])
    return table.take(counts * distributions.size + distributions)


def _map_distinct_counts(compute: Callable[[Array], Array], value: Array, other: Array) -> Array:
    """Rows repeat a few counts. Where `other`, which it also reads, is the same for all rows, each is done once."""
    if np.shape(other)[-1:] != (1,) or np.size(value) < 16 or value.size != value.shape[-1]:
        return compute(value)
    counts, of_row = np.unique(value.ravel(), return_inverse=True)
    return np.take(compute(counts), of_row, axis=-1)


def _compute_log_coefficient(counts: Array, concentration: Array) -> Array:
    """The log of (count + concentration - 1) choose count. `gammaln` is the quicker, but cancels where it is large."""
    total = counts + concentration
    log_coefficient = special.gammaln(total) - special.gammaln(concentration) - special.gammaln(counts + 1)
    return recompute_where(
        total > LARGE_SHAPE,
        log_coefficient,
        lambda k, c: -np.log(k + c) - compute_log_beta(c, k + 1),
        counts,
        concentration,
    )


def _compute_large_poisson_log_prob(value: Array, log_rate: Array) -> Array:
    return compute_log_poisson_mode(value) - compute_deviance(value, np.exp(log_rate), log_rate - np.log(value))


def _compute_large_negative_binomial_log_prob(value: Array, logits: Array, concentration: Array) -> Array:
    deviance = compute_binomial_deviance(value, concentration, special.log_expit(logits), special.log_expit(-logits))
    return compute_log_binomial_mode(value, concentration) - deviance - compute_log1p_ratio(value, concentration)


def _compute_logits(log_mean: Array, concentration: Array) -> tuple[Array, Array]:
    """The log odds of one more count, and the concentration that they were computed with."""
    concentration = np.minimum(concentration, MAX_CONCENTRATION)
    return log_mean - np.log(concentration), concentration


def _compute_gamma_limit_quantile(noise: Array, log_mean: Array, concentration: Array) -> Array:
    shape = 1 / (1 / concentration + np.exp(-log_mean))
    return np.exp(np.minimum(log_mean + compute_log_gamma_quantile(noise, shape) - np.log(shape), MAX_LOGIT))


class Poisson(UnboundedCount):
    parameters = (Parameter("rate", POSITIVE, link="log"),)

    def log_prob(self, value: Array, log_rate: Array) -> Array:
        kernel = value * np.where(value > 0, log_rate, 0.0) - np.exp(log_rate)
        log_prob = kernel - special.gammaln(value + 1)
        log_prob = recompute_where(value > LARGE_COUNT, log_prob, _compute_large_poisson_log_prob, value, log_rate)
        return mask_log_prob(is_count(value), log_prob)

    def compute_direct_cdf(self, value: Array, *parameters: Array) -> Array:
        (log_rate,) = parameters
        return np.where(value < 0, 0.0, compute_gamma_tail(np.floor(value) + 1, np.exp(log_rate), upper=True))

    def get_recurrence(self, *parameters: Array) -> tuple[Array, Array | float, Array]:
        rate = np.exp(np.minimum(parameters[0], MAX_LOGIT))
        return np.exp(-rate), 0.0, rate

    def sf(self, value: Array, *parameters: Array) -> Array:
        return np.where(value < 0, 1.0, compute_gamma_tail(np.floor(value) + 1, np.exp(parameters[0]), upper=False))

    def transform_standard_normal(self, noise: Array, log_rate: Array) -> Array:
        rate = np.exp(np.minimum(log_rate, MAX_LOGIT))
        guess = rate + noise * np.sqrt(rate) + np.minimum(rate, 1) * (noise * noise - 1) / 6
        return self.quantile(noise, guess, log_rate)

    def score(self, position: int, value: Array, *parameters: Array) -> Array | None:
        return value - np.exp(parameters[0])

    def compute_fisher_terms(self, log_rate: Array) -> FisherTerms:
        return [(log_rate, np.exp(log_rate))]


class NegativeBinomial2(UnboundedCount):
    parameters = (Parameter("mean", POSITIVE, link="log"), CONCENTRATION)

    def log_prob(self, value: Array, log_mean: Array, concentration: Array) -> Array:
        logits, concentration = _compute_logits(log_mean, concentration)
        logits = np.maximum(logits, MIN_LOGIT)
        log_coefficient = _map_distinct_counts(
            lambda counts: _compute_log_coefficient(counts, concentration), value, concentration
        )
        log_prob = log_coefficient + value * logits - (value + concentration) * softplus(logits)
        log_prob = recompute_where(
            value > LARGE_COUNT, log_prob, _compute_large_negative_binomial_log_prob, value, logits, concentration
        )
        return mask_log_prob(is_count(value), log_prob)

    def compute_direct_cdf(self, value: Array, *parameters: Array) -> Array:
        logits, concentration = _compute_logits(*parameters)
        cdf = compute_beta_cdf(concentration, np.minimum(np.floor(value) + 1, HUGE), -logits)
        return np.where(value < 0, 0.0, cdf)

    def get_recurrence(self, *parameters: Array) -> tuple[Array, Array | float, Array]:
        logits, concentration = _compute_logits(*parameters)
        probability = special.expit(logits)
        return np.exp(-concentration * softplus(logits)), probability, (concentration - 1) * probability

    def sf(self, value: Array, *parameters: Array) -> Array:
        logits, concentration = _compute_logits(*parameters)
        return np.where(value < 0, 1.0, compute_beta_cdf(np.minimum(np.floor(value) + 1, HUGE), concentration, logits))

    def transform_standard_normal(self, noise: Array, log_mean: Array, concentration: Array) -> Array:
        mean = np.exp(np.clip(log_mean, -MAX_LOGIT, MAX_LOGIT))
        guess = approximate_gamma_quantile(noise, mean, np.minimum(1 / mean + 1 / concentration, 1e6))
        is_coarse = mean / np.minimum(concentration, 1) > 1e-3 * MAX_EXACT_COUNT  # the guess may be returned unrefined
        guess = recompute_where(is_coarse, guess, _compute_gamma_limit_quantile, noise, log_mean, concentration)
        return self.quantile(noise, guess, log_mean, concentration)

    def score(self, position: int, value: Array, *parameters: Array) -> Array | None:
        logits, concentration = _compute_logits(*parameters)
        return None if position else value - (value + concentration) * special.expit(logits)

    def compute_fisher_terms(self, log_mean: Array, concentration: Array) -> FisherTerms:
        logits, concentration = _compute_logits(log_mean, concentration)
        excess = special.expit(logits)  # the fraction of the variance beyond a Poisson's
        return [(log_mean, concentration * excess), (np.log(concentration), 0.5 * excess**2)]
