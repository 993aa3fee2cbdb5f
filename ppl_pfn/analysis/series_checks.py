"""The statistics that a predictive check adds for a series."""

import functools
from collections.abc import Callable

import numpy as np

from ppl_pfn.data.history import find_indices, find_predecessors, get_history, get_positions
from ppl_pfn.data.rows import Rows
from ppl_pfn.language.graph import Lag
from ppl_pfn.language.program import Program
from ppl_pfn.numerics.arrays import Array

MIN_PAIR_COUNT = 5


def build_autocorrelations(program: Program, rows: Rows) -> dict[str, Callable[[Array], Array]]:
    """Functions from targets (data set, row) to (data set,). A pair with a gap is left out.

    A fit matches the lags that the program reads, so the next one and the sizes of the changes show most.
    """
    lags, history = [leaf.attr for leaf in program.lag_leaves], get_history(rows)
    statistics: dict[str, Callable[[Array], Array]] = {}
    by, positions = program.panel, get_positions(rows)
    for steps in sorted({1, 2, 1 + max(lag.steps for lag in lags)}):
        sources = find_indices(find_predecessors(history, Lag("", steps, by))[positions], positions, len(history))
        if (sources >= 0).sum() >= MIN_PAIR_COUNT:
            statistics[f"lag {steps} autocorrelation"] = functools.partial(_correlate, sources)
            if steps == 1 and not program.target.support.finite:
                statistics["autocorrelation of absolute changes"] = functools.partial(_correlate_changes, sources)
    return statistics


def _correlate(sources: Array, values: Array) -> Array:
    centred = values - values.mean(axis=1, keepdims=True)
    return (centred * centred[:, sources])[:, sources >= 0].mean(axis=1) / centred.var(axis=1)


def _correlate_changes(sources: Array, values: Array) -> Array:
    """Volatility that clusters raises it."""
    rows = np.flatnonzero(sources >= 0)
    return _correlate(find_indices(sources[rows], rows, len(sources)), np.abs(values - values[:, sources])[:, rows])
