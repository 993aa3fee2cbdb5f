"""Ordinary regressions. A third of the linear and generalised linear ones have data that the program does not fit."""

import numpy as np
from scipy import special, stats

from benchmarks.calibration.case import Case, Table, choose, draw_count, draw_magnitude, round_digits, write_program
from benchmarks.calibration.distributions import Mixture, make_classes
from benchmarks.calibration.gaussian import make_linear_problem
from benchmarks.calibration.kinds.common import QUERY_COUNT, make_plain_case, simulate_target
from benchmarks.calibration.priors import draw_location_prior, draw_scale_prior, make_prior

TERMS = {"{}": lambda x: x, "{} ** 2": np.square, "sin({})": np.sin, "abs({})": np.abs, "({} > 0)": lambda x: x > 0}


def draw_inputs(rng: np.random.Generator, row_count: int, input_count: int, offset: float = 0) -> tuple[Table, Table]:
    """Correlated columns, and queries that reach a little beyond them."""
    correlation = choose(rng, 0, 0, 0.5, 0.95)
    columns = rng.standard_normal((input_count + 1, row_count + QUERY_COUNT))
    columns = np.sqrt(correlation) * columns[0] + np.sqrt(1 - correlation) * columns[1:]
    columns[:, row_count:] *= 1.3
    table = {f"x{name}": offset + column for name, column in zip("abcdefgh", columns, strict=False)}
    return {name: x[:row_count] for name, x in table.items()}, {name: x[row_count:] for name, x in table.items()}


def make_linear_case(rng: np.random.Generator) -> Case:
    row_count, unit = draw_count(rng, 6, 500), draw_magnitude(rng, 0.01, 1000)
    inputs, query = draw_inputs(rng, row_count, draw_count(rng, 1, 7), offset=choose(rng, 0, 0, 3, 50))
    terms = [("{}", name) for name in inputs]
    terms += [(choose(rng, *list(TERMS)[1:]), name) for name in inputs if rng.random() < 0.3]
    sds = {f"b{index}": round_digits(unit * choose(rng, 1, 3, 100)) for index in range(len(terms) + 1)}

    def compute_features(values, table):
        return [1.0, *(1.0 * TERMS[term](table[name]) for term, name in terms)]

    sigma = unit * draw_magnitude(rng, 0.02, 2)
    noise = sigma * (rng.standard_t(2, row_count) if rng.random() < 1 / 3 else rng.standard_normal(row_count))
    data = inputs | {"y": sum(unit * rng.normal() * feature for feature in compute_features({}, inputs)) + noise}
    prior = draw_scale_prior(rng, "sigma", noise.std())
    mean = " + ".join(["b0", *(f"b{index + 1} * {term.format(name)}" for index, (term, name) in enumerate(terms))])
    draws = [*(f"{name} ~ Normal(0, {sd})" for name, sd in sds.items()), prior]
    program = write_program(draws, [f"y ~ Normal({mean}, sigma)"], list(inputs))
    solve = make_linear_problem([prior], sds, compute_features, query).solve
    return Case(program, data, query, solve, has_light_tails=row_count > len(sds) + 8)


def _make_ordinal(eta, gap):
    lower, upper = special.expit(-eta), special.expit(gap - eta)
    return make_classes([lower, upper - lower, special.expit(eta - gap)])


LIKELIHOODS = {  # of the linear predictor `eta` and a positive latent `k`, with a typical value of `k`
    "Bernoulli(logits=eta)": (lambda eta, k: stats.bernoulli(special.expit(eta)), None),
    "Bernoulli(normal_cdf(eta))": (lambda eta, k: stats.bernoulli(special.ndtr(eta)), None),
    "Binomial(12, sigmoid(eta))": (lambda eta, k: stats.binom(12, special.expit(eta)), None),
    "Poisson(exp(eta))": (lambda eta, k: stats.poisson(np.exp(eta)), None),
    "Exponential(exp(-eta))": (lambda eta, k: stats.expon(0, np.exp(eta)), None),
    "NegativeBinomial2(exp(eta), k)": (lambda eta, k: stats.nbinom(k, k / (k + np.exp(eta))), 2),
    "ZeroInflatedPoisson(k / (1 + k), exp(eta))": (
        lambda eta, k: Mixture([k / (1 + k), 1 / (1 + k)], [stats.randint(0, 1), stats.poisson(np.exp(eta))]),
        0.4,
    ),
    "OrderedLogistic(eta, [0, k])": (_make_ordinal, 1.5),
    "Gamma(k, k / exp(eta))": (lambda eta, k: stats.gamma(k, 0, np.exp(eta) / k), 4),
    "LogNormal(eta, k)": (lambda eta, k: stats.lognorm(k, 0, np.exp(eta)), 0.5),
    "Weibull(exp(eta), k)": (lambda eta, k: stats.weibull_min(k, 0, np.exp(eta)), 1.5),
    "Beta(k * sigmoid(eta / 2), k * sigmoid(-eta / 2))": (
        lambda eta, k: stats.beta(k * special.expit(eta / 2), k * special.expit(-eta / 2)),
        20,
    ),
    "StudentT(4, eta, k)": (lambda eta, k: stats.t(4, eta, k), 0.5),
    "Laplace(eta, k)": (stats.laplace, 0.5),
    "Gumbel(eta, k)": (stats.gumbel_r, 0.5),
    "Normal(eta, k * exp(eta / 4))": (lambda eta, k: stats.norm(eta, k * np.exp(eta / 4)), 0.5),
}


def make_glm_case(rng: np.random.Generator) -> Case:
    text, row_count = choose(rng, *LIKELIHOODS), draw_count(rng, 20, 200)
    make_distribution, typical = LIKELIHOODS[text]
    inputs, query = draw_inputs(rng, row_count, draw_count(rng, 1, 4))
    priors = [draw_location_prior(rng, name, choose(rng, 1, 2.5, 10)) for name in ("a", *(f"b_{x}" for x in inputs))]
    truth = {prior.name: rng.normal(0, 0.5) for prior in priors} | {"a": rng.normal(0.5, 0.7)}
    if typical:
        priors.append(draw_scale_prior(rng, "k", typical))
        truth["k"] = typical * draw_magnitude(rng, 0.6, 1.6)

    def model(values, table):
        return make_distribution(values["a"] + sum(values[f"b_{x}"] * table[x] for x in inputs), values.get("k"))

    omitted_effect = rng.normal(0, choose(rng, 0, 0, 0.6), row_count)
    data = simulate_target(rng, lambda v, t: model(v | {"a": v["a"] + omitted_effect}, t), truth, inputs, row_count)
    row = [f"eta = a + {' + '.join(f'b_{x} * {x}' for x in inputs)}", f"y ~ {text}"]
    return make_plain_case(priors, row, model, data, query, start=truth)


CURVES = {  # of `x` from 0 to 10 and a positive latent `k`
    "x / (k + x)": lambda x, k: x / (k + x),
    "(1 - exp(-x / k))": lambda x, k: -np.expm1(-x / k),
    "sigmoid(2 * (x - k))": lambda x, k: special.expit(2 * (x - k)),
    "x * exp(-x / k)": lambda x, k: x * np.exp(-x / k),
    "max(x - k, 0)": lambda x, k: np.maximum(x - k, 0),
    "x ** 3 / (k ** 3 + x ** 3)": lambda x, k: x**3 / (k**3 + x**3),
}


def make_curve_case(rng, text, compute_curve, priors, true_k, x, query_x, signal_to_noise) -> Case:
    """y = base + height * curve(x, k) + noise, in a random unit. `priors` are those of the curve, `k` first."""
    unit, curve = draw_magnitude(rng, 0.1, 100), compute_curve(x, true_k)
    sigma = unit * np.ptp(curve) / signal_to_noise
    data, query = {"x": x, "y": unit * (rng.normal(0, 0.5) + curve) + rng.normal(0, sigma, len(x))}, {"x": query_x}
    priors = [*priors, draw_scale_prior(rng, "sigma", sigma)]
    sds = {name: round_digits(unit * choose(rng, 2, 5, 30)) for name in ("base", "height")}
    draws = [*(f"{name} ~ Normal(0, {sd})" for name, sd in sds.items()), *priors]
    program = write_program(draws, [f"y ~ Normal(base + height * {text}, sigma)"], ["x"])
    problem = make_linear_problem(
        priors, sds, lambda values, table: [1.0, compute_curve(table["x"], values["k"])], query
    )
    return Case(program, data, query, problem.solve)


def make_nonlinear_case(rng: np.random.Generator) -> Case:
    text, true_k, x = choose(rng, *CURVES), rng.uniform(1, 6), rng.uniform(0.1, 10, draw_count(rng, 10, 120))
    prior = choose(rng, draw_scale_prior(rng, "k", 3), make_prior("k", "LogNormal", 1, 1)).cover(0.2, 20)
    query_x = rng.uniform(0.1, 11, QUERY_COUNT)
    return make_curve_case(rng, text, CURVES[text], [prior], true_k, x, query_x, draw_magnitude(rng, 4, 40))
