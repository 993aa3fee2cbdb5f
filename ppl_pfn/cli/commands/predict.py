"""`ppl-pfn predict`"""

import argparse

import numpy as np

from ppl_pfn.cli import arguments, output, report
from ppl_pfn.cli.actions import StoreOnce
from ppl_pfn.cli.console import print_message
from ppl_pfn.cli.groups import add_group_options, fit_groups, report_errors, truncate_messages, verify_group_options
from ppl_pfn.cli.saved_fits import is_saved_fit
from ppl_pfn.data.binding import Bound, bind_queries
from ppl_pfn.data.rows import Rows
from ppl_pfn.errors import OptionError
from ppl_pfn.inference.missing_values import find_informative_rows, select_default_queries
from ppl_pfn.inference.request import PredictionRequest
from ppl_pfn.language.program import Program
from ppl_pfn.utils.wording import format_count, quote


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    arguments.add_data(parser)
    arguments.add_query(parser, "the rows to predict (default: those whose target is empty, else every row in turn)")
    values = parser.add_argument_group("what to predict")
    values.add_argument("--expected", action="store_true", help="the expected value, in place of a new observation")
    values.add_argument(
        "--target", action=StoreOnce, metavar="NAME", help="a derived value, a hidden draw or another drawn column"
    )
    values.add_argument("--aggregate", action="store_true", help="the sum over the queries")
    values.add_argument(
        "--row-weights", action=StoreOnce, metavar="COLUMN", help="multiply each query by this column in the sum"
    )
    values.add_argument("--group", action=StoreOnce, metavar="COLUMN", help="one sum for each value of this column")
    arguments.add_quantiles(parser)
    arguments.add_outputs(parser)
    arguments.add_plot_axes(parser)
    arguments.add_fitting(parser)
    add_group_options(parser)


def run(args: argparse.Namespace) -> int:
    output.verify(args)
    if args.data is None and not is_saved_fit(args.model) and (args.query is None or args.by is not None):
        raise OptionError("name a file of data. For the prior predictive, give --query alone.")
    verify_group_options(args)
    request = PredictionRequest(args.expected, args.target, args.aggregate, args.row_weights, args.group)
    return _predict(args, request) if args.by is None else _predict_groups(args, request)


def _predict(args: argparse.Namespace, request: PredictionRequest) -> int:
    fit = arguments.fit_model(args)
    program = fit.program
    if args.query is None:
        missing = select_default_queries(program, fit.rows, request.target)
        bound = Bound(missing if len(missing) else fit.rows, ())
    else:
        bound = bind_queries(program, args.query, data=fit.rows, target=request.target)
    if args.query is None and (not len(fit.rows) or request.allows_leave_one_out(program)):
        prediction = fit.predict()
    else:
        table = request.read_source(program, args.query or args.data, bound.rows.origin)
        prediction = request.bind_columns(table, bound.rows).predict(fit, bound.rows, bound.notices)
    output.write(prediction.table(args.quantiles), args)
    output.draw(prediction, args, fit)

    found = prediction.diagnostics
    _report_rows(program, [fit.rows], len(bound.rows), args.query, request)
    report.report_engine([found], fit.options)
    _report_meaning(fit.program, request)
    print_message(*prediction.notices, kind="note")
    print_message(*fit.conflicts, kind="warning")
    failures = [] if found.reliable else [report.describe_failure(found, prediction.queries)]
    return report.report_reliability([found], failures, fit.options)


def _predict_groups(args: argparse.Namespace, request: PredictionRequest) -> int:
    fit = fit_groups(args)
    prediction = fit.predict_request(args.query, request, args.quantiles)
    if prediction.groups or not prediction.errors:
        output.write(prediction.table(), args)

    def label_message(label: str, message: object) -> str:
        return f"{args.by} {quote(label)}: {message}"

    groups, diagnostics = prediction.groups.items(), list(prediction.diagnostics.values())
    print_message(f"Fitted {format_count(len(groups), 'group')} of `{args.by}`, each as a data set of its own.")
    _report_rows(fit.program, [*fit.rows.values()], sum(group.query_count for _, group in groups), args.query, request)
    report.report_engine(diagnostics, fit.options)
    _report_meaning(fit.program, request)
    print_message(*prediction.notices, kind="note")
    print_message(
        *truncate_messages(label_message(label, text) for label, group in groups for text in group.notices), kind="note"
    )
    print_message(
        *truncate_messages(label_message(label, text) for label, group in groups for text in group.conflicts),
        kind="warning",
    )
    failures = [
        label_message(label, report.describe_failure(group.diagnostics, group.queries))
        for label, group in groups
        if not group.diagnostics.reliable
    ]
    return report_errors(args.by, prediction.errors, report.report_reliability(diagnostics, failures, fit.options))


def _report_rows(
    program: Program, data_sets: list[Rows], query_count: int, query_file: str | None, request: PredictionRequest
) -> None:
    """Accounts for every row of the data."""
    target = request.target if request.target in program.drawn_inputs else program.target_name
    observed = f"Observed: {format_count(sum(int((~np.isnan(rows.target)).sum()) for rows in data_sets), 'row')}."
    blanks = [rows.take(np.isnan(rows.target)) for rows in data_sets]
    partial_count = sum(int(find_informative_rows(program, rows).sum()) for rows in blanks)
    unused_count = sum(map(len, blanks)) - partial_count
    if query_file:
        queries = f"{format_count(query_count, 'row')} of {query_file}"
        queries += ", which continue the series" * program.is_series
        role = report.describe_unused_role(program)
        queries += f". {role}: {report.describe_empty_rows(program.target_name, unused_count)}" * bool(unused_count)
    elif request.target not in (None, program.target_name) and query_count == sum(map(len, data_sets)):
        queries = "every row, with none left out"
    elif any(len(select_default_queries(program, rows, target)) for rows in data_sets):
        queries = report.describe_empty_rows(target, query_count)
    elif request.allows_leave_one_out(program) and program.is_series:
        queries = "every row"  # a note says how
    elif request.allows_leave_one_out(program):
        queries = "every row, left out in turn and predicted from the others"
    else:
        queries = "every row, with none left out"
    print_message(f"{observed} Queries: {queries}.")
    report.report_missing_values(program, data_sets)


def _report_meaning(program: Program, request: PredictionRequest) -> None:
    name = request.target or program.target_name
    if request.aggregate:
        kind = "weighted sum" if request.row_weights else "sum"
        terms = f"the expected value of `{name}`" if request.expected else f"`{name}`"
        print_message(f"The results are for the {kind} of {terms} over the queries.")
    elif request.expected:
        print_message(f"The results are for the expected value of `{name}`, without the noise of a new observation.")
    elif name != program.target_name:
        print_message(f"The results are for `{name}`.")
    elif name not in program.labels:
        print_message(f"The sd and the quantiles are for a new observation of `{name}`, not for its expected value.")
