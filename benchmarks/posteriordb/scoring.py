"""Fits a case with this project and with NumPyro, and measures both against the reference."""

import json
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import ppl_pfn
from benchmarks.posteriordb.checkout import Fields
from ppl_pfn.inference.model import Model
from ppl_pfn.numerics.arrays import Array

CHAIN_COUNT, WARMUP_COUNT, DRAW_COUNT = 2, 500, 1500  # for `numpyro_models.py`


@dataclass(frozen=True)
class Moments:
    names: list[str]
    mean: list[float]
    sd: list[float]
    seconds: float = 0.0  # of CPU time
    failure: str = ""  # what the sampler's own diagnostics object to

    @staticmethod
    def from_draws(names: list[str], draws: Array, seconds: float = 0.0, failure: str = "") -> Moments:
        """`draws` is (draw, scalar)."""
        return Moments(names, draws.mean(axis=0).tolist(), draws.std(axis=0).tolist(), seconds, failure)

    def compute_errors(self, reference: Moments) -> Array:
        """(2, scalar): of the means and of the sds, in reference sds. Scalars past the reference's are not scored."""
        differences = np.array([self.mean, self.sd])[:, : len(reference.mean)] - [reference.mean, reference.sd]
        return np.abs(differences) / reference.sd


def sample_program(model: Model, columns: Fields, **options: Any) -> Moments:
    start = time.process_time()
    latents = ppl_pfn.posterior(model.fit(columns, progress=False, **options))
    seconds = time.process_time() - start
    return Moments.from_draws(list(latents.names), latents.draws, seconds, "; ".join(latents.causes))


def sample_numpyro_model(name: str, fields: Fields) -> Moments:
    import jax
    import numpyro
    from numpyro import handlers
    from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
    from numpyro.infer import MCMC, NUTS, init_to_uniform

    from benchmarks.posteriordb import numpyro_models

    numpyro.enable_x64()
    start, model = time.process_time(), partial(getattr(numpyro_models, name), fields)
    kernel = NUTS(model, init_strategy=init_to_uniform(radius=0.5))
    sampler = MCMC(kernel, num_warmup=WARMUP_COUNT, num_samples=DRAW_COUNT, num_chains=CHAIN_COUNT, progress_bar=False)
    sampler.run(jax.random.key(0))
    names = list(handlers.seed(model, 0)())  # `vmap` sorts the keys
    latents = jax.vmap(lambda sites: handlers.substitute(model, sites)())(sampler.get_samples())
    draws = np.concatenate([np.reshape(latents[key], (CHAIN_COUNT, DRAW_COUNT, -1)) for key in names], axis=-1)
    seconds, divergences = time.process_time() - start, int(sampler.get_extra_fields()["diverging"].sum())
    r_hat, ess = split_gelman_rubin(draws).max(), effective_sample_size(draws).min()
    summary = f"R-hat {r_hat:.2f}, ESS {ess:.0f}, {divergences} divergences"
    scalars = [f"{key}[{index}]" for key in names for index in range(latents[key][0].size)]
    return Moments.from_draws(scalars, draws.reshape(-1, len(scalars)), seconds, summary)


def load_or_sample(path: Path, sample: Callable[[], Moments] | None) -> Moments | None:
    """Without `sample`, only the cache at `path` is read."""
    if sample and not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(sample())), encoding="utf-8")
    return Moments(**json.loads(path.read_text(encoding="utf-8"))) if path.exists() else None
