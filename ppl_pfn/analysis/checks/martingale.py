"""Rolling a Bayesian predictor forward on its own draws leaves its prediction unchanged, on average over the draws."""

from dataclasses import dataclass, replace

import numpy as np

from ppl_pfn.analysis.checks.result import CheckResult, compute_standard_error, compute_t_threshold
from ppl_pfn.analysis.queries import mark_censored, select_evenly
from ppl_pfn.data.rows import Rows, concatenate_rows
from ppl_pfn.errors import DataError
from ppl_pfn.inference.fit import Fit
from ppl_pfn.inference.options import RandomStream
from ppl_pfn.inference.prediction import Prediction
from ppl_pfn.language.graph import find_ancestors
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.utils.deadline import TIMEOUT_REASON, is_timed_out

PATHS, STEPS, TEST_QUERY_COUNT = 20, 3, 3
LEVELS = (0.2, 0.5, 0.8)
TOLERANCE = 0.02  # of a probability


@dataclass(frozen=True, eq=False)
class Martingale(CheckResult):
    """The statistic is the mean drift of a probability, where it comes nearest to its threshold."""

    drifts: Array | None = None  # (path, step, query, level): of P(target <= the first prediction's quantile)


def check_martingale(fit: Fit, prediction: Prediction) -> Martingale:
    if any(node.op in ("latent", "gp") for node in find_ancestors(fit.program.inputs.values())):
        return Martingale("a query's inputs are evidence, so new rows at those inputs are no draws from the predictor")
    if fit.program.is_series:
        return Martingale("a drawn row would change what the later queries read, so their predictions would move")
    if fit.program.row_factor:
        return Martingale("a row's `factor` need not be normalised, so a new row is no draw from the predictor")
    if fit.program.weight:
        return Martingale("a weighted row counts more or less than once, so it is no draw from the predictor")
    usable = np.flatnonzero(~mark_censored(fit.program, prediction.queries))
    if not len(usable):
        return Martingale("every query is marked as censored, so a drawn target could not be added as it is")
    rng, chosen = fit.options.create_rng(RandomStream.MARTINGALE), usable[select_evenly(len(usable), TEST_QUERY_COUNT)]
    test_queries, marks = prediction.queries.take(chosen), prediction.quantile(LEVELS)[chosen]
    # Each step's draws are stratified over the paths, so that a rare class cannot be missed by all of them.
    strata = rng.permuted(np.tile(np.arange(PATHS), (STEPS, 1)), axis=1).T
    paths = []
    with fit.options.run_stage("rolling forward") as report_progress:
        for levels in (strata + rng.uniform(1e-6, 1, strata.shape)) / PATHS:
            try:
                paths.append(_simulate_path(fit, test_queries, marks, levels, int(rng.integers(2**31))))
            except DataError as error:
                return Martingale(f"a drawn row could not be fitted: {str(error).splitlines()[0]}")
            if is_timed_out():
                return Martingale(TIMEOUT_REASON)
            report_progress(len(paths) / PATHS)
    drifts = np.stack(paths)
    statistics, thresholds = (
        np.abs(drifts[:, -1].mean(axis=0)),
        TOLERANCE + compute_t_threshold(drifts[:, -1]) * compute_standard_error(drifts[:, -1]),
    )
    worst = np.argmax(statistics / thresholds)
    detail = f"mean drift of a probability, over {PATHS} paths of {STEPS} drawn rows"
    return Martingale(detail, float(statistics.flat[worst]), float(thresholds.flat[worst]), drifts)


def _simulate_path(fit: Fit, test_queries: Rows, marks: Array, levels: Array, seed: int) -> Array:
    """(step, query, level). A path has its own seed from its start, so Monte Carlo error is not taken for drift."""
    rows = fit.observed
    predictions = [fit.refit(rows, seed).predict_rows(test_queries)]
    for step, level in enumerate(levels):
        at = np.array([step % len(test_queries)])
        rows = concatenate_rows(rows, replace(test_queries.take(at), target=predictions[-1].quantile(level)[at]))
        predictions.append(fit.refit(rows, seed).predict_rows(test_queries))
    probabilities = np.stack([prediction.cdf(marks) for prediction in predictions])
    return probabilities - probabilities[0]
