"""Finds the columns that a program's names bind to."""

import difflib
import itertools
import re
import unicodedata
from collections.abc import Collection, Iterable

from ppl_pfn.data.cells import Table, describe_undecodable_byte
from ppl_pfn.errors import DataError
from ppl_pfn.utils.wording import format_list, quote

_PUNCTUATION = re.compile(r"[\s_.\-\[\],\ufeff\u200b]+|^'(?=[-+=@])")
_INDEX = re.compile(r"_?([0-9]{1,9}(?:_[0-9]{1,9})*)")
_BRACKETS = re.compile(r"\[[0-9]+\]$")


def fold(name: str) -> str:
    """A name without what differs between tools: `Sepal.Length`, `sepal length` and `sepal_length` are one."""
    return _PUNCTUATION.sub("_", unicodedata.normalize("NFKC", name).casefold()).strip("_") or name.strip()


def count_named(header: Iterable[str], variables: Collection[str]) -> int:
    """How many of the variables have a column in `header`, or an item's column."""
    columns = [fold(cell) for cell in header]
    return sum(any(_parse_item_index(column, stem) is not None for column in columns) for stem in map(fold, variables))


def _parse_item_index(column: str, stem: str) -> tuple[int, ...] | None:
    """The index that follows `stem` in a folded name: () for `x`, (1,) for `x_1`, None for another name."""
    if column == stem:
        return ()
    match = _INDEX.fullmatch(column, len(stem)) if column.startswith(stem) else None
    return tuple(map(int, match[1].split("_"))) if match else None


class Header:
    """A table's names, as seen by a program with the given variables."""

    def __init__(self, table: Table, variables: Collection[str]) -> None:
        self._table = table
        self._variables = variables
        self._folded = [fold(name) for name in table.names]

    def has_column(self, variable: str) -> bool:
        """Whether the variable has a column, or an item's column."""
        return bool(self._find_candidates(variable))

    def find_columns(self, variable: str, shape: tuple[int, ...] = ()) -> list[int]:
        """The variable's columns, in the order of its flattened items."""
        found = self._find_candidates(variable)
        if not shape or (shape == (1,) and () in found):
            if () not in found:
                raise self._make_missing_error(variable, f"there is no column {quote(variable)}")
            return [self._select_column(variable, found[()])]
        from_0, from_1 = (list(itertools.product(*(range(base, base + size) for size in shape))) for base in (0, 1))
        complete = [items for items in (from_0, from_1) if all(item in found for item in items)]
        if len(complete) == 1:
            return [self._select_column(variable, found[item]) for item in complete[0]]

        def format_item(item: tuple[int, ...]) -> str:
            return quote(variable + "_".join(map(str, item)))

        declared = f"`{variable}{list(shape)}`"
        spans = " or ".join(f"{format_item(items[0])} to {format_item(items[-1])}" for items in (from_0, from_1))
        if complete:
            raise DataError(
                f"{self._table.origin}: {declared} could be the columns {spans}. "
                "Remove or rename the extra column, or change the size in the program."
            )
        absent = min(([item for item in items if item not in found] for items in (from_0, from_1)), key=len)
        raise self._make_missing_error(
            None, f"{declared} needs the columns {spans}, and {format_item(absent[0])} is missing"
        )

    def _find_candidates(self, variable: str) -> dict[tuple[int, ...], list[int]]:
        stem = fold(variable)
        # A variable that has a column of its exact name claims no other.
        others = {fold(other) for other in self._variables if other not in self._table.names} - {stem}
        found: dict[tuple[int, ...], list[int]] = {}
        for column_index, (name, folded) in enumerate(zip(self._table.names, self._folded, strict=True)):
            variable_name = name if name in self._variables else _BRACKETS.sub("", name)
            taken = variable_name != variable if variable_name in self._variables else folded in others
            if not taken and (index := _parse_item_index(folded, stem)) is not None:
                found.setdefault(index, []).append(column_index)
        return found

    def _select_column(self, variable: str, indices: list[int]) -> int:
        """The program's exact spelling takes precedence over looser matches."""
        names = self._table.names
        best = (
            [column_index for column_index in indices if names[column_index] == variable]
            or [column_index for column_index in indices if names[column_index].startswith(variable)]
            or indices
        )
        if len(best) > 1:
            columns = " and ".join(f"{column_index + 1} ({quote(names[column_index])})" for column_index in best[:2])
            raise DataError(f"{self._table.origin}: columns {columns} both match `{variable}`. Rename or remove one.")
        return best[0]

    def _make_missing_error(self, variable: str | None, problem: str) -> DataError:
        names = [name for name in self._table.names if name]
        message = f"{self._table.origin}: {problem}."
        if names and all(re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?", name) for name in names):
            return DataError(f"{message} The first row holds numbers: add a header that names the columns.")
        for name in names:
            if encoding_problem := describe_undecodable_byte(name):
                return DataError(f"{message} In the header, {encoding_problem}")
        if variable is not None:
            unused = {fold(name): name for name in names if name not in self._variables}
            stem = fold(variable)
            close = [name for name in unused if name.startswith(f"{stem}_")] or difflib.get_close_matches(stem, unused)
            if close:
                message += f" Did you mean {quote(unused[close[0]])}?"
        return DataError(f"{message} The columns are {format_list(names, 20)}." if names else message)
