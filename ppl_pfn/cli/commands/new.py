"""`ppl-pfn new`"""

import argparse
import shlex

from ppl_pfn.cli.console import SUCCESS, print_message
from ppl_pfn.scaffold import new, starters


def add_arguments(parser: argparse.ArgumentParser) -> None:
    name = parser.add_argument("name", nargs="?", help="a starter; with none, they are listed")
    name.completer = lambda **_: starters()  # type: ignore[attr-defined]
    parser.add_argument("folder", nargs="?", help="where to put it (default: a folder of its name)")


def run(args: argparse.Namespace) -> int:
    if args.name is None:
        known = starters()
        width = max(map(len, known))
        print("\n".join(f"{name:{width}}  {summary}" for name, summary in known.items()))
        return SUCCESS
    directory = new(args.name, args.folder)
    command = ["ppl-pfn", "predict", str(directory / "model.ppl"), str(directory / "data.csv")]
    query = ["--query", str(directory / "query.csv")] if (directory / "query.csv").exists() else []
    print_message(f"Copied {args.name} to {directory}. To run it:", f"  {shlex.join(command + query)}")
    return SUCCESS
