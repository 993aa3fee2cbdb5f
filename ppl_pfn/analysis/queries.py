"""What the analyses share about rows and their predictions."""

from collections.abc import Mapping, Sequence

import numpy as np

from ppl_pfn.data.binding import Bound, as_written, bind_queries
from ppl_pfn.data.rows import Rows
from ppl_pfn.density.likelihood import derive_likelihood
from ppl_pfn.errors import DataError, OptionError
from ppl_pfn.inference.fit import Fit
from ppl_pfn.inference.prediction import Prediction
from ppl_pfn.inference.tabulate import find_free_name, get_input_columns
from ppl_pfn.interpreter.censoring import find_censored_rows
from ppl_pfn.interpreter.parameter_layout import ParameterLayout
from ppl_pfn.language.distributions.discrete import Categorical
from ppl_pfn.language.program import Program
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.results import ResultTable
from ppl_pfn.utils.wording import format_list


def bind_new_rows(fit: Fit, query: object, purpose: str) -> Bound:
    """The rows of `query`, else those whose target is empty."""
    bound = Bound(fit.blank, ()) if query is None else bind_queries(fit.program, query, data=fit.rows)
    if not len(bound.rows):
        target = fit.program.target_name
        raise DataError(f"there are no rows {purpose}. Give a query, or leave `{target}` empty in some rows.")
    return bound


def get_row_columns(program: Program, rows: Rows, *, target: bool = False) -> dict[str, Array]:
    """The inputs as a table shows them, and perhaps the target."""
    columns = get_input_columns(rows)
    if target:
        return as_written(program, columns | {program.target_name: rows.target})
    return as_written(
        program, {name: values for name, values in columns.items() if name not in program.fit_only_inputs}
    )


def label_rows(program: Program, rows: Rows, names: Sequence[str] | None = None) -> list[str]:
    """Each row as `shop = Harbour, discount = 10`: by the inputs `names`, else by those that tell the rows apart."""
    columns = get_row_columns(program, rows)
    if names is None:
        names = [name for name, column in columns.items() if (column != column[:1]).any()] or [*columns]
    if not names:
        return [f"{rows.unit} {number}" for number in rows.numbers]
    cells = [[f"{name} = {format_cell(value)}" for value in columns[name].tolist()] for name in names]
    return [", ".join(row) for row in zip(*cells, strict=True)]


def get_group_labels(program: Program, rows: Rows, name: str) -> Array:
    """(row,): the values of the input `name`, as text."""
    columns = as_written(program, get_input_columns(rows))
    if name not in columns:
        inputs = f"Its inputs are {format_list([*columns])}." if columns else "It has no inputs."
        raise OptionError(f"cannot group by {name!r}: it is not an input of {program.source.name}. {inputs}")
    if (column := columns[name]).dtype.kind == "f":
        return np.array([repr(v).removesuffix(".0") if v == v else "missing" for v in (column + 0.0).tolist()])
    return np.where(column == "", "missing", column)


def format_cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    if value != value:
        return "missing"
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.5g}"


def get_class_names(program: Program, classes: Array) -> list[str]:
    """The target's labels if it has any, and else its numbers."""
    return [str(name) for name in as_written(program, {program.target_name: classes})[program.target_name]]


def mark_censored(program: Program, rows: Rows) -> Array:
    """(row,): whether the target is only a bound."""
    if not program.censoring:
        return np.zeros(len(rows), dtype=bool)
    return find_censored_rows(ParameterLayout.without_inducing_points(derive_likelihood(program), rows), rows)


def tabulate_with_rows(rows: Rows, given: Mapping[str, Array], results: Mapping[str, Array]) -> ResultTable:
    """Where each row stands in its source, the columns that were given, and the results, which keep their names."""
    columns = {rows.unit: rows.numbers}
    for name, column in given.items():
        columns[find_free_name(name, {*results, *columns})] = column
    return ResultTable({**columns, **results}, frame_kind=rows.frame_kind)


def select_evenly(count: int, max_count: int) -> Array:
    """At most that many of `count` positions, evenly spread."""
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(int)


def is_unordered(fit: Fit) -> bool:
    """Whether the target is one of three or more classes that have no order."""
    unordered = any(isinstance(term.family, Categorical) for term in fit.likelihood.distribution.terms)
    return unordered and fit.program.target.support.high > 1


def compute_cdf_below(prediction: Prediction, values: Array) -> Array:
    """P(target < value). It differs from the CDF where the value has a probability of its own."""
    step = 1 if prediction.program.target.support.integer else 1e-10 * np.abs(np.nan_to_num(values)) + 1e-300
    return prediction.cdf(values - step)


def compute_pit(prediction: Prediction, values: Array, rng: np.random.Generator) -> Array:
    """The randomised probability integral transform: uniform if the values were drawn from the prediction."""
    below = compute_cdf_below(prediction, values)
    return below + rng.random(values.shape) * (prediction.cdf(values) - below)
