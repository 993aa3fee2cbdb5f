"""Non-centring: a draw as a function of a *standard* draw, which has no location, scale or unit.

That removes the funnel of a hierarchy, and keeps a draw whose scale is zero well defined.
"""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from ppl_pfn.language.distributions import FAMILIES, Family, bounded, location_scale, positive, skewed, vector
from ppl_pfn.language.graph import Node
from ppl_pfn.numerics.arrays import BATCH_RANK
from ppl_pfn.samplers.nuts.calculus import Tensor
from ppl_pfn.samplers.nuts.distributions import move_items_first, move_items_last

_ZERO, _ONE = np.zeros((1,) * BATCH_RANK), np.ones((1,) * BATCH_RANK)


@dataclass(frozen=True)
class Standard:
    """The same standard normal noise stands for the standard draw and for the draw that it is restored to."""

    family: Family
    parameters: Sequence[Tensor]
    restore: Callable[[Tensor], Tensor] = lambda draw: draw


def standardize(node: Node, parameters: Sequence[Tensor], centred: Container[Node] = ()) -> Standard:
    """A node among `centred` is left as it is."""
    family, normal = node.attr, FAMILIES["Normal"]
    if node in centred:
        return Standard(family, parameters)
    match family, parameters:
        case location_scale.LocationScale(), [*shape, loc, scale]:
            return Standard(family, [*shape, _ZERO, _ONE], lambda draw: loc + scale * draw)
        case positive.Half(), [*shape, scale]:
            return Standard(family, [*shape, _ONE], lambda draw: scale * draw)
        case positive.Exponential() | positive.Gamma(), [*shape, rate]:
            return Standard(family, [*shape, _ONE], lambda draw: draw / rate)
        case positive.InverseGamma(), [concentration, rate]:
            return Standard(family, [concentration, _ONE], lambda draw: rate * draw)
        case positive.Weibull(), [scale, concentration]:
            return Standard(FAMILIES["Exponential"], [_ONE], lambda draw: scale * draw ** (1 / concentration))
        case skewed.Pareto(), [scale, alpha]:
            return Standard(FAMILIES["Exponential"], [_ONE], lambda draw: scale * jnp.exp(draw / alpha))
        case skewed.SkewNormal() | skewed.AsymmetricLaplace(), [loc, scale, skew]:
            return Standard(family, [_ZERO, _ONE, skew], lambda draw: loc + scale * draw)
        case positive.LogNormal(), [loc, scale]:
            return Standard(normal, [_ZERO, _ONE], lambda draw: jnp.exp(loc + scale * draw))
        case bounded.Uniform(), [low, high]:
            return Standard(
                family, [_ZERO, _ONE], lambda draw: jnp.where(low <= high, low + (high - low) * draw, np.nan)
            )
        case vector.MultivariateNormal(), [loc, covariance]:
            return Standard(normal, [_ZERO, _ONE], lambda draw: loc + _correlate(draw, covariance))
    return Standard(family, parameters)


def _correlate(draw: Tensor, covariance: Tensor) -> Tensor:
    factor = jnp.linalg.cholesky(move_items_last(covariance, 2))
    return move_items_first((factor @ move_items_last(draw, 1)[..., None])[..., 0], 1)
