"""The analyses on labels, dates, crossed categories and censored rows."""

import numpy as np
import pytest
from scipy import stats

import ppl_pfn

WAITS = {"ended": [1, 0, 1, 1, 0, 1, 1, 0], "wait": [0.9, 2.0, 0.6, 1.4, 0.1, 0.8, 2.2, 1.5]}


@pytest.fixture
def picture():
    pytest.importorskip("matplotlib")

    def picture(result, fit=None):
        """All the text in it."""
        figure = ppl_pfn.plot(result, fit=fit)
        figure.draw_without_rendering()
        return {text.get_text() for text in figure.findobj(lambda artist: hasattr(artist, "get_text"))}

    return picture


@pytest.fixture(scope="module")
def survival():
    return ppl_pfn.parse("""
def latent_prior():
    rate ~ Gamma(4, 4)
    return rate

def sample_single_example(rate):
    input ended
    wait ~ RightCensored(Exponential(rate), event=ended)
    return ended, wait
""")


def test_a_target_of_labels(programs, picture):
    first, second = (
        ppl_pfn.parse(programs["die"].replace("Categorical(p)", f"Categorical(p, labels={labels})"))
        for labels in ('["ash", "elm", "oak"]', '["oak", "ash", "elm"]')
    )
    data = {"y": ["oak"] * 6 + ["ash", "elm", "elm", None]}
    fit = first.fit(data)
    assert set(ppl_pfn.simulate(first).table()["y"]) <= {"ash", "elm", "oak"}
    assert ppl_pfn.compare([fit, second.fit(data)]).difference[1] == pytest.approx(0, abs=0.3)
    table = ppl_pfn.explain(fit).table(1)
    assert table["statistic"][0] == "P(y = oak)" and table["values"][0] in ("y=ash", "y=elm")
    assert ppl_pfn.check(fit, simulations=10, nuts=False).passed
    assert "oak" in picture(fit.predict(), fit) & picture(ppl_pfn.simulate(first))


def test_a_date(programs, picture):
    text = programs["line"].replace("input x", "input x: date").replace("b * x", 'b * (x - date("2024-01-01")) / 365')
    days, query = ["2022-03-01", "2023-01-15", "2023-08-09", "2024-06-30"], {"x": ["2025-01-01", "2021-01-01"]}
    fit = ppl_pfn.parse(text).fit({"x": days, "y": [0, 1, 1.4, 2.3]})
    assert ppl_pfn.simulate(ppl_pfn.parse(text), query).table()["x"].tolist() == query["x"]
    assert ppl_pfn.suggest(fit, query).table()["x"].tolist() == ["2025-01-01"]
    assert ppl_pfn.explain(fit, query).table()["values"][0] == "2025-01-01"
    assert "2023" in picture(fit.predict(query), fit)


def test_crossed_categories(programs):
    text = programs["groups"].replace("a[county]", "a[county:year]").replace("return county,", "return county, year,")
    model = ppl_pfn.parse(text.replace("county: category", "county: category, year: category"))
    fit = model.fit({"county": ["a", "a", "b"], "year": [1, 2, 1], "y": [1, 2, 3]})
    assert ppl_pfn.prior(model).names == ("a[county:year=*]",)
    assert ppl_pfn.posterior(fit)["a[county:year=a:2]"].mean() == pytest.approx(2 * 16 / 17, abs=0.06)
    assert ppl_pfn.explain(fit, {"county": ["a"], "year": [2]}).find_top_rows(0, 1).tolist() == [1]


def test_a_censored_row_scores_the_probability_past_its_bound(survival):
    ended, wait = np.array(WAITS["ended"]), np.array(WAITS["wait"])
    distribution = stats.lomax(4 + ended.sum() - ended, scale=4 + wait.sum() - wait)
    exact = np.where(ended, distribution.logpdf(wait), distribution.logsf(wait))
    assert ppl_pfn.compare([survival.fit(WAITS)]).pointwise[0] == pytest.approx(exact, abs=0.05)


def test_censored_rows_are_never_taken_at_face_value(survival, picture):
    fit = survival.fit(WAITS)
    assert ppl_pfn.suggest(fit, {"other": [0]}, minimize=True).best == 0.6
    assert ppl_pfn.explain(fit, {"other": [0]}).inputs == ()
    assert ppl_pfn.simulate(survival, rows=3)[0]["ended"].tolist() == [1, 1, 1]
    assert ppl_pfn.check(fit, simulations=20, nuts=False).table()["verdict"].tolist() == ["skipped", "pass", "pass"]
    assert "censored" in picture(fit.predict(), fit)
