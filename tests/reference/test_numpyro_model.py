"""The NumPy evaluator and the NumPyro model give the same densities, priors and derivatives."""

import jax
import numpy as np
import pytest
from numpyro import handlers
from scipy import stats

from ppl_pfn.language.distributions import FAMILIES
from ppl_pfn.samplers.nuts import distributions
from ppl_pfn.samplers.nuts.model import model, use_jax_settings
from ppl_pfn.samplers.nuts.noise import to_sites

PRIOR = "a ~ Normal(0, 1); s ~ LogNormal(0, 0.5)"
REAL, POSITIVE, FRACTIONS, COUNTS = [-2, 0, 0.5, 3], [0.1, 0.5, 1, 4], [0.01, 0.3, 0.6, 0.99], [0, 1, 2, 2]
SCALARS = {
    "Normal(a, s)": REAL,
    "StudentT(2 + s, a, s)": REAL,
    "Cauchy(a, s)": REAL,
    "Laplace(a, s)": REAL,
    "Logistic(a, s)": REAL,
    "Gumbel(a, s)": REAL,
    "SkewNormal(a, s, 3 * a)": REAL,
    "AsymmetricLaplace(a, s, exp(a))": REAL,
    "VonMises(3 + a, s)": REAL,
    "Pareto(0.1, s)": POSITIVE,
    "Geometric(logits=a)": COUNTS,
    "HalfNormal(s)": [0, 0.5, 1, 4],
    "HalfCauchy(s)": POSITIVE,
    "HalfStudentT(2 + s, s)": POSITIVE,
    "LogNormal(a, s)": POSITIVE,
    "Exponential(s)": [0, 0.5, 1, 4],
    "Gamma(s, exp(a))": POSITIVE,
    "InverseGamma(s, exp(a))": POSITIVE,
    "Weibull(s, exp(a))": POSITIVE,
    "Uniform(a - 5, 4 + s)": REAL,
    "Beta(s, exp(a))": FRACTIONS,
    "TruncatedNormal(a, s, low=-3, high=4 + s)": REAL,
    "TruncatedNormal(a, s, low=-3)": REAL,
    "TruncatedNormal(a, s, high=4)": REAL,
    "Bernoulli(logits=a)": [0, 1, 1, 0],
    "Binomial(2, sigmoid(a))": COUNTS,
    "BetaBinomial(exp(a), 3, 2)": COUNTS,
    "Categorical(logits=[a, s, 0])": COUNTS,
    "DiscreteUniform(0, 2 + floor(s))": COUNTS,
    "Poisson(s)": COUNTS,
    "NegativeBinomial2(exp(a), s)": COUNTS,
    "OrderedLogistic(a, [-s, s])": COUNTS,
}
VECTORS = ["Dirichlet([s, 2, exp(a)])", "MultivariateNormal([a, 0, s], [[1 + s, 1, 0], [1, 2, 0.5], [0, 0.5, 1]])"]
X = [-1.0, 0.0, 0.5, 2.0]


def get_sites(posterior, position):
    return {name: values[0] for name, values in to_sites(posterior, position).items()}


def assert_same_density(posterior, position):
    with use_jax_settings():
        log_rows = np.asarray(handlers.substitute(model, get_sites(posterior, position))(posterior))
    assert log_rows.dtype == np.float64
    source = posterior.likelihood.program.source.text
    np.testing.assert_allclose(
        log_rows, posterior.compute_row_log_likelihood(position)[0], rtol=1e-6, atol=1e-6, err_msg=source
    )


def test_every_family_is_covered():
    assert {call.split("(")[0] for call in [*SCALARS, *VECTORS]} | {"Multinomial"} == set(FAMILIES)


def test_multinomial_densities_agree(posterior_of):
    row, x = (
        "x ~ Multinomial(5, logits=[a, s, 0]); y ~ Normal(a, 1)",
        np.array([[5.0, 1, 0, 2], [0, 1, 2, 2], [0, 3, 3, 1]]),
    )
    assert_same_density(posterior_of(PRIOR, row, REAL, x=x), np.array([[0.4, -0.7]]))


def test_structured_priors_agree(posterior_of):
    prior = f"{PRIOR}; v[12] ~ ZeroSumNormal(s); f[2] ~ GP('matern12', s, 1) * GP('rbf', 2, 1); factor(-v[1:] ** 2)"
    row = "input x; y ~ Uniform(-9, 9); factor(-abs(y - a - v[1:] @ bspline(x, -1, 2, 11) - f[x > 0](x)))"
    posterior = posterior_of(prior, row, REAL, x=np.array(X))
    position = np.linspace(0.4, -0.7, posterior.dimension)[None]
    assert_same_density(posterior, position)
    with use_jax_settings():
        trace = handlers.trace(handlers.substitute(model, get_sites(posterior, position))).get_trace(posterior)
    assert trace["prior factor"]["fn"].log_factor == pytest.approx(posterior.compute_log_factor(position)[0])


def test_row_densities_agree_on_generated_programs(generated):
    for posterior, position in generated(20):
        assert_same_density(posterior, position)


@pytest.mark.parametrize("call", SCALARS)
def test_row_densities_agree(posterior_of, call):
    assert_same_density(posterior_of(PRIOR, f"y ~ {call}", SCALARS[call]), np.array([[0.4, -0.7]]))


@pytest.mark.parametrize("call", VECTORS)
def test_densities_of_vector_inputs_agree(posterior_of, call):
    x = np.random.default_rng(0).dirichlet(np.ones(3), 4).T
    assert_same_density(posterior_of(PRIOR, f"x ~ {call}; y ~ Normal(a, 1)", REAL, x=x), np.array([[0.4, -0.7]]))


@pytest.mark.parametrize("call", SCALARS)
def test_supports_and_cdfs_agree(posterior_of, call):
    posterior = posterior_of(PRIOR, f"y ~ {call}", SCALARS[call])
    values = posterior.evaluate(np.array([[0.4, -0.7]]))[1]
    [term] = posterior.likelihood.terms
    parameters = [values[node] for node in term.parameters]
    for points in (SCALARS[call], [-9, -0.5, 1.5, 9]):
        points = np.array(points, float)[None, None]
        with use_jax_settings(), np.errstate(all="ignore"):
            for name in ("cdf", "log_prob"):
                expected = getattr(distributions, name)(term.family, points, *parameters)
                actual = getattr(term.family, name)(points, *parameters)
                np.testing.assert_allclose(expected, actual, rtol=1e-6, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("call", [*SCALARS, *VECTORS])
def test_a_site_stands_for_its_latent(posterior_of, call):
    item = "v[0] - v[2]" if call in VECTORS else "v"
    posterior = posterior_of(f"{PRIOR}; v ~ {call}", f"y ~ Normal({item}, 1)", REAL)
    assert_same_density(posterior, np.linspace(0.4, -0.7, posterior.dimension)[None])


def test_a_hierarchy_is_not_centred(posterior_of):
    posterior = posterior_of(
        f"{PRIOR}; u[g] ~ Normal(a, s)", "input g: category; y ~ Normal(u[g], 1)", REAL, g=[*"abca"]
    )
    position = np.linspace(-1, 1, 5)[None]
    with use_jax_settings():
        trace = handlers.trace(handlers.substitute(model, get_sites(posterior, position))).get_trace(posterior)
        [site] = [site for name, site in trace.items() if name.startswith("u ")]
        np.testing.assert_allclose(site["fn"].log_prob(site["value"]).ravel(), stats.norm.logpdf(position[0, 2:]))


@pytest.mark.parametrize(
    ("row", "y"),
    [
        ("y ~ Normal(a * log(x) + sqrt(s * x) if x > 0 else a, s)", REAL),
        ("y ~ Normal(dot([a, s], [log(x), 1 / x]) if x > 0 else a, 1)", REAL),
        ("if x > 0:;     y ~ Gamma(s * x, exp(a)); else:;     y ~ Normal(a, s)", REAL),
        ("k ~ Bernoulli(sigmoid(a)); if k:;     y = 0; else:;     y ~ LogNormal(a * x, s)", [0, 1, 0, 2]),
        ("e ~ Exponential(1 / s); f ~ Normal(0, s); y = exp(a) * min(e - 1, x + f)", [-3, -0.5, -2, 1]),
        ("e ~ StudentT(2 + s, a * x, s); y = max(e, 0)", [0, 1, 0, 2]),
        ("e ~ Gamma(1 + s, 2); y ~ Poisson(e * exp(a * x))", COUNTS),
    ],
)
def test_gradients_agree_past_invalid_branches_and_hidden_draws(posterior_of, row, y):
    posterior, position = posterior_of(PRIOR, f"input x; {row}", y, x=X), np.array([[0.4, -0.7]])
    with use_jax_settings():  # both sites are standard normal, so they are the run itself
        slopes = jax.jit(jax.grad(lambda sites: handlers.substitute(model, sites)(posterior).sum()))
        expected = [slope.item() for slope in slopes(get_sites(posterior, position)).values()]
    steps = 1e-6 * np.eye(2)
    differences = (
        posterior.compute_log_likelihood(position + steps) - posterior.compute_log_likelihood(position - steps)
    ) / 2e-6
    np.testing.assert_allclose(expected, differences, rtol=1e-4)
    np.testing.assert_allclose(posterior.compute_value_and_grad(position)[1][0], differences, rtol=1e-4)


def test_the_gradient_matches_differences_on_generated_programs(generated):
    rng, step = np.random.default_rng(0), 1e-5
    for posterior, position in generated(200):
        gradient = posterior.compute_value_and_grad(position)[1][0]
        for node, columns in posterior.layout.indices.items():
            if node not in posterior.structure.discontinuous_latents:
                direction = np.zeros(posterior.dimension)
                direction[columns] = rng.standard_normal(columns.shape)
                above, below = posterior.compute_log_likelihood(position + np.outer([step, -step], direction))
                expected = pytest.approx((above - below) / (2 * step), rel=0.01, abs=1e-3)
                assert gradient @ direction == expected, f"{node}\n{posterior.likelihood.program.source.text}"
