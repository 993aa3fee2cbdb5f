"""Every family against SciPy, from one table."""

from typing import Any, NamedTuple

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

from ppl_pfn.language.distributions import FAMILIES
from ppl_pfn.language.functions import ELEMENTWISE, NUMPY
from ppl_pfn.language.support import Support


class Case(NamedTuple):
    name: str
    arguments: tuple  # as a program gives them
    reference: Any

    @property
    def family(self):
        return FAMILIES[self.name]

    @property
    def parameters(self):
        pairs = zip(self.family.parameters, map(add_batch_axes, self.arguments), strict=True)
        return [ELEMENTWISE[p.link].compute(NUMPY, value) if p.link else value for p, value in pairs]


def add_batch_axes(value):
    return np.asarray(value, float)[..., None, None, None]


def to_rows(values):
    return np.asarray(values, float)[..., None, None, :]


def make_categorical(probabilities):
    return stats.rv_discrete(values=(range(len(probabilities)), probabilities))


class HalfT:
    """SciPy has no such family."""

    def __init__(self, df, scale):
        self.whole, self.square, self.scale = stats.t(df, 0, scale), stats.f(1, df), scale
        self.isf = lambda p: self.whole.isf(p / 2)
        self.ppf = lambda p: scale * np.sqrt(self.square.ppf(p))

    def logpdf(self, x):
        return np.where(x < 0, -np.inf, self.whole.logpdf(x) + np.log(2))

    def cdf(self, x):
        return self.square.cdf((np.maximum(x, 0) / self.scale) ** 2)


class Mirrored:
    """SciPy's truncated normal is precise only in its left tail."""

    def __init__(self, image):
        self.logpdf, self.cdf = lambda x: image.logpdf(-x), lambda x: image.sf(-x)
        self.ppf, self.isf = lambda p: -image.isf(p), lambda p: -image.ppf(p)


class Circular:
    """SciPy's von Mises distribution has its support around its mode."""

    def __init__(self, loc, concentration):
        self.loc, self.concentration = loc, concentration
        self.cdf = np.vectorize(lambda x: self.integrate(-np.pi, np.clip(x, -np.pi, np.pi)))
        self.ppf = np.vectorize(lambda p: self.find_root(lambda x: self.integrate(-np.pi, x) - p))
        self.isf = np.vectorize(lambda p: self.find_root(lambda x: self.integrate(x, np.pi) - p))

    def logpdf(self, x):
        log_density = self.concentration * np.cos(x - self.loc) - np.log(2 * np.pi * special.i0(self.concentration))
        return np.where(np.abs(x) <= np.pi, log_density, -np.inf)

    def integrate(self, low, high):
        return integrate.fixed_quad(lambda x: np.exp(self.logpdf(x)), low, high, n=200)[0]

    def find_root(self, function):
        return optimize.brentq(function, -np.pi, np.pi, xtol=1e-14)


CONTINUOUS = [
    Case("Normal", (1, 2), stats.norm(1, 2)),
    Case("StudentT", (3.5, 1, 2), stats.t(3.5, 1, 2)),
    Case("StudentT", (0.7, -1, 0.1), stats.t(0.7, -1, 0.1)),
    Case("Cauchy", (1, 2), stats.cauchy(1, 2)),
    Case("Laplace", (1, 2), stats.laplace(1, 2)),
    Case("Logistic", (1, 2), stats.logistic(1, 2)),
    Case("Gumbel", (1, 2), stats.gumbel_r(1, 2)),
    Case("SkewNormal", (1, 2, 4), stats.skewnorm(4, 1, 2)),
    Case("SkewNormal", (1, 2, -0.5), stats.skewnorm(-0.5, 1, 2)),
    Case("AsymmetricLaplace", (1, 2, 0.4), stats.laplace_asymmetric(0.4, 1, 2)),
    Case("Pareto", (1.5, 2.5), stats.pareto(2.5, scale=1.5)),
    Case("VonMises", (0.3, 60), Circular(0.3, 60)),
    Case("VonMises", (9, 1.5), Circular(9, 1.5)),
    Case("HalfNormal", (2,), stats.chi(1, scale=2)),
    Case("HalfCauchy", (2,), HalfT(1, 2)),
    Case("HalfStudentT", (3, 2), HalfT(3, 2)),
    Case("LogNormal", (1, 0.5), stats.lognorm(0.5, scale=np.e)),
    Case("Exponential", (4,), stats.expon(scale=0.25)),
    Case("Gamma", (2.5, 4), stats.gamma(2.5, scale=0.25)),
    Case("Gamma", (0.1, 0.1), stats.gamma(0.1, scale=10)),
    Case("InverseGamma", (3, 2), stats.invgamma(3, scale=2)),
    Case("Weibull", (2, 1.5), stats.weibull_min(1.5, scale=2)),
    Case("Uniform", (-1, 3), stats.uniform(-1, 4)),
    Case("Beta", (2, 5), stats.beta(2, 5)),
    Case("Beta", (0.05, 2e6), stats.beta(0.05, 2e6)),
    Case("Beta", (0.5, 0.8), stats.beta(0.5, 0.8)),
    Case("TruncatedNormal", (1, 2, -1, 4), stats.truncnorm(-1, 1.5, 1, 2)),
    Case("TruncatedNormal", (0, 1, 30, np.inf), Mirrored(stats.truncnorm(-np.inf, -30))),
    Case("TruncatedNormal", (0, 1, -np.inf, -9), stats.truncnorm(-np.inf, -9)),
    Case("TruncatedNormal", (1, 2, -np.inf, np.inf), stats.norm(1, 2)),
]
DISCRETE = [
    Case("Bernoulli", (0.3,), stats.bernoulli(0.3)),
    Case("Binomial", (12, 0.7), stats.binom(12, 0.7)),
    Case("Binomial", (100_000, 0.001), stats.binom(100_000, 0.001)),
    Case("BetaBinomial", (2, 3.5, 12), stats.betabinom(12, 2, 3.5)),
    Case("Poisson", (0.02,), stats.poisson(0.02)),
    Case("Poisson", (3.5,), stats.poisson(3.5)),
    Case("Poisson", (2e4,), stats.poisson(2e4)),
    Case("NegativeBinomial2", (6, 2), stats.nbinom(2, 0.25)),
    Case("NegativeBinomial2", (999.8, 0.2), stats.nbinom(0.2, 0.0002)),
    Case("Geometric", (0.2,), stats.geom(0.2, loc=-1)),
    Case("DiscreteUniform", (-2, 4), stats.randint(-2, 5)),
    Case("Categorical", ([0.2, 0.45, 0.35],), make_categorical([0.2, 0.45, 0.35])),
    Case(
        "OrderedLogistic",
        (0.5, [-1, 0, 2]),
        make_categorical(np.diff(special.expit([-np.inf, -1.5, -0.5, 1.5, np.inf]))),
    ),
]
COVARIANCE = [[2, 0.5, -0.3], [0.5, 1, 0.2], [-0.3, 0.2, 0.5]]
VECTOR = [
    Case("Dirichlet", ([0.5, 2, 3],), stats.dirichlet([0.5, 2, 3])),
    Case("MultivariateNormal", ([1, -2, 0], COVARIANCE), stats.multivariate_normal([1, -2, 0], COVARIANCE)),
]
NOISE = np.array([-3.0, -1.1, -0.2, 0.4, 1.3, 3.0])
FAR_NOISE = np.array([-7.0, -5.0, -4.1, -3.9, 5.0, 7.0])

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # callers evaluate with NumPy's warnings off


def parametrize_cases(cases):
    return pytest.mark.parametrize("case", cases, ids=[case.name for case in cases])


def compute_quantiles(case, noise):
    tail = special.ndtr(-np.abs(noise))
    return np.where(noise < 0, case.reference.ppf(tail), case.reference.isf(tail))


def list_points(case):
    """Typical values, and some that lie outside one support or another."""
    return np.concatenate([compute_quantiles(case, NOISE), [-7.5, -3, 0.25, 1.5, 40]])


def test_the_table_holds_every_family():
    assert {case.name for case in CONTINUOUS + DISCRETE + VECTOR} | {"Multinomial"} == set(FAMILIES)


@parametrize_cases(CONTINUOUS + DISCRETE)
def test_log_prob(case):
    values = list_points(case)
    expected = case.reference.logpmf(values) if case in DISCRETE else case.reference.logpdf(values)
    np.testing.assert_allclose(case.family.log_prob(to_rows(values), *case.parameters).ravel(), expected, 1e-9, 1e-9)


@parametrize_cases(CONTINUOUS + DISCRETE)
def test_cdf(case):
    values = np.concatenate([list_points(case), [-np.inf, np.inf]])
    actual = case.family.cdf(to_rows(values), *case.parameters).ravel()
    np.testing.assert_allclose(actual, case.reference.cdf(values), 1e-8, 1e-14)


@parametrize_cases(CONTINUOUS + DISCRETE)
@pytest.mark.parametrize("noise", [NOISE, FAR_NOISE], ids=["bulk", "tails"])
def test_transform_is_the_quantile(case, noise):
    actual = case.family.transform_standard_normal(to_rows(noise), *case.parameters).ravel()
    np.testing.assert_allclose(actual, compute_quantiles(case, noise), rtol=1e-5 if noise is FAR_NOISE else 1e-9)


@parametrize_cases(CONTINUOUS + DISCRETE)
def test_extreme_noise_gives_ordered_values_inside_the_support(case):
    draws = case.family.transform_standard_normal(to_rows([-12, -9, 0, 9, 12]), *case.parameters).ravel()
    supports = tuple(Support.from_values(value.ravel()) for value in case.parameters)
    support = case.family.support(supports, size=np.size(case.arguments[-1]))
    assert np.isfinite(draws).all() and (np.diff(draws) >= 0).all()
    assert support.low <= draws[0] and draws[-1] <= support.high
    assert support.integer == (case in DISCRETE)
    assert np.isfinite(case.family.log_prob(to_rows(draws), *case.parameters)).all()


@parametrize_cases(CONTINUOUS + DISCRETE)
def test_score_is_the_slope_of_log_prob(case):
    values, step = to_rows(compute_quantiles(case, NOISE)), 1e-6
    for position, parameter in enumerate(case.parameters):
        score = case.family.score(position, values, *case.parameters)
        if score is None:
            continue
        for item in np.ndindex(parameter.shape[:-3]):
            up, down = ([value.copy() for value in case.parameters] for _ in range(2))
            up[position][item] += step
            down[position][item] -= step
            slope = (case.family.log_prob(values, *up) - case.family.log_prob(values, *down)) / (2 * step)
            np.testing.assert_allclose(score[item], slope, 1e-5, 1e-4)


@parametrize_cases(CONTINUOUS + DISCRETE + VECTOR)
def test_metric_has_finite_positive_precisions(case):
    for coordinate, precision in case.family.compute_fisher_terms(*case.parameters):
        assert np.isfinite(coordinate).all() and np.all(np.isfinite(precision) & (np.asarray(precision) > 0))


@parametrize_cases(CONTINUOUS + DISCRETE + VECTOR)
def test_an_invalid_parameter_gives_no_draw_and_no_weight(case):
    noise = to_rows([[0.3]] * 3 if case.family.rank else [0.3])
    value = case.family.transform_standard_normal(noise, *case.parameters)
    for position in range(len(case.parameters)):
        broken = case.parameters
        broken[position] = broken[position] * np.nan
        assert np.isnan(case.family.transform_standard_normal(noise, *broken)).all()
        assert not np.isfinite(case.family.log_prob(value, *broken)).any()


@pytest.mark.parametrize(("name", "arguments"), [("LogNormal", (0, 1000)), ("Gamma", (1e-3, 1)), ("Beta", (1e-3, 1))])
def test_a_vague_prior_does_not_underflow_to_zero(name, arguments):
    case = Case(name, arguments, None)
    assert (case.family.transform_standard_normal(to_rows(NOISE), *case.parameters) > 0).all()


@parametrize_cases(VECTOR)
def test_vector_draws_and_densities(case):
    draws = case.family.transform_standard_normal(
        to_rows(np.random.default_rng(0).standard_normal((3, 8000))), *case.parameters
    )
    flat, reference = draws.reshape(3, -1), case.reference
    is_dirichlet = case.name == "Dirichlet"
    mean, covariance = (reference.mean(), reference.cov()) if is_dirichlet else (reference.mean, reference.cov)
    spread = np.sqrt(np.diag(covariance))
    assert np.abs((flat.mean(axis=1) - mean) / spread).max() < 0.05
    assert np.abs((np.cov(flat) - covariance) / np.outer(spread, spread)).max() < 0.08
    expected = reference.logpdf(flat if is_dirichlet else flat.T)
    np.testing.assert_allclose(case.family.log_prob(draws, *case.parameters).ravel(), expected, 1e-9, 1e-9)


@pytest.mark.parametrize(
    ("name", "arguments", "certain"),
    [
        ("Bernoulli", (0,), 0),
        ("Bernoulli", (1,), 1),
        ("Binomial", (5, 0), 0),
        ("Binomial", (5, 1), 5),
        ("Binomial", (0, 0.5), 0),
        ("Poisson", (0,), 0),
        ("Geometric", (1,), 0),
        ("NegativeBinomial2", (0, 2), 0),
        ("DiscreteUniform", (3, 3), 3),
        ("Categorical", ([0, 1, 0],), 1),
    ],
)
def test_point_masses(name, arguments, certain):
    case = Case(name, arguments, None)
    assert (case.family.transform_standard_normal(to_rows(FAR_NOISE), *case.parameters) == certain).all()
    around = to_rows([certain - 1, certain, certain + 1])
    np.testing.assert_allclose(np.exp(case.family.log_prob(around, *case.parameters)).ravel(), [0, 1, 0], atol=1e-12)
    np.testing.assert_allclose(case.family.cdf(around, *case.parameters).ravel(), [0, 1, 1], atol=1e-12)


@pytest.mark.parametrize("probabilities", [[0.2, 0.5, 0.3], [0.4, 0.6, 0], [1, 0, 0]])
def test_multinomial(probabilities):
    case = Case("Multinomial", (9, probabilities), stats.multinomial(9, probabilities))
    noise = to_rows(np.random.default_rng(0).standard_normal((3, 4000)))
    draws = case.family.transform_standard_normal(noise, *case.parameters)
    np.testing.assert_allclose(draws.reshape(3, -1).mean(axis=1), case.reference.mean(), atol=0.08)
    np.testing.assert_allclose(np.cov(draws.reshape(3, -1)), case.reference.cov(), atol=0.15)
    expected = case.reference.logpmf(draws.reshape(3, -1).T)
    np.testing.assert_allclose(case.family.log_prob(draws, *case.parameters).ravel(), expected, 1e-9, 1e-9)
    assert case.family.log_prob(to_rows([[8], [0], [0]]), *case.parameters) == -np.inf
