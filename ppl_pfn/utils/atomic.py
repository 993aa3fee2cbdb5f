"""Writes a file whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import BinaryIO

from ppl_pfn.errors import PplPfnError

MAX_SYMLINK_COUNT = 40
_DESCRIPTOR_DIRECTORIES = ("/dev/fd", "/proc/self/fd", "/proc/thread-self/fd")


@contextmanager
def open_atomically(path: str | PathLike[str]) -> Iterator[BinaryIO]:
    """Yields a file that replaces `path` once the block has ended without an error."""
    try:
        if (descriptor := _find_descriptor(Path(path))) is not None:
            with os.fdopen(descriptor, "wb", closefd=False) as file:
                yield file
            return
        if Path(path).exists() and not Path(path).is_file():  # a device or a pipe must stay what it is
            with Path(path).open("wb") as file:
                yield file
            return
        target = Path(path).resolve()
        partial = target.with_name(f".{os.urandom(8).hex()}.partial")
        try:
            with partial.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, partial)
                yield file
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as cause:
        raise PplPfnError(f"{path}: cannot write the file: {cause.strerror or cause}.") from None


def _find_descriptor(path: Path) -> int | None:
    """The open file descriptor that `path` names, as /dev/stdout does. Reopening it would discard its append mode."""
    directories = {Path(name).resolve() for name in _DESCRIPTOR_DIRECTORIES}
    for _ in range(MAX_SYMLINK_COUNT):
        if path.name.isdecimal() and path.parent.resolve() in directories:
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def write_atomically(path: str | PathLike[str], content: bytes) -> None:
    with open_atomically(path) as file:
        file.write(content)
