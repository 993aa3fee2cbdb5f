from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from ppl_pfn.cli.formats import encode_blocks
from ppl_pfn.data.binding import bind_data, bind_queries, split_by
from ppl_pfn.errors import DataError
from ppl_pfn.results import ResultTable


def get_error_message(program, source, bind=bind_data):
    with pytest.raises(DataError) as raised:
        bind(program, source)
    return str(raised.value)


@pytest.fixture
def vector(program):
    return program("x[3] ~ Uniform(0, 1)", "y ~ Normal(dot(w, x), 1)", "return x, y")


@pytest.mark.parametrize("kind", [dict, pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table])
def test_every_kind_of_frame(towns, kind):
    columns = {"y": [2**40 + 1, None], "unused": [[1], [2, 3]], "x": [True, False], "town": ["NA", "b"]}
    rows = bind_data(towns, kind(columns)).rows
    assert rows.inputs["town"].tolist() == ["NA", "b"]
    assert rows.inputs["x"].tolist() == [1, 0]
    np.testing.assert_array_equal(rows.target, [2**40 + 1, np.nan])
    assert "data, row 1, column 'town': the label is missing" in get_error_message(
        towns, kind(columns | {"town": ["a", None]})
    )


@pytest.mark.parametrize(
    "target",
    [[1, None], [1, pd.NA], ["1", np.nan], pd.array([1, None], dtype="Int64"), np.ma.array([1, 9], mask=[0, 1])],
)
def test_every_kind_of_missing_value(no_inputs, target):
    for source in {"y": target}, pd.DataFrame({"y": target, 0: [0, 0]}):
        np.testing.assert_array_equal(bind_data(no_inputs, source).rows.target, [1, np.nan])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"x": [1, 2], "y": [1]}, "column 'y' has 1 row, but column 'x' has 2"),
        ({"x": 1, "y": [1]}, "column 'x' must be a list or an array"),
        ({"x": [1, np.inf], "y": [1, 2]}, "data, row 1, column 'x': 'inf' is not a finite number"),
        ({"x": np.array(["2024-01-01"], dtype="datetime64[ns]"), "y": [1]}, "is not a plain number"),
        ({"x": [1.234, "1,5"], "y": [1, 2]}, "'1,5' does not fit the rest of the column"),
        ({"x": [1]}, "there is no column 'y'"),
        (pd.DataFrame(index=range(2)), "there is no column 'x'"),
        (pd.DataFrame([[1, 2, 3]], columns=["x", "y", "x"]), "columns 1 ('x') and 3 ('x') both match `x`"),
        (np.zeros((2, 2)), "expected a path, a data frame or a dict of columns, not ndarray"),
    ],
)
def test_refused_sources(line, source, message):
    assert message in get_error_message(line, source)


def test_no_rows(vector, towns, write):
    for source in None, {}, write("town,x,x1,x2,x3,y\n"):
        assert bind_data(vector, source).rows.inputs["x"].shape == (3, 0)
        rows = bind_data(towns, source).rows
        assert (len(rows), rows.inputs["town"].dtype.kind) == (0, "U")


def test_queries_ignore_the_target(line, no_inputs, write):
    rows = bind_queries(line, {"x": [1, 2], "y": ["secret", 3]}).rows
    assert np.isnan(rows.target).all()
    assert rows.locate(1) == "query, row 1"
    for text in "row\n0\n1\n", 'y\n""\n""\n', "id,y\n1,\n2,\n":
        assert len(bind_queries(no_inputs, write(text)).rows) == 2


@pytest.mark.parametrize("base", [0, 1])
@pytest.mark.parametrize("spelling", ["x{}", "x_{}", "x.{}", "x[{}]", "X{}"])
def test_vectors_bind_by_index(vector, spelling, base):
    columns = {spelling.format(base + item): [10 * item, 10 * item + 1] for item in (2, 0, 1)}
    assert bind_queries(vector, columns).rows.inputs["x"].tolist() == [[0, 1], [10, 11], [20, 21]]


def test_arrays_of_two_dimensions(vector):
    rows = bind_data(vector, {"x": np.arange(6).reshape(2, 3), "y": np.array([[7], [8]])}).rows
    assert rows.inputs["x"].tolist() == [[0, 3], [1, 4], [2, 5]]
    assert rows.target.tolist() == [7, 8]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("x0 x1 x2 x3", "`x[3]` could be the columns 'x0' to 'x2' or 'x1' to 'x3'"),
        ("x1 x3", "'x2' is missing"),
        ("x1 x2 x3 x_1", "columns 1 ('x1') and 4 ('x_1') both match `x`"),
    ],
)
def test_doubtful_vectors(vector, names, message):
    assert message in get_error_message(vector, {name: [0] for name in names.split()}, bind_queries)


def test_a_column_serves_one_variable(program):
    cased = program("input t, T", "y ~ Normal(b * t + T, 1)", "return t, T, y")
    inputs = bind_queries(cased, {"T": [1], "t": [2]}).rows.inputs
    assert (inputs["t"][0], inputs["T"][0]) == (2, 1)
    assert "there is no column 'T'" in get_error_message(cased, {"t": [2]}, bind_queries)
    last = program("input x[3]", "x3 ~ Normal(dot(w, x), 1)", "return x, x3")
    assert bind_data(last, {f"x{item}": [item] for item in range(4)}).rows.inputs["x"].tolist() == [[0], [1], [2]]


def test_names_are_matched_loosely_and_never_guessed(program, write):
    wind = program("input `wind speed`", "y ~ Normal(b * `wind speed`, 1)", "return `wind speed`, y")
    assert bind_queries(wind, {"Wind.Speed": [4]}).rows.inputs["wind speed"].tolist() == [4]
    assert "no column 'wind speed'. Did you mean 'wnid speed'?" in get_error_message(wind, write("wnid speed,y\n1,2\n"))


def test_labels_do_not_depend_on_the_type(towns, write):
    def labels(source):
        return bind_queries(towns, source).rows.inputs["town"].tolist()

    for values in [1, 87], [1.0, 87.0], ["1", " 87"], np.float32([1, 87]), pd.Categorical([1, 87]):
        assert labels(pd.DataFrame({"town": values, "x": 0})) == labels({"town": values, "x": [0, 0]}) == ["1", "87"]
    distinct = ["01", "1", "1.10", "1.1", "None", "12345678901234567890"]
    text = "town,x\n" + "".join(f"{label},0\n" for label in ["1.0", "TRUE", *distinct])
    assert labels(write(text)) == ["1", "True", *distinct]
    assert "line 2, column 'town': 'NA' marks a missing label" in get_error_message(towns, write("town,x,y\nNA,1,2\n"))


def test_labels_that_the_program_compares_with(program):
    def comparing(label):
        return program("input g: category", f'y ~ Normal(b * (g == "{label}"), 1)', "return g, y")

    treated = comparing("treated")
    message = get_error_message(treated, {"g": ["control", "Treated"]}, bind_queries)
    assert "row 1, column 'g': the program compares with 'treated', but the label is 'Treated'" in message
    [notice] = bind_data(treated, {"g": ["control"], "y": [1]}).notices
    assert "compares with 'treated', which no row has" in notice
    assert bind_queries(treated, {"g": ["control"]}).notices == ()
    [notice] = bind_queries(treated, {"g": ["treated", "Treated"]}).notices
    assert "differ only in letter case" in notice
    assert bind_queries(comparing("TRUE"), {"g": [True]}).rows.inputs["g"].tolist() == ["TRUE"]


def test_words_for_a_bernoulli(program, write):
    coin = program("y ~ Bernoulli(logits=b)", "return y")
    assert bind_data(coin, write("y\nTRUE\nno\nYes\nF\n1.0\n")).rows.target.tolist() == [1, 0, 1, 0, 1]
    assert "line 2, column 'y': 'heads' is not 0 or 1" in get_error_message(coin, write("y\nheads\n"))


@pytest.mark.parametrize(
    ("draw", "good", "bad", "message"),
    [
        ("Poisson(exp(b))", 3.0, 3.5, "3.5 is not a whole number of at least 0"),
        ("Poisson(exp(b))", 0, -1, "-1 is not a whole number of at least 0"),
        ("Categorical(logits=w)", 2, 3, "3 is not a whole number from 0 to 2"),
        ("Beta(exp(b), 1)", 0.5, 50, "50 is not a number from 0 to 1"),
    ],
)
def test_the_support_of_the_target(program, draw, good, bad, message):
    model = program(f"y ~ {draw}", "return y")
    assert bind_data(model, {"y": [good, None]}).rows.target[0] == good
    assert f"data, row 1, column 'y': {message}" in get_error_message(model, {"y": [good, bad]})


def test_only_inputs_that_are_evidence_are_checked(program):
    def drawn(distribution):
        return program(f"x ~ {distribution}", "y ~ Normal(b * x, 1)", "return x, y")

    assert bind_queries(drawn("Exponential(1)"), {"x": [-1]}).rows.inputs["x"].tolist() == [-1]
    assert "-1 is not a number of at least 0" in get_error_message(
        drawn("Exponential(exp(b))"), {"x": [-1]}, bind_queries
    )


@pytest.mark.parametrize("index", [3, -1, 0.5])
def test_an_index_is_in_range(program, index):
    model = program("input k", "y ~ Normal(w[k], 1)", "return k, y")
    message = get_error_message(model, {"k": [0, 2, index]}, bind_queries)
    assert f"row 2, column 'k': {index} is not a whole number from 0 to 2, as an index must be" in message


def test_a_binomial_total(program):
    plain = program("input n", "y ~ Binomial(n, logits=b)", "return n, y")
    inflated = program(
        "input n", "z ~ Bernoulli(0.5)", "if z:", "    y = 0", "else:", "    y ~ Binomial(n, logits=b)", "return n, y"
    )
    for model in plain, inflated:
        assert len(bind_data(model, {"n": [5, 0], "y": [5, None]}).rows) == 2
        assert "column 'y': 6 is more than the row's total count, `n`" in get_error_message(model, {"n": [5], "y": [6]})
        assert "column 'n': 2.5 is not a whole number of at least 0" in get_error_message(
            model, {"n": [2.5]}, bind_queries
        )


def test_a_bad_group_does_not_cost_the_others(line, write):
    path = write("Shop,x,y\nb,1,2\na,oops,3\nb,4,\n1.0,5,6\n")
    groups = split_by(line, path, "shop")
    assert list(groups) == ["b", "a", "1"]
    assert groups["b"].rows.inputs["x"].tolist() == [1, 4]
    assert groups["b"].rows.numbers.tolist() == [2, 4]
    assert str(groups["a"]) == "data.csv, line 3, column 'x': 'oops' is not a number."
    assert groups["1"].rows.target.tolist() == [6]
    assert np.isnan(split_by(line, path, "shop", queries=True)["1"].rows.target).all()
    with pytest.raises(DataError, match=r"no column 'shops'\. Did you mean 'Shop'"):
        split_by(line, path, "shops")


def test_groups_that_differ_in_letter_case_get_a_notice(line):
    groups = split_by(line, {"shop": ["Leeds", "leeds"], "x": [1, 2], "y": [1, 2]}, "shop")
    assert "'Leeds', 'leeds' differ only in letter case" in groups["Leeds"].notices[0]


def test_duplicate_columns_that_the_program_does_not_read(line):
    names = ["note", "x", "note", "y"]
    for frame in pd.DataFrame([[0, 1, 0, 2]], columns=names), pa.table([[0], [1], [0], [2]], names=names):
        assert bind_data(line, frame).rows.target.tolist() == [2]


def test_a_date_is_one_label_in_every_library(towns):
    days, moments = [date(2024, 1, 31)], [datetime(2024, 1, 31, 14, 30)]
    for values, expected in (days, "2024-01-31"), (moments, "2024-01-31 14:30:00"):
        sources = [
            pd.DataFrame({"town": pd.to_datetime(values), "x": 0}),
            pl.DataFrame({"town": values, "x": 0}),
            {"town": np.array(values, "datetime64[ns]"), "x": [0]},
            {"town": [values[0].isoformat()], "x": [0]},
        ]
        assert {bind_queries(towns, source).rows.inputs["town"][0] for source in sources} == {expected}


def test_binary_labels_stay_distinct(towns):
    labels = [b"\xff\x01", b"\xfe\x01", b"a", b"a\x00", b"None", "Malmö".encode()]
    for source in pa.table({"town": labels, "x": [0] * 6}), {"town": labels, "x": [0] * 6}:
        assert bind_queries(towns, source).rows.inputs["town"].tolist() == [
            *("0xff01", "0xfe01", "a", "0x6100", "None", "Malmö")
        ]


@pytest.mark.parametrize("format_name", ["csv", "tsv"])
def test_written_labels_read_back_as_themselves(towns, write, format_name):
    labels = ["-5 to 0", "+ve", "=A1", "@home", "# of rooms", "a;b", 'a "b", c', "'s-Hertogenbosch", "-1"]
    table = ResultTable({"town": labels, "x": np.zeros(len(labels))})
    assert (
        bind_queries(towns, write(b"".join(encode_blocks(table, format_name)).decode())).rows.inputs["town"].tolist()
        == labels
    )


def test_one_long_label_does_not_pad_the_others(towns):
    labels = ["a" * 200, *["b", "c"] * 25_000]
    rows = bind_queries(towns, {"town": labels, "x": np.zeros(len(labels))}).rows
    assert rows.inputs["town"].tolist() == labels
    assert rows.inputs["town"].nbytes < 20 * len(labels)
