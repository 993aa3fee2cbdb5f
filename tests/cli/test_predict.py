import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats

import ppl_pfn
from ppl_pfn.diagnostics import predictive_error
from ppl_pfn.network.runtime import DEFAULT_WEIGHTS_PATH

PREDICT = ("predict", "line.ppl", "data.csv", "--format", "csv")
X, Y = np.arange(5.0), np.array([1.1, 2.9, 5.2, 6.8, 9.1])


def compute_exact_predictive(x, y, at, noise=0.5):
    design, rows = (np.stack([np.ones(len(v)), v], axis=1) for v in (x, at))
    covariance = np.linalg.inv(design.T @ design / noise**2 + np.eye(2) / 25)
    variance = np.einsum("qi,ij,qj->q", rows, covariance, rows) + noise**2
    return stats.norm(rows @ covariance @ design.T @ y / noise**2, np.sqrt(variance))


def assert_close(outcome, truth):
    for name, value in {"mean": truth.mean(), "sd": truth.std(), "q5": truth.ppf(0.05), "q95": truth.ppf(0.95)}.items():
        assert (abs(outcome.column(name) - value) < 0.15 * truth.std()).all(), name


@pytest.mark.parametrize(
    ("engine", "expected_text"), [("pfn", "; the transformer was not needed"), ("particles", ", with no network")]
)
def test_queries_get_the_conjugate_answer(cli, engine, expected_text):
    outcome = cli(*PREDICT, "--query", "query.csv", "--engine", engine)
    assert outcome.code == 0
    assert outcome.out.startswith("x,mean,sd,q5,q50,q95\n")
    assert outcome.column("x").tolist() == [5, -1.5]
    assert_close(outcome, compute_exact_predictive(X, Y, np.array([5, -1.5])))
    for text in (
        expected_text,
        "at effort 1",
        "Observed: 5 rows",
        "2 rows of query.csv",
        "new observation",
        "Check passed",
    ):
        assert text in outcome.err


def test_nuts_reports_its_diagnostics(cli):
    outcome = cli(*PREDICT, "--query", "query.csv", "--engine", "nuts")
    assert_close(outcome, compute_exact_predictive(X, Y, np.array([5, -1.5])))
    assert all(text in outcome.err for text in ("NUTS", "R-hat 1.0", "ESS", "0 divergences"))
    assert "transformer" not in outcome.err


def test_empty_targets_are_the_queries_and_are_counted(cli, write):
    write("data.csv", "x,y\n7,\n0,1.1\n1,2.9\n6,NA\n2,5.2\n")
    outcome = cli(*PREDICT)
    assert outcome.column("x").tolist() == [7, 6]
    assert "Observed: 3 rows. Queries: 2 rows whose `y` is empty." in outcome.err
    assert "Not used: 2 rows whose `y` is empty" in cli(*PREDICT, "--query", "query.csv").err


def test_with_no_queries_each_row_is_left_out_beside_its_target(cli):
    outcome = cli(*PREDICT)
    assert outcome.column("y").tolist() == Y.tolist()
    means = [compute_exact_predictive(np.delete(X, row), np.delete(Y, row), X[[row]]).mean()[0] for row in range(5)]
    assert outcome.column("mean") == pytest.approx(means, abs=0.12)
    assert "left out in turn" in outcome.err


def test_with_no_data_the_answer_is_the_priors(cli):
    outcome = cli("predict", "line.ppl", "--query", "query.csv", "--format", "csv")
    assert_close(outcome, compute_exact_predictive(X[:0], Y[:0], np.array([5, -1.5])))


def test_constants_quantiles_and_a_file_after_an_option(cli):
    arguments = ("--set", "NOISE=2", "data.csv", "--query", "query.csv", "--quantiles", "0.025,0.9", "--format", "csv")
    outcome = cli("predict", "line.ppl", *arguments)
    assert list(outcome.rows[0]) == ["x", "mean", "sd", "q2.5", "q90"]
    assert outcome.column("q90") == pytest.approx(
        compute_exact_predictive(X, Y, np.array([5, -1.5]), 2).ppf(0.9), abs=0.4
    )


def test_the_seed_decides_the_output(cli):
    assert cli(*PREDICT, "--seed", 1).out == cli(*PREDICT, "--seed", 1).out != cli(*PREDICT, "--seed", 2).out


def test_other_weights_are_used_and_named(cli):
    outcome = cli(*PREDICT, "--weights", DEFAULT_WEIGHTS_PATH)
    assert outcome.out == cli(*PREDICT).out
    assert f"with the weights {DEFAULT_WEIGHTS_PATH}" in outcome.err


def test_a_class_has_probabilities_and_inputs_never_hide_results(cli, write):
    write(
        "class.ppl",
        "def latent_prior():\n    p ~ Beta(1, 1)\n    return p\n"
        "def sample_single_example(p):\n    input mean\n    input v[2]\n    y ~ Bernoulli(p)\n    return mean, v, y\n",
    )
    write("data.csv", "mean,v1,v2,y\n" + "0,0,0,1\n" * 3 + "7,8,9,\n")
    [row] = json.loads(cli("predict", "class.ppl", "data.csv", "--format", "json").out)
    assert list(row) == ["input_mean", "v[0]", "v[1]", "mean", "sd", "q5", "q50", "q95", "p0", "p1"]
    assert (row["input_mean"], row["v[1]"]) == (7, 9)
    assert (row["p0"], row["p1"]) == pytest.approx((0.2, 0.8), abs=0.02)


def test_a_conflict_is_named(cli, write):
    write("data.csv", "x,y\n" + "".join(f"{x},{x}\n" for x in range(30)) + "3,9\n")
    assert "warning: data.csv, line 32: the data conflict" in cli(*PREDICT, "--query", "query.csv").err


@pytest.mark.parametrize(("effort", "code", "kind"), [("auto", 3, "error"), (3, 3, "error"), (1, 0, "warning")])
def test_a_failed_check_still_prints_and_names_the_rows(cli, monkeypatch, effort, code, kind):
    monkeypatch.setattr(predictive_error, "MIN_ESS", np.inf)
    outcome = cli(*PREDICT, "--query", "query.csv", "--effort", effort)
    assert (outcome.code, len(outcome.rows)) == (code, 2)
    assert f"{kind}: the check failed: query.csv, lines 2, 3: the ESS is below" in outcome.err
    assert "Check passed" not in outcome.err
    assert "the prediction is not reliable" not in outcome.err


@pytest.mark.parametrize(
    ("arguments", "code", "expected_text"),
    [
        ("line.ppl absent.csv", 1, "absent.csv: cannot read the file"),
        ("absent.ppl data.csv", 1, "absent.ppl: cannot read the file"),
        ("data.csv line.ppl", 2, "Name the program first"),
        ("line.ppl data.csv --query=", 2, "is empty"),
        ("line.ppl query.csv", 1, "there is no column 'y'"),
        ("line.ppl data.csv --weights query.csv", 1, "not a file of ppl-pfn weights"),
        ("line.ppl data.csv --by x --weights query.csv", 1, "not a file of ppl-pfn weights"),
        ("line.ppl data.csv --by site", 1, "there is no column 'site'"),
        ("line.ppl", 2, "name a file of data"),
        ("line.ppl data.csv --by y", 2, "it is the target"),
        ("line.ppl data.csv --by x --workers 0", 2, "at least 1"),
        ("line.ppl data.csv --workers 2", 2, "need --by"),
        ("line.ppl data.csv --set NOISY=1", 2, "NOISE"),
        ("line.ppl data.csv --set NOISE", 2, "as in K=4"),
        ("line.ppl data.csv --quantiles 5,95", 2, "strictly between 0 and 1"),
        ("line.ppl data.csv --effort 4", 2, "invalid choice"),
        ("line.ppl data.csv --seed -1", 2, "at least 0"),
        ("line.ppl data.csv --format xlsx", 2, "needs --output"),
    ],
)
def test_a_mistake_gets_a_message_and_no_results(cli, arguments, code, expected_text):
    outcome = cli("predict", *arguments.split())
    assert (outcome.code, outcome.out) == (code, "")
    assert outcome.err.startswith("error: ")
    assert expected_text in outcome.err


def test_a_missing_extra_is_answered_with_its_install_command(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "xlsxwriter", None)
    outcome = cli(*PREDICT[:3], "--output", "out.xlsx")
    assert outcome.code == 1
    assert 'pip install ".[files]"' in outcome.err
    assert not Path("out.xlsx").exists()


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frame_comes_back_as_the_kind_that_came_in(write, make):
    model, data = ppl_pfn.load("line.ppl"), make({"x": X, "y": Y})
    fit = model.fit(data)
    for prediction in (fit.predict(), fit.predict({"x": [1]}), model.fit("data.csv").predict(data)):
        frame = prediction.to_frame()
        assert type(frame) is type(data)
        assert np.array(frame["mean"]).tolist() == prediction.mean.tolist()
    assert type(model.fit_by(data, "x").predict({"x": [1]}).to_frame()) is type(data)


def test_no_queries_give_a_table_with_no_rows(cli, write):
    write("query.csv", "x\n")
    assert cli(*PREDICT, "--query", "query.csv").out == "x,mean,sd,q5,q50,q95\n"
    assert json.loads(cli(*PREDICT[:3], "--query", "query.csv", "--format", "json").out) == []


def test_help_version_and_completion(cli):
    assert "predict" in cli("--help").out
    assert "--quantiles" in cli("predict", "--help").out
    assert cli("--version").out.startswith("ppl-pfn 0.")
    assert "ppl-pfn" in cli("completion", "bash").out
    assert cli().code == cli("predikt").code == 2
