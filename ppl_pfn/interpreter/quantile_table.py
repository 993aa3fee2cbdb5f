"""A fixed prior's quantiles, by interpolation. SciPy searches for those of a gamma or a beta, at 15 times the cost."""

import functools

import numpy as np
from numpy.polynomial import chebyshev

from ppl_pfn.interpreter.link import Link
from ppl_pfn.language.distributions import Family
from ppl_pfn.language.graph import Node
from ppl_pfn.language.support import Support
from ppl_pfn.numerics.arrays import Array, clamp

MAX_SCORE, CELL_COUNT, DEGREE = 6.0, 48, 8  # the table spans that much noise on each side of 0
# In units of the noise; a cell that may be further off is left to the family. Exact CDFs turn values back into noise,
# and a posterior can be a billionth as wide as its prior.
MAX_ERROR = 1e-12
_WIDTH = 2 * MAX_SCORE / CELL_COUNT


class QuantileTable:
    """A polynomial for each cell, on the scale of the support's link."""

    def __init__(self, family: Family, support: Support, parameters: tuple[float, ...]) -> None:
        self._family, self._link, self._parameters = family, Link(support), [*map(np.array, parameters)]
        points = chebyshev.chebpts2(DEGREE + 1)  # they include both ends, so the cells join
        with np.errstate(all="ignore"):
            knots = self._link.forward(
                self._compute_exact((np.arange(CELL_COUNT) + (points[:, None] + 1) / 2) * _WIDTH - MAX_SCORE)
            )
            rises = knots - knots[0]
            errors = np.linalg.inv(chebyshev.chebvander(points, DEGREE))[-1] @ rises / (rises[-1] / _WIDTH)
            coefficients = np.linalg.inv(np.vander(points)) @ rises
            coefficients[-1] += knots[0]
        self._coefficients = np.full(
            (DEGREE + 1, CELL_COUNT + 2), np.nan
        )  # the highest first; and a cell beyond each end
        self._coefficients[:, 1:-1] = np.where(np.abs(errors) < MAX_ERROR, coefficients, np.nan)

    def transform(self, noise: Array) -> Array:
        coordinate = clamp((noise + MAX_SCORE) / _WIDTH + 1, 0, CELL_COUNT + 1)
        cell = coordinate.astype(int)
        (linked, *lower), within = self._coefficients.take(cell, axis=1), 2 * (coordinate - cell) - 1
        for coefficient in lower:
            linked *= within
            linked += coefficient
        values = self._link.inverse(linked).copy()  # a view would keep all the coefficients alive
        if (missing := np.isnan(values)).any():
            values[missing] = self._compute_exact(noise[missing])
        return values

    def _compute_exact(self, noise: Array) -> Array:
        return self._family.transform_standard_normal(noise, *self._parameters)


_get_cached_table = functools.lru_cache(maxsize=2048)(QuantileTable)


def get_quantile_table(node: Node) -> QuantileTable | None:
    """For a latent whose prior is expensive, continuous and the same in every particle."""
    if (
        not node.attr.has_expensive_cdf
        or node.attr.rank
        or node.support.integer
        or any(a.op != "constant" for a in node.args)
    ):
        return None
    return _get_cached_table(node.attr, node.support, tuple(arg.attr for arg in node.args))
