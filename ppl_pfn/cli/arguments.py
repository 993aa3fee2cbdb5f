"""The arguments that commands share, and the model and the fit that they describe."""

import argparse
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import ppl_pfn
from ppl_pfn.cli.actions import AppendConstant, StoreExplicit, StoreOnce
from ppl_pfn.cli.console import print_message
from ppl_pfn.cli.formats import FORMATS
from ppl_pfn.cli.inputs import add_query_read_options, add_read_options
from ppl_pfn.cli.paths import InputPath, OutputPath
from ppl_pfn.cli.saved_fits import is_saved_fit, open_saved_fit
from ppl_pfn.data.source import COMPRESSION_MODULES, DATA_SUFFIXES
from ppl_pfn.errors import OptionError
from ppl_pfn.inference.options import EFFORTS, ENGINES
from ppl_pfn.inference.tabulate import QUANTILES, name_quantiles

if TYPE_CHECKING:
    from ppl_pfn import Fit, Model
    from ppl_pfn.data.rows import Rows


def add_model(parser: argparse.ArgumentParser, *, several: bool = False) -> None:
    """`model` and `--set`. With `several`, `args.model` is a list."""
    parser.add_argument(
        "model",
        type=InputPath,
        nargs="+" if several else None,
        help="a program (.ppl), or a saved fit in place of the program and the data",
    )
    parser.add_argument(
        "--set",
        dest="constants",
        type=_parse_constant,
        action=AppendConstant,
        default=[],
        metavar="NAME=VALUE",
        help="override a constant of the program; repeat it for others",
    )


def add_data(parser: argparse.ArgumentParser, *, required: bool = False) -> None:
    parser.add_argument(
        "data",
        type=InputPath,
        nargs="?",
        help="the observed rows: CSV, Parquet, Feather or a spreadsheet; - is standard input",
    )
    parser.set_defaults(needs_data=required)  # unless a saved fit holds them
    add_read_options(parser)


def add_query(parser: argparse.ArgumentParser, meaning: str) -> None:
    parser.add_argument("--query", action=StoreOnce, type=InputPath, metavar="FILE", help=meaning)
    add_query_read_options(parser)


def add_quantiles(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--quantiles",
        action=StoreOnce,
        type=_parse_levels,
        default=QUANTILES,
        metavar="LEVELS",
        help="default: 0.05,0.5,0.95",
    )


def add_outputs(parser: argparse.ArgumentParser) -> None:
    """`--format`, `--output` and `--plot`."""
    parser.add_argument("--format", choices=FORMATS, help="default: table, or by the extension of --output")
    parser.add_argument(
        "-o", "--output", action=StoreOnce, type=_parse_output, metavar="FILE", help="write the results to this file"
    )
    parser.add_argument(
        "--plot",
        action=StoreOnce,
        type=OutputPath,
        metavar="FILE",
        help="draw the results in a .png, .svg or .pdf file",
    )


def add_plot_axes(parser: argparse.ArgumentParser, *, grouped: bool = True) -> None:
    parser.add_argument("--plot-x", action=StoreOnce, metavar="INPUT", help="the input on the plot's x axis")
    if grouped:
        parser.add_argument("--plot-group", action=StoreOnce, metavar="INPUT", help="its values get a colour each")


def add_seed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seed", action=StoreExplicit, type=int, default=0, help="the same seed gives the same output (default: 0)"
    )


def add_fitting(parser: argparse.ArgumentParser) -> None:
    """`--engine`, `--effort`, `--weights`, `--timeout` and `--seed`."""
    parser.add_argument(
        "--engine",
        action=StoreExplicit,
        choices=ENGINES,
        default="pfn",
        help="the transformer and the samplers (default), the samplers alone, or NumPyro's NUTS",
    )
    parser.add_argument(
        "--effort",
        action=StoreExplicit,
        type=lambda text: int(text) if text.isdecimal() else text,
        choices=("auto", *EFFORTS),
        default="auto",
        help="how long the program is run; auto (default) climbs from 1 until the check passes",
    )
    parser.add_argument(
        "--weights",
        action=StoreExplicit,
        type=InputPath,
        metavar="FILE",
        help="use these weights, not the shipped ones",
    )
    parser.add_argument(
        "--timeout",
        action=StoreOnce,
        type=float,
        metavar="SECONDS",
        help="stop sampling after this long, and give the best answer so far with its diagnostics",
    )
    add_seed(parser)


def verify_program(path: str) -> None:
    if path.lower().endswith((*DATA_SUFFIXES, *COMPRESSION_MODULES)):
        raise OptionError(f"{path} stands where a program should. Name the program first, and then one file of data.")


def load_model(path: str, constants: Iterable[tuple[str, float]]) -> Model:
    """Its warnings go to standard error."""
    verify_program(path)
    model = ppl_pfn.load(path, constants=dict(constants))
    print_message(*model.warnings, kind="warning")
    return model


def load_model_and_rows(args: argparse.Namespace) -> tuple[Model, Rows | None]:
    """For a command that fits nothing: the program, and the rows of a saved fit if it has any."""
    if not is_saved_fit(args.model):
        return load_model(args.model, args.constants), None
    fit = ppl_pfn.load_fit(args.model)
    model = ppl_pfn.Model(fit.program.source.text, fit.program.source.name, fit.program.overrides)
    print_message(*model.warnings, kind="warning")
    return model, fit.rows if len(fit.rows) else None


def fit_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `Model.fit`, from the arguments of `add_fitting`."""
    return {name: getattr(args, name) for name in ("engine", "effort", "seed", "weights", "timeout")}


def fit_model(args: argparse.Namespace) -> Fit:
    """Fits `args.model` to `args.data`, or opens a saved fit. How the data were read goes to standard error."""
    if is_saved_fit(args.model):
        fit = open_saved_fit(args.model, args)
        print_message(*fit.program.warnings, kind="warning")
    else:
        fit = load_model(args.model, args.constants).fit(args.data, **fit_options(args))
    print_message(*fit.notices, kind="note")
    return fit


def _parse_output(text: str) -> OutputPath | None:
    return None if text == "-" else OutputPath(text)


def _parse_levels(text: str) -> list[float]:
    try:
        return list(name_quantiles([float(level) for level in text.split(",")]).values())
    except ValueError:
        problem = f"expected numbers strictly between 0 and 1, as in 0.1,0.9, not {text!r}"
        raise argparse.ArgumentTypeError(problem) from None


def _parse_constant(text: str) -> tuple[str, float]:
    name, _, value = text.partition("=")
    try:
        if math.isfinite(number := float(value)):
            return name.strip(), number
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a name and a number, as in K=4, not {text!r}")
