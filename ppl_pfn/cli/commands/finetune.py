"""`ppl-pfn finetune`"""

import argparse

from ppl_pfn.cli import arguments
from ppl_pfn.cli.console import SUCCESS, print_message
from ppl_pfn.cli.paths import InputPath, OutputPath
from ppl_pfn.data.binding import bind_queries
from ppl_pfn.utils.atomic import write_atomically
from ppl_pfn.utils.extras import needs_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    parser.add_argument("data", type=InputPath, nargs="?", help="rows whose inputs the simulated data sets borrow")
    parser.add_argument("-o", "--output", type=OutputPath, metavar="FILE", required=True, help="for the new weights")
    parser.add_argument("--minutes", type=float, default=5.0, help="about how long to take (default: 5)")
    parser.add_argument("--weights", type=InputPath, metavar="FILE", help="start from these, not the shipped ones")
    parser.add_argument("--workers", type=int, help="processes that simulate (default: all cores but one)")
    arguments.add_seed(parser)


def run(args: argparse.Namespace) -> int:
    model, saved_rows = arguments.load_model_and_rows(args)
    program = model.program
    like = bind_queries(program, args.data).rows if args.data else saved_rows and saved_rows.without_target()
    with needs_extra("train", "fine-tuning"):
        from ppl_pfn.training.finetune import finetune
    tuned = finetune(program, like, minutes=args.minutes, seed=args.seed, weights=args.weights, workers=args.workers)
    write_atomically(args.output, tuned.weights)
    print_message(
        f"Trained on {tuned.task_count:,} simulated tasks. On other data sets, the mean KL divergence at effort 0 "
        f"went from {tuned.kl_before:.4f} to {tuned.kl_after:.4f} nats. Pass --weights {args.output} to use it."
    )
    return SUCCESS
