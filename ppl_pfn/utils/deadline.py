"""The deadline of the current call, which long loops poll and at which sampling can be cancelled.

A deadline is a Unix time, so that a worker process can receive it.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

TIMEOUT_REASON = "the timeout expired"

_deadline = ContextVar("deadline", default=math.inf)
_cancellation_time = ContextVar("cancellation_time", default=math.inf)


class SamplingCancelledError(Exception):
    """Raised inside `cancel_after_deadline` only, whose caller catches it."""


def get_deadline() -> float:
    return _deadline.get()


def is_timed_out() -> bool:
    return time.time() >= _deadline.get()


@contextmanager
def limit_time(timeout: float | None) -> Iterator[None]:
    """Sets the deadline to `timeout` seconds from now, unless an enclosing one is earlier."""
    outer = _deadline.get()
    _deadline.set(outer if timeout is None else min(outer, time.time() + timeout))
    try:
        yield
    finally:
        _deadline.set(outer)


@contextmanager
def cancel_after_deadline(grace_period: float = 0.0) -> Iterator[None]:
    """`raise_if_cancelled` raises in this block, from `grace_period` seconds after the deadline."""
    token = _cancellation_time.set(_deadline.get() + grace_period)
    try:
        raise_if_cancelled()
        yield
    finally:
        _cancellation_time.reset(token)


def raise_if_cancelled() -> None:
    if time.time() >= _cancellation_time.get():
        raise SamplingCancelledError
