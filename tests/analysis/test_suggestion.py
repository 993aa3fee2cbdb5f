import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import ppl_pfn


@pytest.mark.parametrize("sign", [1, -1])
def test_expected_improvement_is_the_closed_form(line_fit, line_data, exact_line, sign):
    x = np.array([-1.5, -0.5, 2, 7, 7.5])
    found = ppl_pfn.suggest(line_fit, {"x": x}, minimize=sign < 0)
    mean, sd = exact_line.predict(np.vander(x, 2, increasing=True))
    z = (sign * mean - np.max(sign * line_data["y"])) / sd
    exact = sd * (z * stats.norm.cdf(z) + stats.norm.pdf(z))
    assert found.improvement == pytest.approx(exact, abs=0.02)
    assert found.probability == pytest.approx(stats.norm.cdf(z), abs=0.02)
    assert found.table()["x"].tolist() == [x[exact.argmax()]]


def test_a_batch_passes_over_near_copies(models):
    fit = models["curve"].fit({"x": [0], "y": [0.5]})
    found = ppl_pfn.suggest(fit, {"x": [-9, -9.01, -9.02, 9, 9.01, 9.02, 0]}, count=2)
    assert sorted(found.chosen // 3) == [0, 1]
    pairs = np.random.default_rng(0).normal(0, np.hypot(1, 0.05), (200_000, 2))
    assert found.added.sum() == pytest.approx(np.maximum(pairs.max(axis=1) - 0.5, 0).mean(), rel=0.1)


def test_a_batch_from_many_candidates_reaches_both_peaks(models):
    fit = models["curve"].fit({"x": [-4, 0, 4], "y": [-1, 1, -1]})
    x = np.linspace(-4, 4, 400)
    assert np.prod(x[ppl_pfn.suggest(fit, {"x": x}, count=2).chosen]) < 0


def test_hopeless_candidates_are_ranked_by_their_means(line_fit):
    found = ppl_pfn.suggest(line_fit, {"x": [-6, -4, -5]}, count=3)
    assert found.chosen.tolist() == [1, 2, 0]
    assert "no candidate" in found.notices[0]


def test_with_no_data_the_prior_chooses(models):
    assert ppl_pfn.suggest(models["line"].fit(), {"x": [0, 3, 1]}).chosen.tolist() == [1]


def test_refusals(models, line_fit):
    with pytest.raises(ppl_pfn.OptionError, match="no order"):
        ppl_pfn.suggest(models["die"].fit({"y": [1, None]}))
    with pytest.raises(ppl_pfn.OptionError, match="candidates number 1"):
        ppl_pfn.suggest(line_fit, {"x": [1]}, count=2)


def test_the_example_runs():
    regrets = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "bayesian_optimisation.py"))["regrets"]
    regrets.__globals__["BUDGET"] = 6
    assert min(regrets(0)) >= 0


def test_ordered_classes_can_improve(programs):
    model = ppl_pfn.parse(programs["line"].replace("Normal(a + b * x, 0.5)", "OrderedLogistic(a + b * x, [-1, 1, 4])"))
    fit = model.fit({"x": [-2, -1, 0, 1, 2], "y": [0, 0, 1, 2, 2]})
    assert ppl_pfn.suggest(fit, {"x": [0, 4, -4]}).chosen.tolist() == [1]
