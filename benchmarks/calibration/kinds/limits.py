"""Distributions at the limits of their parameters."""

import numpy as np
from scipy import special, stats

from benchmarks.calibration.case import DRAW_COUNT, Case, Solution, choose, draw_count, draw_magnitude, write_program
from benchmarks.calibration.distributions import BoundedCount, make_beta_binomial, make_classes
from benchmarks.calibration.kinds.common import make_blank_query, make_plain_case, simulate_target
from benchmarks.calibration.priors import Prior, make_prior

MAX_CONCENTRATION = 1e8  # at which SciPy still has seven digits, and the limit holds to five


def make_sparse_dirichlet_case(rng: np.random.Generator) -> Case:
    size, concentration = draw_count(rng, 3, 12), choose(rng, 0.0001, 0.001, 0.01, 0.05)
    used = rng.choice(size, rng.integers(2, size), replace=False)
    classes = rng.choice(used, draw_count(rng, 20, 2000), p=rng.dirichlet(np.full(len(used), 3)))

    def solve(data, resolution, rng):
        posterior = concentration + np.bincount(data["y"].astype(int), minlength=size)
        latents = {f"p[{k}]": rng.beta(a, posterior.sum() - a, DRAW_COUNT) for k, a in enumerate(posterior)}
        return Solution(latents, make_classes(list(posterior[:, None, None] / posterior.sum())))

    program = write_program([f"p[{size}] ~ Dirichlet({concentration})"], ["y ~ Categorical(p)"])
    return Case(program, {"y": classes.astype(float)}, make_blank_query(), solve)


def draw_vague_prior(rng: np.random.Generator, name: str) -> Prior:
    """Much of its mass is so near 0 that its inverse is practically infinite."""
    return make_prior(name, "Gamma", *[choose(rng, 0.001, 0.01, 0.1)] * 2).cover(1e-7, 10)


def make_count_limit_case(rng: np.random.Generator) -> Case:
    """Counts with little or no overdispersion."""
    row_count, dispersion = draw_count(rng, 15, 80), choose(rng, 1e-8, 1e-8, 0.02)
    if rng.random() < 0.5:
        mean = draw_magnitude(rng, 2, 3000)
        priors = [make_prior("mu", "LogNormal", np.log(mean) + rng.normal(), 1.5).cover(mean / 1.5, mean * 1.5)]
        truth, row = {"mu": mean, "alpha": dispersion}, "y ~ NegativeBinomial2(mu, 1 / alpha)"

        def model(values, table):
            size = np.minimum(1 / values["alpha"], MAX_CONCENTRATION)
            return stats.nbinom(size, size / (size + values["mu"]))
    else:
        total = draw_count(rng, 8, 80)
        priors, truth = [make_prior("p", "Beta", 1, 1).cover(0, 1)], {"p": rng.uniform(0.1, 0.9), "alpha": dispersion}
        row = f"y ~ BetaBinomial(p / alpha, (1 - p) / alpha, {total})"

        def model(values, table):
            return make_beta_binomial(np.array(total), values["p"], 1 - values["p"], 1 / values["alpha"])

    data = simulate_target(rng, model, truth, {}, row_count)
    return make_plain_case([*priors, draw_vague_prior(rng, "alpha")], [row], model, data)


LINKS = {  # with the logarithms of the probability and of its complement
    "1 - exp(-exp(eta))": lambda eta: (np.log(-np.expm1(-np.exp(eta))), -np.exp(eta)),
    "exp(-exp(-eta))": lambda eta: (-np.exp(-eta), np.log(-np.expm1(-np.exp(-eta)))),
    "normal_cdf(eta)": lambda eta: (special.log_ndtr(eta), special.log_ndtr(-eta)),
    "1 - normal_cdf(-eta)": lambda eta: (special.log_ndtr(eta), special.log_ndtr(-eta)),
    "1 / (1 + exp(-eta))": lambda eta: (special.log_expit(eta), special.log_expit(-eta)),
    "exp(eta) / (1 + exp(eta))": lambda eta: (special.log_expit(eta), special.log_expit(-eta)),
}


def make_rounded_probability_case(rng: np.random.Generator) -> Case:
    """A dose response whose highest dose has a probability that rounds to 1."""
    link, total, is_overdispersed = choose(rng, *LINKS), draw_count(rng, 10, 50), rng.random() < 0.6
    doses = np.repeat([-2, -1, -0.5, 0, 0.5, 1, 2, 4, choose(rng, 12, 60, 900)], draw_count(rng, 1, 3))
    priors = [make_prior("a", "Normal", 0, 5), make_prior("b", "Normal", 0, 3)]
    truth = {"a": rng.normal(0, 0.5), "b": rng.uniform(0.7, 1.5)}
    if is_overdispersed:
        priors, truth = [*priors, make_prior("phi", "LogNormal", 3, 1)], truth | {"phi": 20}

    def model(values, table):
        log_p, log_q = np.maximum(LINKS[link](values["a"] + values["b"] * table["x"]), -1e300)
        if is_overdispersed:
            return make_beta_binomial(np.array(total), np.exp(log_p), np.exp(log_q), values["phi"])
        return BoundedCount(lambda k: np.log(special.binom(total, k)) + k * log_p + (total - k) * log_q, total)

    data = simulate_target(rng, model, truth, {"x": doses}, len(doses))
    family = f"BetaBinomial(p * phi, (1 - p) * phi, {total})" if is_overdispersed else f"Binomial({total}, p)"
    row = ["eta = a + b * x", f"p = {link}", f"y ~ {family}"]
    return make_plain_case(priors, row, model, data, {"x": np.array([-1.5, 0, 1, doses[-1]])}, start=truth)


def make_vague_scale_case(rng: np.random.Generator) -> Case:
    """The priors of BUGS, on a precision, a variance or the inverse of the degrees of freedom."""
    row_count, sigma, small = draw_count(rng, 8, 80), draw_magnitude(rng, 0.05, 50), choose(rng, 0.001, 0.01)
    data = {"y": rng.normal(3 * sigma, sigma, row_count)}
    prior, text, make_distribution = choose(
        rng,
        (
            make_prior("v", "Gamma", small, small).cover(0.05 / sigma**2, 20 / sigma**2),
            "Normal(mu, 1 / sqrt(v))",
            lambda mu, v: stats.norm(mu, v**-0.5),
        ),
        (
            make_prior("v", "InverseGamma", small, small).cover(0.05 * sigma**2, 20 * sigma**2),
            "Normal(mu, sqrt(v))",
            lambda mu, v: stats.norm(mu, v**0.5),
        ),
        (
            draw_vague_prior(rng, "v"),
            f"StudentT(1 / v, mu, {sigma})",
            lambda mu, v: stats.t(np.minimum(1 / v, MAX_CONCENTRATION), mu, sigma),
        ),
    )
    priors = [make_prior("mu", "Normal", 0, 1000).cover(0, 6 * sigma), prior]
    return make_plain_case(
        priors, [f"y ~ {text}"], lambda values, _: make_distribution(values["mu"], values["v"]), data
    )
