"""Distributions of a vector."""

import numpy as np
from scipy import special

from ppl_pfn.language.distributions.bounded import clip_shapes
from ppl_pfn.language.distributions.family import (
    TINY,
    Family,
    FisherTerms,
    Parameter,
    compute_normal_score,
    mask_log_prob,
)
from ppl_pfn.language.distributions.incomplete import compute_beta_cdf, compute_beta_logit_quantile
from ppl_pfn.language.distributions.location_scale import LOG_ROOT_TAU
from ppl_pfn.language.distributions.saddle_point import (
    LARGE_SHAPE,
    compute_deviance,
    compute_log1p_ratio,
    compute_log_poisson_mode,
)
from ppl_pfn.language.support import POSITIVE, UNIT
from ppl_pfn.numerics.arrays import ITEM, Array


def _sum_later_items(items: Array) -> Array:
    """For each item but the last, the sum of those after it."""
    return np.cumsum(items[..., :0:-1, :, :, :], axis=ITEM)[..., ::-1, :, :, :]


def _compute_sharp_dirichlet_log_prob(value: Array, concentration: Array) -> Array:
    total = concentration.sum(axis=ITEM, keepdims=True)
    log_ratio = np.log(value) + compute_log1p_ratio(total - concentration, concentration)
    terms = compute_log_poisson_mode(concentration) + np.log(concentration) - np.log(value)
    terms = terms - compute_deviance(concentration, total * value, log_ratio)
    return terms.sum(axis=ITEM) - (compute_log_poisson_mode(total) + np.log(total)).sum(axis=ITEM)


class Dirichlet(Family):
    """Drawn by stick breaking, so the last item of the noise is unused.

    Normalised gammas would leave their total free, and at small concentrations the posterior is then a thin curved
    ridge. The broken fractions stay independent under categorical data.
    """

    parameters = (Parameter("concentration", POSITIVE, rank=1),)
    values = UNIT
    rank = 1

    def log_prob(self, value: Array, concentration: Array) -> Array:
        # Proportions in a file are rounded. Unless normalised, a large concentration would magnify the rounding.
        total, value_total = concentration.sum(axis=ITEM), value.sum(axis=ITEM)
        is_on_simplex = (value > 0).all(axis=ITEM) & (np.abs(value_total - 1) < 0.02)
        value = value / np.expand_dims(value_total, ITEM)
        log_prob = ((concentration - 1) * np.log(value) - special.gammaln(concentration)).sum(axis=ITEM)
        log_prob = log_prob + special.gammaln(total)
        if (is_sharp := total > LARGE_SHAPE).any():
            log_prob = np.where(is_sharp, _compute_sharp_dirichlet_log_prob(value, concentration), log_prob)
        return mask_log_prob(is_on_simplex, log_prob)

    def transform_standard_normal(self, noise: Array, concentration: Array) -> Array:
        a, b = clip_shapes(concentration[..., :-1, :, :, :], _sum_later_items(concentration))
        if np.all(a == 1):  # the usual prior, which needs no search
            log_rests = special.log_ndtr(-noise[..., :-1, :, :, :]) / b
            fractions = -np.expm1(log_rests)
        else:
            logits = compute_beta_logit_quantile(noise[..., :-1, :, :, :], a, b)
            fractions, log_rests = special.expit(logits), special.log_expit(-logits)
        ones = np.ones((*fractions.shape[:ITEM], 1, *fractions.shape[ITEM + 1 :]))
        remainders = np.concatenate([ones, np.exp(np.cumsum(log_rests, axis=ITEM))], axis=ITEM)
        return np.maximum(remainders * np.concatenate([fractions, ones], axis=ITEM), TINY)

    def compute_noise(self, value: Array, concentration: Array) -> Array:
        """The items of the noise, but for the unused last one, that give `value`."""
        a, b = clip_shapes(concentration[..., :-1, :, :, :], _sum_later_items(concentration))
        logits = np.log(value[..., :-1, :, :, :]) - np.log(_sum_later_items(value))
        return compute_normal_score(np.log(compute_beta_cdf(a, b, logits)), np.log(compute_beta_cdf(b, a, -logits)))

    def compute_noise_differences(self, value: Array, moved: Array, weights: Array) -> Array:
        """What each item of the noise adds to `weights . value`, where a small step of all of them gives `moved`.

        An item moves its own broken fraction alone, so the cost is linear in the length.
        """
        firsts, rests = value[..., :-1, :, :, :], _sum_later_items(value)
        logit_changes = np.log(moved[..., :-1, :, :, :] / firsts) - np.log(_sum_later_items(moved) / rests)
        slopes = (weights[..., :-1, :, :, :] * rests - _sum_later_items(weights * value)) * firsts / (firsts + rests)
        changes = slopes * logit_changes
        return np.concatenate([changes, np.zeros_like(changes[..., :1, :, :, :])], axis=ITEM)

    def compute_fisher_terms(self, concentration: Array) -> FisherTerms:
        total = concentration.sum(axis=ITEM)
        terms = [(np.log(item / total), item) for item in np.moveaxis(concentration, ITEM, 0)]
        return [*terms, (np.log(total), 0.5 * (len(terms) - 1))]


def _compute_cholesky(covariance: Array) -> list[list[Array]]:
    """Rows of the lower factor. Written out, so that an indefinite matrix gives NaN and affects no other."""
    rows: list[list[Array]] = []
    for i in range(covariance.shape[ITEM]):
        rows.append([])
        for j in range(i + 1):
            rest = covariance[..., i, j, :, :, :] - sum(rows[i][k] * rows[j][k] for k in range(j))
            rows[i].append(np.sqrt(rest) if i == j else rest / rows[j][j])
    return rows


class MultivariateNormal(Family):
    parameters = (Parameter("loc", rank=1), Parameter("covariance_matrix", rank=2, linked_name="scale_tril"))
    rank = 1

    def log_prob(self, value: Array, loc: Array, covariance: Array) -> Array:
        factor = _compute_cholesky(covariance)
        whitened: list[Array] = []
        for row, item in zip(factor, np.moveaxis(value - loc, ITEM, 0), strict=True):
            whitened.append((item - sum(a * b for a, b in zip(row, whitened, strict=False))) / row[-1])
        return -np.asarray(
            sum(0.5 * t * t + np.log(row[-1]) + LOG_ROOT_TAU for row, t in zip(factor, whitened, strict=True))
        )

    def transform_standard_normal(self, noise: Array, loc: Array, covariance: Array) -> Array:
        items = np.moveaxis(noise, ITEM, 0)
        mixed = [sum(a * b for a, b in zip(row, items, strict=False)) for row in _compute_cholesky(covariance)]
        return loc + np.stack(np.broadcast_arrays(*mixed), axis=ITEM)

    def compute_fisher_terms(self, loc: Array, covariance: Array) -> FisherTerms:
        pairs: FisherTerms = []
        for row, centre in zip(_compute_cholesky(covariance), np.moveaxis(loc, ITEM, 0), strict=True):
            pairs += [(entry, row[-1] ** -2) for entry in (centre, *row[:-1])] + [(np.log(row[-1]), 2.0)]
        return pairs
