"""`ppl-pfn report`"""

import argparse

from ppl_pfn.analysis.html_report.page import verify_report_path, write_report
from ppl_pfn.cli import arguments, output, report
from ppl_pfn.cli.actions import StoreOnce
from ppl_pfn.cli.console import print_message
from ppl_pfn.cli.paths import OutputPath


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    arguments.add_data(parser, required=True)
    parser.add_argument(
        "-o", "--output", action=StoreOnce, type=OutputPath, metavar="FILE", required=True, help="as report.html"
    )
    arguments.add_query(parser, "the rows to predict (default: those whose target is empty)")
    parser.add_argument("--title", help="the page's heading (default: the names of the program and the data)")
    arguments.add_plot_axes(parser)
    arguments.add_fitting(parser)


def run(args: argparse.Namespace) -> int:
    path = "/dev/stdout" if args.output == "-" else args.output
    verify_report_path(path)
    fit = arguments.fit_model(args)
    page = write_report(fit, path, query=args.query, title=args.title, **output.get_plot_options(args))
    report.report_rows(fit, blank_are_queries=args.query is None)
    print_message(f"Wrote {path}.")
    print_message(*(concern for concern in page.concerns if concern not in fit.conflicts), kind="warning")
    return report.report_analysis(page, fit)
