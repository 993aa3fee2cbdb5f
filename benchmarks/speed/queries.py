"""More queries on an existing fit."""

from collections.abc import Iterable

from benchmarks.speed.cases import CASES, Case
from benchmarks.speed.processes import Worker
from benchmarks.speed.report import Column, Goal, format_number, print_by_model

EXTRA_QUERY_COUNT = 1000


def measure(case: Case) -> float:
    with Worker("product", case.program) as product:
        return EXTRA_QUERY_COUNT / product.call(
            "more_queries", case.data(), case.queries(), case.queries(EXTRA_QUERY_COUNT)
        )


def run(models: Iterable[str]) -> list[Goal]:
    results = {name: measure(CASES[name]) for name in models}
    rate: Column[float] = Column("queries a second", float, format_number)
    print_by_model("More queries on an existing fit", f"{EXTRA_QUERY_COUNT:,} queries in one call.", [rate], results)
    return [rate.goal("more queries, each second", results, least=10_000)]
