"""Numbers and dates as spreadsheets format them, in the data and in the query."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from ppl_pfn.data.binding import bind_data, bind_queries, split_by
from ppl_pfn.data.source import DataFile
from ppl_pfn.errors import DataError


def format_column(cells, name="y", separator=","):
    return f"id{separator}{name}\n" + "".join(f'r{separator}"{cell}"\n' for cell in cells)


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["950", "1,234"], ",", [950, 1234]),
        (["7%", "12.5 %", "-3%", "0"], ",", [0.07, 0.125, -0.03, 0]),
        (["7,5\u00a0%", "12%"], ";", [0.075, 0.12]),
        (["$1,200.50", "-$5", "$-6", "($7.25)", "$ (8)", "$ -", "9"], ",", [1200.5, -5, -6, -7.25, -8, 0, 9]),
        (["1.200,50 €", "1.500 €", "-3 €"], ";", [1200.5, 1500, -3]),
        (["870", "1,100", "1,234"], "\t", [870, 1100, 1234]),
        (["£1,200", "£950"], "\t", [1200, 950]),
        (["CHF 1'200.50", "CHF 3"], ";", [1200.5, 3]),
        (["(2.5)", "4", "3-"], ",", [-2.5, 4, -3]),
        (["1.200,5", "1.500"], ",", [1200.5, 1500]),
        (["1.200.000", "1.500"], ",", [1_200_000, 1500]),
    ],
)
def test_formatted_numbers(no_inputs, write, cells, separator, expected):
    assert bind_data(no_inputs, write(format_column(cells, separator=separator))).rows.target.tolist() == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["12%", "14%", "15"], "line 4, column 'y': '15' is ambiguous beside '12%'"),
        (["$12", "$14", "€15"], "'€15' is ambiguous beside '$12'"),
        (["1.200 €", "1.500 €"], "'1.200 €' is ambiguous"),
        (["1", "(2.5"], "'(2.5' is not a plain number"),
        (["1", "-(2)"], "'-(2)' is not a plain number"),
        (["1", "=B2*2"], "'=B2*2' is a formula"),
    ],
)
def test_refused_numbers(no_inputs, write, cells, message):
    with pytest.raises(DataError) as raised:
        bind_data(no_inputs, write(format_column(cells, separator=";")))
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("data", "query", "expected"),
    [
        ("x;y\n1.200,5;3\n", "x\n1.500\n", 1500),
        ("x;y\n1200;3,5\n", "id\tx\na\t1.500\n", 1500),
        ("x;y;unused\n1200;3;0,5\n", "x\n1.500\n", 1500),
        ("x;y\n1.200,5;3\n", "x\n1.5\n", 1.5),
        ("x;y\n1.200,5;3\n", "x\n1,500\n", 1.5),
        ("x,y\n1200.5,3\n", "x\n1.500\n", 1.5),
        ("x,y\n1200.5,3\n", "x\n1,500\n", 1500),
        ("x;y\n1.200,5;3\n", "id,x\na,1.500\n", None),
        ("x;y\n1200;3\n", "x\n1.500\n", None),
        ("x,y\n12%,3\n", "x\n0.9\n", 0.9),
        ("x,y\n12%,3\n", "x\n15\n", None),
        ("x,y\n12,3\n", "x\n15%\n", None),
    ],
)
def test_a_query_is_read_in_the_notation_of_the_data(line, write, data, query, expected):
    rows = bind_data(line, write(data)).rows
    if expected is None:
        with pytest.raises(DataError, match="ambiguous"):
            bind_queries(line, write(query), data=rows)
    else:
        assert bind_queries(line, write(query), data=rows).rows.inputs["x"].tolist() == [expected]


def test_a_query_can_determine_the_decimal_mark_of_the_data(line, write):
    data, query = write("x\ty\n1.200\t3\n"), write("x\n1.300,5\n", name="query.csv")
    assert bind_data(line, DataFile(data, query_file=DataFile(query))).rows.inputs["x"].tolist() == [1200]
    assert bind_data(line, DataFile(data, decimal=",")).rows.inputs["x"].tolist() == [1200]
    with pytest.raises(DataError, match=r"data\.csv is ambiguous: no cell shows its decimal mark"):
        bind_queries(line, query, data=bind_data(line, data).rows)


def test_all_groups_have_one_decimal_mark(line, write):
    groups = split_by(line, write("shop\tx\ty\n" + "a\t1\t2.500\n" * 3000 + "b\t0,5\t7\n"), "shop")
    assert set(groups["a"].rows.target) == {2500}


@pytest.fixture
def dated(program):
    return program("input t: date", "y ~ Normal(b * t, 1)", "return t, y")


def count_days(*fields):
    return (datetime(*fields) - datetime(1970, 1, 1)) / timedelta(days=1)


@pytest.mark.parametrize(
    "cells",
    [
        ["3/4/2023", "11/25/2023"],
        ["04/03/2023", "25/11/2023"],
        ["04.03.2023", "25.11.2023"],
        ["4. 3. 2023", "25. 11. 2023"],
        ["04-03-23", "25-11-23"],
        ["3/4/23", "11/25/23"],
        ["4 Mar 2023", "25 November 2023"],
        ["04-Mar-23", "25-Nov-23"],
        ["04MAR2023", "25NOV2023"],
        ["March 4th, 2023", "Saturday, November 25, 2023"],
        ["2023.03.04", "2023年11月25日"],
        ["20230304", "20231125"],
        ["1677888000", "1700870400"],
        ["1677888000000", "1700870400000"],
        ["20230304000000", "20231125000000"],
    ],
)
def test_date_formats(dated, write, cells):
    days = bind_queries(dated, write(format_column(cells, "t"))).rows.inputs["t"]
    assert days.tolist() == [count_days(2023, 3, 4), count_days(2023, 11, 25)]


@pytest.mark.parametrize(
    "cell",
    [
        "11/25/2023 2:30 PM",
        "25.11.2023, 14:30:00",
        "2023-11-25 2:30 pm",
        "Nov 25, 2023 at 2:30PM",
        "Sat Nov 25 14:30:00 2023",
        "25 Nov 2023 16:30 GMT+2",
        "2023-11-25 14:30:00 UTC",
        "2023-11-25T09:30:00-05:00",
        "1700922600000",
    ],
)
def test_time_formats(dated, write, cell):
    days = bind_queries(dated, write(format_column([cell], "t"))).rows.inputs["t"]
    np.testing.assert_allclose(days, [count_days(2023, 11, 25, 14, 30)], rtol=1e-13)


def test_times_of_day_and_unix_milliseconds_in_a_frame(dated):
    assert bind_queries(dated, {"t": ["6:00 AM", "6 PM", "12:00"]}).rows.inputs["t"].tolist() == [0.25, 0.75, 0.5]
    assert bind_queries(dated, {"t": [1701011200000]}).rows.inputs["t"] == pytest.approx(1701011200 / 86400)
    assert bind_queries(dated, {"t": np.array(["2023-03-04"], "M8[ns]")}).rows.inputs["t"] == count_days(2023, 3, 4)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1/2/2023", "1/3/2023"], "could be 2023-01-02 or 2023-02-01"),
        (["23/11/25", "23/11/26"], "is ambiguous"),
        (["25/11/2023", "26/11/2023", "11/27/2023"], "line 4.* is not a valid date in the column's order, dmy"),
        (["Nov-23"], "has no year"),
        (["45255"], "is a number, not a date"),
        (["2023112514"], "could be Unix seconds or 2023-11-25 14:00"),
        (["2023-11-25 14:30 CST"], "ambiguous time zone"),
        (["2023-11-25", "14:30"], "is a time with no date"),
    ],
)
def test_refused_dates(dated, write, cells, message):
    with pytest.raises(DataError, match=message):
        bind_queries(dated, write(format_column(cells, "t")))


def test_the_date_order_comes_from_the_option_the_data_or_another_group(dated, write):
    query, expected = write("t\n3/4/2023\n", name="query.csv"), [count_days(2023, 4, 3)]
    assert bind_queries(dated, DataFile(query, date_order="dmy")).rows.inputs["t"].tolist() == expected
    data = write("shop,t,y\na,3/4/2023,1\nb,25/4/2023,2\n")
    assert bind_queries(dated, query, data=bind_data(dated, data).rows).rows.inputs["t"].tolist() == expected
    assert split_by(dated, data, "shop")["a"].rows.inputs["t"].tolist() == expected
