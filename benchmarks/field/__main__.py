"""Programs from many fields, at default settings, beside NUTS.

python -m benchmarks.field [PROGRAM ...]
"""

import argparse
import time
import warnings
from pathlib import Path

from tqdm import tqdm

import ppl_pfn
from benchmarks.speed.report import describe_environment, format_duration, format_nats, print_table
from ppl_pfn.analysis.checks.reference import check_agreement

DIRECTORY = Path(__file__).parent
HEADER = ["program", "rows", "effort", "reliable", "mean KL", "worst KL", "time", "NUTS time", "R-hat", "divergences"]


def measure(name: str) -> list[str]:
    start = time.perf_counter()
    fit = ppl_pfn.load(DIRECTORY / name / "model.ppl").fit(DIRECTORY / name / "data.csv", progress=False)
    prediction = fit.predict().coded()
    seconds, product_diagnostics = time.perf_counter() - start, prediction.diagnostics
    nuts = check_agreement(fit, prediction, seconds)
    if nuts.reference is None or nuts.divergences is None:
        raise SystemExit(f"{name}: {nuts.detail}")
    nuts_diagnostics = nuts.reference.diagnostics
    return [
        name,
        f"{len(fit.observed):,}",
        str(product_diagnostics.effort),
        "yes" if product_diagnostics.reliable else "no",
        format_nats(nuts.divergences.mean()),
        format_nats(nuts.divergences.max()),
        format_duration(seconds),
        format_duration(nuts.seconds),
        f"{nuts_diagnostics.r_hat:.3f}" + ("" if nuts_diagnostics.reliable else " (unreliable)"),
        str(nuts_diagnostics.divergences),
    ]


def main() -> None:
    known = sorted(path.parent.name for path in DIRECTORY.glob("*/model.ppl"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", help=f"of {', '.join(known)}; by default, all")
    names = parser.parse_args().programs or known
    if unknown := set(names) - set(known):
        parser.error(f"no such program: {', '.join(sorted(unknown))}")
    machine = describe_environment(["ppl-pfn", "numpyro", "jax"])
    with warnings.catch_warnings(action="ignore", category=ppl_pfn.UnreliableWarning):
        rows = [measure(name) for name in tqdm(names, disable=None)]
    print_table("Programs from the field", f"{machine} KL is from NUTS, in nats, over the queries.", HEADER, rows)


if __name__ == "__main__":
    main()
