"""Every distribution against mpmath, with parameters from 1e-300 to 1e300."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp
import numpy as np
import pytest
from scipy import special

from ppl_pfn.language.distributions import FAMILIES
from ppl_pfn.language.distributions.truncated import truncate_family

MAGNITUDES = (1e-300, 1e-20, 1e-3, 0.7, 30.0, 2e5, 1e11, 1e18, 1e300)
FEW_MAGNITUDES = (1e-300, 2.5, 1e300)
NOISE = (-6.0, -1.2, 0.3, 5.0)
MAX_RESOLVED_SHAPE = 1e18  # above it, a continuous distribution is narrower than 1e7 gaps between floats
DIGITS = 340  # enough to subtract terms of 1e303


@pytest.fixture(autouse=True)
def high_precision():
    with mp.workdps(DIGITS), np.errstate(all="ignore"):
        yield


def compute_normal_cdf(t):
    return mp.ncdf(max(min(t, 1e100), -1e100))


def compute_exp(x):
    return mp.exp(min(x, 1e4)) if x > -1e6 else mp.mpf(0)


def compute_log_beta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


def integrate_peak(compute_log_density, mode, sd, end):
    """The mass below `end` of a smooth peak, where mpmath's series would need too many terms."""
    score = (end - mode) / sd
    if abs(score) > 38:
        return mp.mpf(score > 0)
    nodes, weights = np.polynomial.legendre.leggauss(24)
    width = (-1 if score < 0 else 1) * min(8, 28 / (1 + abs(score)))
    points = (end + sd * width * (node + 1) / 2 for node in nodes)
    tail = sd * abs(width) / 2 * mp.fdot(weights, [mp.exp(compute_log_density(point)) for point in points])
    return tail if score < 0 else 1 - tail


def compute_gamma_cdf(a, x):
    if x == 0:
        return mp.mpf(0)
    if a > 1000:
        log_normalizer = mp.loggamma(a)
        return integrate_peak(lambda u: a * u - mp.exp(u) - log_normalizer, mp.log(a), a**-0.5, mp.log(x))
    if x > 3000:
        return mp.mpf(1)
    return mp.exp(a * mp.log(x) - x - mp.loggamma(a + 1)) * mp.hyp1f1(1, a + 1, x)


def compute_beta_cdf(a, b, odds):
    """At the value odds / (1 + odds)."""
    if odds == 0:
        return mp.mpf(0)
    log_beta = compute_log_beta(a, b)
    if min(a, b) > 1000:
        return integrate_peak(
            lambda u: a * u - (a + b) * mp.log1p(mp.exp(u)) - log_beta,
            mp.log(a / b),
            mp.sqrt(1 / a + 1 / b),
            mp.log(odds),
        )
    is_mirrored = odds > 1 if max(a, b) <= 1000 else a > b
    if is_mirrored:
        a, b, odds = b, a, 1 / odds
    x = odds / (1 + odds)
    if (b - 1) * mp.log1p(odds) > 3000:
        return mp.mpf(not is_mirrored)
    term = total = mp.mpf(1)
    for index in itertools.count():
        term *= (a + b + index) / (a + 1 + index) * x
        total += term
        if term < total * mp.mpf(10) ** -DIGITS:
            break
    tail = mp.exp(a * mp.log(odds) - (a + b) * mp.log1p(odds) - log_beta) / a * total
    return 1 - tail if is_mirrored else tail


def compute_t_log_prob(x, df, scale):
    return (
        -(df + 1) / 2 * mp.log1p((x / scale) ** 2 / df) - mp.log(df) / 2 - compute_log_beta(0.5, df / 2) - mp.log(scale)
    )


def compute_t_cdf(x, df, scale):
    tail = compute_beta_cdf(df / 2, mp.mpf(0.5), df / (x / scale) ** 2) / 2 if x else mp.mpf(0.5)
    return tail if x < 0 else 1 - tail


def compute_normal_mass(loc, scale, low, high):
    a, b = (low - loc) / scale, (high - loc) / scale
    return mp.ncdf(b) - mp.ncdf(a) if a < 0 else mp.ncdf(-a) - mp.ncdf(-b)


def compute_log_ways(k, n):
    return -mp.log(n + 1) - compute_log_beta(k + 1, n - k + 1)


def compute_beta_binomial_log_prob(k, a, b, n):
    rising = mp.fprod((a + i if i < k else b + (i - k)) / (a + b + i) for i in range(int(n)))
    return mp.log(math.comb(int(n), int(k)) * rising)


@dataclass(frozen=True)
class Reference:
    grids: tuple  # the values of each linked parameter
    log_prob: Callable
    cdf: Callable
    cdf_tolerance: float = 1e-290  # absolute


def make_scale_reference(compute_log_density, compute_cdf, *locations):
    return Reference(
        (*locations, MAGNITUDES),
        lambda x, *p: compute_log_density(x / p[-1]) - mp.log(p[-1]),
        lambda x, *p: compute_cdf(x / p[-1]),
    )


ZERO, LOGS = (0.0,), tuple(np.log(MAGNITUDES))
LOGITS = (-690.0, -45.0, -0.4, 12.0, 45.0, 690.0)
SHAPES = tuple(value for value in MAGNITUDES if value <= MAX_RESOLVED_SHAPE)
TRUNCATED_NORMAL = Reference(
    ((0.5, -40.0, 1e9), (1e-3, 1.0, 1e5, 1e20, 1e300), (0.0,), (2.0,)),
    lambda x, m, s, a, b: mp.log(mp.npdf(x, m, s) / compute_normal_mass(m, s, a, b)),
    lambda x, m, s, a, b: compute_normal_mass(m, s, a, min(max(x, a), b)) / compute_normal_mass(m, s, a, b),
    cdf_tolerance=1e-10,  # next to a bound, the CDF is a difference
)
REFERENCES = {
    "AsymmetricLaplace": Reference(
        (ZERO, (1e-200, 2.5, 1e200), (1e-80, 1e-3, 0.7, 1e80)),
        lambda x, _, s, k: min(x / s / k, -x / s * k) - mp.log(s * (k + 1 / k)),
        lambda x, _, s, k: (
            k * k * compute_exp(x / s / k) / (1 + k * k) if x <= 0 else 1 - compute_exp(-x / s * k) / (1 + k * k)
        ),
    ),
    "Pareto": Reference(
        (FEW_MAGNITUDES, (1e-300, 1e-3, 0.7, 30.0, 2e5)),
        lambda x, s, a: mp.log(a / x) + a * mp.log(s / x),
        lambda x, s, a: -mp.expm1(a * mp.log(s / max(x, s))),
    ),
    "Geometric": Reference(
        (LOGITS,),
        lambda k, logit: -k * mp.log1p(mp.exp(logit)) - mp.log1p(mp.exp(-logit)),
        lambda k, logit: -mp.expm1(-(mp.floor(k) + 1) * mp.log1p(mp.exp(logit))),
    ),
    "Normal": make_scale_reference(lambda t: -t * t / 2 - mp.log(2 * mp.pi) / 2, compute_normal_cdf, ZERO),
    "Cauchy": make_scale_reference(lambda t: -mp.log(mp.pi * (1 + t * t)), lambda t: mp.atan2(1, -t) / mp.pi, ZERO),
    "Laplace": make_scale_reference(
        lambda t: -abs(t) - mp.log(2), lambda t: compute_exp(t) / 2 if t < 0 else 1 - compute_exp(-t) / 2, ZERO
    ),
    "Logistic": make_scale_reference(
        lambda t: -abs(t) - 2 * mp.log1p(compute_exp(-abs(t))), lambda t: 1 / (1 + compute_exp(-t)), ZERO
    ),
    "Gumbel": make_scale_reference(lambda t: -t - compute_exp(-t), lambda t: compute_exp(-compute_exp(-t)), ZERO),
    "StudentT": Reference(
        (MAGNITUDES, ZERO, FEW_MAGNITUDES),
        lambda x, df, loc, scale: compute_t_log_prob(x, df, scale),
        lambda x, df, loc, scale: compute_t_cdf(x, df, scale),
    ),
    "HalfNormal": make_scale_reference(
        lambda t: -t * t / 2 + mp.log(2 / mp.pi) / 2, lambda t: mp.erf(min(t, 100) / mp.sqrt(2))
    ),
    "HalfCauchy": make_scale_reference(lambda t: mp.log(2 / mp.pi / (1 + t * t)), lambda t: 2 * mp.atan(t) / mp.pi),
    "HalfStudentT": Reference(
        (MAGNITUDES, FEW_MAGNITUDES),
        lambda x, df, scale: compute_t_log_prob(x, df, scale) + mp.log(2),
        lambda x, df, scale: compute_beta_cdf(mp.mpf(0.5), df / 2, (x / scale) ** 2 / df),
    ),
    "LogNormal": Reference(
        ((-600.0, 0.0, 600.0), MAGNITUDES[2:]),
        lambda x, m, s: -(((mp.log(x) - m) / s) ** 2) / 2 - mp.log(x * s * mp.sqrt(2 * mp.pi)),
        lambda x, m, s: compute_normal_cdf((mp.log(x) - m) / s),
    ),
    "Exponential": Reference((MAGNITUDES,), lambda x, r: mp.log(r) - r * x, lambda x, r: -mp.expm1(-min(r * x, 1e4))),
    "Gamma": Reference(
        (SHAPES, FEW_MAGNITUDES),
        lambda x, a, r: a * mp.log(r * x) - r * x - mp.loggamma(a) - mp.log(x),
        lambda x, a, r: compute_gamma_cdf(a, r * x),
    ),
    "InverseGamma": Reference(
        (SHAPES, FEW_MAGNITUDES),
        lambda x, a, r: a * mp.log(r / x) - r / x - mp.loggamma(a) - mp.log(x),
        lambda x, a, r: 1 - compute_gamma_cdf(a, r / x),
    ),
    "Weibull": Reference(
        (FEW_MAGNITUDES, MAGNITUDES[:6]),
        lambda x, s, c: c * mp.log(x / s) - compute_exp(c * mp.log(x / s)) + mp.log(c / x),
        lambda x, s, c: -mp.expm1(-min(compute_exp(c * mp.log(x / s)), 1e4)),
    ),
    "Uniform": Reference((ZERO, MAGNITUDES), lambda x, a, b: -mp.log(b), lambda x, a, b: min(x / b, 1)),
    "Beta": Reference(
        (SHAPES, MAGNITUDES),
        lambda x, a, b: (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - compute_log_beta(a, b),
        lambda x, a, b: compute_beta_cdf(a, b, x / (1 - x)) if x < 1 else 1,
    ),
    "TruncatedNormal": TRUNCATED_NORMAL,
    "Bernoulli": Reference(
        (LOGITS,), lambda k, x: -mp.log1p(mp.exp((1 - 2 * k) * x)), lambda k, x: 1 if k else 1 / (1 + mp.exp(x))
    ),
    "Binomial": Reference(
        ((20.0, 3e6, 1e11), LOGITS),
        lambda k, n, x: compute_log_ways(k, n) + k * x - n * mp.log1p(mp.exp(x)),
        lambda k, n, x: compute_beta_cdf(n - k, k + 1, mp.exp(-x)) if k < n else 1,
    ),
    "BetaBinomial": Reference(
        (MAGNITUDES[::2], MAGNITUDES, (4.0,)),
        compute_beta_binomial_log_prob,
        lambda k, *p: sum(mp.exp(compute_beta_binomial_log_prob(mp.mpf(j), *p)) for j in range(int(k) + 1)),
    ),
    "Poisson": Reference(
        (LOGS[:-2],),
        lambda k, x: k * x - mp.exp(x) - mp.loggamma(k + 1),
        lambda k, x: 1 - compute_gamma_cdf(k + 1, mp.exp(x)),
    ),
    "NegativeBinomial2": Reference(
        ((*LOGS[:-2:3], 6.5), MAGNITUDES),
        lambda k, x, c: (
            -mp.log(k + c) - compute_log_beta(c, k + 1) - k * mp.log1p(c / mp.exp(x)) - c * mp.log1p(mp.exp(x) / c)
        ),
        lambda k, x, c: compute_beta_cdf(c, k + 1, c / mp.exp(x)),
    ),
    "DiscreteUniform": Reference(
        (ZERO, (1.0, 1e9, 1e14)), lambda k, a, b: -mp.log(b + 1), lambda k, a, b: min((k + 1) / (b + 1), 1)
    ),
}


def find_mismatches(family, reference, parameters):
    """Checks the draws at NOISE by the reference CDF just around them, and `log_prob` and `cdf` at those draws."""
    arrays, exact = [np.array([value]) for value in parameters], [mp.mpf(value) for value in parameters]
    draws, is_discrete = family.transform_standard_normal(np.array(NOISE), *arrays), family.values.integer
    log_probs, cdfs = family.log_prob(draws, *arrays), family.cdf(draws, *arrays)
    for noise, draw, log_prob, cdf in zip(NOISE, draws, log_probs, cdfs, strict=True):
        if not np.isfinite(draw):
            if not (reference.cdf(mp.mpf(1e308) * np.sign(draw), *exact) - mp.ncdf(noise)) * np.sign(draw) < 0:
                yield "overflow", parameters, noise, draw
            continue
        x, level = mp.mpf(draw), mp.ncdf(noise)
        expected_cdf, expected_log_prob = reference.cdf(x, *exact), reference.log_prob(x, *exact)
        # A value is off by a few gaps between floats, which is much where the distribution is narrow.
        gap_mass = (
            0 if is_discrete else 1e-14 * abs(x) * compute_exp(expected_log_prob) * (1 + abs(mp.log(abs(x) + 1e-300)))
        )
        if (
            not abs(cdf - expected_cdf)
            <= 1e-6 * min(expected_cdf, 1 - expected_cdf + 1e-8) + gap_mass + reference.cdf_tolerance
        ):
            yield "cdf", parameters, draw, cdf, float(expected_cdf)
        is_overflow = expected_log_prob < -1e25 and log_prob < -1e25
        error = abs(log_prob - expected_log_prob) - 2e-6 - 1e-10 * abs(expected_log_prob)
        is_close = is_overflow or error <= 0
        if not (
            is_close or (gap_mass and error <= abs(reference.log_prob(x * (1 - 1e-13), *exact) - expected_log_prob))
        ):
            yield "log_prob", parameters, draw, log_prob, float(expected_log_prob)
        below = (reference.cdf(x - 1, *exact) if x else 0) if is_discrete else expected_cdf
        tolerance = 1e-5 * min(level, 1 - level) + gap_mass + reference.cdf_tolerance
        if draw > 1e12 and is_discrete:
            tolerance = 1e-3 * min(level, 1 - level)
        is_clipped_low = draw < -9e299 or 0 < draw < 2e-300
        is_clipped_high = draw > 9e299 or draw == 1 - 2**-53
        if (below > level + tolerance and not is_clipped_low) or (
            expected_cdf < level - tolerance and not is_clipped_high
        ):
            yield "transform", parameters, noise, draw, float(expected_cdf)


@pytest.mark.parametrize("name", REFERENCES)
def test_scalar_family_matches_mpmath(name):
    reference = REFERENCES[name]
    settings = itertools.product(*reference.grids)
    mismatches = [mismatch for setting in settings for mismatch in find_mismatches(FAMILIES[name], reference, setting)]
    assert not mismatches, "\n".join(map(str, mismatches))


def test_every_family_is_covered():
    assert set(FAMILIES) - set(REFERENCES) == {
        *("Categorical", "OrderedLogistic", "Dirichlet", "MultivariateNormal", "Multinomial", "SkewNormal", "VonMises")
    }


@pytest.mark.parametrize(
    ("name", "parameters", "limit_name", "limit_parameters"),
    [
        ("SkewNormal", (0, 2, 1e-300), "Normal", (0, 2)),
        ("SkewNormal", (0, 2, 1e300), "HalfNormal", (2,)),
        ("VonMises", (1, 1e-300), "Uniform", (-np.pi, np.pi)),
        ("VonMises", (0, 1e300), "Normal", (0, 1e-150)),
    ],
)
def test_family_reaches_its_limit(name, parameters, limit_name, limit_parameters):
    family, limit, noise = FAMILIES[name], FAMILIES[limit_name], np.array(NOISE[1:])
    parameters, limit_parameters = ([*np.array(values, dtype=float)] for values in (parameters, limit_parameters))
    values = limit.transform_standard_normal(noise, *limit_parameters)
    np.testing.assert_allclose(family.transform_standard_normal(noise, *parameters), values, rtol=1e-7)
    np.testing.assert_allclose(family.cdf(values, *parameters), special.ndtr(noise), rtol=1e-7)
    np.testing.assert_allclose(family.log_prob(values, *parameters), limit.log_prob(values, *limit_parameters))


@pytest.mark.parametrize("scale", [1.0, 1e5, 1e20, 1e300])
def test_generic_truncation_survives_a_wide_base(scale):
    assert not list(find_mismatches(truncate_family(FAMILIES["Normal"]), TRUNCATED_NORMAL, (0.5, scale, 0.0, 2.0)))


@pytest.mark.parametrize("name", ["Cauchy", "StudentT"])
def test_heavy_tails_do_not_overflow(name):
    shape = [np.array(1.0)] * (name == "StudentT")
    actual = FAMILIES[name].log_prob(np.array(1e200), *shape, np.array(0.0), np.array(1e-200))
    assert actual == pytest.approx(float(compute_t_log_prob(mp.mpf(1e200), mp.mpf(1), mp.mpf(1e-200))))


@pytest.mark.parametrize("size", [1e9, 1e18, 1e300])
def test_beta_binomial_cdf_of_many_trials_tends_to_the_binomial(size):
    counts = np.array([1400.0, 1500.0, 1580.0])
    actual = FAMILIES["BetaBinomial"].cdf(counts, np.array(0.3 * size), np.array(0.7 * size), np.array(5000.0))
    np.testing.assert_allclose(actual, special.bdtr(counts, 5000, 0.3), rtol=1e-3)


def test_beta_binomial_with_a_shape_of_zero_is_a_point_mass():
    family, parameters = FAMILIES["BetaBinomial"], (np.array(12.0), np.array(0.0), np.array(9.0))
    np.testing.assert_allclose(np.exp(family.log_prob(np.array([8.0, 9.0]), *parameters)), [0, 1], atol=1e-12)
    assert (family.transform_standard_normal(np.array(NOISE), *parameters) == 9).all()


def as_vector(values):
    return np.array(values, dtype=float).reshape(-1, 1, 1, 1)


@pytest.mark.parametrize("size", SHAPES)
def test_dirichlet_log_prob_matches_mpmath(size):
    concentration, shares = [mp.mpf(size * factor) for factor in (1, 2, 1)], [0.25 + 2**-32, 0.5, 0.25 - 2**-32]
    expected = sum((a - 1) * mp.log(x) - mp.loggamma(a) for a, x in zip(concentration, shares, strict=True))
    actual = FAMILIES["Dirichlet"].log_prob(as_vector(shares), as_vector(concentration))
    assert actual.item() == pytest.approx(float(expected + mp.loggamma(sum(concentration))), abs=1e-6)


@pytest.mark.parametrize("size", [*MAGNITUDES, 1.0])
def test_dirichlet_draws_have_the_exact_moments(size):
    concentration = size * np.array([1.0, 1.0, 1.0, 2.0])
    noise = np.random.default_rng(0).standard_normal((4, 1, 4000, 1))
    draws, means = (
        FAMILIES["Dirichlet"].transform_standard_normal(noise, as_vector(concentration))[:, 0, :, 0],
        np.array([1, 1, 1, 2]) / 5,
    )
    sds = np.sqrt(means * (1 - means) / (concentration.sum() + 1))
    np.testing.assert_allclose(draws.sum(axis=0), 1, rtol=1e-12)
    assert (np.abs(draws.mean(axis=1) - means) < 0.06 * sds + 1e-12).all()
    np.testing.assert_allclose(draws.std(axis=1), sds, rtol=0.06, atol=1e-12)


def test_class_probabilities_keep_their_precision():
    classes = np.arange(3.0).reshape(1, 1, 3)
    actual = FAMILIES["Categorical"].log_prob(classes, as_vector([-690, 0, 690]))
    np.testing.assert_allclose(actual.ravel(), [-1380, -690, 0], atol=1e-12)
    cdfs = [0, *(1 / (1 + mp.exp(600 - cutpoint)) for cutpoint in (0, mp.mpf(1e-30))), 1]
    actual = FAMILIES["OrderedLogistic"].log_prob(classes, np.full((1, 1, 1), 600.0), as_vector([0, 1e-30]))
    np.testing.assert_allclose(actual.ravel(), [float(mp.log(b - a)) for a, b in itertools.pairwise(cdfs)], atol=1e-9)


@pytest.mark.parametrize("variance", MAGNITUDES)
def test_multivariate_normal_scales_with_its_covariance(variance):
    covariance = variance * np.array([[1, 0.6], [0.6, 1]]).reshape(2, 2, 1, 1, 1)
    draw = FAMILIES["MultivariateNormal"].transform_standard_normal(as_vector([1, -2]), as_vector([0, 0]), covariance)
    np.testing.assert_allclose(draw.ravel(), np.sqrt(variance) * np.array([1, 0.6 - 2 * 0.8]))
    actual = FAMILIES["MultivariateNormal"].log_prob(draw, as_vector([0, 0]), covariance)
    assert actual.item() == pytest.approx(float(-2.5 - mp.log(2 * mp.pi * 0.8 * variance)))
