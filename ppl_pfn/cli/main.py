"""Chooses a command, runs it, and turns every way of ending into a message and an exit code."""

import argparse
import functools
import gc
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from ppl_pfn.cli.console import BAD_USAGE, FAILURE, INTERRUPTED, PIPE_CLOSED, print_message
from ppl_pfn.cli.paths import verify_paths
from ppl_pfn.errors import OptionError, PplPfnError, UnreliableWarning
from ppl_pfn.utils.deadline import limit_time
from ppl_pfn.utils.printable import make_printable
from ppl_pfn.utils.progress import track_progress
from ppl_pfn.utils.startup import defer_unused_imports, reduce_garbage_collection

# Each is a module in `ppl_pfn.cli.commands`, imported only when it is chosen.
COMMANDS = {
    "predict": "the posterior predictive of each query, or of each row left out in turn",
    "fit": "fit once and save the result, which every command takes in place of the program and the data",
    "new": "copy an example program and its data, to start from",
    "simulate": "data sets from the prior, or the interval that each prior implies",
    "posterior": "the latents after the data: a summary, or their draws",
    "compare": "rank programs by how well each predicts rows that it has not seen",
    "ppc": "posterior predictive checks: statistics of the data, beside those of replicated data",
    "sensitivity": "how far each latent depends on the priors and on the data, by power scaling",
    "report": "one HTML page with the program, the data, the posterior, the checks and the plots",
    "explain": "which rows and which inputs moved a prediction",
    "suggest": "the best next rows to observe, by expected improvement",
    "check": "test the answers on this problem: beside NUTS, for calibration, and as a martingale",
    "finetune": "specialise the network to one program, for `--weights`",
    "train": "train the network from a config and a seed",
    "completion": "print the script that sets up tab completion in a shell",
}

_BLAS_THREADS = ("OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")  # of the libraries in NumPy's wheels


def main(argv: Sequence[str] | None = None) -> int:
    _prepare_process()
    try:
        with warnings.catch_warnings(action="ignore", category=UnreliableWarning):  # commands report it themselves
            warnings.showwarning = lambda message, *_, **__: print_message(str(message), kind="warning")
            code = _run(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        _discard_output()
        return PIPE_CLOSED
    except PplPfnError as error:
        print_message(str(error), kind="error")
        return BAD_USAGE if isinstance(error, OptionError) else FAILURE
    except ImportError as error:
        if not isinstance(error.__cause__, KeyboardInterrupt):  # as a compiled module reports Ctrl-C while it loads
            raise
        return INTERRUPTED
    except MemoryError:
        print_message("out of memory. Try fewer rows or queries at once, or a lower --effort.", kind="error")
        return FAILURE
    except OSError as error:  # a full disk, say
        print_message(str(error), kind="error")
        return FAILURE
    return code


def _prepare_process() -> None:
    # The matrices are small, so threads cost more than they gain. BLAS reads these once, as NumPy is imported.
    if not any(name in os.environ for name in (*_BLAS_THREADS, "OMP_NUM_THREADS")):
        os.environ.update(dict.fromkeys(_BLAS_THREADS, "1"))
    reduce_garbage_collection()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _discard_output() -> None:
    """Python flushes both streams as it exits, and would report the closed pipe then."""
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _run(argv: list[str]) -> int:
    if "_ARGCOMPLETE" in os.environ:
        import argcomplete

        argcomplete.autocomplete(_build_parsers(os.environ["COMP_LINE"].split()[1:])[0])
    parser, command = _build_parsers(argv)
    try:
        if command is None:
            parser.parse_args(argv)
            parser.print_help(sys.stderr)
            return BAD_USAGE
        # Intermixed parsing lets a file follow an option, but argparse refuses it where there are subcommands.
        args = command.parse_args(argv[1:]) if command._subparsers else command.parse_intermixed_args(argv[1:])
    except SystemExit as stop:
        return int(stop.code or 0)
    verify_paths(args)
    if "model" in args:
        from ppl_pfn.cli.saved_fits import resolve_positionals

        resolve_positionals(args)
    if "sheet" in args:
        from ppl_pfn.cli.inputs import attach_read_options

        attach_read_options(args)
    with limit_time(getattr(args, "timeout", None)), track_progress(argv[0]):
        return _import_command(argv[0]).run(args)


def _build_parsers(argv: list[str]) -> tuple[argparse.ArgumentParser, argparse.ArgumentParser | None]:
    """The whole parser, and that of the chosen command, which alone has its arguments."""
    parser = _Parser(prog="ppl-pfn", description="Bayesian posterior predictives for small probabilistic programs.")
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND")
    commands = {name: subparsers.add_parser(name, help=text, description=text) for name, text in COMMANDS.items()}
    chosen = commands.get(argv[0]) if argv else None
    if chosen is not None:
        _import_command(argv[0]).add_arguments(chosen)
    return parser, chosen


@functools.cache
def _import_command(command: str) -> Any:
    gc.disable()  # modules are no garbage, and searching them slows a short run
    try:
        defer_unused_imports()
        return importlib.import_module(f"ppl_pfn.cli.commands.{command}")
    finally:
        gc.freeze()
        gc.enable()


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(BAD_USAGE, f"error: {make_printable(message)}\nSee `{self.prog} --help`.\n")


class _ShowVersion(argparse.Action):
    """argparse's own action would look the version up on every run, which is slow."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"ppl-pfn {version('ppl-pfn')}")
        parser.exit()
