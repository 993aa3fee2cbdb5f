"""Batches of small matrices (i, j, *batch). With the batch last, an operation on an entry is one contiguous loop."""

import numpy as np

from ppl_pfn.numerics.arrays import Array

MAX_ELEMENTWISE_PRODUCT = 600  # multiplications; with more, a BLAS call for each matrix is faster
MIN_RELATIVE_PIVOT = 1e-13  # of the diagonal entry; a smaller pivot is a rounded zero


def multiply(left: Array, right: Array) -> Array:
    if len(right) == 1:
        return left * right
    if len(left) * len(right) * right.shape[1] <= MAX_ELEMENTWISE_PRODUCT:
        return np.einsum("ij...,jk...->ik...", left, right)
    left, right = (np.ascontiguousarray(np.moveaxis(side, (0, 1), (-2, -1))) for side in (left, right))
    return np.moveaxis(left @ right, (-2, -1), (0, 1))


def transpose(matrices: Array) -> Array:
    return matrices.swapaxes(0, 1)


def create_identity(size: int, batch_rank: int) -> Array:
    return np.eye(size).reshape(size, size, *(1,) * batch_rank)


def invert(matrices: Array) -> Array:
    """By cofactors, for up to three rows."""
    if len(matrices) == 1:
        return 1 / matrices
    if len(matrices) == 2:
        (a, b), (c, d) = matrices
        return np.array([[d, -b], [-c, a]]) * (1 / (a * d - b * c))
    after, before = matrices[[1, 2, 0]], matrices[[2, 0, 1]]
    cofactors = after[:, [1, 2, 0]] * before[:, [2, 0, 1]] - after[:, [2, 0, 1]] * before[:, [1, 2, 0]]
    return transpose(cofactors) * (1 / (matrices[0] * cofactors[0]).sum(axis=0))


def factorize(covariances: Array, column_count: int | None = None) -> Array:
    """The first columns of the lower Cholesky factor. A direction with no variance gives a column of zeros."""
    factor: Array = np.zeros(covariances[:, :column_count].shape)
    for index in range(factor.shape[1]):
        column = covariances[index:, index]
        if index:
            column = column - (factor[index:, :index] * factor[index, :index]).sum(axis=1)
        is_zero = column[0] <= MIN_RELATIVE_PIVOT * np.abs(covariances[index, index])
        pivots = np.where(is_zero, np.inf, column[0])
        factor[index:, index] = column / np.sqrt(pivots)
    return factor


def whiten(factor: Array, columns: Array) -> Array:
    """The inverse of a `factor` from `factorize`, times `columns`; 0 in a direction with no variance."""
    rows: list[Array] = []
    for index, entries in enumerate(factor):
        remainder = columns[index] - sum(entry * row for entry, row in zip(entries, rows, strict=False))
        rows.append(remainder / np.where(entries[index] == 0, np.inf, entries[index]))
    return np.stack(rows)
