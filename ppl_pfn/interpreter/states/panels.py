"""Runs a filter over all panels at once, as further particles, so that its loop is as long as the longest panel."""

from collections.abc import Callable, Sequence

import numpy as np

from ppl_pfn.interpreter.evaluator import Values
from ppl_pfn.language.graph import Node
from ppl_pfn.numerics.arrays import Array

MAX_PADDING_FACTOR = 2.0  # of the rows, when each panel is padded to the longest

type RowFilter = Callable[[Values, int, int], Array]  # (values, particle count, row count) -> (..., particle, row)


def run_by_panel(run: RowFilter, values: Values, nodes: Sequence[Node], panels: Array, particle_count: int) -> Array:
    """`run` reads `nodes`. `panels` (row,) is sorted, and no row reads another panel."""
    _, starts, members, lengths = np.unique(panels, return_index=True, return_inverse=True, return_counts=True)
    shape = particle_count, len(starts), int(lengths.max())
    if not 1 < shape[1] <= MAX_PADDING_FACTOR * len(panels) / shape[2] or any(n.op == "category" for n in nodes):
        return run(values, particle_count, len(panels))
    rows = starts[:, None] + np.minimum(np.arange(shape[2]), lengths[:, None] - 1)  # a short panel repeats its last

    def fold(value: Array) -> Array:
        if value.shape[-2:] == (1, 1):
            return value
        by_panel = value[..., rows] if value.shape[-1] > 1 else value[..., None]
        own_shape, width = value.shape[:-2], by_panel.shape[-1]
        return np.broadcast_to(by_panel, (*own_shape, *shape[:2], width)).reshape(*own_shape, -1, width)

    result = run({node: fold(values[node]) for node in nodes}, shape[0] * shape[1], shape[2])
    return result.reshape(*result.shape[:-2], *shape)[..., members, np.arange(len(panels)) - starts[members]]
