"""Targets that are labels and inputs that are dates, from the data to the answer."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from ppl_pfn.data.binding import bind_data
from ppl_pfn.errors import DataError, OptionError

OPTIONS = {"engine": "particles", "progress": False}


def test_labels_name_the_classes(model_of):
    model = model_of("p[3] ~ Dirichlet(1)", 'y ~ Categorical(p, labels=["red", "green", "blue"])')
    fit = model.fit({"y": ["blue", "blue", "red", None]}, **OPTIONS)
    prediction = fit.predict()
    assert prediction.classes.tolist() == ["red", "green", "blue"]
    np.testing.assert_allclose(prediction.probabilities[0], np.array([2, 1, 3]) / 6, atol=0.02)
    np.testing.assert_allclose(prediction.log_prob("blue"), np.log(0.5), atol=0.04)
    assert set(prediction.sample(200).ravel()) == {"red", "green", "blue"}
    assert list(prediction.table().columns) == ["mode", "p_red", "p_green", "p_blue"]
    assert fit.leave_one_out().table()["y"].tolist() == ["blue", "blue", "red"]
    for summary in (lambda: prediction.mean, lambda: prediction.sd, lambda: prediction.quantile(0.5)):
        with pytest.raises(OptionError, match="is a label"):
            summary()
    with pytest.raises(DataError, match="row 1, column 'y': 'Blue' is not one of the program's labels"):
        model.fit({"y": ["red", "Blue"]}, **OPTIONS)


def test_ordered_labels_have_quantiles_and_may_be_numbers(model_of):
    model = model_of("c[2] ~ Ordered(Normal(0, 2))", "y ~ OrderedLogistic(0, c, labels=[1, 2, 3])")
    prediction = model.fit({"y": [1, 2, 2, 2, 3.0, np.nan]}, **OPTIONS).predict()
    assert prediction.quantile([0.05, 0.5, 0.95]).tolist() == [["1", "2", "3"]]
    assert prediction.cdf(1) == pytest.approx(prediction.probabilities[:, 0])


def test_a_program_compares_a_drawn_class_with_its_label(model_of):
    model = model_of(
        "p ~ Beta(50, 50)", 'y ~ Bernoulli(p, labels=["cat", "dog"]); x ~ Normal(9 * (y == "dog"), 1)', "x"
    )
    assert model.fit(**OPTIONS).predict({"x": [0, 9]}).table()["mode"].tolist() == ["cat", "dog"]


@pytest.fixture
def trend(model_of):
    return model_of("b ~ Normal(1, 0.001)", 'input t: date; y ~ Normal(b * (t - date("2024-01-01")), 0.01)', "t")


MOMENTS = [datetime.datetime(2024, 1, 31), datetime.datetime(2024, 3, 1, 12)]


@pytest.mark.parametrize(
    "column",
    [
        {"t": ["2024-01-31", "2024-03-01T14:00:00+02:00"]},
        {"t": ["2024/1/31", "2024-03-01 12:00"]},
        {"t": [datetime.date(2024, 1, 31), MOMENTS[1]]},
        {"t": np.array(MOMENTS, "datetime64[ns]")},
        pd.DataFrame({"t": pd.to_datetime(MOMENTS).tz_localize("UTC").tz_convert("Asia/Tokyo")}),
        pl.DataFrame({"t": MOMENTS}),
    ],
)
def test_a_date_counts_days(trend, column):
    prediction = trend.fit(**OPTIONS).predict(column)
    np.testing.assert_allclose(prediction.mean, [30, 60.5], atol=0.02)
    assert prediction.table()["t"].tolist() == ["2024-01-31T00:00:00", "2024-03-01T12:00:00"]


@pytest.mark.parametrize(
    ("cell", "problem"),
    [
        ("01/02/2024", "is ambiguous"),
        ("31.31.2024", "not a valid date"),
        ("2023-02-29", "not a valid date"),
        ("", "missing"),
    ],
)
def test_a_doubtful_date_is_refused(trend, tmp_path, cell, problem):
    (path := tmp_path / "data.csv").write_text(f"t,y\n2024-01-01,1\n{cell},2\n")
    with pytest.raises(DataError, match=f"line 3, column 't': .*{problem}"):
        bind_data(trend.program, path)
