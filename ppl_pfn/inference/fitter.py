"""Fits many data sets: in batches, here or shared among workers."""

import functools
import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from ppl_pfn.data.binding import Bound
from ppl_pfn.density.likelihood import Likelihood
from ppl_pfn.diagnostics.report import suppress_unreliable_warnings
from ppl_pfn.errors import MissingExtraError, PplPfnError, WeightsError
from ppl_pfn.inference.fit import Fit, finish_deferred_fit, prepare_deferred_fits
from ppl_pfn.inference.options import Options
from ppl_pfn.language.program import Program
from ppl_pfn.network.runtime import Network
from ppl_pfn.utils.cluster import count_threads
from ppl_pfn.utils.deadline import TIMEOUT_REASON, get_deadline, is_timed_out, limit_time
from ppl_pfn.utils.parallel import count_cores, map_in_parallel
from ppl_pfn.utils.text import read_bytes

MIN_PARALLEL_SECONDS = 1.0  # seconds of work that are left; a worker takes about a third of one to start
TRIAL_SECONDS = 0.08  # seconds of work that this process does first, to estimate the rest
MAX_BATCH_SIZE = 48


class CompiledModel(Protocol):
    """A `Model`, which pickles as its source text."""

    program: Program
    likelihood: Likelihood


@dataclass(frozen=True)
class Task:
    data: Bound
    work: Callable[[Fit], Any]


@dataclass(frozen=True)
class Fitter:
    """All that a worker needs. It holds the weights themselves, since a cluster may not see the file."""

    model: CompiledModel
    options: Options
    weights: bytes | None
    deadline: float = math.inf

    @staticmethod
    def create(model: CompiledModel, options: Options) -> Fitter:
        weights = None if options.weights is None else read_bytes(options.weights, WeightsError)
        if weights is not None:
            _network(weights, str(options.weights))  # bad weights are refused once, not for each group
        return Fitter(model, replace(options, progress=False), weights)

    def fit(self, data: Bound, is_deferred: bool = False) -> Fit:
        network = None if self.weights is None else _network(self.weights, str(self.options.weights))
        return Fit(
            self.model.program,
            self.model.likelihood,
            data.rows,
            self.options,
            data.notices,
            network,
            is_deferred=is_deferred,
        )

    def run(self, tasks: Mapping[str, Task], workers: int | None, scheduler: str | None) -> Iterator[tuple[str, Any]]:
        """Each label with its result or its error. The largest go first."""
        labels = sorted(tasks, key=lambda label: -len(tasks[label].data.rows))
        results = replace(self, deadline=get_deadline())._iterate_results(
            [tasks[label] for label in labels], workers, scheduler
        )
        return zip(labels, results, strict=True)

    def _iterate_results(self, tasks: list[Task], workers: int | None, scheduler: str | None) -> Iterator[Any]:
        done, start = 0, time.monotonic()
        while workers is None and scheduler is None and done < len(tasks):
            spent, left = time.monotonic() - start, len(tasks) - done
            if spent > TRIAL_SECONDS and left > 1 and spent * left > MIN_PARALLEL_SECONDS * done > 0:
                break
            batch = tasks[done : done + min(done + 1, MAX_BATCH_SIZE)]
            yield from self._run_batch(batch)
            done += len(batch)
        if rest := tasks[done:]:
            if scheduler is not None:
                workers = count_threads(scheduler) or len(rest)  # an empty one may grow to any size
            workers = min(workers or count_cores(), len(rest))
            results = map_in_parallel(
                self._run_batch, _split_batches(rest, workers), workers=workers, scheduler=scheduler
            )
            yield from itertools.chain.from_iterable(results)

    def _run_batch(self, tasks: Sequence[Task]) -> list[Any]:
        with suppress_unreliable_warnings(), limit_time(self.deadline - time.time()):
            fits = deque(_call_catching_errors(self.fit, task.data, True) for task in tasks)
            if valid := [fit for fit in fits if isinstance(fit, Fit)]:
                # After an error each group runs alone, and raises its own.
                _call_catching_errors(prepare_deferred_fits, valid)
            valid.clear()  # so that each group's particles are freed with its fit
            return [_call_catching_errors(_finish_task, task, fits.popleft()) for task in tasks]


def _finish_task(task: Task, fit: Fit | PplPfnError) -> Any:
    return task.work(finish_deferred_fit(fit)) if isinstance(fit, Fit) else fit


def _call_catching_errors(function: Callable[..., Any], *arguments: object) -> Any:
    """Its result, or its error."""
    if is_timed_out():
        return PplPfnError(f"{TIMEOUT_REASON} before this group was fitted")
    try:
        return function(*arguments)
    except MissingExtraError:  # no fault of this group
        raise
    except PplPfnError as error:
        return error.with_traceback(None)  # the traceback would keep the group's particles alive
    except (ArithmeticError, MemoryError, ValueError) as error:
        return PplPfnError(f"the fit failed: {type(error).__name__}: {error}")


_network = functools.lru_cache(maxsize=1)(Network)


def _split_batches(tasks: list[Task], workers: int) -> Iterator[list[Task]]:
    """Batches that each hold a small fraction of the rows that are left, so that the workers finish together."""
    left, batch, rows = sum(len(task.data.rows) + 1 for task in tasks), [], 0
    for task in tasks:
        batch.append(task)
        rows += len(task.data.rows) + 1
        if len(batch) == MAX_BATCH_SIZE or 4 * workers * rows >= left:
            yield batch
            left, batch, rows = left - rows, [], 0
