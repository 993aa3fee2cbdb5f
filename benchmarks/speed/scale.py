"""`ppl-pfn predict` on many rows, group effects and queries."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import special, stats

from benchmarks.speed.cases import CASES, QUERIES, Case, make_hierarchical_case, write_csv
from benchmarks.speed.common import Columns, Draws
from benchmarks.speed.processes import Finished, run_command
from benchmarks.speed.report import Goal, format_duration, format_memory, format_ratio, print_table


def _make_wide_case(family: str, width: int, rows: int) -> Case:
    def formula(z: Draws, x: Columns) -> Any:
        mean = z["intercept"] + z["w"] @ np.stack([*x.values()])
        return stats.norm(mean, 1.5) if family == "linear" else stats.bernoulli(special.expit(mean))

    return Case(
        f"wide_{family}",
        rows,
        lambda rng, count: {f"x{index}": rng.normal(size=count) for index in range(width)},
        formula,
        {"intercept": 0.5, "w": np.linspace(-1, 1, width)},
    )


def run(directory: Path, quick: bool) -> list[Goal]:
    rows, groups = (10_000, 200) if quick else (100_000, 2000)
    table, goals = [], []

    def measure(label: str, case: Case) -> Finished:
        data, query = (
            write_csv(directory / "data.csv", case.data()),
            write_csv(directory / "queries.csv", case.queries()),
        )
        done = run_command("predict", case.program, data, "--query", query, timeout=30)
        table.append(
            [label, f"{case.rows:,}", format_duration(done.seconds), format_memory(done.megabytes), done.remark]
        )
        return done

    for family, width in (("linear", 8), ("logistic", 9)):
        label = f"{family}, 10 latents"
        small, large = (measure(label, _make_wide_case(family, width, count)) for count in (rows // 10, rows))
        goals += [
            Goal(f"{label}, {rows:,} rows", large.seconds, format_duration, most=5),
            Goal("the same, peak memory", large.megabytes, format_memory, most=1000),
            Goal(f"the same, against {rows // 10:,} rows", large.seconds / small.seconds, format_ratio, most=12),
        ]
    label = f"{groups:,} group effects"
    grouped = measure(label, make_hierarchical_case(10 * groups, groups))
    logistic, query_count = CASES["logistic"], 40_000 if quick else 2_000_000
    files = (
        write_csv(directory / "data.csv", logistic.data()),
        write_csv(directory / "queries.csv", logistic.queries(query_count)),
    )
    streamed = run_command("predict", logistic.program, files[0], "--query", files[1], "--format", "csv", timeout=400)
    table.append(
        [
            f"logistic, {query_count:,} queries",
            f"{logistic.rows:,}",
            format_duration(streamed.seconds),
            format_memory(streamed.megabytes),
            streamed.remark,
        ]
    )
    note = f"Whole processes, by default with {QUERIES} queries. A remark says if the check failed."
    print_table("Large data", note, ["model", "rows", "time", "memory", "remark"], table)
    return [
        *goals,
        Goal(f"{label}, {10 * groups:,} rows", grouped.seconds, format_duration, most=10),
        Goal("the same, peak memory", grouped.megabytes, format_memory, most=2000),
        Goal(f"{query_count:,} queries, peak memory", streamed.megabytes, format_memory, most=1000),
    ]
