"""`ppl-pfn suggest`"""

import argparse

from ppl_pfn.analysis.suggestion import suggest
from ppl_pfn.cli import arguments, output, report
from ppl_pfn.cli.console import print_message
from ppl_pfn.utils.wording import format_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    arguments.add_data(parser)
    arguments.add_query(parser, "the candidates (default: the rows whose target is empty)")
    parser.add_argument("--count", type=int, default=1, metavar="N", help="rows to observe together (default: 1)")
    parser.add_argument("--minimize", action="store_true", help="a lower target is better")
    arguments.add_outputs(parser)
    arguments.add_plot_axes(parser)
    arguments.add_fitting(parser)


def run(args: argparse.Namespace) -> int:
    output.verify(args)
    fit = arguments.fit_model(args)
    suggestion = suggest(fit, args.query, count=args.count, minimize=args.minimize)
    output.write(suggestion.table(), args)
    output.draw(suggestion, args, fit)
    report.report_rows(fit, blank_are_queries=args.query is None)
    goal = f"`{fit.program.target_name}` {'below' if args.minimize else 'above'} {suggestion.best:g}"
    print_message(f"Chosen from {format_count(len(suggestion.prediction), 'candidate')}, to take {goal}.")
    report.report_engine([suggestion.prediction.diagnostics], fit.options)
    return report.report_analysis(suggestion, fit)
