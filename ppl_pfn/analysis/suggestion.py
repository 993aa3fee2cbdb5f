"""Chooses the next rows to observe, by expected improvement."""

from dataclasses import dataclass

import numpy as np

from ppl_pfn.analysis.arguments import verify_fit, verify_independent_rows
from ppl_pfn.analysis.queries import (
    bind_new_rows,
    compute_cdf_below,
    get_row_columns,
    is_unordered,
    mark_censored,
    tabulate_with_rows,
)
from ppl_pfn.analysis.reliability import Analysis, report_failures
from ppl_pfn.diagnostics.report import suppress_unreliable_warnings
from ppl_pfn.errors import LimitError, OptionError
from ppl_pfn.inference.fit import Fit
from ppl_pfn.inference.options import RandomStream, verify_count
from ppl_pfn.inference.prediction import Prediction
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.row_values import sample_joint_targets
from ppl_pfn.results import ResultTable

JOINT_DRAWS = 1024
EXTRA_CANDIDATE_COUNT = 48  # candidates beyond twice the batch that get joint draws, whose cost under a GP is cubic
MAX_SUGGESTED = 100


@dataclass(frozen=True, eq=False)
class Suggestion(Analysis):
    chosen: Array  # (count,) positions among the candidates, in the order of choice
    added: Array  # (count,) what each adds to the expected improvement of those before it
    prediction: Prediction  # of every candidate
    improvement: Array  # (candidate,) expected, of each alone
    probability: Array  # (candidate,) of any improvement
    best: float  # the value to improve on
    minimize: bool

    def __repr__(self) -> str:
        return f"<Suggestion of the candidates {self.chosen.tolist()} out of {len(self.prediction)}>"

    def table(self) -> ResultTable:
        """One row for each chosen candidate."""
        results = {
            "mean": self.prediction.mean,
            "sd": self.prediction.sd,
            "p_improvement": self.probability,
            "expected_improvement": self.improvement,
        }
        columns = {name: values[self.chosen] for name, values in results.items()}
        rows = self.prediction.queries.take(self.chosen)
        batch = {"added_improvement": self.added} if len(rows) > 1 else {}
        return tabulate_with_rows(rows, get_row_columns(self.prediction.program, rows), columns | batch)


def suggest(fit: Fit, candidates: object = None, *, count: int = 1, minimize: bool = False) -> Suggestion:
    """The candidates whose targets are expected to improve most on the best observed one.

    A batch grows by whichever candidate adds most to the expected improvement of the batch's best, so near copies of a
    chosen row are passed over. With no observed row, the value to improve on is the best median among the candidates.
    """
    verify_fit("suggest", fit)
    remedy = "Predict each candidate in a query of its own."
    verify_independent_rows(
        fit, "`suggest` treats its candidates as alternatives, but here each follows the last", remedy
    )
    verify_count("the number of suggestions", count)
    if is_unordered(fit):
        raise OptionError(f"the classes of `{fit.program.target_name}` have no order, so none improves on another")
    bound, sign = bind_new_rows(fit, candidates, "to choose from"), -1 if minimize else 1
    if count > len(bound.rows):
        raise OptionError(f"{count:,} suggestions were asked for, but the candidates number {len(bound.rows):,}")
    if count > MAX_SUGGESTED:
        raise LimitError(f"{count:,} suggestions are over the limit of {MAX_SUGGESTED}.")
    with suppress_unreliable_warnings():
        prediction = fit.predict_rows(bound.rows, bound.notices)
    reached = _get_reached_targets(fit, minimize)
    best = float(sign * np.max(sign * (reached if len(reached) else prediction.quantile(0.5))))
    improvement = prediction.expectation(lambda values: np.maximum(sign * (values - best), 0))
    probability = (
        compute_cdf_below(prediction, np.full(len(prediction), best)) if minimize else 1 - prediction.cdf(best)
    )
    # The ties are candidates with no chance that can be measured.
    ranking = np.lexsort([-sign * prediction.expectation(lambda values: values), -probability.round(6), -improvement])
    chosen, added = ranking[:1], improvement[ranking[:1]]
    if count > 1:
        rng = fit.options.create_rng(RandomStream.SUGGESTION)
        shortlist = _select_shortlist(ranking, improvement, count, rng)
        resampled = fit.resample_particles(prediction, JOINT_DRAWS, rng)
        draws = np.nan_to_num(
            sample_joint_targets(resampled.posterior.layout, resampled.positions, bound.rows.take(shortlist), rng),
            nan=best,
        )
        batch_indices, added = _select_batch(np.maximum(sign * (draws - best), 0), improvement[shortlist], count)
        chosen = shortlist[batch_indices]
    notices = list(prediction.notices)
    if not np.isfinite(prediction.mean).all():
        notices.append("the target has no finite mean, so the expected improvement leaves out its far tails.")
    if not improvement.max() > 0:
        notices.append(f"no candidate is expected to improve on {best:g}, so they are ranked by their means.")
    causes = report_failures("the suggestion", prediction.diagnostics.causes)
    return Suggestion(
        chosen, added, prediction, improvement, probability, best, minimize, causes=causes, notices=tuple(notices)
    )


def _get_reached_targets(fit: Fit, minimize: bool) -> Array:
    """The observed targets, but for those censored ones whose true value may be worse."""
    censoring, targets = fit.program.censoring, fit.observed.target
    return targets[~mark_censored(fit.program, fit.observed)] if censoring and censoring.right == minimize else targets


def _select_shortlist(ranking: Array, improvement: Array, count: int, rng: np.random.Generator) -> Array:
    """The best few, and a sample in proportion to the improvement: the best alone would all crowd on one peak."""
    keys = rng.exponential(size=len(ranking)) / (improvement[ranking] / (improvement.max() + 1e-300) + 1e-12)
    keys[:count] = 0
    return ranking[np.sort(np.argsort(keys)[: EXTRA_CANDIDATE_COUNT + 2 * count])]


def _select_batch(gains: Array, improvement: Array, count: int) -> tuple[Array, Array]:
    """Greedy, from joint draws (draw, candidate) of the improvement. The candidates come best first."""
    chosen, added = [0], [improvement[0]]
    totals = gains.sum(axis=0)
    for _ in range(count - 1):
        beyond = np.maximum(gains - gains[:, chosen].max(axis=1, keepdims=True), 0).sum(axis=0)
        # The draws give the fraction that is left, with less noise than they would give the amount.
        left = improvement * np.divide(beyond, totals, out=np.ones(len(totals)), where=totals > 0)
        left[chosen] = -1
        chosen.append(int(np.argmax(left)))
        added.append(left[chosen[-1]])
    return np.array(chosen), np.array(added)
