"""Programs that the product may answer by an approximation: inducing points, quadrature or simulation."""

import numpy as np
from scipy import special, stats

from benchmarks.calibration.case import (
    DRAW_COUNT,
    Case,
    Solution,
    choose,
    draw_count,
    draw_magnitude,
    round_digits,
    write_program,
)
from benchmarks.calibration.distributions import Increasing, Mixture, Negated
from benchmarks.calibration.gaussian import make_linear_problem, make_process_problem
from benchmarks.calibration.kinds.common import QUERY_COUNT, make_plain_case, simulate_target
from benchmarks.calibration.priors import draw_scale_prior, make_prior

KERNELS = {
    "rbf": lambda d: np.exp(-d * d / 2),
    "matern32": lambda d: (1 + 3**0.5 * d) * np.exp(-(3**0.5) * d),
    "matern52": lambda d: (1 + 5**0.5 * d + 5 * d * d / 3) * np.exp(-(5**0.5) * d),
}


def make_process_case(rng: np.random.Generator) -> Case:
    """Half have a slow and a fast component, so that two lengthscales compete."""
    kernel, has_two_scales = choose(rng, *KERNELS), rng.random() < 0.5
    row_count = draw_count(rng, 60, 220) if has_two_scales else draw_count(rng, 12, 120)
    x, sigma = np.sort(rng.uniform(0, 10, row_count)), draw_magnitude(rng, 0.05, 0.4)
    y = np.sin(x * rng.uniform(0.4, 1.5) + rng.uniform(0, 6)) + rng.normal(0, sigma, row_count)
    y += has_two_scales * rng.uniform(0.2, 0.7) * np.sin(2 * np.pi * x * row_count / rng.uniform(50, 100))
    priors = [
        make_prior("lengthscale", "LogNormal", choose(rng, 0, 1), choose(rng, 1, 1.5)).cover(0.03, 10, 50),
        make_prior("scale", *choose(rng, ("HalfNormal", 2), ("LogNormal", 0, 1))).cover(0.2, 5),
        draw_scale_prior(rng, "sigma", 0.3),
    ]
    program = write_program([*priors, f'f ~ GP("{kernel}", lengthscale, scale)'], ["y ~ Normal(f(x), sigma)"], ["x"])
    query = {"x": rng.uniform(0, 10.5, QUERY_COUNT)}
    problem = make_process_problem(priors, lambda distance, lengthscale: KERNELS[kernel](distance / lengthscale), query)
    return Case(program, {"x": x, "y": y}, query, problem.solve, has_light_tails=True)


def _make_poisson_lognormal(mu, s):
    nodes = np.linspace(-5, 5, 41)
    return Mixture(
        special.softmax(-(nodes**2) / 2), [stats.poisson(np.exp(mu + s * node).clip(max=1e9)) for node in nodes]
    )


def _make_case_of_location_and_scale(rng, row, make_distribution, row_count) -> Case:
    """`make_distribution` takes the latents `mu`, which `row` need not use, and `s`."""
    truth = {"mu": rng.uniform(0.5, 1.5), "s": draw_magnitude(rng, 0.3, 0.9)}
    priors = [make_prior("s", *choose(rng, ("HalfNormal", 1), ("LogNormal", -0.5, 0.7), ("Gamma", 2, 3))).cover(0.1, 3)]
    if "mu" in row:
        priors.append(make_prior("mu", "Normal", 0, choose(rng, 2, 5)).cover(-0.5, 2.5))

    def model(values, table):
        return make_distribution(values.get("mu"), values["s"])

    return make_plain_case(priors, row.split("; "), model, simulate_target(rng, model, truth, {}, row_count))


def make_hidden_draws_case(rng: np.random.Generator) -> Case:
    width = draw_magnitude(rng, 0.005, 1)
    row, make_distribution = choose(
        rng,
        (f"u ~ Normal(mu, s); y ~ Normal(u, {width})", lambda mu, s: stats.norm(mu, np.hypot(s, width))),
        (
            f"u ~ Normal(0, s); v ~ Normal(0, 0.5); y ~ Normal(mu + u - 2 * v, {width})",
            lambda mu, s: stats.norm(mu, np.sqrt(s**2 + 1 + width**2)),
        ),
        (f"u ~ Exponential(1 / s); y ~ Normal(mu + u, {width})", lambda mu, s: stats.exponnorm(s / width, mu, width)),
        (f"u ~ Exponential({1 / width}); y ~ Normal(mu + u, s)", lambda mu, s: stats.exponnorm(width / s, mu, s)),
        (
            f"u ~ Gamma(1 / s, 1 / s); y ~ Poisson(u * exp(mu) / {width})",
            lambda mu, s: stats.nbinom(1 / s, 1 / (1 + s * np.exp(mu) / width)),
        ),
        (
            f"u ~ Laplace(mu, s); y ~ Normal(u, {width})",
            lambda mu, s: Mixture(
                [0.5, 0.5], [stats.exponnorm(s / width, mu, width), Negated(stats.exponnorm(s / width, -mu, width))]
            ),
        ),
        (
            f"u ~ HalfNormal(s); y ~ Normal(mu + u, {width})",
            lambda mu, s: stats.skewnorm(s / width, mu, np.hypot(s, width)),
        ),
        ("u ~ Gamma(2, 2); y ~ Normal(mu, s / sqrt(u))", lambda mu, s: stats.t(4, mu, s)),
        ("u ~ Normal(mu, s); y ~ Poisson(exp(u))", _make_poisson_lognormal),
        (
            "u ~ Bernoulli(0.1); y ~ Normal(mu, 10 * s if u else s)",
            lambda mu, s: Mixture([0.1, 0.9], [stats.norm(mu, 10 * s), stats.norm(mu, s)]),
        ),
        (
            f"u ~ Cauchy(mu, s); y ~ Cauchy(u, {width})",
            lambda mu, s: stats.cauchy(mu, s + width),
        ),
    )
    return _make_case_of_location_and_scale(rng, row, make_distribution, draw_count(rng, 15, 80))


SIMULATORS = {  # targets with no noise of their own, whose distributions are known all the same
    "u ~ Normal(0, s); y = u * u": lambda mu, s: stats.chi2(1, 0, s**2),
    "u ~ Normal(mu, s); y = u * u * u": lambda mu, s: Increasing(
        stats.norm(mu, s), lambda u: u**3, np.cbrt, lambda y: 1 / (3 * np.cbrt(y) ** 2)
    ),
    "u ~ Normal(mu, s); y = u * abs(u)": lambda mu, s: Increasing(
        stats.norm(mu, s), lambda u: u * np.abs(u), lambda y: y / np.sqrt(np.abs(y)), lambda y: 0.5 / np.sqrt(np.abs(y))
    ),
    "u ~ Normal(mu, s); y = u / (1 + abs(u))": lambda mu, s: Increasing(
        stats.norm(mu, s), lambda u: u / (1 + np.abs(u)), lambda y: y / (1 - np.abs(y)), lambda y: (1 - np.abs(y)) ** -2
    ),
    "u ~ Normal(mu, s); y = tanh(u)": lambda mu, s: Increasing(
        stats.norm(mu, s), np.tanh, np.arctanh, lambda y: 1 / (1 - y * y)
    ),
    "u ~ Normal(mu, s); y = exp(u) - exp(-u)": lambda mu, s: stats.johnsonsu(-mu / s, 1 / s, 0, 2),
    "u ~ Normal(0, s); v ~ Normal(0, s); y = sqrt(u * u + v * v)": lambda mu, s: stats.rayleigh(0, s),
    "u ~ Normal(0, s); v ~ Normal(0, s); y = u ** 2 + v ** 2": lambda mu, s: stats.expon(0, 2 * s**2),
    "u ~ Normal(0, s); v ~ Normal(0, 1); y = mu + u / v": stats.cauchy,
    "u ~ Exponential(1 / s); v ~ Exponential(1 / s); y = u + v": lambda mu, s: stats.gamma(2, 0, s),
    "u ~ Exponential(1 / s); v ~ Exponential(1 / s); y = mu + u - v": stats.laplace,
    "u ~ Gamma(4 * s, 1); v ~ Gamma(3, 1); y = u / (u + v)": lambda mu, s: stats.beta(4 * s, 3),
    "u ~ Normal(2, s); v ~ Normal(0, s); y = sqrt(u * u + v * v)": lambda mu, s: stats.rice(2 / s, 0, s),
    "u ~ LogNormal(mu, s); v ~ LogNormal(0, 0.3); y = u * v": lambda mu, s: stats.lognorm(
        np.hypot(s, 0.3), 0, np.exp(mu)
    ),
    "u ~ Normal(0, s); v ~ Normal(0, 0.5); y = mu + abs(u) + v": lambda mu, s: stats.skewnorm(
        2 * s, mu, np.hypot(s, 0.5)
    ),
    "u ~ Normal(0, s); v ~ Normal(0, 1); y = mu + (u + v) - (v - u) / 2": lambda mu, s: stats.norm(
        mu, np.hypot(1.5 * s, 0.5)
    ),
    "u ~ Uniform(0, 1); y = mu + s * log(u / (1 - u))": stats.logistic,
    "u ~ Uniform(0, 1); y = mu + s * tan(pi * (u - 0.5))": stats.cauchy,
}


def make_simulator_case(rng: np.random.Generator) -> Case:
    row = choose(rng, *SIMULATORS)
    return _make_case_of_location_and_scale(rng, row, SIMULATORS[row], draw_count(rng, 15, 150))


def _make_exposure_case(rng: np.random.Generator) -> Case:
    count, rate = draw_count(rng, 3, 12), draw_magnitude(rng, 0.5, 5)
    data, query = (
        {"x": np.ones(count), "y": rng.poisson(rate, count) * 1.0},
        {"x": np.array([1, draw_magnitude(rng, 1e3, 1e6)])},
    )

    def solve(data, resolution, rng):
        shape, inverse_scale = 2 + data["y"].sum(), 1 + data["x"].sum()
        predictive = stats.nbinom(shape, inverse_scale / (inverse_scale + query["x"][None]))
        return Solution({"rate": rng.gamma(shape, 1 / inverse_scale, DRAW_COUNT)}, predictive)

    program = write_program(["rate ~ Gamma(2, 1)"], ["y ~ Poisson(rate * x)"], ["x"])
    return Case(program, data, query, solve, has_light_tails=True)


def make_comb_case(rng: np.random.Generator) -> Case:
    """The likelihood of a query is far narrower than the posterior of its mean."""
    if rng.random() < 0.4:
        return _make_exposure_case(rng)
    group_count, sigma = draw_count(rng, 4, 12), draw_magnitude(rng, 1e-4, 1e-2)
    labels = np.array([f"g{index}" for index in range(group_count + 1)])
    groups = np.repeat(np.arange(group_count), 3)
    data = {"g": labels[groups], "y": rng.standard_normal(group_count)[groups] + rng.normal(0, sigma, len(groups))}
    query, priors = {"g": labels[[0, -1]]}, [draw_scale_prior(rng, "tau", 1), draw_scale_prior(rng, "sigma", sigma)]
    sds = {"mu": round_digits(rng.uniform(1, 5))} | {f"_{label}": "tau" for label in labels}
    program = write_program(
        [f"mu ~ Normal(0, {sds['mu']})", *priors, "a[g] ~ Normal(mu, tau)"],
        ["y ~ Normal(a[g], sigma)"],
        ["g: category"],
    )
    problem = make_linear_problem(priors, sds, lambda _, table: [1.0, *(table["g"] == labels[:, None])], query)
    return Case(program, data, query, problem.solve)
