"""Posteriors whose main mode is hard to find from the prior, or that have several."""

from dataclasses import replace

import numpy as np
from scipy import stats

from benchmarks.calibration.case import (
    DRAW_COUNT,
    Case,
    choose,
    draw_count,
    draw_magnitude,
    round_digits,
    write_program,
)
from benchmarks.calibration.distributions import Mixture
from benchmarks.calibration.gaussian import make_linear_problem
from benchmarks.calibration.integration import make_problem
from benchmarks.calibration.kinds.common import QUERY_COUNT, make_blank_query, make_plain_case
from benchmarks.calibration.kinds.regressions import make_curve_case
from benchmarks.calibration.priors import draw_scale_prior, make_prior


def make_prior_conflict_case(rng: np.random.Generator) -> Case:
    """The data are many prior sds away. Either the noise explains that, or the intercept does."""
    row_count, prior_sd = draw_count(rng, 15, 300), choose(rng, 1.0, 5.0, 10.0, 100.0)
    relative_noise, x = draw_magnitude(rng, 0.001, 0.03), rng.standard_normal(row_count)
    # The two explanations have about equal evidence where the factor is 1.
    level = prior_sd * np.sqrt(-2 * row_count * np.log(relative_noise)) * rng.uniform(0.6, 1.05) * choose(rng, 1, -1)
    sigma = abs(level) * relative_noise
    has_slope = rng.random() < 0.5
    data = {"x": x, "y": level + has_slope * sigma * x + rng.normal(0, sigma, row_count)}
    family = choose(rng, ("HalfCauchy", 5 * sigma), ("LogNormal", np.log(sigma), 2), ("Exponential", 5 / abs(level)))
    prior = make_prior("sigma", *family).cover(sigma / 3, 3 * abs(level), cell_count=300)
    sds, query = {"mu": prior_sd} | ({"b": prior_sd} if has_slope else {}), {"x": np.array([0.0, 1.5])}
    draws = [*(f"{name} ~ Normal(0, {sd})" for name, sd in sds.items()), prior]
    program = write_program(draws, [f"y ~ Normal(mu{' + b * x' * has_slope}, sigma)"], ["x"])
    problem = make_linear_problem([prior], sds, lambda _, table: [1 + 0 * table["x"], table["x"]][: len(sds)], query)
    return Case(program, data, query, problem.solve, has_light_tails=True)


def make_plateau_case(rng: np.random.Generator) -> Case:
    """Over most of the rate's prior, the curve is flat across the data."""
    span = draw_magnitude(rng, 100, 20000)
    true_k, x = rng.uniform(2, 6) / span, rng.uniform(0.03, 1, draw_count(rng, 15, 80)) * span
    family = choose(
        rng, ("HalfNormal", 1), ("Exponential", 1), ("HalfCauchy", 1), ("Uniform", 0, 5), ("LogNormal", 0, 2)
    )
    text, compute_curve = choose(
        rng,
        ("exp(-k * x)", lambda x, k: np.exp(-k * x)),
        ("tanh(k * x)", lambda x, k: np.tanh(k * x)),
        ("exp(-(k * x) ** 2)", lambda x, k: np.exp(-((k * x) ** 2))),
    )
    prior, query_x = make_prior("k", *family).cover(true_k / 20, true_k * 20), rng.uniform(0.03, 1, QUERY_COUNT) * span
    return make_curve_case(rng, text, compute_curve, [prior], true_k, x, query_x, draw_magnitude(rng, 8, 50))


def make_narrow_peak_case(rng: np.random.Generator) -> Case:
    row_count, span = draw_count(rng, 150, 800), choose(rng, 10, 100, 1000)
    width, true_k = round_digits(span / row_count * rng.uniform(0.7, 2)), span * rng.uniform(0.05, 0.95)
    text, compute_curve = choose(
        rng,
        (f"exp(-0.5 * ((x - k) / {width}) ** 2)", lambda x, k: np.exp(-0.5 * ((x - k) / width) ** 2)),
        (f"(1 / (1 + ((x - k) / {width}) ** 2))", lambda x, k: 1 / (1 + ((x - k) / width) ** 2)),
    )
    prior = make_prior("k", *choose(rng, ("Uniform", 0, span), ("Normal", span / 2, span))).cover(
        0, span, 2 * row_count
    )
    x, query_x = np.linspace(0, span, row_count), true_k + width * np.array([0, 1, -2, 9])
    return make_curve_case(rng, text, compute_curve, [prior], true_k, x, query_x, draw_magnitude(rng, 5, 30))


def make_period_case(rng: np.random.Generator) -> Case:
    row_count, span = draw_count(rng, 16, 60), choose(rng, 10, 100, 365)
    x, period = (
        np.sort(rng.uniform(0, span, row_count)),
        span / (max_cycles := choose(rng, 40, 250)) * draw_magnitude(rng, 1.5, 10),
    )
    low, high, sigma = round_digits(span / max_cycles), round_digits(span / 1.5), draw_magnitude(rng, 0.15, 0.5)
    data = {"x": x, "y": np.sin(2 * np.pi * x / period + rng.uniform(0, 6)) + rng.normal(0, sigma, row_count)}
    query, is_frequency = {"x": span * rng.uniform(0, 1.1, QUERY_COUNT)}, rng.random() < 0.3
    if is_frequency:
        prior = make_prior("k", "Uniform", 1 / high, 1 / low).cover(0, 1 / low, 12 * max_cycles)
    else:
        prior = make_prior("k", *choose(rng, ("Uniform", low, high), ("LogNormal", np.log(6 * low), 0.7))).cover(
            low, high, 18 * max_cycles
        )
    priors, sds = [prior, draw_scale_prior(rng, "sigma", sigma)], dict.fromkeys("abc", choose(rng, 1.0, 5.0))

    def compute_features(values, table):
        angle = 2 * np.pi * table["x"] * values["k"] ** (1 if is_frequency else -1)
        return [np.sin(angle), np.cos(angle), 1.0]

    row = [
        f"angle = 2 * pi * x {'*' if is_frequency else '/'} k",
        "y ~ Normal(a * sin(angle) + b * cos(angle) + c, sigma)",
    ]
    program = write_program([*(f"{name} ~ Normal(0, {sd})" for name, sd in sds.items()), *priors], row, ["x"])
    return Case(program, data, query, make_linear_problem(priors, sds, compute_features, query).solve)


def make_change_point_case(rng: np.random.Generator) -> Case:
    row_count = draw_count(rng, 20, 150)
    true_k, x = row_count * rng.uniform(0.1, 0.9), np.arange(float(row_count))
    prior = make_prior("k", "DiscreteUniform", 0, row_count - 1)
    if rng.random() < 0.5:
        prior = make_prior("k", "Uniform", 0, row_count).cover(0, row_count, 6 * row_count)
    query_x = np.round(true_k) + np.array([0.0, 1, -3, 10])
    return make_curve_case(
        rng, "(x > k)", lambda x, k: 1.0 * (x > k), [prior], true_k, x, query_x, draw_magnitude(rng, 1, 6)
    )


def make_mixture_case(rng: np.random.Generator) -> Case:
    """Clusters so distinct that one mode, with its permutations, holds all the mass."""
    size, unit = choose(rng, 2, 2, 3), draw_magnitude(rng, 0.1, 30)
    means = unit * (rng.uniform(-20, 20) + np.cumsum(rng.uniform(10, 25, size)))
    sds, counts = unit * rng.uniform(0.6, 1.4, size), rng.integers(25, 60, size)
    data = {"y": rng.permutation(rng.normal(np.repeat(means, counts), np.repeat(sds, counts)))}
    mean_sd, uses_precision = round_digits(unit * choose(rng, 60, 300, 1000)), rng.random() < 0.5
    family = ("Gamma", *[choose(rng, 0.01, 0.001)] * 2) if uses_precision else ("HalfCauchy", 5 * unit)
    priors, start, exponent = [], {}, -0.5 if uses_precision else 1
    for k in range(size):  # a Dirichlet's items are gammas over their sum
        priors += [
            make_prior(f"mu[{k}]", "Normal", 0, mean_sd),
            make_prior(f"s[{k}]", *family),
            make_prior(f"_{k}", "Gamma", 1, 1),
        ]
        start |= {f"mu[{k}]": means[k], f"s[{k}]": sds[k] ** (1 / exponent), f"_{k}": counts[k] / counts.mean()}

    def model(values, table):
        total = sum(values[f"_{k}"] for k in range(size))
        components = [stats.norm(values[f"mu[{k}]"], values[f"s[{k}]"] ** exponent) for k in range(size)]
        return Mixture([values[f"_{k}"] / total for k in range(size)], components)

    def solve(data, resolution, rng):
        solution = make_problem(priors, model, make_blank_query(), start).solve(data, resolution, rng)
        labels = rng.integers(size, size=DRAW_COUNT)
        latents = {
            f"{name}[0]": np.choose(labels, [solution.latents[f"{name}[{k}]"] for k in range(size)])
            for name in ("mu", "s")
        }
        return replace(solution, latents=latents)

    draws = [f"w[{size}] ~ Dirichlet(1)", f"mu[{size}] ~ {priors[0].text}", f"s[{size}] ~ {priors[1].text}"]
    row = ["z ~ Categorical(w)", f"y ~ Normal(mu[z], {'1 / sqrt(s[z])' if uses_precision else 's[z]'})"]
    return Case(write_program(draws, row), data, make_blank_query(), solve)


def make_distant_modes_case(rng: np.random.Generator) -> Case:
    """Two modes of similar mass: from heavy tails around two clusters, or from a latent that is squared."""
    distance = draw_magnitude(rng, 8, 200)
    if rng.random() < 0.5:
        df, half_count = choose(rng, 1, 1, 3), draw_count(rng, 1, 4)
        data = {"y": np.repeat([-distance, distance], half_count) + rng.normal(0, 0.5, 2 * half_count)}
        prior = make_prior("mu", "Normal", 0, 3 * distance).cover(-1.5 * distance, 1.5 * distance, 2500)
        row = ["y ~ Cauchy(mu, 1)" if df == 1 else "y ~ StudentT(3, mu, 1)"]
        return make_plain_case([prior], row, lambda values, table: stats.t(df, values["mu"]), data)
    x, root = rng.uniform(0, 2, draw_count(rng, 10, 60)), np.sqrt(distance)
    data = {"x": x, "y": distance * x + rng.standard_normal(len(x))}
    priors = [
        make_prior("a", "Normal", root / 3, root).cover(-2 * root, 2 * root, 800),
        draw_scale_prior(rng, "sigma", 1),
    ]

    def model(values, table):
        return stats.norm(values["a"] ** 2 * table["x"], values["sigma"])

    return make_plain_case(priors, ["y ~ Normal(a ** 2 * x, sigma)"], model, data, {"x": np.array([0.5, 3])})
