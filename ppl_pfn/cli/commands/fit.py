"""`ppl-pfn fit`"""

import argparse

from ppl_pfn.cli import arguments, report
from ppl_pfn.cli.actions import StoreOnce
from ppl_pfn.cli.console import print_message
from ppl_pfn.cli.paths import OutputPath
from ppl_pfn.cli.saved_fits import FIT_SUFFIX
from ppl_pfn.data.source import DATA_SUFFIXES
from ppl_pfn.errors import OptionError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    arguments.add_data(parser, required=True)
    parser.add_argument(
        "-o", "--output", action=StoreOnce, type=OutputPath, metavar="FILE", required=True, help=f"as model{FIT_SUFFIX}"
    )
    arguments.add_fitting(parser)


def run(args: argparse.Namespace) -> int:
    if args.output == "-" or args.output.lower().endswith((".ppl", *DATA_SUFFIXES)):
        raise OptionError(f"a saved fit is neither text nor a table. Name a file such as model{FIT_SUFFIX}.")
    fit = arguments.fit_model(args)
    fit.save(args.output)
    report.report_rows(fit, blank_are_queries=True)
    print_message(f"Saved {args.output}. Every command takes it in place of the program and the data.")
    print_message(*fit.conflicts, kind="warning")
    failures = [f"{fit.posterior_failure_reason}."] if fit.posterior_failure_reason else []
    return report.report_reliability([], failures, fit.options)
