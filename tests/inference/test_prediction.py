"""The methods of a prediction agree with each other."""

import pickle
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate

import ppl_pfn
from ppl_pfn.inference.options import Options
from ppl_pfn.training.tasks import sample_task

LEVELS = np.array([0.02, 0.2, 0.5, 0.8, 0.98])


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 5000), st.sampled_from([0, 1]))
def test_cdf_quantiles_and_samples_agree_on_generated_programs(seed, effort):
    task = sample_task(seed, queries=3, max_rows=20)
    fit = ppl_pfn.parse(task.program.source.text).fit_rows(task.observed, Options(effort=effort))
    with warnings.catch_warnings(action="ignore", category=ppl_pfn.UnreliableWarning):
        prediction = fit.predict_rows(task.queries.take(slice(1)))
    quantiles = prediction.chunks[-1].predictive.quantile(LEVELS).T
    reached = prediction.cdf(quantiles)
    just_below = quantiles - 1e-6 * (np.abs(quantiles - quantiles[:, 2:3]) + 1e-3 * np.abs(quantiles) + 1e-9)
    assert np.all(np.diff(quantiles) >= 0) and np.all(np.diff(reached) >= 0)
    assert np.all(reached > LEVELS - 2e-3) and np.all(prediction.cdf(just_below) < LEVELS + 2e-3)
    assert np.isfinite(prediction.log_prob(quantiles)).all()
    assert (prediction.sample(2000) <= quantiles).mean(axis=0) == pytest.approx(reached[0], abs=0.03)


@pytest.mark.parametrize("effort", [0, 1])
def test_the_unrefined_density_integrates_to_the_cdf_and_the_moments(line, line_data, effort):
    prediction = line.fit(line_data, effort=effort).predict({"x": [3.0]})
    grid = np.linspace(*prediction.quantile([1e-6, 1 - 1e-6])[0], 8000)
    density = np.exp(prediction.chunks[-1].predictive.estimate_log_prob(grid[:, None])[0, :, 0])
    assert integrate.cumulative_trapezoid(density, grid) == pytest.approx(prediction.cdf(grid[None, 1:])[0], abs=3e-3)
    mean = np.trapezoid(grid * density, grid)
    sd = np.sqrt(np.trapezoid((grid - mean) ** 2 * density, grid))
    assert prediction.mean[0] == pytest.approx(mean, abs=0.02 * sd)
    assert prediction.sd[0] == pytest.approx(sd, rel=0.03)


def test_masses_sum_to_the_cdf(model):
    program = model("m ~ LogNormal(3, 1); return m", "n ~ NegativeBinomial2(m, 3); return n")
    prediction, counts = program.fit({"n": [12, 40, 25]}).predict({"row": [0]}), np.arange(200.0)[None]
    unrefined = prediction.chunks[-1].predictive.estimate_log_prob(counts.T)[0, :, 0]
    assert np.exp(unrefined).cumsum() == pytest.approx(prediction.cdf(counts)[0], abs=1e-6)
    assert np.exp(prediction.log_prob(counts)).cumsum() == pytest.approx(prediction.cdf(counts)[0], abs=3e-3)
    assert prediction.log_prob([[2.5, -1]]).max() == -np.inf


def test_draws_share_latents_and_unseen_levels(model):
    program = model("a[g] ~ Normal(0, 2); return a", "input g: category; y ~ Normal(a[g], 1); return g, y")
    draws = program.fit({"g": ["a"], "y": [1.0]}).predict({"g": ["a", "a", "new", "new", "other"]}).sample(4000)
    expected = np.eye(5)
    expected[0, 1] = expected[1, 0] = 0.8 / 1.8
    expected[2, 3] = expected[3, 2] = 4 / 5
    assert np.corrcoef(draws.T) == pytest.approx(expected, abs=0.06)


def test_draws_share_a_gp_far_from_the_data(model):
    program = model('f ~ GP("rbf", 1, 1); return f', "input x; y ~ Normal(f(x), 0.1); return x, y")
    draws = program.fit({"x": [0.0], "y": [1.0]}).predict({"x": [10, 11, 30]}).sample(4000)
    assert np.corrcoef(draws.T)[0, 1:] == pytest.approx([np.exp(-0.5) / 1.01, 0], abs=0.06)


@pytest.mark.parametrize(
    ("noise", "mean", "sd"),
    [
        ("Cauchy(m, 1)", np.nan, np.inf),
        ("HalfCauchy(exp(m))", np.inf, np.inf),
        ("exp(Exponential(exp(m)))", np.inf, np.inf),
    ],
)
def test_moments_that_do_not_exist(model, noise, mean, sd):
    prediction = model("m ~ Normal(0, 1); return m", f"y ~ {noise}; return y").fit({"y": [2.0]}).predict({"row": [0]})
    assert np.array_equal([prediction.mean[0], prediction.sd[0]], [mean, sd], equal_nan=True)


@pytest.mark.parametrize(
    "misuse",
    [lambda p: p.quantile(1.0), lambda p: p.cdf([1, 2, 3]), lambda p: p.sample(0), lambda p: p.probabilities],
)
def test_misuse(line, line_data, misuse):
    with pytest.raises(ppl_pfn.OptionError):
        misuse(line.fit(line_data).predict({"x": [0, 1]}))


def test_a_prediction_survives_a_pickle(line, line_data):
    prediction = line.fit(line_data).predict({"x": [0.0, 2.0]})
    copy = pickle.loads(pickle.dumps(prediction))
    assert copy.quantile([0.1, 0.9]).tolist() == prediction.quantile([0.1, 0.9]).tolist()
    assert copy.sample(5).tolist() == prediction.sample(5).tolist()


def test_many_queries_get_the_answers_that_few_get(line, line_data):
    fit, x = line.fit(line_data), np.linspace(-3, 3, 1500)
    many, few = fit.predict({"x": x}), fit.predict({"x": x[::100]})
    assert many.mean[::100] == pytest.approx(few.mean, abs=1e-5)
    assert many.quantile([0.9])[::100] == pytest.approx(few.quantile([0.9]), abs=1e-3)


def test_a_path_and_a_text_are_not_mistaken_for_each_other(line):
    with pytest.raises(ppl_pfn.OptionError, match="use `load`"):
        ppl_pfn.parse("line.ppl")
    with pytest.raises(ppl_pfn.OptionError, match="takes the path"):
        ppl_pfn.load(line)


def test_draws_of_latents_stay_on_a_narrow_ridge(model):
    program = model(
        "a ~ Normal(0, 1000); b ~ Normal(0, 1); return a, b", "input x; y ~ Normal(a + b * x, 1); return x, y"
    )
    x = np.linspace(2000, 2010, 25)
    draws = program.fit({"x": x, "y": 0.1 * (x - 2005)}).latents(4000)
    assert np.std(draws["a"] + 2005 * draws["b"]) == pytest.approx(1 / np.sqrt(25), rel=0.1)
