"""How the inputs that a program does not model are drawn."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from ppl_pfn.numerics.arrays import Array

OUTSIDE_FRACTION = 1 / 3  # of the queries
UNSEEN_FRACTION = 0.1

# Each maps standard normal noise to a column, so that any two columns can be correlated.
MARGINALS: dict[str, Callable[[Array], Array]] = {
    "normal": lambda z: z,
    "uniform": lambda z: (special.ndtr(z) - 0.5) * math.sqrt(12),
    "heavy": lambda z: 0.6 * z * np.exp(0.17 * z * z),
    "clustered": lambda z: 0.9 * np.sign(z) + 0.25 * z,
    "skewed": lambda z: np.exp(0.8 * z),
    "span": lambda z: 0.03 + 3 * special.ndtr(z),
    "doses": lambda z: 2.0 ** np.floor(6 * special.ndtr(z) - 3),
    "steps": lambda z: 1 + np.floor(24 * special.ndtr(z)),
    "count": lambda z: np.ceil(8 * np.exp(0.8 * z)),
    "rating": lambda z: np.clip(np.rint(3 + 1.2 * z), 1, 5),
    "fraction": lambda z: special.expit(1.2 * z),
    "binary": lambda z: (z > 0) * 1.0,
    "rare": lambda z: (z > 1) * 1.0,
}
REAL = ("normal", "uniform", "heavy", "clustered")
INTEGER = ("steps", "count", "rating")
POSITIVE = ("skewed", "span", "doses", "steps", "count")
BINARY = ("binary", "rare")


@dataclass(frozen=True)
class Numbers:
    name: str
    marginal: str
    loc: float = 0.0
    scale: float = 1.0
    shape: tuple[int, ...] = ()
    loading: float = 0.0  # the correlation with a factor that all columns share

    def from_noise(self, noise: Array) -> Array:
        return self.loc + self.scale * MARGINALS[self.marginal](noise)


@dataclass(frozen=True)
class Category:
    name: str
    levels: int  # at most; small data sets have fewer


Column = Numbers | Category


def format_label(level: int) -> str:
    return f"L{level}"


def draw_columns(columns: Sequence[Column], observed: int, queries: int, rng: np.random.Generator) -> dict[str, Array]:
    """The observed rows, followed by the queries."""
    rows = observed + queries
    factor = rng.standard_normal(rows)
    # A replicated design repeats a few rows of numbers.
    source = rng.integers(max(2, observed // 4), size=rows) % max(rows, 1) if rng.random() < 0.08 else np.arange(rows)
    outside = observed + np.flatnonzero(rng.random(queries) < OUTSIDE_FRACTION)
    movable = [c for c in columns if isinstance(c, Numbers) and c.marginal not in (*BINARY, "fraction", "rating")]
    moved = rng.integers(max(len(movable), 1), size=len(outside))
    drawn = {}
    for column in columns:
        if isinstance(column, Category):
            drawn[column.name] = _draw_labels(column, observed, queries, rng)
            continue
        noise = rng.standard_normal((*column.shape, rows))
        values = column.from_noise(column.loading * factor + math.sqrt(1 - column.loading**2) * noise)[..., source]
        if column in movable and observed > 1:
            where = outside[moved == movable.index(column)]
            values[..., where] = _extrapolate(column, values[..., :observed], len(where), rng)
        drawn[column.name] = values
    return drawn


def _extrapolate(column: Numbers, seen: Array, count: int, rng: np.random.Generator) -> Array:
    low, high = seen.min(axis=-1, keepdims=True), seen.max(axis=-1, keepdims=True)
    distance = rng.uniform(0.02, 0.4, (*column.shape, count))
    above = high + distance * (high - low)
    if column.marginal in INTEGER:
        return np.ceil(above)
    below = low * (1 - distance) if column.marginal in POSITIVE else low - distance * (high - low)
    return np.where(rng.random(distance.shape) < 0.65, above, below)


def _draw_labels(column: Category, observed: int, queries: int, rng: np.random.Generator) -> Array:
    levels = min(column.levels, max(2, round(observed * rng.uniform(0.15, 0.8))))
    if rng.random() < 0.35:
        codes = np.arange(observed + queries) % levels
    else:
        codes = rng.choice(levels, observed + queries, p=rng.dirichlet(np.full(levels, rng.uniform(0.7, 4))))
    unseen = observed + np.flatnonzero(rng.random(queries) < UNSEEN_FRACTION)
    codes[unseen] = levels + rng.integers(2, size=len(unseen))
    return np.array([format_label(level) for level in range(levels + 2)])[codes]
