"""`ppl-pfn sensitivity`"""

import argparse

from ppl_pfn.analysis.sensitivity import check_sensitivity
from ppl_pfn.cli import arguments, output, report
from ppl_pfn.cli.console import print_message
from ppl_pfn.utils.wording import format_list


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    arguments.add_data(parser, required=True)
    parser.add_argument(
        "--prior",
        dest="priors",
        action="append",
        metavar="LATENT",
        help="scale this latent's prior; repeat it for others (default: all with fixed parameters)",
    )
    arguments.add_outputs(parser)
    arguments.add_fitting(parser)


def run(args: argparse.Namespace) -> int:
    output.verify(args)
    fit = arguments.fit_model(args)
    sensitivity = check_sensitivity(fit, args.priors)
    output.write(sensitivity.table(), args)
    output.draw(sensitivity, args)
    report.report_rows(fit)
    if sensitivity.scaled_priors:
        print_message(f"Scaled the priors of {format_list(sensitivity.scaled_priors)}.", *sensitivity.summarize())
    return report.report_analysis(sensitivity, fit)
