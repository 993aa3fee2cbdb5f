"""Crossed effects, item responses and nonlinear curves. NumPyro gets the usual non-centred form."""

from typing import Any

import numpy as np
from scipy.special import expit

from benchmarks.expensive.case import Case


def build_three_crossed_counts(rng: np.random.Generator) -> Case:
    sizes, row_count = {"site": 120, "species": 40, "year": 12}, 2400
    data: dict[str, Any] = {name: rng.permutation(np.arange(row_count) % size) for name, size in sizes.items()}
    data["x"] = rng.normal(size=row_count)
    effects = sum(rng.normal(0, sd, sizes[name])[data[name]] for name, sd in zip(sizes, (0.5, 0.9, 0.15), strict=True))
    data["y"] = rng.poisson(np.exp(0.3 + 0.3 * data["x"] + effects))
    prior = """
        b[2] ~ Normal(0, 2)
        sd[3] ~ HalfStudentT(3, 2.5)
        by_site[site] ~ Normal(0, sd[0])
        by_species[species] ~ Normal(0, sd[1])
        by_year[year] ~ Normal(0, sd[2])"""
    row = """
        input site: category, species: category, year: category, x
        y ~ Poisson(exp(b @ [1, x] + by_site[site] + by_species[species] + by_year[year]))"""

    def define_model(jnp: Any, dist: Any, sample: Any) -> tuple[Any, dict[str, Any]]:
        b, sd = sample(dist.Normal(0, 2), 2), sample(dist.FoldedDistribution(dist.StudentT(3, 0, 2.5)), 3)
        by_name = {name: sd[i] * sample(dist.Normal(), size) for i, (name, size) in enumerate(sizes.items())}
        eta = b[0] + b[1] * data["x"] + sum(effect[data[name]] for name, effect in by_name.items())
        return dist.Poisson(jnp.exp(eta)), {"b": b, "sd": sd} | {
            f"by_{name}": effects for name, effects in by_name.items()
        }

    return Case(prior, row, data, define_model)


def build_reaction_times(rng: np.random.Generator) -> Case:
    subject, word = (index.ravel() for index in np.indices((50, 40)))
    x = (subject + word) % 2 - 0.5
    slopes = 0.05 + rng.normal(0, 0.04, 50)[subject] + rng.normal(0, 0.02, 40)[word]
    y = rng.lognormal(6 + rng.normal(0, 0.25, 50)[subject] + rng.normal(0, 0.1, 40)[word] + slopes * x, 0.3)
    prior = """
        b[2] ~ Normal([6, 0], 1)
        sd[5] ~ HalfNormal(0.5)
        speed[subject] ~ Normal(0, sd[0])
        subject_slope[subject] ~ Normal(0, sd[1])
        ease[word] ~ Normal(0, sd[2])
        word_slope[word] ~ Normal(0, sd[3])"""
    row = """
        input subject: category, word: category, x
        slope = b[1] + subject_slope[subject] + word_slope[word]
        y ~ LogNormal(b[0] + speed[subject] + ease[word] + slope * x, sd[4])"""

    def define_model(jnp: Any, dist: Any, sample: Any) -> tuple[Any, dict[str, Any]]:
        b, sd = sample(dist.Normal(jnp.array([6.0, 0]), 1)), sample(dist.HalfNormal(0.5), 5)
        speed, subject_slope, ease, word_slope = (
            sd[i] * sample(dist.Normal(), n) for i, n in enumerate((50, 50, 40, 40))
        )
        loc = b[0] + speed[subject] + ease[word] + (b[1] + subject_slope[subject] + word_slope[word]) * x
        return dist.LogNormal(loc, sd[4]), {"b": b, "sd": sd, "speed": speed, "word_slope": word_slope}

    return Case(prior, row, {"subject": subject, "word": word, "x": x, "y": y}, define_model)


def build_graded_response(rng: np.random.Generator) -> Case:
    person, item = (index.ravel() for index in np.indices((120, 12)))
    eta = rng.lognormal(0.2, 0.3, 12)[item] * rng.normal(size=120)[person] + rng.normal(0, 0.7, 12)[item]
    y = ((eta + rng.logistic(size=len(eta)))[:, None] > [-2, -0.6, 0.5, 1.8]).sum(axis=1)
    prior = """
        cuts[4] ~ Ordered(Normal(0, 3))
        sd[2] ~ HalfNormal(1)
        trait[person] ~ Normal(0, 1)
        loading[item] ~ LogNormal(0, sd[0])
        shift[item] ~ Normal(0, sd[1])"""
    row = """
        input person: category, item: category
        y ~ OrderedLogistic(loading[item] * trait[person] + shift[item], cuts)"""

    def define_model(jnp: Any, dist: Any, sample: Any) -> tuple[Any, dict[str, Any]]:
        cuts = sample(dist.Normal(0, 3), 4, support=dist.constraints.ordered_vector)
        sd, trait = sample(dist.HalfNormal(), 2), sample(dist.Normal(), 120)
        loading, shift = jnp.exp(sd[0] * sample(dist.Normal(), 12)), sd[1] * sample(dist.Normal(), 12)
        likelihood = dist.OrderedLogistic(loading[item] * trait[person] + shift[item], cuts)
        return likelihood, {"cuts": cuts, "sd": sd, "trait": trait, "loading": loading, "shift": shift}

    return Case(prior, row, {"person": person, "item": item, "y": y}, define_model)


def build_two_parameter_items(rng: np.random.Generator) -> Case:
    """Many people with few answers each, and effects that the program scales itself."""
    person, item = (index.ravel() for index in np.indices((250, 10)))
    y = rng.binomial(
        1, expit(rng.lognormal(0, 0.4, 10)[item] * rng.normal(size=250)[person] - rng.normal(size=10)[item])
    )
    prior = """
        center ~ Normal(0, 2)
        spread ~ Exponential(1)
        z[item] ~ Normal(0, 1)
        slope[item] ~ Gamma(4, 4)
        ability[person] ~ Normal(0, 1)"""
    row = """
        input person: category, item: category
        y ~ Bernoulli(logits=slope[item] * ability[person] - (center + spread * z[item]))"""

    def define_model(jnp: Any, dist: Any, sample: Any) -> tuple[Any, dict[str, Any]]:
        center, spread, z = sample(dist.Normal(0, 2)), sample(dist.Exponential()), sample(dist.Normal(), 10)
        slope, ability = sample(dist.Gamma(4, 4), 10), sample(dist.Normal(), 250)
        likelihood = dist.Bernoulli(logits=slope[item] * ability[person] - center - spread * z[item])
        return likelihood, {"center": center, "spread": spread, "z": z, "slope": slope, "ability": ability}

    return Case(prior, row, {"person": person, "item": item, "y": y}, define_model)


def build_growth_curves(rng: np.random.Generator) -> Case:
    plant, day = np.repeat(np.arange(40), 12), np.tile(np.linspace(0, 40, 12), 40)
    size, middle, rate = rng.lognormal(3, 0.2, 40), rng.normal(18, 3, 40), rng.lognormal(-1.5, 0.15, 40)
    y = size[plant] * expit(rate[plant] * (day - middle[plant])) + rng.normal(0, 0.8, len(day))
    prior = """
        center[3] ~ Normal([3, 20, -1], [1, 10, 1])
        sd[4] ~ HalfNormal([1, 10, 1, 5])
        size[plant] ~ LogNormal(center[0], sd[0])
        middle[plant] ~ Normal(center[1], sd[1])
        rate[plant] ~ LogNormal(center[2], sd[2])"""
    row = """
        input plant: category, day
        y ~ Normal(size[plant] * sigmoid(rate[plant] * (day - middle[plant])), sd[3])"""

    def define_model(jnp: Any, dist: Any, sample: Any) -> tuple[Any, dict[str, Any]]:
        center = sample(dist.Normal(jnp.array([3.0, 20, -1]), jnp.array([1.0, 10, 1])))
        sd = sample(dist.HalfNormal(jnp.array([1.0, 10, 1, 5])))
        size, middle, rate = (center[i] + sd[i] * sample(dist.Normal(), 40) for i in range(3))
        size, rate = jnp.exp(size), jnp.exp(rate)
        curve = size[plant] / (1 + jnp.exp(rate[plant] * (middle[plant] - day)))
        return dist.Normal(curve, sd[3]), {"center": center, "sd": sd, "size": size, "middle": middle, "rate": rate}

    return Case(prior, row, {"plant": plant, "day": day, "y": y}, define_model)
