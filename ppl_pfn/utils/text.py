"""Reads the files that users name."""

import re
from os import PathLike
from pathlib import Path

import webencodings

from ppl_pfn.errors import DataError, LimitError, PplPfnError

MAX_FILE_BYTES = 256 * 2**20
UNDECODABLE_BYTE = re.compile("[\udc80-\udcff]")


def read_bytes(path: str | PathLike[str], error: type[PplPfnError] = DataError) -> bytes:
    try:
        size = Path(path).stat().st_size  # 0 for a pipe
        verify_file_size(size, str(path))
        with Path(path).open("rb") as file:
            content = file.read(size or MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as cause:
        raise error(f"{path}: cannot read the file: {getattr(cause, 'strerror', None) or cause}.") from None
    verify_file_size(len(content), str(path))
    return content


def verify_file_size(byte_count: int, origin: str) -> None:
    if byte_count > MAX_FILE_BYTES:
        raise LimitError(f"{origin}: the file is over the limit of {MAX_FILE_BYTES / 2**20:g} MiB.")


def decode_text(content: bytes, origin: str, encoding: str = "utf-8", error: type[PplPfnError] = DataError) -> str:
    """Return text with plain newlines. A byte-order mark overrides `encoding`.

    An invalid byte matches `UNDECODABLE_BYTE` in the result, so that the caller refuses it only where it is read.
    """
    try:
        text, _ = webencodings.decode(content, encoding, errors="surrogateescape")
    except (LookupError, UnicodeError) as cause:
        raise error(f"{origin}: cannot decode the file: {cause}.") from None
    if "\0" in text:
        raise error(f"{origin}: the file is not plain text, or its encoding is unusual. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: str | PathLike[str], error: type[PplPfnError] = DataError) -> str:
    """Read a program or a configuration file. Only its `#` comments may contain invalid bytes."""
    text = decode_text(read_bytes(path, error), str(path), error=error)
    if match := re.search(f"^[^#\n]*{UNDECODABLE_BYTE.pattern}", text, re.MULTILINE):
        line_number = text.count("\n", 0, match.end()) + 1
        raise error(f"{path}, line {line_number}: the text is not valid UTF-8. Save the file as UTF-8.")
    return UNDECODABLE_BYTE.sub("\ufffd", text)
