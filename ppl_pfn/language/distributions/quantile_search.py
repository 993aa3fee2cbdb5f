"""Quantiles of a continuous distribution that has no formula for them."""

import numpy as np
from scipy import special

from ppl_pfn.language.distributions.family import Family
from ppl_pfn.numerics.arrays import Array

MAX_ITERATIONS = 100
LOG_TOLERANCE = 1e-7  # of the tail probability before the last Newton step, which squares it


def search_quantile(family: Family, noise: Array, start: Array, bound: float, *parameters: Array) -> Array:
    """Newton's method on the nearer log tail, within `-bound` to `bound`. A step out of the bracket bisects it."""
    # SciPy's `elementwise.find_root` uses no derivative, so it is slower, and it must import `scipy.optimize`.
    shape = np.broadcast(noise, start, *parameters).shape
    scores, guess, *flat = (np.broadcast_to(array, shape).ravel() for array in (noise, start, *parameters))
    result = np.where(np.isnan(sum(flat, scores)), np.nan, guess.clip(-bound, bound))
    active = np.flatnonzero(~np.isnan(result))
    low, high = np.full(len(active), -bound), np.full(len(active), bound)
    for _ in range(MAX_ITERATIONS):
        if not len(active):
            break
        point, arguments, is_lower = result[active], [array[active] for array in flat], scores[active] < 0
        log_tail = np.empty(len(active))
        for side, compute in ((is_lower, family.log_cdf), (~is_lower, family.log_sf)):
            log_tail[side] = compute(point[side], *(array[side] for array in arguments))
        excess = np.where(is_lower, 1, -1) * (log_tail - special.log_ndtr(-np.abs(scores[active])))
        low, high = np.where(excess < 0, point, low), np.where(excess < 0, high, point)
        trial = point - excess * np.exp(log_tail - family.log_prob(point, *arguments))
        result[active] = np.where((low <= trial) & (trial <= high), trial, (low + high) / 2)
        is_open = ~(np.abs(excess) < LOG_TOLERANCE) & (result[active] != point)
        active, low, high = active[is_open], low[is_open], high[is_open]
    return result.reshape(shape)
