"""The work limit of one effort. It counts array elements, so that, unlike a timeout, it repeats with the seed."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from ppl_pfn.utils.deadline import is_timed_out

CALL_OVERHEAD = 1e5  # the interpreter's time for one evaluation of a graph


@dataclass
class WorkBudget:
    remaining: float


_budget = ContextVar[WorkBudget | None]("work budget", default=None)


@contextmanager
def limit_work(limit: float) -> Iterator[None]:
    with _budget.set(WorkBudget(limit)):
        yield


def charge_work(work: float) -> None:
    if budget := _budget.get():
        budget.remaining -= work + CALL_OVERHEAD


def is_over_work_limit() -> bool:
    return bool((budget := _budget.get()) and budget.remaining < 0)


def must_stop() -> bool:
    """Every open-ended loop of a sampler polls this."""
    return is_over_work_limit() or is_timed_out()
