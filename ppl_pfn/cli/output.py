"""Sends a command's table and plot where `--format`, `--output` and `--plot` ask."""

import argparse
import importlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ppl_pfn.cli.formats import BINARY_WRITERS, encode_blocks
from ppl_pfn.errors import OptionError
from ppl_pfn.results import ResultTable
from ppl_pfn.utils.atomic import open_atomically
from ppl_pfn.utils.extras import needs_extra
from ppl_pfn.utils.progress import suspend_progress

if TYPE_CHECKING:
    from ppl_pfn import Fit

_FORMAT_OF_SUFFIX = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".txt": "table",
    ".json": "json",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".xlsx": "xlsx",
}


def verify(args: argparse.Namespace) -> None:
    """Refuses, before the long work, a table or a plot that could not be written."""
    chosen = _format(args)
    if chosen in BINARY_WRITERS:
        if not args.output:
            raise OptionError(f"the format {chosen} is not text, so it needs --output FILE.")
        with needs_extra("files", f"the format {chosen}"):
            importlib.import_module(BINARY_WRITERS[chosen])
    if args.plot:
        from ppl_pfn.analysis.plots.entry import verify_plot

        verify_plot(args.plot)
    elif any(get_plot_options(args).values()):
        raise OptionError("--plot-x and --plot-group arrange a plot, so they need --plot FILE.")


def write(table: ResultTable, args: argparse.Namespace) -> None:
    chosen = _format(args)
    if args.output:
        with open_atomically(args.output) as file:
            file.writelines(encode_blocks(table, chosen))
        return
    # A table is for the terminal, in its encoding. The other formats are for programs, in UTF-8.
    for content in encode_blocks(table, chosen, sys.stdout.encoding if chosen == "table" else "utf-8"):
        with suspend_progress():
            sys.stdout.flush()
            unwritten = memoryview(content)
            while unwritten:  # an unbuffered stream may take only a part
                unwritten = unwritten[sys.stdout.buffer.write(unwritten) :]
            sys.stdout.buffer.flush()


def draw(result: object, args: argparse.Namespace, fit: Fit | None = None) -> None:
    if args.plot:
        from ppl_pfn.analysis.plots.entry import plot

        plot(result, args.plot, fit=fit, **get_plot_options(args))


def get_plot_options(args: argparse.Namespace) -> dict[str, str | None]:
    return {"x": getattr(args, "plot_x", None), "group": getattr(args, "plot_group", None)}


def _format(args: argparse.Namespace) -> str:
    if args.format or not args.output:
        return args.format or "table"
    suffix = Path(args.output).suffix.lower() or ".csv"  # a pipe or a device has none
    if suffix not in _FORMAT_OF_SUFFIX:
        raise OptionError(
            f"cannot tell a format from the name {args.output}. End it in one of {', '.join(_FORMAT_OF_SUFFIX)}, "
            "or give --format. For a picture, use --plot."
        )
    return _FORMAT_OF_SUFFIX[suffix]
