"""Expected values, named scalars and aggregates, against closed forms."""

import pickle

import numpy as np
import pytest
from scipy import special, stats

import ppl_pfn

LINE = """
def latent_prior():
    a ~ Normal(0, 2)
    b ~ Normal(0, 2)
    return a, b

def sample_single_example(a, b):
    input x
    mu = a + b * x
    unused = 3 * b
    y ~ Normal(mu, 0.5)
    return x, y
"""
X = np.linspace(-1, 1, 12)
Y = 0.5 + 1.5 * X + 0.5 * np.random.default_rng(3).standard_normal(12)
DESIGN = np.stack([np.ones(12), X], axis=1)
COVARIANCE = np.linalg.inv(DESIGN.T @ DESIGN / 0.25 + np.eye(2) / 4)
MEAN = COVARIANCE @ DESIGN.T @ Y / 0.25


@pytest.fixture(scope="module")
def fit():
    return ppl_pfn.parse(LINE).fit({"x": X, "y": Y}, progress=False)


def assert_normal(prediction, loadings, noise_variance=0.0):
    loadings = np.atleast_2d(loadings)
    sd = np.sqrt(np.einsum("qi,ij,qj->q", loadings, COVARIANCE, loadings) + noise_variance)
    assert prediction.diagnostics.reliable
    assert (np.abs(prediction.mean - loadings @ MEAN) < 0.08 * sd).all()
    np.testing.assert_allclose(prediction.sd, sd, rtol=0.06)
    np.testing.assert_allclose(prediction.cdf(loadings @ MEAN + sd), special.ndtr(1), atol=0.03)
    np.testing.assert_allclose(prediction.log_prob(loadings @ MEAN), stats.norm.logpdf(0, 0, sd), atol=0.15)


@pytest.mark.parametrize("options", [{"expected": True}, {"target": "mu"}])
def test_linear_predictor(fit, options):
    assert_normal(fit.predict({"x": [0, 3]}, **options), [[1, 0], [1, 3]])


def test_value_that_no_column_depends_on(fit):
    assert_normal(fit.predict({"x": [0]}, target="unused"), [0, 3])


def test_default_queries_are_the_observed_rows(fit):
    prediction = fit.predict(expected=True)
    assert not prediction.left_out
    assert_normal(prediction, DESIGN)


def test_contrast_and_grouped_totals(fit):
    assert_normal(fit.predict({"x": [2, -1]}, expected=True).aggregate_rows([1, -1]), [0, 3])
    totals = fit.predict({"x": [1, 2, 3]}).aggregate_rows(weights=[1, 1, 2], by=["z", "a", "z"])
    assert totals.table()["group"].tolist() == ["z", "a"]
    assert_normal(totals, [[3, 7], [1, 2]], np.array([5, 1]) * 0.25)
    assert_normal(totals.aggregate_rows([1, -1]), [2, 5], 6 * 0.25)
    assert np.array_equal(pickle.loads(pickle.dumps(totals)).mean, totals.mean)


def test_invalid_requests_are_refused(fit):
    with pytest.raises(ppl_pfn.OptionError, match="Did you mean `mu`"):
        fit.predict({"x": [0]}, target="muu")
    with pytest.raises(ppl_pfn.OptionError, match="is an `input`"):
        fit.predict({"x": [0]}, target="x")
    with pytest.raises(ppl_pfn.OptionError, match="left-out rows"):
        fit.leave_one_out().aggregate_rows()
    with pytest.raises(ppl_pfn.OptionError, match="one item for each of the 2 queries"):
        fit.predict({"x": [0, 1]}).aggregate_rows([1])
    with pytest.raises(ppl_pfn.OptionError, match="finite"):
        fit.predict({"x": [0, 1]}).aggregate_rows([1, np.nan])


def fit_prior(row):
    text = f"def latent_prior():\n    return\n\ndef sample_single_example():\n    input x\n    {row}\n    return x, y\n"
    return ppl_pfn.parse(text.replace("; ", "\n    ")).fit(progress=False)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("y ~ Gumbel(x, 3)", stats.gumbel_r(2, 3).mean()),
        ("y ~ HalfNormal(x)", stats.halfnorm(0, 2).mean()),
        ("y ~ HalfStudentT(5, x)", stats.t(5, 0, 2).expect(abs)),
        ("y ~ Weibull(x, 1.5)", stats.weibull_min(1.5, 0, 2).mean()),
        ("y ~ InverseGamma(4, x)", stats.invgamma(4, 0, 2).mean()),
        ("y ~ Gamma(3, x)", 1.5),
        ("y ~ BetaBinomial(x, 3, 10)", 4),
        ("y ~ NegativeBinomial2(x, 3)", 2),
        ("log(y) ~ Normal(1, x)", np.exp(3)),
        ("y ~ ZeroInflatedPoisson(0.25, x)", 1.5),
        ("y ~ Categorical([0.2, 0.3, 0.5])", 1.3),
        ("y ~ Censored(Normal(0, x), low=0)", 2 / np.sqrt(2 * np.pi)),
        ("y ~ TruncatedNormal(0, x, low=1)", stats.truncnorm(0.5, np.inf, 0, 2).mean()),
        ("e ~ Normal(0, x); y ~ Bernoulli(logits=1 + e)", stats.norm(1, 2).expect(special.expit)),
        ("e ~ Normal(0, x); y ~ Normal(e * e, 1)", 4),
    ],
)
def test_expectation_of_each_distribution(row, expected):
    prediction = fit_prior(row).predict({"x": [2]}, expected=True)
    assert prediction.mean[0] == pytest.approx(expected, rel=2e-3)
    assert prediction.sd[0] < 1e-9


@pytest.mark.parametrize(
    ("row", "distribution"),
    [
        ("y ~ Binomial(40, 0.3)", stats.binom(40, 0.3)),
        ("y ~ BetaBinomial(x, 3, 10)", stats.betabinom(10, 2, 3)),
        ("y ~ Poisson(x)", stats.poisson(2)),
        ("y ~ NegativeBinomial2(x, 3)", stats.nbinom(3, 0.6)),
        ("y ~ Gamma(3, x)", stats.gamma(3, 0, 0.5)),
        ("y ~ Beta(x, 5)", stats.beta(2, 5)),
        ("y ~ StudentT(9, 1, x)", stats.t(9, 1, 2)),
    ],
)
def test_joint_draws_of_each_direct_sampler(row, distribution):
    draws = fit_prior(row).predict({"x": [2] * 20}).sample(1000)
    assert draws.mean() == pytest.approx(distribution.mean(), abs=0.03 * distribution.std())
    assert draws.std() == pytest.approx(distribution.std(), rel=0.03)


def test_gp_is_shared_by_the_queries_of_a_sum():
    model = ppl_pfn.parse("""
def latent_prior():
    f ~ GP("rbf", 1, 2)
    return f

def sample_single_example(f):
    input x
    level = f(x)
    y ~ Normal(level, 0.3)
    return x, y
""")
    x, y = np.array([0, 1, 2, 3.5, 4, 9]), np.array([0.5, 1.5, -1])
    kernel = 4 * np.exp(-0.5 * (x[:, None] - x) ** 2)
    gain = np.linalg.solve(kernel[:3, :3] + 0.09 * np.eye(3), kernel[:3, 3:]).T
    mean, variance = (gain @ y).sum(), (kernel[3:, 3:] - gain @ kernel[:3, 3:]).sum()
    fit = model.fit({"x": x[:3], "y": y}, progress=False)
    for options, noise_variance in [({"expected": True}, 0), ({"target": "level"}, 0), ({}, 0.27)]:
        total = fit.predict({"x": x[3:]}, **options).aggregate_rows()
        assert total.mean[0] == pytest.approx(mean, abs=0.25)
        assert total.sd[0] == pytest.approx(np.sqrt(variance + noise_variance), rel=0.05)


def test_cauchy_has_no_expected_value():
    with pytest.raises(ppl_pfn.ProgramError, match="no expected value"):
        fit_prior("y ~ Cauchy(x, 1)").predict({"x": [2]}, expected=True)


def test_hidden_class_is_conditional_on_the_target():
    prediction = fit_prior("z ~ Bernoulli(0.3); y ~ Normal(x * z, 1)").predict(
        {"x": [2, 2], "y": [1.5, np.nan]}, target="z"
    )
    odds = 0.3 / 0.7 * stats.norm.pdf(-0.5) / stats.norm.pdf(1.5)
    np.testing.assert_allclose(prediction.probabilities[:, 1], [odds / (1 + odds), 0.3], atol=0.03)


def test_log_evidence_of_a_gaussian_model(fit):
    expected = stats.multivariate_normal(np.zeros(12), 4 * DESIGN @ DESIGN.T + 0.25 * np.eye(12)).logpdf(Y)
    assert fit.compute_log_evidence() == pytest.approx(expected, abs=0.05)
    flat = ppl_pfn.parse(LINE.replace("a + b * x", "a + 0 * b * x")).fit({"x": X, "y": Y}, progress=False)
    flat_expected = stats.multivariate_normal(np.zeros(12), 4 + 0.25 * np.eye(12)).logpdf(Y)
    comparison = ppl_pfn.compare({"flat": flat, "line": fit}, evidence=True)
    assert comparison.names == ("line", "flat")
    np.testing.assert_allclose(comparison.table()["log_bayes_factor"], [0, flat_expected - expected], atol=0.1)


def test_log_evidence_counts_atoms_and_drawn_covariates():
    model = ppl_pfn.parse("""
def latent_prior():
    m ~ Normal(0, 1)
    return m

def sample_single_example(m):
    x ~ Normal(0, 2)
    y ~ Censored(Normal(m + x, 1), low=0)
    return x, y
""")
    x, y, grid = np.array([-1, 0.5, 1, -2]), np.array([0, 1.2, 0.4, 0]), np.linspace(-7, 7, 2001)[:, None]
    rows = np.where(y > 0, stats.norm.pdf(y - grid - x), stats.norm.cdf(-grid - x)).prod(axis=1)
    expected = np.log(np.trapezoid(rows * stats.norm.pdf(grid[:, 0]), grid[:, 0])) + stats.norm(0, 2).logpdf(x).sum()
    assert model.fit({"x": x, "y": y}, progress=False).compute_log_evidence() == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
    "draw",
    ["y ~ SkewNormal(1, 2, -3)", "y ~ AsymmetricLaplace(1, 2, 0.5)", "y ~ Pareto(2, 5)", "y ~ Geometric(0.3)",
     "y ~ VonMises(4, 2)", "angle ~ VonMises(4, 2); y = cos(angle)"],
)  # fmt: skip
def test_expected_value_is_the_mean_of_the_draws(model, draw):
    program = model("a = 0; return a", f"{draw}; return y")
    draws = ppl_pfn.simulate(program, rows=5000, progress=False).targets
    expected = program.fit(progress=False).predict({"y": [np.nan]}, expected=True).mean
    assert expected == pytest.approx([draws.mean()], abs=0.05 * draws.std())
