"""`ppl-pfn simulate`"""

import argparse

from ppl_pfn.analysis.latents import prior
from ppl_pfn.analysis.simulation import DEFAULT_ROWS, simulate
from ppl_pfn.cli import arguments, output, report
from ppl_pfn.errors import OptionError

PLOTTED_SETS = 100  # one data set would say little about a prior


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    arguments.add_data(parser)
    arguments.add_query(parser, "the inputs to simulate at (default: those of the data)")
    parser.add_argument("--count", type=int, metavar="N", help=f"data sets (default: 1, or {PLOTTED_SETS} in a plot)")
    parser.add_argument("--rows", type=int, metavar="N", help=f"if no file gives inputs (default: {DEFAULT_ROWS})")
    parser.add_argument("--priors", action="store_true", help="show the interval that each latent's prior implies")
    arguments.add_outputs(parser)
    arguments.add_plot_axes(parser, grouped=False)
    arguments.add_seed(parser)


def run(args: argparse.Namespace) -> int:
    output.verify(args)
    model, saved_rows = arguments.load_model_and_rows(args)
    if args.priors:
        if args.count is not None or args.rows is not None:
            raise OptionError("--priors shows the latents and no data sets, so it cannot go with --count or --rows.")
        latents = prior(model, seed=args.seed)
        output.write(latents.table(), args)
        output.draw(latents, args)
        return report.report_analysis(latents)
    shown = 1 if args.count is None else args.count
    count = PLOTTED_SETS if args.plot and args.count is None else shown
    simulations = simulate(model, args.query or args.data or saved_rows, count=count, rows=args.rows, seed=args.seed)
    output.write(simulations.table(shown), args)
    output.draw(simulations, args)
    return report.report_analysis(simulations)
