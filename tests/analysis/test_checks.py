import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy import special

import ppl_pfn
from ppl_pfn.analysis.checks.calibration import check_calibration, measure_uniformity
from ppl_pfn.analysis.checks.martingale import check_martingale
from ppl_pfn.analysis.checks.reference import check_agreement, compute_binned_divergences

QUERY = {"x": [-1.0, 2.0]}


def test_a_right_answer_passes_every_part(line_fit, exact_line):
    pytest.importorskip("numpyro")
    report = ppl_pfn.check(line_fit, QUERY, simulations=20)
    assert report.table()["verdict"].tolist() == ["pass"] * 3
    assert report.passed and report.reliable
    exact = exact_line.predict(np.vander(QUERY["x"], 2, increasing=True))[0]
    assert report.pointwise_table()["nuts_mean"] == pytest.approx(exact, abs=0.02)
    assert "R-hat 1.0" in report.nuts.detail


def test_the_divergence_is_that_of_two_normals(models):
    actual, expected = (models["flat"].fit({"y": [value] * 30 + [None]}).predict() for value in (0, 0.2))
    exact = 0.5 * (0.2 * 120 / 120.25) ** 2 / (0.25 + 1 / 120.25)
    assert compute_binned_divergences(actual, expected) == pytest.approx([exact], rel=0.1)


def test_a_wrong_answer_fails_beside_nuts(models):
    pytest.importorskip("numpyro")
    fit, wrong = (models["coin"].fit({"y": [1] * heads + [0] * (10 - heads) + [None]}) for heads in (8, 5))
    found = check_agreement(fit, wrong.predict(), 0.0)
    assert found.outcome == "fail"
    assert found.statistic == pytest.approx(special.rel_entr([0.75, 0.25], 0.5).sum(), rel=0.15)


def test_without_nuts_the_reason_is_given(line_fit, programs, monkeypatch):
    monkeypatch.setitem(sys.modules, "ppl_pfn.samplers.nuts.nuts", None)
    found = check_agreement(line_fit, line_fit.predict(QUERY), 0.0)
    assert found.outcome == "skipped" and "[reference]" in found.detail


def test_nuts_does_not_apply_to_a_simulator(programs):
    pytest.importorskip("numpyro")
    model = ppl_pfn.parse(programs["flat"].replace("y ~ Normal(a, 0.5)", "e ~ Normal(a, 1)\n    y = e + sin(e)"))
    fit = model.fit({"y": [0.3, None]})
    found = check_agreement(fit, fit.predict(), 0.0)
    assert found.outcome == "skipped" and "NUTS cannot apply" in found.detail


@pytest.mark.parametrize("shared", [0.0, 0.5, 1.0])
def test_calibration_has_its_stated_false_alarm_rate(shared):
    """However much of their uncertainty the rows of a data set share."""
    rng = np.random.default_rng(0)
    noise = np.sqrt(shared) * rng.normal(size=(1000, 40, 1)) + np.sqrt(1 - shared) * rng.normal(size=(1000, 40, 32))
    assert np.mean([np.greater(*measure_uniformity(scores)) for scores in special.ndtr(noise)]) <= 0.02


def test_calibration_catches_an_overconfident_predictor(models, programs, line_data, monkeypatch):
    fit, narrow = models["line"].fit(line_data), ppl_pfn.parse(programs["line"].replace("0.5", "0.35"))
    monkeypatch.setattr(fit, "refit", lambda rows, seed, **_: narrow.fit_rows(rows, fit.options))
    assert check_calibration(fit, fit.observed, 20).outcome == "fail"


def test_classes_are_calibrated_and_a_martingale(models):
    report = ppl_pfn.check(models["coin"].fit({"y": [1, 1, 1]}), simulations=20, nuts=False)
    assert report.table()["verdict"].tolist() == ["skipped", "pass", "pass"]


def test_the_martingale_test_catches_a_predictor_that_drifts(models, monkeypatch):
    fit = models["flat"].fit({"y": [0.1] * 8 + [None]})
    original_refit = fit.refit
    monkeypatch.setattr(
        fit, "refit", lambda rows, seed: original_refit(replace(rows, target=rows.target + 0.1 * (len(rows) - 8)), seed)
    )
    assert check_martingale(fit, fit.predict()).outcome == "fail"


def test_inputs_that_are_evidence_skip_the_martingale_test(programs):
    fit = ppl_pfn.parse(programs["line"].replace("input x", "x ~ Normal(a, 1)")).fit({"x": [1], "y": [1]})
    assert check_martingale(fit, fit.predict(QUERY)).outcome == "skipped"
