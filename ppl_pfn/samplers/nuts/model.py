"""A posterior as a NumPyro model: the evaluator of the graph, on JAX arrays and with NumPyro's distributions."""

import contextlib
import copy
import functools
from collections.abc import Container, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.scipy import linalg, special

from ppl_pfn.interpreter.evaluator import Evaluator
from ppl_pfn.language.distributions import FAMILIES, Family
from ppl_pfn.language.distributions.vector import MultivariateNormal
from ppl_pfn.language.functions import ELEMENTWISE, Library
from ppl_pfn.language.graph import Node
from ppl_pfn.numerics.arrays import BATCH_RANK, ITEM
from ppl_pfn.samplers.nuts import distributions
from ppl_pfn.samplers.nuts.calculus import Tensor, add_finite_differences, call_on_host, is_fixed, mask_nan_gradient
from ppl_pfn.samplers.nuts.ode import solve_node
from ppl_pfn.samplers.nuts.recurrence import scan_recurrence
from ppl_pfn.samplers.nuts.standard import standardize
from ppl_pfn.samplers.nuts.states import scan_states
from ppl_pfn.samplers.nuts.tails import compute_log_tail
from ppl_pfn.targets.posterior import Posterior

_CONSTANT_SLOPE = ("+", "-", "negate", "where", "within")
_BY_ROW = ("log_prob", "cdf", "log_cdf", "log_sf", "draw")


@contextlib.contextmanager
def use_jax_settings() -> Iterator[None]:
    """What a model must run under. Validation is off as a branch that is not taken may have invalid parameters."""
    with jax.enable_x64(True), numpyro.validation_enabled(False):
        yield


def get_site_name(latent: Node) -> str:
    return f"{latent.name} {latent.order}"  # a loop or a helper draws many latents under one name


def find_sampled_latents(posterior: Posterior) -> list[Node]:
    """Those that the rows depend on. Any other keeps its prior."""
    return (
        [node for node in posterior.varying if node.op == "latent"]
        if len(posterior.rows) or posterior.prior_factor
        else []
    )


def model(posterior: Posterior, centred: Container[Node] = ()) -> Tensor:
    """Has a site for the standard draw of each sampled latent, and returns the log density of each row."""
    values = ModelEvaluator(posterior, centred).run(posterior.varying, posterior.fixed)
    if posterior.prior_factor:
        numpyro.factor("prior factor", values[posterior.prior_factor.root].sum())
    if not len(posterior.rows):
        return jnp.zeros(0)
    log_rows = values[posterior.likelihood.log_row]
    assert log_rows.shape == (1, 1, len(posterior.rows)), f"not one log density for each row: {log_rows.shape}"
    numpyro.factor("rows", log_rows[0, 0])
    return log_rows[0, 0]


class ModelEvaluator(Evaluator):
    library = Library(jnp, special)

    def __init__(self, posterior: Posterior, centred: Container[Node]) -> None:
        super().__init__(posterior.quadrature_rule.noise)
        self.posterior, self.layout, self.centred = posterior, posterior.layout, centred

    def compute(self, node: Node, *args: Tensor) -> Tensor:
        if node.op not in _CONSTANT_SLOPE:
            if node.op in ELEMENTWISE:
                shape = np.broadcast_shapes(*(arg.shape for arg in args))
            else:
                shape = np.broadcast_shapes(*(arg.shape[-BATCH_RANK:] for arg in args if node.op in _BY_ROW))
            args = tuple(mask_nan_gradient(arg, shape) for arg in args)
        return super().compute(node, *args)

    def latent(self, node: Node, *parameters: Tensor) -> Tensor:
        standard = standardize(node, parameters, self.centred)
        rank, shape = standard.family.rank, self.layout.get_shape(node)
        prior = distributions.create_distribution(standard.family, standard.parameters)
        draw = numpyro.sample(get_site_name(node), prior.expand(shape[: len(shape) - rank] + (1,) * BATCH_RANK))
        if node.support.integer:  # the Gibbs step also tries values that the other latents rule out
            numpyro.factor(f"support of {get_site_name(node)}", jnp.where(prior.support(draw), 0.0, -np.inf))
        return standard.restore(distributions.move_items_first(jnp.asarray(draw, float), rank))

    def draw(self, node: Node, *parameters: Tensor) -> Tensor:
        standard = standardize(node, parameters)
        return standard.restore(_transform(standard.family, self.noise[node], *standard.parameters))

    def log_prob(self, node: Node, value: Tensor, *parameters: Tensor) -> Tensor:
        return distributions.log_prob(node.attr, value, *parameters)

    def cdf(self, node: Node, value: Tensor, *parameters: Tensor) -> Tensor:
        return distributions.cdf(node.attr, value, *parameters)

    def log_cdf(self, node: Node, value: Tensor, *parameters: Tensor) -> Tensor:
        return compute_log_tail(node.attr, False, value, *parameters)

    def log_sf(self, node: Node, value: Tensor, *parameters: Tensor) -> Tensor:
        return compute_log_tail(node.attr, True, value, *parameters)

    def matmul(self, node: Node, left: Tensor, right: Tensor) -> Tensor:
        exact = super().matmul(node, left, right)
        if all(is_fixed(side) and np.isfinite(side).all() for side in (left, right) if side.shape[-1] > 1):
            return exact
        # The derivative is a sum over rows that no shield can look into, so the invalid rows are left out of it.
        left, right = (jnp.where(jnp.isfinite(side), side, 0.0) for side in (left, right))
        return jnp.where(jnp.isfinite(exact), super().matmul(node, left, right), jax.lax.stop_gradient(exact))

    def ode(self, node: Node, *args: Tensor) -> Tensor:
        return solve_node(self, self.posterior, node, *args)

    def recurrence(self, node: Node, timeline: Any, *parameters: Tensor) -> Tensor:
        return scan_recurrence(self, node, timeline, parameters)

    def filter_states(self, node: Node, states: Any, *parameters: Tensor) -> Tensor:
        inner = copy.copy(self)
        inner.noise = states.observation.rule.noise if states.observation else {}
        return scan_states(inner, _transform, states, parameters)

    def quantile(self, node: Node, is_gap: Tensor, noise: Tensor, *parameters: Tensor) -> Tensor:
        if isinstance(node.attr, MultivariateNormal):
            loc, covariance = parameters
            factor = jnp.moveaxis(jnp.linalg.cholesky(jnp.moveaxis(covariance, (0, 1), (-2, -1))), (-2, -1), (0, 1))
            return loc + (factor * noise).sum(axis=1)
        return _transform(node.attr, noise, *map(jnp.asarray, parameters))

    def distinct(self, values: Tensor) -> tuple[Tensor, Any]:
        return values, slice(None)

    def whiten(self, covariances: Tensor, columns: Tensor) -> Tensor:
        return linalg.solve_triangular(jnp.linalg.cholesky(covariances), columns, lower=True)


def _transform(family: Family, noise: Tensor, *parameters: Tensor) -> Tensor:
    """A hidden draw at the points of its rule. NumPyro lacks most quantile functions, so SciPy's are called."""
    if all(map(is_fixed, parameters)):
        return family.transform_standard_normal(noise, *parameters)
    if family.rank:  # a Dirichlet, by stick breaking
        (concentration,), remainder, fractions = parameters, 1.0, []
        for index in range(concentration.shape[ITEM] - 1):
            shapes = concentration[..., index, :, :, :], concentration[..., index + 1 :, :, :, :].sum(axis=ITEM)
            fraction = _transform(FAMILIES["Beta"], noise[..., index, :, :, :], *shapes)
            fractions.append(remainder * fraction)
            remainder = remainder * (1 - fraction)
        return jnp.stack([*fractions, remainder], axis=ITEM)
    return add_finite_differences(functools.partial(call_on_host, family.transform_standard_normal))(noise, *parameters)
