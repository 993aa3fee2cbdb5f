"""NumPyro's own distribution for each family of the language."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy import special
from numpyro import distributions as dist

from ppl_pfn.language.distributions import (
    Family,
    bounded,
    circular,
    counts,
    discrete,
    location_scale,
    positive,
    skewed,
    trials,
)
from ppl_pfn.language.distributions.beta_binomial import BetaBinomial
from ppl_pfn.language.distributions.ex_gaussian import ExGaussian
from ppl_pfn.language.distributions.truncated import Truncated
from ppl_pfn.language.functions import Library
from ppl_pfn.numerics.arrays import BATCH_RANK
from ppl_pfn.samplers.nuts.calculus import Tensor, add_finite_differences, is_fixed
from ppl_pfn.samplers.nuts.tails import TruncatedDistribution, compute_log_tail

# NumPyro has no CDF for these, or none that holds outside the support.
_WITHOUT_CDF = (
    Truncated,
    BetaBinomial,
    ExGaussian,
    skewed.SkewNormal,
    skewed.Pareto,
    circular.VonMises,
    trials.Geometric,
)


def _clip_logits(logits: Tensor) -> Tensor:
    """A probability of 0 or 1 is an infinite logit, for which NumPyro gives NaN."""
    return jnp.where(jnp.isinf(logits), jnp.sign(logits) * discrete.MAX_LOGIT, logits)


def _create_truncated_normal(loc: Tensor, scale: Tensor, *bounds: Tensor) -> Any:
    low, high = (None if is_fixed(bound) and np.isinf(bound).all() else bound for bound in bounds)
    return dist.TruncatedNormal(loc, scale, low=low, high=high)


def _create_ordered_logistic(predictor: Tensor, cutpoints: Tensor) -> Any:
    in_order = (jnp.diff(cutpoints) >= 0).all(axis=-1, keepdims=True)
    return dist.OrderedLogistic(predictor, jnp.where(in_order, cutpoints, np.nan))


class _Density(dist.Distribution):  # type: ignore[misc]
    """A log density on a support, which is all that NUTS needs."""

    def __init__(self, compute: Callable[..., Tensor], support: Any, *parameters: Tensor) -> None:
        self._compute, self._support, self._parameters = compute, support, parameters
        super().__init__(batch_shape=np.broadcast_shapes(*map(np.shape, parameters)))

    @property
    def support(self) -> Any:
        return self._support

    def log_prob(self, value: Tensor) -> Tensor:
        return self._compute(value, *self._parameters)


def _create_skew_normal(*parameters: Tensor) -> Any:
    compute = functools.partial(skewed.SkewNormal().log_prob, m=Library(jnp, special))
    return _Density(compute, dist.constraints.real, *parameters)


def _create_von_mises(*parameters: Tensor) -> Any:
    """On an interval: NUTS cannot sample on NumPyro's circular support."""
    support = dist.constraints.interval(-np.pi, np.pi)
    return _Density(lambda value, *args: dist.VonMises(*args).log_prob(value), support, *parameters)


# Any other family has the name and the parameters of NumPyro's.
_ADAPTED: dict[type[Family], Callable[..., Any]] = {
    positive.HalfStudentT: lambda df, scale: dist.FoldedDistribution(dist.StudentT(df, 0.0, scale)),
    bounded.TruncatedNormal: _create_truncated_normal,
    discrete.Bernoulli: lambda logits: dist.BernoulliLogits(_clip_logits(logits)),
    discrete.Binomial: lambda total, logits: dist.BinomialLogits(_clip_logits(logits), total),
    discrete.Categorical: dist.CategoricalLogits,
    counts.Poisson: lambda log_rate: dist.Poisson(jnp.exp(log_rate)),
    counts.NegativeBinomial2: lambda log_mean, shape: dist.NegativeBinomial2(jnp.exp(log_mean), shape),
    discrete.OrderedLogistic: _create_ordered_logistic,
    skewed.SkewNormal: _create_skew_normal,
    circular.VonMises: _create_von_mises,
    trials.Geometric: lambda logits: dist.GeometricLogits(_clip_logits(logits)),
    trials.Multinomial: lambda total, logits: dist.MultinomialLogits(_clip_logits(logits), total),
}


def move_items_last(value: Tensor, rank: int) -> Tensor:
    """NumPyro has the axes of a vector or a matrix after the batch, and the graph has them before it."""
    axes = range(-rank, 0)
    return jnp.moveaxis(value, [axis - BATCH_RANK for axis in axes], list(axes)) if rank else value


def move_items_first(value: Tensor, rank: int) -> Tensor:
    return jnp.moveaxis(value, -1, -1 - BATCH_RANK) if rank else value


def create_distribution(family: Family, parameters: Sequence[Tensor]) -> Any:
    """From the linked parameters, as the graph holds them."""
    if isinstance(family, Truncated):
        return TruncatedDistribution(family, create_distribution(family.base, parameters[:-2]), parameters)
    make = _ADAPTED.get(type(family)) or getattr(dist, type(family).__name__)
    return make(
        *(
            move_items_last(value, parameter.rank)
            for value, parameter in zip(parameters, family.parameters, strict=True)
        )
    )


def log_prob(family: Family, value: Tensor, *parameters: Tensor) -> Tensor:
    if isinstance(family, ExGaussian):  # NumPyro has none
        loc, scale, delay = parameters
        return family.log_prob(value, loc, scale, delay, Library(jnp, special))
    numpyro_distribution, value = (
        create_distribution(family, parameters),
        move_items_last(jnp.asarray(value), family.rank),
    )
    if isinstance(numpyro_distribution, dist.Dirichlet):  # proportions in a file are rounded
        possible = (value > 0).all(axis=-1) & (abs(value.sum(axis=-1) - 1) < 0.02)
        value = value / value.sum(axis=-1, keepdims=True)
    elif isinstance(family, positive.Half | positive.Exponential):  # NumPyro leaves out zero
        possible = value >= 0
    elif isinstance(family, skewed.Pareto):  # likewise, its threshold
        possible = value >= parameters[0]
    else:
        possible = numpyro_distribution.support(value)
    if isinstance(family.base if isinstance(family, Truncated) else family, discrete.Classes):
        value = jnp.where(possible, value, 0).astype(int)
    return jnp.where(possible, numpyro_distribution.log_prob(value), -np.inf)


def cdf(family: Family, value: Tensor, *parameters: Tensor) -> Tensor:
    if isinstance(family, _WITHOUT_CDF):
        return jnp.exp(compute_log_tail(family, False, value, *parameters))
    if isinstance(family, discrete.Classes):
        probs = create_distribution(family, parameters).probs
        return jnp.where(np.arange(probs.shape[-1]) <= value[..., None], probs, 0.0).sum(axis=-1)
    if isinstance(family, location_scale.StudentT | positive.HalfStudentT | bounded.Beta) or family.values.integer:
        # JAX cannot differentiate the incomplete beta function by its shapes.
        return add_finite_differences(lambda *args: _compute_scalar_cdf(family, *args))(value, *parameters)
    return _compute_scalar_cdf(family, value, *parameters)


def _compute_scalar_cdf(family: Family, value: Tensor, *parameters: Tensor) -> Tensor:
    numpyro_distribution = create_distribution(family, parameters)
    low, high = family.values.low, family.values.high
    if numpyro_distribution.support.is_discrete:
        value = jnp.floor(value)
    match family:  # NumPyro has no CDF for these
        case discrete.Bernoulli():
            inside = special.expit(-numpyro_distribution.logits)
        case discrete.Binomial():
            low, high = 0.0, numpyro_distribution.total_count
            inside = dist.Beta(high - value, value + 1).cdf(special.expit(-numpyro_distribution.logits))
        case positive.HalfStudentT():
            inside = 2 * numpyro_distribution.base_dist.cdf(value) - 1
        case _:
            inside = numpyro_distribution.cdf(value)
    below = value < low if numpyro_distribution.support.is_discrete else value <= low
    return jnp.where(below, 0.0, jnp.where(value >= high, 1.0, inside))
