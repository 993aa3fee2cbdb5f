"""Scores ppl-pfn on randomised programs with exact answers. Exits 1 unless its reliability meets the limits."""

import argparse
import functools
import json
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np

from benchmarks.calibration.kinds import KINDS, list_case_names, make_case
from benchmarks.calibration.scoring import Outcome, score_case
from ppl_pfn.utils.parallel import map_in_parallel

MAX_WRONG_FRACTION = 0.003  # of the programs with a reliable answer
MIN_RELIABLE_FRACTION = 0.98
MIN_REFERENCE_FRACTION = 0.97  # of the programs whose reference must converge, for the other two to mean anything


def count_outcomes(outcomes: list[Outcome]) -> tuple[int, int, int, int]:
    """The programs that are reliable, that have a reference, that are judged by it, and that are wrong."""
    return (
        sum(outcome.is_reliable for outcome in outcomes),
        sum(outcome.has_reference for outcome in outcomes),
        sum(outcome.has_reference and bool(outcome.errors) for outcome in outcomes),
        sum(outcome.is_wrong for outcome in outcomes),
    )


def meets_limits(outcomes: list[Outcome]) -> bool:
    reliable_count, reference_count, judged_count, wrong_count = count_outcomes(outcomes)
    return (
        reliable_count >= MIN_RELIABLE_FRACTION * len(outcomes)
        and reference_count >= MIN_REFERENCE_FRACTION * len(outcomes)
        and wrong_count <= MAX_WRONG_FRACTION * judged_count
    )


def format_row(label: str, outcomes: list[Outcome]) -> str:
    reliable_count, reference_count, _, wrong_count = count_outcomes(outcomes)
    median_kl = np.median([outcome.kl for outcome in outcomes if outcome.kl is not None] or [np.nan])
    efforts = " / ".join(str(sum(outcome.effort == effort for outcome in outcomes)) for effort in (1, 2, 3))
    seconds = " / ".join(f"{value:.2g}" for value in np.quantile([outcome.seconds for outcome in outcomes], [0.5, 1]))
    cells = [label, len(outcomes), reference_count, reliable_count, wrong_count, f"{median_kl:.4f}", efforts, seconds]
    return f"| {' | '.join(map(str, cells))} |"


def export_case(name: str, directory: Path) -> None:
    case = make_case(name)
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "model.ppl").write_text(case.program)
    for file_name, table in (("data.csv", case.data), ("query.csv", case.query)):
        rows = [list(table), *zip(*(column.tolist() for column in table.values()), strict=True)]
        (directory / file_name).write_text("".join(",".join(map(str, row)) + "\n" for row in rows))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calibration", description=__doc__)
    parser.add_argument("cases", nargs="*", help="names such as period-0-3 (kind, seed, index); default: all of --seed")
    parser.add_argument("--seed", type=int, default=0, help="selects the programs and their data")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS), metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("--fraction", type=float, default=1.0, help="multiplies the number of programs of each kind")
    parser.add_argument("--engine", default="pfn", choices=["pfn", "particles"])
    parser.add_argument("--weights", help="other weights for the transformer")
    parser.add_argument("--fit-seed", type=int, default=0)
    parser.add_argument("--timeout", type=float, default=60.0, help="seconds of a core for one program")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/ppl-pfn/calibration", help="for references")
    parser.add_argument("--output", type=Path, help="gets each program's outcome as a line of JSON")
    parser.add_argument("--export", type=Path, help="writes each program and its data under this directory, and stops")
    parser.add_argument("--workers", type=int)
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    names = arguments.cases or list_case_names(arguments.kinds, arguments.seed, arguments.fraction)
    if arguments.export:
        for name in names:
            export_case(name, arguments.export / name)
        return 0
    fit_options = {"engine": arguments.engine, "seed": arguments.fit_seed, "weights": arguments.weights}
    score = functools.partial(
        score_case, cache_directory=arguments.cache, timeout=arguments.timeout, fit_options=fit_options
    )
    outcomes = []
    for outcome in map_in_parallel(score, names, workers=arguments.workers):
        outcomes.append(outcome)
        if outcome.is_wrong or not (outcome.is_reliable and outcome.has_reference) or arguments.cases:
            print(outcome.describe(), flush=True)
    if arguments.output:
        records = (asdict(outcome) | {"is_wrong": outcome.is_wrong} for outcome in outcomes)
        arguments.output.write_text("".join(json.dumps(record) + "\n" for record in records))
    print("\n| kind | programs | referenced | reliable | wrong | median KL | effort 1 / 2 / 3 | s: median / most |")
    print("| --- " * 8 + "|")
    for kind in KINDS:
        if selected := [outcome for outcome in outcomes if outcome.name.startswith(f"{kind}-")]:
            print(format_row(kind, selected))
    print(format_row("all", outcomes))
    return int(not meets_limits(outcomes))


if __name__ == "__main__":
    sys.exit(main())
