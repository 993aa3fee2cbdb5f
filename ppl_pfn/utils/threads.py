"""Threads, for large arrays: NumPy and ONNX Runtime work on them without the interpreter's lock."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

MIN_ITEM_COUNT = 4
MAX_THREAD_COUNT = 4  # more would only wait for the lock


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`function` of each item, in order."""
    if len(items) < MIN_ITEM_COUNT:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREAD_COUNT)) as pool:
        yield from pool.map(function, items)
