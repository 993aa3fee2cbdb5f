"""The parallel map on a Dask cluster."""

import itertools
import pickle
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from typing import Any

from ppl_pfn.errors import PplPfnError
from ppl_pfn.utils.extras import needs_extra

CONNECT_TIMEOUT = 10.0  # seconds, like the next three
POLL_INTERVAL = 1.0
NO_WORKER_WARNING_DELAY = 5.0  # a nanny restarts a dead worker sooner
NO_WORKER_TIMEOUT = 60.0
TASKS_PER_THREAD = 4  # submitted ahead: enough to keep a cluster busy, and few enough to bound its memory


def count_threads(address: str) -> int:
    """The number of worker threads that the cluster has now."""
    with _connect(address) as client:
        return sum(client.nthreads().values())


def map_on_cluster[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], address: str
) -> Iterator[Result]:
    # The scheduler unpickles each task. A local function is pickled by value and its argument is opaque bytes,
    # so only the workers need this package.
    def run_task(payload: bytes) -> tuple[object, str | None]:
        try:
            task_function, item = pickle.loads(payload)
        except (ImportError, AttributeError) as cause:
            return None, str(cause)
        return task_function(item), None

    with _connect(address) as client:
        import cloudpickle

        futures = (client.submit(run_task, cloudpickle.dumps((function, item)), pure=False) for item in items)
        pending: deque[Any] = deque()
        while True:
            max_pending = TASKS_PER_THREAD * max(1, sum(client.nthreads().values()))
            pending.extend(itertools.islice(futures, max(0, max_pending - len(pending))))
            if not pending:
                return
            result, load_error = _wait_for_result(client, pending.popleft(), address)
            if load_error is not None:
                raise PplPfnError(
                    f"a worker of the Dask cluster at {address} cannot load the task: {load_error}. "
                    "Install the same version of ppl-pfn on every worker."
                )
            yield result


def _wait_for_result(client: Any, future: Any, address: str) -> Any:
    """Waits without limit while the cluster has a worker."""
    import asyncio

    # A finished task's result is lost with its worker too, so the transfer is watched along with the computation.
    gathered = asyncio.run_coroutine_threadsafe(client.gather(future, asynchronous=True), client.loop.asyncio_loop)
    last_worker_time, has_warned = time.monotonic(), False
    try:
        while not wait([gathered], POLL_INTERVAL).done and not gathered.cancelled():
            if client.nthreads():
                last_worker_time, has_warned = time.monotonic(), False
                continue
            elapsed = time.monotonic() - last_worker_time
            if elapsed > NO_WORKER_TIMEOUT:
                raise PplPfnError(f"the Dask cluster at {address} has had no worker for {NO_WORKER_TIMEOUT:g} s.")
            if elapsed > NO_WORKER_WARNING_DELAY and not has_warned:
                message = f"the Dask cluster at {address} has no worker; waiting up to {NO_WORKER_TIMEOUT:g} s for one."
                warnings.warn(message, RuntimeWarning, stacklevel=2)
                has_warned = True
        return gathered.result()
    finally:
        gathered.cancel()


@contextmanager
def _connect(address: str) -> Iterator[Any]:
    with needs_extra("cluster", "a Dask scheduler"):
        import distributed
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT, set_as_default=False)
    except (OSError, ValueError) as cause:
        raise PplPfnError(f"cannot reach a Dask scheduler at {address}: {cause}") from None
    try:
        with client:
            yield client
    except (distributed.KilledWorker, distributed.CancelledError, OSError) as cause:
        raise PplPfnError(f"the Dask cluster at {address} could not finish the work: {cause}") from None
