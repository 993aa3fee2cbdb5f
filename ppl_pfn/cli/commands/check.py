"""`ppl-pfn check`"""

import argparse

from ppl_pfn.analysis.checks.report import SIMULATIONS, check
from ppl_pfn.analysis.checks.result import FALSE_POSITIVE_RATE
from ppl_pfn.cli import arguments, output, report
from ppl_pfn.cli.console import UNRELIABLE, print_message


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    arguments.add_data(parser)
    arguments.add_query(parser, "the rows to check (default: those whose target is empty, else some observed inputs)")
    parser.add_argument(
        "--simulations",
        type=int,
        default=SIMULATIONS,
        metavar="N",
        help="data sets to calibrate on (default: %(default)s)",
    )
    parser.add_argument("--no-nuts", dest="nuts", action="store_false", help="skip the comparison with NUTS")
    parser.add_argument("--pointwise", action="store_true", help="write each query's KL, in place of the verdicts")
    arguments.add_outputs(parser)
    arguments.add_fitting(parser)


def run(args: argparse.Namespace) -> int:
    output.verify(args)
    fit = arguments.fit_model(args)
    found = check(fit, args.query, simulations=args.simulations, nuts=args.nuts)
    output.write(found.pointwise_table() if args.pointwise else found.table(), args)
    output.draw(found, args)
    report.report_rows(fit, blank_are_queries=args.query is None)
    report.report_engine([found.prediction.diagnostics], fit.options)
    code = report.report_analysis(found, fit)
    for name, part in found.parts.items():
        if part.outcome == "skipped":
            print_message(f"the part `{name}` was skipped: {part.detail}", kind="note")
        elif part.outcome == "fail":
            print_message(
                f"the part `{name}` failed: {part.statistic:.3g} is over {part.threshold:.3g} ({part.detail}).",
                kind="error",
            )
    if passed := [name for name, part in found.parts.items() if part.outcome == "pass"]:
        print_message(
            f"Passed: {', '.join(passed)}. A part fails a right answer at most {FALSE_POSITIVE_RATE:.0%} of the time."
        )
    return code if found.passed else UNRELIABLE
