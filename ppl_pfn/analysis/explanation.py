"""Which rows and which inputs moved a prediction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ppl_pfn.analysis.arguments import verify_fit, verify_independent_rows
from ppl_pfn.analysis.influence import compute_row_influence
from ppl_pfn.analysis.queries import bind_new_rows, get_row_columns, select_evenly
from ppl_pfn.analysis.reliability import Analysis, report_failures
from ppl_pfn.analysis.statistic import Statistic
from ppl_pfn.data.rows import Rows
from ppl_pfn.diagnostics.report import suppress_unreliable_warnings
from ppl_pfn.errors import DataError, LimitError
from ppl_pfn.inference.fit import Fit
from ppl_pfn.inference.options import verify_count
from ppl_pfn.inference.prediction import Prediction
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.results import ResultTable

MAX_QUERIES = 200
MAX_SHOWN = 3  # of a row's inputs
STRATA = 12  # of a numeric input's observed values
MAX_LEVELS = 100  # of a category, that replace the query's own


class Contribution(NamedTuple):
    kind: str  # "input" or "row"
    name: str
    values: str
    effect: float


@dataclass(frozen=True, eq=False)
class Explanation(Analysis):
    """An effect is what a row or an input adds to the statistic of a query."""

    prediction: Prediction
    statistics: tuple[str, ...]  # (query,) "mean", or a probability where a mean would say nothing
    values: Array  # (query,)
    rows: Rows  # the observed ones
    row_effects: Array  # (query, row): the statistic, less what it is without the row
    refitted: Array  # (row,) whether the row was really deleted, because reweighting failed
    inputs: tuple[str, ...]
    input_effects: Array  # (query, input): the statistic, less its average when the input takes the data's values

    def __repr__(self) -> str:
        return f"<Explanation of {len(self.prediction)} queries by {len(self.rows)} rows and {len(self.inputs)} inputs>"

    def find_top_rows(self, query: int, count: int) -> Array:
        """The positions of the rows with the largest effects on a query, the largest first."""
        return _find_largest(self.row_effects[query], count)

    def list_contributions(self, query: int, top: int) -> list[Contribution]:
        """The inputs and then the rows with the largest effects on a query."""
        verify_count("the number of rows and inputs to show", top)
        program = self.prediction.program
        query_columns = get_row_columns(program, self.prediction.queries.take(np.array([query])))
        found = [
            Contribution(
                "input",
                self.inputs[at],
                _format_cell(query_columns[self.inputs[at]][0]),
                float(self.input_effects[query, at]),
            )
            for at in _find_largest(self.input_effects[query], top)
        ]
        for at in self.find_top_rows(query, top):
            *inputs, target = get_row_columns(program, self.rows.take(np.array([at])), target=True).items()
            shown = [f"{name}={_format_cell(cell[0])}" for name, cell in [*inputs[:MAX_SHOWN], target]]
            shown[-1:-1] = ["..."] * (len(inputs) > MAX_SHOWN)
            name = f"{self.rows.unit} {self.rows.numbers[at]}"
            found.append(Contribution("row", name, ", ".join(shown), float(self.row_effects[query, at])))
        return found

    def table(self, top: int = 5) -> ResultTable:
        """For each query, the `top` inputs and the `top` rows."""
        queries = self.prediction.queries
        records = [
            (queries.numbers[query], self.statistics[query], self.values[query], *contribution)
            for query in range(len(queries))
            for contribution in self.list_contributions(query, top)
        ]
        names = ("query", "statistic", "prediction", *Contribution._fields)
        columns = dict(zip(names, map(np.array, zip(*records, strict=True)), strict=True))
        largest = np.nanmax(np.abs(columns["effect"]))
        return ResultTable(columns, frame_kind=queries.frame_kind, scales={"effect": largest, "prediction": largest})


def explain(fit: Fit, query: object = None) -> Explanation:
    """For the rows of `query`, or else those whose target is empty."""
    verify_fit("explain", fit)
    remedy = (
        "To see what one row does, leave its target empty and predict again. `--target` gives each term of the row."
    )
    verify_independent_rows(fit, "`explain` deletes rows and swaps inputs, but here later rows read them", remedy)
    bound = bind_new_rows(fit, query, "to explain")
    if not len(fit.observed):
        raise DataError(f"{fit.observed.origin} has no rows with a target, so the prediction is the prior's alone.")
    if len(bound.rows) > MAX_QUERIES:
        raise LimitError(f"{len(bound.rows):,} queries to explain are over the limit of {MAX_QUERIES}.")
    with suppress_unreliable_warnings():
        prediction = fit.predict_rows(bound.rows, bound.notices)
        statistics = Statistic.choose_defaults(fit, prediction)
        values = Statistic.evaluate_each(statistics, prediction)
        with fit.options.run_stage("deleting rows") as report_progress:
            influence = compute_row_influence(fit, prediction, statistics, report_progress)
        effects, causes, notices = {}, [*prediction.diagnostics.causes, *influence.causes], list(prediction.notices)
        for name, observed in fit.observed.inputs.items():
            for item in () if name in fit.program.fit_only_inputs else np.ndindex(observed.shape[:-1]):
                label = f"{name}{list(item) if item else ''}"
                try:
                    averages, failures = _average_over_input(fit, prediction.queries, statistics, name, item)
                except DataError:
                    averages, failures = np.full(len(values), np.nan), ()
                    notices.append(f"`{label}` has no effect of its own: some of its values do not go with the others.")
                effects[label] = values - averages
                causes += failures
    return Explanation(
        prediction,
        tuple(statistic.name for statistic in statistics),
        values,
        fit.observed,
        influence.effects,
        influence.refitted,
        tuple(effects),
        np.array(list(effects.values())).reshape(len(effects), len(values)).T,
        causes=report_failures("the explanation", causes),
        notices=tuple(notices),
    )


def _find_largest(effects: Array, count: int) -> Array:
    return np.argsort(-np.abs(effects), kind="stable")[:count]


def _format_cell(cell: object) -> str:
    return f"{cell:.6g}" if isinstance(cell, float) else str(cell)


def _average_over_input(
    fit: Fit, queries: Rows, statistics: Sequence[Statistic], name: str, item: tuple[int, ...]
) -> tuple[Array, tuple[str, ...]]:
    """Each query's statistic, averaged over the values that one input has in the data; and why that is unreliable."""
    representatives, weights = _select_representatives(fit.observed.inputs[name][item])
    copies = np.repeat(np.arange(len(queries)), len(representatives))
    varied = queries.take(copies)
    column = varied.inputs[name].astype(np.result_type(varied.inputs[name], representatives))
    column[item] = np.tile(representatives, len(queries))
    prediction = fit.predict_rows(replace(varied, inputs={**varied.inputs, name: column}))
    values = Statistic.evaluate_each([statistics[query] for query in copies.tolist()], prediction)
    return values.reshape(len(queries), -1) @ weights, prediction.diagnostics.causes


def _select_representatives(values: Array) -> tuple[Array, Array]:
    """A few values that represent a column, and the weight of each."""
    numeric = values.dtype.kind == "f"
    values = values[~np.isnan(values)] if numeric and not np.isnan(values).all() else values
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= (STRATA if numeric else MAX_LEVELS):
        return distinct, counts / len(values)
    if not numeric:
        return np.sort(values)[select_evenly(len(values), MAX_LEVELS)], np.full(MAX_LEVELS, 1 / MAX_LEVELS)
    strata = np.array_split(np.sort(values), STRATA)
    means = np.array([stratum.mean() for stratum in strata])
    whole = (distinct == distinct.round()).all()
    return means.round() if whole else means, np.array([len(stratum) for stratum in strata]) / len(values)
