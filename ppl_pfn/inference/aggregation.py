"""Weighted sums of joint draws over the queries, by group."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from ppl_pfn.data.binding import as_written
from ppl_pfn.data.rows import Rows
from ppl_pfn.errors import OptionError
from ppl_pfn.inference.row_values import JointDraws
from ppl_pfn.inference.tabulate import get_input_columns
from ppl_pfn.language.program import Program
from ppl_pfn.language.support import COUNT, Support
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.utils.wording import format_list, quote

GROUP_COLUMN = "group"


@dataclass(frozen=True, eq=False)
class Aggregation:
    program: Program  # its target is the sum, and its only input is the group
    groups: Rows
    draws: JointDraws


def aggregate_draws(
    program: Program,
    queries: Rows,
    draws: JointDraws,
    weights: ArrayLike | None,
    by: ArrayLike | None,
    column_name: str | None = None,
) -> Aggregation:
    """`weights` and `by` have an item for each query, or name an input. `column_name` is that of the groups."""
    factors = _read_weights(_resolve_column(program, queries, weights, "weights"))
    labels = _resolve_column(program, queries, by, "by")
    column_name = column_name or (by if isinstance(by, str) else GROUP_COLUMN)
    texts = labels.astype(str)
    _, first_indices, inverse = np.unique(texts, return_index=True, return_inverse=True)
    codes, first_indices = np.argsort(np.argsort(first_indices))[inverse], np.sort(first_indices)
    order = np.argsort(codes, kind="stable")
    starts, is_used = np.searchsorted(codes[order], np.arange(len(first_indices))), factors != 0
    with np.errstate(invalid="ignore"):
        terms = np.where(is_used, draws.values * factors, 0.0)
        sums = np.add.reduceat(terms if by is None else terms[:, order], starts, axis=1)
    failure_reasons = np.full(len(starts), "", dtype=draws.failure_reasons.dtype)
    has_failed = is_used & (draws.failure_reasons != "")
    failure_reasons[codes[has_failed]] = draws.failure_reasons[has_failed]
    ess_fractions = np.minimum.reduceat(np.where(is_used, draws.ess_fractions, 1.0)[order], starts)

    support, target = program.target.support, program.target
    is_integer = support.integer and bool((factors == np.floor(factors)).all())
    support = Support(0.0 if support.low >= 0 and factors.min() >= 0 else -np.inf, np.inf, is_integer)
    inputs = (
        {}
        if by is None
        else {column_name: labels[first_indices] if labels.dtype.kind in "fiu" else texts[first_indices]}
    )
    group = replace(target, op="category", args=(), attr=column_name, support=COUNT)
    summed = replace(
        program,
        inputs=dict.fromkeys(inputs, group),
        target=replace(target, support=support),
        labels={},
        dates=frozenset(),
        crossings={},
        censoring=None,
        weight=None,
    )
    groups = Rows(
        inputs,
        np.full(len(starts), np.nan),
        1 + np.arange(len(starts)),
        "the aggregate",
        "sum",
        frame_kind=queries.frame_kind,
    )
    return Aggregation(summed, groups, JointDraws(sums, draws.posterior_draws, ess_fractions, failure_reasons))


def _resolve_column(program: Program, queries: Rows, column: ArrayLike | None, parameter: str) -> Array:
    if column is None:
        return np.ones(len(queries))
    if isinstance(column, str):
        columns = as_written(program, get_input_columns(queries))
        if column not in columns:
            names = f"The inputs are {format_list(list(columns))}. " if columns else ""
            raise OptionError(
                f"`{parameter}` is {quote(column)}, which is no input. {names}Give an item for each query."
            )
        return columns[column]
    if (array := np.asarray(column)).shape != (len(queries),):
        raise OptionError(
            f"`{parameter}` must have one item for each of the {len(queries):,} queries, not the shape {array.shape}"
        )
    return array


def _read_weights(column: Array) -> Array:
    try:
        if np.isfinite(weights := column.astype(float)).all():
            return weights
    except TypeError, ValueError:
        pass
    raise OptionError("`weights` must be finite numbers")
