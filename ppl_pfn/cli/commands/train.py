"""`ppl-pfn train`"""

import argparse
import math
from pathlib import Path

from ppl_pfn.cli.console import SUCCESS, print_message
from ppl_pfn.cli.paths import InputPath
from ppl_pfn.inference.options import verify_count
from ppl_pfn.utils.extras import needs_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, help="for the checkpoint and weights.safetensors; a run resumes there")
    parser.add_argument("--config", default="shipped", help="a TOML file, or one of shipped (default), smoke and gpu")
    parser.add_argument("--seed", type=int, default=0, help="of the programs and of the network (default: 0)")
    parser.add_argument("--minutes", type=float, default=math.inf, help="stop at a checkpoint after this long")
    parser.add_argument("--weights", type=InputPath, metavar="FILE", help="start from these, not from random ones")
    parser.add_argument("--workers", type=int, help="processes that simulate (default: all cores but one)")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="simulate on this Dask cluster")


def run(args: argparse.Namespace) -> int:
    verify_count("the seed", args.seed, minimum=0)
    with needs_extra("train", "training"):
        from ppl_pfn.training.run import read_config, run_training
    config = read_config(args.config)
    weights = run_training(config, args.seed, args.directory, args.minutes, args.workers, args.scheduler, args.weights)
    print_message(
        f"The weights are in {weights}." if weights else "The time is up. Run the same command again to go on."
    )
    return SUCCESS
