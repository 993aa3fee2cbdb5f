"""A simulated clock advances by one tick at each reading, so that a timeout expires at a reproducible point."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import ppl_pfn
from ppl_pfn.utils import deadline

PROGRAM = """
def latent_prior():
    height ~ LogNormal(0, 1)
    rate ~ LogNormal(0, 1)
    return height, rate

def sample_single_example(height, rate):
    input x
    y ~ Normal(height * exp(-rate * x), 0.1)
    return x, y
"""
X = np.linspace(0, 3, 20)
DATA, QUERY = {"x": X, "y": 2 * np.exp(-X) + 0.1 * np.sin(9 * X)}, {"x": [0.5, 1.0]}
TICK = 0.01


@pytest.fixture
def model(monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(deadline, "time", SimpleNamespace(time=lambda: TICK * next(ticks)))
    return ppl_pfn.parse(PROGRAM)


def test_a_timeout_that_does_not_expire_changes_nothing(model):
    limited, unlimited = (model.fit(DATA, timeout=timeout).predict(QUERY) for timeout in (1e6, None))
    assert limited.diagnostics.reliable and np.array_equal(limited.mean, unlimited.mean)


def test_an_interrupted_first_effort_answers_and_fails_the_check(model):
    with pytest.warns(ppl_pfn.UnreliableWarning, match="timeout"):
        prediction = model.fit(DATA, effort=1, timeout=20 * TICK).predict(QUERY)
    assert prediction.diagnostics.effort == 1 and prediction.diagnostics.causes == (deadline.TIMEOUT_REASON,)
    assert prediction.mean == pytest.approx(2 * np.exp([-0.5, -1]), abs=0.1)


def test_after_the_grace_period_effort_0_answers_every_call(model, tmp_path):
    with deadline.limit_time(-10):
        fit = model.fit(DATA)
        prediction, left_out = fit.predict(QUERY), fit.leave_one_out()
        assert fit.latents(10)["rate"].shape == (10,) and fit.log_evidence_estimate[1] == deadline.TIMEOUT_REASON
        fit.save(tmp_path / "model.fit")
    assert prediction.diagnostics.effort == 0 and prediction.diagnostics.causes == (deadline.TIMEOUT_REASON,)
    assert prediction.mean == pytest.approx(2 * np.exp([-0.5, -1]), abs=0.1)
    assert not left_out.diagnostics.reliable and left_out.diagnostics.refits == 0 and len(left_out.table()) == len(X)
    assert fit.predict(QUERY).diagnostics.reliable
    assert ppl_pfn.load_fit(tmp_path / "model.fit").predict(QUERY).diagnostics.reliable


def test_a_cancelled_effort_leaves_the_answer_to_the_last_finished_one(model):
    fit = model.fit(DATA)
    with deadline.limit_time(0):
        result = fit._escalation.get_result(2)
        assert fit.predict(QUERY).diagnostics.reliable
    assert result.sampling is fit._escalation.first_result.sampling and result.failure_reason
    assert fit._escalation.get_result(2).sampling.effort == 2


def test_groups_that_have_not_started_get_an_error():
    fit = ppl_pfn.parse(PROGRAM).fit_by(DATA | {"site": ["a", "b"] * 10}, "site", timeout=1e-9, workers=1)
    assert all("timeout" in str(fit.predict(QUERY).errors[label]) for label in "ab")


@pytest.mark.parametrize(
    "options", [{"timeout": 0}, {"timeout": np.nan}, {"timeout": "5"}, {"timeout": 5, "engine": "nuts"}]
)
def test_an_invalid_timeout_is_refused(model, options):
    with pytest.raises(ppl_pfn.OptionError, match="timeout"):
        model.fit(DATA, **options)
