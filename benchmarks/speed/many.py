"""Many small data sets through `--by`, against compiled nutpie in a loop."""

from collections.abc import Mapping
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from statistics import mean

import numpy as np

from benchmarks.speed.cases import Case, write_csv
from benchmarks.speed.common import Budget, Columns, uses_cpu_time
from benchmarks.speed.processes import Finished, Worker, run_command
from benchmarks.speed.report import Column, Goal, format_duration, format_nats, format_ratio, print_by_model
from benchmarks.speed.trial import DEFAULT_BUDGET, Cut, Score, Trial, sample_reference

ROWS, QUERIES = 30, 5
UNEVEN_ROWS = (10, 50)  # only groups of one size share their mode search


@dataclass(frozen=True)
class Many:
    data_sets: int
    looped: int
    process: Finished
    uneven: Finished
    kl: float
    usual: Score
    cut: Cut
    cut_seconds: float


def measure(case: Case, product: Worker, nutpie: Worker, directory: Path, count: int, quick: bool) -> Many:
    looped, repeats = (3, 1) if quick else (10, 3)
    data_sets, queries = [case.data(ROWS, seed + 1) for seed in range(count)], case.queries(QUERIES)
    trial = Trial(case, data_sets[0], queries, sample_reference(nutpie, data_sets[0]), repeats)
    kl = trial.product(product, "new_data").kl  # a group's answer is that of fitting it alone
    cut = trial.cut_down(nutpie, kl)

    def loop(budget: Budget) -> float:
        return count * mean(nutpie.call("sample", data, budget, 0).seconds for data in data_sets[:looped])

    sizes = np.random.default_rng(0).integers(*UNEVEN_ROWS, count, endpoint=True).tolist()
    uneven = [case.data(rows, seed + 1) for seed, rows in enumerate(sizes)]
    processes = [predict_by(case, sets, queries, directory) for sets in (data_sets, uneven)]
    usual = Score(loop(DEFAULT_BUDGET), trial.peer(nutpie, DEFAULT_BUDGET).kl)
    return Many(count, looped, processes[0], processes[1], kl, usual, cut, loop(cut.budget))


def predict_by(case: Case, data_sets: list[Columns], queries: Columns, directory: Path) -> Finished:
    columns = {name: np.concatenate([data[name] for data in data_sets]) for name in data_sets[0]}
    groups = np.arange(len(data_sets)).repeat([len(data["y"]) for data in data_sets])
    data = write_csv(directory / "data.csv", columns | {"group": groups})
    query = write_csv(directory / "queries.csv", queries)
    options = ["--workers", 1] * uses_cpu_time()  # the CPU time of other workers would not be counted
    return run_command("predict", case.program, data, "--query", query, "--by", "group", *options, timeout=150)


def report(results: Mapping[str, Many]) -> list[Goal]:
    first = next(iter(results.values()))
    ratio: Column[Many] = Column("ratio", lambda many: many.usual.seconds / many.process.seconds, format_ratio)
    print_by_model(
        f"{first.data_sets:,} small data sets",
        f"Each has {ROWS} rows and {QUERIES} queries. ppl-pfn is one whole process with `--by`. nutpie is compiled "
        f"already, and its loop is timed on the first {first.looped} data sets and scaled up. KL is on the first.",
        [
            Column("ppl-pfn", attrgetter("process.seconds"), format_duration),
            Column("KL", attrgetter("kl"), format_nats),
            Column("nutpie", attrgetter("usual.seconds"), format_duration),
            Column("KL", attrgetter("usual.kl"), format_nats),
            ratio,
            Column("nutpie cut down", attrgetter("cut")),
            Column("time", attrgetter("cut_seconds"), format_duration),
            Column("KL", attrgetter("cut.score.kl"), format_nats),
            Column("ratio", lambda many: many.cut_seconds / many.process.seconds, format_ratio),
            Column("remark", attrgetter("process.remark")),
            Column("ppl-pfn, with {} to {} rows".format(*UNEVEN_ROWS), attrgetter("uneven.seconds"), format_duration),
            Column("remark", attrgetter("uneven.remark")),
        ],
        results,
    )
    return get_goals(ratio, results, first.data_sets)


def get_goals[Result](ratio: Column[Result], results: Mapping[str, Result], data_set_count: int) -> list[Goal]:
    work = f"{data_set_count:,} data sets, against compiled nutpie"
    return [ratio.goal(work, results, least=30), ratio.get_worst_goal(results, least=10)]
