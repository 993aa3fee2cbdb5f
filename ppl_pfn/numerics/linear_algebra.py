"""Batched factorisations that do not stop at one bad matrix."""

import numpy as np

from ppl_pfn.numerics.arrays import Array

MAX_INVERTED_SIZE = 64  # above this, one BLAS call for each matrix is faster than a batched inverse
MIN_RECURSIVE_SIZE = 1500  # values; with fewer, the calls are most of the cost


def cholesky(matrices: Array) -> Array:
    """Lower factors. Where rounding has made a matrix indefinite, its diagonal is raised until it is not."""
    if matrices.shape[-1] == 1:
        return np.sqrt(np.maximum(matrices, 1e-300))
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        identity = np.eye(matrices.shape[-1])
        diagonals = np.abs(matrices.diagonal(0, -2, -1))
        scales = np.sqrt(np.maximum(diagonals, 1e-300))[..., None]
        unit = np.clip(np.nan_to_num(matrices / scales / scales.mT), -1, 1) * (1 - identity) + identity
        lift = np.maximum(-2 * np.linalg.eigvalsh(unit)[..., :1, None], 0) + 1e-13 * len(identity)
        return scales * np.linalg.cholesky(unit + lift * identity)


def invert_lower(factors: Array, is_batch_invariant: bool = False) -> Array:
    """By halves: NumPy has no batched triangular solver, and its general inverse does eight times the work."""
    size = factors.shape[-1]
    if size > 1 and (is_batch_invariant or factors.size < MIN_RECURSIVE_SIZE):
        return np.linalg.inv(factors.mT).mT  # an upper matrix needs no pivoting
    inverse = np.zeros_like(factors)
    if size <= 6:
        for row in range(size):
            pivot = 1 / factors[..., row, row]
            inverse[..., row, row] = pivot
            if row:
                product = np.einsum("...i,...ij->...j", factors[..., row, :row], inverse[..., :row, :row])
                inverse[..., row, :row] = -pivot[..., None] * product
        return inverse
    half = size // 2
    if size % 2:
        top, bottom = invert_lower(factors[..., :half, :half]), invert_lower(factors[..., half:, half:])
    else:
        top, bottom = invert_lower(np.stack([factors[..., :half, :half], factors[..., half:, half:]]))
    inverse[..., :half, :half], inverse[..., half:, half:] = top, bottom
    inverse[..., half:, :half] = -(bottom @ factors[..., half:, :half]) @ top
    return inverse


def solve_lower(factors: Array, columns: Array) -> Array:
    """`factors` (batch, n, n) inverted, times `columns` (batch, n, m)."""
    if factors.shape[-1] <= MAX_INVERTED_SIZE:
        return invert_lower(factors) @ columns
    from scipy.linalg import blas

    pairs = zip(factors, columns, strict=True)
    return np.stack([blas.dtrsm(1.0, factor.T, right.T, side=1).T for factor, right in pairs])


def solve_positive_definite(matrices: Array, vectors: Array) -> tuple[Array, Array]:
    """The solutions and the log determinants; NaN where a matrix is indefinite. Overwrites `matrices`."""
    from scipy.linalg import lapack

    solutions, log_determinants = np.full(vectors.shape, np.nan), np.full(len(vectors), np.nan)
    for index, (matrix, vector) in enumerate(zip(matrices, vectors, strict=True)):
        factor, solution, status = lapack.dposv(matrix.T, vector, lower=True, overwrite_a=True)
        if not status:
            solutions[index], log_determinants[index] = solution, 2 * np.log(factor.diagonal()).sum()
    return solutions, log_determinants
