"""The Python calls that work on data, in a running process."""

import functools
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from statistics import median

import numpy as np

import ppl_pfn
from benchmarks.speed.cases import CASES, QUERIES
from benchmarks.speed.common import time_call
from benchmarks.speed.processes import Worker
from benchmarks.speed.report import format_duration, print_table

LARGE_COUNT = 1000  # queries, and draws


class Runner:
    def __init__(self, name: str) -> None:
        self._case, self._temporary = CASES[name], tempfile.TemporaryDirectory()
        self._directory = Path(self._temporary.name)
        for call_name, call in self._list_calls(rows=100, queries=2).items():  # imports are not timed
            if call_name != "check":  # it imports nothing new, and takes 120 fits
                call()

    def measure(self, rows: int) -> dict[str, float]:
        return {name: time_call(call).seconds for name, call in self._list_calls(rows, LARGE_COUNT).items()}

    def _list_calls(self, rows: int, queries: int) -> dict[str, Callable[[], object]]:
        """In order: the first two make the fit and the prediction that the others use."""
        case, model = self._case, ppl_pfn.load(self._case.program)
        data, few, many = case.data(rows, seed=1), case.queries(), case.queries(queries)
        inputs, target = {name: data[name] for name in few}, data["y"][0]
        fit = functools.cache(lambda seed=0: model.fit(data, seed=seed, progress=False))
        prediction = functools.cache(lambda: fit().predict(many))
        known, query_inputs = (
            np.column_stack([columns[name] for name in model.program.inputs]) for columns in (data, many)
        )
        return {
            "fit": fit,
            "predict": lambda: prediction().table(),
            "cdf": lambda: prediction().cdf(target),
            "log_prob": lambda: prediction().log_prob(target),
            "expectation": lambda: prediction().expectation(np.abs),
            "sample": lambda: prediction().sample(LARGE_COUNT),
            "latents": lambda: fit().latents(LARGE_COUNT),
            "leave_one_out": lambda: fit().leave_one_out().table(),
            "prior": lambda: ppl_pfn.prior(model).table(),
            "posterior": lambda: ppl_pfn.posterior(fit()).table(),
            "simulate": lambda: ppl_pfn.simulate(model, inputs).table(),
            "compare": lambda: ppl_pfn.compare({"one": fit(), "other": fit(1)}).table(),
            "explain": lambda: ppl_pfn.explain(fit(), few).table(),
            "suggest": lambda: ppl_pfn.suggest(fit(), many).table(),
            "predict(expected=True)": lambda: fit().predict(many, expected=True).table(),
            "aggregate_rows": lambda: prediction().aggregate_rows().table(),
            "compute_log_evidence": lambda: fit().compute_log_evidence(),
            "check_predictive": lambda: ppl_pfn.check_predictive(fit()).table(),
            "check_sensitivity": lambda: ppl_pfn.check_sensitivity(fit()).table(),
            "write_report": lambda: ppl_pfn.write_report(fit(), self._directory / "report.html"),
            "save": lambda: fit().save(self._directory / "model.fit"),
            "load_fit": lambda: ppl_pfn.load_fit(self._directory / "model.fit", progress=False).predict(few).table(),
            "check": lambda: ppl_pfn.check(fit(), few, nuts=False).table(),
            "to_datatree": lambda: ppl_pfn.to_datatree(fit(), few),
            "ProgramRegressor": lambda: ppl_pfn.ProgramRegressor(model).fit(known, data["y"]).predict(query_inputs),
        }


def run(models: Iterable[str], quick: bool) -> None:
    sizes = (200,) if quick else (200, 5000)
    seconds: dict[str, dict[int, dict[str, float]]] = {}  # by call, size and model
    for model in models:
        with Worker("calls", model) as worker:
            for size in sizes:
                for call, spent in worker.call("measure", size).items():
                    seconds.setdefault(call, {}).setdefault(size, {})[model] = spent
    note = (
        f"The median over the models, and the slowest. `predict`, the calls on its result, `suggest` and the "
        f"estimator have {LARGE_COUNT:,} queries, and the others {QUERIES}. `sample` and `latents` make "
        f"{LARGE_COUNT:,} draws. `compare` adds a fit with another seed, and `check` runs without NUTS. The calls run "
        "in order on one fit, so the first that needs more particles pays for them."
    )
    header = ["call", *(title for size in sizes for title in (f"{size:,} rows", "slowest"))]
    rows = (
        [f"`{call}`", *(cell for size in sizes for cell in _describe(by_size[size]))]
        for call, by_size in seconds.items()
    )
    print_table("Every call", note, header, rows)


def _describe(seconds: Mapping[str, float]) -> list[str]:
    slowest = max(seconds, key=seconds.__getitem__)
    return [format_duration(median(seconds.values())), f"{format_duration(seconds[slowest])}, {slowest}"]
