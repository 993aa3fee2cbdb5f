"""Argument types for files. Before a command runs, its outputs are checked against its inputs."""

import argparse
import os
from pathlib import Path

from ppl_pfn.errors import OptionError


class InputPath(str):
    """A file that a command reads."""


class OutputPath(str):
    """A file that a command writes."""


def verify_paths(args: argparse.Namespace) -> None:
    values = [item for value in vars(args).values() for item in (value if isinstance(value, list) else [value])]
    others: list[str] = [value for value in values if isinstance(value, InputPath)]
    if "" in others:
        raise OptionError("the name of a file to read is empty.")
    for output in (value for value in values if isinstance(value, OutputPath)):
        path = Path(output)
        if path.is_dir() or output.endswith(("/", os.sep)):
            raise OptionError(f"cannot write '{output}': it is a folder. Name a file.")
        if not path.parent.is_dir():
            raise OptionError(f"cannot write {output}: there is no folder {path.parent}.")
        for other in others:
            if _is_same_file(path, Path(other)):
                role = "an input" if isinstance(other, InputPath) else "another output"
                raise OptionError(f"will not write over {other}, which is {role}. Name another file.")
        others.append(output)


def _is_same_file(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.is_file() and first.samefile(second)
    return os.path.realpath(first) == os.path.realpath(second)
