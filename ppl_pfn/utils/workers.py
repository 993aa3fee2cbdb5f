"""Starts worker processes that ignore the working directory and Ctrl-C, and exit with their parent."""

import functools
import os
import signal
import sys
import threading
from typing import Any

from ppl_pfn.utils.startup import defer_unused_imports, reduce_garbage_collection

_SINGLE_THREAD = {f"{name}_THREADS": "1" for name in ("OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "VECLIB_MAXIMUM")}
_SAFE_PATH = {"PYTHONSAFEPATH": "1"}  # `python -m` and `python -c` would put the working directory on sys.path
_environment_lock = threading.Lock()


def create_pool(worker_count: int) -> Any:
    """Unlike multiprocessing's, loky's workers neither fork a threaded process nor run the caller's script again."""
    import loky

    _start_resource_trackers()
    parent_pipe, _ = _get_liveness_pipe(os.getpid())
    return loky.ProcessPoolExecutor(
        worker_count, initializer=_initialize_worker, initargs=(parent_pipe,), env=_SINGLE_THREAD | _SAFE_PATH
    )


def _start_resource_trackers() -> None:
    """A pool needs these two helper processes, whose environment can be set only through our own."""
    from multiprocessing import resource_tracker

    from loky.backend import resource_tracker as loky_resource_tracker

    # After a SIGKILL they remove the pool's semaphores, and would warn of each as a leak.
    overrides = _SAFE_PATH | {"PYTHONWARNINGS": "ignore"}
    with _environment_lock:
        previous = {name: os.environ[name] for name in overrides if name in os.environ}
        os.environ.update(overrides)
        try:
            loky_resource_tracker.ensure_running()
            if sys.platform != "win32":
                resource_tracker.ensure_running()
        finally:
            for name in overrides.keys() - previous.keys():
                del os.environ[name]
            os.environ.update(previous)


@functools.cache
def _get_liveness_pipe(_process_id: int) -> tuple[Any, Any]:
    """Nothing is written to it, so its read end becomes ready exactly when this process ends, by whatever signal."""
    import multiprocessing

    return multiprocessing.Pipe(duplex=False)


def _initialize_worker(parent_pipe: Any) -> None:
    # Ctrl-C reaches every process of a terminal's job. The parent alone handles it, and kills the workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=(parent_pipe,), daemon=True).start()
    reduce_garbage_collection()
    defer_unused_imports()


def _exit_with_parent(parent_pipe: Any) -> None:
    from multiprocessing.connection import wait

    wait([parent_pipe])
    os._exit(1)
