"""The predictions of many groups: what is kept of each, and the one table that they make."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_pfn.data.binding import Bound
from ppl_pfn.data.rows import Rows
from ppl_pfn.diagnostics.report import Diagnostics
from ppl_pfn.errors import PplPfnError
from ppl_pfn.inference.fit import Fit
from ppl_pfn.inference.request import PredictionRequest
from ppl_pfn.inference.tabulate import find_free_name
from ppl_pfn.results import ResultTable


@dataclass(frozen=True, eq=False)
class GroupResult:
    """A Prediction without its particles, small enough to send between processes."""

    table: ResultTable
    queries: Rows
    diagnostics: Diagnostics
    notices: tuple[str, ...]
    conflicts: tuple[str, ...]
    query_count: int = 0  # `queries` are the sums of an aggregate, so they may be fewer


def predict_group(
    fit: Fit, queries: Bound | None, quantiles: Sequence[float], request: PredictionRequest
) -> GroupResult:
    prediction = fit.leave_one_out() if queries is None else request.predict(fit, queries.rows)
    return GroupResult(
        prediction.table(quantiles),
        prediction.queries,
        prediction.diagnostics,
        prediction.notices,
        fit.conflicts,
        len(prediction if queries is None else queries.rows),
    )


class GroupedPrediction:
    def __init__(
        self, column: str, results: Mapping[str, GroupResult | PplPfnError], notices: Sequence[str], *, by_group: bool
    ) -> None:
        """With `by_group` the table lists group after group, and else it keeps the order of the queries."""
        self.column, self.notices, self._by_group = column, tuple(notices), by_group
        self.groups = {label: result for label, result in results.items() if isinstance(result, GroupResult)}
        self.errors = {label: result for label, result in results.items() if isinstance(result, PplPfnError)}

    def __len__(self) -> int:
        return sum(len(group.queries) for group in self.groups.values())

    def __repr__(self) -> str:
        return f"<GroupedPrediction for {len(self)} queries in {len(self.groups)} groups; {len(self.errors)} failed>"

    @property
    def diagnostics(self) -> dict[str, Diagnostics]:
        return {label: group.diagnostics for label, group in self.groups.items()}

    def table(self) -> ResultTable:
        """The group's label, and then the columns of `Prediction.table`. A group that failed has no rows."""
        tables = [group.table for group in self.groups.values()]
        labels = np.repeat(np.array([*self.groups], dtype=str), [len(table) for table in tables])
        if not tables:
            return ResultTable({self.column: labels})
        tables = _add_empty_notes(tables)
        first, queries = tables[0], [group.queries for group in self.groups.values()]
        columns = {name: np.concatenate([table[name] for table in tables]) for name in first.columns}
        if self.column not in queries[0].inputs:
            columns = {find_free_name(self.column, columns): labels} | columns
        scales = {name: float(np.min([table.scales.get(name, np.inf) for table in tables])) for name in columns}
        whole = ResultTable(columns, frame_kind=first.frame_kind, scales=scales)
        return whole if self._by_group else whole.take(np.argsort(np.concatenate([rows.numbers for rows in queries])))

    def to_frame(self, kind: str | None = None) -> Any:
        return self.table().to_frame(kind)


def _add_empty_notes(tables: list[ResultTable]) -> list[ResultTable]:
    """Gives all tables the same columns, if only some have the column of notes."""
    names = max((table.columns for table in tables), key=len)
    return [
        table
        if len(table.columns) == len(names)
        else ResultTable(
            dict(zip(names, [*table.columns.values(), np.full(len(table), "")], strict=True)),
            frame_kind=table.frame_kind,
            scales=table.scales,
        )
        for table in tables
    ]
