"""Solves linear recurrences with time-varying coefficients, for many particles at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ppl_pfn.numerics.arrays import Array

MAX_BANDWIDTH = 48  # above this, a loop over the rows costs less than the zeros of the band


@dataclass(frozen=True, eq=False)
class Coupling:
    """The term `coefficients * x[source_item, :, sources]` of `x[item]`."""

    item: int
    source_item: int
    sources: Array  # (row,): an earlier row, or -1 where the coefficient is 0
    coefficients: Array  # (particle, row)


def solve_linear_recurrence(
    couplings: Sequence[Coupling], offsets: Array, get_groups: Callable[[], list[Array]], transpose: bool = False
) -> Array:
    """x (item, particle, row) with x = offsets + the couplings' terms, or the solution of the transposed system.

    `get_groups` gives groups of rows that read only earlier groups.
    """
    item_count, particle_count, row_count = offsets.shape
    diagonals = [
        np.where(term.sources < 0, 0, (np.arange(row_count) - term.sources) * item_count + term.item - term.source_item)
        for term in couplings
    ]
    bandwidth = max((int(diagonal.max(initial=0)) for diagonal in diagonals), default=0)
    if not bandwidth:
        return offsets
    if bandwidth > MAX_BANDWIDTH:
        return _solve_by_groups(couplings, offsets, get_groups(), transpose)
    band = np.zeros((particle_count, row_count, item_count, bandwidth + 1))
    for term, diagonal in zip(couplings, diagonals, strict=True):
        if (diagonal[diagonal > 0] == diagonal.max()).all():  # a slice is several times faster than an index array
            band[:, :, term.item, bandwidth - diagonal.max()] -= term.coefficients
        else:
            band[:, np.arange(row_count), term.item, bandwidth - diagonal] -= term.coefficients
    right_sides = np.moveaxis(offsets, 0, -1)
    solution = _solve_banded(band, right_sides, transpose)
    if not np.isfinite(solution).all():  # 0 * inf carries an overflow into the other particles of the system
        for particle in np.flatnonzero(~np.isfinite(solution).all(axis=(1, 2))):
            solution[particle] = _solve_banded(band[particle], right_sides[particle], transpose)
    return np.moveaxis(solution, -1, 0)


def _solve_banded(band: Array, right_sides: Array, transpose: bool) -> Array:
    """`band` holds the rows of a unit lower triangular matrix, which BLAS reads as the columns of its transpose."""
    from scipy.linalg import blas

    width = band.shape[-1]
    solution = blas.dtbsv(width - 1, band.reshape(-1, width).T, right_sides.ravel(), trans=int(not transpose), diag=1)
    return solution.reshape(right_sides.shape)


def _solve_by_groups(couplings: Sequence[Coupling], offsets: Array, groups: list[Array], transpose: bool) -> Array:
    solution = np.ascontiguousarray(offsets.mT).copy()  # (item, row, particle)
    terms = [(term, np.ascontiguousarray(term.coefficients.T)) for term in couplings]
    for group in reversed(groups) if transpose else groups:
        for term, coefficients in terms:
            rows = group[term.sources[group] >= 0]
            target, source = (term.item, rows), (term.source_item, term.sources[rows])
            solution[source if transpose else target] += coefficients[rows] * solution[target if transpose else source]
    return solution.mT
