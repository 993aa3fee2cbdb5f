"""Which rows a fit includes where values are missing, and the likelihood that integrates those out."""

import numpy as np

from ppl_pfn.data.history import find_predecessors
from ppl_pfn.data.missing import find_missing_inputs, group_by_pattern
from ppl_pfn.data.rows import Rows
from ppl_pfn.density.likelihood import Likelihood, Missingness
from ppl_pfn.density.missing_values import derive_with_missingness
from ppl_pfn.language.graph import Lag
from ppl_pfn.language.program import Program
from ppl_pfn.numerics.arrays import Array


def find_informative_rows(program: Program, rows: Rows) -> Array:
    """(row,): whether the row's inputs inform the latents, with or without its target."""
    is_evidence = np.isin(program.drawn_inputs, program.evidence_inputs)
    return ~find_missing_inputs(program, rows)[is_evidence].all(axis=0)


def select_default_queries(program: Program, rows: Rows, target: str | None) -> Rows:
    """The rows in which the column `target` is empty, or else the program's target."""
    if target in program.drawn_inputs:
        return rows.take(find_missing_inputs(program, rows)[program.drawn_inputs.index(target)])
    is_blank = np.isnan(rows.target)
    if program.is_series and target not in (None, program.target_name):
        # Gaps cannot be deleted from the data, so this is the only way to a value, such as a state, at the other rows.
        sources = find_predecessors(rows, Lag("", 1, program.panel))[~is_blank]
        if is_blank[sources[sources >= 0]].any():
            return rows
    return rows.take(is_blank)


def are_among(queries: Rows, rows: Rows) -> bool:
    """Whether every query is one of `rows`, by its location and its inputs."""
    if queries.origin != rows.origin or not len(queries) or not np.isin(queries.numbers, rows.numbers).all():
        return False
    order = np.argsort(rows.numbers)
    matches = rows.take(order[np.searchsorted(rows.numbers, queries.numbers, sorter=order)])
    pairs = ((values, matches.inputs[name]) for name, values in queries.inputs.items() if values.dtype.kind == "f")
    return all(((values == other) | np.isnan(values)).all() for values, other in pairs)


def cover_missing_values(likelihood: Likelihood, observed: Rows) -> Likelihood:
    """`likelihood` itself, if it integrates all that `observed` lacks."""
    has_missing_targets = likelihood.missingness.has_missing_targets or bool(np.isnan(observed.target).any())
    return _cover(likelihood, observed, has_missing_targets, are_queries_fitted=False)


def cover_queries(likelihood: Likelihood, queries: Rows, are_fitted: bool) -> Likelihood:
    """`likelihood` itself, if it can predict `queries`. `are_fitted` says whether the fit includes their inputs."""
    are_queries_fitted = are_fitted and bool(likelihood.program.evidence_inputs)
    return _cover(likelihood, queries, likelihood.missingness.has_missing_targets, are_queries_fitted)


def _cover(likelihood: Likelihood, rows: Rows, has_missing_targets: bool, are_queries_fitted: bool) -> Likelihood:
    patterns = likelihood.missingness.patterns.union(group_by_pattern(likelihood.program, rows))
    missingness = Missingness(patterns, has_missing_targets, are_queries_fitted)
    return likelihood if missingness == likelihood.missingness else derive_with_missingness(likelihood, missingness)
