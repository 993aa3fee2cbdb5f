"""Maps between the sites of the NumPyro model and the standard normal vector of a `Layout`."""

from collections.abc import Container, Mapping, Sequence

import numpy as np
from scipy import special

from ppl_pfn.interpreter.evaluator import Evaluator
from ppl_pfn.language.distributions import Family, location_scale, vector
from ppl_pfn.language.graph import Node, find_ancestors
from ppl_pfn.numerics.arrays import ITEM, PARTICLE_AXIS, Array
from ppl_pfn.samplers.nuts.model import find_sampled_latents, get_site_name
from ppl_pfn.samplers.nuts.standard import standardize
from ppl_pfn.targets.posterior import Posterior

Sites = dict[str, Array]  # (particle, *the shape of the site)

MAX_ACCURATE_SCORE = 5.0  # beyond it, a CDF has lost digits
MAX_SCORE = 37.0  # beyond it, the normal tail underflows
BISECTIONS = 52


def to_sites(posterior: Posterior, positions: Array, centred: Container[Node] = ()) -> Sites:
    latents = find_sampled_latents(posterior)
    evaluator = Evaluator(posterior.layout.unpack(positions))
    values = evaluator.run(find_ancestors(latents), {})
    sites = {}
    for node in latents:
        standard = standardize(node, [values[arg] for arg in node.args], centred)
        with np.errstate(all="ignore"):
            draws = standard.family.transform_standard_normal(evaluator.noise[node], *standard.parameters)
            draws = np.moveaxis(draws.astype(int if node.support.integer else float), PARTICLE_AXIS, 0)[..., None]
        sites[get_site_name(node)] = np.moveaxis(draws, ITEM, -1) if standard.family.rank else draws
    return sites


def to_positions(
    posterior: Posterior,
    sites: Mapping[str, Array],
    count: int,
    rng: np.random.Generator,
    centred: Container[Node] = (),
) -> Array:
    """(particle, dimension). A latent with no site gets noise from its prior."""
    positions = rng.standard_normal((count, posterior.dimension))
    inverter = _Inverter(sites, rng, centred)
    inverter.run(find_ancestors(find_sampled_latents(posterior)), {})
    for node, noise in inverter.found.items():
        positions[:, posterior.layout.indices[node].ravel()] = noise.reshape(-1, count).T
    return positions


class _Inverter(Evaluator):
    """Finds the noise of each latent in turn, as its parameters may hold the ones before it."""

    def __init__(self, sites: Mapping[str, Array], rng: np.random.Generator, centred: Container[Node]) -> None:
        self.sites, self.rng, self.centred = sites, rng, centred
        self.found: dict[Node, Array] = {}

    def latent(self, node: Node, *parameters: Array) -> Array:
        standard = standardize(node, parameters, self.centred)
        draws = np.asarray(self.sites[get_site_name(node)], float)
        draws = np.moveaxis(draws, -1, ITEM) if standard.family.rank else draws
        draws = np.moveaxis(draws[..., 0], 0, PARTICLE_AXIS)
        if node.support.integer:
            self.found[node] = sample_noise_within_step(standard.family, draws, standard.parameters, self.rng)
        elif isinstance(standard.family, vector.Dirichlet):
            used = standard.family.compute_noise(draws, *standard.parameters).clip(-MAX_SCORE, MAX_SCORE)
            unused = self.rng.standard_normal(draws[..., :1, :, :, :].shape)
            self.found[node] = np.concatenate([used, unused], axis=ITEM)
        else:
            self.found[node] = invert_transform(standard.family, draws, *standard.parameters)
        return node.attr.transform_standard_normal(self.found[node], *parameters)


def invert_transform(family: Family, value: Array, *parameters: Array) -> Array:
    """The inverse of `transform_standard_normal`, for a continuous scalar."""
    if isinstance(family, location_scale.Normal):
        return (value - parameters[0]) / parameters[1]
    noise = special.ndtri(family.cdf(value, *parameters))
    far = np.abs(noise) > MAX_ACCURATE_SCORE
    # `transform_standard_normal` is precise in both tails, so bisection on it is too.
    targets, *far_parameters = (np.broadcast_to(array, noise.shape)[far] for array in (value, *parameters))
    guess = np.zeros(len(targets))
    for halving in range(1, BISECTIONS):
        guess += np.sign(targets - family.transform_standard_normal(guess, *far_parameters)) * MAX_SCORE / 2**halving
    noise[far] = guess
    return noise


def sample_noise_within_step(
    family: Family, value: Array, parameters: Sequence[Array], rng: np.random.Generator
) -> Array:
    """A draw of the noise, given the whole number that it stands for."""
    below, upto = (family.cdf(end, *parameters) for end in (value - 1, value))
    fraction = rng.random(value.shape)
    # The mass gives the width of the step, as a difference of CDFs near 1 is rounded.
    above = np.maximum(1 - upto, 0) + fraction * np.exp(family.log_prob(value, *parameters))
    level = below + fraction * (upto - below)
    noise = np.where(below < 0.5, special.ndtri(level), -special.ndtri(above))
    return np.clip(noise, -MAX_SCORE, MAX_SCORE)
