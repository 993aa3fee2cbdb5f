"""Linear Gaussian states, against the multivariate normal that a plain simulation of the same series implies."""

import numpy as np
import pytest
from scipy import special, stats
from series_programs import build_model

ROW_COUNT = 23
X = np.cos(np.arange(ROW_COUNT + 3.0))
PANELS = np.array(list("abacbbacabccabacbbcaabcabc"))


def simulate_level(draw, previous, x):
    level = previous("level", 2) + 0.5 * draw()
    return {"level": level, "y": level + 0.7 * x + draw()}


def simulate_smooth_trend(draw, previous, x):
    slope = previous("slope", 0.1) + 0.2 * draw()
    level = previous("level", 1) + slope
    return {"slope": slope, "level": level, "y": level + 0.8 * draw()}


def simulate_seasonal(draw, previous, x):
    level = previous("level", 0) + 0.3 * draw()
    season = -sum(previous("season", lag, lag=lag) for lag in (1, 2, 3)) + 0.4 * draw()
    return {"level": level, "season": season, "y": level + season + 0.6 * draw()}


def simulate_vector(draw, previous, x):
    mean = np.array([[0.6, 0.3], [-0.4, 0.7]]) @ previous("v", np.array([1, -1]))
    v = mean + np.array([[1, 0], [0.5, 0.4]]) @ [draw(), draw()]
    return {"v": v, "level": v[0], "y": v[0] + x * v[1] + 0.5 * draw()}


def simulate_shocks(draw, previous, x):
    level = 0.9 * draw()
    return {"level": level, "y": level + 0.6 * previous("level", 0, lag=2) + 0.3 * draw() + 0.4 * draw()}


def simulate_autoregression(draw, previous, x):
    level = 0.8 * previous("level", 0) + 0.5 * draw()
    return {"level": level, "y": level + 0.5 * previous("y", 1) + 0.6 * draw()}


def simulate_feedback(draw, previous, x):
    level = previous("level", 0) + 0.4 * previous("error", 0) + 0.3 * draw()
    error = 0.8 * draw()
    return {"level": level, "error": error, "y": level + error}


def simulate_panels(draw, previous, x):
    level = 0.7 * previous("level", 1, by=True) + 0.6 * draw()
    return {"level": level, "y": level + 0.4 * draw()}


def simulate_shared_level(draw, previous, x):
    level, own = previous("level", 0) + 0.3 * draw(), 0.7 * previous("own", 1, by=True) + 0.6 * draw()
    return {"level": level, "own": own, "y": level + own + 0.4 * draw()}


CASES = {
    simulate_level: "level ~ Normal(previous(level, 2), 0.5); y ~ Normal(level + 0.7 * x, 1)",
    simulate_smooth_trend: "slope ~ Normal(previous(slope, 0.1), 0.2); level = previous(level, 1) + slope;"
    "y ~ level + 0.8 * Normal(0, 1)",
    simulate_seasonal: "level ~ Normal(previous(level, 0), 0.3);"
    "season ~ Normal(-previous(season, 1) - previous(season, 2, lag=2) - previous(season, 3, lag=3), 0.4);"
    "y ~ Normal(level + season, 0.6)",
    simulate_vector: "v ~ MultivariateNormal([[0.6, 0.3], [-0.4, 0.7]] @ previous(v, [1, -1]),"
    " scale_tril=[[1, 0], [0.5, 0.4]]); level = v[0]; y ~ Normal(v @ [1, x], 0.5)",
    simulate_shocks: "level ~ Normal(0, 0.9); extra ~ Normal(0, 0.3);"
    "y ~ Normal(level + 0.6 * previous(level, 0, lag=2) + extra, 0.4)",
    simulate_autoregression: "level ~ Normal(0.8 * previous(level, 0), 0.5);"
    "y ~ Normal(level + 0.5 * previous(y, 1), 0.6)",
    simulate_feedback: "level ~ Normal(previous(level, 0) + 0.4 * previous(error, 0), 0.3); y ~ Normal(level, 0.8);"
    "error = y - level",
    simulate_panels: "z ~ Normal(0, 1); level = 0.7 * previous(level, 1, by=g) + 0.6 * z; y ~ Normal(level, 0.4)",
    simulate_shared_level: "level ~ Normal(previous(level, 0), 0.3); own ~ Normal(0.7 * previous(own, 1, by=g), 0.6);"
    "y ~ Normal(level + own, 0.4)",
}


def compute_moments(simulate_row, names):
    """The mean and the covariance of the columns `names`, joined end to end. They are affine in the noise."""

    def simulate(noise):
        rows, remaining = [], iter(noise)

        def previous(name, initial, lag=1, by=False):
            earlier = [row for index, row in enumerate(rows) if not by or PANELS[index] == PANELS[len(rows)]]
            return earlier[-lag][name] if len(earlier) >= lag else initial

        for x in X:
            rows.append(simulate_row(lambda: next(remaining), previous, x))
        return np.array([[row[name] for row in rows] for name in names]).ravel()

    mean = simulate(np.zeros(3 * len(X)))
    factor = np.array([simulate(noise) - mean for noise in np.eye(3 * len(X))])
    return mean, factor.T @ factor


def condition(mean, covariance, values):
    """On those `values` that are not NaN: the moments of all items, and the log density."""
    given = ~np.isnan(values)
    gain = np.linalg.solve(covariance[given][:, given], covariance[given]).T
    log_density = stats.multivariate_normal.logpdf(values[given], mean[given], covariance[given][:, given])
    return mean + gain @ (values - mean)[given], covariance - gain @ covariance[given], log_density


def assert_moments(prediction, mean, covariance, indices, tolerance=0.07):
    sds = np.sqrt(np.diag(covariance)[indices])
    np.testing.assert_allclose((prediction.mean - mean[indices]) / sds, 0, atol=tolerance)
    np.testing.assert_allclose(prediction.sd, sds, rtol=tolerance)


@pytest.mark.parametrize("simulate_row", CASES, ids=lambda function: function.__name__)
def test_evidence_gaps_states_and_forecasts(simulate_row):
    mean, covariance = compute_moments(simulate_row, ["y", "level"])
    values = np.random.default_rng(0).multivariate_normal(mean, covariance)
    gaps, future = [0, 9, 10, 21], np.arange(ROW_COUNT, len(X))
    values[ROW_COUNT:] = values[gaps] = np.nan
    mean, covariance, log_density = condition(mean, covariance, values)
    model = build_model("", f"input x, g: category; {CASES[simulate_row]}; return x, g, y")
    assert model.likelihood.series.states.method == "kalman"
    fit = model.fit({"x": X[:ROW_COUNT], "g": PANELS[:ROW_COUNT], "y": values[:ROW_COUNT]})
    query = {"x": X[future], "g": PANELS[future]}

    assert fit.compute_log_evidence() == pytest.approx(log_density, abs=1e-8)
    assert_moments(fit.predict(), mean, covariance, gaps)
    assert_moments(fit.predict_rows(fit.rows, target="level"), mean, covariance, len(X) + np.arange(ROW_COUNT))
    assert_moments(fit.predict(query, target="level"), mean, covariance, len(X) + future)
    assert_moments(forecast := fit.predict(query), mean, covariance, future)
    assert forecast.aggregate_rows().sd[0] == pytest.approx(np.sqrt(covariance[future][:, future].sum()), rel=0.06)


def test_two_outcomes_with_missing_values():
    def simulate_row(draw, previous, x):
        level = previous("level", 0) + 0.5 * draw()
        w = 2 * level + 0.7 * draw()
        return {"level": level, "w": w, "y": level - 0.3 * w + 0.4 * draw()}

    mean, covariance = compute_moments(simulate_row, ["y", "w"])
    values = np.random.default_rng(1).multivariate_normal(mean, covariance)
    y, w = values.reshape(2, -1)
    y[[3, 8, 25]] = w[[8, 14]] = np.nan
    mean, covariance, log_density = condition(mean, covariance, values)
    row = "level ~ Normal(previous(level, 0), 0.5); w ~ Normal(2 * level, 0.7); y ~ Normal(level - 0.3 * w, 0.4)"
    fit = build_model("", f"{row}; return w, y").fit({"w": w, "y": y})
    assert fit.compute_log_evidence() == pytest.approx(log_density, abs=1e-8)
    assert_moments(fit.predict(), mean, covariance, [3, 8, 25])
    assert_moments(fit.predict(target="w"), mean, covariance, [len(X) + 8, len(X) + 14])


def test_posterior_and_leave_future_out_of_a_log_normal_series():
    count, grid = 18, np.linspace(0.005, 3, 300)
    logs = np.cumsum(0.6 * np.random.default_rng(2).standard_normal(count))
    walk = np.minimum.outer(np.arange(count), np.arange(count)) + 1.0
    factors = np.linalg.cholesky(grid[:, None, None] ** 2 * walk + 0.25 * np.eye(count))
    log_rows = stats.norm.logpdf(np.linalg.solve(factors, logs)) - np.log(np.einsum("gii->gi", factors)) - logs
    totals = np.cumsum(np.hstack([special.log_softmax(stats.halfnorm.logpdf(grid))[:, None], log_rows]), axis=1)
    row = "level ~ Normal(previous(level, 0), drift); log(y) ~ Normal(level, 0.5); return y"
    fit = build_model("drift ~ HalfNormal(1)", row).fit({"y": np.exp(logs)})

    assert fit.latents()["drift"].mean() == pytest.approx(special.softmax(totals[:, -1]) @ grid, abs=0.015)
    expected = np.diff(special.logsumexp(totals, axis=0))
    np.testing.assert_allclose(fit.predict().log_prob(np.exp(logs)), expected, atol=0.08)


def test_group_effects_are_marginalised_through_the_filter():
    grid = np.linspace(0.01, 4, 200)
    y = (PANELS == "a") * 2.0 - (PANELS == "c") + X
    mean, covariance = compute_moments(simulate_panels, ["y"])
    shared = PANELS[:, None] == PANELS
    log_likelihood = [stats.multivariate_normal.logpdf(y, mean, covariance + tau**2 * shared + 1) for tau in grid]
    log_joint = log_likelihood + special.log_softmax(stats.halfnorm.logpdf(grid))
    row = "level ~ Normal(0.7 * previous(level, 1, by=g), 0.6); y ~ Normal(a[g] + level, 0.4); return g, y"
    model = build_model("m ~ Normal(0, 1); tau ~ HalfNormal(1); a[g] ~ Normal(m, tau)", f"input g: category; {row}")
    fit = model.fit({"g": PANELS, "y": y})
    assert fit._escalation.first_result.sampling.strategy == "Gaussian block"
    assert fit.latents()["tau"].mean() == pytest.approx(special.softmax(log_joint) @ grid, abs=0.04)
    assert fit.compute_log_evidence() == pytest.approx(special.logsumexp(log_joint), abs=0.05)
