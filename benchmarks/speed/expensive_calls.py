"""Calls whose cost depends on the kind of program or of value, beyond the eight models."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import special

import ppl_pfn
from benchmarks.speed.cases import CASES
from benchmarks.speed.common import Columns, time_call
from benchmarks.speed.report import format_duration, print_table

QUERY_COUNT, FAR_VALUE_COUNT = 3000, 300


def _fit(name: str, data: Columns) -> ppl_pfn.Fit:
    return ppl_pfn.load(Path(__file__).parent / "programs" / f"{name}.ppl").fit(data, progress=False)


def _bind_table(fit: ppl_pfn.Fit, queries: Columns) -> Callable[[], object]:
    return lambda: fit.predict(queries).table()


def run() -> None:
    rng, linear = np.random.default_rng(0), CASES["linear"]
    queries = {"x": rng.normal(size=QUERY_COUNT), "trials": rng.integers(200, 2000, QUERY_COUNT)}
    inputs = {name: column[:200] for name, column in queries.items()}
    binomial = _fit("binomial", inputs | {"y": rng.binomial(inputs["trials"], special.expit(inputs["x"]))})
    counts = replace(CASES["counts"], truth=CASES["counts"].truth | {"intercept": 6, "concentration": 3})
    ordinary = _fit("linear", linear.data()).predict(linear.queries(FAR_VALUE_COUNT))
    days = np.sort(rng.uniform(0, 365, 200))
    process = _fit("process", {"day": days, "y": np.sin(days / 20) + rng.normal(0, 0.3, 200)})
    year = process.predict({"day": np.arange(365.0) + 200})
    calls = {
        f"`predict`, {QUERY_COUNT:,} Binomials of 200 to 2,000 trials": _bind_table(binomial, queries),
        "the same, negative binomials of about 400": _bind_table(
            _fit("counts", counts.data()), counts.queries(QUERY_COUNT)
        ),
        f"`log_prob` 12 sd out, {FAR_VALUE_COUNT} queries": functools.partial(
            ordinary.log_prob, ordinary.mean + 12 * ordinary.sd
        ),
        "`sample(1000)` of a GP on 200 rows at 365 queries": lambda: year.sample(1000),
        "the same again, with the particles that it needed": lambda: year.sample(1000, seed=1),
    }
    rows = [[label, format_duration(time_call(call).seconds)] for label, call in calls.items()]
    print_table("Expensive calls", "In a running process, on an existing fit.", ["call", "time"], rows)
