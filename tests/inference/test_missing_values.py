"""Missing values, several outcomes and row weights, against closed forms and grids."""

import pickle

import numpy as np
import pytest
from scipy import special, stats

import ppl_pfn

NAN = np.nan
CHAIN = """
def latent_prior():
    m ~ Normal(0, 2)
    a ~ Normal(0, 2)
    return m, a

def sample_single_example(m, a):
    x ~ Normal(m, 1)
    y ~ Normal(a + 2 * x, 0.5)
    return x, y
"""
DATA = {"x": [0.3, NAN, 1.4, NAN, 2.2, 0.9, 3.0, NAN], "y": [1.1, 3.9, 3.0, 0.2, NAN, 2.6, NAN, NAN]}


def build_joint(data):
    """The values and the covariance of (m, a, x of each row, y of each row), which are jointly normal."""
    count = len(data["x"])
    x = np.hstack([np.tile([2, 0], (count, 1)), np.eye(count), np.zeros((count, count))])
    y = 2 * x + np.hstack([np.tile([0, 2], (count, 1)), np.zeros((count, count)), 0.5 * np.eye(count)])
    loadings = np.vstack([2 * np.eye(2, 2 + 2 * count), x, y])
    return np.concatenate([[NAN, NAN], data["x"], data["y"]]), loadings @ loadings.T


def condition(data):
    """The mean and the sd of each variable of `build_joint`, given those that are not NaN."""
    values, covariance = build_joint(data)
    known = ~np.isnan(values)
    gain = np.linalg.solve(covariance[np.ix_(known, known)], covariance[known]).T
    return gain @ values[known], np.sqrt(np.maximum(np.diag(covariance - gain @ covariance[known]), 0))


def append_row(x, y):
    return {"x": [*DATA["x"], x], "y": [*DATA["y"], y]}


def assert_moments(prediction, mean, sd):
    assert (np.abs(prediction.mean - mean) < 0.1 * sd).all()
    np.testing.assert_allclose(prediction.sd, sd, rtol=0.07)


@pytest.fixture(scope="module")
def fit():
    return ppl_pfn.parse(CHAIN).fit(DATA, progress=False)


def test_posterior_and_evidence_use_every_partial_row(fit):
    mean, sd = condition(DATA)
    assert_moments(ppl_pfn.posterior(fit), mean[:2], sd[:2])
    values, covariance = build_joint(DATA)
    known = ~np.isnan(values)
    expected = stats.multivariate_normal(cov=covariance[np.ix_(known, known)]).logpdf(values[known])
    assert fit.compute_log_evidence() == pytest.approx(expected, abs=0.05)


def test_empty_cells_of_the_data_are_the_default_queries(fit):
    mean, sd = condition(DATA)
    assert_moments(fit.predict(), mean[[14, 16, 17]], sd[[14, 16, 17]])
    assert_moments(fit.predict(target="x"), mean[[3, 5, 9]], sd[[3, 5, 9]])


@pytest.mark.parametrize(("x", "y", "target"), [(NAN, NAN, "y"), (2.5, NAN, "y"), (NAN, 5.0, "x"), (NAN, NAN, "x")])
def test_any_column_from_the_others(fit, x, y, target):
    mean, sd = condition(append_row(x, y))
    index = -1 if target == "y" else 10
    ignored = {target: [100.0]}
    assert_moments(fit.predict({"x": [x], "y": [y]} | ignored, target=target), mean[index], sd[index])


def test_query_lacks_a_column_that_the_data_have():
    complete = {"x": [0.3, 1.4, 0.9], "y": [1.1, 3.0, 2.6]}
    prediction = ppl_pfn.parse(CHAIN).fit(complete, progress=False).predict({"id": [1, 2]})
    mean, sd = condition({name: [*column, NAN] for name, column in complete.items()})
    assert_moments(prediction, mean[-1], sd[-1])
    assert "has no column 'x'" in prediction.notices[0]
    assert prediction.sample(2000).std(axis=0) == pytest.approx(sd[-1], rel=0.08)
    assert_moments(pickle.loads(pickle.dumps(prediction)), mean[-1], sd[-1])


def test_leave_one_out(fit):
    rows = np.flatnonzero(~np.isnan(DATA["y"]))
    moments = [
        np.array(condition(DATA | {"y": np.where(np.arange(8) == row, NAN, DATA["y"])}))[:, 10 + row] for row in rows
    ]
    prediction, (mean, sd) = fit.leave_one_out(), np.transpose(moments)
    assert_moments(prediction, mean, sd)
    targets = np.array(DATA["y"])[rows]
    np.testing.assert_allclose(prediction.log_prob(targets), stats.norm.logpdf(targets, mean, sd), atol=0.1)


def test_discrete_and_continuous_covariates_under_a_link():
    model = ppl_pfn.parse("""
def latent_prior():
    b ~ Normal(0, 2)
    return b

def sample_single_example(b):
    z ~ Bernoulli(0.3)
    x ~ Normal(1, 1)
    y ~ Bernoulli(logits=b * x - 2 * z)
    return z, x, y
""")
    data = {"z": [1, NAN, 0, NAN, 0, 1], "x": [2, 0.5, NAN, NAN, -1, NAN], "y": [1, 1, 1, 0, 0, 1]}
    grid, (nodes, weights) = np.linspace(-8, 8, 801), special.roots_hermitenorm(80)

    def compute_probability(z, x):
        classes = [(0, 0.7), (1, 0.3)] if np.isnan(z) else [(z, 1)]
        points, masses = (1 + nodes, weights / weights.sum()) if np.isnan(x) else (np.array([x]), np.ones(1))
        return sum(mass * special.expit(grid[:, None] * points - 2 * value) @ masses for value, mass in classes)

    density = stats.norm.pdf(grid, 0, 2)
    for z, x, y in zip(*data.values(), strict=True):
        density *= compute_probability(z, x) if y else 1 - compute_probability(z, x)
    expected = [np.average(compute_probability(*row), weights=density) for row in [(NAN, 1), (1, NAN), (NAN, NAN)]]
    fit, query = model.fit(data, progress=False), {"z": [NAN, 1, NAN], "x": [1, NAN, NAN]}
    np.testing.assert_allclose(fit.predict(query).mean, expected, atol=0.015)
    np.testing.assert_allclose(fit.predict(query, expected=True).mean, expected, atol=0.015)


def test_empty_input_column_shows_how_to_model_it():
    with pytest.raises(ppl_pfn.DataError, match=r"as in `x ~ Normal"):
        ppl_pfn.parse(CHAIN.replace("x ~ Normal(m, 1)", "input x")).fit(DATA)


WEIGHTED = """
def latent_prior():
    m ~ Normal(0, 3)
    return m

def sample_single_example(m):
    input w
    ROW
    weight(w)
    return w, y
"""
WEIGHTS, TARGETS = np.array([1, 4, 0, 2, 3]), np.array([0.5, 2.0, 30.0, 1.0, 3.5])


def fit_weighted(row="y ~ Normal(m, 2)", **options):
    return ppl_pfn.parse(WEIGHTED.replace("ROW", row)).fit({"w": WEIGHTS, "y": TARGETS}, progress=False, **options)


def test_weight_equals_repeated_rows_with_a_hidden_draw():
    row = "z ~ Bernoulli(0.2)\n    y ~ Normal(m + 3 * z, 1)"
    repeated = {"w": np.ones(WEIGHTS.sum()), "y": np.repeat(TARGETS, WEIGHTS)}
    reference = ppl_pfn.parse(WEIGHTED.replace("ROW", row).replace("weight(w)", "")).fit(repeated, progress=False)
    fit, latents = fit_weighted(row), ppl_pfn.posterior(reference)
    assert_moments(ppl_pfn.posterior(fit), latents.mean, latents.sd)
    assert fit.compute_log_evidence() == pytest.approx(reference.compute_log_evidence(), abs=0.1)


def test_weighted_prediction_and_leave_one_out():
    fit, precision = fit_weighted(), 1 / 9 + WEIGHTS.sum() / 4
    assert_moments(fit.predict({"id": [0]}), WEIGHTS @ TARGETS / 4 / precision, np.sqrt(4 + 1 / precision))
    precisions = precision - WEIGHTS / 4
    means = (WEIGHTS @ TARGETS - WEIGHTS * TARGETS) / 4 / precisions
    expected = WEIGHTS * stats.norm.logpdf(TARGETS, means, np.sqrt(4 + 1 / precisions))
    np.testing.assert_allclose(ppl_pfn.compare([fit]).pointwise[0], expected, atol=0.1)


def test_weights_are_never_ignored():
    stepped = fit_weighted(effort=0)
    assert stepped.options.effort == "auto" and "does not read `weight(...)`" in stepped.notices[-1]
    with pytest.raises(ppl_pfn.DataError, match="as a weight must be"):
        ppl_pfn.parse(WEIGHTED.replace("ROW", "y ~ Normal(m, 2)")).fit({"w": [-1], "y": [0]})


def test_patterns_evaluated_apart_equal_the_merged_graph(model):
    program = model(
        "b[2] ~ Normal(0, 1); m ~ Normal(0, 1); factor(-m * m * b[0] ** 2); return b, m",
        "input w; weight(w); u ~ Normal(m, 1); v ~ Normal(0, exp(m)); y ~ Bernoulli(logits=b[0] * u + b[1] * v); "
        "return w, u, v, y",
    )
    data = {
        "w": [1, 2, 0.5, 1, 3],
        "u": [np.nan, 1, np.nan, 0, 2],
        "v": [1, np.nan, np.nan, 2, np.nan],
        "y": [1, 0, 1, 0, np.nan],
    }
    posterior = program.fit(data, progress=False).draw_posterior(1, np.random.default_rng(0)).posterior
    positions = np.random.default_rng(0).normal(size=(4, 3))

    def compute_merged(points):
        return posterior.evaluate(points)[1][posterior.likelihood.log_row][0]

    np.testing.assert_allclose(posterior.compute_row_log_likelihood(positions), compute_merged(positions))
    stencil = positions[0] + 1e-6 * np.eye(4, 3, -1)
    expected = compute_merged(stencil).sum(axis=1) + posterior.compute_log_factor(stencil)
    value, gradient, _ = posterior.compute_value_grad_fisher(positions[:1])
    np.testing.assert_allclose([*value, *gradient[0]], [expected[0], *(expected[1:] - expected[0]) / 1e-6], atol=1e-4)
