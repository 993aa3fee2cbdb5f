import csv
import io
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ppl_pfn.cli.formats import encode_blocks
from ppl_pfn.results import ResultTable
from ppl_pfn.utils.atomic import open_atomically

PREDICT = ("predict", "line.ppl", "data.csv", "--query", "query.csv")
LABELS = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", " =1", "a;=1", 'say "a,b"', "two\nlines", "-1", "Åland", "%s", "nan"]


def as_text(columns, format_name):
    return b"".join(encode_blocks(ResultTable(columns), format_name)).decode()


def parse_strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_csv_holds_no_formula():
    header, *rows = csv.reader(io.StringIO(as_text({"=name": LABELS}, "csv")))
    assert header == ["'=name"]
    assert [cell for [cell] in rows] == [f"'{label}" for label in LABELS[:5]] + LABELS[5:]


def test_json_keeps_text_as_it_is():
    assert parse_strict_json(as_text({"100%": LABELS}, "json")) == [{"100%": label} for label in LABELS]


def test_a_workbook_keeps_text_as_it_is():
    (content,) = encode_blocks(ResultTable({"label": LABELS}), "xlsx")
    assert pd.read_excel(io.BytesIO(content), engine="calamine", na_filter=False)["label"].tolist() == LABELS


@pytest.mark.parametrize("format_name", ["table", "csv", "json"])
def test_no_format_holds_control_characters(format_name):
    text = as_text({"a\x1b[2J": ["\x1b]0;title\x07", "\x9b31m\r\x7f", "\u202eevil"]}, format_name)
    assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize("arguments", [("\x1b[2J.ppl", "data.csv"), ("line.ppl", "data.csv", "--\x1b[2J")])
def test_error_messages_hold_no_control_characters(cli, arguments):
    message = cli("predict", *arguments).err
    assert "\\x1b[2J" in message
    assert "\x1b" not in message


def test_values_that_are_not_finite_stay_so():
    columns = {"mean": [np.nan, np.inf, -np.inf, 0.1]}
    assert [row["mean"] for row in parse_strict_json(as_text(columns, "json"))] == [None, "Infinity", "-Infinity", 0.1]
    for format_name in ("csv", "table"):
        assert as_text(columns, format_name).split() == ["mean", "nan", "inf", "-inf", "0.1"]


@pytest.mark.parametrize(("distribution", "mean"), [("Cauchy(m, 1)", None), ("HalfCauchy(exp(m))", "Infinity")])
def test_a_heavy_tailed_target_has_no_finite_mean(cli, write, distribution, mean):
    prior = "def latent_prior():\n    m ~ Normal(0, 1)\n    return m\n"
    write("heavy.ppl", f"{prior}def sample_single_example(m):\n    y ~ {distribution}\n    return y\n")
    row = parse_strict_json(cli("predict", "heavy.ppl", "data.csv", "--format", "json").out)[0]
    assert row["mean"] == mean
    assert row["sd"] in (None, "Infinity")
    assert row["q5"] < row["q50"] < row["q95"]


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("out.csv", pd.read_csv),
        ("out.tsv", pd.read_table),
        ("out.JSON", pd.read_json),
        ("out.txt", lambda name: pd.read_csv(name, sep=r"\s+")),
        ("out.parquet", pd.read_parquet),
        ("out.xlsx", lambda name: pd.read_excel(name, engine="calamine")),
    ],
)
def test_the_extension_chooses_the_format(cli, name, read):
    assert cli(*PREDICT, "--output", name).out == ""
    assert read(name)["mean"].tolist() == pytest.approx(cli(*PREDICT, "--format", "csv").column("mean"), abs=0.01)


@pytest.mark.parametrize("name", ["out.xls", "out.png", "out.csv.gz", "other.ppl"])
def test_a_name_that_promises_another_format_needs_the_format_named(cli, name):
    assert (cli(*PREDICT, "--output", name).code, Path(name).exists()) == (2, False)
    cli(*PREDICT, "--output", name, "--format", "csv")
    assert Path(name).read_text() == cli(*PREDICT, "--format", "csv").out


def test_a_dash_is_standard_output(cli):
    assert cli(*PREDICT, "--output", "-") == cli(*PREDICT)
    assert not Path("-").exists()


@pytest.mark.parametrize(
    "name", ["data.csv", "./line.ppl", "query.csv", "soft.csv", "hard.csv", ".", "no/out.csv", "folder/"]
)
def test_an_output_never_replaces_an_input(cli, name):
    Path("soft.csv").symlink_to("data.csv")
    Path("hard.csv").hardlink_to("data.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cli(*PREDICT, "--output", name).code == 2
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_an_interrupted_write_leaves_the_old_file_alone(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), open_atomically(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [(item, item.read_text()) for item in tmp_path.iterdir()] == [(path, "old")]


def test_a_replaced_file_keeps_its_permissions_and_a_pipe_stays_a_pipe(cli, write):
    Path(write("out.csv", "old")).chmod(0o600)
    cli(*PREDICT, "--output", "out.csv")
    assert Path("out.csv").stat().st_mode & 0o777 == 0o600
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        cli(*PREDICT, "--output", "pipe")
        assert pipe.read() == Path("out.csv").read_text()


def test_text_shows_a_narrow_interval_around_a_large_value(cli, write):
    write("line.ppl", Path("line.ppl").read_text().replace("(intercept + ", "(1700000000 + intercept + "))
    write("data.csv", "x,y\n0,1700000001\n0,\n")
    _, (_, _, _, low, _, high) = map(str.split, cli(*PREDICT[:3]).out.splitlines())
    assert float(high) - float(low) == pytest.approx(2.32, abs=0.2)


def test_columns_line_up_with_wide_characters():
    assert ResultTable({"city": ["東京", "Rome"], "n": [1, 20]}).to_text() == "city   n\n東京   1\nRome  20"


def test_reprs_are_short_and_escaped():
    table = ResultTable({"<b>": ["<script>"] * 1000})
    assert len(repr(table).splitlines()) < 25
    assert "1,000 rows" in repr(table)
    assert "&lt;script&gt;" in table._repr_html_()
    assert "<b>" not in table._repr_html_()
