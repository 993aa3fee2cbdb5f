"""`--by`, for the commands that fit each group of a column as a data set of its own."""

import argparse
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from ppl_pfn.cli import arguments
from ppl_pfn.cli.actions import StoreOnce
from ppl_pfn.cli.console import FAILURE, print_message
from ppl_pfn.errors import OptionError, PplPfnError
from ppl_pfn.utils.deadline import TIMEOUT_REASON
from ppl_pfn.utils.wording import format_count, format_list, quote

if TYPE_CHECKING:
    from ppl_pfn import GroupedFit

MAX_GROUP_NOTICES = 10


def add_group_options(parser: argparse.ArgumentParser) -> None:
    section = parser.add_argument_group("many data sets")
    section.add_argument(
        "--by", action=StoreOnce, metavar="COLUMN", help="fit each group of this column as a data set of its own"
    )
    backend = section.add_mutually_exclusive_group()
    backend.add_argument("--workers", type=int, metavar="N", help="processes (default: all cores, if the work is long)")
    backend.add_argument("--scheduler", metavar="ADDRESS", help="fit the groups on this Dask cluster")


def verify_group_options(args: argparse.Namespace) -> None:
    if args.by is None and (args.workers is not None or args.scheduler is not None):
        raise OptionError("--workers and --scheduler share out the groups of --by, so they need --by COLUMN.")
    if args.by is not None and args.plot:
        raise OptionError("--plot draws one data set, so it cannot go with --by.")


def fit_groups(args: argparse.Namespace) -> GroupedFit:
    model = arguments.load_model(args.model, args.constants)
    options = arguments.fit_options(args)
    return model.fit_by(args.data, args.by, **options, workers=args.workers, scheduler=args.scheduler)


def truncate_messages(messages: Iterable[str]) -> list[str]:
    listed = list(messages)
    excess_count = len(listed) - MAX_GROUP_NOTICES
    return listed[:MAX_GROUP_NOTICES] + [f"and {excess_count:,} more like these."] * (excess_count > 0)


def report_errors(column: str, errors: Mapping[str, PplPfnError], exit_code: int) -> int:
    """Returns `exit_code`, unless a group has failed."""
    if not errors:
        return exit_code
    timed_out = [label for label, error in errors.items() if str(error).startswith(TIMEOUT_REASON)]
    messages = [
        f"{column} {quote(label)}: {error}"
        for label, error in errors.items()
        if not str(error).startswith(TIMEOUT_REASON)
    ]
    messages += [f"{TIMEOUT_REASON} before the `{column}` {format_list(timed_out)} could be fitted."] * bool(timed_out)
    print_message(*messages, kind="error")
    print_message(f"No results for {format_count(len(errors), 'group')}.")
    return FAILURE
