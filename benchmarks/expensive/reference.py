"""NumPyro's NUTS at its defaults: 4 chains in turn, of 1,000 warm-up and 1,000 kept draws, compilation included."""

import itertools
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.diagnostics import effective_sample_size

from benchmarks.expensive.case import Case
from ppl_pfn.numerics.arrays import Array

LATENT_PREFIX = "latent "


def run_nuts(case: Case, query_indices: Array) -> dict[str, Array]:
    """The CPU `seconds`, the smallest `ess`, the `divergences`, the queries' `mean` and `sd`, and latents' draws."""
    numpyro.enable_x64()

    def define_model() -> None:
        names = (f"site {index}" for index in itertools.count())

        def sample(prior: Any, *shape: int, support: Any = None) -> Any:
            if support is None:
                return numpyro.sample(next(names), prior.expand(shape) if shape else prior)
            value = numpyro.sample(next(names), dist.ImproperUniform(support, (), shape))
            numpyro.factor(next(names), prior.log_prob(value).sum())
            return value

        likelihood, latents = case.define_model(jnp, dist, sample)
        numpyro.sample("y", likelihood, obs=case.data["y"])
        for name, value in latents.items():
            numpyro.deterministic(LATENT_PREFIX + name, value)
        numpyro.deterministic("moments", _compute_moments(likelihood)[:, query_indices])

    start = time.process_time()
    options = {"num_warmup": 1000, "num_samples": 1000, "num_chains": 4, "chain_method": "sequential"}
    mcmc = numpyro.infer.MCMC(numpyro.infer.NUTS(define_model), progress_bar=False, **options)
    mcmc.run(jax.random.key(0))
    chains = {name: np.asarray(draws) for name, draws in mcmc.get_samples(group_by_chain=True).items()}
    seconds = time.process_time() - start
    latents = {name: draws for name, draws in chains.items() if name.startswith(LATENT_PREFIX)}
    means, variances = np.concatenate(chains["moments"]).swapaxes(0, 1)
    summaries = {
        "seconds": seconds,
        "ess": min(effective_sample_size(draws).min() for draws in latents.values()),
        "divergences": mcmc.get_extra_fields()["diverging"].sum(),
        "mean": means.mean(axis=0),
        "sd": np.sqrt(means.var(axis=0) + variances.mean(axis=0)),
    }
    draws = {name: values.reshape(len(means), -1) for name, values in latents.items()}
    return {name: np.asarray(value) for name, value in (summaries | draws).items()}


def _compute_moments(likelihood: Any) -> Any:
    """(2, row): the mean and the variance. NumPyro gives none for classes."""
    if not isinstance(likelihood, dist.OrderedLogistic):
        return jnp.stack([likelihood.mean, likelihood.variance])
    classes = jnp.arange(likelihood.probs.shape[-1])
    mean = likelihood.probs @ classes
    return jnp.stack([mean, likelihood.probs @ classes**2 - mean**2])
