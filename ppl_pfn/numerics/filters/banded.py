"""Gaussian Markov random fields over the rows, one for each particle, factorised in one call of LAPACK."""

import numpy as np
from scipy.linalg import lapack

from ppl_pfn.numerics.arrays import Array


class BandedLayout:
    """Each row adds `width` variables, and reads those at `offsets` (slot,) from its first one.

    A vector is (particle, variable), and begins with unused variables for the first rows to read. The coefficients of
    the rows' linear forms are (form, slot, particle or 1, row).
    """

    def __init__(self, offsets: Array, width: int, row_count: int) -> None:
        self._offsets, self._padding = offsets.tolist(), -int(offsets.min())
        self.size, self._bandwidth = self._padding + width * row_count, int(np.ptp(offsets))
        starts = (self._padding + offset for offset in self._offsets)
        self._slices = [slice(start, start + width * (row_count - 1) + 1, width) for start in starts]

    def create_band(self, particle_count: int) -> Array:
        """(particle, variable, distance below the diagonal): the precision of the unused variables alone."""
        band = np.zeros((particle_count, self.size, self._bandwidth + 1))
        band[:, : self._padding, 0] = 1
        return band

    def multiply(self, forms: Array, vectors: Array) -> Array:
        """(form, particle, row)"""
        return np.asarray(sum(forms[:, slot] * vectors[:, self._slices[slot]] for slot in self._find_slots(forms)))

    def multiply_transposed(self, forms: Array, weights: Array) -> Array:
        vectors = np.zeros((weights.shape[1], self.size))
        for slot in self._find_slots(forms):
            vectors[:, self._slices[slot]] += (forms[:, slot] * weights).sum(axis=0)
        return vectors

    def add_squares(self, band: Array, forms: Array, weights: Array | float) -> Array:
        """Adds the precision of `sum(weights * forms ** 2) / 2` in place."""
        slots = self._find_slots(forms)
        for column in slots:
            weighted = forms[:, column] * weights
            for row in slots:
                if (distance := self._offsets[row] - self._offsets[column]) >= 0:
                    band[:, self._slices[column], distance] += (weighted * forms[:, row]).sum(axis=0)
        return band

    def _find_slots(self, forms: Array) -> list[int]:
        return np.flatnonzero(forms.any(axis=(0, 2, 3))).tolist() or [0]


def solve_banded(band: Array, vectors: Array) -> tuple[Array, Array]:
    """The solutions, and half the log determinants; NaN where a matrix is not positive definite. Overwrites `band`."""
    is_valid = np.isfinite(band).all(axis=(1, 2)) & np.isfinite(vectors).all(axis=1)
    identity, start = np.eye(1, band.shape[2]), 0
    band[~is_valid] = identity
    while start < len(band):
        _, status = lapack.dpbtrf(band[start:].reshape(-1, band.shape[2]).T, lower=1, overwrite_ab=1)
        if not status:
            break
        start += (status - 1) // band.shape[1]  # LAPACK stops at the first indefinite matrix
        band[start], is_valid[start] = identity, False
    right = np.where(is_valid[:, None], vectors, 0.0).ravel()
    solutions = lapack.dpbtrs(band.reshape(-1, band.shape[2]).T, right, lower=1, overwrite_b=1)[0].reshape(
        vectors.shape
    )
    return solutions, np.where(is_valid, np.log(band[..., 0]).sum(axis=1), np.nan)
