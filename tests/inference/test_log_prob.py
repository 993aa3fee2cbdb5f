"""Densities that a mixture over the particles cannot give: under a narrow likelihood, and far in the tails."""

import pickle

import numpy as np
import pytest
from scipy import special, stats

import ppl_pfn
from ppl_pfn.inference import summaries
from ppl_pfn.inference.log_prob import RefitBudget

LEVELS = np.array([0.002, 0.1, 0.5, 0.8, 0.999])
ONE_QUERY = {"row": [0]}


def assert_log_prob(prediction, values, expected, abs=0.08):
    assert prediction.log_prob(np.array(values)[None])[0] == pytest.approx(expected, abs=abs)


def test_a_count_with_a_much_larger_exposure(model):
    program = model("r ~ Gamma(2, 1); return r", "input t; y ~ Poisson(r * t); return t, y")
    prediction = program.fit({"t": [0.5, 1.0], "y": [1, 0]}).predict({"t": [1e6]})
    exact = stats.nbinom(3, 2.5 / (2.5 + 1e6))
    assert_log_prob(prediction, exact.ppf(LEVELS), exact.logpmf(exact.ppf(LEVELS)), abs=0.04)


def test_a_binomial_with_many_trials(model):
    program = model("p ~ Beta(1, 1); return p", "input n; k ~ Binomial(n, p); return n, k")
    values = [0, 7, 20_000, 61_234, 99_000]
    prediction = program.fit({"n": [4], "k": [1]}).predict({"n": [100_000]})
    assert_log_prob(prediction, values, stats.betabinom(100_000, 2, 4).logpmf(values))


@pytest.mark.parametrize("noise", ["Normal(", "Cauchy(", "Laplace("])
def test_an_extrapolation_with_little_noise(model, noise):
    program = model(
        "a ~ Normal(0, 1); b ~ Normal(0, 3); return a, b", f"input x; y ~ {noise}a + b * x, 0.001); return x, y"
    )
    prediction = program.fit({"x": [0.0] * 9, "y": np.linspace(0.499, 0.501, 9)}).predict({"x": [2.0]})
    exact = stats.norm(0.5, 6)
    assert_log_prob(prediction, exact.ppf(LEVELS), exact.logpdf(exact.ppf(LEVELS)))


def test_an_unseen_level_of_a_hierarchy(model):
    program = model(
        "mu ~ Normal(0, 10); tau ~ HalfNormal(3); a[g] ~ Normal(mu, tau); return a",
        "input g: category; y ~ Normal(a[g], 0.01); return g, y",
    )
    y, values, tau = np.random.default_rng(0).normal(4, 2, 12), [-1, 2, 4.5, 7], np.geomspace(0.2, 15, 400)

    def compute_log_evidence(y):
        densities = [stats.multivariate_normal(cov=100 + (t**2 + 1e-4) * np.eye(len(y))).logpdf(y) for t in tau[::4]]
        return special.logsumexp(densities - tau[::4] ** 2 / 18 + np.log(tau[::4]))

    expected = [compute_log_evidence(np.append(y, value)) - compute_log_evidence(y) for value in values]
    assert_log_prob(program.fit({"g": np.arange(12), "y": y}).predict({"g": ["new"]}), values, expected, abs=0.1)


def test_a_seen_level_with_a_much_larger_exposure(model):
    program = model("r[g] ~ Gamma(3, 2); return r", "input g: category; input t; y ~ Poisson(r[g] * t); return g, t, y")
    fit = program.fit({"g": np.arange(30), "t": np.ones(30), "y": np.arange(30) % 4})
    exact = stats.nbinom(3 + 2, 3 / (3 + 1e5))
    assert_log_prob(fit.predict({"g": [6], "t": [1e5]}), exact.ppf(LEVELS), exact.logpmf(exact.ppf(LEVELS)))


def test_a_gp_away_from_its_data(model):
    program = model('f ~ GP("rbf", 1, 2); return f', "input x; y ~ Normal(f(x), 0.001); return x, y")
    correlation = np.exp(-0.5)
    exact = stats.norm(1.5 * correlation, 2 * np.sqrt(1 - correlation**2))
    prediction = program.fit({"x": [0.0], "y": [1.5]}).predict({"x": [1.0]})
    assert_log_prob(prediction, exact.ppf(LEVELS), exact.logpdf(exact.ppf(LEVELS)))


def test_two_values_of_the_latent_give_the_same_target(model):
    program = model("m ~ Normal(0.5, 1); return m", "y ~ Normal(m ** 2, 0.0005); return y")
    values = np.array([0.1, 0.5, 1, 4, 9])
    assert_log_prob(program.fit().predict(ONE_QUERY), values, stats.ncx2(1, 0.25).logpdf(values))


def test_far_tails_of_a_regression_with_known_noise(model):
    program = model("w[3] ~ Normal(0, 2); return w", "input x[3]; y ~ Normal(w @ x, 1); return x, y")
    x, query = np.random.default_rng(0).normal(size=(6, 3)), np.array([1.0, -2, 1])
    y, covariance = x @ [1, 2, 0], np.linalg.inv(x.T @ x + np.eye(3) / 4)
    exact = stats.norm(query @ covariance @ x.T @ y, np.sqrt(1 + query @ covariance @ query))
    values = exact.mean() + exact.std() * np.array([-25, -8, -4, 5, 12])
    prediction = program.fit({"x": x, "y": y}).predict({"x": query[None]})
    assert prediction.log_prob(values[None])[0] == pytest.approx(exact.logpdf(values), rel=0.01, abs=0.08)


@pytest.fixture
def student(model):
    """A fit whose predictive is a Student-t, which no particle's Normal resembles in the tails."""
    program = model(
        "v ~ InverseGamma(2, 1); m ~ Normal(0, sqrt(4 * v)); return v, m", "y ~ Normal(m, sqrt(v)); return y"
    )
    y = np.random.default_rng(0).normal(size=20)
    mean = y.sum() / 20.25
    rate = 1 + (y @ y - 20.25 * mean**2) / 2
    return program.fit({"y": y}), stats.t(24, mean, np.sqrt(rate / 12 * 21.25 / 20.25))


def test_far_tails_with_an_unknown_scale(student):
    fit, exact = student
    values = np.concatenate([[-1000, -40, 5], np.linspace(8, 30, 40)])
    assert_log_prob(fit.predict(ONE_QUERY), values, exact.logpdf(values), abs=0.4)


def test_an_unrefined_value_gives_a_warning(student, monkeypatch):
    monkeypatch.setattr(summaries, "RefitBudget", lambda: RefitBudget(0))
    with pytest.warns(ppl_pfn.UnreliableWarning, match="log_prob"):
        student[0].predict(ONE_QUERY).log_prob(1000)


def test_a_pickled_prediction_is_refined_too(student):
    prediction = student[0].predict(ONE_QUERY)
    assert pickle.loads(pickle.dumps(prediction)).log_prob(50) == prediction.log_prob(50)


def test_values_beyond_every_particles_bound(model):
    program = model("top ~ Exponential(0.1); return top", "y ~ Uniform(0, top); return y")
    prediction, grid = program.fit({"y": np.linspace(0.1, 2, 20)}).predict(ONE_QUERY), np.geomspace(2, 300, 20_000)
    weights = np.exp(-0.1 * grid) * grid**-19.0
    expected = np.log((weights * (grid > 6) / grid).sum() / weights.sum())
    assert_log_prob(prediction, [-1, 6], [-np.inf, expected], abs=0.7)


def test_an_impossible_count_needs_no_refit(model, monkeypatch):
    monkeypatch.setattr(summaries, "RefitBudget", lambda: RefitBudget(0))
    program = model("p ~ Beta(1, 1); return p", "input n; k ~ Binomial(n, p); return n, k")
    assert_log_prob(program.fit({"n": [4], "k": [1]}).predict({"n": [5]}), [6, 900], [-np.inf, -np.inf])


def test_a_censored_test_row_far_in_the_tail(model):
    program = model(
        "r ~ Gamma(2, 2); return r", "input seen; t ~ RightCensored(Exponential(r), event=seen); return seen, t"
    )
    fit = program.fit({"seen": np.ones(10), "t": np.full(10, 0.8)})
    pointwise = ppl_pfn.compare([fit], {"seen": [0, 0, 1], "t": [1, 2000, 2000]}).pointwise[0]
    exact = stats.lomax(12, scale=10)
    assert pointwise == pytest.approx([exact.logsf(1), exact.logsf(2000), exact.logpdf(2000)], abs=0.1)


@pytest.mark.parametrize(
    ("prior", "row", "y", "exact"),
    [
        ("m ~ Normal(0, 10)", "Normal(m, 1)", [], stats.norm(0, np.sqrt(101))),
        ("m ~ Gamma(2, 1)", "Exponential(m)", [1], stats.lomax(3, scale=2)),
        ("m ~ Gamma(2, 0.01)", "Poisson(m)", [], stats.nbinom(2, 0.01 / 1.01)),
    ],
)
def test_extreme_quantiles(model, prior, row, y, exact):
    levels = np.array([1e-4, 0.9999, 1 - 1e-7])
    quantiles = model(f"{prior}; return m", f"y ~ {row}; return y").fit({"y": y}).predict(ONE_QUERY).quantile(levels)[0]
    expected = special.ndtri(exact.cdf(exact.ppf(levels)))
    assert special.ndtri(exact.cdf(quantiles)) == pytest.approx(expected, abs=0.08)


@pytest.mark.parametrize("seed", range(3))
def test_the_valley_between_two_narrow_modes(model, seed):
    program = model("m ~ Normal(0, 150); return m", "y ~ Cauchy(m, 1); return y")
    grid, values = np.linspace(-800, 800, 32001), np.array([-10, 0, 15])
    weights = stats.norm.pdf(grid, 0, 150) * stats.cauchy.pdf(-50, grid) * stats.cauchy.pdf(55, grid)
    expected = np.log(stats.cauchy.pdf(values[:, None], grid) @ weights / weights.sum())
    assert_log_prob(program.fit({"y": [-50, 55]}, seed=seed).predict(ONE_QUERY), values, expected, abs=0.2)
