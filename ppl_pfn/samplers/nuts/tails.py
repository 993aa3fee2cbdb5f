"""The logarithms of both tails of a family, and the truncated distributions that are made of them."""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy import special
from numpyro import distributions as dist

from ppl_pfn.language.distributions import Family, location_scale, positive
from ppl_pfn.language.distributions.truncated import Truncated, compute_log_mass
from ppl_pfn.numerics.arrays import ITEM
from ppl_pfn.samplers.nuts.calculus import Tensor, add_finite_differences, call_on_host, is_fixed


def compute_log_tail(family: Family, upper: bool, value: Tensor, *parameters: Tensor) -> Tensor:
    """log P(draw > value) if `upper`, else log P(draw <= value). NumPyro's CDFs round far tails to 0 or 1."""
    on_numpy = family.log_sf if upper else family.log_cdf
    if all(map(is_fixed, (value, *parameters))):
        return on_numpy(value, *parameters)
    sign, clipped = -1 if upper else 1, jnp.maximum(value, 0)

    def from_hazard(hazard: Tensor) -> Tensor:
        return -hazard if upper else jnp.log(-jnp.expm1(-hazard))

    match family, parameters:
        case location_scale.Normal(), [loc, scale]:
            return special.log_ndtr(sign * (value - loc) / scale)
        case positive.LogNormal(), [loc, scale]:
            return special.log_ndtr(sign * (jnp.log(clipped) - loc) / scale)
        case location_scale.Logistic(), [loc, scale]:
            return -jnp.logaddexp(0, -sign * (value - loc) / scale)
        case positive.Exponential(), [rate]:
            return from_hazard(rate * clipped)
        case positive.Weibull(), [scale, concentration]:
            return from_hazard((clipped / scale) ** concentration)
    # The rest is SciPy's. It works element by element, so a vector parameter travels as its items.
    vector = any(parameter.rank for parameter in family.parameters)
    if not vector:
        return add_finite_differences(functools.partial(call_on_host, on_numpy))(value, *parameters)
    index = next(i for i, parameter in enumerate(family.parameters) if parameter.rank)
    items = list(jnp.moveaxis(parameters[index], ITEM, 0))

    def call_with_stacked(value: Tensor, *flat: Tensor) -> Tensor:
        end = index + len(items)
        return on_numpy(value, *flat[:index], np.stack(flat[index:end], axis=ITEM), *flat[end:])

    return add_finite_differences(functools.partial(call_on_host, call_with_stacked))(
        value, *parameters[:index], *items, *parameters[index + 1 :]
    )


def _is_open(bound: Tensor) -> bool:
    return is_fixed(bound) and bool(np.isinf(bound).all())


class TruncatedDistribution(dist.Distribution):  # type: ignore[misc]
    """NumPyro's own takes only symmetric families on the real line."""

    def __init__(self, family: Truncated, base: Any, parameters: Sequence[Tensor]) -> None:
        *base_parameters, low, high = parameters
        self._base, whole = base, family.values.integer
        lowest, highest = family.round_bounds(low, high, jnp)

        def compute_tails(value: Tensor) -> tuple[Tensor, Tensor]:
            return compute_log_tail(family.base, False, value, *base_parameters), compute_log_tail(
                family.base, True, value, *base_parameters
            )

        start: Tensor = (-np.inf, 0.0) if _is_open(low) else compute_tails(lowest - whole)
        end: Tensor = (0.0, -np.inf) if _is_open(high) else compute_tails(highest)
        self._log_kept = compute_log_mass(start, end, jnp)
        self._bounds = [
            base_bound if _is_open(given) else pick(bound, base_bound) if base_bound is not None else bound
            for given, bound, base_bound, pick in (
                (low, lowest, getattr(base.support, "lower_bound", None), jnp.maximum),
                (high, highest, getattr(base.support, "upper_bound", None), jnp.minimum),
            )
        ]
        super().__init__(batch_shape=np.broadcast_shapes(base.batch_shape, np.shape(low), np.shape(high)))

    @property
    def support(self) -> Any:
        low, high = self._bounds
        if self._base.support.is_discrete:
            return dist.constraints.integer_interval(low, np.inf if high is None else high)
        if low is None:
            return dist.constraints.real if high is None else dist.constraints.less_than(high)
        return dist.constraints.greater_than_eq(low) if high is None else dist.constraints.interval(low, high)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._base.log_prob(value) - self._log_kept
