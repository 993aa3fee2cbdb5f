"""Writes the simulated data of the worked examples: python examples/make_data.py"""

import csv
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from scipy import special


def write_csv(name: str, header: str, rows: Iterable[Sequence[object]]) -> None:
    with (Path(__file__).parent / name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([header.split(","), *rows])


def write_ab_test(rng: np.random.Generator) -> None:
    rates = {"A": 0.040, "B": 0.050, "C": 0.045}
    days = [(day, variant, rng.poisson(450)) for day in range(1, 8) for variant in rates]
    rows = [(day, variant, visitors, rng.binomial(visitors, rates[variant])) for day, variant, visitors in days]
    write_csv("ab_test/data.csv", "day,variant,visitors,orders", rows)
    write_csv("ab_test/rollout.csv", "variant,visitors,sign", [("B", 100_000, 1), ("A", 100_000, -1)])


def write_poststratification(rng: np.random.Generator) -> None:
    regions = {"north": 0.3, "east": -0.2, "south": -0.4, "west": 0.2}
    ages = {"18-34": (0.9, 10), "35-49": (0.3, 25), "50-64": (-0.3, 50), "65+": (-0.8, 70)}  # effect, respondents
    poll, census = [], []
    for region, age in itertools.product(regions, ages):
        count = rng.poisson(ages[age][1])
        supporters = rng.binomial(count, special.expit(regions[region] + ages[age][0]))
        poll.append((region, age, count, supporters))
        census.append((region, age, int(rng.integers(150, 350)) * 1000))
    total = sum(population for *_, population in census)
    write_csv("poststratification/data.csv", "region,age,people,supporters", poll)
    rows = [(*cell, round(cell[-1] / total, 5)) for cell in census]
    write_csv("poststratification/census.csv", "region,age,people,share", rows)


def write_missing_predictors(rng: np.random.Generator) -> None:
    age, bmi = rng.integers(25, 76, 40), rng.normal(27, 4, 40).round(1)
    pressure = rng.normal(124 + 0.5 * (age - 50) + 1.8 * (bmi - 26), 7).round().astype(int)
    cells = np.where(np.arange(40) % 8 == 3, "", bmi.astype(str))
    write_csv("missing_predictors/data.csv", "age,bmi,pressure", zip(age, cells, pressure, strict=True))
    write_csv("missing_predictors/query.csv", "age,bmi", [(60, 31), (60, "")])


if __name__ == "__main__":
    for write in (write_ab_test, write_poststratification, write_missing_predictors):
        write(np.random.default_rng(0))
