"""Ten of the programs, at default settings, beside NUTS on separately written NumPyro models.

python -m benchmarks.field.independent [PROGRAM ...]
"""

import argparse
import hashlib
import inspect
import time
import warnings
from pathlib import Path

import jax
import numpy as np
import numpyro
import pandas as pd
from numpyro.diagnostics import effective_sample_size
from tqdm import tqdm

import ppl_pfn
from benchmarks.field.numpyro_models import MODELS
from benchmarks.speed.report import describe_environment, format_duration, print_table
from ppl_pfn.numerics.arrays import Array

DIRECTORY = Path(__file__).parent
CACHE_DIRECTORY = Path.home() / ".cache" / "ppl-pfn" / "field"
QUANTILE_LEVELS = [0.05, 0.25, 0.5, 0.75, 0.95]
HEADER = ["program", "rows", "effort", "reliable", "CDF error", "latent error", "CPU time", "NUTS", "NUTS's least ESS"]


def run_nuts(name: str) -> dict[str, Array]:
    """4,000 draws of each site and of the empty `targets`, as (draw, ...), and the CPU `seconds` of sampling."""
    numpyro.enable_x64()
    data = {column: values.to_numpy() for column, values in pd.read_csv(DIRECTORY / name / "data.csv").items()}
    start = time.process_time()
    kernel = numpyro.infer.NUTS(MODELS[name], init_strategy=_initialize_site, dense_mass=name not in {"nile", "vans"})
    mcmc = numpyro.infer.MCMC(kernel, num_warmup=1000, num_samples=4000, progress_bar=False)
    mcmc.run(jax.random.key(0), data)
    draws = jax.block_until_ready(mcmc.get_samples())
    seconds = time.process_time() - start
    predict = numpyro.infer.Predictive(lambda: numpyro.deterministic("targets", MODELS[name](data)()), draws)
    draws |= {"targets": predict(jax.random.key(1))["targets"], "seconds": seconds}
    return {site: np.asarray(values) for site, values in draws.items()}


def _initialize_site(site=None):
    """An improper prior has no median."""
    if site is None:
        return _initialize_site
    return np.array([60.0, 80.0]) if site["name"] == "minutes" else numpyro.infer.init_to_median(site)


def load_reference(name: str) -> dict[str, Array]:
    inputs = inspect.getsource(MODELS[name]).encode() + (DIRECTORY / name / "data.csv").read_bytes()
    path = CACHE_DIRECTORY / f"{name}-{hashlib.sha256(inputs).hexdigest()[:12]}.npz"
    if not path.exists():
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        np.savez(path, **run_nuts(name))
    return dict(np.load(path))


def measure_program(name: str, seed: int) -> list[str]:
    reference = load_reference(name)
    start = time.process_time()
    fit = ppl_pfn.load(DIRECTORY / name / "model.ppl").fit(DIRECTORY / name / "data.csv", seed=seed, progress=False)
    prediction = fit.predict()
    seconds = time.process_time() - start
    cdf_error = max(
        abs(prediction.cdf(quantiles) - (reference["targets"] <= quantiles).mean(axis=0)).max()
        for quantiles in np.quantile(reference["targets"], QUANTILE_LEVELS, axis=0, method="lower")
    )
    pairs = [(draws, reference[latent]) for latent, draws in fit.latents(4000).items() if latent in reference]
    latent_error = max(
        np.max(abs(statistic(draws, axis=0) - statistic(expected, axis=0)) / expected.std(axis=0))
        for draws, expected in pairs
        for statistic in (np.mean, np.std)
    )
    return [
        name,
        f"{len(fit.observed):,}",
        str(prediction.diagnostics.effort),
        "yes" if prediction.diagnostics.reliable else "no",
        f"{cdf_error:.3f}",
        f"{latent_error:.2f}",
        format_duration(seconds),
        format_duration(float(reference["seconds"])),
        f"{min(effective_sample_size(expected[None]).min() for _, expected in pairs):,.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", choices=sorted(MODELS), help="by default, all")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    machine = describe_environment(["ppl-pfn", "numpyro", "jax"])
    with warnings.catch_warnings(action="ignore", category=ppl_pfn.UnreliableWarning):
        rows = [
            measure_program(name, arguments.seed) for name in tqdm(arguments.programs or sorted(MODELS), disable=None)
        ]
    print_table("Programs from the field", f"{machine} Latent errors are in posterior sds.", HEADER, rows)


if __name__ == "__main__":
    main()
