"""Sums of rows by an integer code, such as the level of a category."""

import numpy as np

from ppl_pfn.numerics.arrays import Array

MIN_SEGMENT_LENGTH = 8  # on average; `reduceat` has a fixed cost for each segment
MIN_SORTED_BATCH_SIZE = 4  # of sums that share one sort of the codes


def sum_by_code(terms: Array, codes: Array, code_count: int) -> Array:
    """(..., row) to (..., code), with `codes` (row,) from 0 to `code_count` - 1."""
    batch_size = terms.size // max(len(codes), 1)
    if batch_size < MIN_SORTED_BATCH_SIZE or len(codes) < MIN_SEGMENT_LENGTH * code_count:
        bins = codes + code_count * np.arange(batch_size)[:, None]
        return np.bincount(bins.ravel(), terms.ravel(), code_count * batch_size).reshape(*terms.shape[:-1], code_count)
    if (codes[1:] < codes[:-1]).any():
        terms = terms.take(codes.astype(np.min_scalar_type(code_count)).argsort(kind="stable"), axis=-1)  # a radix sort
    counts = np.bincount(codes, minlength=code_count)
    totals, is_used = np.zeros((*terms.shape[:-1], code_count)), counts > 0
    totals[..., is_used] = np.add.reduceat(terms, (counts.cumsum() - counts)[is_used], axis=-1)
    return totals
