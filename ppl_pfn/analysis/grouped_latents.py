"""The posterior of each group of a `GroupedFit`, in one table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from ppl_pfn.analysis.latents import posterior, verify_has_latents
from ppl_pfn.analysis.reliability import Analysis, report_failures
from ppl_pfn.diagnostics.report import warn_unreliable
from ppl_pfn.errors import OptionError, PplPfnError
from ppl_pfn.inference.batch import GroupedFit
from ppl_pfn.inference.fit import Fit
from ppl_pfn.inference.options import verify_count
from ppl_pfn.inference.tabulate import QUANTILES, find_free_name, name_quantiles
from ppl_pfn.results import ResultTable
from ppl_pfn.utils.wording import format_list, quote


@dataclass(frozen=True, eq=False)
class GroupedLatents(Analysis):
    column: str
    tables: Mapping[str, ResultTable]  # by label
    errors: Mapping[str, PplPfnError]  # of the groups that have no table
    conflicts: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<GroupedLatents of {len(self.tables)} groups; {len(self.errors)} failed>"

    def table(self) -> ResultTable:
        """The group's label, and then its table. Draws are NaN for a level that a group lacks."""
        tables = list(self.tables.values())
        names = dict.fromkeys(name for table in tables for name in table.columns)
        labels = np.repeat(np.array([*self.tables], dtype=str), [len(table) for table in tables])
        columns = {
            name: np.concatenate([table.columns.get(name, np.full(len(table), np.nan)) for table in tables])
            for name in names
        }
        if not tables:
            return ResultTable({self.column: labels})
        scales = {name: np.concatenate([table.scales[name] for table in tables]) for name in tables[0].scales}
        return ResultTable(
            {find_free_name(self.column, columns): labels} | columns, frame_kind=tables[0].frame_kind, scales=scales
        )


def posterior_by(fits: GroupedFit, *, quantiles: ArrayLike = QUANTILES, draws: int | None = None) -> GroupedLatents:
    """Each group's summary, as `posterior(fit).table(quantiles)`; or with `draws`, that many draws of each group."""
    if not isinstance(fits, GroupedFit):
        raise OptionError(f"`posterior_by` takes a GroupedFit, as `model.fit_by` gives, not {type(fits).__name__}")
    verify_has_latents(fits.program)
    if draws is not None:
        verify_count("the number of draws", draws)
    results = fits.map(partial(_summarize_group, quantiles=[*name_quantiles(quantiles).values()], draws=draws))
    tables, errors, causes, conflicts, notices = {}, {}, list[str](), list[str](), list[str]()
    for label, result in results.items():
        if isinstance(result, PplPfnError):
            errors[label] = result
            continue
        tables[label], prefix = result.table, f"{fits.column} {quote(label)}: "
        causes += [prefix + cause for cause in result.causes]
        conflicts += [prefix + conflict for conflict in result.conflicts]
        notices += result.notices
    if errors:
        warn_unreliable(f"the groups {format_list([*errors])} failed")
    return GroupedLatents(
        fits.column,
        tables,
        errors,
        tuple(conflicts),
        causes=report_failures("the posterior", causes),
        notices=tuple(dict.fromkeys(notices)),
    )


@dataclass(frozen=True, eq=False)
class _GroupSummary(Analysis):
    """Small enough to send between processes."""

    table: ResultTable
    conflicts: tuple[str, ...]


def _summarize_group(fit: Fit, quantiles: Sequence[float], draws: int | None) -> _GroupSummary:
    latents = posterior(fit, draws=draws)
    table = latents.draws_table() if draws else latents.table(quantiles)
    return _GroupSummary(table, fit.conflicts, causes=latents.causes, notices=fit.notices)
