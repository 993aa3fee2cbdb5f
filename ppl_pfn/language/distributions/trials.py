"""Counts of the outcomes of repeated trials."""

import numpy as np
from scipy import special

from ppl_pfn.language.distributions.discrete import (
    MAX_LOGIT,
    PROBS,
    TOTAL_COUNT,
    Binomial,
    Categorical,
    is_count,
)
from ppl_pfn.language.distributions.family import HUGE, Family, FisherTerms, mask_log_prob
from ppl_pfn.language.functions import logsumexp, softplus
from ppl_pfn.language.support import COUNT, Support
from ppl_pfn.numerics.arrays import ITEM, Array


class Geometric(Family):
    """The failures before the first success."""

    parameters = (PROBS,)
    values = COUNT

    def log_prob(self, value: Array, logits: Array) -> Array:
        return mask_log_prob(
            is_count(value), value * special.log_expit(-np.minimum(logits, MAX_LOGIT)) - softplus(-logits)
        )

    def cdf(self, value: Array, logits: Array) -> Array:
        return -np.expm1(self.log_sf(value, logits))

    def log_sf(self, value: Array, *parameters: Array) -> Array:
        return np.maximum(np.floor(value) + 1, 0) * special.log_expit(-np.clip(parameters[0], -MAX_LOGIT, MAX_LOGIT))

    def transform_standard_normal(self, noise: Array, logits: Array) -> Array:
        return np.clip(np.ceil(special.log_ndtr(-noise) / special.log_expit(-logits)) - 1, 0, HUGE)

    def score(self, position: int, value: Array, *parameters: Array) -> Array | None:
        return 1 - (value + 1) * special.expit(parameters[0])

    def compute_fisher_terms(self, logits: Array) -> FisherTerms:
        return [(-logits, special.expit(-logits))]


def _compute_conditional_logits(logits: Array) -> Array:
    """For each class but the last, its log odds against the later classes."""
    later = np.logaddexp.accumulate(logits[..., :0:-1, :, :, :], axis=ITEM)[..., ::-1, :, :, :]
    return np.where(logits[..., :-1, :, :, :] == -np.inf, -np.inf, logits[..., :-1, :, :, :] - later)


class Multinomial(Family):
    """A chain of binomials, so the last item of the noise is unused."""

    parameters = (TOTAL_COUNT, *Categorical.parameters)
    values = COUNT
    rank = 1
    _binomial = Binomial()

    def support(self, parameters: tuple[Support, ...], size: int) -> Support:
        return Support(0.0, parameters[0].high, integer=True)

    def log_prob(self, value: Array, total: Array, logits: Array) -> Array:
        remaining = np.cumsum(value[..., ::-1, :, :, :], axis=ITEM)[..., :0:-1, :, :, :]
        terms = self._binomial.log_prob(value[..., :-1, :, :, :], remaining, _compute_conditional_logits(logits))
        return mask_log_prob(is_count(value).all(axis=ITEM) & (value.sum(axis=ITEM) == total), terms.sum(axis=ITEM))

    def transform_standard_normal(self, noise: Array, total: Array, logits: Array) -> Array:
        counts = []
        for index, logit in enumerate(np.moveaxis(_compute_conditional_logits(logits), ITEM, 0)):
            counts.append(self._binomial.transform_standard_normal(noise[..., index, :, :, :], total, logit))
            total = total - counts[-1]
        return np.stack(np.broadcast_arrays(*counts, total, noise[..., 0, :, :, :])[:-1], axis=ITEM)

    def score(self, position: int, value: Array, *parameters: Array) -> Array | None:
        total, logits = parameters
        return value - np.expand_dims(total, ITEM) * np.exp(logits - logsumexp(logits, ITEM)) if position else None

    def compute_fisher_terms(self, total: Array, logits: Array) -> FisherTerms:
        return [(log_prob, total * prob) for log_prob, prob in Categorical().compute_fisher_terms(logits)]
