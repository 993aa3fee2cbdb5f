import io
import sys

import numpy as np
import pytest

import ppl_pfn

matplotlib = pytest.importorskip("matplotlib")


def draw_figure(result, **options):
    figure = ppl_pfn.plot(result, **options)
    figure.savefig(io.BytesIO(), format="png", dpi=20)
    return figure


def test_the_band_is_the_exact_one(line_fit, exact_line):
    left, right = draw_figure(line_fit.predict({"x": [0.5]}), fit=line_fit).axes
    x, median = left.lines[0].get_data()
    assert median == pytest.approx(exact_line.predict(np.vander(x, 2, increasing=True))[0], abs=0.06)
    assert len(left.collections[0].get_offsets()) == 20
    assert np.trapezoid(*right.lines[0].get_data()[::-1]) == pytest.approx(1, abs=0.01)


def test_labels_are_never_mathematics_and_no_global_state_is_touched(programs, group_data):
    before, had_pyplot = dict(matplotlib.rcParams), "matplotlib.pyplot" in sys.modules
    text = (
        programs["groups"]
        .replace("county: category", "county: category, x")
        .replace("a[county], 0.5", "a[county] + x, 1")
    )
    model = ppl_pfn.parse(text.replace("y ~", "`$y^$` ~").replace("return county, y", "return county, x, `$y^$`"))
    fit = model.fit({"county": group_data["county"], "x": np.arange(8) / 9, "$y^$": group_data["y"]})
    query = {"county": ["$5 to $9^"], "x": [0.5]}
    legend = draw_figure(fit.predict(query), fit=fit).axes[0].get_legend()
    assert {r"\$5 to \$9^", " _lone"} <= {text.get_text() for text in legend.texts}
    for result in (ppl_pfn.posterior(fit), ppl_pfn.explain(fit, query), ppl_pfn.compare({"$a^$": fit, "$b^$": fit})):
        draw_figure(result)
    assert dict(matplotlib.rcParams) == before and ("matplotlib.pyplot" in sys.modules) == had_pyplot


@pytest.mark.parametrize("name", ["coin", "die", "flat"])
def test_programs_with_no_inputs(models, name):
    fit = models[name].fit({"y": [1, 0, 1, 1, 0, 1]})
    draw_figure(fit.predict({"y": [None]}))
    draw_figure(fit.predict(), fit=fit)
    draw_figure(ppl_pfn.simulate(models[name], count=3))


def test_a_prior_that_overflows(programs):
    model = ppl_pfn.parse(programs["flat"].replace("Normal(a,", "Normal(exp(400 * a),"))
    assert "overflow" in draw_figure(ppl_pfn.simulate(model, count=20)).axes[1].get_title("left")


def test_a_file_has_the_kind_that_its_name_says(models, tmp_path):
    latents = ppl_pfn.prior(models["coin"])
    for name, start in {"a.png": b"\x89PNG", "a.SVG": b"<?xml", "a.pdf": b"%PDF"}.items():
        ppl_pfn.plot(latents, tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(start)
    with pytest.raises(ppl_pfn.OptionError, match="must end in"):
        ppl_pfn.plot(latents, tmp_path / "data.csv")
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("offset", [0, 0.25])
def test_curve_resolves_52_weekly_cycles(programs, offset):
    model = ppl_pfn.parse(programs["line"].replace("b * x", "b * sin(2 * pi * x / 7)"))
    x = np.arange(364) + offset
    fit = model.fit({"x": x, "y": 3 * np.sin(2 * np.pi * x / 7) + np.random.default_rng(0).normal(0, 0.5, 364)})
    grid, median = draw_figure(fit.predict({"x": [100]}), fit=fit).axes[0].lines[0].get_data()
    assert np.interp(x, grid, median) == pytest.approx(3 * np.sin(2 * np.pi * x / 7), abs=0.25)


@pytest.fixture(scope="module")
def three_input_fit(programs):
    text = (
        programs["groups"].replace("county: category", "county: category, u, v").replace("county, y", "county, u, v, y")
    )
    rng = np.random.default_rng(1)
    county, u, v = np.repeat(["north", "south", "south"], 7), rng.normal(size=21), np.arange(21.0)
    data = {"county": county, "u": u, "v": v, "y": (county == "south") + u + v + rng.normal(0, 0.5, 21)}
    return ppl_pfn.parse(text.replace("a[county], 0.5", "a[county] + u + v, 0.5")).fit(data)


def test_chosen_axis_holds_other_inputs_at_their_medians(three_input_fit):
    fit = three_input_fit
    axes = draw_figure(fit.predict({"county": ["north"], "u": [0], "v": [10]}), fit=fit, x="u", group="county").axes[0]
    assert axes.get_xlabel() == "u\n(at v = 10)"
    for line, intercept in zip(axes.lines, fit.latents()["a"].mean(axis=0), strict=True):
        u, median = line.get_data()
        assert median == pytest.approx(intercept + u + 10, abs=0.08)
    axes = draw_figure(fit.predict(), fit=fit, x="county", group="v").axes[0]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["north", "south"]
    assert {"v = 2", "v = 10", "v = 18"} <= {text.get_text() for text in axes.get_legend().texts}
    with pytest.raises(ppl_pfn.OptionError, match="not an input"):
        ppl_pfn.plot(fit.predict(), x="w")


def test_queries_are_labelled_by_the_inputs_that_differ(three_input_fit):
    left, right = draw_figure(three_input_fit.predict({"county": ["north", "south"], "u": [0.5, 1], "v": [3, 3]})).axes
    expected = ["county = north, u = 0.5", "county = south, u = 1"]
    assert [label.get_text() for label in left.get_yticklabels()] == expected
    assert [text.get_text() for text in right.get_legend().texts] == expected
