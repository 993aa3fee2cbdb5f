import numpy as np
import pytest
from scipy import stats

import ppl_pfn


def compute_exact_scores(exact):
    return np.array([stats.norm.logpdf(y, *exact.without(i).predict(exact.design[i])) for i, y in enumerate(exact.y)])


def test_scores_are_those_of_exact_refits(models, line_fit, line_data, exact_line, conjugate):
    comparison = ppl_pfn.compare({"flat": models["flat"].fit(line_data), "line": line_fit})
    line, flat = compute_exact_scores(exact_line), compute_exact_scores(conjugate(np.ones((20, 1)), line_data["y"]))
    assert comparison.names == ("line", "flat")
    assert comparison.refits[0] >= 1
    assert comparison.pointwise[0] == pytest.approx(line, abs=0.1)
    assert comparison.pointwise_table()["flat"][:-1] == pytest.approx(flat[:-1], abs=0.15)
    assert comparison.elpd[0] == pytest.approx(line.sum(), abs=0.3)
    assert comparison.se[0] == pytest.approx(20 * stats.sem(line), rel=0.05)
    assert comparison.difference == pytest.approx([0, (flat - line).sum()], rel=0.05)
    assert comparison.difference_se == pytest.approx([0, 20 * stats.sem(flat - line)], rel=0.05)


def test_a_level_with_one_row_does_not_leak(models, group_data, exact_groups):
    comparison = ppl_pfn.compare([models["groups"].fit(group_data)])
    assert comparison.pointwise[0] == pytest.approx(compute_exact_scores(exact_groups), abs=0.1)


def test_fits_of_one_name_stay_apart(line_fit):
    assert ppl_pfn.compare([line_fit, line_fit]).names == ("<program> (1)", "<program> (2)")


def test_other_targets_and_other_rows_are_refused(models, programs, line_fit, line_data):
    other = ppl_pfn.parse(programs["flat"].replace("y ~", "x ~").replace("return y", "return x"))
    with pytest.raises(ppl_pfn.DataError, match=r"predicts `y` and .* predicts `x`"):
        ppl_pfn.compare([line_fit, other.fit(line_data)])
    with pytest.raises(ppl_pfn.DataError, match="different rows"):
        ppl_pfn.compare([line_fit, models["flat"].fit({"y": line_data["y"][1:]})])


def test_a_mass_is_not_compared_with_a_density(models, programs):
    hurdle = ppl_pfn.parse(
        programs["flat"].replace("y ~", "zero ~ Bernoulli(0.3)\n    if zero:\n        y = 0\n    else:\n        y ~")
    )
    for model, data, row in ((models["coin"], {"y": [1, 0, 1]}, 0), (hurdle, {"y": [0.5, 0, 0.7]}, 1)):
        with pytest.raises(
            ppl_pfn.DataError, match=f"row {row}: b gives the target a probability and a gives it a density"
        ):
            ppl_pfn.compare({"a": models["flat"].fit(data), "b": model.fit(data)})
    positive = {"y": [0.5, 0.9, 0.7]}
    difference = ppl_pfn.compare([models["flat"].fit(positive), hurdle.fit(positive)]).difference[1]
    assert difference == pytest.approx(3 * np.log(0.7), abs=0.1)


def test_a_test_set_gets_the_exact_predictive_scores(models, line_fit, line_data, exact_line, conjugate):
    x, y = np.array([0.5, -1, 2]), np.array([1.4, 0.2, 2.7])
    fits = {"flat": models["flat"].fit(line_data), "line": line_fit}
    comparison = ppl_pfn.compare(fits, {"x": [9, *x], "y": [None, *y]})
    line = stats.norm.logpdf(y, *exact_line.predict(np.vander(x, 2, increasing=True)))
    flat = stats.norm.logpdf(y, *conjugate(np.ones((20, 1)), line_data["y"]).predict(np.ones((3, 1))))
    assert (comparison.names, comparison.rows.numbers.tolist()) == (("line", "flat"), [1, 2, 3])
    assert comparison.pointwise == pytest.approx(np.array([line, flat]), abs=0.05)
    assert comparison.notices == ("query: did not score 1 row whose `y` is empty.",)
    assert "favour overfitting" in ppl_pfn.compare(fits, line_data).notices[0]


def test_a_censored_test_row_scores_its_side_of_the_bound(programs, conjugate):
    row = "input cut\n    y ~ RightCensored(Normal(a, 0.5), censored=cut)\n    return cut, y"
    model = ppl_pfn.parse(programs["flat"].replace("y ~ Normal(a, 0.5)\n    return y", row))
    comparison = ppl_pfn.compare([model.fit({"cut": [0, 0], "y": [1, 2]})], {"cut": [0, 1], "y": [1.7, 1.7]})
    exact = stats.norm(*conjugate(np.ones((2, 1)), np.array([1, 2])).predict(np.ones(1)))
    assert comparison.pointwise[0] == pytest.approx([exact.logpdf(1.7), exact.logsf(1.7)], abs=0.05)


def test_any_iterable_and_any_keys_serve(line_fit):
    assert len(ppl_pfn.compare(fit for fit in (line_fit, line_fit)).names) == 2
    assert ppl_pfn.compare({1: line_fit, 2: line_fit}).names == ("1", "2")
