"""Named columns of cells, before a program assigns them a type."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ppl_pfn.data.source import DataFile
from ppl_pfn.errors import DataError, LimitError
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.utils.text import UNDECODABLE_BYTE
from ppl_pfn.utils.wording import format_count, format_list, quote

MAX_ROWS = 2_000_000
BLOCK_CELLS = 2**19  # a text file with more is packed compactly, block by block


@dataclass(frozen=True, eq=False)
class Table:
    names: tuple[str, ...]
    # The column at an index, (row,): a numeric array, or strings as objects. Unused columns are never converted.
    get_column: Callable[[int], Array]
    row_numbers: Array  # as `Rows.numbers`
    origin: str
    unit: str = "row"
    notices: tuple[str, ...] = ()
    grid: Array | None = None  # (row, column) strings of a text file or a sheet; None if the columns are typed
    separator: str | None = None  # of a text file
    file: DataFile | None = None
    frame_kind: str | None = None  # as in Rows

    def __len__(self) -> int:
        return len(self.row_numbers)

    def take(self, selection: Array) -> Table:
        row_numbers = self.row_numbers[selection]
        if self.grid is None:
            return replace(self, get_column=lambda index: self.get_column(index)[selection], row_numbers=row_numbers)
        grid = self.grid[selection]
        return replace(self, get_column=partial(get_grid_column, grid), row_numbers=row_numbers, grid=grid)

    def describe_column(self, column_index: int) -> str:
        return f"{self.origin}, column {quote(self.names[column_index])}"

    def make_error(self, row: int, column_index: int, problem: str) -> DataError:
        """If the cell has an undecodable byte or a formula, the error names that cause in place of `problem`."""
        if self.grid is not None:
            cell = self.grid[row, column_index]
            if is_formula(cell):
                problem = f"the formula {quote(cell)} has no stored value. Recalculate and save it in a spreadsheet."
            problem = describe_undecodable_byte(cell) or problem
        location = f"{self.origin}, {self.unit} {self.row_numbers[row]}, column {self.names[column_index]!r}"
        return DataError(f"{location}: {problem}")


@dataclass(frozen=True, eq=False)
class ParsedColumn:
    """Invalid cells are recorded and not raised, so that each fails only its own group."""

    values: Array  # (row,) float64; NaN where a cell is missing or invalid
    is_invalid: Array | None = None  # (row,); None if every cell is valid
    describe_problem: Callable[[str], str] = str  # of an invalid cell
    notices: tuple[str, ...] = ()
    error: DataError | None = None  # an ambiguity that invalidates the whole column
    is_percentage: bool = False


class UncachedFormula(str):
    """The text of a workbook's formula whose result is not stored in the file."""

    __slots__ = ()


def pack_cells(cells: list[str], width: int, is_compact: bool) -> Array:
    """(row, column). A compact cell takes 16 bytes in place of about 70, but cannot hold an undecodable byte."""
    if is_compact:
        with contextlib.suppress(UnicodeEncodeError):
            return np.array(cells, dtype=np.dtypes.StringDType()).reshape(-1, width)
    return np.fromiter(cells, dtype=object, count=len(cells)).reshape(-1, width)


def get_grid_column(grid: Array, index: int) -> Array:
    return grid[:, index].astype(object, copy=False)


def is_formula(cell: str) -> bool:
    return isinstance(cell, UncachedFormula)


def describe_undecodable_byte(text: str) -> str | None:
    if not (match := UNDECODABLE_BYTE.search(text)):
        return None
    return (
        f"the byte 0x{ord(match[0]) - 0xDC00:X} in {quote(UNDECODABLE_BYTE.sub('?', text))} is not valid in the file's "
        "encoding, which is UTF-8 by default. Retype the cell or, if the whole file has another encoding, name it, as "
        "in --encoding windows-1252 (--query-encoding for a query file; in Python, DataFile(path, encoding=...))."
    )


def describe_rows(kind: str, unit: str, row_numbers: list[int]) -> str:
    units = unit if len(row_numbers) == 1 else f"{unit}s"
    return f"{format_count(len(row_numbers), kind)} ({units} {format_list(row_numbers)})"


def verify_row_count(count: int, origin: str) -> None:
    if count > MAX_ROWS:
        raise LimitError(f"{origin}: {count:,} rows are over the limit of {MAX_ROWS:,}.")
