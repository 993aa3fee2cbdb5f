"""Every command that answers from a data set, as a whole process."""

from pathlib import Path

from benchmarks.speed.cases import CASES, QUERIES, write_csv
from benchmarks.speed.processes import Finished, run_command
from benchmarks.speed.report import format_duration, format_memory, print_table

MODEL, SECOND_MODEL = CASES["heteroscedastic"], CASES["robust"]  # they have the same columns
CANDIDATES = 200


def run(directory: Path, quick: bool) -> None:
    sizes = (200,) if quick else (200, 5000)
    data, program = directory / "data.csv", MODEL.program
    queries, saved = write_csv(directory / "queries.csv", MODEL.queries()), directory / "model.fit"
    candidates = write_csv(directory / "candidates.csv", MODEL.queries(CANDIDATES))
    commands: dict[str, list[object]] = {
        "predict": [program, data],
        "predict --expected": [program, data, "--query", queries],
        "predict --aggregate": [program, data, "--query", queries],
        "fit": [program, data, "-o", saved],
        "predict model.fit": ["--query", queries],
        "simulate": [program, data],
        "posterior": [program, data],
        "compare": [program, SECOND_MODEL.program, data],
        "compare --evidence": [program, SECOND_MODEL.program, data],
        "ppc": [program, data],
        "sensitivity": [program, data],
        "report": [program, data, "-o", directory / "report.html"],
        "explain": [program, data, "--query", queries],
        "suggest": [program, data, "--query", candidates],
        "check": [program, data],
    }
    commands["predict --plot"] = [directory / "plot.png", program, data]
    header, rows = ["command"], {command: [f"`{command}`"] for command in commands}
    for size in sizes:
        write_csv(data, MODEL.data(size))
        header.append(f"{size:,} rows")
        for command, arguments in commands.items():
            words = [saved if word == saved.name else word for word in command.split()]
            rows[command].append(_describe(run_command(*words, *arguments, timeout=60)))
    note = (
        f"Whole processes, on the {MODEL.name} model. `predict` leaves out every row in turn, `compare` adds the "
        f"{SECOND_MODEL.name} model, `explain` has {QUERIES} queries, `suggest` has {CANDIDATES} candidates and "
        "`check` also runs NUTS."
    )
    print_table("Every command", note, header, rows.values())


def _describe(done: Finished) -> str:
    return ", ".join(filter(None, [format_duration(done.seconds), format_memory(done.megabytes), done.remark]))
