"""Each rule that derives a law, against forward simulation of the same program or against SciPy."""

import numpy as np
import pytest
from scipy import special, stats

from ppl_pfn.density.likelihood import derive_likelihood
from ppl_pfn.density.simulated import SIMULATED, estimate_knots
from ppl_pfn.interpreter.evaluator import Evaluator
from ppl_pfn.interpreter.quadrature import build_quadrature_rule
from ppl_pfn.interpreter.simulation import simulate
from ppl_pfn.language.compiler import compile_program
from ppl_pfn.language.distributions.ex_gaussian import EX_GAUSSIAN
from ppl_pfn.language.graph import find_ancestors

DRAWS = 40_000


class Row:
    """The law of `y` in a program with no latents, mixed over its hidden draws."""

    def __init__(self, body):
        lines = "".join(f"    {line}\n" for line in body.split("; "))
        self.program = compile_program(
            f"def latent_prior():\n    pass\ndef sample_single_example():\n{lines}    return y"
        )
        self.likelihood = derive_likelihood(self.program)
        self.hidden = build_quadrature_rule(self.likelihood, 6)

    def simulated(self):
        return simulate(self.program, {}, DRAWS, np.random.default_rng(0)).rows.target

    def log(self, part, at):
        at, likelihood = np.asarray(at, float), self.likelihood
        if (node := getattr(likelihood.distribution, part)) is None:
            return np.full(at.shape, -np.inf)
        known = self.hidden.values | {likelihood.observed: at[None, None]}
        values = Evaluator(self.hidden.noise).run(find_ancestors([node, likelihood.log_weight], known), known)
        with np.errstate(divide="ignore"):
            terms = np.log(np.maximum(values[node], 0)) if part == "cdf" else values[node]
        return special.logsumexp(terms + values[likelihood.log_weight], axis=0)[0]

    def plain(self, part, at):
        return np.exp(self.log(part, at))


EXACT = {
    "moved": "y ~ 1 - 2 * StudentT(4, 1, 0.5) / 3",
    "sum and difference": "y ~ 3 - (1 + Gamma(2, 1)) - 2",
    "negation": "y ~ -Gumbel(0, 1)",
    "negative factor": "y ~ -2 * Exponential(1) / 4",
    "reciprocal": "y ~ 2 / Gamma(3, 1)",
    "negative reciprocal": "y ~ -2 / Gamma(3, 1)",
    "negated count": "y ~ 5 - 2 * Poisson(2)",
    "factor that may be zero": "k ~ Binomial(2, 0.5); y ~ k * Normal(1, 1)",
    "convolution": "a ~ Normal(0, 1); b ~ Logistic(1, 1); y = a + b",
    "square as a product": "a ~ Normal(0.5, 1); y = 3 * a * a",
    "cube as a product": "a ~ Normal(0.5, 1); y = a * a * a",
    "sum of normals": "a ~ Normal(1, 2); b ~ Normal(a, 1); c ~ Normal(0, 1); y ~ Normal(1 - b / 2 - c, 0.001)",
    "normal under a lognormal": "a ~ Normal(1, 0.5); y ~ LogNormal(-a, 0.001)",
    "sum of Cauchy draws": "a ~ Cauchy(1, 2); y ~ Cauchy(-a, 0.01)",
    "ratio of normals": "a ~ Normal(0, 2); b ~ Normal(0, 3); y = 1 - a / b",
    "ex-Gaussian": "a ~ Exponential(0.5); y ~ Normal(1 + a, 0.01)",
    "mirrored ex-Gaussian": "a ~ Exponential(50); b ~ Normal(1, 2); y = b - a",
    "distance from the origin": "a ~ Normal(0, 2); b ~ Normal(0, 2); y = sqrt(a * a + b ** 2)",
    "sum of waiting times": "a ~ Exponential(2); b ~ Gamma(3, 2); y = 1 + a + b",
    "gamma rate": "a ~ Gamma(2, 4); y ~ Poisson(3000 * a)",
    "beta probability": "a ~ Beta(2, 4); y ~ Binomial(300, a)",
    "hidden draw used twice": "a ~ Normal(0, 1); y ~ Normal(a, exp(a / 4))",
    "same family on both sides": "k ~ Bernoulli(0.3); a ~ Normal(0, 1); b ~ Normal(3, 2); y = a if k else b",
    "two families": "k ~ Bernoulli(0.3); a ~ Exponential(1); b ~ Normal(3, 2); y = a if k else b",
    "exp of a normal": "log(y) ~ 1 + Normal(0, 0.5)",
    "exp": "log(y) ~ StudentT(5, 0, 0.3)",
    "log10": "log10(y) ~ Logistic(0, 0.1)",
    "log1p": "log1p(y) ~ Laplace(0, 0.3)",
    "log": "y ~ log(Gamma(2, 1))",
    "sqrt": "y ~ sqrt(Gamma(2, 1))",
    "square": "sqrt(y) ~ Truncated(Normal(2, 1), low=0)",
    "extreme value, unbounded": "y ~ 1 + 2 * expm1(0.3 * Gumbel(0, 1)) / 0.3",
    "extreme value, bounded above": "y ~ 1 + 2 * expm1(-0.3 * Gumbel(0, 1)) / -0.3",
    "Pareto, from its quantile function": "y ~ (Uniform(0, 1) ** -0.4 - 1) / 0.4",
    "random exponent": "y ~ 10 ** Normal(0, 0.3)",
    "count as an exponent": "y ~ 2 ** Poisson(2)",
    "hidden exponent": "k ~ DiscreteUniform(1, 3); y ~ Gamma(3, 2) ** k",
    "log1p of a draw": "y ~ log1p(Gamma(2, 1))",
    "log10 of a draw": "y ~ log10(Gamma(2, 1))",
    "sinh-arcsinh": "y ~ sinh((asinh(Normal(0, 1)) + 0.5) / 0.8)",
    "tanh": "y ~ tanh(Normal(0.5, 1))",
    "softplus": "y ~ softplus(Normal(0, 1))",
    "sigmoid": "logit(y) ~ Normal(0.5, 1)",
    "abs": "y ~ abs(Normal(1, 1))",
    "abs of a count": "y ~ abs(Poisson(2) - 2)",
    "floor": "y ~ floor(Gamma(3, 1))",
    "max": "a ~ Normal(0, 1); b ~ Exponential(1); y = max(a, b)",
    "min": "a ~ Normal(1, 1); b ~ Exponential(1); y = min(a, b)",
    "max with ties": "a ~ Poisson(2); b ~ Binomial(4, 0.5); y = max(a, b)",
    "min with ties": "a ~ Poisson(2); b ~ Binomial(4, 0.5); y = min(a, b)",
    "max as a branch": "a ~ Normal(0, 1); y = a if a > 0 else 0",
    "min as a branch": "a ~ Normal(0, 1); y = a if a < 0.5 else 0.5",
    "comparison": "y ~ Normal(0.4, 1) > 0",
    "continuous test": "u ~ Normal(0.4, 1); a ~ Gamma(2, 1); y = a if u > 0 else -1",
    "censored": "y ~ Censored(Normal(0, 1), low=-0.5, high=1)",
    "censored count": "y ~ Censored(Poisson(3), high=4)",
    "truncated": "y ~ Truncated(Gamma(2, 1), low=1, high=4)",
    "truncated count": "y ~ Truncated(Poisson(1.5), low=1)",
    "zero-inflated": "y ~ ZeroInflatedPoisson(0.3, 2)",
    "hurdle": "y ~ ZeroInflated(Truncated(NegativeBinomial2(2, 1), low=1), gate_logits=-1)",
    "zero or positive": "y ~ ZeroInflated(exp(Cauchy(0, 0.1)), 0.3)",
}


@pytest.mark.parametrize("body", EXACT.values(), ids=EXACT)
def test_a_law_agrees_with_simulation(body):
    row = Row(body)
    assert not row.likelihood.is_likelihood_free
    draws = row.simulated()
    at = np.unique(np.quantile(draws, np.linspace(0.02, 0.98, 13), method="inverted_cdf"))
    at = np.concatenate([at, at + 0.013, [draws.min() - 1, draws.max() + 1]])
    cdf = row.plain("cdf", at)
    np.testing.assert_allclose(cdf, (draws[:, None] <= at).mean(axis=0), atol=0.01)
    np.testing.assert_allclose(row.plain("log_mass", at), (draws[:, None] == at).mean(axis=0), atol=0.01)
    np.testing.assert_allclose(row.plain("log_cdf", at), cdf, atol=1e-9)
    np.testing.assert_allclose(row.plain("log_sf", at), 1 - cdf, atol=1e-9)
    at = at[row.log("log_mass", at) == -np.inf]
    slope = (row.plain("cdf", at + 1e-6) - row.plain("cdf", at - 1e-6)) / 2e-6
    np.testing.assert_allclose(row.plain("log_density", at), slope, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(
    ("body", "part", "at", "expected"),
    [
        ("y ~ Censored(Normal(0, 1), high=50)", "log_mass", 50, stats.norm.logsf(50)),
        ("y ~ Censored(Normal(0, 1), low=-50)", "log_mass", -50, stats.norm.logcdf(-50)),
        ("y ~ Censored(Weibull(1, 2), high=100)", "log_mass", 100, -1e4),
        ("y ~ Censored(Poisson(1), high=40)", "log_mass", 40, stats.poisson(1).logsf(39)),
        ("y ~ 1 - Exponential(1)", "log_cdf", -999, -1000),
        ("y ~ Normal(-60, 1) > 0", "log_mass", 1, stats.norm.logsf(60)),
        ("y ~ Truncated(Exponential(2), low=1000)", "log_density", 1001, np.log(2) - 2),
        ("log(y) ~ Cauchy(0, 1)", "log_density", 0, -np.inf),
        ("logit(y) ~ Cauchy(0, 1)", "log_density", 1, -np.inf),
    ],
)
def test_far_tails_and_edges(body, part, at, expected):
    np.testing.assert_allclose(Row(body).log(part, [at]), expected, rtol=1e-9)


@pytest.mark.parametrize(
    "body",
    [
        "a ~ Normal(0, 1); y = a + tanh(a)",
        "a ~ Normal(1, 1); b ~ Normal(0, 1); y = a ** 2 + b ** 2",
        "a ~ Normal(0, 1); y = floor(3 * a * a + a + 1)",
        "a ~ Normal(0, 1); y = a * a + a",
        "a ~ Uniform(0, 1); b ~ Uniform(0, 1); y = sigmoid(a * b + sin(a + b))",
        "a ~ Normal(0, 1); y = max(a + tanh(a), 0)",
    ],
)
def test_a_simulator_agrees_with_simulation(body):
    row = Row(body)
    assert row.likelihood.is_likelihood_free
    draws = row.simulated()
    at = np.unique(np.quantile(draws, np.linspace(0.05, 0.95, 10), method="inverted_cdf"))
    np.testing.assert_allclose(row.plain("cdf", at), (draws[:, None] <= at).mean(axis=0), atol=0.03)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a ~ Uniform(0, 1); y = tan(pi * (0.5 - a))", stats.cauchy()),
        ("a ~ Normal(0, 1); y = exp(a) - exp(-a)", stats.johnsonsu(0, 1, 0, 2)),
        ("a ~ Exponential(1); y = a + 2 * a", stats.expon(0, 3)),
        ("a ~ Normal(0, 1); y = normal_cdf(a)", stats.uniform()),
    ],
)
def test_a_monotone_simulator_of_one_draw_is_inverted(body, expected):
    row, at = Row(body), expected.ppf(special.ndtr(np.linspace(-4, 4, 37)))
    assert row.likelihood.is_tabulated
    np.testing.assert_allclose(row.plain("cdf", at), expected.cdf(at), rtol=0.01)
    np.testing.assert_allclose(row.log("log_density", at), expected.logpdf(at), atol=0.06)


@pytest.mark.parametrize("delay", [1e-4, 0.03, 1.0, 500.0])
def test_the_ex_gaussian_matches_scipy(delay):
    noise, parameters = np.linspace(-5, 5, 11), (np.array(1.0), np.array(2.0), np.array(delay))
    at, expected = EX_GAUSSIAN.transform_standard_normal(noise, *parameters), stats.exponnorm(delay / 2, 1, 2)
    np.testing.assert_allclose(expected.cdf(at), special.ndtr(noise), rtol=1e-5)
    np.testing.assert_allclose(EX_GAUSSIAN.cdf(at, *parameters), special.ndtr(noise), rtol=1e-5)
    np.testing.assert_allclose(EX_GAUSSIAN.log_prob(at, *parameters), expected.logpdf(at), atol=1e-5)


def test_the_simulated_family_recovers_a_gamma():
    truth, count = stats.gamma(4), 512
    values = truth.ppf((np.arange(count) + 0.5) / count)[:, None, None]
    knots = estimate_knots(values, np.zeros((1, 1, 1)), 0, np.inf)
    noise = np.linspace(-2.2, 2.2, 12)[None, None]
    at = SIMULATED.transform_standard_normal(noise, knots)
    np.testing.assert_allclose(at, truth.ppf(special.ndtr(noise)), rtol=0.01)
    np.testing.assert_allclose(SIMULATED.cdf(at, knots), special.ndtr(noise))
    np.testing.assert_allclose(SIMULATED.log_prob(at, knots), truth.logpdf(at), atol=0.06)
