"""What a fit of a program with `previous` needs beyond that of independent rows."""

from dataclasses import replace

import numpy as np

from ppl_pfn.data.history import find_earlier_positions, get_positions, take_history
from ppl_pfn.data.missing import group_by_missing_columns
from ppl_pfn.data.rows import Rows
from ppl_pfn.density.gaps import find_gaps
from ppl_pfn.density.likelihood import Likelihood, derive_series
from ppl_pfn.density.series import Gaps, Series
from ppl_pfn.density.states.row_graph import UnsupportedGapError
from ppl_pfn.errors import DataError, LimitError
from ppl_pfn.inference.options import Options
from ppl_pfn.targets.posterior import MAX_DENSE_DIMENSION

LEAVE_FUTURE_OUT_NOTICE = "each row is predicted from the rows before it (leave-future-out)."
EFFORT_NOTICE = "the network does not answer for a program with `previous`, so the samplers ran in place of effort 0."


def cover_gaps(likelihood: Likelihood, observed: Rows) -> Likelihood:
    """`likelihood` itself, if it has a latent for every missing value that `observed` reads."""
    if not (series := likelihood.series):
        return likelihood
    positions = find_earlier_positions(observed, series.lags)
    if series.states:
        rows = take_history(observed, np.union1d(positions, get_positions(observed)))
        return _cover_state_gaps(likelihood, series, rows)
    gaps = find_gaps(series.program, take_history(observed, positions))
    if {*gaps.positions} <= {*series.gaps.positions} and gaps.columns <= series.gaps.columns:
        return likelihood
    first = take_history(observed, np.array(gaps.positions))
    if likelihood.processes:
        raise DataError(
            f"{first.locate(0)}: a later row reads this row's missing value through `previous`, which a program with "
            "a GP cannot integrate out. Fill it in, or replace the GP by a parametric curve."
        )
    if len(gaps.positions) > MAX_DENSE_DIMENSION:
        raise LimitError(
            f"{observed.origin} has {len(gaps.positions):,} gaps, and the limit is {MAX_DENSE_DIMENSION:,}."
        )
    return derive_series(series.program, series.processes, gaps)


def _cover_state_gaps(likelihood: Likelihood, series: Series, rows: Rows) -> Likelihood:
    """A filter skips a missing value, unless the transition reads it. Then that value is one more hidden state."""
    assert series.states
    patterns = group_by_missing_columns(series.program, rows)
    if not (columns := series.states.read_columns & frozenset().union(*patterns)) - series.gaps.columns:
        return likelihood
    try:
        return derive_series(series.program, series.processes, Gaps((), columns | series.gaps.columns))
    except UnsupportedGapError as error:
        first = min(indices[0] for missing, indices in patterns.items() if error.column in missing)
        raise DataError(f"{rows.locate(first)}: {error}") from None


def replace_amortized_effort(options: Options) -> tuple[Options, tuple[str, ...]]:
    """The options for a series, and notices."""
    return (replace(options, effort="auto"), (EFFORT_NOTICE,)) if options.effort_schedule == (0,) else (options, ())
