import numpy as np
import pytest

import ppl_pfn


def compute_deletion_effects(exact, design):
    """(query, row)"""
    return np.array([exact.predict(design)[0] - exact.without(i).predict(design)[0] for i in range(len(exact.y))]).T


def test_effects_are_those_of_real_deletions(line_fit, line_data, exact_line):
    x = np.array([-0.5, 3.0])
    found = ppl_pfn.explain(line_fit, {"x": x})
    exact = compute_deletion_effects(exact_line, np.vander(x, 2, increasing=True))
    assert found.refitted[-1] and found.refitted.sum() < 5
    assert found.row_effects[:, -1] == pytest.approx(exact[:, -1], abs=0.06)
    assert found.row_effects[:, :-1] == pytest.approx(exact[:, :-1], abs=0.015)
    slope = exact_line.weights()[0][1]
    assert found.input_effects[:, 0] == pytest.approx(slope * (x - line_data["x"].mean()), abs=0.03)
    table = found.table(top=1)
    assert table["name"][2:].tolist() == ["x", "row 19"]
    assert table["effect"][3] == found.row_effects[1, -1]


@pytest.mark.parametrize(("county", "level", "refitted"), [("_lone", 2, True), ("Aitkin", 1, False)])
def test_a_lone_row_is_refitted_only_where_it_matters(models, group_data, exact_groups, county, level, refitted):
    found = ppl_pfn.explain(models["groups"].fit(group_data), {"county": [county]})
    means = exact_groups.weights()[0]
    assert found.refitted[-1] == refitted
    assert found.row_effects == pytest.approx(compute_deletion_effects(exact_groups, np.eye(3)[[level]]), abs=0.07)
    assert found.input_effects[0, 0] == pytest.approx(means[level] - (exact_groups.design @ means).mean(), abs=0.05)


@pytest.mark.parametrize(("name", "classes", "statistic"), [("coin", 2, "mean"), ("die", 3, "P(y = 1)")])
def test_a_class_is_explained_by_its_probability(models, name, classes, statistic):
    y = np.array([1] * 9 + [0] * 5)
    found = ppl_pfn.explain(models[name].fit({"y": [*y, None]}))
    assert found.statistics == (statistic,)
    assert found.row_effects[0] == pytest.approx(10 / (14 + classes) - (10 - y) / (13 + classes), abs=0.008)


def test_a_target_with_no_mean_is_explained_by_a_probability(programs):
    model = ppl_pfn.parse(programs["flat"].replace("Normal(a,", "Cauchy(a,"))
    y = [0.1, 0.4, -0.3, 0.9, 0.2, -0.1, 0.6, 30.0]
    fit = model.fit({"y": [*y, None]})
    found, median = ppl_pfn.explain(fit), fit.predict().quantile(0.5)
    real = [model.fit({"y": [*y[:i], *y[i + 1 :], None]}).predict().cdf(median)[0] - 0.5 for i in range(len(y))]
    assert found.statistics[0].startswith("P(y > ")
    assert found.row_effects[0] == pytest.approx(real, abs=0.02)


def test_there_must_be_a_query(line_fit):
    with pytest.raises(ppl_pfn.DataError, match="no rows to explain"):
        ppl_pfn.explain(line_fit)
