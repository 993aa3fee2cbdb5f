"""Times ppl-pfn beside NumPyro and PyMC with nutpie, and prints Markdown tables. It needs the extra `benchmarks`."""

import argparse
import compileall
import importlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import ppl_pfn
from benchmarks.speed import calls, commands, expensive_calls, headline, many, queries, scale, turnaround
from benchmarks.speed.cases import CASES
from benchmarks.speed.common import CPU_TIME_VARIABLE
from benchmarks.speed.processes import Worker
from benchmarks.speed.report import Goal, describe_machine, print_table

PARTS = ("turnaround", "many", "queries", "scale", "commands", "calls", "expensive")
HEADLINE = "headline"  # it repeats some of the first two parts, so it runs only on request


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--only", action="append", choices=(HEADLINE, *PARTS), help="run this part; may be repeated")
    parser.add_argument("--model", action="append", choices=CASES, help="where a part has models; may be repeated")
    parser.add_argument("--quick", action="store_true", help="small sizes and no repeats, to try the benchmark out")
    parser.add_argument("--data-sets", type=int, metavar="N", help="for --by (default: 1,000, or 40 with --quick)")
    parser.add_argument("--cpu-time", action="store_true", help="measure CPU time, for a machine that is busy")
    parser.add_argument(
        "--nutpie-python", default=sys.executable, metavar="PATH", help="of another environment with PyMC and nutpie"
    )
    args = parser.parse_args()
    parts = args.only or PARTS
    has_peers = bool({HEADLINE, "turnaround", "many"} & {*parts})
    if args.cpu_time:
        os.environ[CPU_TIME_VARIABLE] = "1"

    start, command = time.perf_counter(), " ".join([parser.prog, *sys.argv[1:]])
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    compileall.compile_dir(Path(ppl_pfn.__file__).parent, quiet=1)
    try:
        versions = [_load_packages(sys.executable, ["numpy", *["numpyro", "jax"] * has_peers])]
        versions += [_load_packages(args.nutpie_python, ["pymc", "nutpie"])] if has_peers else []
    except OSError, subprocess.CalledProcessError:
        parser.error('cannot import the peers. Run: pip install -e ".[benchmarks]", or give --nutpie-python')
    if "commands" in parts:
        importlib.import_module("matplotlib.font_manager")  # it lists the fonts once after an install
    print(f"# Speed\n\n`{command}` on {describe_machine()}, {', '.join(versions)}.\n", flush=True)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        goals = _run_beside_peers(parts, args, directory)
        if "queries" in parts:
            goals += queries.run(args.model or CASES)
        if "scale" in parts:
            goals += scale.run(directory, args.quick)
        if "commands" in parts:
            commands.run(directory, args.quick)
        if "calls" in parts:
            calls.run(args.model or CASES, args.quick)
        if "expensive" in parts:
            expensive_calls.run()
    if goals:
        note = "The goals are not meant for a quick run." if args.quick else ""
        print_table("Goals", note, ["work", "measured", "goal", "met"], map(Goal.row, goals))
    print(f"The run took {time.perf_counter() - start:.0f} s.", file=sys.stderr)


def _load_packages(interpreter: str, names: Sequence[str]) -> str:
    """Their versions. It also compiles their bytecode, which no timed process should have to do."""
    script = f"print(*(f'{{name}} {{__import__(name).__version__}}' for name in {[*names]}), sep=', ')"
    return subprocess.run([interpreter, "-c", script], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def _run_beside_peers(parts: Sequence[str], args: argparse.Namespace, directory: Path) -> list[Goal]:
    """The parts share each model's processes, so that nutpie compiles it once."""
    turnarounds, batches, headlines = {}, {}, {}
    count = args.data_sets or (40 if args.quick else 1000)
    for name in args.model or CASES:
        case = CASES[name]
        with Worker("product", case.program) as product, Worker("nutpie_peer", name, args.nutpie_python) as nutpie:
            if "turnaround" in parts:
                print(f"turnaround: {name}", file=sys.stderr)
                turnarounds[name] = turnaround.measure(case, product, nutpie, directory, args.quick)
            if "many" in parts:
                print(f"many: {name}", file=sys.stderr)
                batches[name] = many.measure(case, product, nutpie, directory, count, args.quick)
            if HEADLINE in parts:
                headlines[name] = headline.measure(case, product, nutpie, directory, count)
                print(f"headline: {name}: {headlines[name]}", file=sys.stderr)
    return [
        *(turnaround.report(turnarounds) if turnarounds else []),
        *(many.report(batches) if batches else []),
        *(headline.report(headlines, count) if headlines else []),
    ]


if __name__ == "__main__":
    main()
