"""On data that the program itself made, a held-out target is equally likely at every quantile of its prediction."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ppl_pfn.analysis.checks.result import CheckResult, compute_standard_error, compute_t_threshold
from ppl_pfn.analysis.queries import compute_pit
from ppl_pfn.data.history import drop_history
from ppl_pfn.data.rows import Rows
from ppl_pfn.errors import DataError
from ppl_pfn.inference.fit import Fit
from ppl_pfn.inference.options import RandomStream
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.training.tasks import sample_task_for
from ppl_pfn.utils.deadline import TIMEOUT_REASON, is_timed_out

HELD_OUT = 32  # rows of each data set
MIN_DATA_SETS = 10


@dataclass(frozen=True, eq=False)
class Calibration(CheckResult):
    """The statistic is the larger t statistic, of the scores' location and of their spread."""

    scores: tuple[Array, ...] = ()  # for each data set, the quantile at which each held-out target fell


def check_calibration(fit: Fit, like: Rows, count: int) -> Calibration:
    """The data sets take the inputs that the program does not model from `like`."""
    if fit.program.factor:
        return Calibration("a program with a `factor` cannot be simulated")
    if fit.program.weight:
        return Calibration("a weighted likelihood does not describe simulated data, so it need not be calibrated")
    if fit.program.censoring and not fit.program.fit_only_inputs:
        return Calibration("censoring cannot be simulated, as the columns that mark it also bear on the target")
    rng, scores = fit.options.create_rng(RandomStream.CALIBRATION), []
    with fit.options.run_stage("calibrating") as report_progress:
        for done, seed in enumerate(rng.integers(2**31, size=count).tolist()):
            if is_timed_out():
                return Calibration(TIMEOUT_REASON)
            try:
                task = sample_task_for(fit.program, seed, like, queries=HELD_OUT)
            except DataError as error:
                return Calibration(str(error))
            assert task.truth is not None
            targets = task.truth.rows.target[len(task.observed) :]
            # The result is of answers that pass their own check. Choosing them never looks at a held-out target.
            try:
                observed, queries = map(drop_history, (task.observed, task.queries))  # the queries become forecasts
                prediction = fit.refit(observed, seed, keeps_partial=False).predict_rows(queries)
            except DataError:
                continue
            if prediction.diagnostics.reliable and not np.isnan(targets).all():
                scores.append(compute_pit(prediction, targets, rng)[~np.isnan(targets)])
            report_progress((done + 1) / count)
    if len(scores) < MIN_DATA_SETS:
        return Calibration(f"only {len(scores)} of {count} simulated data sets had a reliable answer")
    covered = np.mean(np.abs(np.concatenate(scores) - 0.5) < 0.45)
    detail = f"t statistic of {len(scores)} simulated data sets; 90% intervals held {covered:.1%} of the targets"
    if len(scores) < count:
        detail += f"; {count - len(scores)} more had no reliable answer"
    return Calibration(detail, *measure_uniformity(scores), tuple(scores))


def measure_uniformity(scores: Sequence[Array]) -> tuple[float, float]:
    """A statistic and its threshold. The scores of one data set share their latents, so each set is one sample."""
    # Both summaries have the mean 0 and no skew for a uniform score, as a t test on few samples needs.
    samples = np.array([[np.mean(set_scores - 0.5), np.mean(np.abs(set_scores - 0.5) - 0.25)] for set_scores in scores])
    return float(np.max(np.abs(samples.mean(axis=0)) / (compute_standard_error(samples) + 1e-12))), compute_t_threshold(
        samples
    )
