"""`ppl-pfn explain`"""

import argparse

from ppl_pfn.analysis.explanation import explain
from ppl_pfn.cli import arguments, output, report
from ppl_pfn.cli.console import print_message
from ppl_pfn.inference.options import verify_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    arguments.add_data(parser, required=True)
    arguments.add_query(parser, "the rows whose predictions to explain (default: those whose target is empty)")
    parser.add_argument("--top", type=int, default=5, metavar="N", help="inputs and rows for each query (default: 5)")
    arguments.add_outputs(parser)
    arguments.add_fitting(parser)


def run(args: argparse.Namespace) -> int:
    output.verify(args)
    verify_count("--top", args.top)
    fit = arguments.fit_model(args)
    explanation = explain(fit, args.query)
    output.write(explanation.table(args.top), args)
    output.draw(explanation, args)
    report.report_rows(fit, blank_are_queries=args.query is None)
    report.report_engine([explanation.prediction.diagnostics], fit.options)
    print_message(
        "A row's effect is against leaving it out. An input's is against its values in the data, the others held fixed."
    )
    return report.report_analysis(explanation, fit)
