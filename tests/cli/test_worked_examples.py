"""The commands of docs/examples.md, against closed forms and the figures on that page."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/examples.md").read_text(encoding="utf-8")


@pytest.fixture
def run_example(cli):
    """Runs the page's commands for one example, and returns the outcome of each that prints a table."""

    def run_example(name):
        shutil.copytree(ROOT / "examples" / name, name)
        assert Path(name, "model.ppl").read_text(encoding="utf-8").split("\n", 1)[1] in PAGE
        commands = [line.split()[1:] for line in PAGE.splitlines() if line.startswith("ppl-pfn ") and name in line]
        outcomes = [cli(*command, *["--format", "csv"] * (command[0] != "fit")) for command in commands]
        assert [outcome.code for outcome in outcomes] == [0] * len(commands)
        return [outcome for outcome in outcomes if outcome.out]

    return run_example


def test_ab_decision(run_example):
    posterior, rollout = run_example("ab_test")
    totals = pd.read_csv("ab_test/data.csv").groupby("variant").sum()
    a, b, c = (stats.beta(2 + row.orders, 38 + row.visitors - row.orders) for row in totals.itertuples())
    means = dict(zip((row["latent"] for row in posterior.rows), posterior.column("mean"), strict=True))
    assert means["lift"] == pytest.approx(b.mean() - a.mean(), abs=4e-4)
    best = b.expect(lambda rate: a.cdf(rate) * c.cdf(rate), lb=0.02, ub=0.08)
    assert means["best[variant=B]"] == pytest.approx(best, abs=0.01)
    orders = [stats.betabinom(100_000, *rate.args) for rate in (a, b)]
    assert rollout.column("mean")[0] == pytest.approx(orders[1].mean() - orders[0].mean(), abs=40)
    assert rollout.column("sd")[0] == pytest.approx(np.hypot(orders[0].std(), orders[1].std()), rel=0.05)


def test_poststratification(run_example):
    national, regional = run_example("poststratification")
    assert national.column("mean")[0] == pytest.approx(0.49, abs=0.01)
    assert national.column("sd")[0] == pytest.approx(0.024, rel=0.1)
    assert [row["region"] for row in regional.rows] == ["north", "east", "south", "west"]
    population = pd.read_csv("poststratification/census.csv")["people"].sum()
    assert regional.column("mean").sum() / population == pytest.approx(national.column("mean")[0], abs=0.002)


def test_missing_predictors(run_example):
    predicted, imputed = run_example("missing_predictors")
    np.testing.assert_allclose(predicted.column("sd"), [8.6, 10.4], rtol=0.03)
    assert "`bmi` in 5 rows" in predicted.err
    assert len(imputed.rows) == 5
    assert imputed.column("mean").argmax() == imputed.column("pressure").argmax()


def test_each_group_of_by_is_aggregated_as_if_fitted_alone(cli, write):
    write("sites.csv", "site,x,y\na,0,1\nb,0,5\na,1,3\nb,1,4\n")
    write("cells.csv", "x,n,kind\n1,2,u\n2,1,v\n3,0.5,u\n")
    options = ["--query", "cells.csv", "--expected", "--aggregate", "--row-weights", "n", "--group", "kind"]
    grouped = cli("predict", "line.ppl", "sites.csv", "--by", "site", *options, "--format", "csv")
    alone = cli("predict", "line.ppl", write("b.csv", "x,y\n0,5\n1,4\n"), *options, "--format", "csv")
    assert [row["site"] + row["kind"] for row in grouped.rows] == ["au", "av", "bu", "bv"]
    assert grouped.column("mean")[2:].tolist() == alone.column("mean").tolist()


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        (["--group", "x"], 2, "need --aggregate"),
        (["--target", "slop"], 2, "Did you mean `slope`"),
        (["--aggregate", "--row-weights", "absent"], 1, "no column 'absent'"),
        (["--aggregate", "--row-weights", "n"], 1, "line 3, column 'n'"),
    ],
)
def test_invalid_options(cli, write, options, code, message):
    outcome = cli("predict", "line.ppl", "data.csv", "--query", write("cells.csv", "x,n\n1,2\n2,\n"), *options)
    assert (outcome.code, outcome.out) == (code, "")
    assert message in outcome.err


@pytest.mark.parametrize("options", [["--expected"], ["--target", "slope"], ["--aggregate", "--group", "x"]])
def test_plot(cli, options):
    assert cli("predict", "line.ppl", "data.csv", "--query", "query.csv", *options, "--plot", "out.svg").code == 0
    label = {"--expected": "E[y]", "--target": "slope", "--aggregate": "sum of y"}[options[0]]
    assert label in Path("out.svg").read_text(encoding="utf-8")


def test_compare_reports_the_bayes_factor(cli, write):
    write("wide.ppl", Path("line.ppl").read_text(encoding="utf-8").replace("NOISE = 0.5", "NOISE = 3"))
    outcome = cli("compare", "line.ppl", "wide.ppl", "data.csv", "--evidence", "--format", "csv")
    data = pd.read_csv("data.csv")
    prior = 25 * (1 + np.outer(data.x, data.x))
    expected = [stats.multivariate_normal(cov=prior + noise**2 * np.eye(5)).logpdf(data.y) for noise in (0.5, 3)]
    np.testing.assert_allclose(outcome.column("log_evidence"), expected, atol=0.05)
    assert "The Bayes factor of line.ppl over wide.ppl" in outcome.err
