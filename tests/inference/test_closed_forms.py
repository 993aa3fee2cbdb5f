"""The shipped network against posteriors that are known exactly, on programs written for these tests."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

KNOWN_NOISE = ("w[3] ~ Normal(0, 1); return w", "input x[3]; y ~ Normal(dot(w, x), 0.3); return x, y")


def condition_gaussian(prior, cross, variances, y):
    """A zero-mean Gaussian given y, from the covariances of y, of the queries with y, and the queries' variances."""
    gain = np.linalg.solve(prior, cross.T).T
    return stats.norm((gain @ y)[:, None], np.sqrt(variances - (gain * cross).sum(axis=1))[:, None])


@pytest.mark.parametrize(("effort", "limit"), [(0, 0.03), (1, 0.003), (2, 0.001), ("auto", 0.003)])
@pytest.mark.parametrize("rows", [2, 40])
def test_linear_regression(model, kl_from, effort, limit, rows):
    rng = np.random.default_rng(rows)
    x, new = rng.normal(size=(rows, 3)), 2 * rng.normal(size=(8, 3))
    y = x @ [1, -0.5, 0.2] + 0.3 * rng.normal(size=rows)
    exact = condition_gaussian(x @ x.T + 0.09 * np.eye(rows), new @ x.T, (new**2).sum(axis=1) + 0.09, y)
    prediction = model(*KNOWN_NOISE).fit({"x": x, "y": y}, effort=effort).predict({"x": new})
    assert kl_from(prediction, exact) < limit


def test_a_wrong_program_answers_worse(model, kl_from):
    rng = np.random.default_rng(0)
    x, new = rng.normal(size=(4, 3)), rng.normal(size=(8, 3))
    y = x @ [1, -0.5, 0.2] + 0.3 * rng.normal(size=4)
    exact = condition_gaussian(x @ x.T + 0.09 * np.eye(4), new @ x.T, (new**2).sum(axis=1) + 0.09, y)
    right, wrong = (
        kl_from(model(prior, KNOWN_NOISE[1]).fit({"x": x, "y": y}).predict({"x": new}), exact)
        for prior in (KNOWN_NOISE[0], "w[3] ~ Normal(0, 0.1); return w")
    )
    assert right < 0.003 and wrong > 0.5


def test_unknown_noise_gives_a_student_t(model, kl_from):
    y = np.array([3.1, 4.4, 2.0, 3.9])
    program = model(
        "v ~ InverseGamma(2, 1); m ~ Normal(0, 3 * sqrt(v)); return m, v", "y ~ Normal(m, sqrt(v)); return y"
    )
    weight = 1 / 9 + len(y)
    shape, rate = 2 + len(y) / 2, 1 + 0.5 * (y @ y - y.sum() ** 2 / weight)
    exact = stats.t(2 * shape, y.sum() / weight, np.sqrt(rate / shape * (1 + 1 / weight)))
    fit = program.fit({"y": y})
    prediction = fit.predict({"row": [0]})
    assert kl_from(prediction, exact) < 0.003
    assert prediction.mean[0] == pytest.approx(exact.mean(), abs=0.05 * exact.std())
    assert prediction.sd[0] == pytest.approx(exact.std(), rel=0.05)
    assert fit.latents(4000)["v"].mean() == pytest.approx(rate / (shape - 1), rel=0.1)


@pytest.mark.parametrize("tosses", [1, 2, 5, 10, 30, 100, 300, 1000])
def test_tails_after_only_heads(model, tosses):
    coin = model("p ~ Beta(1, 1); return p", "heads ~ Bernoulli(p); return heads")
    tails = coin.fit({"heads": np.ones(tosses)}).predict({"row": [0]}).probabilities[0, 0]
    assert tails == pytest.approx(1 / (tosses + 2), rel=0.15)


@pytest.mark.parametrize("counts", [[0, 0, 0], [3, 7, 4], [10_200, 9_950]])
def test_counts(model, kl_from, counts):
    program = model("rate ~ Gamma(1, 0.001); return rate", "n ~ Poisson(rate); return n")
    exact = stats.nbinom(1 + sum(counts), (0.001 + len(counts)) / (1.001 + len(counts)))
    assert kl_from(program.fit({"n": counts}).predict({"row": [0]}), exact) < 0.003


def test_positive_target(model, kl_from):
    waits = [0.4, 2.2, 1.1]
    program = model("rate ~ Gamma(2, 1); return rate", "wait ~ Exponential(rate); return wait")
    prediction = program.fit({"wait": waits}).predict({"row": [0]})
    assert kl_from(prediction, stats.lomax(5, scale=1 + sum(waits))) < 0.003
    assert prediction.cdf(0.0)[0] == 0


def test_classes(model):
    program = model("p ~ Dirichlet([1, 1, 1, 1]); return p", "k ~ Categorical(p); return k")
    probabilities = program.fit({"k": [0, 0, 0, 0, 1, 3, 3]}).predict({"row": [0]}).probabilities[0]
    assert probabilities == pytest.approx(np.array([5, 2, 1, 3]) / 11, abs=0.015)


def test_bound_that_the_data_set(model, kl):
    program = model("top ~ Uniform(0, 10); return top", "y ~ Uniform(0, top); return y")
    y, top, edges = np.array([1.2, 3.0, 0.4, 2.2]), np.linspace(3, 10, 4000), np.linspace(0.5, 6, 12)
    exact = np.minimum(edges[:, None] / top, 1) @ top**-4.0 / (top**-4.0).sum()
    assert kl(program.fit({"y": y}).predict({"row": [0]}), edges, exact) < 0.004


def test_seen_and_unseen_levels(model, kl_from):
    program = model(
        "mu ~ Normal(0, 3); a[g] ~ Normal(mu, 1); return a", "input g: category; y ~ Normal(a[g], 0.2); return g, y"
    )
    g, new = np.array(list("aabcdefghijklmmn")), np.array(["a", "n", "new", "other"])
    y = np.random.default_rng(0).normal(2, 1, len(g))
    exact = condition_gaussian(9 + (g[:, None] == g) + 0.04 * np.eye(len(g)), 9 + (new[:, None] == g), 10.04, y)
    prediction = program.fit({"g": g, "y": y}).predict({"g": new})
    assert kl_from(prediction, exact) < 0.003
    assert "'new', 'other'" in prediction.notices[0]


@pytest.mark.parametrize("rows", [12, 150])
def test_gaussian_process(model, kl_from, rows):
    program = model('f ~ GP("rbf", 0.7, 2); return f', "input x; y ~ Normal(f(x), 0.2); return x, y")
    rng = np.random.default_rng(0)
    x, new = rng.uniform(0, 5, rows), np.linspace(-2, 7, 9)
    y = np.sin(2 * x) + 0.2 * rng.normal(size=rows)

    def kernel(a, b):
        return 4 * np.exp(-0.5 * ((a[:, None] - b) / 0.7) ** 2)

    exact = condition_gaussian(kernel(x, x) + 0.04 * np.eye(rows), kernel(new, x), 4.04, y)
    fit = program.fit({"x": x, "y": y})
    assert kl_from(fit.predict({"x": new}), exact) < 0.003
    assert np.abs(fit.latents(500)["f"].mean(axis=0) - np.sin(2 * x)).max() < 0.6


def test_point_mass_with_a_density(model):
    program = model(
        "p ~ Beta(1, 1); rate ~ Gamma(2, 2); return p, rate",
        "dry ~ Bernoulli(p); if dry:;     rain = 0; else:;     rain ~ Exponential(rate); return rain",
    )
    prediction = program.fit({"rain": [0, 0, 0, 1.5, 0.2, 0, 3.1]}).predict({"row": [0]})
    dry, wet = 5 / 9, stats.lomax(5, scale=6.8)
    assert prediction.cdf([[-1e-6, 0, 1.0]])[0] == pytest.approx([0, dry, dry + (1 - dry) * wet.cdf(1)], abs=0.015)
    assert np.exp(prediction.log_prob([[0, 1.0]]))[0] == pytest.approx([dry, (1 - dry) * wet.pdf(1)], rel=0.06)
    assert prediction.quantile(0.3)[0] == 0


def test_spike_and_slab(model, kl):
    program = model(
        "on[3] ~ Bernoulli(0.4); slab[3] ~ Normal(0, 2); w = on * slab; return on, w",
        "input x[3]; y ~ Normal(dot(w, x), 0.5); return x, y",
    )
    rng = np.random.default_rng(3)
    x, new = rng.normal(size=(6, 3)), 2 * rng.normal(size=(5, 3))
    y, edges = x[:, 0] + 0.5 * rng.normal(size=6), np.linspace(-5, 5, 21)
    choices, log_weights, cdfs = np.array(list(itertools.product([0, 1], repeat=3))), [], []
    for on in choices:
        covariance = 4 * (x * on) @ x.T + 0.25 * np.eye(6)
        log_weights.append(stats.multivariate_normal(cov=covariance).logpdf(y) + stats.bernoulli(0.4).logpmf(on).sum())
        cdfs.append(condition_gaussian(covariance, 4 * (new * on) @ x.T, 4 * new**2 @ on + 0.25, y).cdf(edges))
    weights, fit = special.softmax(log_weights), program.fit({"x": x, "y": y})
    assert kl(fit.predict({"x": new}), edges, np.tensordot(weights, cdfs, 1)) < 0.005
    assert fit.latents(4000)["on"].mean(axis=0) == pytest.approx(weights @ choices, abs=0.05)


def test_a_query_s_inputs_are_evidence_for_it(model, kl_from):
    program = model("m ~ Normal(0, 2); return m", "x ~ Normal(m, 1); y ~ Normal(m, 0.5); return x, y")
    new = np.array([-1.0, 0.5, 2.0])
    precision = 1 / 4 + 1 + 4 + 1
    exact = stats.norm(((0.3 + 4 * 0.8 + new) / precision)[:, None], np.sqrt(1 / precision + 0.25))
    assert kl_from(program.fit({"x": [0.3], "y": [0.8]}).predict({"x": new}), exact) < 0.003


def test_a_class_that_causes_the_inputs(model):
    program = model("p ~ Beta(2, 2); return p", "y ~ Bernoulli(p); x ~ Normal(2 * y, 1); return x, y")
    new = np.array([-1.0, 1.0, 2.5])
    odds = 5 / 3 * stats.norm(2).pdf(new) / stats.norm.pdf(new)
    prediction = program.fit({"x": [2.2, 1.0, 0.1, 3.0], "y": [1, 1, 0, 1]}).predict({"x": new})
    assert prediction.probabilities[:, 1] == pytest.approx(odds / (1 + odds), abs=0.02)


@pytest.mark.parametrize(
    "row",
    [
        "u ~ Normal(m, 0.8); y ~ Normal(u, 0.6); return y",
        "u ~ Normal(0, 0.8); v ~ Normal(0, 0.6); y = m + (u + v) * cos(0 * u * v); return y",
    ],
    ids=["hidden draw", "simulator"],
)
def test_integrated_row_draws(model, kl_from, row):
    y = np.array([1.3, 0.2, 2.1, 1.0, 0.7])
    exact = stats.norm(y.sum() / 5.25, np.sqrt(1 + 1 / 5.25))
    assert kl_from(model("m ~ Normal(0, 2); return m", row).fit({"y": y}).predict({"row": [0]}), exact) < 0.006


def test_no_rows_give_the_prior_predictive(model, kl_from):
    new = np.array([[1.0, 2, 3], [0, 0, 0], [300, 0, 0]])
    exact = stats.norm(0, np.sqrt((new**2).sum(axis=1, keepdims=True) + 0.09))
    prediction = model(*KNOWN_NOISE).fit().predict({"x": new})
    assert kl_from(prediction, exact) < 0.003
    points = exact.ppf([0.1, 0.37, 0.8])  # the last query's noise is far narrower than the gaps between runs
    assert prediction.log_prob(points) == pytest.approx(exact.logpdf(points), abs=0.25)


@pytest.mark.parametrize("rows", [1, 20])
def test_constant_columns(model, kl_from, rows):
    x, y, new = np.ones((rows, 3)), np.full(rows, 2.0), np.array([[1.0, 1, 1], [1, 0, -1]])
    exact = condition_gaussian(x @ x.T + 0.09 * np.eye(rows), new @ x.T, (new**2).sum(axis=1) + 0.09, y)
    assert kl_from(model(*KNOWN_NOISE).fit({"x": x, "y": y}).predict({"x": new}), exact) < 0.003


def test_noise_may_shrink_to_nothing_where_a_line_fits_every_row(model):
    program = model(
        "a ~ Normal(0, 2); b ~ Normal(0, 1); s ~ Uniform(0, 2); return a, b, s",
        "input x; y ~ LogNormal(a + b * x, s); return x, y",
    )
    design, logs = np.array([[1, 0.2], [1, 1.0], [1, 0.6]]), np.array([1.0, 1.3])
    scales = np.linspace(0.0005, 1.9995, 2000)
    joint = design * [4, 1] @ design.T + scales[:, None, None] ** 2 * np.eye(3)
    weights = np.array([stats.multivariate_normal.pdf(logs, cov=cov[:2, :2]) for cov in joint])
    gains = np.linalg.solve(joint[:, :2, :2], joint[:, :2, 2:])[..., 0]
    sds = np.sqrt(joint[:, 2, 2] - (gains * joint[:, 2, :2]).sum(axis=1))
    at = np.array([0.5, 1.05, 1.25, 1.8])
    exact = weights @ stats.norm.cdf(at, (gains @ logs)[:, None], sds[:, None]) / weights.sum()
    prediction = program.fit({"x": [0.2, 1.0], "y": np.exp(logs)}).predict({"x": [0.6]})
    assert prediction.cdf(np.exp(at)[None])[0] == pytest.approx(exact, abs=0.02)


@pytest.mark.parametrize("spread", [0.0, 0.35, 2.0])
def test_the_scales_of_a_hierarchy_with_many_rows(model, spread):
    """The groups differ not at all, hardly or clearly: their scale has a plateau, a shoulder or a peak."""
    program = model(
        "tau ~ LogNormal(-1, 2); s ~ HalfNormal(2); a[g] ~ Normal(0, tau); return tau, s, a",
        "input g: category; y ~ Normal(a[g], s); return g, y",
    )
    rng = np.random.default_rng(1)
    y = spread * rng.normal(size=(12, 1)) + rng.normal(size=(12, 8))
    log_tau, s = np.meshgrid(np.linspace(-9, 4, 400), np.linspace(0.5, 2, 150))
    means = stats.norm.logpdf(y.mean(axis=1), 0, np.sqrt(np.exp(2 * log_tau) + s**2 / 8)[..., None]).sum(axis=-1)
    within = -12 * 7 * np.log(s) - 8 * y.var(axis=1).sum() / (2 * s**2)
    weights = special.softmax(means + within + stats.norm.logpdf(log_tau, -1, 2) - s**2 / 8)
    mean = (weights * log_tau).sum()
    sd = np.sqrt((weights * (log_tau - mean) ** 2).sum())
    draws = np.log(program.fit({"g": np.repeat(np.arange(12), 8), "y": y.ravel()}).latents(4000)["tau"])
    assert draws.mean() == pytest.approx(mean, abs=0.15 * sd)
    assert draws.std() == pytest.approx(sd, rel=0.15)


def test_a_vague_rate_keeps_its_upper_tail(model):
    program = model("b ~ Normal(0, 100); return b", "y ~ Poisson(exp(b)); return y")
    prediction = program.fit().predict({"row": [0]})
    assert 1 - prediction.cdf(np.exp([[150.0, 250.0]]))[0] == pytest.approx(stats.norm.sf([1.5, 2.5]), abs=0.002)
