"""posteriordb's models at default settings: scored against reference draws, and timed beside NumPyro.

python -m benchmarks.posteriordb CHECKOUT [MODEL ...]
"""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import ppl_pfn
from benchmarks.posteriordb.catalog import CASES, SCORED, UNSCORED, UNSUPPORTED
from benchmarks.posteriordb.checkout import Checkout
from benchmarks.posteriordb.scoring import Moments, load_or_sample, sample_numpyro_model, sample_program
from benchmarks.speed.report import describe_environment, format_duration
from ppl_pfn.errors import PplPfnError

MAX_ERROR = 0.2  # in reference sds
SCORE_HEADER = ["model", "needs", "scalars", "error of mean", "error of sd", "passes", "time", "NumPyro time", "notes"]
COVERAGE_HEADER = ["model", "program", "models of its form", "time", "result"]


def score_model(checkout: Checkout, name: str, arguments: argparse.Namespace) -> list[str]:
    case = SCORED[name]
    fields, draws = checkout.read_data(case.data_name), checkout.read_reference_draws(case.data_name, name)
    model, columns = case.build(fields)
    sample = (
        partial(sample_program, model, columns, engine="nuts") if draws else partial(sample_numpyro_model, name, fields)
    )
    peer = load_or_sample(arguments.cache / f"{name}.json", None if arguments.skip_numpyro else sample)
    reference = Moments.from_draws(list(draws), np.array(list(draws.values())).T) if draws else peer
    if not reference:
        return [name, case.feature, *[""] * 6, "no reference without NumPyro"]
    runs = [sample_program(model, columns, seed=seed, timeout=arguments.timeout) for seed in arguments.seeds]
    errors = np.max([run.compute_errors(reference) for run in runs], axis=0)
    notes = list(dict.fromkeys(f"flagged: {run.failure}" for run in runs if run.failure))
    if misses := np.count_nonzero(~(errors.max(axis=0) <= MAX_ERROR)):
        notes.append(f"{misses} over {MAX_ERROR}, the worst `{runs[0].names[errors.max(axis=0).argmax()]}`")
    if peer and peer.failure:
        notes.append(f"NumPyro: {peer.failure}")
    if peer and draws and (peer_error := peer.compute_errors(reference).max()) > MAX_ERROR:
        notes.append(f"NumPyro's error is {peer_error:.2f}")
    return [
        name,
        case.feature,
        f"{len(reference.names):,}",
        *(f"{error:.2f}" for error in errors.max(axis=1)),
        "no" if misses else "yes",
        format_duration(float(np.median([run.seconds for run in runs]))),
        format_duration(peer.seconds) if peer else "",
        "; ".join(notes),
    ]


def fit_model(checkout: Checkout, name: str, arguments: argparse.Namespace) -> list[str]:
    case = CASES[name]
    fields = checkout.read_data(case.data_name)
    start = time.process_time()
    try:
        result = sample_program(*case.build(fields), timeout=arguments.timeout).failure or "passes the check"
    except PplPfnError as error:
        result = str(error).partition("\n")[0]
    return [name, case.program, str(len(case.variants)), format_duration(time.process_time() - start), result]


def verify_catalog(checkout: Checkout) -> None:
    listed = {*CASES, *UNSUPPORTED, *(variant for case in CASES.values() for variant in case.variants)}
    if differences := listed.symmetric_difference(checkout.list_models()):
        print(f"The catalog and the checkout differ in these models: {', '.join(sorted(differences))}.\n")


def print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a clone of https://github.com/stan-dev/posteriordb")
    parser.add_argument("models", nargs="*", metavar="MODEL", help="posteriordb's names; by default, all")
    parser.add_argument("--coverage", action="store_true", help="fit the models that have no reference")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="an error is the largest over these")
    parser.add_argument("--timeout", type=float, help="seconds for each fit, and again for its draws")
    parser.add_argument("--cache", type=Path, default=Path(".posteriordb_cache"), help="holds NumPyro's results")
    parser.add_argument("--skip-numpyro", action="store_true", help="take NumPyro's results from the cache only")
    arguments = parser.parse_args()
    checkout, known = Checkout(arguments.checkout), CASES if arguments.coverage else SCORED
    if not checkout.list_models():
        parser.error(f"{checkout.database} holds no Stan models")
    if unknown := set(arguments.models) - set(known):
        parser.error(f"no case for {', '.join(sorted(unknown))}; the cases are {', '.join(known)}")
    verify_catalog(checkout)
    print(describe_environment(["ppl-pfn", "numpyro", "jax"]), end="\n\n")
    header, measure = (COVERAGE_HEADER, fit_model) if arguments.coverage else (SCORE_HEADER, score_model)
    print_row(header)
    print_row(["---"] * len(header))
    with warnings.catch_warnings(action="ignore", category=ppl_pfn.UnreliableWarning):
        for name in arguments.models or (UNSCORED if arguments.coverage else SCORED):
            print_row(measure(checkout, name, arguments))


if __name__ == "__main__":
    main()
