"""A program with data, and the way to its exact answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Table = dict[str, np.ndarray]  # columns by name; the target is `y`
Values = dict[str, np.ndarray]  # scalar latents by the names that `posterior` gives them

DRAW_COUNT = 8192


@dataclass(frozen=True)
class Solution:
    latents: Values  # (draw,), equally weighted
    predictive: Any  # a frozen SciPy distribution, or its like, with parameters (draw, query)
    log_evidence: float = np.nan


@dataclass(frozen=True)
class Case:
    program: str
    data: Table
    query: Table
    solve: Callable[[Table, float, np.random.Generator], Solution]  # (data, resolution, rng)
    has_light_tails: bool = False  # whether the predictive mean and sd are compared
    infinite_moments: tuple[str, ...] = ()  # of "mean" and "sd"
    left_out_rows: tuple[int, ...] = ()  # whose leave-one-out densities are compared


def write_program(draws: Sequence[Any], row: Sequence[str], inputs: Sequence[str] = ()) -> str:
    """`draws` are statements or priors; each one's name is returned. `inputs` may carry kinds, as `g: category`."""
    statements = [str(draw) for draw in draws]
    latents = ", ".join(statement.split()[0].split("[")[0] for statement in statements)
    returned = ", ".join([*(name.split(":")[0] for name in inputs), "y"])
    row = [f"input {', '.join(inputs)}", *row] if inputs else row
    lines = ["def latent_prior():", *statements, f"return {latents}", f"def sample_single_example({latents}):"]
    return "".join(
        f"{line}\n" if line.startswith("def ") else f"    {line}\n" for line in [*lines, *row, f"return {returned}"]
    )


def choose(rng: np.random.Generator, *options: Any) -> Any:
    return options[rng.integers(len(options))]


def draw_magnitude(rng: np.random.Generator, low: float, high: float) -> float:
    """Log-uniform, with the three digits that a person would type."""
    return round_digits(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_count(rng: np.random.Generator, low: int, high: int) -> int:
    return int(draw_magnitude(rng, low, high + 1))


def round_digits(value: float) -> float:
    return float(f"{value:.3g}")
