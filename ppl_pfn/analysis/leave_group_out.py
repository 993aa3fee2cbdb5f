"""Scores each group of rows from a fit to all the other groups."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from ppl_pfn.analysis.queries import get_group_labels
from ppl_pfn.errors import DataError, LimitError, OptionError
from ppl_pfn.inference.fit import Fit
from ppl_pfn.inference.prediction import Prediction
from ppl_pfn.numerics.arrays import Array

MAX_GROUPS = 1000


def assign_groups(fits: Iterable[Fit], leave_out: str | ArrayLike) -> Array:
    """(row,): each observed row's group index, from an input of any of `fits`, or from one label for each row."""
    first, *others = fits
    if isinstance(leave_out, str):
        fit_with_column = next((fit for fit in (first, *others) if leave_out in fit.program.inputs), first)
        labels = get_group_labels(fit_with_column.program, fit_with_column.observed, leave_out)
    elif (labels := np.asarray(leave_out).astype(str)).shape == (len(first.rows),):
        labels = labels[~np.isnan(first.rows.target)]
    if labels.shape != (len(first.observed),):
        raise OptionError(f"`leave_out` must name an input or hold {len(first.rows):,} labels, not {labels.shape}.")
    levels, group_indices = np.unique(labels, return_inverse=True)
    if len(levels) < 2:
        raise DataError(f"{first.observed.origin}: all rows are in one group, so none is left to fit without it.")
    if len(levels) > MAX_GROUPS:
        raise LimitError(
            f"{len(levels):,} groups need a fit each, and the limit is {MAX_GROUPS:,}. Merge them in folds."
        )
    return group_indices


def predict_groups(fit: Fit, group_indices: Array) -> Iterable[tuple[Array, Prediction]]:
    """Each group's row indices and their prediction. Reweighting fails for a whole level, so each takes a new fit."""
    group_count = group_indices.max() + 1
    with fit.options.run_stage("leaving groups out") as report_progress:
        for index in range(group_count):
            is_member = group_indices == index
            refit = fit.refit(fit.observed.take(~is_member))
            yield np.flatnonzero(is_member), refit.predict_rows(fit.observed.take(is_member))
            report_progress((index + 1) / group_count)
