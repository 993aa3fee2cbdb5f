"""A saved fit on the command line, in place of a program and its data."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

import ppl_pfn
from ppl_pfn.errors import OptionError

if TYPE_CHECKING:
    from ppl_pfn import Fit

FIT_SUFFIX = ".fit"


def is_saved_fit(path: str) -> bool:
    """By the suffix, or by the start of a safetensors header, whose length has zero bytes that no text has."""
    if path.lower().endswith(FIT_SUFFIX):
        return True
    try:
        if not Path(path).is_file():  # reading a pipe would consume the program
            return False
        with Path(path).open("rb") as file:
            return file.read(10)[4:] == b'\0\0\0\0{"'
    except OSError, ValueError:
        return False


def resolve_positionals(args: argparse.Namespace) -> None:
    """Sets `args.data` where several programs precede it, and requires data for programs only."""
    paths = args.model if isinstance(args.model, list) else [args.model]
    if isinstance(args.model, list) and args.data is None and len(paths) > 1 and not is_saved_fit(paths[-1]):
        args.data = paths.pop()
    if not all(map(is_saved_fit, paths)):
        if args.data is None and getattr(args, "needs_data", False):
            raise OptionError("name a file of data after the program, or give a saved fit in place of both.")
    elif args.data is not None:
        raise OptionError(f"{paths[0]} is a saved fit, which holds its data. For new rows, give --query {args.data}.")
    elif args.constants or getattr(args, "by", None) is not None:
        option = "--set" if args.constants else "--by"
        raise OptionError(f"{paths[0]} is a saved fit, so {option} cannot change it. Give the program and the data.")


def open_saved_fit(path: str, args: argparse.Namespace) -> Fit:
    """Refuses an option on the command line that differs from the fit's."""
    fit = ppl_pfn.load_fit(path, timeout=getattr(args, "timeout", None))
    for name in getattr(args, "explicit_options", ()):
        if (stored := getattr(fit.options, name)) != getattr(args, name):
            fitted = f"without --{name}" if stored is None else f"with --{name} {stored}"
            raise OptionError(f"{path} was fitted {fitted}. To change that, give the program and the data.")
    return fit
