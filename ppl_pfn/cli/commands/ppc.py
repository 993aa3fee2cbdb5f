"""`ppl-pfn ppc`"""

import argparse

from ppl_pfn.analysis.predictive_check import DRAWS, check_predictive
from ppl_pfn.cli import arguments, output, report
from ppl_pfn.cli.actions import StoreOnce
from ppl_pfn.cli.console import print_message
from ppl_pfn.utils.wording import format_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    arguments.add_data(parser, required=True)
    parser.add_argument("--group", action=StoreOnce, metavar="INPUT", help="check within each value of this input")
    parser.add_argument("--draws", type=int, metavar="N", help=f"replicated data sets (default: up to {DRAWS})")
    arguments.add_outputs(parser)
    arguments.add_fitting(parser)


def run(args: argparse.Namespace) -> int:
    output.verify(args)
    fit = arguments.fit_model(args)
    check = check_predictive(fit, args.group, draws=args.draws)
    output.write(check.table(), args)
    output.draw(check, args)
    report.report_rows(fit)
    print_message(
        f"Replicated {format_count(len(check.replicates), 'data set')} at the observed inputs.", *check.summarize()
    )
    return report.report_analysis(check, fit)
