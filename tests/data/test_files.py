import gzip
import importlib
import io
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from ppl_pfn.data import cells
from ppl_pfn.data.binding import bind_data, bind_queries
from ppl_pfn.data.source import COMPRESSION_MODULES, DataFile
from ppl_pfn.errors import DataError, LimitError, MissingExtraError, ProgramError
from ppl_pfn.utils.text import MAX_FILE_BYTES, read_text

CLEAN = "town,x,y\nZürich,1.5,1200\nSão Paulo,-0.25,\nOslo,3,7.125\n"
SAVED_OTHERWISE = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "quoted decimal commas": 'town,x,y\nZürich,"1,5",1200\nSão Paulo,"-0,25",\nOslo,3,"7,125"\n',
    "thousands": CLEAN.replace("1200", '"1,200.0"'),
    "spaced thousands": CLEAN.replace("1200", "1\u202f200"),
    "typeset minus": CLEAN.replace("-", "\u2212"),
    "spaces": CLEAN.replace(",", " , "),
    "letter case": CLEAN.replace("town,x,y", "Town,X,Y"),
    "empty rows": "\n" + CLEAN.replace("\nOslo", "\n\n,,\n  \nOslo") + "\n",
    "title": "Survey of x, by town\n\n" + CLEAN,
    "padded title": "Survey,,\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "comments": "# made by a script\n" + CLEAN + "# the end\n",
    "totals": CLEAN + "Total,4.25,1207.125\n",
    "totals and means": CLEAN + "Total,4.25,1207.125\nAverage,1.42,603.56\nMax,3,1200\n",
    "commented rows": CLEAN.replace("Oslo", "# Bern,9,9\n#Oslo,4,5\nOslo"),
    "comment that names the columns": "# columns: town, x, y\n" + CLEAN,
    "commented header": "# a script wrote this\n# " + CLEAN,
    "units": CLEAN.replace("y\n", "y\n,kg,m/s2\n", 1),
    "bracketed units": CLEAN.replace("y\n", "y\n[name],[kg],(%)\n", 1),
    "footnote": CLEAN + "Source: national office\n",
    "padded footnotes": CLEAN + ',,\n"Source: office, 2024",,\nFigures for May are provisional,,\n',
    "full-width footnote": CLEAN + "Source: Smith, Jones, 2024\n",
    "footnote after a total": CLEAN + "Total,4.25,1207.125\n\nQuelle: Amt\n",
    "currency": 'town,x,y\nZürich,$1.50,"$1,200"\nSão Paulo,($0.25),\nOslo,$3,$7.125\n',
    "trailing separators": CLEAN.replace("\n", ",\n").replace("y,\n", "y\n"),
    "write.csv": '"","town","x","y"\n"1","Zürich",1.5,1200\n"2","São Paulo",-0.25,NA\n"3","Oslo",3,7.125\n',
    "write.table": '"town" "x" "y"\n"1" "Zürich" 1.5 1200\n"2" "São Paulo" -0.25 NA\n"3" "Oslo" 3 7.125\n',
    "other columns": 'y,note,x,note,town\n1200,"a,\nb",1.5,?,Zürich\n#N/A,,-0.25,inf,São Paulo\n7.125,,3,,Oslo\n',
}


def assert_clean(rows):
    assert rows.inputs["town"].tolist() == ["Zürich", "São Paulo", "Oslo"]
    assert rows.inputs["x"].tolist() == [1.5, -0.25, 3.0]
    np.testing.assert_array_equal(rows.target, [1200, np.nan, 7.125])


@pytest.mark.parametrize("kind", SAVED_OTHERWISE)
def test_a_file_saved_otherwise_gives_the_same_rows(towns, write, kind):
    assert_clean(bind_data(towns, write(SAVED_OTHERWISE[kind])).rows)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_unicode_needs_no_option(towns, write, encoding):
    assert_clean(bind_data(towns, write(CLEAN, encoding)).rows)


@pytest.mark.parametrize(("encoding", "label"), [("cp1252", "Ærø €"), ("windows-1250", "Łódź"), ("shift_jis", "東京")])
def test_a_legacy_encoding_is_named_and_never_guessed(towns, write, encoding, label):
    name = write(f"town,x,y\nOslo,1,2\n{label},3,4\n", encoding)
    assert bind_data(towns, DataFile(name, encoding=encoding)).rows.inputs["town"].tolist() == ["Oslo", label]
    with pytest.raises(DataError, match=r"line 3, column 'town': the byte 0x.. in .* --encoding"):
        bind_data(towns, name)


def test_an_invalid_byte_affects_only_its_own_cell(towns, write):
    path = Path(write(""))
    path.write_bytes("town,x,y,note\nMalmö,1,2,\n".encode() + b"Malm\xc3\xb6,3,4,caf\xe9\n")
    assert bind_data(towns, path).rows.inputs["town"].tolist() == ["Malmö", "Malmö"]
    path.write_bytes("town,x,y\nMalmö,1,2\n".encode() + b"Malm\xf6,3,4\n")
    with pytest.raises(DataError, match="line 3, column 'town': the byte 0xF6"):
        bind_data(towns, path)


def test_a_program_may_have_invalid_bytes_in_comments_only(write):
    assert read_text(write("a = 1  # µg\n", "cp1252")) == "a = 1  # \ufffdg\n"
    with pytest.raises(ProgramError, match="line 2: the text is not valid UTF-8"):
        read_text(write('# a\ng == "Malmö"\n', "cp1252"), ProgramError)


def test_skipped_rows_are_counted_and_lines_keep_their_numbers(line, write):
    bound = bind_data(line, Path(write("Survey\nx,y\n1,2\n\n,\nx,y\n3,4\n")))
    assert bound.rows.numbers.tolist() == [3, 7]
    assert bound.rows.locate(1) == "data.csv, line 7"
    assert bound.notices == (
        "data.csv: skipped 1 title row (line 1).",
        "data.csv: skipped 2 empty rows (lines 4, 5).",
        "data.csv: skipped 1 repeated header (line 6).",
    )


def test_a_final_average_is_skipped_unless_it_may_be_a_level(line, towns, write):
    name = write("town,x,y\nPoor,1,2\nGood,3,4\nAverage,2,3\n")
    bound = bind_data(line, name)
    assert (bound.rows.target.tolist(), bound.notices) == ([2, 4], ("data.csv: skipped 1 summary row (line 4).",))
    assert bind_data(towns, name).rows.target.tolist() == [2, 4, 3]


@pytest.mark.parametrize("spelling", ["", '""', " ", "NA", "n/a", "NaN", "NULL", "None", "#N/A", "<NA>", ".", "-"])
def test_missing_targets(line, no_inputs, write, spelling):
    for program, text in (line, f"x,y\n1,2\n1,{spelling}\n1,3\n"), (no_inputs, f"y\n2\n{spelling}\n3\n"):
        np.testing.assert_array_equal(bind_data(program, write(text)).rows.target, [2, np.nan, 3])


def test_empty_lines_of_one_column(line, no_inputs, write):
    bound = bind_data(no_inputs, write('y\n1\n\n""\n\n'))
    np.testing.assert_array_equal(bound.rows.target, [1, np.nan, np.nan])
    assert bound.notices == (
        "data.csv: read 1 empty row (line 3) as having no target.",
        "data.csv: skipped 1 final empty row (line 5). Write NA to ask for a prediction.",
    )
    assert bind_queries(line, write("x\n1\n\n2\n")).rows.inputs["x"].tolist() == [1, 2]


def test_one_column_with_decimal_commas(no_inputs, write):
    assert bind_data(no_inputs, write("y\n1,5\n2,125\n")).rows.target.tolist() == [1.5, 2.125]


@pytest.mark.parametrize(
    ("text", "target", "reading"),
    [
        ('x,y\n0.5,"1,234"\n', 1234, "read '1,234' as 1234."),
        ("x;y\n1;1,234\n", 1.234, "read '1,234' as 1.234."),
        ("x;y\n1;1.234\n", 1.234, "read '1.234' as 1.234."),
        ("x;y\n0,5;1.234\n", 1234, "read '1.234' as 1234."),
    ],
)
def test_the_rest_of_the_file_settles_a_doubtful_number(line, write, text, target, reading):
    bound = bind_data(line, write(text))
    assert bound.rows.target.tolist() == [target]
    assert bound.notices == (f"data.csv, column 'y': {reading}",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "data.csv: the file is empty"),
        (",\n,\n", "data.csv: found no header"),
        ("1,2\n3,4\n", "The first row holds numbers"),
        ("x,y\n1,\0\n", "not plain text"),
        ("x\ty\n1\t1,234\n", "line 2, column 'y': '1,234' is ambiguous: it could be 1.234 or 1234"),
        ("x;y\n1;987\n2;1.234\n", "line 3, column 'y': '1.234' is ambiguous"),
        ("x\ty\n1\t870\n2\t1.100\n", "line 3, column 'y': '1.100' is ambiguous"),
        ("x;y\n1;1,5\n2;2.5\n", "line 3, column 'y': '2.5' does not fit the rest of the column"),
        ("x,y,x\n1,2,3\n", "columns 1 ('x') and 3 ('x') both match `x`"),
        ("x,y\n1,2\n1,2,5\n", "line 3: '1,2,5' has 3 cells, but the header has 2"),
        ("x,y\n1,2,5\n2,3,5\n", "line 2: '1,2,5' has 3 cells"),
        ("x,y\n1,2\n3\n", "line 3: '3' has 1 cell, but the header has 2"),
        ('x,y,note\n1,2,"a\n3,4,b\n', 'line 2: a quote (") is never closed'),
        ('x,y,note\n1,2,"a\n3,4,"b\n', 'line 2: a quote (") is never closed'),
        ("x,y\n1,2\n3,high\n", "line 3, column 'y': 'high' is not a number"),
        ("x,y\n1,2.5\n3,no\n", "line 3, column 'y': 'no' is not a number"),
        ("x,y\n1,12 kg\n", "line 2, column 'y': '12 kg' is not a plain number"),
        ("x,y\n2024_01,2\n", "line 2, column 'x': '2024_01' is not a plain number"),
        ("x,y\n1,2\n-inf,3\n", "line 3, column 'x': '-inf' is not a finite number"),
        ("x,y\n1,1e999\n", "line 2, column 'y': '1e999' is not a finite number"),
        ("x,y\n1,2\nNA,3\n", "line 3, column 'x': the value is missing"),
        ("x,y\n1,\x1b[31m\n", r"'\x1b[31m' is not"),
    ],
)
def test_refusals(line, write, text, message):
    with pytest.raises(DataError) as raised:
        bind_data(line, write(text))
    assert message in str(raised.value)


def test_a_file_that_cannot_be_read(line, tmp_path):
    with pytest.raises(DataError, match=r"absent\.csv: cannot read the file: No such file"):
        bind_data(line, tmp_path / "absent.csv")
    with pytest.raises(ProgramError, match="cannot read the file"):
        read_text(tmp_path, ProgramError)


def test_limits(line, write):
    with Path(write("")).open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(LimitError, match="limit of 256 MiB"):
        bind_data(line, "data.csv")
    too_many = cells.MAX_ROWS + 1000
    for source in write("x,y\n" + "1,2\n" * too_many), {"x": np.broadcast_to(1.0, too_many)}:
        with pytest.raises(LimitError, match="2,001,000 rows are over the limit of 2,000,000"):
            bind_data(line, source)


def test_parquet(towns, tmp_path):
    import polars

    polars.read_csv(CLEAN.encode()).write_parquet(tmp_path / "data.parquet")
    assert_clean(bind_data(towns, tmp_path / "data.parquet").rows)


def write_ods(path, sheets):
    """The least that makes a workbook, so that the tests need no library that writes one."""

    def cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    def sheet(name, rows):
        body = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
        return f'<table:table table:name="{name}">{body}</table:table>'

    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        content = "".join(sheet(name, rows) for name, rows in sheets.items())
        archive.writestr("content.xml", f"<office:document-content>{content}</office:document-content>")


def test_a_workbook_is_read_from_the_sheet_with_the_columns(towns, write):
    rows = [["Survey"], ["town", "x", "y"], ["Zürich", 1.5, 1200], ["São Paulo", -0.25], ["Oslo", "3", 7.125]]
    write_ods("data.ods", {"Notes": [["About the survey"]], "Results": rows})
    bound = bind_data(towns, "data.ods")
    assert_clean(bound.rows)
    assert bound.rows.locate(0) == "data.ods, row 3"
    assert bound.notices == ("data.ods: read the sheet 'Results', of 2.", "data.ods: skipped 1 title row (row 1).")


@pytest.mark.parametrize(("name", "module"), [("data.xlsx", "python_calamine"), ("data.parquet", "pyarrow")])
def test_a_damaged_file_and_a_missing_extra(line, write, monkeypatch, name, module):
    with pytest.raises(DataError, match=f"{name}: cannot read the file as"):
        bind_data(line, write("x,y\n1,2\n", name=name))
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtraError, match=r'pip install "\.\[files\]"'):
        bind_data(line, name)


def test_reading_text_imports_no_frame_library(write):
    script = (
        f"import sys; from ppl_pfn.data import binding; from ppl_pfn.data.table import read_table;"
        f" read_table({write(CLEAN)!r});"
        "assert not {'pandas', 'polars', 'pyarrow', 'narwhals', 'python_calamine', 'dateutil'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("options", [{"header": "x,y", "delimiter": ","}, {"header": "x y"}, {"header": "run 4\nx,y"}])
def test_the_commented_header_of_numpy(line, no_inputs, write, options):
    np.savetxt(write(""), [[1, 2.5], [4, 9], [2, 1]], footer="the end", **options)
    rows = bind_data(line, "data.csv").rows
    assert (rows.inputs["x"].tolist(), rows.target.tolist()) == ([1, 4, 2], [2.5, 9, 1])
    assert bind_data(no_inputs, "data.csv").rows.target.tolist() == [2.5, 9, 1]


@pytest.mark.parametrize(
    ("first_cells", "target"),
    [
        (["a1", "#a2", "a3"], [5, 4]),
        (["a1", "# a2", "a3"], [5, 4]),
        (["a1", '"# a2"', "a3"], [5, 7, 4]),
        (["#1", "#2", "#3"], [5, 7, 4]),
        (["red", "#ff0000", "blue"], [5, 7, 4]),
        (["a1", "#N/A", "a3"], [5, 7, 4]),
    ],
)
def test_a_full_width_row_that_starts_with_a_hash(line, write, first_cells, target):
    text = "id,x,y\n" + "".join(f"{cell},1,{y}\n" for cell, y in zip(first_cells, [5, 7, 4], strict=True))
    assert bind_data(line, write(text)).rows.target.tolist() == target


def test_a_final_label_is_a_query_and_not_a_footnote(program, write):
    groups = program("input g: category", "y ~ Normal(b, 1)", "return g, y")
    rows = bind_data(groups, write("g,y\na,1\nb,5\n\nIsle of Man,\nSource: a survey,\n")).rows
    assert rows.inputs["g"].tolist() == ["a", "b", "Isle of Man"]
    for label in "Note: B flat", "** two stars":
        assert bind_data(groups, write(f"g,y\na,1\nb,5\n{label},4\n")).rows.target.tolist() == [1, 5, 4]


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zst"])
def test_compressed_files(towns, write, suffix):
    path = Path(write("x", name=f"data.csv{suffix}"))
    with pytest.raises(DataError, match="cannot decompress"):
        bind_data(towns, path)
    path.write_bytes(importlib.import_module(COMPRESSION_MODULES[suffix]).compress(CLEAN.encode()))
    assert_clean(bind_data(towns, path).rows)


def test_the_size_limit_applies_after_decompression(line, write, monkeypatch):
    Path(write("", name="data.csv.gz")).write_bytes(gzip.compress(b"x,y\n" + b"1,2\n" * 1000))
    monkeypatch.setattr("ppl_pfn.utils.text.MAX_FILE_BYTES", 1000)
    with pytest.raises(LimitError, match="decompressed: the file is over the limit"):
        bind_data(line, "data.csv.gz")


def test_a_zip_archive_holds_one_file_of_data(towns, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "data.zip", "w") as archive:
        for name, text in {"README.txt": "about", "__MACOSX/._a.csv": "", "export/a.csv": CLEAN}.items():
            archive.writestr(name, text)
    assert_clean(bind_data(towns, path).rows)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("b.csv", CLEAN)
    with pytest.raises(DataError, match=r"one file of data, but it has 'export/a\.csv', 'b\.csv'"):
        bind_data(towns, path)


def test_feather(towns, tmp_path):
    import polars

    polars.read_csv(CLEAN.encode()).write_ipc(tmp_path / "data.feather", compression="zstd")
    assert_clean(bind_data(towns, tmp_path / "data.feather").rows)


def test_a_partitioned_parquet_directory(towns, tmp_path):
    import polars

    for town, columns in {"01": {"x": [1], "y": [None]}, "02": {"x": [2.5], "y": [4]}}.items():
        polars.DataFrame(columns).write_parquet(tmp_path / f"town={town}" / "part.parquet", mkdir=True)
    (tmp_path / "_SUCCESS").touch()
    rows = bind_data(towns, tmp_path).rows
    assert (rows.inputs["town"].tolist(), rows.inputs["x"].tolist()) == (["01", "02"], [1, 2.5])
    np.testing.assert_array_equal(rows.target, [np.nan, 4])


def test_standard_input_can_be_bound_twice(towns, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    source = DataFile("-")
    for _ in range(2):
        assert_clean(rows := bind_data(towns, source).rows)
    assert rows.locate(0) == "standard input, line 2"
