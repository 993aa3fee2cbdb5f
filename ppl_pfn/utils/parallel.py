"""One parallel map, on this machine's cores or on a Dask cluster."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future

from ppl_pfn.errors import OptionError, PplPfnError
from ppl_pfn.utils.cluster import map_on_cluster
from ppl_pfn.utils.interrupts import defer_interrupts
from ppl_pfn.utils.workers import create_pool


def map_in_parallel[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Iterator[Result]:
    """`function` of each item, in order. The items are read lazily, and an exception is raised here.

    The work runs in `workers` processes (this one among them; by default one for each core), or on the Dask
    cluster at the address `scheduler`. A cluster repeats the work of a worker that dies, so `function` must be pure.
    """
    if workers is not None and workers < 1:
        raise OptionError(f"the number of workers must be at least 1, not {workers}")
    if scheduler is not None:
        return map_on_cluster(function, items, scheduler)
    workers = workers or count_cores()
    if workers == 1 or _is_daemonic():
        return map(function, items)
    return _map_on_cores(function, iter(items), workers)


def count_cores() -> int:
    """The number of cores that this process may use, within a container's quota."""
    import loky

    return loky.cpu_count()


def _is_daemonic() -> bool:
    """A daemonic process, such as a worker of `multiprocessing.Pool`, may not have children."""
    import multiprocessing

    return multiprocessing.current_process().daemon


def _map_on_cores[Item, Result](
    function: Callable[[Item], Result], items: Iterator[Item], workers: int
) -> Iterator[Result]:
    """This process is one of the workers: its imports are done, so it works while the others start."""
    # `Executor.map` and joblib would leave this process idle, and give no result until a worker has started.
    from threadpoolctl import threadpool_limits

    pool = create_pool(workers - 1)
    futures, items_lock = deque[Future[Result]](), threading.RLock()

    def submit_next(finished: Future[Result] | None = None) -> None:
        """The pool's thread calls this as a worker finishes, so that none waits for this process's own item."""
        with items_lock:
            try:
                for item in itertools.islice(items, 0 if finished and finished.exception() else 1):
                    futures.append(pool.submit(function, item))
                    futures[-1].add_done_callback(submit_next)
            except Exception as error:  # a callback's own would only be logged
                futures.append(Future())
                futures[-1].set_exception(error)

    try:
        with defer_interrupts():
            for _ in range(workers - 1):
                submit_next()
        while True:
            with items_lock:
                if not (local_items := list(itertools.islice(items, 1))):
                    break
                futures.append(future := Future[Result]())
            with threadpool_limits(1):  # as in the other workers, whose cores more threads would take
                future.set_result(function(*local_items))
            while futures and futures[0].done():
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    except BaseException as cause:  # Ctrl-C too, and a caller that reads no further
        with items_lock:
            items = iter(())
        pool.shutdown(kill_workers=True)
        if isinstance(cause, BrokenExecutor):
            raise PplPfnError("a worker process died, perhaps for lack of memory. Try fewer workers.") from cause
        raise
    pool.shutdown(wait=False)
