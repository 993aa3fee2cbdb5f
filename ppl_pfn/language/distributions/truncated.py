"""Any scalar distribution, kept between two bounds."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from ppl_pfn.language.distributions.bounded import Uniform
from ppl_pfn.language.distributions.family import (
    HIGH,
    LOW,
    Family,
    FisherTerms,
    compute_normal_score,
    mask_log_prob,
    recompute_where,
)
from ppl_pfn.language.distributions.location_scale import LocationScale
from ppl_pfn.language.functions import logsubexp
from ppl_pfn.language.support import INTEGER, REAL, Support
from ppl_pfn.numerics.arrays import Array

_UNIFORM = Uniform()

Tails = tuple[Array, Array]  # log P(draw <= value) and log P(draw > value)


def compute_log_mass(start: Tails, end: Tails, xp: Any = np) -> Array:
    """log P(start < draw <= end), from the tail in which it does not cancel."""
    left = end[0] < start[1]
    return logsubexp(xp.where(left, end[0], start[1]), xp.where(left, start[0], end[1]), xp)


class Truncated(Family):
    """Its parameters are those of the base, and then the bounds. Both bounds are included."""

    has_expensive_cdf = True

    def __init__(self, base: Family) -> None:
        self.base, self.values = base, base.values
        domain = INTEGER if base.values.integer else REAL
        self.parameters = (*base.parameters, replace(LOW, domain=domain), replace(HIGH, domain=domain))

    def support(self, parameters: tuple[Support, ...], size: int) -> Support:
        *base_parameters, low, high = parameters
        whole = self.base.support(tuple(base_parameters), size)
        start, end = self.round_bounds(np.asarray(max(whole.low, low.low)), np.asarray(min(whole.high, high.high)))
        return Support(float(start), float(end), whole.integer)

    def round_bounds(self, low: Array, high: Array, xp: Any = np) -> tuple[Array, Array]:
        return (xp.ceil(low), xp.floor(high)) if self.values.integer else (low, high)

    def _compute_tails(self, value: Array, base_parameters: list[Array]) -> Tails:
        """At an infinite value a family's formulas may give NaN."""
        log_cdf, log_sf = np.where(value > 0, 0.0, -np.inf), np.where(value > 0, -np.inf, 0.0)
        if (infinite := np.isinf(value)).all():
            return log_cdf, log_sf
        return (
            np.where(infinite, log_cdf, self.base.log_cdf(value, *base_parameters)),
            np.where(infinite, log_sf, self.base.log_sf(value, *base_parameters)),
        )

    def _compute_ends(self, parameters: tuple[Array, ...]) -> tuple[Tails, Tails, Array]:
        """The tails just below the lower bound and at the upper one, and the log mass between: NaN if there is none."""
        *base_parameters, low, high = parameters
        low, high = self.round_bounds(low, high)
        start, end = (
            self._compute_tails(low - self.values.integer, base_parameters),
            self._compute_tails(high, base_parameters),
        )
        kept = compute_log_mass(start, end)
        return start, end, np.where(kept > -np.inf, kept, np.nan)

    def _recompute_flat(self, result: Array, compute: Callable[..., Array], value: Array, *parameters: Array) -> Array:
        """Over an interval much narrower than its scale the base is flat, and the difference of its tails cancels."""
        if not isinstance(self.base, LocationScale):
            return result
        loc, scale, low, high = parameters[-4:]
        is_flat = (high - low) * np.maximum(np.abs(low - loc) / scale, 1) < 1e-8 * scale
        return recompute_where(is_flat & (low < high), result, compute, value, low, high)

    def log_prob(self, value: Array, *parameters: Array) -> Array:
        *base_parameters, low, high = parameters
        log_prob = self.base.log_prob(value, *base_parameters) - self._compute_ends(parameters)[2]
        log_prob = self._recompute_flat(log_prob, _UNIFORM.log_prob, value, *parameters)
        return mask_log_prob((low <= value) & (value <= high), log_prob)

    def cdf(self, value: Array, *parameters: Array) -> Array:
        return np.exp(self.log_cdf(value, *parameters))

    def log_cdf(self, value: Array, *parameters: Array) -> Array:
        start, _, kept = self._compute_ends(parameters)
        log_cdf = np.minimum(compute_log_mass(start, self._compute_tails(value, list(parameters[:-2]))) - kept, 0)
        return self._recompute_flat(log_cdf, _UNIFORM.log_cdf, value, *parameters)

    def log_sf(self, value: Array, *parameters: Array) -> Array:
        _, end, kept = self._compute_ends(parameters)
        log_sf = np.minimum(compute_log_mass(self._compute_tails(value, list(parameters[:-2])), end) - kept, 0)
        return self._recompute_flat(log_sf, _UNIFORM.log_sf, value, *parameters)

    def transform_standard_normal(self, noise: Array, *parameters: Array) -> Array:
        *base_parameters, low, high = parameters
        start, end, kept = self._compute_ends(parameters)
        below = np.logaddexp(start[0], kept + special.log_ndtr(noise))
        above = np.logaddexp(end[1], kept + special.log_ndtr(-noise))
        score = compute_normal_score(below, above)
        draw = (
            np.clip(self.base.transform_standard_normal(score, *base_parameters), *self.round_bounds(low, high))
            + 0 * kept
        )
        return self._recompute_flat(draw, _UNIFORM.transform_standard_normal, noise, *parameters)

    def compute_fisher_terms(self, *parameters: Array) -> FisherTerms:
        return self.base.compute_fisher_terms(*parameters[:-2])

    def tail_index(self, *parameters: Array) -> Array | float:
        *base_parameters, low, high = parameters
        bounded = np.isfinite(high) & (np.isfinite(low) | np.isfinite(self.values.low))
        return np.where(bounded, np.inf, self.base.tail_index(*base_parameters))


@functools.cache
def truncate_family(base: Family) -> Truncated:
    """One object for each base, as families are compared by identity."""
    return Truncated(base)
