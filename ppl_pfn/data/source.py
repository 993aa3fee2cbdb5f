"""A file of data with the options for reading it, and its decompressed content."""

import importlib
import io
import os
import sys
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from pathlib import Path, PurePath

from ppl_pfn.errors import DataError, OptionError
from ppl_pfn.utils.text import MAX_FILE_BYTES, read_bytes, verify_file_size
from ppl_pfn.utils.wording import format_list

STANDARD_INPUT = "-"
DECIMAL_MARKS = (".", ",")
DATE_ORDERS = ("dmy", "mdy", "ymd")

TEXT_SUFFIXES = (".csv", ".tsv")
PARQUET_SUFFIXES = (".parquet", ".pq")
FEATHER_SUFFIXES = (".feather", ".arrow", ".ipc")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
DATA_SUFFIXES = (*TEXT_SUFFIXES, *PARQUET_SUFFIXES, *FEATHER_SUFFIXES, *WORKBOOK_SUFFIXES)
COMPRESSION_MODULES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "compression.zstd", ".zip": "zipfile"}


@dataclass(frozen=True)
class DataFile:
    """A path with options for reading it. It is accepted wherever the path of data or queries is."""

    path: str | os.PathLike[str]
    _: KW_ONLY
    sheet: str | None = None
    encoding: str = "utf-8"
    decimal: str | None = None
    date_order: str | None = None
    keep_totals: bool = False
    # Read only if this file's own cells do not determine its decimal mark or its date order.
    query_file: DataFile | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for name, choices in ("decimal", DECIMAL_MARKS), ("date_order", DATE_ORDERS):
            if (value := getattr(self, name)) not in (None, *choices):
                raise OptionError(f"`{name}` must be one of {format_list(choices)}, not {value!r}.")

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __str__(self) -> str:
        return "standard input" if self.path == STANDARD_INPUT else os.fspath(self.path)

    def read_content(self) -> tuple[bytes, str]:
        """Return the decompressed bytes, and the lower-case suffix that gives their format."""
        path = Path(self.path)
        content = read_bytes(self.path) if self.path != STANDARD_INPUT and path.is_file() else self._stream_content
        suffix = path.suffix.lower()
        if suffix not in COMPRESSION_MODULES:
            return content, suffix
        content, name = _decompress(content, path, str(self))
        verify_file_size(len(content), f"{self}, decompressed")
        return content, PurePath(name).suffix.lower()

    @cached_property
    def _stream_content(self) -> bytes:
        """Cached, because a pipe can be read only once and `compare` binds its data to each program."""
        if self.path != STANDARD_INPUT:
            return read_bytes(self.path)
        content = sys.stdin.buffer.read(MAX_FILE_BYTES + 1) if sys.stdin else b""
        verify_file_size(len(content), str(self))
        return content


def _decompress(content: bytes, path: Path, origin: str) -> tuple[bytes, str]:
    """Return at most `MAX_FILE_BYTES + 1` bytes of the file inside, and its name."""
    suffix = path.suffix.lower()
    try:
        module = importlib.import_module(COMPRESSION_MODULES[suffix])
        if suffix == ".zip":
            archive = module.ZipFile(io.BytesIO(content))
            name = _select_archive_member(archive.namelist(), origin)
            stream = archive.open(name)
        else:
            name, stream = path.stem, module.open(io.BytesIO(content))
        with stream:
            return stream.read(MAX_FILE_BYTES + 1), name
    except DataError, MemoryError:
        raise
    except Exception as cause:  # the modules' errors have no common base class
        raise DataError(f"{origin}: cannot decompress the file: {cause}.") from None


def _select_archive_member(names: list[str], origin: str) -> str:
    files = [name for name in names if not name.endswith("/") and not PurePath(name).name.startswith(".")]
    candidates = [name for name in files if name.lower().endswith(DATA_SUFFIXES)] or files
    if len(candidates) != 1:
        found = format_list(candidates) or "none"
        raise DataError(f"{origin}: the archive must hold one file of data, but it has {found}. Extract the file.")
    return candidates[0]
