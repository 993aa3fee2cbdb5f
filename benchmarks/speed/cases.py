"""Each model's seeded data, and its target as a SciPy distribution, which simulates the data and scores the peers."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special, stats

from benchmarks.speed.common import COUNTIES, Array, Columns, Draws

QUERIES = 15
Generator = np.random.Generator


@dataclass(frozen=True)
class Case:
    name: str
    rows: int
    inputs: Callable[[Generator, int], Columns]
    formula: Callable[[Draws, Columns], Any]  # from scalar latents (draw, 1) to a distribution (draw, row)
    truth: dict[str, Any]

    @property
    def program(self) -> Path:
        return Path(__file__).parent / "programs" / f"{self.name}.ppl"

    def build_distribution(self, draws: Draws, inputs: Columns) -> Any:
        return self.formula({name: values.reshape(len(values), -1) for name, values in draws.items()}, inputs)

    def data(self, rows: int | None = None, seed: int = 0) -> Columns:
        rng = self._create_rng(0, seed)
        inputs = self.inputs(rng, rows or self.rows)
        truth = {name: np.array([value]) for name, value in self.truth.items()}
        return inputs | {"y": self.build_distribution(truth, inputs).rvs(random_state=rng).ravel()}

    def queries(self, count: int = QUERIES) -> Columns:
        return self.inputs(self._create_rng(1), count)

    def _create_rng(self, *stream: int) -> Generator:
        return np.random.default_rng([zlib.crc32(self.name.encode()), *stream])


def write_csv(path: Path, columns: Columns) -> Path:
    np.savetxt(path, np.column_stack([*columns.values()]), "%.10g", ",", header=",".join(columns), comments="")
    return path


class TwoLines:
    """SciPy's own mixtures take no arrays of parameters."""

    def __init__(self, z: Draws, x: Columns) -> None:
        self.share = z["share"]
        self.first, self.second = (
            stats.norm(z["intercept"][:, [k]] + z["slope"][:, [k]] * x["x"], z["sigma"]) for k in range(2)
        )

    def cdf(self, values: Array) -> Array:
        return (1 - self.share) * self.first.cdf(values) + self.share * self.second.cdf(values)

    def rvs(self, random_state: Generator) -> Array:
        first, second = self.first.rvs(random_state=random_state), self.second.rvs(random_state=random_state)
        return np.where(random_state.random(first.shape) < self.share, second, first)


def _linear(z: Draws, x: Columns) -> Any:
    mean = z["intercept"] + z["b_school"] * x["school"] + z["b_iq"] * (x["iq"] - 100) + z["b_age"] * (x["age"] - 25)
    return stats.norm(mean, z["sigma"])


def _logistic(z: Draws, x: Columns) -> Any:
    distance, arsenic = x["distance"], x["arsenic"]
    logits = z["intercept"] + z["b_distance"] * distance + z["b_arsenic"] * arsenic + z["b_both"] * distance * arsenic
    return stats.bernoulli(special.expit(logits))


def _counts(z: Draws, x: Columns) -> Any:
    mean = x["exposure"] * np.exp(z["intercept"] + z["b_before"] * x["before"] + z["b_treated"] * x["treated"])
    return stats.nbinom(z["concentration"], z["concentration"] / (z["concentration"] + mean))


def _heteroscedastic(z: Draws, x: Columns) -> Any:
    powers = x["x"] ** np.arange(3)[:, None]
    return stats.norm(z["b"] @ powers, np.exp(z["c"] @ powers[:2]))


def _sample_one_input(rng: Generator, rows: int) -> Columns:
    return {"x": rng.uniform(-2, 2, rows)}


def make_hierarchical_case(rows: int, counties: int) -> Case:
    def inputs(rng: Generator, count: int) -> Columns:
        """Counties of uneven size. Each has a row if there are enough."""
        sizes = np.linspace(0.5, 1.5, counties) ** 4
        rest = rng.choice(counties, max(count - counties, 0), p=sizes / sizes.sum())
        return {"county": np.append(rng.permutation(counties)[:count], rest), "floor": rng.binomial(1, 0.2, count)}

    return Case(
        "hierarchical",
        rows,
        inputs,
        lambda z, x: stats.norm(z["a"][:, x["county"]] + z["b"] * x["floor"], z["sigma"]),
        {"a": np.random.default_rng(0).normal(1.5, 0.3, counties), "b": -0.7, "sigma": 0.75},
    )


_CASES = (
    Case(
        "linear",
        434,
        lambda rng, n: {"school": rng.binomial(1, 0.8, n), "iq": rng.normal(100, 15, n), "age": rng.uniform(17, 33, n)},
        _linear,
        {"intercept": 82, "b_school": 6, "b_iq": 0.55, "b_age": 0.2, "sigma": 18},
    ),
    Case(
        "logistic",
        1000,
        lambda rng, n: {"distance": rng.gamma(2, 0.25, n) - 0.5, "arsenic": rng.lognormal(0.3, 0.6, n) - 1.6},
        _logistic,
        {"intercept": 0.35, "b_distance": -0.9, "b_arsenic": 0.47, "b_both": -0.2},
    ),
    Case(
        "counts",
        260,
        lambda rng, n: {
            "before": rng.normal(0, 1, n),
            "treated": rng.binomial(1, 0.6, n),
            "exposure": rng.uniform(0.5, 2, n),
        },
        _counts,
        {"intercept": 2, "b_before": 0.7, "b_treated": -0.6, "concentration": 1.5},
    ),
    Case(
        "robust",
        60,
        _sample_one_input,
        lambda z, x: stats.t(z["df"], z["intercept"] + z["slope"] * x["x"], z["sigma"]),
        {"intercept": 3, "slope": -1.5, "sigma": 0.6, "df": 3},
    ),
    Case(
        "nonlinear",
        23,
        lambda rng, n: {"dose": np.exp(rng.uniform(-4, 0.1, n))},
        lambda z, x: stats.norm(z["top"] * x["dose"] / (z["half"] + x["dose"]), z["sigma"]),
        {"top": 210, "half": 0.065, "sigma": 11},
    ),
    make_hierarchical_case(919, COUNTIES),
    Case(
        "mixture",
        300,
        _sample_one_input,
        TwoLines,
        {"share": 0.35, "intercept": [-1.8, 1.6], "slope": [0.3, 0.9], "sigma": 0.7},
    ),
    Case("heteroscedastic", 130, _sample_one_input, _heteroscedastic, {"b": [1, 2, -0.7], "c": [-0.3, 0.6]}),
)
CASES = {case.name: case for case in _CASES}
