"""Standard normal numbers that are spread more evenly than independent ones."""

# `scipy.stats.qmc` takes longer to import than a whole prediction takes, and is slower for each call too.

import functools

import numpy as np
from scipy import special

from ppl_pfn.numerics.arrays import Array

MAX_OFFSET_SETS = 12


def sample_antithetic_normal(rng: np.random.Generator, count: int, dimensions: int) -> Array:
    """(count, dimensions) in antithetic pairs: stratified and, where there are enough, with no correlation."""
    if not count * dimensions:
        return np.zeros((count, dimensions))
    half = (count + 1) // 2
    if dimensions > half // 4:
        points = rng.standard_normal((half, dimensions))
    else:
        # Beyond a few dimensions they share the offsets within the strata, which saves most of the time.
        offsets = rng.uniform(1e-3, 1, (min(dimensions, MAX_OFFSET_SETS), half))
        magnitudes = special.ndtri((np.arange(half) + offsets) / (2 * half))
        points = rng.permuted(magnitudes[np.arange(dimensions) % len(offsets)], axis=1).T
        points *= rng.integers(2, size=points.shape[::-1], dtype=np.int8).T * 2 - 1
        points = points @ np.linalg.inv(np.linalg.cholesky(points.T @ points / half)).T
    return np.stack([points, -points], axis=1).reshape(2 * half, dimensions)[:count]


@functools.lru_cache(maxsize=64)
def build_lattice(count: int, dimensions: int) -> Array:
    """(count, dimensions) in the unit cube. Each coordinate takes every midpoint once, and the first is in order."""
    primes: list[int] = []
    candidate = 2
    while len(primes) < dimensions:
        if all(candidate % prime for prime in primes):
            primes.append(candidate)
        candidate += 1
    steps = np.concatenate([[1 / count, (np.sqrt(5) - 1) / 2], np.sqrt([prime for prime in primes if prime != 5])])
    points = (np.arange(count)[:, None] + 0.5) * steps[:dimensions] % 1
    return (points.argsort(axis=0).argsort(axis=0) + 0.5) / count
