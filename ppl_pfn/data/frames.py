"""Reads data frames and dicts of columns."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl_pfn.data.cells import Table, verify_row_count
from ppl_pfn.errors import DataError
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.utils.wording import format_count, quote


def read_columns(source: Mapping[Any, Any], origin: str) -> Table:
    """A (row, *shape) array becomes one column for each item."""
    names: list[str] = []
    columns: list[Array] = []
    for key, values in source.items():
        array = _convert_to_array(values)
        if array.ndim == 0:
            raise DataError(f"{origin}: column {quote(str(key))} must be a list or an array, with one value a row.")
        if columns and len(array) != len(columns[0]):
            raise DataError(
                f"{origin}: column {quote(str(key))} has {format_count(len(array), 'row')}, "
                f"but column {quote(names[0])} has {len(columns[0]):,}."
            )
        verify_row_count(len(array), origin)
        items = list(np.ndindex(array.shape[1:]))
        names += [f"{key}{list(item)}" if len(items) > 1 else str(key) for item in items]
        columns += [array[:, *item] for item in items]
    get_column = functools.cache(lambda index: _convert_column(columns[index]))
    return Table(tuple(names), get_column, np.arange(len(columns[0]) if columns else 0), origin)


def read_frame(source: Any, origin: str) -> Table:
    import narwhals.stable.v2 as nw

    # Narwhals refuses duplicate column names, which are harmless unless the program reads them.
    names = None
    if nw.dependencies.is_pandas_dataframe(source):
        names = list(source.columns)
        source = source.set_axis(list(map(str, range(len(names)))), axis="columns")
    elif nw.dependencies.is_pyarrow_table(source):
        names = source.column_names
        source = source.rename_columns(list(map(str, range(len(names)))))
    frame = nw.from_native(source, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        raise DataError(f"{origin}: expected a path, a data frame or a dict of columns, not {type(source).__name__}.")
    verify_row_count(len(frame), origin)
    keys = frame.columns

    @functools.cache
    def get_column(index: int) -> Array:
        column = frame.get_column(keys[index])
        if column.dtype.is_float() or (column.dtype.is_integer() and not column.null_count()):
            return _convert_column(column.to_numpy())
        return _format_cells(column.to_list())

    frame_kind = frame.implementation.value
    return Table(tuple(map(str, names or keys)), get_column, np.arange(len(frame)), origin, frame_kind=frame_kind)


def format_cell(value: object) -> str:
    """Return a value as a file would hold it. Every library's missing value is an empty cell."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bytes):  # in hexadecimal unless it is text, so that distinct values stay distinct
        text = value.decode(errors="surrogateescape")
        return text if text.isprintable() else f"0x{value.hex()}"
    text = str(value)
    return "" if text in ("None", "nan", "NaN", "<NA>", "NaT") else text


def _convert_to_array(values: Any) -> Array:
    if isinstance(values, np.ndarray) and type(values) is not np.ndarray:
        values = values.tolist()  # a masked value becomes None
    if isinstance(values, list | tuple) and values and isinstance(values[0], str | bytes):
        return np.fromiter(values, dtype=object)  # a string array would pad every row to the longest
    try:
        array = np.asarray(values)
    except ValueError:  # rows of unequal lengths: each is reported as a cell that is not a number
        return np.fromiter(values, dtype=object)
    # NumPy would turn a NaN among strings into the text "nan".
    return np.asarray(values, dtype=object) if array.dtype.kind == "U" else array


def _convert_column(column: Array) -> Array:
    return column if column.dtype.kind in "iuf" else _format_cells(column)


def _format_cells(values: Any) -> Array:
    return np.array([format_cell(value) for value in values], dtype=object)
