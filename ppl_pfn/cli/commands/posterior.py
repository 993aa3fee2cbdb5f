"""`ppl-pfn posterior`"""

import argparse

import numpy as np

from ppl_pfn.analysis.grouped_latents import posterior_by
from ppl_pfn.analysis.latents import posterior
from ppl_pfn.cli import arguments, groups, output, report
from ppl_pfn.cli.console import print_message
from ppl_pfn.errors import OptionError
from ppl_pfn.utils.wording import format_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    arguments.add_data(parser, required=True)
    arguments.add_quantiles(parser)
    parser.add_argument("--draws", type=int, metavar="N", help="write this many draws, in place of their summary")
    arguments.add_query(parser, "rows to give a GP at, and whose new levels to add")
    arguments.add_outputs(parser)
    arguments.add_fitting(parser)
    groups.add_group_options(parser)


def run(args: argparse.Namespace) -> int:
    output.verify(args)
    groups.verify_group_options(args)
    if args.by is not None:
        return _run_groups(args)
    fit = arguments.fit_model(args)
    latents = posterior(fit, args.query, draws=args.draws)
    output.write(latents.table(args.quantiles) if args.draws is None else latents.draws_table(), args)
    output.draw(latents, args)
    report.report_rows(fit)
    source = "NUTS" if args.engine == "nuts" else "the samplers, with no network"
    print_message(
        f"{len(latents.draws):,} draws from {source}. The smallest ESS is {latents.ess.min(initial=np.inf):,.0f}."
    )
    return report.report_analysis(latents, fit)


def _run_groups(args: argparse.Namespace) -> int:
    if args.query is not None:
        raise OptionError("with --by, the latents are given at each group's own rows, so it cannot go with --query.")
    fits = groups.fit_groups(args)
    latents = posterior_by(fits, quantiles=args.quantiles, draws=args.draws)
    if latents.tables:
        output.write(latents.table(), args)
    print_message(f"Fitted {format_count(len(latents.tables), 'group')} of `{args.by}`, each as a data set of its own.")
    print_message(*groups.truncate_messages(latents.notices), kind="note")
    print_message(*groups.truncate_messages(latents.conflicts), kind="warning")
    exit_code = report.report_reliability([], [f"{cause}." for cause in latents.causes], fits.options)
    return groups.report_errors(args.by, latents.errors, exit_code)
