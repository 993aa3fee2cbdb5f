"""Reads a sheet of a workbook, through the `files` extra."""

import importlib
import io
import itertools
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from ppl_pfn.data.cells import Table, verify_row_count
from ppl_pfn.data.frames import format_cell
from ppl_pfn.data.layout import HEADER_SEARCH_ROWS, Record, build_table, guess_header
from ppl_pfn.data.xlsx import ARCHIVE_ERRORS, SheetInspection, inspect_sheet
from ppl_pfn.errors import DataError
from ppl_pfn.utils.extras import needs_extra
from ppl_pfn.utils.wording import format_list, quote


def read_workbook(
    content: bytes, origin: str, expected: Collection[str], sheet_name: str | None, keeps_empty_lines: bool
) -> Table:
    """Read `sheet_name`, or else the first of the visible sheets that have the most expected names."""
    with needs_extra("files", f"{origin}: reading a spreadsheet"):
        calamine = importlib.import_module("python_calamine")
    best = None
    try:
        workbook = calamine.load_workbook(io.BytesIO(content))
        visible_names = [
            sheet.name
            for sheet in workbook.sheets_metadata
            if sheet.visible == calamine.SheetVisibleEnum.Visible and sheet.typ == calamine.SheetTypeEnum.WorkSheet
        ]
        for name in visible_names if sheet_name is None else [_find_sheet(workbook.sheet_names, sheet_name, origin)]:
            inspection = inspect_sheet(content, name, origin)
            source = calamine.load_workbook(io.BytesIO(inspection.compacted)) if inspection.compacted else workbook
            sheet = source.get_sheet_by_name(name, load_merged_cells=False)
            if not sheet.height:
                continue
            guess = guess_header(itertools.islice(_iterate_records(sheet, inspection), HEADER_SEARCH_ROWS), expected)
            if best is None or guess.match_count > best[0].match_count:
                best = guess, sheet, inspection
            if guess.match_count == len(expected):
                break
    except (calamine.CalamineError, *ARCHIVE_ERRORS) as cause:
        raise DataError(f"{origin}: cannot read the file as a spreadsheet: {cause}") from None

    hidden_names = [name for name in workbook.sheet_names if name not in visible_names and sheet_name is None]
    if best is None or not best[0].width or (hidden_names and not best[0].match_count):
        problem = f"found no header that names the columns {format_list(sorted(expected))}"
        hint = f" To read a hidden sheet ({format_list(hidden_names)}), give --sheet." if hidden_names else ""
        raise DataError(f"{origin}: {problem} in the first {HEADER_SEARCH_ROWS} rows of a sheet.{hint}")
    guess, sheet, inspection = best
    verify_row_count(sheet.height - 1, origin)
    records = _iterate_records(sheet, inspection)
    *preamble, (_, header) = itertools.islice(records, guess.record_index + 1)
    table = build_table(preamble, header, records, expected, origin=origin, keeps_empty_lines=keeps_empty_lines)
    if sheet_name is not None or len(workbook.sheet_names) == 1:
        return table
    notice = f"{origin}: read the sheet {quote(sheet.name)}, of {len(workbook.sheet_names)}."
    return replace(table, notices=(notice, *table.notices))


def _find_sheet(names: list[str], requested: str, origin: str) -> str:
    """Sheet names are case-insensitive, as in a spreadsheet."""
    for name in names:
        if name.casefold() == str(requested).casefold():
            return name
    raise DataError(f"{origin}: there is no sheet {requested!r}. The sheets are {format_list(names, 20)}.")


def _iterate_records(sheet: Any, inspection: SheetInspection) -> Iterator[Record]:
    """Yield every row from the first, with its cells from column A to the last column in use."""
    width = max(sheet.end[1] + 1, inspection.formula_width)
    rows: Iterator[list[Any]] = itertools.chain(
        sheet.iter_rows(), [[]] * (max(inspection.formulas, default=0) - sheet.end[0])
    )
    for index, row in enumerate(rows):
        # A whole number must have no decimal mark, since the column's text cells may have commas.
        cells = [cell if isinstance(cell, str) else format_cell(cell).removesuffix(".0") for cell in row]
        if len(cells) < width:  # calamine omits the leading empty columns
            cells = ([""] * (sheet.end[1] + 1 - len(cells)) + cells + [""] * width)[:width]
        for column_index, formula in inspection.formulas.get(index, {}).items():
            cells[column_index] = formula
        yield inspection.row_numbers.get(index, index + 1), cells if any(cells) else []
