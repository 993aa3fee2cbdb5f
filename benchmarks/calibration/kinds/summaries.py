"""Answers beyond a prediction's bulk: left-out rows, a discrete latent's probability, and infinite moments."""

from dataclasses import replace

import numpy as np
from scipy import stats

from benchmarks.calibration.case import Case, choose, draw_count, draw_magnitude, write_program
from benchmarks.calibration.gaussian import make_linear_problem
from benchmarks.calibration.kinds.common import make_plain_case, simulate_target
from benchmarks.calibration.kinds.hierarchies import make_labels
from benchmarks.calibration.priors import draw_scale_prior, make_prior


def _make_row_latent_case(rng: np.random.Generator) -> Case:
    """Each row has a latent of its own, which the reference integrates out in closed form."""
    row_count = draw_count(rng, 8, 60)
    if rng.random() < 0.5:
        priors = [make_prior("k", "Gamma", 2, 0.5).cover(0.3, 20), make_prior("m", "LogNormal", 2, 1).cover(1, 50)]
        truth, draw, row = {"k": 2, "m": draw_magnitude(rng, 3, 30)}, "a[g] ~ Gamma(k, k / m)", "y ~ Poisson(a[g])"

        def model(values, table):
            return stats.nbinom(values["k"], values["k"] / (values["k"] + values["m"]))
    else:
        priors, error = [make_prior("m", "Normal", 0, 5), draw_scale_prior(rng, "k", 1)], draw_magnitude(rng, 0.05, 1)
        truth, draw, row = {"k": 1, "m": rng.normal()}, "a[g] ~ Normal(m, k)", f"y ~ Normal(a[g], {error})"

        def model(values, table):
            return stats.norm(values["m"], np.hypot(values["k"], error))

    labels = make_labels(row_count)
    data = simulate_target(rng, model, truth, {"g": labels[:-1]}, row_count)
    case = make_plain_case(priors, [row], model, data, {"g": labels[-1:]}, left_out_rows=(0, int(data["y"].argmax())))
    return replace(case, program=write_program([*priors, draw], [row], ["g: category"]))


def make_left_out_case(rng: np.random.Generator) -> Case:
    """A regression whose first row is an outlier and whose second has high leverage, or a latent for each row."""
    if rng.random() < 0.4:
        return _make_row_latent_case(rng)
    x = rng.standard_normal(draw_count(rng, 12, 120))
    x[1] = choose(rng, 3, 10, 30)
    y = 1 + x + rng.standard_normal(len(x))
    y[0] += draw_magnitude(rng, 4, 100)
    prior = make_prior("sigma", *choose(rng, ("HalfNormal", 5), ("HalfCauchy", 2), ("Exponential", 0.3))).cover(0.3, 50)
    query, sds = {"x": np.array([0.0, 2])}, {"a": 10.0, "b": 10.0}
    program = write_program(["a ~ Normal(0, 10)", "b ~ Normal(0, 10)", prior], ["y ~ Normal(a + b * x, sigma)"], ["x"])
    problem = make_linear_problem([prior], sds, lambda _, table: [1.0, table["x"]], query)
    return Case(program, {"x": x, "y": y}, query, problem.solve, left_out_rows=(0, 1, 2))


def make_indicator_case(rng: np.random.Generator) -> Case:
    """Variable selection, with effects near the threshold of detection."""
    row_count, names = draw_count(rng, 15, 150), "abc"[: draw_count(rng, 1, 3)]
    inputs = {f"x{name}": rng.standard_normal(row_count) for name in names}
    y = sum(rng.uniform(0, 3.5) / np.sqrt(row_count) * x for x in inputs.values()) + rng.standard_normal(row_count)
    priors = [make_prior(f"uses_{name}", "Bernoulli", choose(rng, 0.2, 0.5)) for name in names]
    priors.append(draw_scale_prior(rng, "sigma", 1))
    sds = {"base": 3.0} | {name: choose(rng, 0.5, 1.0, 3.0) for name in names}
    query = {name: np.array([0.0, 2, -6]) for name in inputs}

    def compute_features(values, table):
        return [1.0, *(values[f"uses_{name}"] * table[f"x{name}"] for name in names)]

    mean = " + ".join(["base", *(f"uses_{name} * {name} * x{name}" for name in names)])
    draws = [*(f"{name} ~ Normal(0, {sd})" for name, sd in sds.items()), *priors]
    program = write_program(draws, [f"y ~ Normal({mean}, sigma)"], list(inputs))
    return Case(
        program,
        inputs | {"y": y},
        query,
        make_linear_problem(priors, sds, compute_features, query).solve,
        has_light_tails=True,
    )


def make_infinite_moments_case(rng: np.random.Generator) -> Case:
    """The likelihood has every moment, and the posterior's tail decides which of them the predictive keeps."""
    row_count, form = draw_count(rng, 1, 6), rng.integers(3)
    if form == 0:  # the predictive is a Lomax distribution whose shape is that of the prior plus the row count
        shape, row_count = choose(rng, 0.5, 0.8, 6), choose(rng, 1, 1, 8)
        prior, data = make_prior("rate", "Gamma", shape, 1), {"y": rng.exponential(2, row_count)}
        checks = {"infinite_moments": ("sd",)} if shape + row_count < 2 else {"has_light_tails": True}
        return make_plain_case(
            [prior], ["y ~ Exponential(rate)"], lambda v, _: stats.expon(0, 1 / v["rate"]), data, **checks
        )
    if form == 1:  # exp(sigma**2 / 2) outgrows any of these priors
        family = choose(rng, ("HalfCauchy", 1), ("Exponential", 1), ("LogNormal", 0, 1))
        priors = [make_prior("mu", "Normal", 0, 3), make_prior("sigma", *family).cover(0.1, 20)]

        def model(values, table):
            return stats.lognorm(values["sigma"].clip(max=100), 0, np.exp(values["mu"]))

        data = {"y": rng.lognormal(0, 1, row_count + 2)}
        return make_plain_case(priors, ["y ~ LogNormal(mu, sigma)"], model, data, infinite_moments=("mean", "sd"))
    # No row informs the slope, so the predictive at x = 1 keeps the tails of its prior.
    df = choose(rng, 1, 2)
    priors = [make_prior("b", "StudentT", df, 0, 1), make_prior("a", "Normal", 0, 2)]
    data, query = {"x": np.zeros(row_count), "y": rng.normal(0, 2, row_count)}, {"x": np.ones(1)}

    def model(values, table):
        return stats.norm(values["a"] + values["b"] * table["x"], 2)

    return make_plain_case(
        priors, ["y ~ Normal(a + b * x, 2)"], model, data, query, infinite_moments=("mean", "sd")[df - 1 :]
    )
