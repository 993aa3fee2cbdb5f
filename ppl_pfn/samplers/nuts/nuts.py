"""The reference answer: NUTS on the NumPyro model, as a `Sampler`."""

import functools
import os
from collections.abc import Container
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool

import jax
import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.density.likelihood import Likelihood, use_filtered_rows
from ppl_pfn.errors import NoReferenceError, OptionError
from ppl_pfn.language.distributions.location_scale import LocationScale
from ppl_pfn.language.distributions.positive import LogNormal
from ppl_pfn.language.distributions.vector import MultivariateNormal
from ppl_pfn.language.graph import Node, find_ancestors
from ppl_pfn.numerics.arrays import LOG_ZERO_THRESHOLD, Array
from ppl_pfn.samplers.base import REPLICATE_NAMES, SamplerInfo, SamplingResult
from ppl_pfn.samplers.config import SAMPLER_CONFIGS, SamplerConfig
from ppl_pfn.samplers.mode_search import find_modes
from ppl_pfn.samplers.nuts import convergence
from ppl_pfn.samplers.nuts.calculus import Tensor
from ppl_pfn.samplers.nuts.chain import Chain, Sites, run_chain
from ppl_pfn.samplers.nuts.model import find_sampled_latents, use_jax_settings
from ppl_pfn.samplers.nuts.noise import to_positions, to_sites
from ppl_pfn.samplers.nuts.states import NOISE_SITE, find_unsupported_draw, get_noise_shape
from ppl_pfn.samplers.weights import WeightedParticles
from ppl_pfn.targets.posterior import Posterior, Resolution

EFFORT, RESOLUTION = 3, Resolution(quadrature_factor=2, max_inducing_points=192)
MAX_R_HAT, MIN_ESS, MAX_DIVERGENT_FRACTION = 1.05, 50.0, 0.01
MIN_DRAWS = 4  # split R-hat needs two in each half
MAX_GIBBS_VALUES = 4096
MIN_ESS_FRACTION = 0.1  # of the draws that must be effective, for a centred model not to be tried too
RETRY_DIVERGENT_FRACTION = 0.002  # above this fraction of divergent draws, a centred model is tried too
START_CANDIDATES, START_SEARCH_COUNT, START_ROUNDS = 1024, 16, 8
START_ITERATIONS = (1, 2, 4, 8, 40)


@dataclass(frozen=True, eq=False, kw_only=True)
class NutsInfo(SamplerInfo):
    r_hat: float  # this and `ess` are the worst over the latents
    ess: float
    divergences: int  # after the warm-up, in all the chains


type NutsOutput = tuple[dict[str, WeightedParticles], NutsInfo]


@dataclass(frozen=True)
class NutsSampler:
    """The chains are pooled into the replicates. It ignores `config`, so that no effort changes a reference."""

    draws: int = 1000  # this and `warmup` count the steps of each chain
    warmup: int = 1000
    chains: int = 4

    def __post_init__(self) -> None:
        if self.chains < len(REPLICATE_NAMES) or self.draws < MIN_DRAWS or self.warmup < 0:
            raise OptionError(
                f"NUTS needs at least {len(REPLICATE_NAMES)} chains of {MIN_DRAWS} draws, and a warm-up of 0 or more"
            )

    def __call__(self, posterior: Posterior, config: SamplerConfig, rng: np.random.Generator, /) -> NutsOutput:
        _verify_applies(posterior)
        starts = np.stack([_find_start(posterior, rng) for _ in range(self.chains)])
        _, info = output = self._sample_parameterization(posterior, (), starts, rng)
        # Non-centring bends the posterior of an effect that the data pin down, and no one choice suits all data.
        count = self.draws * self.chains
        is_poor = info.ess < MIN_ESS_FRACTION * count or info.divergences > RETRY_DIVERGENT_FRACTION * count
        if is_poor and (centred := _find_centrable_latents(posterior)):
            _, other_info = other = self._sample_parameterization(posterior, centred, starts, rng)
            if other_info.ess > info.ess and other_info.divergences <= info.divergences:
                return other
        return output

    def _sample_parameterization(
        self, posterior: Posterior, centred: Container[Node], starts: Array, rng: np.random.Generator
    ) -> NutsOutput:
        count, symmetry, chain = self.chains * self.draws, posterior.structure.symmetry, Chain({}, 0)
        if find_sampled_latents(posterior):
            chain = _run_chains(posterior, centred, starts, self.draws, self.warmup, rng)
        positions = to_positions(posterior, chain.sites, count, rng, centred)
        positions = positions.reshape(self.chains, self.draws, posterior.dimension)
        # Chains that differ only in the order of draws that the program sorts have not failed to mix.
        sites = [symmetry.sort_exchangeable(positions)] if symmetry.groups else chain.sites.values()
        table, replicates = convergence.stack_sites(sites, self.chains, self.draws), {}
        for name, chains in zip(REPLICATE_NAMES, np.array_split(range(self.chains), len(REPLICATE_NAMES)), strict=True):
            pooled, ess = np.concatenate(positions[chains]), convergence.compute_chain_ess(table[chains])
            replicates[name] = WeightedParticles(pooled, np.zeros(len(pooled)), ess, 0.0)
        r_hat, ess = convergence.compute_r_hat(table), convergence.compute_chain_ess(table)
        is_converged = r_hat <= MAX_R_HAT and ess >= MIN_ESS and chain.divergences <= MAX_DIVERGENT_FRACTION * count
        return replicates, NutsInfo(is_converged, r_hat=r_hat, ess=ess, divergences=chain.divergences)


def run_nuts(
    likelihood: Likelihood, rows: Rows, rng: np.random.Generator, **counts: int
) -> tuple[SamplingResult, NutsInfo]:
    """`counts` are the fields of `NutsSampler`."""
    posterior = Posterior(likelihood, rows, RESOLUTION)
    sampler = NutsSampler(**counts)
    sampled = (
        Posterior(use_filtered_rows(likelihood), rows, RESOLUTION) if get_noise_shape(posterior.states) else posterior
    )
    particle_sets, info = sampler(sampled, SAMPLER_CONFIGS[EFFORT], rng)
    return SamplingResult(posterior, EFFORT, particle_sets, strategy="NUTS"), info


def _find_centrable_latents(posterior: Posterior) -> list[Node]:
    """The latents that can be centred: their location or scale is a latent, and no discrete one zeroes the scale."""
    found = []
    for node in find_sampled_latents(posterior):
        parents = [parent for parent in find_ancestors(node.args) if parent.op == "latent"]
        movable = isinstance(node.attr, LocationScale | LogNormal | MultivariateNormal)
        if movable and parents and not any(parent.support.integer for parent in parents):
            found.append(node)
    return found


def _create_refusal(likelihood: Likelihood, node: Node, problem: str) -> NoReferenceError:
    remedy = "Use the engine `pfn` or `particles`."
    return NoReferenceError(
        likelihood.program.source.format_message(node.position, f"NUTS cannot apply: {problem}", remedy)
    )


def _verify_applies(posterior: Posterior) -> None:
    likelihood, program = posterior.likelihood, posterior.likelihood.program
    if likelihood.is_likelihood_free:
        raise _create_refusal(likelihood, program.target, f"`{program.target_name}` is simulated, and has no density")
    if draw := find_unsupported_draw(posterior.states):
        raise _create_refusal(likelihood, draw, f"the hidden state `{draw.name}` has no non-centred form")
    for node in find_sampled_latents(posterior):
        if node.support.integer and node.attr.rank:
            raise _create_refusal(likelihood, node, f"the latent `{node.name}` is a vector of counts with a fixed sum")
        if node.support.integer and not node.support.high - node.support.low < MAX_GIBBS_VALUES:
            count = f"more than {MAX_GIBBS_VALUES} values" if node.support.finite else "no largest value"
            raise _create_refusal(likelihood, node, f"the latent `{node.name}` is a whole number with {count}")


def _run_chains(
    posterior: Posterior, centred: Container[Node], starts: Array, draws: int, warmup: int, rng: np.random.Generator
) -> Chain:
    """A chain from each start, joined end to end."""
    sites = to_sites(posterior, starts, centred)
    if noise_shape := get_noise_shape(posterior.states):
        sites[NOISE_SITE] = np.zeros((len(starts), *noise_shape))
    with use_jax_settings():
        arguments = [
            ({name: values[chain] for name, values in sites.items()}, jax.random.key(rng.integers(2**31)))
            for chain in range(len(starts))
        ]
        chain = jax.jit(functools.partial(run_chain, posterior, centred, draws, warmup)).lower(*arguments[0]).compile()

    def run(start: Sites, key: Tensor) -> Chain:
        with jax.enable_x64(True):  # each thread has its own setting
            return jax.device_get(chain(start, key))

    # Vectorised chains would all wait for the longest trajectory, at every step.
    with ThreadPool(min(len(starts), os.cpu_count() or 1)) as pool:
        chains = pool.starmap(run, arguments, chunksize=1)
    joined = {name: np.concatenate([chain.sites[name] for chain in chains]) for name in sites}
    return Chain(joined, sum(int(chain.divergences) for chain in chains))


def _find_start(posterior: Posterior, rng: np.random.Generator) -> Array:
    """A mode search from the best prior draws. Each chain searches alone, so that R-hat can show several modes."""
    if not find_sampled_latents(posterior):
        return np.zeros(posterior.dimension)
    for _ in range(START_ROUNDS):
        # A vague prior overflows far out, and a wrong one fits only there, so the spread varies.
        positions = rng.standard_normal((START_CANDIDATES, posterior.dimension)) * rng.uniform(
            0.3, 2, (START_CANDIDATES, 1)
        )
        positions = posterior.structure.symmetry.sort_exchangeable(positions)
        best = positions[np.argsort(-posterior.compute_log_likelihood(positions))[:START_SEARCH_COUNT]]
        if len(posterior.structure.discontinuous_latents) < len(find_sampled_latents(posterior)):
            mode = _find_most_massive_mode(posterior, best)
            if (
                np.isfinite(posterior.compute_row_log_likelihood(mode[None]).sum())
                and posterior.compute_log_factor(mode[None])[0] > LOG_ZERO_THRESHOLD
            ):
                return mode
        log_densities = posterior.compute_row_log_likelihood(best).sum(axis=1) - 0.5 * (best**2).sum(axis=1)
        if np.isfinite(log_densities.max()):
            return best[log_densities.argmax()]
    likelihood = posterior.likelihood
    raise _create_refusal(likelihood, likelihood.program.target, "no latents were found that make the data possible")


def _find_most_massive_mode(posterior: Posterior, starts: Array) -> Array:
    """Of mode searches of several lengths, the end with the most mass around it, by Laplace's method.

    The highest point of a hierarchy is a spike, where a huge scale lets tiny effects fit every row. It holds no mass,
    and a chain that takes its units there may never leave.
    """
    searches = [find_modes(posterior, starts, iterations) for iterations in START_ITERATIONS]
    log_masses = np.concatenate([modes.log_masses for modes in searches])
    if not np.isfinite(log_masses).any():
        return searches[-1].positions[0]
    positions = np.concatenate([modes.positions for modes in searches])
    return positions[np.where(np.isfinite(log_masses), log_masses, -np.inf).argmax()]
