"""Determines a source's decimal mark, which only cells such as `1,234` and `1.234` need, and reads its numbers."""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl_pfn.data.cells import ParsedColumn, Table
from ppl_pfn.data.delimited import SINGLE_COLUMN
from ppl_pfn.data.numbers import (
    OTHER_MARK,
    PREFIX_PATTERN,
    SUFFIX_PATTERN,
    build_digits_pattern,
    normalize_typography,
    parse_numbers,
    reject_infinite,
)
from ppl_pfn.data.rows import Notation
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.utils.wording import quote

# These search cells that are joined by newlines. They are compiled on first use, which a clean file never reaches.
_AMBIGUOUS_CELL = rf"(?m)^{PREFIX_PATTERN}[1-9]\d{{0,2}}([.,])\d{{3}}{SUFFIX_PATTERN}$"
_SMALL_INTEGER = rf"(?m)^{PREFIX_PATTERN}\d{{1,3}}{SUFFIX_PATTERN}$"


class Decision(NamedTuple):
    mark: str | None  # None if the column is ambiguous
    ambiguous_cell: re.Match[str] | None = None  # the first, if the column itself does not prove `mark`
    is_assumed: bool = False


class NumberReader:
    """Reads the numeric columns of a whole source, so that all its groups get the same decimal mark."""

    def __init__(
        self, table: Table, column_indices: Sequence[int], get_peer: Callable[[], Notation], *, is_query: bool
    ) -> None:
        """`get_peer` returns the data's notation for a query, and the query's for the data."""
        self._table, self._column_indices, self._get_peer = table, column_indices, get_peer
        self._is_query = is_query
        self._option = table.file.decimal if table.file else None
        self._texts: dict[int, str] = {}
        self._proofs: dict[int, str | None] = {}
        self._assumed_marks: dict[int, str | None] = {}

    def read_column(self, table: Table, column_index: int, is_binary: bool = False) -> ParsedColumn:
        """`table` is the reader's own, or a subset of its rows. The other rows remain evidence for the mark."""
        cells = table.get_column(column_index)
        if cells.dtype != object:
            return reject_infinite(cells.astype(np.float64))
        text = self._get_text(column_index) if table is self._table else _join_cells(cells)
        mark, match, is_assumed = self._decide_mark(column_index, text)
        self._assumed_marks[column_index] = mark if is_assumed else None
        if match is None:
            column = parse_numbers(cells, text, mark or ".", is_binary)
            # Searching a comma-separated file for 1.234.567 only after a failure keeps clean files fast.
            has_grouping_points = column.is_invalid is not None and re.search(r"\.\d{3}\.\d{3}", text)
            if (
                has_grouping_points
                and table.separator == ","
                and not self._option
                and self._find_proof(column_index) == ","
            ):
                return parse_numbers(cells, text, ",", is_binary)
            return column
        cell, symbol = match[0].strip(), match[1]
        column = parse_numbers(cells, text, mark or OTHER_MARK[symbol], is_binary)
        row = next(row for row, other in enumerate(cells) if match[0] in normalize_typography(other))
        if mark is None:
            problem = (
                f"{quote(cell)} is ambiguous: it could be {cell.replace(',', '.')} or {cell.replace(symbol, '')}. Name "
                "the decimal mark with --decimal (in Python, DataFile(path, decimal=...)), or remove the thousands "
                "separators and use decimal points."
            )
            return replace(column, error=table.make_error(row, column_index, problem))
        if (symbol, mark) == (".", ".") and not (is_assumed and table.separator == ";"):
            return column
        notice = f"{table.describe_column(column_index)}: read {quote(cell)} as {column.values[row]:g}."
        return replace(column, notices=(notice,))

    def get_notation(self) -> Notation:
        """Return what the source shows of its decimal mark. Stored numbers, as in a workbook, show nothing."""
        separator = self._table.separator
        if self._option or separator is None:
            return Notation(separator, self._option)
        if separator == "," and not self._has_commas:
            has_points = any("." in self._get_text(index) for index in self._column_indices)
            return Notation(separator, "." if has_points else None)
        assumed_marks = set(filter(None, self._assumed_marks.values()))
        marks = assumed_marks or self._find_source_marks()
        return Notation(separator, min(marks) if len(marks) == 1 else None, bool(assumed_marks))

    def _decide_mark(self, column_index: int, text: str) -> Decision:
        """Apply the rules of docs/data.md in order."""
        separator = self._table.separator
        if "," not in text and "." not in text:
            return Decision(".")
        if separator is None and ("," not in text or _has_ambiguous_point(text)):
            return Decision(".")  # 1.234 may be a stored number among cells of text, and must not become 1234
        if self._option:
            return Decision(self._option)
        if separator == "," and "," not in text:
            return self._decide_in_comma_file(text)
        if separator == "," and _has_ambiguous_point(text) and not re.search(r"\.\d{3}[.,]\d", text):
            return Decision(".")
        if mark := self._find_proof(column_index):
            return Decision(mark)
        if not (match := re.search(_AMBIGUOUS_CELL, text)):
            return Decision(".")
        if marks := self._find_source_marks():
            return Decision(marks.pop() if len(marks) == 1 else None, match)

        symbol, peer = match[1], self._get_peer()
        if peer.decimal_mark:
            contradicts_separator = (separator, symbol, peer.decimal_mark) == (";", ",", ".") and peer.separator != ";"
            return Decision(None if contradicts_separator else peer.decimal_mark, match)
        if separator == SINGLE_COLUMN and peer.separator in (",", ";"):
            is_unresolved = (peer.separator, symbol) == (";", ".")
            return Decision(None if is_unresolved else _assume_mark(peer.separator, match, text), match, True)
        return Decision(_assume_mark(separator, match, text), match, True)

    def _decide_in_comma_file(self, text: str) -> Decision:
        """A point is the decimal mark, unless all the other evidence is for a comma."""
        if not self._has_commas and not (self._is_query and self._get_peer().decimal_mark == ","):
            return Decision(".")
        marks = self._find_marks(self._column_indices) or {"." if self._has_commas else ","}
        if marks == {","} and (match := re.search(_AMBIGUOUS_CELL, text)):
            return Decision("," if re.search(r"\.\d{3}\.", text) else None, match)
        return Decision(".")

    @functools.cached_property
    def _has_commas(self) -> bool:
        return any("," in self._get_text(index) for index in self._column_indices)

    def _find_source_marks(self) -> set[str]:
        """The columns that the program reads take precedence over the others, which may hold codes such as 1.2."""
        other_indices = range(len(self._table.names)) if self._table.grid is not None else ()
        return self._find_marks(self._column_indices) or self._find_marks(other_indices)

    def _find_marks(self, column_indices: Iterable[int]) -> set[str]:
        return {mark for index in column_indices if (mark := self._find_proof(index))}

    def _find_proof(self, column_index: int) -> str | None:
        """Return the mark of the column's first cell that is a number under one mark only."""
        if column_index not in self._proofs:
            text, proofs = self._get_text(column_index), []
            for mark, other in OTHER_MARK.items():
                may_prove = mark in text or (other in text and re.search(rf"[{other}]\d{{3}}[{other}]", text))
                if may_prove and (match := _compile_proof(mark).search(text)):
                    proofs.append((match.start(), mark))
            self._proofs[column_index] = min(proofs)[1] if proofs else None
        return self._proofs[column_index]

    def _get_text(self, column_index: int) -> str:
        if column_index not in self._texts:
            cells = self._table.get_column(column_index)
            self._texts[column_index] = _join_cells(cells) if cells.dtype == object else ""
        return self._texts[column_index]


def _assume_mark(separator: str | None, match: re.Match[str], text: str) -> str | None:
    """Return the mark that the separator or a currency implies, where no cell proves one."""
    symbol = match[1]
    # No format with decimals writes both 870 and 1,100: it would pad the first or trim the second.
    looks_grouped = re.search(r"(?m)^[^\d\n.,]*\d{3}[^\d\n.,]*$", text) and re.search(r"[.,]\d\d0", text)
    if symbol == ",":
        has_point_currency = re.match(r"[-+( ]*[$£¥₹]", match[0])
        return "," if separator == ";" else "." if separator == "," or has_point_currency or looks_grouped else None
    is_amount = re.search(r"[^-+(). %\d]", match[0])  # which seldom has three decimals
    return None if is_amount or looks_grouped or (separator == ";" and re.search(_SMALL_INTEGER, text)) else "."


def _has_ambiguous_point(text: str) -> bool:
    return "." in text and any(match[1] == "." for match in re.finditer(_AMBIGUOUS_CELL, text))


@functools.cache
def _compile_proof(mark: str) -> re.Pattern[str]:
    pattern, other = (f"{build_digits_pattern(symbol)}{SUFFIX_PATTERN}$" for symbol in (mark, OTHER_MARK[mark]))
    return re.compile(rf"^{PREFIX_PATTERN}(?=[^\n.,]*[.,]\d)(?!{other}){pattern}", re.MULTILINE)


def _join_cells(cells: Array) -> str:
    return normalize_typography("\n".join(cells.tolist()))
