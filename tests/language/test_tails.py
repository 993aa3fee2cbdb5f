"""The logarithms of each family's tails, truncation, and the beta-binomial's large counts, against SciPy."""

import numpy as np
import pytest
from scipy import special, stats

from ppl_pfn.language.distributions import FAMILIES
from ppl_pfn.language.distributions.truncated import truncate_family

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

CASES = [
    ("Normal", (1, 2), stats.norm(1, 2)),
    ("StudentT", (4, 1, 2), stats.t(4, 1, 2)),
    ("Cauchy", (1, 2), stats.cauchy(1, 2)),
    ("Laplace", (1, 2), stats.laplace(1, 2)),
    ("Logistic", (1, 2), stats.logistic(1, 2)),
    ("Gumbel", (1, 2), stats.gumbel_r(1, 2)),
    ("HalfNormal", (2,), stats.halfnorm(0, 2)),
    ("HalfCauchy", (2,), stats.halfcauchy(0, 2)),
    ("LogNormal", (1, 0.5), stats.lognorm(0.5, scale=np.e)),
    ("Exponential", (0.5,), stats.expon(scale=2)),
    ("Gamma", (2.5, 0.5), stats.gamma(2.5, scale=2)),
    ("InverseGamma", (3, 8), stats.invgamma(3, scale=8)),
    ("Weibull", (2, 1.5), stats.weibull_min(1.5, scale=2)),
    ("Uniform", (-1, 3), stats.uniform(-1, 4)),
    ("Beta", (2, 5), stats.beta(2, 5)),
    ("TruncatedNormal", (1, 2, -1, np.inf), stats.truncnorm(-1, np.inf, 1, 2)),
    ("Binomial", (40, 0.0), stats.binom(40, 0.5)),
    ("Poisson", (np.log(4),), stats.poisson(4)),
    ("NegativeBinomial2", (np.log(6), 2), stats.nbinom(2, 0.25)),
    ("BetaBinomial", (2, 3, 20), stats.betabinom(20, 2, 3)),
    ("DiscreteUniform", (-2, 9), stats.randint(-2, 10)),
]


def to_arrays(*values):
    return [np.array(value, float, ndmin=3) for value in values]


@pytest.mark.parametrize(("name", "parameters", "truth"), CASES, ids=[case[0] for case in CASES])
def test_tails(name, parameters, truth):
    at = np.array([-30, -1, 0, 0.3, 0.99, 2, 7.5, 19, 38, 60])
    arguments = to_arrays(at, *parameters)
    np.testing.assert_allclose(
        FAMILIES[name].log_cdf(*arguments)[0, 0].clip(-600), truth.logcdf(at).clip(-600), 1e-6, 1e-9
    )
    np.testing.assert_allclose(
        FAMILIES[name].log_sf(*arguments)[0, 0].clip(-600), truth.logsf(at).clip(-600), 1e-6, 1e-9
    )


@pytest.mark.parametrize(
    ("name", "parameters", "at", "expected"),
    [
        ("Gamma", (2, 1), 2000, np.log(2001) - 2000),
        ("Logistic", (0, 1), 2000, -2000),
        ("Laplace", (0, 1), 2000, -2000 - np.log(2)),
        ("Gumbel", (0, 1), 2000, -2000),
        ("Poisson", (0,), 500, special.logsumexp(stats.poisson(1).logpmf(np.arange(501, 600)))),
        ("NegativeBinomial2", (0, 1), 2000, -2001 * np.log(2)),
    ],
)
def test_a_tail_that_underflows_keeps_its_logarithm(name, parameters, at, expected):
    np.testing.assert_allclose(FAMILIES[name].log_sf(*to_arrays(at, *parameters)), expected, atol=1e-3)


@pytest.mark.parametrize(("name", "parameters", "truth"), CASES, ids=[case[0] for case in CASES])
@pytest.mark.parametrize("levels", [(0.3, 0.9), (0.3, None), (None, 0.8)])
def test_truncation(name, parameters, truth, levels):
    family, whole = truncate_family(FAMILIES[name]), hasattr(truth.dist, "pmf")
    low, high = (truth.ppf(level) if level else end for level, end in zip(levels, (-np.inf, np.inf), strict=True))
    start, kept = truth.cdf(low - whole), truth.cdf(high) - truth.cdf(low - whole)
    noise, given = np.array([-2.1, -0.6, 0.2, 1.7]), to_arrays(*parameters, low, high)
    at = truth.ppf(start + kept * special.ndtr(noise))
    np.testing.assert_allclose(family.transform_standard_normal(*to_arrays(noise), *given)[0, 0], at, rtol=1e-6)
    np.testing.assert_allclose(family.cdf(*to_arrays(at), *given)[0, 0], (truth.cdf(at) - start) / kept, rtol=1e-6)
    log_prob = (truth.logpmf if whole else truth.logpdf)(at) - np.log(kept)
    np.testing.assert_allclose(family.log_prob(*to_arrays(at), *given)[0, 0], log_prob, rtol=1e-6)
    assert (
        family.log_prob(*to_arrays([end for end in (low - 1, high + 1) if np.isfinite(end)]), *given) == -np.inf
    ).all()


def test_a_count_that_is_truncated_far_out_is_drawn_from_its_own_tail():
    draws = truncate_family(FAMILIES["NegativeBinomial2"]).transform_standard_normal(
        *to_arrays([-1, 0.3, 2], 0, 1, 100, np.inf)
    )
    np.testing.assert_equal(draws[0, 0], 99 + stats.geom(0.5).ppf(special.ndtr([-1, 0.3, 2])))


@pytest.mark.parametrize("shapes", [(2, 3), (0.3, 0.4), (9000, 5000), (1, 40)])
def test_the_beta_binomial_with_many_trials(shapes):
    total, at = 3000, np.array([0, 100, 511, 512, 1000, 1930, 2990, 2999, 3000])
    expected = np.cumsum(stats.betabinom(total, *shapes).pmf(np.arange(total + 1)))[at]
    np.testing.assert_allclose(FAMILIES["BetaBinomial"].cdf(*to_arrays(at, *shapes, total))[0, 0], expected, atol=1e-6)
