"""Runs ppl-pfn on one case, through its public API, and compares its answers with the reference."""

import signal
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import ppl_pfn
from benchmarks.calibration.case import Case
from benchmarks.calibration.kinds import make_case
from benchmarks.calibration.reference import DENSITY_BINS, Reference, load_reference


@dataclass
class Outcome:
    name: str
    has_reference: bool  # whether the reference converged
    is_reliable: bool = True  # whether all of its answers are: the prediction, the latents and any left-out rows
    errors: dict[str, float] = field(default_factory=dict)  # of the reliable answers, as fractions of the tolerances
    causes: list[str] = field(default_factory=list)  # why answers are not reliable
    kl: float | None = None  # of the prediction, reliable or not: the mean over the queries
    effort: int | None = None
    seconds: float = 0.0  # of a core, up to the prediction

    @property
    def is_wrong(self) -> bool:
        return self.has_reference and any(error > 1 for error in self.errors.values())

    def describe(self) -> str:
        status = "wrong" if self.is_wrong else "unreliable" if not self.is_reliable else "right"
        worst = sorted(((error, name) for name, error in self.errors.items() if error > 1), reverse=True)[:4]
        details = [*(f"{name} at {error:.3g} tolerances" for error, name in worst), *self.causes[:1]]
        status = status if self.has_reference else f"no reference ({status})"
        return f"{self.name}: {status}, effort {self.effort}, {self.seconds:.2f} s; {'; '.join(details)}"[:300]


class CaseTimeout(BaseException):
    """Not an `Exception`, so that no handler in the product catches it."""


def _raise_timeout(*_: object) -> None:
    raise CaseTimeout


def _record_answer(outcome: Outcome, measure: Callable[[], dict[str, float]]) -> None:
    with warnings.catch_warnings(record=True, action="always") as recorded, np.errstate(all="ignore"):
        errors = measure()
    if causes := [str(item.message) for item in recorded if issubclass(item.category, ppl_pfn.UnreliableWarning)]:
        outcome.is_reliable, outcome.causes = False, [*outcome.causes, " ".join(causes[0].split())]
    else:
        outcome.errors |= errors


def _answer_case(outcome: Outcome, case: Case, reference: Reference, fit_options: dict) -> None:
    start_time = time.process_time()
    fit = ppl_pfn.parse(case.program).fit(case.data, progress=False, **fit_options)

    def measure_prediction() -> dict[str, float]:
        prediction = fit.predict(case.query)
        outcome.seconds, outcome.effort = time.process_time() - start_time, prediction.diagnostics.effort
        cdf, log_density = prediction.cdf(reference.edges), prediction.log_prob(reference.edges[:, DENSITY_BINS])
        outcome.kl = float(reference.compute_kl(cdf).mean())
        return reference.measure_prediction(cdf, log_density, np.array([prediction.mean, prediction.sd]))

    def measure_left_out() -> dict[str, float]:
        return reference.measure_left_out(fit.leave_one_out().log_prob(case.data["y"])[list(case.left_out_rows)])

    _record_answer(outcome, measure_prediction)
    _record_answer(outcome, lambda: reference.measure_latents(ppl_pfn.posterior(fit).__getitem__))
    if case.left_out_rows:
        _record_answer(outcome, measure_left_out)


def score_case(name: str, cache_directory: Path, timeout: float, fit_options: dict) -> Outcome:
    """A refusal, a crash and `timeout` seconds of a core without an answer all count as not reliable."""
    case = make_case(name)
    reference = load_reference(case, cache_directory)
    outcome = Outcome(name, reference.is_converged)
    signal.signal(signal.SIGPROF, _raise_timeout)
    signal.setitimer(signal.ITIMER_PROF, timeout)
    try:
        _answer_case(outcome, case, reference, fit_options)
    except CaseTimeout:
        outcome.is_reliable, outcome.seconds = False, outcome.seconds or timeout
        outcome.causes.append(f"timeout of {timeout:g} s")
    except Exception as error:  # one case must not end the run
        outcome.is_reliable = False
        outcome.causes.append(f"{type(error).__name__}: {' '.join(str(error).split())}")
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return outcome
