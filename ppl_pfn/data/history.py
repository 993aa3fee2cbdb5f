"""The order of the rows of a series. Each row refers to the whole series, so any subset of rows keeps its past."""

import functools
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ppl_pfn.data.rows import Rows, concatenate_rows
from ppl_pfn.language.graph import Lag
from ppl_pfn.numerics.arrays import Array


def start_series(rows: Rows) -> Rows:
    """`rows` as a series of their own, in their present order."""
    return replace(rows, history=drop_history(rows), positions=np.arange(len(rows)))


def continue_series(data: Rows, queries: Rows) -> Rows:
    """`queries`, as the rows that follow the history of `data`."""
    earlier = get_history(data)
    history = concatenate_rows(earlier, drop_history(queries))
    return replace(queries, history=history, positions=len(earlier) + np.arange(len(queries)))


def drop_history(rows: Rows) -> Rows:
    return replace(rows, history=None, positions=None)


def are_within(queries: Rows, data: Rows) -> bool:
    """Whether `queries` are rows of the history of `data`, as against rows that continue it."""
    return bool(get_positions(queries).max(initial=-1) < len(get_history(data)))


def get_history(rows: Rows) -> Rows:
    assert rows.history is not None, "the rows of a series must come from `start_series` or `continue_series`"
    return rows.history


def get_positions(rows: Rows) -> Array:
    assert rows.positions is not None, "the rows of a series must come from `start_series` or `continue_series`"
    return rows.positions


def take_history(rows: Rows, positions: Array) -> Rows:
    """The rows at `positions` in the history of `rows`."""
    return replace(get_history(rows).take(positions), history=rows.history, positions=positions)


@functools.lru_cache(maxsize=16)
def encode_panels(history: Rows, by: str | None) -> Array:
    """(row,): the index of the row's level of `by`."""
    return np.zeros(len(history), dtype=int) if by is None else np.unique(history.inputs[by], return_inverse=True)[1]


@functools.lru_cache(maxsize=64)
def find_predecessors(history: Rows, lag: Lag) -> Array:
    """(row,): the position of the row that `lag` reads, or -1."""
    panels, steps = encode_panels(history, lag.by), lag.steps
    order, predecessors = np.argsort(panels, kind="stable"), np.full(len(history), -1)
    earlier, later = order[:-steps], order[steps:]
    is_same_panel = panels[later] == panels[earlier]
    predecessors[later] = np.where(is_same_panel, earlier, -1)
    return predecessors


def count_steps(history: Rows, by: str | None) -> Array:
    """(row,): the number of each row among those of its level of `by`, from 1."""
    panels = encode_panels(history, by)
    order, steps = np.argsort(panels, kind="stable"), np.empty(len(history), dtype=int)
    steps[order] = 1 + np.arange(len(history)) - np.searchsorted(panels[order], panels[order])
    return steps


def find_earlier_positions(rows: Rows, lags: Iterable[Lag]) -> Array:
    """The sorted positions that `rows` can depend on: all before one of them, or before one of these, in a panel."""
    history, categories = get_history(rows), {lag.by for lag in lags}
    all_positions, is_reader = np.arange(len(history)), np.zeros(len(history), dtype=bool)
    is_reader[get_positions(rows)] = True
    is_earlier, count = np.zeros(len(history), dtype=bool), -1
    while count != (count := int(is_earlier.sum())):
        for by in categories:
            panels, readers = encode_panels(history, by), np.flatnonzero(is_reader | is_earlier)
            last = np.full(panels.max(initial=0) + 1, -1)
            np.maximum.at(last, panels[readers], readers)
            is_earlier |= all_positions < last[panels]
    return np.flatnonzero(is_earlier)


def find_indices(positions: Array, among: Array, history_length: int) -> Array:
    """The index in `among` of each of `positions`; -1 for one that `among` lacks, and for the position -1."""
    indices = np.full(history_length + 1, -1)
    indices[among] = np.arange(len(among))
    return indices[positions]


def group_by_depth(sources: Iterable[Array], row_count: int) -> list[Array]:
    """Groups of row indices, each of which reads only earlier groups. Each of `sources` (row,) holds -1 for none."""
    depths, columns = [0] * (row_count + 1), [indices.tolist() for indices in sources]
    for index, read in enumerate(zip(*columns, strict=True)):
        depths[index] = 1 + max([depths[source] for source in read])
    order = np.argsort(depths[:-1], kind="stable")
    return np.split(order, np.flatnonzero(np.diff(np.take(depths, order))) + 1) if row_count else []
