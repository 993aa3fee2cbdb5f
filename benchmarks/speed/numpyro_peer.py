"""The models in NumPyro, with parallel chains and no progress bar, both of which speed it up."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro import sample
from numpyro.infer import MCMC, NUTS

from benchmarks.speed.common import COUNTIES, Array, Budget, Columns, Draws, Timed, time_call


def linear(school: Array, iq: Array, age: Array, y: Array) -> None:
    intercept = sample("intercept", dist.Normal(80, 50))
    b_school = sample("b_school", dist.Normal(0, 20))
    b_iq = sample("b_iq", dist.Normal(0, 2))
    b_age = sample("b_age", dist.Normal(0, 2))
    sigma = sample("sigma", dist.HalfCauchy(10))
    sample("y", dist.Normal(intercept + b_school * school + b_iq * (iq - 100) + b_age * (age - 25), sigma), obs=y)


def logistic(distance: Array, arsenic: Array, y: Array) -> None:
    intercept = sample("intercept", dist.Normal(0, 2.5))
    b_distance = sample("b_distance", dist.Normal(0, 2.5))
    b_arsenic = sample("b_arsenic", dist.Normal(0, 2.5))
    b_both = sample("b_both", dist.Normal(0, 1))
    logits = intercept + b_distance * distance + b_arsenic * arsenic + b_both * distance * arsenic
    sample("y", dist.Bernoulli(logits=logits), obs=y)


def counts(before: Array, treated: Array, exposure: Array, y: Array) -> None:
    intercept = sample("intercept", dist.Normal(0, 5))
    b_before = sample("b_before", dist.Normal(0, 2.5))
    b_treated = sample("b_treated", dist.Normal(0, 2.5))
    concentration = sample("concentration", dist.Exponential(0.5))
    mean = exposure * jnp.exp(intercept + b_before * before + b_treated * treated)
    sample("y", dist.NegativeBinomial2(mean, concentration), obs=y)


def robust(x: Array, y: Array) -> None:
    intercept = sample("intercept", dist.Normal(0, 10))
    slope = sample("slope", dist.Normal(0, 10))
    sigma = sample("sigma", dist.HalfNormal(2))
    df = sample("df", dist.Gamma(2, 0.1))
    sample("y", dist.StudentT(df, intercept + slope * x, sigma), obs=y)


def nonlinear(dose: Array, y: Array) -> None:
    top = sample("top", dist.LogNormal(5, 1))
    half = sample("half", dist.LogNormal(-2, 1.5))
    sigma = sample("sigma", dist.HalfNormal(25))
    sample("y", dist.Normal(top * dose / (half + dose), sigma), obs=y)


def hierarchical(county: Array, floor: Array, y: Array) -> None:
    mu = sample("mu", dist.Normal(0, 10))
    tau = sample("tau", dist.HalfNormal(1))
    with numpyro.plate("counties", COUNTIES):
        a = numpyro.deterministic("a", mu + tau * sample("offset", dist.Normal(0, 1)))
    b = sample("b", dist.Normal(0, 10))
    sigma = sample("sigma", dist.HalfNormal(1))
    sample("y", dist.Normal(a[county] + b * floor, sigma), obs=y)


def mixture(x: Array, y: Array) -> None:
    share = sample("share", dist.Beta(2, 2))
    intercept = sample("intercept", dist.Normal(jnp.array([-2.0, 2.0]), 1))
    slope = sample("slope", dist.Normal(0, 1).expand([2]))
    sigma = sample("sigma", dist.HalfNormal(1))
    lines = dist.Normal(intercept + slope * x[:, None], sigma)
    sample("y", dist.MixtureSameFamily(dist.Categorical(jnp.stack([1 - share, share])), lines), obs=y)


def heteroscedastic(x: Array, y: Array) -> None:
    b = sample("b", dist.Normal(0, 5).expand([3]))
    c = sample("c", dist.Normal(0, 1).expand([2]))
    sample("y", dist.Normal(b[0] + b[1] * x + b[2] * x**2, jnp.exp(c[0] + c[1] * x)), obs=y)


class Runner:
    def __init__(self, name: str) -> None:
        numpyro.set_host_device_count(4)
        # From its default start, a chain can settle on the mode where the lines have changed places.
        start = numpyro.infer.init_to_median if name == "mixture" else numpyro.infer.init_to_uniform
        self._model, self._start = globals()[name], start
        self._compiled: dict[Budget, Any] = {}

    def first_sample(self, data: Columns, budget: Budget, seed: int) -> Timed[Draws]:
        """As a script does it, compiling included. Fetching the draws waits for the chains."""
        return time_call(lambda: jax.device_get(self._run(budget, jax.random.key(seed), data)))

    def sample(self, data: Columns, budget: Budget, seed: int) -> Timed[Draws]:
        """Compiling is not timed. `MCMC.run` would compile on every call, so the whole of it goes into one `pmap`."""
        keys = jax.random.split(jax.random.key(seed), budget.chains)
        if budget not in self._compiled:
            chains = jax.pmap(partial(self._run, replace(budget, chains=1)), in_axes=(0, None))
            self._compiled[budget] = chains.lower(keys, data).compile()
        run = time_call(lambda: jax.device_get(self._compiled[budget](keys, data)))
        return Timed({name: draws.reshape(-1, *draws.shape[2:]) for name, draws in run.value.items()}, run.seconds)

    def _run(self, budget: Budget, key: jax.Array, data: Columns) -> Draws:
        sampler = MCMC(
            NUTS(self._model, init_strategy=self._start),
            num_warmup=budget.warmup or 1000,
            num_samples=budget.draws,
            num_chains=budget.chains,
            progress_bar=False,
        )
        sampler.run(key, **data)
        return sampler.get_samples()
