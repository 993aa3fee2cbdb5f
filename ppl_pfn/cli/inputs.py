"""The options for reading files of data and queries."""

import argparse

from ppl_pfn.data.source import DATE_ORDERS, DECIMAL_MARKS, STANDARD_INPUT, DataFile
from ppl_pfn.errors import OptionError


def add_read_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading files")
    group.add_argument("--sheet", metavar="NAME", help="of the data (default: the first visible one with the columns)")
    group.add_argument("--encoding", metavar="NAME", help="of the data, such as windows-1252 (default: utf-8)")
    group.add_argument("--decimal", choices=DECIMAL_MARKS, metavar="MARK", help=". or , (default: as the cells show)")
    group.add_argument("--date-order", choices=DATE_ORDERS, help="of a date like 01/02/2024 (default: as others show)")
    group.add_argument("--keep-totals", action="store_true", help="read rows that look like totals as data")


def add_query_read_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--query-sheet", metavar="NAME", help="as --sheet, for --query")
    parser.add_argument("--query-encoding", metavar="NAME", help="as --encoding, for --query")


def attach_read_options(args: argparse.Namespace) -> None:
    """Replace the paths `args.data` and `args.query` by DataFiles that carry the options."""
    query_path = getattr(args, "query", None)
    if args.data == query_path == STANDARD_INPUT:
        raise OptionError("the data and --query cannot both be standard input.")
    if args.data is None and (args.sheet or args.encoding):
        raise OptionError(
            "--sheet and --encoding are for the data. For --query, give --query-sheet or --query-encoding."
        )
    shared = {"decimal": args.decimal, "date_order": args.date_order, "keep_totals": args.keep_totals}
    query = None
    if query_path is not None:
        query = args.query = DataFile(
            query_path, sheet=args.query_sheet, encoding=args.query_encoding or "utf-8", **shared
        )
    if args.data is not None:
        args.data = DataFile(args.data, sheet=args.sheet, encoding=args.encoding or "utf-8", query_file=query, **shared)
