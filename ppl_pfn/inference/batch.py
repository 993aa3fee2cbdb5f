"""Fits each group of a column as a data set of its own."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from numpy.typing import ArrayLike

from ppl_pfn.data.binding import Bound, bind_data, bind_queries, split_by
from ppl_pfn.data.names import fold
from ppl_pfn.data.rows import Rows
from ppl_pfn.data.table import read_table
from ppl_pfn.diagnostics.report import warn_unreliable
from ppl_pfn.errors import DataError, OptionError, PplPfnError
from ppl_pfn.inference.fit import Fit
from ppl_pfn.inference.fitter import CompiledModel, Fitter, Task
from ppl_pfn.inference.grouped import GroupedPrediction, GroupResult, predict_group
from ppl_pfn.inference.missing_values import select_default_queries
from ppl_pfn.inference.options import Options, verify_count
from ppl_pfn.inference.request import PredictionRequest
from ppl_pfn.inference.tabulate import QUANTILES, name_quantiles
from ppl_pfn.language.compiler import compile_program
from ppl_pfn.utils.wording import format_list, quote


class GroupedFit:
    """The particles of thousands of groups would not fit in memory, so a group is fitted when a result needs it."""

    def __init__(
        self,
        model: CompiledModel,
        data: object,
        column: str,
        options: Options,
        workers: int | None,
        scheduler: str | None,
    ) -> None:
        if workers is not None:
            verify_count("the number of workers", workers)
        if fold(column) == fold(model.program.target_name):
            raise OptionError(f"cannot group by {quote(column)}: it is the target.")
        self.program, self.column, self.options = model.program, column, options
        self._source, self._workers, self._scheduler = data, workers, scheduler
        self._fitter = Fitter.create(model, options)
        self._groups = split_by(self.program, data, column)
        if not self._groups:
            raise DataError(f"the data have no rows, so there are no groups of {quote(column)}.")

    def __repr__(self) -> str:
        return f"<GroupedFit of {self.program.source.name} to {len(self)} groups of {self.column}>"

    def __len__(self) -> int:
        return len(self._groups)

    def __iter__(self) -> Iterator[str]:
        """The labels, in order of first appearance."""
        return iter(self._groups)

    def __getitem__(self, label: object) -> Fit:
        data = self._groups[str(label)]
        if isinstance(data, DataError):
            raise data
        return self._fitter.fit(data)

    def map[Result](self, function: Callable[[Fit], Result]) -> dict[str, Result | PplPfnError]:
        """`function` of each group's fit, computed in parallel. A bad group's entry is its error."""
        return self._run({label: _create_task(data, function) for label, data in self._groups.items()})

    def predict(
        self,
        query: object = None,
        *,
        quantiles: ArrayLike = QUANTILES,
        expected: bool = False,
        target: str | None = None,
    ) -> GroupedPrediction:
        """As `Fit.predict`. A `query` without the grouping column is put to every group."""
        return self.predict_request(query, PredictionRequest(expected, target), quantiles)

    def predict_request(self, query: object, request: PredictionRequest, quantiles: ArrayLike) -> GroupedPrediction:
        if request.target is not None:  # an unknown name is refused once, not for each group
            compile_program(self.program.source.text, self.program.source.name, self.program.overrides, request.target)
        table = request.read_source(self.program, self._source if query is None else query, "query")
        levels = list(name_quantiles(quantiles).values())
        queries, shared = (
            (self._select_default_queries(request), False)
            if query is None
            else self._split_queries(query, request.target)
        )
        unseen = [label for label in queries if label not in self._groups]
        groups = self._groups | dict.fromkeys(unseen, bind_data(self.program, None))
        tasks: dict[str, Task | PplPfnError] = {}
        for label, data in groups.items():
            group_queries = queries.get(label)
            if isinstance(group_queries, DataError):
                tasks[label] = group_queries
            elif label in queries or isinstance(data, DataError):
                group_request = request.bind_columns(table, group_queries.rows) if group_queries else request
                work = functools.partial(predict_group, queries=group_queries, quantiles=levels, request=group_request)
                tasks[label] = _create_task(data, work)
        results: dict[str, GroupResult | PplPfnError] = self._run(tasks)

        read = (bound for bound in (*groups.values(), *queries.values()) if isinstance(bound, Bound))
        notices = list(dict.fromkeys(notice for bound in read for notice in bound.notices))
        if shared:
            notices.append(f"the queries have no column {quote(self.column)}, so every group answers all of them.")
        if unseen:
            notices.append(f"no observed row has the `{self.column}` {format_list(unseen)}; predicted from the prior.")
        prediction = GroupedPrediction(self.column, results, notices, by_group=shared or request.aggregate)
        if failed := [label for label, diagnostics in prediction.diagnostics.items() if not diagnostics.reliable]:
            warn_unreliable(f"the groups {format_list(failed)} are not reliable")
        if prediction.errors:
            warn_unreliable(f"the groups {format_list([*prediction.errors])} failed")
        return prediction

    @property
    def rows(self) -> dict[str, Rows]:
        """Of each group that could be read."""
        return {label: data.rows for label, data in self._groups.items() if isinstance(data, Bound)}

    def _select_default_queries(self, request: PredictionRequest) -> Mapping[str, Bound | None]:
        """The whole file decides between empty targets and leave-one-out (None), so that a table has one meaning."""
        blank = {label: select_default_queries(self.program, rows, request.target) for label, rows in self.rows.items()}
        if not any(map(len, blank.values())) and not request.allows_leave_one_out(self.program):
            blank = self.rows
        return {label: Bound(rows, ()) for label, rows in blank.items() if len(rows)} or dict.fromkeys(self._groups)

    def _split_queries(self, query: object, target: str | None) -> tuple[Mapping[str, Bound | DataError | None], bool]:
        table = read_table(query, {*self.program.inputs, self.column}, origin="query")
        data = next(iter(self.rows.values()), None)  # all groups have the same notation
        if fold(self.column) in map(fold, table.names):
            return split_by(self.program, table, self.column, queries=True, data=data, target=target), False
        return dict.fromkeys(self._groups, bind_queries(self.program, table, data=data, target=target)), True

    def _run(self, tasks: Mapping[str, Task | PplPfnError]) -> dict[str, Any]:
        ready = {label: task for label, task in tasks.items() if isinstance(task, Task)}
        results: dict[str, Any] = dict(tasks)
        with self.options.run_stage("fitting the groups") as report_progress:
            for done, (label, result) in enumerate(self._fitter.run(ready, self._workers, self._scheduler), 1):
                results[label] = result
                report_progress(done / len(ready))
        return results


def _create_task(data: Bound | DataError, work: Callable[[Fit], Any]) -> Task | PplPfnError:
    return data if isinstance(data, DataError) else Task(data, work)
