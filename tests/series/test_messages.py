"""What a program with `previous` is told, and the analyses of a series."""

import numpy as np
import pytest
from series_programs import build_model

import ppl_pfn
from ppl_pfn import DataError, OptionError, ProgramError

PRIOR = "phi ~ Uniform(-1, 1)"
AUTOREGRESSION = "y ~ Normal(phi * previous(y, 0), 1); return y"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("y ~ Normal(previous(y), phi); return y", "missing `initial`"),
        ("y ~ Normal(previous(y + 1, 0), phi); return y", "takes a plain name"),
        ("y ~ Normal(previous(yy, 0), phi); return y", "`yy` is not a name"),
        ("y ~ Normal(previous(y, 0, lag=0), phi); return y", "`lag` must be a constant whole number"),
        ("input g: category; y ~ Normal(previous(y, 0, g), phi); return g, y", "Write `by=g`"),
        ("input g; y ~ Normal(previous(y, 0, by=g), phi); return g, y", "`by` must be a category"),
        ("input g: category; y ~ Normal(previous(g, 0), phi); return g, y", "takes a number"),
        ("z ~ Normal(0, 1); y ~ Normal(previous(y, z), phi); return y", "`initial` cannot depend on `z`"),
        ("y ~ Normal(previous(v, 0), phi); v = [y, y]; return y", "which `initial` must have too"),
        ("input d; y ~ RightCensored(Normal(previous(y, 0), 1), event=d); return d, y", "only a bound"),
        ("y ~ Normal(phi * y[0], 1); return y", r"write `previous\(y, 0\)`"),
        ("y ~ Normal(phi * lag(y), 1); return y", r"`previous\(y, 0, lag=1\)` is the value"),
    ],
)
def test_a_mistake_gets_a_remedy(row, message):
    with pytest.raises(ProgramError, match=message):
        build_model(PRIOR, row)


def test_previous_stands_only_in_the_row():
    with pytest.raises(ProgramError, match="cannot stand here"):
        build_model("phi ~ Normal(previous(phi, 0), 1)", AUTOREGRESSION)


def test_a_shifted_column_gets_a_hint():
    model = build_model(PRIOR, "input y_lag2; y ~ Normal(phi * y_lag2, 1); return y_lag2, y")
    with pytest.raises(DataError, match=r"previous\(y, 0, lag=2\)"):
        model.fit({"y_lag2": [np.nan, 1.0], "y": [1.0, 2.0]})
    assert "previous(y" in model.fit({"y_lag2": [0.0, 1.0], "y": [1.0, 0.5]}, progress=False).predict().notices[-1]


def test_dates_that_run_backwards_get_a_notice():
    model = build_model(PRIOR, "input day: date; y ~ Normal(phi * previous(y, 0), 1); return day, y")
    fit = model.fit({"day": ["2024-03-02", "2024-03-01"], "y": [1.0, 2.0]}, progress=False)
    assert "row 1: `day` is earlier than in the row before" in fit.notices[-1]
    assert not fit.predict({"day": ["2024-03-03"]}).notices
    assert "query, row 0: `day` is earlier" in fit.predict({"day": ["2024-02-01"]}).notices[0]


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (np.arange(1990, 2020), None),
        (np.arange(1990, 2020)[::-1], "row 1: `time` is earlier"),
        (np.delete(np.arange(1990, 2020), [5, 6]), "row 5: `time` is about 3 periods after"),
        (np.arange(30) % 12, None),
        (np.random.default_rng(0).normal(size=30), None),
        (np.arange("2020-01", "2022-07", dtype="datetime64[M]"), None),
        (np.delete(np.arange("2020-01", "2022-07", dtype="datetime64[M]"), 9), "row 9: `time` is about 2 periods"),
        (np.busday_offset("2024-01-01", np.arange(30)), None),
    ],
    ids=["years", "reversed", "skipped years", "cycle", "covariate", "months", "skipped month", "business days"],
)
def test_a_time_input_checks_the_order_and_the_spacing(times, expected):
    is_date = times.dtype.kind == "M"
    row = f"input time{': date' * is_date}; y ~ Normal(phi * previous(y, 0), 1); return time, y"
    data = {"time": times.astype("datetime64[D]").astype(str) if is_date else times, "y": np.sin(range(len(times)))}
    notices = build_model(PRIOR, row).fit(data, progress=False).notices
    assert [expected in notice for notice in notices] == [True] * bool(expected)


def test_a_query_that_skips_periods_gets_a_notice_unless_the_program_reads_the_interval():
    data = {"year": np.arange(2000, 2012), "y": np.sin(range(12))}
    fit = build_model(PRIOR, "input year; y ~ Normal(phi * previous(y, 0), 1); return year, y").fit(data)
    assert not fit.predict({"year": [2012, 2013]}).notices
    assert "`year` is about 9 periods after" in fit.predict({"year": [2020]}).notices[0]
    row = "input year; y ~ Normal(phi * previous(y, 0), sqrt(year - previous(year, 1999))); return year, y"
    assert not build_model(PRIOR, row).fit(data).predict({"year": [2020]}).notices


def test_a_state_is_given_at_every_row_of_a_series_with_gaps():
    model = build_model(PRIOR, "level ~ Normal(phi * previous(level, 0), 1); y ~ Normal(level, 0.01); return y")
    fit = model.fit({"y": [1.0, np.nan, 2.0, np.nan]})
    np.testing.assert_allclose(fit.predict(target="level").mean[[0, 2]], [1, 2], atol=0.01)
    assert len(model.fit({"y": [1.0, 2.0, np.nan]}).predict(target="level").mean) == 1
    with pytest.raises(DataError, match=r"query, row 0: this query holds `y`"):
        fit.predict({"y": [1.0, 2.0]}, target="level")


def test_a_lag_that_only_a_derived_value_reads():
    model = build_model(PRIOR, "y ~ Normal(phi, 0.001); change = y - previous(y, 0); return y")
    table = model.fit({"y": [0.5, np.nan, 0.5]}, progress=False).predict({"day": [4]}, target="change").table()
    assert table.columns["step"].tolist() == [4]
    assert table.columns["sd"][0] == pytest.approx(0.001 * 1.5**0.5, rel=0.06)


def test_a_missing_value_upstream_of_a_given_one_is_refused():
    model = build_model(PRIOR, "x ~ Normal(phi * previous(x, 0), 1); y ~ Normal(x, 1); return x, y")
    with pytest.raises(DataError, match="row 1: `x` is missing, a later row reads it"):
        model.fit({"x": [1.0, np.nan, 2.0], "y": [1.0, 1.5, 2.0]})


@pytest.fixture(scope="module")
def fit():
    """Of a first-order autoregression, to a series that depends on the row two before."""
    values = np.random.default_rng(0).normal(size=120) * 0.6
    for index in range(2, len(values)):
        values[index] += 0.8 * values[index - 2]
    values[50] = np.nan
    return build_model(PRIOR, AUTOREGRESSION).fit({"y": values}, effort=0, progress=False)


def test_effort_0_steps_to_the_samplers(fit):
    assert "the samplers ran in place of effort 0" in fit.notices[-1]
    assert fit.predict().diagnostics.reliable


def test_analyses_of_independent_rows_are_refused(fit):
    for analyze in (ppl_pfn.explain, ppl_pfn.suggest):
        with pytest.raises(ProgramError, match="but here"):
            analyze(fit)
    with pytest.raises(OptionError, match="no group can be left out"):
        ppl_pfn.compare([fit], leave_out=np.arange(120) % 2)


def test_the_predictive_check_finds_a_missing_lag(fit):
    check = ppl_pfn.check_predictive(fit)
    assert "lag 2 autocorrelation" in np.array(check.names)[check.is_extreme]


def test_sensitivity_leaves_the_gaps_alone(fit):
    assert ppl_pfn.check_sensitivity(fit).scaled_priors == ("phi",)


def test_a_fan_chart_follows_the_data(fit):
    pytest.importorskip("matplotlib")
    prediction = fit.predict({"day": np.arange(4)})
    lines = {line.get_label(): line for line in ppl_pfn.plot(prediction, fit=fit).axes[0].lines}
    np.testing.assert_array_equal(lines["predicted"].get_xdata(), [121, 122, 123, 124])
    np.testing.assert_allclose(lines["predicted"].get_ydata(), prediction.quantile(0.5))
    np.testing.assert_array_equal(lines["data"].get_ydata()[:-4], fit.rows.target[20:])
