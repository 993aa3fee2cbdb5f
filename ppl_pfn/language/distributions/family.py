"""What a distribution must define."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import special

from ppl_pfn.language.support import POSITIVE, REAL, Support
from ppl_pfn.numerics.arrays import Array

# Vague priors underflow and overflow. A draw stays inside its open support, so its logarithm and inverse are finite.
TINY, HUGE, ALMOST_ONE = 1e-300, 1e300, 1 - 2**-53

FisherTerms = list[tuple[Array, Any]]

LOG_UNDERFLOW = -690.0


@dataclass(frozen=True)
class Parameter:
    name: str
    domain: Support = REAL
    rank: int = 0  # 1 for a vector, 2 for a matrix
    link: str | None = None  # the graph holds this function of the argument, so that log links stay in log space
    linked_name: str | None = None  # the keyword that gives the linked value itself, or a covariance's factor
    default: float | None = None


LOC = Parameter("loc")
SCALE = Parameter("scale", POSITIVE)
RATE = Parameter("rate", POSITIVE)
CONCENTRATION = Parameter("concentration", POSITIVE)
DF = Parameter("df", POSITIVE)
LOW, HIGH = Parameter("low", default=-np.inf), Parameter("high", default=np.inf)
BETA_SHAPES = (Parameter("concentration1", POSITIVE), Parameter("concentration0", POSITIVE))


class Family:
    """A distribution. Its methods take the linked parameters, in order, and broadcast."""

    parameters: tuple[Parameter, ...]
    values: Support = REAL
    rank: ClassVar[int] = 0  # 1 where one draw is a vector
    has_expensive_cdf: bool = False  # whether `cdf` needs an incomplete beta or gamma function

    log_prob: Callable[..., Array]  # (value, *parameters)
    cdf: Callable[..., Array]  # (value, *parameters)
    # (noise, *parameters): the draw that standard normal noise stands for. For a scalar it is the quantile.
    transform_standard_normal: Callable[..., Array]
    # (*parameters) -> pairs of a coordinate and its precision, the location first. The Fisher information is about
    # the sum of precision * d(coordinate)**2. It only shapes proposals, so it need not be exact.
    compute_fisher_terms: Callable[..., FisherTerms]

    def support(self, parameters: tuple[Support, ...], size: int) -> Support:
        """`size` is the length of the vector parameter, if there is one."""
        return self.values

    def score(self, position: int, value: Array, *parameters: Array) -> Array | None:
        """The derivative of `log_prob` by the parameter at `position`, or None to leave it to differences."""
        return None

    def tail_index(self, *parameters: Array) -> Array | float:
        """Moments of this order and above are not finite."""
        return np.inf

    def sf(self, value: Array, *parameters: Array) -> Array:
        """P(draw > value). A family whose upper tail is thin overrides this, or else `log_sf`."""
        return np.maximum(1 - self.cdf(value, *parameters), 0)

    def log_cdf(self, value: Array, *parameters: Array) -> Array:
        return self._compute_log_tail(self.cdf(value, *parameters), -1, value, parameters)

    def log_sf(self, value: Array, *parameters: Array) -> Array:
        return self._compute_log_tail(self.sf(value, *parameters), 1, value, parameters)

    def _compute_log_tail(self, tail: Array, direction: int, value: Array, parameters: tuple[Array, ...]) -> Array:
        """Where a tail underflows, it is summed as if the density kept falling at the rate that it has there."""
        log_tail = np.log(tail)
        if not (log_tail < LOG_UNDERFLOW).any():
            return log_tail
        whole = self.values.integer
        start, step = (np.floor(value) + (direction > 0), np.ones(())) if whole else (value, 1e-7 * np.abs(value))
        first, second = (self.log_prob(point, *parameters) for point in (start, start + direction * step))
        estimate = first + np.log(step / -np.expm1(second - first))
        return np.where((log_tail < LOG_UNDERFLOW) & (estimate < 0.9 * LOG_UNDERFLOW), estimate, log_tail)


def from_nearer_tail(noise: Array, lower: Callable[..., Array], upper: Callable[..., Array], *shapes: Array) -> Array:
    """A quantile from the inverse CDF or the inverse survival function, whichever keeps the precision."""
    noise, *shaped = np.broadcast_arrays(noise, *shapes)
    tail, left = special.ndtr(-np.abs(noise)), noise < 0
    result = np.empty(noise.shape)
    for side, invert in ((left, lower), (~left, upper)):
        result[side] = invert(*(shape[side] for shape in shaped), tail[side])
    return result


def compute_normal_score(log_below: Array, log_above: Array) -> Array:
    """The standard normal value with these two tails, from the one that keeps the precision."""
    return np.sign(log_above - log_below) * special.ndtri_exp(np.minimum(log_below, log_above))


def recompute_where(mask: Array, result: Array, compute: Callable[..., Array], *arguments: Array) -> Array:
    """`result`, with `compute` of the flattened `arguments` where `mask` holds. Other items are not recomputed."""
    if not np.any(mask):
        return result
    mask, result, *arrays = np.broadcast_arrays(mask, result, *arguments)
    result = result.astype(float)
    with np.errstate(all="ignore"):
        result[mask] = compute(*(array[mask] for array in arrays))
    return result


def mask_log_prob(possible: Array, log_prob: Array) -> Array:
    return log_prob if possible.all() else np.where(possible, log_prob, -np.inf)
