"""Runs jobs in worker processes or on a Dask cluster, without blocking the training loop."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ThreadPoolExecutor, wait

from ppl_pfn.errors import PplPfnError
from ppl_pfn.training.jobs import Job, Shard, make_shards
from ppl_pfn.utils.cluster import map_on_cluster
from ppl_pfn.utils.interrupts import defer_interrupts
from ppl_pfn.utils.workers import create_pool

CLUSTER_PREFETCH_COUNT = 64


@contextlib.contextmanager
def open_stream(
    jobs: Iterator[Job], worker_count: int, scheduler: str | None
) -> Iterator[Callable[[float], list[Shard]]]:
    """Yields a function that returns the finished shards, after waiting at most its timeout for the first."""
    executor = ThreadPoolExecutor(1) if scheduler else create_pool(worker_count)
    results = map_on_cluster(make_shards, jobs, scheduler) if scheduler else None
    pending: set[Future[list[Shard]]] = set()

    def poll_shards(timeout: float) -> list[Shard]:
        with defer_interrupts():
            while len(pending) < (CLUSTER_PREFETCH_COUNT if results else 2 * worker_count):
                pending.add(executor.submit(next, results) if results else executor.submit(make_shards, next(jobs)))
        done = wait(pending, timeout, FIRST_COMPLETED).done
        pending.difference_update(done)
        return [shard for future in done for shard in future.result()]

    try:
        yield poll_shards
    except BrokenExecutor as cause:
        raise PplPfnError("a worker process died, perhaps for lack of memory. Try fewer workers.") from cause
    finally:
        executor.shutdown(**{"cancel_futures" if scheduler else "kill_workers": True})
