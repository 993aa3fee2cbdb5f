"""A recursion over rows whose steps compose, in a number of array operations that is logarithmic in the rows."""

from collections.abc import Callable

import numpy as np

from ppl_pfn.numerics.arrays import Array

type Operation = Callable[[Array, Array], Array]


def scan_prefixes(start: Array, steps: Array, apply: Operation, compose: Operation | None) -> Array:
    """The state (..., row) before each of `steps` (..., row), from the state `start` before the first.

    `apply(state, step)` is the next state. `compose(first, second)` is one step that stands for both; without it, the
    rows are taken one by one.
    """
    row_count = steps.shape[-1]
    states = np.empty((*start.shape, row_count))
    if compose is None or row_count < 4:
        state = states[..., 0] = start
        for row in range(1, row_count):
            state = states[..., row] = apply(state, steps[..., row - 1])
        return states
    first = np.ascontiguousarray(steps[..., ::2])
    second = np.empty(first.shape)
    second[..., : row_count // 2], second[..., -1] = steps[..., 1::2], steps[..., -1]  # the last pair is never applied
    even = states[..., ::2] = scan_prefixes(start, compose(first, second), apply, compose)
    states[..., 1::2] = apply(even, first)[..., : row_count // 2]
    return states
