"""Binds a source of data to a program's inputs and target."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ppl_pfn.data.cells import Table
from ppl_pfn.data.censoring import get_uncensored_marks
from ppl_pfn.data.checks import BoundColumns, check_labels, get_compared_labels, verify_numbers
from ppl_pfn.data.columns import ProgramColumns, get_shape
from ppl_pfn.data.dates import write_dates
from ppl_pfn.data.history import start_series
from ppl_pfn.data.labels import read_labels
from ppl_pfn.data.rows import Rows
from ppl_pfn.errors import DataError
from ppl_pfn.language.program import Program
from ppl_pfn.language.remedies import describe_lag_column
from ppl_pfn.numerics.arrays import Array


@dataclass(frozen=True)
class Bound:
    rows: Rows
    notices: tuple[str, ...]  # for standard error: the rows that were skipped, and how ambiguous cells were read


def bind_data(program: Program, source: object, origin: str = "data", *, data: Rows | None = None) -> Bound:
    """Return rows with their targets, NaN where empty. `origin` is what messages call a source with no path.

    For a test set, `data` are the fitted rows, whose notation resolves its ambiguous numbers and dates.
    """
    return _bind_rows(ProgramColumns(program, source, origin, is_query=False, data=data))


def bind_queries(program: Program, source: object, *, data: Rows | None = None, target: str | None = None) -> Bound:
    """Return rows in which `target`, by default the program's, is NaN: its column is not read.

    A drawn column that the source lacks is NaN too. `data` is as for `bind_data`.
    """
    return _bind_rows(ProgramColumns(program, source, "query", is_query=True, data=data, target=target))


def split_by(
    program: Program,
    source: object,
    column: str,
    *,
    queries: bool = False,
    data: Rows | None = None,
    target: str | None = None,
) -> dict[str, Bound | DataError]:
    """Bind each group of `column` on its own, in order of first appearance.

    A group's bad value becomes its entry. An error of the whole source, such as a missing column or a row with no
    group, is raised. Every group has the whole source's notices.
    """
    origin = "query" if queries else "data"
    columns = ProgramColumns(program, source, origin, is_query=queries, data=data, group_column=column, target=target)
    if columns.group_index is None:
        return {}
    labels = read_labels(columns.table, columns.group_index)
    notices = check_labels(columns.table, columns.group_index, labels, (), observed=False)
    members: dict[str, list[int]] = {}
    for row, label in enumerate(labels.tolist()):
        members.setdefault(label, []).append(row)
    groups: dict[str, Bound | DataError] = {}
    for label, rows in members.items():
        try:
            bound = _bind_rows(columns, np.array(rows))
            groups[label] = replace(bound, notices=(*bound.notices, *notices))
        except DataError as error:
            groups[label] = error
    return groups


def as_written(program: Program, columns: Mapping[str, Array]) -> dict[str, Array]:
    """Return bound columns with labels and dates as text again."""
    labels = {name: program.labels[name].decode(column) for name, column in columns.items() if name in program.labels}
    dates = {name: write_dates(column) for name, column in columns.items() if name in program.dates}
    return {**columns, **labels, **dates}


def _bind_rows(columns: ProgramColumns, rows: Array | None = None) -> Bound:
    """Validate the given rows of `columns`, or all of them, against the program."""
    program, notices = columns.program, list(columns.notices)
    table = columns.table if rows is None else columns.table.take(rows)
    values = {
        name: np.zeros((*get_shape(node), len(table)), dtype=np.str_ if node.op == "category" else np.float64)
        for name, node in columns.nodes.items()
    }
    values |= {name: np.full(values[name].shape, np.nan) for name in columns.absent_names}
    marks = get_uncensored_marks(program)
    values |= {name: np.full(len(table), mark) for name, mark in marks.items()}
    numeric: dict[str, BoundColumns] = {}
    weight_names = program.find_columns([program.weight]) if program.weight else frozenset()
    for name, indices in sorted(columns.indices.items(), key=lambda item: item[0] in program.fit_only_inputs):
        node = columns.nodes[name]
        # A row with no target need not say whether it is censored.
        is_unread = (
            np.isnan(values[program.target_name].astype(float))
            if name in program.fit_only_inputs and name not in weight_names
            else np.zeros(len(table), bool)
        )
        if node.op == "category":
            labels = _read_category(columns, table.take(~is_unread) if is_unread.any() else table, name, notices)
            values[name] = np.full(len(table), "", labels.dtype)
            values[name][~is_unread] = labels
            continue
        items = np.array([columns.get_values(index, slice(None) if rows is None else rows) for index in indices])
        items[:, is_unread] = marks.get(name, 0)
        if name in weight_names & program.fit_only_inputs:  # a row with no target may lack its weight
            items[np.isnan(items) & np.isnan(values[program.target_name].astype(float))] = 1
        numeric[name] = BoundColumns(table, indices, items)
        is_missing = np.isnan(items)
        if name in program.drawn_inputs:
            remedy = f"Leave all of `{name}` empty, or draw its items under names of their own."
            numeric[name].verify(is_missing & ~is_missing.all(axis=0), f"is missing, and others are not. {remedy}")
        elif name != program.target_name:
            numeric[name].verify(
                is_missing, f"is missing (empty, NA or NaN). {_describe_missing_remedy(program, name)}"
            )
        values[name] = items.reshape(*get_shape(node), len(table))
    verify_numbers(program, numeric)
    target = values.pop(program.target_name, np.full(len(table), np.nan))
    bound_rows = Rows(values, target, table.row_numbers, table.origin, table.unit, table.frame_kind, columns.notation)
    return Bound(start_series(bound_rows) if program.is_series and not columns.is_query else bound_rows, tuple(notices))


def _describe_missing_remedy(program: Program, name: str) -> str:
    remedy = "Fill it in, or remove the row."
    if hint := describe_lag_column(program, name):
        return f"{remedy} {hint}"
    if name in program.dates or name in program.fit_only_inputs or program.inputs[name].shape:
        return remedy
    return f"{remedy} To integrate it out, draw it in place of `input {name}`, as in `{name} ~ Normal(center, spread)`."


def _read_category(columns: ProgramColumns, table: Table, name: str, notices: list[str]) -> Array:
    [index] = columns.indices[name]
    compared = get_compared_labels(columns.program, name)
    # A pickled fit may hold labels that were normalised by the rules of an earlier version.
    stored = set(columns.data.inputs[name].tolist()) if columns.data and columns.data.notation is None else set()
    labels = read_labels(table, index, [*stored, *compared])
    notices += check_labels(table, index, labels, compared, observed=not columns.is_query)
    return labels
