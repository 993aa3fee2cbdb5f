"""The array conventions that every layer shares.

The value of a node has the axes (*shape, component, particle, row): its own shape, then the settings of a row's local
latents, the draws of the latents, and the data. An axis that a value does not vary over has size 1. With the shape in
front, a scalar broadcasts against any vector, and the long axes stay contiguous.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

LOG_ZERO_THRESHOLD = -1e29  # a log likelihood below this stands for -inf
CHUNK_SIZE = 2**15  # values in one array, so that an evaluation stays in the cache
BATCH_RANK = 3
ITEM, COMPONENT, PARTICLE_AXIS, ROW = -4, -3, -2, -1  # ITEM is the last axis of a node's own shape


# A small fit is mostly the interpreter's time, and NumPy's versions of these have several times the overhead.


def broadcast_to(array: Array, shape: tuple[int, ...]) -> Array:
    """`np.broadcast_to`"""
    return array if array.shape == shape else np.broadcast_to(array, shape)


def zero_non_finite(array: Array) -> Array:
    finite = np.isfinite(array)
    return array if finite.all() else np.where(finite, array, 0.0)


def clamp(array: Array, low: float, high: float) -> Array:
    """`np.clip`, except that NaN becomes `low`."""
    floored = np.fmax(array, low)
    return np.fmin(floored, high)


def log1p(array: Array) -> Array:
    """`np.log1p` of values that are not negative, in half its time: the logarithm, with its rounding corrected."""
    total = 1 + array
    with np.errstate(invalid="ignore"):
        return np.log(total) + np.fmin((array - (total - 1)) / total, 1)


def pad_first_axis(array: Array, first: float, last: float) -> Array:
    """With one more item at each end of the first axis."""
    result = np.empty((len(array) + 2, *array.shape[1:]))
    result[0], result[1:-1], result[-1] = first, array, last
    return result


def get_chunk_slices(count: int, item_size: int) -> list[slice]:
    """Slices of `count` items, each of about CHUNK_SIZE values if an item has `item_size` of them."""
    step = max(1, CHUNK_SIZE // max(1, item_size))
    return [slice(start, start + step) for start in range(0, count, step)]
