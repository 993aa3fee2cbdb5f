"""What several kinds of program share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from benchmarks.calibration.case import Case, Table, Values, write_program
from benchmarks.calibration.integration import make_problem
from benchmarks.calibration.priors import Prior

QUERY_COUNT = 4


def make_blank_query() -> Table:
    """For a program with no inputs, whose queries are all alike."""
    return {"y": np.full(1, np.nan)}


def simulate_target(
    rng: np.random.Generator, model: Callable[[Values, Table], Any], truth: dict[str, float], inputs: Table, count: int
) -> Table:
    values = {name: np.full((1, 1), value) for name, value in truth.items()}
    return inputs | {"y": model(values, inputs).rvs(size=(1, count), random_state=rng)[0].astype(float)}


def make_plain_case(
    priors: Sequence[Prior],
    row: Sequence[str],
    model: Callable[[Values, Table], Any],
    data: Table,
    query: Table | None = None,
    start: dict[str, float] | None = None,
    **checks: Any,
) -> Case:
    """A case whose latents are all scalars. `row` and `model` are the same likelihood, written twice."""
    program, query = write_program(priors, row, list(query or ())), query or make_blank_query()
    return Case(program, data, query, make_problem(priors, model, query, start).solve, **checks)
