"""Columns of a source that the program need not read: the weights and the groups of an aggregate."""

import numpy as np

from ppl_pfn.data.cells import Table
from ppl_pfn.data.decimal_marks import NumberReader
from ppl_pfn.data.labels import read_labels
from ppl_pfn.data.names import Header
from ppl_pfn.data.rows import Notation, Rows
from ppl_pfn.numerics.arrays import Array


def read_number_column(table: Table, name: str, rows: Rows) -> Array:
    """(row,), for `rows`, which were bound from `table`. No cell may be missing."""
    table, index = _select_rows(table, rows), Header(table, [name]).find_columns(name)[0]
    reader = NumberReader(table, [index], lambda: rows.notation or Notation(), is_query=True)
    column = reader.read_column(table, index, False)
    if column.error:
        raise column.error
    if (is_missing := np.isnan(column.values)).any():
        row = int(is_missing.argmax())
        is_invalid = column.is_invalid is not None and column.is_invalid[row]
        problem = column.describe_problem(str(table.get_column(index)[row])) if is_invalid else "the value is missing."
        raise table.make_error(row, index, problem)
    return column.values


def read_label_column(table: Table, name: str, rows: Rows) -> Array:
    """(row,), as `read_number_column`."""
    return read_labels(_select_rows(table, rows), Header(table, [name]).find_columns(name)[0])


def _select_rows(table: Table, rows: Rows) -> Table:
    order = np.argsort(table.row_numbers)
    return table.take(order[np.searchsorted(table.row_numbers, rows.numbers, sorter=order)])
