"""Ranks programs by how well each predicts a row that it was not shown."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from ppl_pfn.analysis.arguments import verify_fit
from ppl_pfn.analysis.leave_group_out import assign_groups, predict_groups
from ppl_pfn.analysis.queries import compute_cdf_below, get_row_columns, mark_censored, tabulate_with_rows
from ppl_pfn.analysis.reliability import Analysis, report_failures
from ppl_pfn.data.binding import Bound, bind_data
from ppl_pfn.data.names import fold
from ppl_pfn.data.rows import Rows, concatenate_rows
from ppl_pfn.diagnostics.report import suppress_unreliable_warnings
from ppl_pfn.errors import DataError, OptionError
from ppl_pfn.inference.fit import Fit
from ppl_pfn.inference.prediction import Prediction
from ppl_pfn.interpreter.row_weights import compute_row_weights
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.results import ResultTable
from ppl_pfn.utils.wording import format_count


@dataclass(frozen=True, eq=False)
class Comparison(Analysis):
    """The programs are in order, the best first, and the properties are (program,)."""

    names: tuple[str, ...]
    pointwise: Array  # (program, row): log p(target | inputs, the observed rows but this one)
    refits: tuple[int, ...]  # the left-out rows or groups that needed a fit of their own
    rows: Rows  # those that were scored
    left_out: bool  # whether they are the observed ones, and not a test set
    group_indices: Array | None = None  # (row,), if whole groups were left out
    log_evidence: Array | None = None  # log p(observed rows), if it was requested
    is_sequential: bool = False  # whether each row was predicted from the rows before it

    def __repr__(self) -> str:
        return f"<Comparison on {len(self.rows)} rows: {' > '.join(self.names)}>"

    @property
    def elpd(self) -> Array:
        return self.pointwise.sum(axis=1)

    @property
    def se(self) -> Array:
        return _compute_error_of_sum(self.pointwise, self.group_indices)

    @property
    def difference(self) -> Array:
        """From the best."""
        return self.gaps.sum(axis=1)

    @property
    def difference_se(self) -> Array:
        """From the paired rows, so it is often much less than either program's own error."""
        return _compute_error_of_sum(self.gaps, self.group_indices)

    @property
    def log_bayes_factor(self) -> Array | None:
        """Of each program against the one with the highest evidence."""
        return None if self.log_evidence is None else self.log_evidence - self.log_evidence.max()

    def table(self) -> ResultTable:
        figures = {"elpd": self.elpd, "se": self.se, "difference": self.difference, "difference_se": self.difference_se}
        if self.log_evidence is not None and self.log_bayes_factor is not None:
            figures |= {"log_evidence": self.log_evidence, "log_bayes_factor": self.log_bayes_factor}
        return ResultTable(
            {"program": np.array(self.names), **figures, "refits": np.array(self.refits)},
            frame_kind=self.rows.frame_kind,
            scales=dict.fromkeys(figures, 10.0),
        )

    def pointwise_table(self) -> ResultTable:
        """One row for each scored row, and one column for each program."""
        return tabulate_with_rows(self.rows, {}, dict(zip(self.names, self.pointwise, strict=True)))

    @property
    def gaps(self) -> Array:
        """(program, row), from the best program."""
        with np.errstate(invalid="ignore"):
            return np.where(self.pointwise == self.pointwise[0], 0.0, self.pointwise - self.pointwise[0])


def compare(
    fits: Iterable[Fit] | Mapping[str, Fit],
    query: object = None,
    *,
    leave_out: str | ArrayLike | None = None,
    evidence: bool = False,
) -> Comparison:
    """The expected log predictive density of fits to the same rows. A mapping gives them names.

    The scored rows are those of `query`, a test set with targets; else the observed ones, each left out in turn.
    With `leave_out`, the name of an input or one label for each row, whole groups are left out.
    `evidence` adds each log evidence and the Bayes factors. A row's score is multiplied by its `weight`.
    If any program has `previous`, all predict each row from the rows before it, and a test set follows the data.
    """
    named = _name_fits(fits)
    if query is not None and leave_out is not None:
        raise OptionError("give a test set or groups to leave out, not both.")
    is_sequential = any(fit.program.is_series for fit in named.values())
    if is_sequential and leave_out is not None:
        raise OptionError("a program with `previous` is scored in the order of its rows, so no group can be left out.")
    scored = {name: Bound(fit.observed, ()) if query is None else _test_set(fit, query) for name, fit in named.items()}
    (first_name, first), *others = named.items()
    rows = scored[first_name].rows
    if len(rows) < 2:
        raise DataError(f"{rows.origin}: a comparison needs at least 2 rows with a target.")
    for name, fit in others:
        _verify_same_targets(first_name, first, name, fit)

    weights = {name: compute_row_weights(fit.program, scored[name].rows) for name, fit in named.items()}
    if differing := [name for name in named if not np.allclose(weights[name], weights[first_name])]:
        raise DataError(
            f"{first_name} and {differing[0]} weight the rows differently, so their scores cannot be compared."
        )
    if evidence:
        _verify_same_drawn_columns(named)
    group_indices = None if leave_out is None else assign_groups(named.values(), leave_out)

    scores, refits, masses, causes, notices = [], [], [], [], list[str]()
    for name, fit in named.items():
        scored_rows = scored[name].rows
        fit_scores, has_mass, refit_count = (
            np.zeros(len(scored_rows)),
            mark_censored(fit.program, scored_rows).copy(),
            0,
        )
        with suppress_unreliable_warnings():
            parts: Iterable[tuple[Array | slice, Prediction]]
            if group_indices is not None:
                parts = predict_groups(fit, group_indices)
            elif is_sequential:
                parts = [(slice(None), _predict_sequentially(fit, query).coded())]
                notices += scored[name].notices
            elif query is None:
                parts = [(slice(None), fit.leave_one_out().coded())]
            else:
                parts = [(slice(None), fit.predict_rows(scored_rows, scored[name].notices))]
            for members, prediction in parts:
                part = scored_rows.take(members)
                fit_scores[members], failure_reason = prediction.score_targets(
                    part.target, mark_censored(fit.program, part)
                )
                has_mass[members] |= _has_mass(fit, prediction, part.target, fit_scores[members])
                causes += [f"{name}: {cause}" for cause in (*prediction.diagnostics.causes, failure_reason) if cause]
                refit_count += prediction.diagnostics.refits if group_indices is None else 1
                notices += prediction.notices if group_indices is None else ()  # a left-out level is always new
        scores.append(np.where(weights[name] > 0, fit_scores, 0.0) * weights[name])
        if evidence and (failure_reason := fit.log_evidence_estimate[1]):
            causes.append(f"{name}: the log evidence: {failure_reason}")
        refits.append(refit_count)
        masses.append(has_mass)
        _verify_same_measure(rows, (first_name, masses[0]), (name, masses[-1]))
        if (impossible := np.flatnonzero(scores[-1] == -np.inf)).size:
            notices.append(
                f"{scored_rows.locate(impossible[0])}: given the other rows, {name} cannot produce this one."
            )
    order = np.argsort(-np.sum(scores, axis=1), kind="stable")
    return Comparison(
        tuple(list(named)[index] for index in order),
        np.stack(scores)[order],
        tuple(refits[index] for index in order),
        rows,
        left_out=query is None,
        group_indices=group_indices,
        log_evidence=np.array([fit.log_evidence_estimate[0] for fit in named.values()])[order] if evidence else None,
        is_sequential=is_sequential,
        causes=report_failures("the comparison", causes),
        notices=tuple(dict.fromkeys(notices)),
    )


def _name_fits(fits: Iterable[Fit] | Mapping[str, Fit]) -> dict[str, Fit]:
    if not isinstance(fits, Iterable):
        raise OptionError("`compare` takes the fits in a list or a dict, as in compare([fit, other_fit])")
    listed = list(fits.values() if isinstance(fits, Mapping) else fits)
    if not listed:
        raise OptionError("there is nothing to compare: give at least one fit")
    for fit in listed:
        verify_fit("compare", fit)
    names = list(map(str, fits)) if isinstance(fits, Mapping) else [fit.program.source.name for fit in listed]
    counts = Counter(names)
    return {
        name if counts[name] == 1 else f"{name} ({index + 1})": fit
        for index, (name, fit) in enumerate(zip(names, listed, strict=True))
    }


def _test_set(fit: Fit, query: object) -> Bound:
    """The rows of `query` that have a target."""
    bound = bind_data(fit.program, query, "query", data=fit.rows)
    blank, notices = np.isnan(bound.rows.target), list(bound.notices)
    rows = replace(bound.rows.take(~blank), frame_kind=bound.rows.frame_kind or fit.observed.frame_kind)
    if blank.any():
        empty = f"{format_count(int(blank.sum()), 'row')} whose `{fit.program.target_name}` is empty"
        notices.append(f"{rows.origin}: did not score {empty}.")
    if np.array_equal(rows.target, fit.observed.target):
        notices.append(f"{rows.origin} has the targets of the data. Scores on fitted rows favour overfitting.")
    return Bound(rows, tuple(notices))


def _predict_sequentially(fit: Fit, query: object) -> Prediction:
    """The rows of `query` follow the data, and those with no target are gaps."""
    if query is None:
        return fit.leave_future_out()
    rows = bind_data(fit.program, query, "query", data=fit.rows).rows
    return fit.predict_sequentially(concatenate_rows(fit.rows, rows), len(fit.rows))


def _verify_same_targets(first_name: str, first: Fit, name: str, fit: Fit) -> None:
    first_rows, other_rows = first.observed, fit.observed
    if fold(first.program.target_name) != fold(fit.program.target_name):
        raise DataError(
            f"{first_name} predicts `{first.program.target_name}` and {name} predicts `{fit.program.target_name}`, "
            "so their scores cannot be compared. Give them the same target."
        )
    # As written, since two programs may list the same labels in different orders.
    targets = [
        get_row_columns(compared.program, compared.observed, target=True)[compared.program.target_name]
        for compared in (first, fit)
    ]
    if not np.array_equal(targets[0], targets[1]):
        raise DataError(
            f"{first_name} and {name} were fitted to different rows ({len(first_rows):,} of {first_rows.origin} and "
            f"{len(other_rows):,} of {other_rows.origin}). Fit both to the same rows, in the same order."
        )


def _verify_same_drawn_columns(fits: Mapping[str, Fit]) -> None:
    columns = {name: {fold(column) for column in fit.program.drawn_inputs} for name, fit in fits.items()}
    (first_name, first), *others = columns.items()
    for name, other in others:
        if other != first:
            raise DataError(
                f"only one of {first_name} and {name} draws `{min(other ^ first)}`, so their evidences are of "
                "different data. Draw it in both, or declare it with `input` in both."
            )


def _has_mass(fit: Fit, prediction: Prediction, target: Array, scores: Array) -> Array:
    """(row,): whether each score is the log of a probability, as against that of a density."""
    if fit.program.target.support.integer or not fit.likelihood.distribution.log_mass:
        return np.full(len(target), fit.program.target.support.integer)
    return prediction.cdf(target) - compute_cdf_below(prediction, target) > np.exp(scores) / 2


def _verify_same_measure(rows: Rows, first: tuple[str, Array], second: tuple[str, Array]) -> None:
    if (differing := np.flatnonzero(first[1] != second[1])).size:
        row = differing[0]
        (mass, _), (density, _) = (first, second) if first[1][row] else (second, first)
        raise DataError(
            f"{rows.locate(row)}: {mass} gives the target a probability and {density} gives it a density, which "
            "depends on the units, so their scores cannot be compared. Make both discrete there, or both continuous."
        )


def _compute_error_of_sum(terms: Array, group_indices: Array | None) -> Array:
    """The rows of a left-out group share their errors, so the groups are the independent units."""
    if group_indices is not None:
        terms = np.stack([np.bincount(group_indices, row_terms) for row_terms in terms])
    with np.errstate(invalid="ignore"):
        return np.sqrt(terms.shape[1] * terms.var(axis=1, ddof=1))
