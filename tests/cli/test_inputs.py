"""The options for reading files reach the fit, the query and the groups."""

import io
import sys
from pathlib import Path

import numpy as np
import pytest
import xlsxwriter

import ppl_pfn

GROUPS = """
def latent_prior():
    a[g] ~ Normal(0, 50)
    return a
def sample_single_example(a):
    input g: category
    y ~ Normal(a[g], 1)
    return g, y
"""


def predict(cli, *argv):
    outcome = cli("predict", *argv, "--format", "csv")
    assert outcome.code == 0, outcome.err
    return outcome


def test_sheets_of_one_workbook(cli):
    with xlsxwriter.Workbook("book.xlsx") as workbook:
        sheets = {"Old": [["x", "y"], [0, 0]], "Data": [["x", "y"], [0, 1], [1, 3], [3, 7]], "New": [["x"], [2]]}
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    outcome = predict(cli, "line.ppl", "book.xlsx", "--sheet", "Data", "--query", "book.xlsx", "--query-sheet", "New")
    assert outcome.column("mean") == pytest.approx([5], abs=0.1)
    assert "data.csv is not a workbook" in cli("predict", "line.ppl", "data.csv", "--sheet", "Data").err


def test_standard_input(cli, monkeypatch):
    expected = predict(cli, "line.ppl", "data.csv", "--query", "query.csv").out
    for name, argv in ("data.csv", ("-", "--query", "query.csv")), ("query.csv", ("data.csv", "--query", "-")):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path(name).read_bytes())))
        assert predict(cli, "line.ppl", *argv).out == expected
    assert "cannot both be standard input" in cli("predict", "line.ppl", "-", "--query", "-").err


@pytest.mark.parametrize("options", [(), ("--by", "shop")])
@pytest.mark.parametrize(("x", "query"), [("1.000,0", "1.500"), ("1.000", "1.500,0")])
def test_the_data_and_the_query_share_a_decimal_mark(cli, write, options, x, query):
    write("data.csv", f"shop\tx\ty\na\t0\t0\na\t{x}\t2000\n")
    outcome = predict(cli, "line.ppl", "data.csv", "--query", write("query.csv", f"x\n{query}\n"), *options)
    assert outcome.column("mean") == pytest.approx([3000], abs=0.5)


def test_each_file_has_its_own_encoding(cli, write):
    Path("data.csv").write_text("g,y\nMalmö,20\nMalmö,22\n", encoding="cp1252")
    argv = write("groups.ppl", GROUPS), "data.csv", "--query", write("query.csv", "g\nMalmö\n")
    assert "--encoding windows-1252" in cli("predict", *argv).err
    assert predict(cli, *argv, "--encoding", "windows-1252", "--effort", "1").column("mean") == pytest.approx(
        [21], abs=0.1
    )


def test_labels_that_are_stored_as_objects_give_the_same_prediction(monkeypatch):
    data = {"g": ["a long label", "b", "b"], "y": [20, -5, -7]}
    query = {"g": ["b", "a long label", "another new label"]}
    expected = ppl_pfn.parse(GROUPS).fit(data).predict(query)
    monkeypatch.setattr("ppl_pfn.data.labels.MAX_PADDED_CHARACTERS", 0)
    fit = ppl_pfn.parse(GROUPS).fit(data)
    assert fit.rows.inputs["g"].dtype == object
    np.testing.assert_array_equal(fit.predict(query).mean, expected.mean)
    assert fit.predict(query).to_frame("polars")["g"].to_list() == query["g"]
    assert len(fit.leave_one_out()) == 3
    assert ppl_pfn.posterior(fit, query).names == ("a[g=a long label]", "a[g=b]", "a[g=another new label]")
    assert ppl_pfn.explain(fit, query).input_effects[1, 0] > 10
