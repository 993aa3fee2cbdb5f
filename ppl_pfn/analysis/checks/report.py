"""Runs the tests of the command `check`."""

import time
from dataclasses import dataclass

import numpy as np

from ppl_pfn.analysis.arguments import verify_fit
from ppl_pfn.analysis.checks.calibration import MIN_DATA_SETS, Calibration, check_calibration
from ppl_pfn.analysis.checks.martingale import Martingale, check_martingale
from ppl_pfn.analysis.checks.reference import Agreement, check_agreement
from ppl_pfn.analysis.checks.result import FALSE_POSITIVE_RATE, CheckResult
from ppl_pfn.analysis.queries import bind_new_rows, get_row_columns, select_evenly, tabulate_with_rows
from ppl_pfn.analysis.reliability import Analysis, report_failures
from ppl_pfn.data.binding import Bound
from ppl_pfn.diagnostics.report import suppress_unreliable_warnings
from ppl_pfn.errors import OptionError
from ppl_pfn.inference.fit import Fit
from ppl_pfn.inference.options import verify_count
from ppl_pfn.inference.prediction import Prediction
from ppl_pfn.results import ResultTable

DEFAULT_QUERY_COUNT = 20
SIMULATIONS = 40


@dataclass(frozen=True, eq=False)
class Report(Analysis):
    prediction: Prediction
    seconds: float  # that the fit and the prediction took
    nuts: Agreement
    calibration: Calibration
    martingale: Martingale

    def __repr__(self) -> str:
        return f"<Report: {', '.join(f'{name} {part.outcome}' for name, part in self.parts.items())}>"

    @property
    def parts(self) -> dict[str, CheckResult]:
        return {"nuts": self.nuts, "calibration": self.calibration, "martingale": self.martingale}

    @property
    def passed(self) -> bool:
        """Whether no part failed. A part may have been skipped."""
        return all(part.outcome != "fail" for part in self.parts.values())

    def table(self) -> ResultTable:
        """One row for each part."""
        parts = self.parts.values()
        columns = {
            "part": list(self.parts),
            "verdict": [part.outcome for part in parts],
            "figure": [part.statistic for part in parts],
            "limit": [part.threshold for part in parts],
            "false_alarm": [FALSE_POSITIVE_RATE] * len(parts),
            "detail": [part.detail for part in parts],
        }
        scales = {"figure": 0.01, "limit": 0.01}
        arrays = {name: np.array(values) for name, values in columns.items()}
        return ResultTable(arrays, frame_kind=self.prediction.queries.frame_kind, scales=scales)

    def pointwise_table(self) -> ResultTable:
        """One row for each query: the answer beside that of NUTS, where there is one."""
        actual, expected = self.prediction, self.nuts.reference
        results = {"mean": actual.mean, "sd": actual.sd}
        if expected is not None and self.nuts.divergences is not None:
            results |= {"nuts_mean": expected.mean, "nuts_sd": expected.sd, "kl": self.nuts.divergences}
        return tabulate_with_rows(actual.queries, get_row_columns(actual.program, actual.queries), results)


def check(fit: Fit, query: object = None, *, simulations: int = SIMULATIONS, nuts: bool = True) -> Report:
    """Tests the answers for the rows of `query`, else those whose target is empty, else at some observed inputs."""
    verify_fit("check", fit)
    verify_count("the number of simulations", simulations, minimum=MIN_DATA_SETS)
    if fit.options.engine == "nuts":
        raise OptionError("NUTS is what the check compares with, so the engine must be pfn or particles")
    if query is None and len(fit.observed) and not len(fit.blank):
        positions = select_evenly(
            len(fit.observed), DEFAULT_QUERY_COUNT if fit.program.inputs or fit.program.is_series else 1
        )
        bound = Bound(fit.observed.take(positions), ())
    else:
        bound = bind_new_rows(fit, query, "to check")
    with suppress_unreliable_warnings(), fit.options.run_stage("checking"):
        start = time.perf_counter()
        prediction = fit.refit(fit.observed).predict_rows(bound.rows, bound.notices)
        seconds = time.perf_counter() - start
        skip_reason = (
            "it was not asked for" if not nuts else "NUTS cannot take a timeout" if fit.options.timeout else ""
        )
        parts = (
            Agreement(skip_reason) if skip_reason else check_agreement(fit, prediction, seconds),
            check_calibration(fit, fit.observed if len(fit.observed) else bound.rows, simulations),
            check_martingale(fit, prediction),
        )
    causes = report_failures("the prediction", prediction.diagnostics.causes)
    return Report(prediction, seconds, *parts, causes=causes, notices=prediction.notices)
