"""Expensive models at default settings, beside NumPyro's NUTS. Our time covers the predictions and the posterior draws.

python -m benchmarks.expensive [MODEL ...]

Exits 1 unless every answer is reliable, agrees with NUTS, and is --speedup times as fast in CPU time.
"""

import argparse
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from scipy import stats
from tqdm import tqdm

import ppl_pfn
from benchmarks.expensive import hierarchies, regressions
from benchmarks.speed.report import describe_environment, format_duration, format_number, format_ratio, print_table

BUILDERS = {
    name.removeprefix("build_"): builder
    for module in (hierarchies, regressions)
    for name, builder in vars(module).items()
    if name.startswith("build_")
}
QUERY_COUNT = 20
MAX_PREDICTIVE_ERROR = 0.1  # of a query's mean or sd, in predictive sds
MAX_LATENT_DISTANCE = 0.12  # Kolmogorov-Smirnov; a Gaussian that is shifted by 0.3 sd has this
HEADER = ["model", "latents", "NUTS", "ours", "ratio", "predictive error", "latent distance", "ESS", "NUTS's ESS"]
HEADER += ["NUTS's divergences", "reliable"]


def measure_case(name: str, arguments: argparse.Namespace) -> tuple[list[str], bool]:
    """A row of the table, and whether it meets the goals."""
    rng = np.random.default_rng(arguments.seed)
    case = BUILDERS[name](rng)
    indices = rng.choice(len(case.data["y"]), QUERY_COUNT, replace=False)
    path = arguments.cache / f"{name}-{arguments.seed}.npz"
    if not (arguments.reuse and path.exists()):
        from benchmarks.expensive.reference import run_nuts

        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, allow_pickle=False, **run_nuts(case, indices))
    nuts, start = dict(np.load(path)), time.process_time()
    fit = ppl_pfn.parse(case.program).fit(case.data, progress=False)
    prediction = fit.predict({column: values[indices] for column, values in case.data.items() if column != "y"})
    error = max(np.abs((getattr(prediction, key) - nuts[key]) / nuts["sd"]).max() for key in ("mean", "sd"))
    latents = ppl_pfn.posterior(fit)
    seconds = time.process_time() - start
    expected = {key.removeprefix("latent "): draws for key, draws in nuts.items() if key.startswith("latent ")}
    columns = np.concatenate(
        [np.flatnonzero(np.array(latents.latent_names) == latent_name) for latent_name in expected]
    )
    distance = stats.ks_2samp(
        latents.draws[:, columns], np.hstack([*expected.values()]), method="asymp"
    ).statistic.max()
    ratio, is_reliable = nuts["seconds"] / seconds, latents.reliable and prediction.diagnostics.reliable
    row = [
        name,
        f"{len(latents.names):,}",
        format_duration(nuts["seconds"]),
        format_duration(seconds),
        format_ratio(ratio),
    ]
    row += [f"{error:.3f}", f"{distance:.3f}", format_number(latents.ess[columns].min()), format_number(nuts["ess"])]
    row += [str(nuts["divergences"]), "yes" if is_reliable else "no"]
    is_accurate = error <= MAX_PREDICTIVE_ERROR and distance <= MAX_LATENT_DISTANCE
    return row, bool(is_reliable and is_accurate and ratio >= arguments.speedup)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(BUILDERS)}; by default, all")
    parser.add_argument("--seed", type=int, default=0, help="of the simulated data")
    parser.add_argument("--speedup", type=float, default=10.0)
    parser.add_argument(
        "--cache", type=Path, default=Path.home() / ".cache/ppl-pfn/expensive", help="for NUTS's results"
    )
    parser.add_argument(
        "--reuse", action="store_true", help="take NUTS's results and times from --cache, where it has them"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(BUILDERS):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    with warnings.catch_warnings(action="ignore", category=ppl_pfn.UnreliableWarning):
        results = [measure_case(name, arguments) for name in tqdm(arguments.models or BUILDERS, disable=None)]
    note = (
        f"{describe_environment(['ppl-pfn', 'numpyro', 'jax'])} Times are CPU time. An ESS is the least of any latent."
    )
    print_table("Expensive models", note, HEADER, [row for row, _ in results])
    return int(not all(is_met for _, is_met in results))


if __name__ == "__main__":
    sys.exit(main())
