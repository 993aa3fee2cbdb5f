import re
import tracemalloc
import zipfile
from contextlib import contextmanager

import pytest
import xlsxwriter

from ppl_pfn.data.binding import bind_data
from ppl_pfn.data.source import DataFile
from ppl_pfn.errors import DataError, LimitError

ROWS = [["x", "y"], [1, 20], [4, 35], [2, 21]]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.xlsx"


@contextmanager
def write_sheet(path, first_row=0, first_column=0):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate(ROWS):
            sheet.write_row(first_row + index, first_column, row)
        yield sheet


def remove_stored_values(path):
    """Leave the formulas as openpyxl writes them."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, re.sub(rb'(?<=</f>)<v>0</v>| fullCalcOnLoad="1"', b"", content))


def test_a_hidden_sheet_is_read_only_by_name(line, path):
    with xlsxwriter.Workbook(path) as workbook:
        for name, target in {"Old": 1, "Current": 2, "Next": 3}.items():
            sheet = workbook.add_worksheet(name)
            sheet.write_row(0, 0, ["x", "y"])
            sheet.write_row(1, 0, [0, target])
        workbook.get_worksheet_by_name("Current").activate()
        workbook.get_worksheet_by_name("Old").hide()
    targets = [bind_data(line, DataFile(path, sheet=name)).rows.target[0] for name in (None, "Old", "next")]
    assert targets == [2, 1, 3]
    with pytest.raises(DataError, match=r"no sheet 'New'\. The sheets are 'Old', 'Current', 'Next'"):
        bind_data(line, DataFile(path, sheet="New"))


@pytest.mark.parametrize("has_placeholder", [True, False])
@pytest.mark.parametrize("offset", [0, 2])
def test_a_formula_with_no_stored_value(line, path, has_placeholder, offset):
    def write_last_row(*cells):
        with write_sheet(path, offset, offset) as sheet:
            sheet.write_row(4 + offset, offset, cells)
        if not has_placeholder:
            remove_stored_values(path)

    write_last_row(3, "=A5*10")
    with pytest.raises(DataError, match=rf"row {5 + offset}, column 'y': the formula '=A5\*10' has no stored value"):
        bind_data(line, path)
    write_last_row(3, 30, "=A5*10")
    assert bind_data(line, path).rows.target.tolist() == [20, 35, 21, 30]
    write_last_row(*(f"=SUM({column}2:{column}4)" for column in "ABCD"[offset : offset + 2]))
    assert bind_data(line, path).rows.target.tolist() == [20, 35, 21]


def test_stored_results_of_formulas_are_read(line, path):
    with write_sheet(path) as sheet:
        sheet.write_formula(4, 0, "=A2-1", None, 0)
        sheet.write_formula(4, 1, "=B2+1", None, 21)
    rows = bind_data(line, path).rows
    assert (rows.inputs["x"][-1], rows.target[-1]) == (0, 21)


@pytest.mark.parametrize("cell", ["XFD1048576", "ZZ50000", "A1048576", "XFD2"])
def test_a_far_cell_costs_no_memory(line, path, cell):
    with write_sheet(path, first_row=2) as sheet:
        sheet.write(cell, "checked in May")
    tracemalloc.start()
    rows = bind_data(line, path).rows
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (rows.target.tolist(), rows.numbers.tolist()) == ([20, 35, 21], [4, 5, 6])
    assert peak < 20e6


def test_a_far_row_of_data_keeps_its_number(line, path):
    with write_sheet(path) as sheet:
        sheet.write_row(900_000, 0, [3, 30])
    assert bind_data(line, path).rows.numbers.tolist() == [2, 3, 4, 900_001]


def test_a_sparse_sheet_is_refused_quickly(line, path):
    with write_sheet(path) as sheet:
        for index in range(5, 4000):
            sheet.write(index, index, 1)
    with pytest.raises(LimitError, match="empty cells"):
        bind_data(line, path)
