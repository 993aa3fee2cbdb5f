"""Any source of data to a Table."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path

from ppl_pfn.data.cells import Table
from ppl_pfn.data.delimited import read_delimited
from ppl_pfn.data.frames import read_columns, read_frame
from ppl_pfn.data.source import FEATHER_SUFFIXES, PARQUET_SUFFIXES, STANDARD_INPUT, WORKBOOK_SUFFIXES, DataFile
from ppl_pfn.errors import OptionError
from ppl_pfn.utils.text import decode_text


def read_table(
    source: object, expected: Collection[str] = (), *, origin: str = "data", keeps_empty_lines: bool = False
) -> Table:
    """Read a path, a DataFile, a data frame, a dict of columns, or None for no rows. A Table is returned as it is.

    The `expected` names determine a file's separator, header and sheet. `origin` is what messages call a source that
    has no path. With `keeps_empty_lines`, an empty line inside a file of one column is a row with an empty cell.
    """
    if isinstance(source, Table):
        return source
    if source is None or isinstance(source, Mapping):
        return read_columns(source or {}, origin)
    if not isinstance(source, str | PathLike):
        return read_frame(source, origin)
    file = source if isinstance(source, DataFile) else DataFile(source)
    return replace(_read_file(file, expected, keeps_empty_lines), file=file)


def _read_file(file: DataFile, expected: Collection[str], keeps_empty_lines: bool) -> Table:
    origin = str(file)
    if file.path != STANDARD_INPUT and Path(file).is_dir():
        from ppl_pfn.data.arrow import read_parquet_directory

        return read_parquet_directory(Path(file), origin)
    content, suffix = file.read_content()
    if suffix in WORKBOOK_SUFFIXES:
        from ppl_pfn.data.workbook import read_workbook

        return read_workbook(content, origin, expected, file.sheet, keeps_empty_lines)
    if file.sheet is not None:
        raise OptionError(f"{origin} is not a workbook, so it has no sheet {file.sheet!r}.")
    if suffix in (*PARQUET_SUFFIXES, *FEATHER_SUFFIXES):
        from ppl_pfn.data.arrow import read_feather, read_parquet

        return (read_parquet if suffix in PARQUET_SUFFIXES else read_feather)(content, origin)
    text = decode_text(content, origin, file.encoding)
    del content
    return read_delimited(text, origin, expected, keeps_empty_lines)
