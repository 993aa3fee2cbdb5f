"""One chain: NumPyro's NUTS on the continuous latents, in turn with a Gibbs sweep over the discrete ones."""

import functools
from collections.abc import Callable, Container
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer.hmc import hmc
from numpyro.infer.util import constrain_fn, potential_energy

from ppl_pfn.language.graph import Node
from ppl_pfn.samplers.nuts.calculus import Tensor
from ppl_pfn.samplers.nuts.model import find_sampled_latents, get_site_name, model
from ppl_pfn.targets.posterior import Posterior

Sites = dict[str, Tensor]

TARGET_ACCEPTANCE = 0.9
WARMUP_PER_DENSE_COLUMN = 40  # with less, a dense mass matrix is too noisy to help
CURVATURE_STEP = 1e-4
MAX_UNCONSTRAINED = 30.0  # the unconstrained value for a start that rounding has put on a bound


class Chain(NamedTuple):
    sites: Sites  # (draw, *the shape of the site)
    divergences: Tensor


class _Space:
    """The continuous sites as one unconstrained vector. The discrete ones are held fixed, as `choices`."""

    def __init__(self, posterior: Posterior, centred: Container[Node], start: Sites) -> None:
        self.model = functools.partial(model, posterior, centred)
        self.discrete = [node for node in find_sampled_latents(posterior) if node.support.integer]
        self.first_choices = {get_site_name(node): start[get_site_name(node)] for node in self.discrete}
        trace = handlers.trace(handlers.substitute(self.model, start)).get_trace()
        free = {
            name: biject_to(trace[name]["fn"].support).inv(value)
            for name, value in start.items()
            if name not in self.first_choices
        }
        flat, self.unflatten = ravel_pytree(free)
        self.first_position = jnp.nan_to_num(flat.astype(float), posinf=MAX_UNCONSTRAINED, neginf=-MAX_UNCONSTRAINED)

    def compute_energy(self, position: Tensor, choices: Sites) -> Tensor:
        energy = potential_energy(handlers.condition(self.model, choices), (), {}, self.unflatten(position))
        return jnp.where(jnp.isfinite(energy), energy, np.inf)

    def compute_sites(self, position: Tensor, choices: Sites) -> Sites:
        return constrain_fn(handlers.condition(self.model, choices), (), {}, self.unflatten(position)) | choices


def run_chain(
    posterior: Posterior, centred: Container[Node], draws: int, warmup: int, start: Sites, key: Tensor
) -> Chain:
    """Meant to be compiled whole, once for all the chains."""
    space = _Space(posterior, centred, start)
    energy = jax.jit(space.compute_energy)  # so that the model is traced once
    origin, choices = space.first_position, space.first_choices
    units = _estimate_widths(lambda position: energy(position, choices), origin) if origin.size else origin

    def make_potential(choices: Sites) -> Callable[[Tensor], Tensor]:
        return lambda offset: energy(origin + units * offset, choices)

    init_kernel, sample_kernel = hmc(potential_fn_gen=make_potential, algo="NUTS")
    nuts_key, gibbs_key = jax.random.split(key)
    state = init_kernel(
        jnp.zeros_like(origin),
        warmup,
        dense_mass=0 < origin.size <= warmup // WARMUP_PER_DENSE_COLUMN,
        target_accept_prob=TARGET_ACCEPTANCE,
        model_args=(choices,),
        rng_key=nuts_key,
    )

    def step(carry: tuple[Any, Sites], key: Tensor) -> tuple[Any, Any]:
        state, choices = carry
        if space.discrete:
            for node, node_key in zip(space.discrete, jax.random.split(key, len(space.discrete)), strict=True):
                choices = _sample_gibbs(lambda others: make_potential(others)(state.z), node, choices, node_key)
            level, slope = jax.value_and_grad(make_potential(choices))(state.z)
            state = state._replace(potential_energy=level, z_grad=slope)
        moved = sample_kernel(state, model_args=(choices,)) if origin.size else state
        return (moved, choices), (space.compute_sites(origin + units * moved.z, choices), moved.diverging)

    _, (sites, diverging) = jax.lax.scan(step, (state, choices), jax.random.split(gibbs_key, warmup + draws))
    kept = {name: values[warmup:] for name, values in sites.items()}
    return Chain(kept, diverging[warmup:].sum())


def _estimate_widths(energy: Callable[[Tensor], Tensor], origin: Tensor) -> Tensor:
    """About the posterior's width along each axis.

    NumPyro shrinks its mass matrix towards a constant, which swamps a posterior far narrower than its prior.
    """

    def evaluate_along(axis: Tensor) -> Tensor:
        steps = CURVATURE_STEP * jnp.arange(-1.0, 2.0)
        return jax.lax.map(lambda step: energy(origin.at[axis].add(step)), steps)

    curvature = jnp.diff(jax.lax.map(evaluate_along, jnp.arange(origin.size)), 2)[:, 0] / CURVATURE_STEP**2
    return jnp.where(jnp.isfinite(curvature) & (curvature > 1), curvature, 1.0) ** -0.5


def _sample_gibbs(energy: Callable[[Sites], Tensor], latent: Node, choices: Sites, key: Tensor) -> Sites:
    """Draws each item of a discrete latent from its conditional, by listing its values."""
    name = get_site_name(latent)
    candidates = jnp.arange(int(latent.support.low), int(latent.support.high) + 1)
    shape = choices[name].shape

    def redraw(item: Tensor, flat: Tensor) -> Tensor:
        energies = jax.lax.map(lambda k: energy(choices | {name: flat.at[item].set(k).reshape(shape)}), candidates)
        return flat.at[item].set(candidates[jax.random.categorical(jax.random.fold_in(key, item), -energies)])

    return choices | {name: jax.lax.fori_loop(0, choices[name].size, redraw, choices[name].ravel()).reshape(shape)}
