"""Draws of a function over the observed rows, in a low-rank basis whose first vector is constant.

The basis comes from the observed rows alone. Each query is projected on it, so no query depends on another.
"""

import functools
import math

import numpy as np

from ppl_pfn.numerics.arrays import Array, zero_non_finite

MAX_RANK, NOISE_RANK = 96, 8
MAX_LOCATION, MAX_REMAINDER = 1e100, 1e4
SKETCH_SIZE = 128


class LocationBasis:
    """locations[s] = basis @ (reference + norms[s] * coordinates[s]), up to the truncation of the rank."""

    def __init__(self, locations: Array) -> None:
        """`locations` is (draw, token)."""
        token_count = locations.shape[1]
        self.valid = np.asarray((np.abs(locations) < MAX_LOCATION).all(axis=1))
        candidates = np.flatnonzero(self.valid)[:31] if self.valid.any() else np.zeros(1, dtype=int)
        # The reference is a real draw, so that it lies in the span of the others.
        sample = zero_non_finite(locations[candidates]).clip(-MAX_LOCATION, MAX_LOCATION)
        nearest = np.abs(sample - np.sort(sample, axis=0)[len(sample) // 2]).sum(axis=1).argmin()
        self._reference_index, reference = candidates[nearest], sample[nearest]
        deviations = locations - reference
        deviations[~self.valid] = 0
        norms = np.sqrt(np.vecdot(deviations, deviations) / token_count)
        # A draw that equals the reference at every row may still differ at a query.
        self.norms = np.where(norms > 0, norms, np.sort(norms)[len(norms) // 2] or norms.max() or 1.0)
        deviations /= self.norms[:, None]
        leading = np.ones((token_count, 1))
        if (spread := reference.std()) > 1e-9 * np.abs(reference).max() + 1e-100:
            leading = np.column_stack([leading, (reference - reference.mean()) / spread])
        remainder = deviations - (deviations @ leading / token_count) @ leading.T
        vectors = _find_principal_vectors(remainder, MAX_RANK - leading.shape[1])
        self.basis = np.linalg.qr(np.column_stack([leading, vectors]))[0] * math.sqrt(token_count)
        self.basis[:, 0] = 1
        self.reference, self.coordinates = reference @ self.basis / token_count, deviations @ self.basis / token_count
        deviations -= self.coordinates @ self.basis.T
        self.truncation_variance = np.einsum("sn,sn->n", deviations, deviations) / len(deviations)

    def get_inputs(self) -> dict[str, Array]:
        return {
            "basis": self.basis,
            "reference": self.reference,
            "coordinates": self.coordinates.astype(np.float32),
            "log_norms": np.log(self.norms),
            "valid": self.valid,
            "truncation_variance": self.truncation_variance.astype(np.float32),
        }

    def project_queries(self, locations: Array, variances: Array) -> dict[str, Array]:
        """From each draw's mean and variance (draw, query token) at the queries."""
        usable = (np.abs(locations) < MAX_LOCATION) & self.valid[:, None]
        fallback = locations[usable.argmax(axis=0), np.arange(locations.shape[1])]
        reference = zero_non_finite(np.where(usable[self._reference_index], locations[self._reference_index], fallback))
        deviations = np.where(usable, (locations - reference) / self.norms[:, None], 0.0)
        deviations = deviations.clip(-MAX_REMAINDER, MAX_REMAINDER)
        # The reference counts as one more draw, so that a term which all draws share is projected too.
        size = np.linalg.norm(self.reference) or np.inf
        basis = _fit_basis(
            np.vstack([self.coordinates, self.reference / size]),
            np.vstack([deviations, (reference / size).clip(-MAX_REMAINDER, MAX_REMAINDER)]),
        )
        variances = np.where(usable, variances / self.norms[:, None] ** 2, 0.0)
        return {
            "query_basis": basis,
            "query_offsets": reference - basis @ self.reference,
            "query_residuals": (deviations - self.coordinates @ basis.T).astype(np.float32),
            "query_variances": np.fmin(variances, MAX_REMAINDER**2).astype(np.float32),
        }


class NoiseBasis:
    """log_scales[s] is about basis @ coordinates[s]."""

    def __init__(self, log_scales: Array, token_count: int) -> None:
        """`log_scales` is (draw, token or 1)."""
        log_scales = _clip_log_scales(log_scales)
        levels = log_scales.mean(axis=1, keepdims=True)
        patterns = (log_scales - levels).clip(-8, 8)
        self.basis, self.coordinates = np.zeros((token_count, NOISE_RANK)), np.zeros((len(levels), NOISE_RANK))
        self.basis[:, :1], self.coordinates[:, :1] = 1, levels
        if np.abs(patterns).max() > 1e-6:
            vectors = _find_principal_vectors(patterns, NOISE_RANK - 1, 3 * NOISE_RANK) * math.sqrt(token_count)
            used = slice(1, 1 + vectors.shape[1])
            self.basis[:, used], self.coordinates[:, used] = vectors, patterns @ vectors / token_count

    def get_inputs(self) -> dict[str, Array]:
        return {"noise_basis": self.basis.astype(np.float32), "noise_coordinates": self.coordinates.astype(np.float32)}

    def project_queries(self, log_scales: Array, token_count: int) -> dict[str, Array]:
        levels = self.coordinates[:, :1]
        patterns = np.broadcast_to((_clip_log_scales(log_scales) - levels).clip(-8, 8), (len(levels), token_count))
        return {"query_noise_basis": _fit_basis(self.coordinates, levels + patterns).clip(-30, 30).astype(np.float32)}


def _clip_log_scales(log_scales: Array) -> Array:
    return np.fmax(np.fmin(log_scales, 60), -60)


def _fit_basis(coordinates: Array, values: Array) -> Array:
    """(query, rank): by least squares over the draws, given that the first basis vector is 1 everywhere."""
    design = coordinates[:, 1:]
    gram = design.T @ design
    ridge = np.diag(1e-12 * gram.diagonal() + 1e-20)
    projections = design.T @ (values - coordinates[:, :1])
    solution = np.linalg.solve(gram + ridge, projections)
    return np.column_stack([np.ones(values.shape[1]), solution.T])


def _find_principal_vectors(matrix: Array, max_count: int, sketch_size: int = SKETCH_SIZE) -> Array:
    """(token, vector): the leading right singular vectors of `matrix` (draw, token), without rounding noise."""
    noise_floor = 1e-20 * matrix.size
    if matrix.shape[1] <= sketch_size:
        eigenvalues, vectors = np.linalg.eigh(matrix.T @ matrix)
    else:
        # A small sketch shows most matrices' whole range.
        for size in sorted({min(16, sketch_size), sketch_size}):
            sketch = _get_sketch_matrix(size, len(matrix)) @ matrix
            eigenvalues, vectors = np.linalg.eigh(sketch @ sketch.T)
            if eigenvalues[1] < max(1e-12 * eigenvalues[-1], noise_floor):
                break
        vectors = sketch.T @ vectors / np.sqrt(np.maximum(eigenvalues, 1e-300))
    return vectors[:, np.flatnonzero(eigenvalues > max(1e-12 * eigenvalues[-1], noise_floor))[::-1][:max_count]]


@functools.lru_cache(maxsize=16)
def _get_sketch_matrix(size: int, draw_count: int) -> Array:
    return np.random.default_rng(0).standard_normal((size, draw_count)) / math.sqrt(size)
