"""Distributions of one whole number."""

import numpy as np
from scipy import special

from ppl_pfn.language.distributions.family import Family, FisherTerms, Parameter, mask_log_prob, recompute_where
from ppl_pfn.language.distributions.incomplete import compute_beta_cdf
from ppl_pfn.language.distributions.saddle_point import (
    LARGE_COUNT,
    compute_binomial_deviance,
    compute_log_binomial_mode,
)
from ppl_pfn.language.functions import logsumexp, softplus
from ppl_pfn.language.support import BINARY, COUNT, INTEGER, UNIT, Support
from ppl_pfn.numerics.arrays import BATCH_RANK, ITEM, Array

PROBS = Parameter("probs", UNIT, link="logit", linked_name="logits")
TOTAL_COUNT = Parameter("total_count", COUNT)
MAX_EXACT_COUNT = 1e12  # above this, a count's approximate quantile is as good as the search
FAR_SCORE = 7.0
MAX_LOGIT = 700.0  # a finite substitute for an infinite logit, so that 0 * logit is 0


def is_count(value: Array) -> Array:
    return (value >= 0) & (value == np.floor(value))


def _is_cdf_at_least(family: Family, value: Array, score: Array, parameters: list[Array]) -> Array:
    """Whether cdf(value) >= Φ(score), where both may round to 0 or 1."""
    log_tail = special.log_ndtr(-np.abs(score))
    short = np.where(
        score < 0, family.log_cdf(value, *parameters) < log_tail, family.log_sf(value, *parameters) > log_tail
    )
    return ~short


def count_quantile(family: Family, noise: Array, guess: Array, *parameters: Array) -> Array:
    """The least k with cdf(k) >= Φ(noise): exponential search from the guess, then bisection."""
    noise, guess, *parameters_ = np.broadcast_arrays(noise, np.maximum(np.rint(guess), 0), *parameters)
    scores, flat = noise.ravel(), [p.ravel() for p in parameters_]
    level = special.ndtr(scores)
    result = guess.flatten()
    active = np.flatnonzero(result < MAX_EXACT_COUNT)
    probe, below, above = result[active], np.full(len(active), -1.0), np.full(len(active), np.inf)
    for doubling in range(128):
        enough = ~(family.cdf(probe, *(p[active] for p in flat)) < level[active])
        if (far := np.abs(scores[active]) > FAR_SCORE).any():
            enough[far] = _is_cdf_at_least(family, probe[far], scores[active[far]], [p[active[far]] for p in flat])
        below, above = np.where(enough, below, probe), np.where(enough, probe, above)
        result[active] = above
        is_open = above - below > np.maximum(1, 1e-15 * below)
        if not is_open.any():
            break
        active, below, above, enough = active[is_open], below[is_open], above[is_open], enough[is_open]
        middle = np.floor((below + above) / 2)
        probe = np.where(enough, np.maximum(above - 2.0**doubling, middle), np.minimum(below + 2.0**doubling, middle))
    return result.reshape(noise.shape)


class Bernoulli(Family):
    parameters = (PROBS,)
    values = BINARY

    def log_prob(self, value: Array, logits: Array) -> Array:
        return mask_log_prob((value == 0) | (value == 1), -softplus((1 - 2 * value) * logits))

    def cdf(self, value: Array, logits: Array) -> Array:
        return np.where(value < 0, 0.0, np.where(value < 1, special.expit(-logits), 1.0))

    def sf(self, value: Array, *parameters: Array) -> Array:
        return self.cdf(-np.floor(value), -parameters[0])

    def transform_standard_normal(self, noise: Array, logits: Array) -> Array:
        return np.heaviside(special.expit(logits) - special.ndtr(-noise), 0.0)

    def score(self, position: int, value: Array, *parameters: Array) -> Array | None:
        return value - 1 / (1 + np.exp(-parameters[0]))  # twice as fast as `expit`

    def compute_fisher_terms(self, logits: Array) -> FisherTerms:
        odds = np.exp(-np.abs(logits))
        return [(logits, odds / (1 + odds) ** 2)]


def _compute_large_binomial_log_prob(value: Array, total: Array, logits: Array) -> Array:
    deviance = compute_binomial_deviance(value, total - value, special.log_expit(logits), special.log_expit(-logits))
    return compute_log_binomial_mode(value, total - value) - deviance


class Binomial(Family):
    parameters = (TOTAL_COUNT, PROBS)
    values = COUNT
    has_expensive_cdf = True

    def support(self, parameters: tuple[Support, ...], size: int) -> Support:
        return Support(0.0, parameters[0].high, integer=True)

    def log_prob(self, value: Array, total: Array, logits: Array) -> Array:
        log_coefficient = -np.log1p(total) - special.betaln(value + 1, total - value + 1)
        misses = np.where(logits > 0, total - value, value)
        kernel = -np.where(misses > 0, misses * np.abs(logits), 0.0) - total * np.log1p(np.exp(-np.abs(logits)))
        is_large = total > LARGE_COUNT
        log_prob = recompute_where(
            is_large, log_coefficient + kernel, _compute_large_binomial_log_prob, value, total, logits
        )
        return mask_log_prob(is_count(value) & (value <= total), log_prob)

    def cdf(self, value: Array, total: Array, logits: Array) -> Array:
        k = np.floor(value)
        return np.where(k < 0, 0.0, np.where(k >= total, 1.0, compute_beta_cdf(total - k, k + 1, -logits)))

    def sf(self, value: Array, *parameters: Array) -> Array:
        (total, logits), k = parameters, np.floor(value)
        return np.where(k < 0, 1.0, np.where(k >= total, 0.0, compute_beta_cdf(k + 1, total - k, logits)))

    def transform_standard_normal(self, noise: Array, total: Array, logits: Array) -> Array:
        p = special.expit(logits)
        guess = np.minimum(total * p + noise * np.sqrt(total * p * special.expit(-logits)), total)
        return count_quantile(self, noise, guess, total, logits)

    def score(self, position: int, value: Array, *parameters: Array) -> Array | None:
        return value - parameters[0] / (1 + np.exp(-parameters[1])) if position else None

    def compute_fisher_terms(self, total: Array, logits: Array) -> FisherTerms:
        return [(logits, total * Bernoulli().compute_fisher_terms(logits)[0][1])]


class DiscreteUniform(Family):
    parameters = (Parameter("low", INTEGER), Parameter("high", INTEGER))
    values = INTEGER

    def support(self, parameters: tuple[Support, ...], size: int) -> Support:
        return Support(parameters[0].low, parameters[1].high, integer=True)

    def log_prob(self, value: Array, low: Array, high: Array) -> Array:
        return np.where(is_count(value - low) & (value <= high), -np.log(high - low + 1), -np.inf)

    def cdf(self, value: Array, low: Array, high: Array) -> Array:
        return np.clip((np.floor(value) - low + 1) / (high - low + 1), 0, 1)

    def transform_standard_normal(self, noise: Array, low: Array, high: Array) -> Array:
        draw = np.minimum(low + np.floor(special.ndtr(noise) * (high - low + 1)), high)
        return np.where(low <= high, draw, np.nan)

    def compute_fisher_terms(self, low: Array, high: Array) -> FisherTerms:
        return [((low + high) / 2, 12 / (high - low + 1) ** 2)]


class Classes(Family):
    """A distribution over 0, 1, ..., given by the log probability of each."""

    values = COUNT

    def compute_log_probs(self, *parameters: Array) -> Array:
        """(..., class, component, run, row)"""
        raise NotImplementedError

    @staticmethod
    def _align_with_classes(value: Array, table: Array) -> tuple[Array, Array]:
        return np.expand_dims(value, ITEM), np.arange(table.shape[ITEM]).reshape(-1, 1, 1, 1)

    def log_prob(self, value: Array, *parameters: Array) -> Array:
        table = self.compute_log_probs(*parameters)
        value, classes = self._align_with_classes(value, table)
        return np.where(value == classes, table, -np.inf).max(axis=ITEM)

    def cdf(self, value: Array, *parameters: Array) -> Array:
        table = np.exp(self.compute_log_probs(*parameters))
        value, classes = self._align_with_classes(value, table)
        return np.einsum("...kcrn,...kcrn->...crn", (classes <= value) * 1.0, table)

    def sf(self, value: Array, *parameters: Array) -> Array:
        table = np.exp(self.compute_log_probs(*parameters))
        value, classes = self._align_with_classes(value, table)
        return ((classes > value) * table).sum(axis=ITEM)

    def transform_standard_normal(self, noise: Array, *parameters: Array) -> Array:
        below = np.cumsum(np.exp(self.compute_log_probs(*parameters)), axis=ITEM)[..., :-1, :, :, :]
        return np.heaviside(np.expand_dims(special.ndtr(noise), ITEM) - below, 0.0).sum(axis=ITEM)

    def compute_fisher_terms(self, *parameters: Array) -> FisherTerms:
        return [(log_prob, np.exp(log_prob)) for log_prob in np.moveaxis(self.compute_log_probs(*parameters), ITEM, 0)]


class Categorical(Classes):
    parameters = (Parameter("probs", UNIT, rank=1, link="log", linked_name="logits"),)

    def support(self, parameters: tuple[Support, ...], size: int) -> Support:
        return Support(0.0, size - 1.0, integer=True)

    def compute_log_probs(self, *parameters: Array) -> Array:
        return parameters[0] - logsumexp(parameters[0], ITEM)

    def score(self, position: int, value: Array, *parameters: Array) -> Array | None:
        value, classes = self._align_with_classes(value, parameters[0])
        return (value == classes) - np.exp(self.compute_log_probs(*parameters))


class OrderedLogistic(Classes):
    parameters = (Parameter("predictor"), Parameter("cutpoints", rank=1))

    def support(self, parameters: tuple[Support, ...], size: int) -> Support:
        return Support(0.0, float(size), integer=True)

    @staticmethod
    def _get_class_bounds(cutpoints: Array) -> list[Array]:
        """Each class's lower and upper cutpoint, and the term of its log probability that lacks the predictor."""
        end = np.full_like(cutpoints[..., :1, :, :, :], np.inf)
        lower, upper = np.concatenate([-end, cutpoints], ITEM), np.concatenate([cutpoints, end], ITEM)
        gaps = np.log(-np.expm1(lower - upper))
        disordered = np.isnan(gaps).any(axis=ITEM, keepdims=True)
        return [lower, upper, np.where(disordered, np.nan, gaps)]

    @staticmethod
    def _compute_log_mass(predictor: Array, lower: Array, upper: Array, gaps: Array) -> Array:
        return gaps - softplus(predictor - upper) - softplus(lower - predictor)

    def compute_log_probs(self, *parameters: Array) -> Array:
        predictor, cutpoints = parameters
        return self._compute_log_mass(np.expand_dims(predictor, ITEM), *self._get_class_bounds(cutpoints))

    def log_prob(self, value: Array, *parameters: Array) -> Array:
        """Where rows share their cutpoints, each needs only its own class."""
        predictor, cutpoints = parameters
        if not self._has_shared_cutpoints(value, cutpoints):
            return super().log_prob(value, *parameters)
        valid = is_count(value) & (value <= len(cutpoints))
        bounds = self._take_classes(np.where(valid, value, 0), self._get_class_bounds(cutpoints))
        return mask_log_prob(valid, self._compute_log_mass(predictor, *bounds))

    @staticmethod
    def _has_shared_cutpoints(value: Array, cutpoints: Array) -> bool:
        return cutpoints.ndim == BATCH_RANK + 1 and cutpoints.shape[-1] == 1 and value.size == value.shape[-1]

    @staticmethod
    def _take_classes(value: Array, tables: list[Array]) -> list[Array]:
        classes = value.astype(int).ravel()
        return [table[..., 0].transpose(1, 2, 0).take(classes, axis=-1, mode="clip") for table in tables]

    def _compute_shared_score(self, position: int, value: Array, predictor: Array, cutpoints: Array) -> Array:
        """Each row takes one exponential, and the cutpoints' own terms are computed for each class."""
        lower, upper, _ = self._get_class_bounds(cutpoints)
        center = cutpoints.mean(axis=0)
        lower_odds, upper_odds = self._take_classes(value, [np.exp(lower - center), np.exp(upper - center)])
        odds = np.exp(np.clip(predictor - center, -MAX_LOGIT / 2, MAX_LOGIT / 2))
        down, up = lower_odds / (lower_odds + odds), odds / (odds + upper_odds)
        if not position:
            return down - up
        (narrowness,), classes = self._take_classes(value, [1 / np.expm1(upper - lower)]), np.arange(len(cutpoints))
        is_below, is_above = (1.0 * (value == classes.reshape(-1, 1, 1, 1) + offset) for offset in (0, 1))
        return is_below * (up + narrowness) - is_above * (down + narrowness)

    def score(self, position: int, value: Array, *parameters: Array) -> Array | None:
        predictor, cutpoints = parameters
        is_shared = self._has_shared_cutpoints(value, cutpoints) and predictor.ndim <= BATCH_RANK
        if is_shared and np.ptp(cutpoints, axis=0).max() < MAX_LOGIT / 4:
            return self._compute_shared_score(position, value, predictor, cutpoints)
        value, classes = self._align_with_classes(value, cutpoints)
        below, above = (
            np.where(mask, cutpoints, 0.0).sum(axis=ITEM) + np.where(mask.any(axis=ITEM), 0.0, end)
            for mask, end in ((value == classes + 1, -np.inf), (value == classes, np.inf))
        )
        down, up = special.expit(below - predictor), special.expit(predictor - above)
        if not position:
            return down - up
        narrowness = 1 / np.expm1(above - below)
        by_lower, by_upper = (np.expand_dims(slope, ITEM) for slope in (-down - narrowness, up + narrowness))
        return np.where(value == classes + 1, by_lower, np.where(value == classes, by_upper, 0.0))
