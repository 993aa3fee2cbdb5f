"""Inverse CDFs of weighted samples, vectorised over many samples."""

import numpy as np

from ppl_pfn.numerics.arrays import Array, broadcast_to, zero_non_finite


def invert_weighted_cdf(weights: Array, levels: Array) -> Array:
    """(series, level): the first flat index at which the normalised sum of `weights` (series, item) reaches `levels`.

    `levels` is (series or 1, level). Offsetting the series from each other lets one binary search serve them all.
    """
    series_count, item_count = weights.shape
    series = np.arange(series_count)[:, None]
    cumulative = np.cumsum(weights, axis=1)
    if not np.isfinite(cumulative[:, -1]).all():
        cumulative = zero_non_finite(cumulative)
    totals = cumulative[:, -1:].copy()
    offsets = 2 * totals.max() * series
    cumulative += offsets
    indices = np.searchsorted(cumulative.ravel(), levels * totals + offsets)
    return indices.clip(item_count * series, item_count * (series + 1) - 1)


def compute_weighted_quantiles(values: Array, weights: Array, levels: Array) -> Array:
    """(level, query): the least of `values` (draw, query) whose weight reaches `levels` (level, query or 1)."""
    query_count = values.shape[1]
    order = np.argsort(values.T, axis=1) * query_count + np.arange(query_count)[:, None]  # flat indices
    indices = invert_weighted_cdf(np.take(broadcast_to(weights, values.shape), order), levels.T)
    return np.take(values, np.take(order, indices.T))
