"""The three headline ratios in a few minutes: the peers at their usual settings only, and no long reference run."""

from collections.abc import Mapping
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from statistics import mean

from benchmarks.speed import many, turnaround
from benchmarks.speed.cases import Case
from benchmarks.speed.processes import Finished, Worker
from benchmarks.speed.report import Column, Goal, format_duration, format_nats, format_ratio, print_by_model
from benchmarks.speed.trial import DEFAULT_BUDGET, Score, Trial

LOOPED_COUNT = 8


@dataclass(frozen=True)
class Headline:
    process: Finished
    numpyro_process: Finished
    new_program: Score
    numpyro_seconds: float
    groups: Finished
    nutpie_seconds: float


def measure(case: Case, product: Worker, nutpie: Worker, directory: Path, data_set_count: int) -> Headline:
    data, queries = case.data(), case.queries()
    with Worker("numpyro_peer", case.name) as numpyro:
        numpyro_process, first = turnaround.start_peer(numpyro, data)
    new_program = Trial(case, data, queries, first.value, repeats=5).product(product, "new_program")
    data_sets = [case.data(many.ROWS, seed + 1) for seed in range(data_set_count)]
    # The first compiles.
    runs = [nutpie.call("sample", data_set, DEFAULT_BUDGET, 0) for data_set in data_sets[: LOOPED_COUNT + 1]][1:]
    return Headline(
        turnaround.time_process(case, directory, repeats=3),
        numpyro_process,
        new_program,
        first.seconds,
        many.predict_by(case, data_sets, case.queries(many.QUERIES), directory),
        data_set_count * mean(run.seconds for run in runs),
    )


def report(results: Mapping[str, Headline], data_set_count: int) -> list[Goal]:
    process: Column[Headline] = Column(
        "ratio", lambda result: result.numpyro_process.seconds / result.process.seconds, format_ratio
    )
    program: Column[Headline] = Column(
        "ratio", lambda result: result.numpyro_seconds / result.new_program.seconds, format_ratio
    )
    groups: Column[Headline] = Column(
        "ratio", lambda result: result.nutpie_seconds / result.groups.seconds, format_ratio
    )
    print_by_model(
        "The headline ratios",
        f"KL is from NumPyro's {DEFAULT_BUDGET}, so it includes that run's error. `--by` has {data_set_count:,} data "
        f"sets of {many.ROWS} rows; nutpie is compiled already, and its loop is timed on {LOOPED_COUNT} and scaled up.",
        [
            Column("a whole process", attrgetter("process.seconds"), format_duration),
            Column("NumPyro", attrgetter("numpyro_process.seconds"), format_duration),
            process,
            Column("a new program", attrgetter("new_program.seconds"), format_duration),
            Column("KL", attrgetter("new_program.kl"), format_nats),
            Column("NumPyro", attrgetter("numpyro_seconds"), format_duration),
            program,
            Column("`--by`", attrgetter("groups.seconds"), format_duration),
            Column("nutpie", attrgetter("nutpie_seconds"), format_duration),
            groups,
            Column("remark", attrgetter("groups.remark")),
        ],
        results,
    )
    return [*turnaround.get_goals(process, program, results), *many.get_goals(groups, results, data_set_count)]
