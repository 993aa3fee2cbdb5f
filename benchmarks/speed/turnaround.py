"""From a program and one data set to an answer: as a whole process, as a new program and as new data."""

from collections.abc import Mapping
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from benchmarks.speed import stopwatch
from benchmarks.speed.cases import QUERIES, Case, write_csv
from benchmarks.speed.common import Columns, Draws, Timed, time_call, uses_cpu_time
from benchmarks.speed.processes import Finished, Worker, run_command
from benchmarks.speed.report import (
    Column,
    Goal,
    format_duration,
    format_memory,
    format_nats,
    format_ratio,
    print_by_model,
)
from benchmarks.speed.trial import BINS, CUTS, DEFAULT_BUDGET, REFERENCE, Cut, Score, Trial, sample_reference

PEERS = ("NumPyro", "nutpie")


@dataclass(frozen=True)
class Peer:
    process: Finished
    first: Score  # compiling and sampling
    again: Score
    cut: Cut


@dataclass(frozen=True)
class Turnaround:
    rows: int
    process: Finished
    new_program: Score
    new_data: Score
    numpyro: Peer
    nutpie: Peer


def measure(case: Case, product: Worker, nutpie: Worker, directory: Path, quick: bool) -> Turnaround:
    """`nutpie` must not have started yet."""
    data, queries, repeats = case.data(), case.queries(), 1 if quick else 3
    nutpie_start = start_peer(nutpie, data)
    trial = Trial(case, data, queries, sample_reference(nutpie, data), repeats)
    process = time_process(case, directory, repeats)
    new_program, new_data = (trial.product(product, method) for method in ("new_program", "new_data"))

    def finish(worker: Worker, process: Finished, first: Timed[Draws], cut: Cut) -> Peer:
        return Peer(process, trial.score_draws([first]), trial.peer(worker, DEFAULT_BUDGET), cut)

    nutpie_peer = finish(nutpie, *nutpie_start, trial.cut_down(nutpie, new_data.kl))
    with Worker("numpyro_peer", case.name) as numpyro:
        numpyro_start = start_peer(numpyro, data)
        numpyro_peer = finish(numpyro, *numpyro_start, trial.cut_down(numpyro, new_data.kl, nutpie_peer.cut.budget))
    return Turnaround(case.rows, process, new_program, new_data, numpyro_peer, nutpie_peer)


def time_process(case: Case, directory: Path, repeats: int) -> Finished:
    """The median run."""
    files = (
        write_csv(directory / "data.csv", case.data()),
        "--query",
        write_csv(directory / "queries.csv", case.queries()),
    )
    runs = sorted((run_command("predict", case.program, *files) for _ in range(repeats)), key=attrgetter("seconds"))
    return runs[repeats // 2]


def start_peer(worker: Worker, data: Columns) -> tuple[Finished, Timed[Draws]]:
    """A peer's script, from the start of its process to its first draws."""
    whole = time_call(lambda: worker.call("first_sample", data, DEFAULT_BUDGET, 0))
    assert worker.usage
    seconds = worker.usage.ru_utime + worker.usage.ru_stime if uses_cpu_time() else whole.seconds
    return Finished(seconds, stopwatch.get_megabytes(worker.usage)), whole.value


def get_goals[Result](
    process: Column[Result], new_program: Column[Result], results: Mapping[str, Result]
) -> list[Goal]:
    return [
        process.goal("whole process, against NumPyro", results, least=16),
        new_program.goal("new program, against NumPyro", results, least=300),
        new_program.get_worst_goal(results, least=150),
    ]


def _make_time_column(title: str, field: str) -> Column[Turnaround]:
    return Column(title, attrgetter(f"{field}.seconds"), format_duration)


def _make_kl_column(field: str) -> Column[Turnaround]:
    return Column("KL", attrgetter(f"{field}.kl"), format_nats)


def _make_memory_column(field: str) -> Column[Turnaround]:
    return Column("memory", attrgetter(f"{field}.megabytes"), format_memory)


def _make_ratio_column(peer_field: str, product_field: str) -> Column[Turnaround]:
    seconds = attrgetter(f"{peer_field}.seconds"), attrgetter(f"{product_field}.seconds")
    return Column("ratio", lambda result: seconds[0](result) / seconds[1](result), format_ratio)


def _make_score_columns(title: str, peer_field: str, product_field: str) -> list[Column[Turnaround]]:
    return [
        _make_time_column(title, peer_field),
        _make_kl_column(peer_field),
        _make_ratio_column(peer_field, product_field),
    ]


def _make_process_columns() -> list[Column[Turnaround]]:
    columns = [
        Column("rows", attrgetter("rows")),
        _make_time_column("ppl-pfn", "process"),
        _make_memory_column("process"),
        _make_kl_column("new_program"),
    ]
    for title in PEERS:
        process = f"{title.lower()}.process"
        columns += [
            _make_time_column(title, process),
            _make_memory_column(process),
            _make_kl_column(f"{title.lower()}.first"),
            _make_ratio_column(process, "process"),
        ]
    return columns


def _make_running_columns(product_field: str, peer_field: str) -> list[Column[Turnaround]]:
    peers = (
        column
        for title in PEERS
        for column in _make_score_columns(title, f"{title.lower()}.{peer_field}", product_field)
    )
    return [_make_time_column("ppl-pfn", product_field), _make_kl_column(product_field), *peers]


def _cut_columns() -> list[Column[Turnaround]]:
    columns = [_make_time_column("ppl-pfn", "new_data"), _make_kl_column("new_data")]
    for title in PEERS:
        cut = f"{title.lower()}.cut"
        columns += [Column(title, attrgetter(cut)), *_make_score_columns("time", f"{cut}.score", "new_data")]
    return columns


def report(results: Mapping[str, Turnaround]) -> list[Goal]:
    print_by_model(
        "The whole process",
        f"A ratio is the peer's time over ours. KL is in nats, the mean over {QUERIES} queries, on {BINS} bins at the "
        f"quantiles of a nutpie run of {REFERENCE}, which is chains x (warm-up + draws). The peers run "
        f"{DEFAULT_BUDGET}, with 1,000 of warm-up in NumPyro. Their clocks stop at the draws of the latents, with no "
        "file read and no prediction made; ours stops at the table of results. PyTensor's cache on disk is used as it "
        "is found.",
        _make_process_columns(),
        results,
    )
    print_by_model(
        "A new program in a running process",
        "The peers compile and sample. Imports are not timed.",
        _make_running_columns("new_program", "first"),
        results,
    )
    print_by_model(
        "A new data set for a known program",
        "Both peers are compiled already: nutpie takes the data by `with_data`, and NumPyro's whole run is one `pmap`.",
        _make_running_columns("new_data", "again"),
        results,
    )
    print_by_model(
        "The peers cut down to our accuracy",
        f"As above, at the least budget whose KL is at most ours, from {CUTS[0]} doubling up to the usual one. "
        "It is chosen by looking at the reference, which a user could not do.",
        _cut_columns(),
        results,
    )
    cut: Column[Turnaround] = Column(
        "ratio",
        lambda result: min(result.numpyro.cut.score.seconds, result.nutpie.cut.score.seconds) / result.new_data.seconds,
        format_ratio,
    )
    return [
        *get_goals(
            _make_ratio_column("numpyro.process", "process"),
            _make_ratio_column("numpyro.first", "new_program"),
            results,
        ),
        _make_memory_column("process").goal("whole process, peak memory", results, most=250),
        _make_ratio_column("nutpie.again", "new_data").goal("new data set, against compiled nutpie", results, least=4),
        cut.goal("new data set, against the quicker peer cut down", results, least=2),
        cut.get_worst_goal(results, least=2),
    ]
