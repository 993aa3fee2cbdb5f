"""Totals are skipped, and rows of data that resemble them are not."""

import numpy as np
import pytest

from ppl_pfn.data.binding import bind_data, bind_queries, split_by
from ppl_pfn.data.source import DataFile
from ppl_pfn.errors import DataError

FIRST = "Ash,14,203\nElm,9,171\nOak,21,266\n"  # sums 44 and 640
SECOND = "Fir,12,188\nYew,17,241\nBox,6,149\n"  # sums 35 and 578
ROWS, TARGETS = FIRST + SECOND, [203, 171, 266, 188, 241, 149]

WITH_SUMMARIES = {
    "unlabelled": ROWS + ",79,1218\n",
    "Latvian": ROWS + "Kopā,79,1218\n",
    "Japanese": ROWS + "合計,79,1218\n",
    "target only": ROWS + "Guztira,,1218\n",
    "caption in a numeric column": ROWS + ",Jumla,1218\n",
    "input only": ROWS + "Total,79,\n",
    "mean and sum": ROWS + "All,13.17,1218\n",
    "rounded": ROWS + "Kokku,79,1219\n",
    "first row": "Country,79,1218\n" + ROWS,
    "rows appended after it": FIRST + "Kopā,44,640\n" + SECOND,
    "subtotals": FIRST + "Kopā,44,640\n" + SECOND + "Kopā,35,578\n",
    "unlabelled subtotals and total": FIRST + ",44,640\n" + SECOND + ",35,578\n,79,1218\n",
    "subtotals above their rows": "North,44,640\n" + FIRST + "South,35,578\n" + SECOND + "All,79,1218\n",
    "total and subtotals above": "All,79,1218\nNorth,44,640\n" + FIRST + "South,35,578\n" + SECOND,
    "a subtotal of one row": "Ash,14,203\nAsh Total,14,203\n" + ROWS[11:] + "Rest Total,65,1015\nTotal,79,1218\n",
    "formulas": ROWS + "Kopā,=SUMA(B2:B7),=SUBTOTAL(9;C$2:C$7)\n",
    "statistics": ROWS + "Count,6,6\nMean,13.17,203\nSD,5.42,43.77\nMin,6,149\nMax,21,266\nSum,79,1218\n",
    "mean in Finnish": ROWS + "Keskiarvo,13.166667,203\n",
}


@pytest.mark.parametrize("kind", WITH_SUMMARIES)
def test_summary_rows_are_skipped(line, towns, write, kind):
    name = write("town,x,y\n" + WITH_SUMMARIES[kind])
    for model in line, towns:
        bound = bind_data(model, name)
        assert bound.rows.target.tolist() == TARGETS
        assert "summary row" in bound.notices[0]


def test_queries_may_precede_or_follow_a_total(line, write):
    for rows in "Kopā,79,1218\nnew,10,\n", "new,10,\nKopā,89,1218\n", "new,10,\nKopā,79,1218\n":
        bound = bind_data(line, write("town,x,y\n" + ROWS + rows))
        np.testing.assert_array_equal(bound.rows.target, [*TARGETS, np.nan])


def test_subtotals_of_small_counts_support_one_another(towns, write):
    groups = {"a": [1, 2], "b": [0, 0], "c": [3, 1, 1], "d": [2, 2]}
    text = "".join(
        "".join(f"{name},2024,{y}\n" for y in values) + f"{name} Total,2024,{sum(values)}\n"
        for name, values in groups.items()
    )
    assert bind_data(towns, write("town,x,y\n" + text)).rows.target.tolist() == [1, 2, 0, 0, 3, 1, 1, 2, 2]


def test_totals_of_interleaved_groups(towns, write):
    rows = "".join(f"{'ab'[index % 2]},{row.partition(',')[2]}\n" for index, row in enumerate(ROWS.split()))
    name = write(f"town,x,y\n{rows}a Total,52,710\nTotal b,27,508\nGrand Total,79,1218\n")
    assert bind_data(towns, name).rows.target.tolist() == TARGETS


def test_an_empty_line_above_the_total_of_one_column(no_inputs, write):
    assert bind_data(no_inputs, write("\n".join(map(str, ["y", *TARGETS, "", 1218])))).rows.target.tolist() == TARGETS


def test_a_total_is_no_group(line, write):
    rows = "".join(f"{'ab'[index // 3]},{row.partition(',')[2]}\n" for index, row in enumerate(ROWS.split()))
    assert list(split_by(line, write(f"shop,x,y\n{rows},79,1218\n"), "shop")) == ["a", "b"]


def test_columns_that_the_program_ignores_are_evidence(no_inputs, write):
    text = "town,cases,people,y\nA,12,4810,2.49\nB,31,9200,3.37\nC,8,5150,1.55\nTotal,51,19160,2.66\n"
    assert bind_data(no_inputs, write(text)).rows.target.tolist() == [2.49, 3.37, 1.55]


@pytest.mark.parametrize(
    "rows",
    [
        "a,1,1\nb,2,2\nc,3,3\n",
        "a,100,250\nb,200,500\nc,300,750\n",
        "a,0,0\nb,0,0\nc,0,0\nTotal,0,0\n",
        "a,1,3.14159\nb,2,6.28319\nc,3,9.42478\nd,4,12.5664\n",
        "a,2,27.98\nb,3,41.97\nc,5,69.95\n",
        "a,1,1\nb,1,1\nc,2,2\nd,4,4\ne,8,8\n",
        "a,0,0\nb,0,517\nc,0,0\nd,0,517\n",
        "Shell,14,203\nBP,9,171\nEni,7,160\nTotal,11,184\n",
        "Shell,0,1\nBP,0,2\nTotal,0,3\nShell,0,2\nBP,0,2\nTotal,0,1\n",
        "a,0,1.5\nb,1e308,2.25\nc,-1e308,1\nd,1,4\n",
        "a,125033.17,880.12\nb,-125033.17,-880.12\nc,7.31,1500\nd,-7.31,-1500\ne,0,0\n",
        "Ann,14,203\nBob,9,171\nMax,14,203\n",
    ],
)
def test_rows_of_data_that_resemble_a_total_stay(line, towns, write, rows):
    name = write("town,x,y\n" + rows)
    for model in line, towns:
        assert len(bind_data(model, name).rows) == rows.count("\n")


def test_an_imputed_mean_stays(no_inputs, write):
    assert len(bind_data(no_inputs, write("y\n10.5\n12.75\n14.125\n12.458333333\n")).rows) == 4


def test_a_label_that_the_program_names_stays(program, write):
    model = program("input town: category", "input x", 'y ~ Normal(b * x * (town == "Total"), 1)', "return town, x, y")
    assert len(bind_data(model, write(f"town,x,y\n{ROWS}Total,79,1218\n")).rows) == 7


def test_no_row_of_small_counts_is_lost(line, no_inputs, write):
    rng = np.random.default_rng(0)
    for _ in range(300):
        values = rng.poisson(rng.choice([0.2, 1, 3]), (rng.integers(3, 9), 2))
        name = write("x,y\n" + "".join(f"{x},{y}\n" for x, y in values))
        assert len(bind_data(line, name).rows) == len(bind_data(no_inputs, name).rows) == len(values)


def test_a_query_needs_more_than_arithmetic_to_be_skipped(line, write):
    assert len(bind_queries(line, write("x\n17\n26\n43\n")).rows) == 3
    assert len(bind_queries(line, write("name,x\na,17\nb,26\nTotal,43\n")).rows) == 2


def test_an_ambiguous_total_is_refused_until_the_option_keeps_it(no_inputs, write):
    name = write("y\n4\n7\n5\n3\n6\n8\n33\n")
    with pytest.raises(DataError, match=r"line 8 is ambiguous: it is the sum .* --keep-totals"):
        bind_data(no_inputs, name)
    assert len(bind_data(no_inputs, DataFile(name, keep_totals=True)).rows) == 7


def test_a_total_that_is_out_of_date(line, towns, write):
    name = write(f"town,x,y\n{ROWS}Total,75,1150\n")
    assert bind_data(line, name).rows.target.tolist() == TARGETS
    with pytest.raises(DataError, match="line 8 has the caption 'Total', and is ambiguous"):
        bind_data(towns, name)
