"""Programs with group effects. The last query is always of a new group."""

import numpy as np
from scipy import special, stats

from benchmarks.calibration.case import DRAW_COUNT, Case, Solution, choose, draw_count, draw_magnitude, write_program
from benchmarks.calibration.gaussian import make_linear_problem
from benchmarks.calibration.integration import Problem
from benchmarks.calibration.priors import draw_scale_prior, make_prior


def make_labels(group_count: int) -> np.ndarray:
    """With one more for the new group."""
    return np.array([f"g{index:03}" for index in range(group_count + 1)])


def draw_groups(rng: np.random.Generator, group_count: int, typical_size: int) -> np.ndarray:
    return np.repeat(np.arange(group_count), 1 + rng.poisson(typical_size - 1, group_count))


def make_gaussian_case(rng: np.random.Generator) -> Case:
    group_count, tau = draw_count(rng, 4, 20), choose(rng, 0.02, 0.3, 1, 5)
    labels, groups = make_labels(group_count), draw_groups(rng, group_count, draw_count(rng, 2, 6))
    x, varies_slope, is_centred = rng.standard_normal(len(groups)), rng.random() < 0.3, rng.random() < 0.5
    effects = rng.normal(0, tau, group_count)[groups] * (x if varies_slope else 1)
    data = {"g": labels[groups], "x": x, "y": 2 + x + effects + rng.standard_normal(len(x))}
    query = {"g": labels[[0, 1, -1]], "x": rng.standard_normal(3)}
    priors = [draw_scale_prior(rng, "tau", max(tau, 0.5)), draw_scale_prior(rng, "sigma", 1)]
    sds = {"mu": 10.0, "b": 3.0} | {
        f"a[g={label}]" if is_centred and label < "g003" else f"_{label}": "tau" for label in labels
    }

    def compute_features(values, table):
        return [1.0, table["x"], *((table["g"] == labels[:, None]) * (table["x"] if varies_slope else 1))]

    draws = ["mu ~ Normal(0, 10)", "b ~ Normal(0, 3)", *priors, f"a[g] ~ Normal(0, {'tau' if is_centred else 1})"]
    effect = f"{'' if is_centred else 'tau * '}a[g]{' * x' * varies_slope}"
    program = write_program(draws, [f"y ~ Normal(mu + b * x + {effect}, sigma)"], ["g: category", "x"])
    return Case(program, data, query, make_linear_problem(priors, sds, compute_features, query).solve)


def make_weak_groups_case(rng: np.random.Generator) -> Case:
    """Each group's few rows say little about its effect, which is integrated on a grid of its own."""
    group_count, size, is_binary = draw_count(rng, 8, 80), draw_count(rng, 1, 6), rng.random() < 0.6
    labels, groups = make_labels(group_count), np.repeat(np.arange(group_count), size)
    effects = rng.normal(choose(rng, -9, -2, -1, 0), choose(rng, 0.1, 0.7, 1.5, 6 if is_binary else 1), group_count)[
        groups
    ]
    y = rng.random(len(groups)) < special.expit(effects) if is_binary else rng.poisson(np.exp(effects))
    data, query = {"g": labels[groups], "y": 1.0 * y}, {"g": labels[[0, -1]]}
    priors = [
        make_prior("mu", "Normal", 0, choose(rng, 2, 5)).cover(-6, 2),
        make_prior(
            "tau", *choose(rng, ("HalfNormal", 1), ("HalfNormal", 5 if is_binary else 2), ("Exponential", 1))
        ).cover(0.1, 6),
    ]
    totals, total_counts = np.unique(np.bincount(groups, data["y"]), return_counts=True)
    scores = np.linspace(-6, 6, 241)

    def compute_group_terms(values, total):
        """(point, score): the log of prior times likelihood."""
        eta = values["mu"] + values["tau"] * scores
        return (
            special.log_softmax(-(scores**2) / 2)
            + total * eta
            - size * (np.logaddexp(0, eta) if is_binary else np.exp(eta))
        )

    def compute_log_likelihood(values, data):
        base, eta = compute_group_terms(values, 0), values["mu"] + values["tau"] * scores
        return sum(
            count * special.logsumexp(base + total * eta, axis=1)
            for total, count in zip(totals, total_counts, strict=True)
        )

    def complete(values, data, rng):
        terms = compute_group_terms(values, data["y"][:size].sum())
        first = scores[(terms + rng.gumbel(size=terms.shape)).argmax(axis=1)] + rng.uniform(-0.025, 0.025, DRAW_COUNT)
        eta = values["mu"] + values["tau"] * np.stack([first, rng.standard_normal(DRAW_COUNT)], axis=1)
        predictive = stats.bernoulli(special.expit(eta)) if is_binary else stats.poisson(np.exp(eta.clip(max=30)))
        return {f"a[g={labels[0]}]": eta[:, 0]}, predictive

    row = ["y ~ Bernoulli(logits=a[g])" if is_binary else "y ~ Poisson(exp(a[g]))"]
    program = write_program([*priors, "a[g] ~ Normal(mu, tau)"], row, ["g: category"])
    return Case(program, data, query, Problem(priors, compute_log_likelihood, complete).solve)


def make_multilevel_glm_case(rng: np.random.Generator) -> Case:
    """Varying intercepts and slopes, by NumPyro's NUTS on a model that is written here."""
    group_count, is_binary = draw_count(rng, 5, 20), rng.random() < 0.5
    labels, groups = make_labels(group_count), draw_groups(rng, group_count, draw_count(rng, 4, 12))
    x, effects = rng.standard_normal(len(groups)), rng.normal(0, draw_magnitude(rng, 0.1, 0.8), (2, group_count))
    eta = 0.5 + effects[0, groups] + (0.5 + 0.5 * effects[1, groups]) * x
    y = rng.random(len(x)) < special.expit(eta) if is_binary else rng.poisson(np.exp(eta))
    query_groups, query_x = np.array([0, 1, group_count]), rng.standard_normal(3)

    def solve(data, resolution, rng):
        import jax
        import numpyro
        from numpyro import distributions
        from numpyro.infer import MCMC, NUTS

        def model():
            means = numpyro.sample("means", distributions.Normal(0, 2).expand([2, 1]))
            sds = numpyro.sample("sds", distributions.HalfNormal(1).expand([2, 1]))
            scores = numpyro.sample("scores", distributions.Normal().expand([2, group_count + 1]))
            a, b = numpyro.deterministic("effects", means + sds * scores)
            eta = a[groups] + b[groups] * x
            family = distributions.BernoulliLogits(eta) if is_binary else distributions.Poisson(jax.numpy.exp(eta))
            numpyro.sample("y", family, obs=data["y"])

        thinning = round(resolution**2)
        kernel = NUTS(model, target_accept_prob=0.9)
        chain = MCMC(kernel, num_warmup=600, num_samples=DRAW_COUNT * thinning, thinning=thinning, progress_bar=False)
        chain.run(jax.random.key(rng.integers(2**31)))
        draws = {name: np.asarray(values, float) for name, values in chain.get_samples().items()}
        latents = {f"{name}[{k}]": draws[name][:, k, 0] for name in ("means", "sds") for k in range(2)}
        eta = draws["effects"][:, 0, query_groups] + draws["effects"][:, 1, query_groups] * query_x
        predictive = stats.bernoulli(special.expit(eta)) if is_binary else stats.poisson(np.exp(eta))
        return Solution(latents | {f"a[g={labels[0]}]": draws["effects"][:, 0, 0]}, predictive)

    draws = [
        "means[2] ~ Normal(0, 2)",
        "sds[2] ~ HalfNormal(1)",
        "a[g] ~ Normal(means[0], sds[0])",
        "b[g] ~ Normal(means[1], sds[1])",
    ]
    row = ["eta = a[g] + b[g] * x", "y ~ Bernoulli(logits=eta)" if is_binary else "y ~ Poisson(exp(eta))"]
    program = write_program(draws, row, ["g: category", "x"])
    return Case(program, {"g": labels[groups], "x": x, "y": 1.0 * y}, {"g": labels[query_groups], "x": query_x}, solve)
