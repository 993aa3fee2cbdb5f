"""`ppl-pfn compare`"""

import argparse

import numpy as np

from ppl_pfn.analysis.comparison import Comparison, compare
from ppl_pfn.analysis.constants import find_declared_constants
from ppl_pfn.cli import arguments, output, report
from ppl_pfn.cli.actions import StoreOnce
from ppl_pfn.cli.console import print_message
from ppl_pfn.cli.saved_fits import is_saved_fit, open_saved_fit
from ppl_pfn.data.binding import split_by
from ppl_pfn.errors import DataError, OptionError
from ppl_pfn.inference.fit import Fit
from ppl_pfn.inference.model import Model, load
from ppl_pfn.utils.wording import format_count

MIN_ELPD_DIFFERENCE = 4.0  # under this, a difference's standard error is itself too uncertain to go by


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser, several=True)
    arguments.add_data(parser, required=True)
    parser.add_argument("--pointwise", action="store_true", help="write each row's score, in place of the totals")
    arguments.add_query(parser, "a test set with targets to score (default: the data, each row left out in turn)")
    parser.add_argument(
        "--leave-out", action=StoreOnce, metavar="COLUMN", help="leave out each group of this column, not each row"
    )
    parser.add_argument("--evidence", action="store_true", help="add each log evidence, and the Bayes factors")
    arguments.add_outputs(parser)
    arguments.add_fitting(parser)


def run(args: argparse.Namespace) -> int:
    output.verify(args)
    if str(args.data).lower().endswith(".ppl"):
        raise OptionError("name a file of data after the programs.")
    models, options = _load_models(args), arguments.fit_options(args)
    fits = [
        models[path].fit(args.data, **options) if path in models else open_saved_fit(path, args) for path in args.model
    ]
    print_message(*dict.fromkeys(notice for fit in fits for notice in fit.notices), kind="note")
    comparison = compare(
        _name_fits(args.model, fits), args.query, leave_out=_read_groups(args, fits), evidence=args.evidence
    )
    output.write(comparison.pointwise_table() if args.pointwise else comparison.table(), args)
    output.draw(comparison, args)
    report.report_rows(fits[0])
    source = "the data, each left out in turn" if comparison.left_out else args.query
    if comparison.is_sequential:
        source = args.query or "the data"  # a note says how
    if args.leave_out is not None:
        source = f"the data, with each group of `{args.leave_out}` left out in turn"
    print_message(f"Scored {format_count(len(comparison.rows), 'row')} of {source}. A higher elpd is better.")
    if len(fits) > 1:
        print_message(_describe_result(comparison))
        if (log_factors := comparison.log_bayes_factor) is not None:
            best, second = np.argsort(-log_factors)[:2]
            log_factor, names = -log_factors[second], comparison.names
            factor = f"{np.exp(log_factor):,.1f}" if log_factor < 12 else f"10^{log_factor / np.log(10):.0f}"
            print_message(
                f"The Bayes factor of {names[best]} over {names[second]} is {factor}. It depends on the priors' widths."
            )
    return report.report_analysis(comparison, *fits)


def _load_models(args: argparse.Namespace) -> dict[str, Model]:
    """A constant is set in the programs that declare it. One that none declares is left for the first to refuse."""
    paths = [path for path in args.model if not is_saved_fit(path)]
    for path in paths:
        arguments.verify_program(path)
    declared = [find_declared_constants(load(path).program) if args.constants else set() for path in paths]
    known = set[str]().union(*declared)
    return {
        path: arguments.load_model(path, [(name, value) for name, value in args.constants if name not in known - names])
        for path, names in zip(paths, declared, strict=True)
    }


def _name_fits(paths: list[str], fits: list[Fit]) -> dict[str, Fit] | list[Fit]:
    """By their paths, since two saved fits may be of one program."""
    return dict(zip(paths, fits, strict=True)) if len({*paths}) == len(paths) else fits


def _read_groups(args: argparse.Namespace, fits: list[Fit]) -> str | list[str] | None:
    """The name of `--leave-out` if a program reads that column; else its labels, from the file."""
    if args.leave_out is None or args.data is None or any(args.leave_out in fit.program.inputs for fit in fits):
        return args.leave_out
    labels: dict[int, str] = {}
    for label, bound in split_by(fits[0].program, args.data, args.leave_out).items():
        if isinstance(bound, DataError):
            raise bound
        labels |= dict.fromkeys(bound.rows.numbers.tolist(), label)
    if unlabelled := [number for number in fits[0].rows.numbers.tolist() if number not in labels]:
        raise DataError(f"{fits[0].rows.origin}, {fits[0].rows.unit} {unlabelled[0]}: the row has no group.")
    return [labels[number] for number in fits[0].rows.numbers.tolist()]


def _describe_result(comparison: Comparison) -> str:
    best, second = comparison.names[:2]
    gap, error = abs(comparison.difference[1]), comparison.difference_se[1]
    if gap < MIN_ELPD_DIFFERENCE or gap < 2 * error:
        return f"These data do not tell {best} from {second}: the difference is {gap:.1f} ± {error:.1f}."
    return f"{best} predicts better than {second}, by {gap:.1f} ± {error:.1f}."
