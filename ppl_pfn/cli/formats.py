"""A ResultTable as the bytes of each format."""

import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from ppl_pfn.errors import LimitError
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.results import ResultTable, get_row_blocks
from ppl_pfn.utils.printable import make_printable

MAX_SHEET_ROWS, MAX_SHEET_COLUMNS = 2**20 - 1, 2**14

FORMATS = ("table", "csv", "tsv", "json", "parquet", "xlsx")
BINARY_WRITERS = {"parquet": "pyarrow.parquet", "xlsx": "xlsxwriter"}  # the module that each needs

_FORMULA_OR_COMMENT = re.compile(r"(?![-+]\d+(\.\d+)?\Z)\s*[-+=@]|# ")  # a signed number is harmless
_NOT_FINITE_JSON = {"nan": "null", "inf": '"Infinity"', "-inf": '"-Infinity"'}


def encode_blocks(table: ResultTable, format_name: str, encoding: str = "utf-8") -> Iterator[bytes]:
    """Text comes in blocks of rows, since all its cells at once would take many times the table's memory."""
    match format_name:
        case "parquet":
            return iter([_encode_parquet(table)])
        case "xlsx":
            return iter([_encode_workbook(table)])
        case "json":
            texts = _encode_json(table)
        case "csv" | "tsv":
            texts = _encode_delimited(table, "," if format_name == "csv" else "\t")
        case _:
            texts = (f"{text}\n" for text in table.iterate_text_blocks())
    return (text.encode(encoding, "backslashreplace") for text in texts)


def _encode_delimited(table: ResultTable, separator: str) -> Iterator[str]:
    header = list(map(_escape_text, table.columns))
    labels = (_find_labels(values) for values in table.columns.values() if values.dtype.kind not in "iuf")
    texts = set(header).union(*(map(_escape_text, column_labels) for column_labels in labels))
    # A spreadsheet may split on a separator other than the file's, and start a formula after it.
    has_other_separator = any(other in text for other in ",;".replace(separator, "") for text in texts)
    for rows in itertools.chain([[header]], _iterate_rows(table, _escape_text)):
        buffer = io.StringIO()
        writer = csv.writer(
            buffer,
            delimiter=separator,
            lineterminator="\n",
            quoting=csv.QUOTE_STRINGS if has_other_separator else csv.QUOTE_MINIMAL,
        )
        writer.writerows(rows)
        yield buffer.getvalue()


def _find_labels(values: Array) -> set[object]:
    return set().union(*(values[block].tolist() for block in get_row_blocks(len(values))))


def _escape_text(value: object) -> str:
    """`normalize_label` removes the apostrophe, so that the label reads back as itself."""
    text = make_printable(str(value))
    return f"'{text}" if _FORMULA_OR_COMMENT.match(text) else text


def _encode_json(table: ResultTable) -> Iterator[str]:
    """One object a row. JSON has no number for an undefined or infinite value."""
    record = "{" + ", ".join(json.dumps(name).replace("%", "%%") + ": %s" for name in table.columns) + "}"
    for index, rows in enumerate(_iterate_rows(table, json.dumps)):
        records = (record % tuple([_NOT_FINITE_JSON.get(cell, cell) for cell in map(str, row)]) for row in rows)
        yield (",\n" if index else "[\n") + ",\n".join(records)
    yield "\n]\n"


def _iterate_rows(table: ResultTable, format_text: Callable[[object], str]) -> Iterator[Iterable[Sequence[object]]]:
    """Blocks of rows. A cell is a Python number, an integer if its whole column is, or the result of `format_text`."""
    columns = [(values, _is_whole(values)) for values in table.columns.values()]
    for block in get_row_blocks(len(table)):
        parts = (values[block].astype(np.int64) if is_whole else values[block] for values, is_whole in columns)
        yield zip(*(_convert_cells(values, format_text) for values in parts), strict=True)


def _is_whole(values: Array) -> bool:
    return bool(values.dtype.kind == "f" and (np.abs(values) < 1e15).all() and (values == values.round()).all())


def _convert_cells(values: Array, format_text: Callable[[object], str]) -> list[float] | list[str]:
    cells = values.tolist()
    if values.dtype.kind in "iuf":
        return cells
    texts = {cell: format_text(cell) for cell in set(cells)}
    return [texts[cell] for cell in cells]


def _encode_parquet(table: ResultTable) -> bytes:
    import pyarrow.parquet

    content = io.BytesIO()
    pyarrow.parquet.write_table(table.to_frame("pyarrow"), content)
    return content.getvalue()


def _encode_workbook(table: ResultTable) -> bytes:
    import xlsxwriter

    if len(table) > MAX_SHEET_ROWS or len(table.columns) > MAX_SHEET_COLUMNS:
        raise LimitError(
            f"{len(table):,} rows of {len(table.columns):,} columns are over a sheet's limit of "
            f"{MAX_SHEET_ROWS:,} by {MAX_SHEET_COLUMNS:,}. Write CSV or Parquet."
        )
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as workbook:
        sheet = workbook.add_worksheet()
        for column, (name, values) in enumerate(table.columns.items()):
            for row, cell in enumerate([name, *values.tolist()]):
                if isinstance(cell, int | float) and np.isfinite(cell):
                    sheet.write(row, column, cell)
                else:  # `write` would make a formula or a link of some text
                    sheet.write_string(row, column, str(cell))
    return content.getvalue()
