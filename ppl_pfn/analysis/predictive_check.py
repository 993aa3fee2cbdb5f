"""Posterior predictive checks: statistics of the data, beside those of data sets replicated from the posterior."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from ppl_pfn.analysis.arguments import verify_fit, verify_independent_rows
from ppl_pfn.analysis.queries import get_class_names, get_group_labels, is_unordered, mark_censored
from ppl_pfn.analysis.reliability import Analysis, report_failures
from ppl_pfn.analysis.series_checks import build_autocorrelations
from ppl_pfn.data.rows import Rows
from ppl_pfn.diagnostics.report import suppress_unreliable_warnings
from ppl_pfn.errors import DataError, LimitError, OptionError
from ppl_pfn.inference.fit import Fit
from ppl_pfn.inference.options import RandomStream, verify_count
from ppl_pfn.inference.validation import MAX_DRAWN
from ppl_pfn.interpreter.parameter_layout import sort_levels
from ppl_pfn.interpreter.row_weights import compute_row_weights
from ppl_pfn.language.program import Program
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.conditioning import sample_targets
from ppl_pfn.predictive.paths import replicate_series
from ppl_pfn.predictive.posterior_draws import PosteriorDraws
from ppl_pfn.results import ResultTable
from ppl_pfn.targets.posterior import Posterior
from ppl_pfn.utils.wording import format_count, format_list

DRAWS, MIN_DRAWS = 1000, 200
DEFAULT_VALUE_COUNT = 10_000_000  # of all replicates: with many rows, the default is fewer draws
RESAMPLING_FACTOR = 8  # the mean number of copies of a row with a fractional weight
EXTREME_TAIL = 0.005  # a p-value within this of 0 or 1 is flagged
IMPUTATION_ROUNDS = 40
MAX_GROUPS, MAX_EXPANDED_ROWS = 1000, 100_000

type Statistic = Callable[[Array], Array]  # from targets (data set, row) to (data set,)


@dataclass(frozen=True, eq=False)
class PredictiveCheck(Analysis):
    program: Program
    names: tuple[str, ...]  # of each statistic
    groups: tuple[str, ...]  # the level of `group` that each statistic is for, or an empty string
    observed: Array  # (draw, statistic); it varies with the draw only through imputed censored rows
    replicated: Array  # (draw, statistic)
    targets: Array  # (row,): the data, with one imputation of the censored rows
    replicates: Array  # (draw, row)
    group: str | None = None  # the input that gives `groups`
    frame_kind: str | None = None

    def __repr__(self) -> str:
        return f"<PredictiveCheck: {self.is_extreme.sum()} of {len(self.names)} statistics are extreme>"

    @property
    def p_values(self) -> Array:
        """(statistic,): P(replicated > observed), with ties counted as half. Undefined replicates are left out."""
        is_defined = ~np.isnan(self.replicated) & ~np.isnan(self.observed)
        is_tied = np.isclose(self.replicated, self.observed, rtol=1e-12, atol=0)
        with np.errstate(invalid="ignore"):
            return np.where(is_tied, 0.5, self.replicated > self.observed).sum(axis=0) / is_defined.sum(axis=0)

    @property
    def is_extreme(self) -> Array:
        return np.abs(self.p_values - 0.5) > 0.5 - EXTREME_TAIL

    @property
    def labels(self) -> list[str]:
        return [name + f" in {group}" * bool(group) for name, group in zip(self.names, self.groups, strict=True)]

    def table(self) -> ResultTable:
        """`q5`, `q50` and `q95` are those of the replicated statistic."""
        low, median, high = _compute_quantiles(self.replicated, [0.05, 0.5, 0.95])
        values = {"observed": _compute_quantiles(self.observed, [0.5])[0], "q5": low, "q50": median, "q95": high}
        columns = {"group": np.array(self.groups, dtype=str)} if self.group else {}
        columns |= {"statistic": np.array(self.names, dtype=str), **values, "p_value": self.p_values}
        columns["flag"] = np.where(self.is_extreme, np.where(self.p_values < 0.5, "data high", "data low"), "")
        with np.errstate(invalid="ignore"):
            scales = dict.fromkeys(values, 10 * (high - low)) | {"p_value": np.ones(len(low))}
        return ResultTable(columns, frame_kind=self.frame_kind, scales=scales)

    def summarize(self) -> list[str]:
        """The conclusion, as a sentence."""
        if extreme := np.array(self.labels)[self.is_extreme].tolist():
            count = f"{len(extreme):,} of {format_count(len(self.names), 'statistic')}"
            return [f"The replicated data rarely match the data's {format_list(extreme)} ({count})."]
        return [f"No statistic has a p-value within {EXTREME_TAIL} of 0 or 1."]


def check_predictive(
    fit: Fit,
    group: str | None = None,
    *,
    statistics: Mapping[str, Callable[[Array], float]] | None = None,
    draws: int | None = None,
) -> PredictiveCheck:
    """Replicates the targets at the observed inputs, and compares statistics: overall, or within each level of `group`.

    Each of `statistics` is a function of one data set's targets, in the order of the rows. They replace the defaults.
    """
    verify_fit("check_predictive", fit)
    program, (rows, resampled) = fit.program, _expand_weighted_rows(fit)
    if not len(rows):
        raise DataError(f"{rows.origin} has no observed rows to check.")
    value_count = len(rows.target[resampled])
    draws = int(np.clip(DEFAULT_VALUE_COUNT // value_count, MIN_DRAWS, DRAWS)) if draws is None else draws
    verify_count("the number of draws", draws)
    if draws * value_count > MAX_DRAWN:
        raise LimitError(f"{draws:,} draws of {len(rows):,} rows are over the limit of {MAX_DRAWN:,} values.")
    if statistics is not None and not (isinstance(statistics, Mapping) and statistics):
        raise OptionError("`statistics` must be a dict of functions, as in {'median': np.median}.")
    labels = np.full(len(rows), "") if group is None else get_group_labels(program, rows, group)
    if len(levels := sort_levels(labels)) > MAX_GROUPS:
        raise LimitError(f"`{group}` has {len(levels):,} values, and the limit is {MAX_GROUPS:,} groups.")

    rng = fit.options.create_rng(RandomStream.PREDICTIVE_CHECK)
    with suppress_unreliable_warnings():
        drawn = fit.draw_posterior(draws, rng)
    if program.is_series:
        replicates = replicate_series(drawn.posterior.layout, drawn.positions, rows, rng)
    else:
        at_rows = Posterior(fit.likelihood, rows, drawn.posterior.resolution, drawn.posterior.layout)
        replicates = sample_targets(at_rows, drawn.positions, rng)
    targets, notices = _impute_censored(fit, rows, drawn, rng)
    if not isinstance(resampled, slice):
        targets, replicates, labels = targets[:, resampled], replicates[:, resampled], labels[resampled]
        notices += ("the weights are fractional: each row is replicated once, and counts in proportion to its weight.",)
        levels = sort_levels(labels)
    names, groups, observed, replicated = [], [], [], []
    with np.errstate(all="ignore"):
        for level in levels.tolist():
            members = slice(None) if group is None else labels == level
            group_targets, group_replicates = targets[:, members], replicates[:, members]
            functions = (
                _vectorize(statistics) if statistics else _build_statistics(fit, group_replicates, group is None)
            )
            if program.is_series and not statistics and group is None:
                functions |= build_autocorrelations(program, rows)
            for name, function in functions.items():
                names.append(name)
                groups.append(level)
                observed.append(np.broadcast_to(function(group_targets), draws))
                replicated.append(function(group_replicates))
    return PredictiveCheck(
        program,
        tuple(names),
        tuple(groups),
        np.stack(observed, axis=1),
        np.stack(replicated, axis=1),
        targets[0],
        replicates,
        group,
        rows.frame_kind,
        causes=report_failures("the predictive check", [drawn.failure_reason]),
        notices=notices,
    )


def _expand_weighted_rows(fit: Fit) -> tuple[Rows, Array | slice]:
    """The rows to replicate independently, and the indices among them of the values that statistics are taken of.

    A whole weight stands for that many rows. A fractional one, as in a survey, belongs to one draw, which is repeated.
    """
    if not fit.program.weight:
        return fit.observed, slice(None)
    verify_independent_rows(
        fit, "a row of a series cannot be replicated `weight` times", "Check it on unweighted rows."
    )
    weights = compute_row_weights(fit.program, fit.observed)
    if (weights != weights.round()).any():
        count = max(len(weights), min(RESAMPLING_FACTOR * len(weights), MAX_EXPANDED_ROWS))
        return fit.observed, np.searchsorted(weights.cumsum(), (np.arange(count) + 0.5) * weights.sum() / count)
    if weights.sum() > MAX_EXPANDED_ROWS:
        raise LimitError(
            f"the weights count {weights.sum():,.0f} rows to replicate; the limit is {MAX_EXPANDED_ROWS:,}."
        )
    return fit.observed.take(np.repeat(np.arange(len(weights)), weights.astype(int))), slice(None)


def _vectorize(statistics: Mapping[str, Callable[[Array], float]]) -> dict[str, Statistic]:
    def wrap(function: Callable[[Array], float]) -> Statistic:
        return lambda targets: np.array([float(function(data_set.copy())) for data_set in targets])

    return {str(name): wrap(function) for name, function in statistics.items()}


def _build_statistics(fit: Fit, replicates: Array, is_overall: bool) -> dict[str, Statistic]:
    """The defaults for the kind of target. Within groups there are fewer, since each is repeated for every level."""
    program, support, row_count = fit.program, fit.program.target.support, replicates.shape[1]

    def build_fraction(value: float) -> Statistic:
        return lambda targets: (targets == value).mean(axis=1)

    if (
        program.target_name in program.labels
        or is_unordered(fit)
        or (support.integer and support.high - support.low == 1)
    ):
        classes = np.arange(support.low, support.high + 1).astype(int)
        classes = classes[1:] if len(classes) == 2 else classes
        return {
            f"fraction {name}": build_fraction(k)
            for name, k in zip(get_class_names(program, classes), classes, strict=True)
        }
    statistics: dict[str, Statistic] = {"mean": lambda targets: targets.mean(axis=1)}
    if row_count > 1:
        statistics["sd"] = lambda targets: targets.std(axis=1, ddof=1)
    if not is_overall:
        return statistics
    statistics |= {"min": lambda targets: targets.min(axis=1), "max": lambda targets: targets.max(axis=1)}
    if (replicates == 0).any() or (fit.observed.target == 0).sum() > (not support.integer):
        statistics["fraction 0"] = build_fraction(0)
    if row_count > 2 and len(replicates) > 1:
        # The inputs' effects can hide a wrong noise distribution from the statistics above.
        mean, sd = replicates.mean(axis=0), replicates.std(axis=0)

        def standardize(targets: Array) -> Array:
            return (targets - mean) / np.where(sd > 0, sd, 1.0)

        def compute_skewness(targets: Array) -> Array:
            residuals = standardize(targets)
            residuals -= residuals.mean(axis=1, keepdims=True)
            squares = residuals * residuals
            return (squares * residuals).mean(axis=1) / squares.mean(axis=1) ** 1.5

        statistics |= {
            "residual sd": lambda targets: standardize(targets).std(axis=1),
            "residual skewness": compute_skewness,
            "largest residual": lambda targets: np.abs(standardize(targets)).max(axis=1),
        }
    return statistics


def _impute_censored(
    fit: Fit, rows: Rows, drawn: PosteriorDraws, rng: np.random.Generator
) -> tuple[Array, tuple[str, ...]]:
    """The targets (draw or 1, row), and notices. A censored one is drawn beyond its bound, by rejection."""
    censoring = fit.program.censoring
    pending_rows = np.flatnonzero(mark_censored(fit.program, rows))
    if not censoring or not len(pending_rows):
        return rows.target[None].copy(), ()
    notice = f"{format_count(len(pending_rows), 'censored row')}: each draw imputes a value beyond the bound."
    targets, is_pending = (
        np.tile(rows.target, (len(drawn.positions), 1)),
        np.ones((len(drawn.positions), len(pending_rows)), dtype=bool),
    )
    for _ in range(IMPUTATION_ROUNDS):  # a value that is never accepted stays at its bound
        censored_rows = rows.take(pending_rows)
        at_rows = Posterior(fit.likelihood, censored_rows, drawn.posterior.resolution, drawn.posterior.layout)
        proposals = sample_targets(at_rows, drawn.positions, rng)
        is_accepted = is_pending & (
            proposals > censored_rows.target if censoring.right else proposals <= censored_rows.target
        )
        targets[:, pending_rows] = np.where(is_accepted, proposals, targets[:, pending_rows])
        is_pending &= ~is_accepted
        pending_rows, is_pending = pending_rows[is_pending.any(axis=0)], is_pending[:, is_pending.any(axis=0)]
        if not len(pending_rows):
            break
    return targets, (notice,)


def _compute_quantiles(values: Array, levels: list[float]) -> Array:
    """(level, statistic), of the defined values among `values` (draw, statistic); NaN if there are none."""
    ranks = (np.array(levels)[:, None] * (~np.isnan(values)).sum(axis=0)).astype(int)
    return np.take_along_axis(np.sort(values, axis=0), ranks, axis=0)
