"""Forecasts, gaps and leave-future-out of Gaussian series, against multivariate normals on a grid of one latent."""

import pickle

import numpy as np
import pytest
from scipy import special, stats
from series_programs import build_model

import ppl_pfn

GRID = np.linspace(-0.9, 0.9, 121)
ARMA = "m = phi * previous(y, 2) + 0.5 * previous(e, 0); y ~ Normal(m, 1); e = y - m; return y"
SERIES = np.array([2.9, 3.1, 1.2, 0.4, 1.9, 3.3, 2.4, -0.2, -1.7, -0.9, 0.8, 2.2, 3.6, 3.1])


def build_arma_moments(phi, row_count):
    """Of the whole series, given `phi`."""
    shift = np.eye(row_count, k=-1)
    factor = np.linalg.solve(np.eye(row_count) - phi * shift, np.eye(row_count) + 0.5 * shift)
    return 2 * phi ** np.arange(1, row_count + 1), factor @ factor.T


def condition_on_grid(values, build_moments=build_arma_moments):
    """The mean and the covariance of the NaN among `values`, and the log evidence of the others."""
    is_given, log_weights, means, covariances = ~np.isnan(values), [], [], []
    for phi in GRID:
        mean, covariance = build_moments(phi, len(values))
        given, residuals = covariance[is_given][:, is_given], (values - mean)[is_given]
        gain = np.linalg.solve(given, covariance[is_given][:, ~is_given]).T
        log_weights.append(stats.multivariate_normal.logpdf(residuals, cov=given) if is_given.any() else 0.0)
        means.append(mean[~is_given] + gain @ residuals)
        covariances.append(covariance[~is_given][:, ~is_given] - gain @ covariance[is_given][:, ~is_given])
    trapezoid = np.concatenate([[0.5], np.ones(len(GRID) - 2), [0.5]]) / (len(GRID) - 1)
    weights = special.softmax(log_weights + np.log(trapezoid))
    mean = weights @ means
    covariance = np.tensordot(weights, covariances, 1) + (weights * (means - mean).T) @ (means - mean)
    return mean, covariance, special.logsumexp(log_weights, b=trapezoid)


def assert_moments(prediction, mean, covariance, tolerance=0.06):
    sd = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose((prediction.mean - mean) / sd, 0, atol=tolerance)
    np.testing.assert_allclose(prediction.sd, sd, rtol=tolerance)


@pytest.fixture(scope="module")
def model():
    return build_model("phi ~ Uniform(-0.9, 0.9)", ARMA)


@pytest.fixture(scope="module")
def fit(model):
    return model.fit({"y": SERIES}, progress=False)


def test_queries_continue_the_series_jointly(fit):
    mean, covariance, _ = condition_on_grid(np.append(SERIES, [np.nan] * 5))
    query = {"week": np.arange(5)}
    prediction = fit.predict(query)
    assert_moments(prediction, mean, covariance, tolerance=0.04)
    np.testing.assert_allclose(np.cov(prediction.sample(8000).T), covariance, atol=0.07 * covariance.max())
    assert_moments(prediction.aggregate_rows(), mean.sum(keepdims=True), covariance.sum(keepdims=True))
    for conditional_mean in (fit.predict(query, expected=True), fit.predict(query, target="m")):
        assert_moments(conditional_mean, mean, covariance - np.eye(5), tolerance=0.08)


def test_gaps_are_predicted_from_both_sides_and_survive_saving(model, tmp_path):
    values = np.append(np.where(np.isin(np.arange(len(SERIES)), [0, 6, 7, 12]), np.nan, SERIES), [np.nan] * 2)
    mean, covariance, log_evidence = condition_on_grid(values)
    fit = model.fit({"y": values}, progress=False)
    prediction = fit.predict()
    assert_moments(prediction, mean, covariance, tolerance=0.08)
    np.testing.assert_allclose(np.cov(prediction.sample(4000).T), covariance, atol=0.1 * covariance.max())
    assert fit.compute_log_evidence() == pytest.approx(log_evidence, abs=0.15)
    assert list(fit.latents(10)) == ["phi"]
    fit.save(tmp_path / "series.fit")
    for restored in (ppl_pfn.load_fit(tmp_path / "series.fit").predict(), pickle.loads(pickle.dumps(prediction))):
        np.testing.assert_allclose(restored.mean, prediction.mean)
    # The query follows the empty rows at the end.
    mean, covariance, _ = condition_on_grid(np.append(values, np.nan))
    assert_moments(fit.predict({"week": [0]}), mean[-1:], covariance[-1:, -1:])


def test_each_row_is_predicted_from_the_posterior_of_the_earlier_rows(fit):
    prediction = fit.predict()
    assert prediction.is_sequential
    assert "leave-future-out" in prediction.notices[0]
    steps = [condition_on_grid(np.append(SERIES[:count], np.nan)) for count in range(len(SERIES))]
    means, covariances, log_evidences = map(np.ravel, zip(*steps, strict=True))
    assert_moments(prediction, means, np.diag(covariances), tolerance=0.05)
    expected = np.diff([*log_evidences, condition_on_grid(SERIES)[2]])
    np.testing.assert_allclose(prediction.log_prob(SERIES), expected, atol=0.1)


def test_compare_scores_every_program_in_order(model, fit):
    def build_independent_moments(phi, row_count):
        return np.full(row_count, 3 * phi), 4 * np.eye(row_count)

    independent = build_model("phi ~ Uniform(-0.9, 0.9)", "y ~ Normal(3 * phi, 2); return y")
    expected = [condition_on_grid(SERIES, build)[2] for build in (build_arma_moments, build_independent_moments)]
    comparison = ppl_pfn.compare([fit, independent.fit({"y": SERIES}, progress=False)])
    assert comparison.is_sequential
    np.testing.assert_allclose(comparison.elpd, expected, atol=0.25)

    test_set = np.where(np.arange(6) == 2, np.nan, SERIES[8:])
    expected = condition_on_grid(np.append(SERIES[:8], test_set))[2] - condition_on_grid(SERIES[:8])[2]
    scored = ppl_pfn.compare([model.fit({"y": SERIES[:8]}, progress=False)], {"y": test_set})
    assert scored.elpd[0] == pytest.approx(expected, abs=0.2)


def test_a_new_level_has_one_effect_along_its_path():
    model = build_model(
        "a[g] ~ Normal(0, 2)", "input g: category; y ~ Normal(a[g] + 0.5 * previous(y, 0, by=g), 1); return g, y"
    )
    prediction = model.fit({"g": ["old"], "y": [5.0]}, progress=False).predict({"g": ["new", "old", "other", "new"]})
    variances = [5, 1.8, 5, 4 * 1.5**2 + 1.25]
    assert_moments(prediction, [0, 6.5, 0, 0], np.diag(variances))
    assert abs(np.corrcoef(prediction.sample(4000).T)[0, 2]) < 0.06


def test_a_column_of_an_earlier_query_informs_the_later_ones():
    model = build_model(
        "b ~ Normal(0, 1)",
        "x ~ Normal(b + previous(y, 0), 1); y ~ Normal(0.5 * x + 0.5 * previous(y, 0), 1); return x, y",
    )
    prediction = model.fit({"x": [1.0], "y": [0.0]}, progress=False).predict({"x": [np.nan, 3.0, np.nan]})
    b, *noise = np.eye(7) * np.array([0.5**0.5, 1, 1, 1, 1, 1, 1])  # loadings; b has the posterior mean 0.5
    (x, y), columns = np.zeros((2, 8)), []
    for step in range(3):
        x = np.append(b + noise[2 * step], 0.5) + y
        y = 0.5 * x + 0.5 * y + np.append(noise[2 * step + 1], 0)
        columns += [x, y]
    given, targets = columns[2], np.array(columns[1::2])
    gains = targets[:, :-1] @ given[:-1] / (given[:-1] @ given[:-1]) * [0, 1, 1]
    variances = (targets[:, :-1] ** 2).sum(axis=1) - gains**2 * (given[:-1] @ given[:-1])
    assert_moments(prediction, targets[:, -1] + gains * (3 - given[-1]), np.diag(variances), tolerance=0.08)


def test_a_gap_in_a_markov_chain():
    model = build_model("stay ~ Beta(2, 2)", "y ~ Bernoulli(stay if previous(y, 1) else 1 - stay); return y")
    prediction = model.fit({"y": [1, 1, 1, np.nan, 1, 0]}, progress=False).predict()
    stays, switches = special.beta(2 + 5, 2 + 1), special.beta(2 + 3, 2 + 3)
    assert prediction.probabilities[0, 1] == pytest.approx(stays / (stays + switches), abs=0.03)


def test_groups_of_by_keep_their_gaps(model):
    values = np.where(np.arange(len(SERIES)) == 6, np.nan, SERIES)
    data = {"shop": np.tile(["a", "b"], len(SERIES)), "y": np.stack([values, -values], axis=1).ravel()}
    table = model.fit_by(data, "shop", workers=1, progress=False).predict().table()
    expected = [condition_on_grid(sign * values)[0][0] for sign in (1, -1)]
    np.testing.assert_allclose(table.columns["mean"], expected, atol=0.06)


def test_simulated_series_have_the_prior_covariance(model):
    mean, covariance, _ = condition_on_grid(np.full(3, np.nan))
    targets = ppl_pfn.simulate(model, rows=3, count=500, progress=False).targets
    np.testing.assert_allclose(targets.mean(axis=0), mean, atol=0.25)
    np.testing.assert_allclose(np.cov(targets.T), covariance, atol=0.45)
