"""Progress on standard error, for work that turns out to be long: a bar on a terminal, and else plain lines.

A thread displays it, so that work which reports no fraction, such as reading a file or compiling NUTS, shows too.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

BAR_DELAY, BAR_INTERVAL = 1.0, 0.2  # seconds
LINE_DELAY, MAX_LINE_INTERVAL = 2.0, 30.0  # between the two, the interval is a tenth of the elapsed time

_active_display: ContextVar[_Display | None] = ContextVar("active_display", default=None)


@dataclass(eq=False)
class _Stage:
    description: str
    fraction: float | None = None
    detail: str = ""

    def report_progress(self, fraction: float, detail: str = "") -> None:
        self.fraction, self.detail = min(max(fraction, self.fraction or 0.0), 1.0), detail or self.detail

    def __str__(self) -> str:
        percentage = "" if self.fraction is None else f"{self.fraction:.0%}"
        return " ".join(filter(None, [self.description, percentage, self.detail and f"[{self.detail}]"]))


class _Display:
    """Of one outermost stage, and the stages nested in it."""

    def __init__(self) -> None:
        self.stages: list[_Stage] = []
        self.lock = threading.RLock()  # held while anything is written
        self._start, self._is_closed = time.monotonic(), threading.Event()
        self._bar: Any = None
        threading.Thread(target=self._refresh_until_closed, daemon=True).start()

    def clear_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def close(self) -> None:
        self._is_closed.set()
        with self.lock:
            self.clear_bar()

    def _refresh_until_closed(self) -> None:
        interval, next_line_time = BAR_DELAY, LINE_DELAY
        while not self._is_closed.wait(interval):
            interval = BAR_INTERVAL
            with self.lock:
                elapsed = time.monotonic() - self._start
                if self._is_closed.is_set() or not (stages := list(self.stages)):
                    continue
                try:
                    if sys.stderr.isatty():
                        self._draw_bar(stages, elapsed)
                    elif elapsed >= next_line_time:
                        next_line_time = elapsed + min(max(elapsed / 10, LINE_DELAY), MAX_LINE_INTERVAL)
                        sys.stderr.write(f"progress: {', '.join(map(str, stages))} ({elapsed:.0f} s)\n")
                        sys.stderr.flush()
                except AttributeError, OSError, ValueError:  # standard error is absent or closed
                    return

    def _draw_bar(self, stages: list[_Stage], elapsed: float) -> None:
        """The bar is that of the outermost stage with a fraction."""
        from tqdm import tqdm

        if self._bar is None:
            self._bar = tqdm(total=1, leave=False, bar_format="{desc}")
        fraction = next((stage.fraction for stage in stages if stage.fraction is not None), None)
        self._bar.n, self._bar.desc = fraction or 0, ", ".join(map(str, stages))
        self._bar.bar_format = "{desc} " + "|{bar}| " * (fraction is not None) + f"{elapsed:.0f} s"
        self._bar.refresh()


@contextmanager
def track_progress(description: str, shown: bool = True) -> Iterator[Callable[..., None]]:
    """A stage of work. Yields a function to call with the completed fraction, if that is known, and any detail."""
    stage = _Stage(description)
    if not shown:
        yield stage.report_progress
        return
    outer = _active_display.get()
    display = outer or _Display()
    _active_display.set(display)
    display.stages.append(stage)
    try:
        yield stage.report_progress
    finally:
        display.stages.remove(stage)
        if outer is None:
            _active_display.set(None)
            display.close()


@contextmanager
def suspend_progress() -> Iterator[None]:
    """For other output, which a bar or a line must not interleave with."""
    if (display := _active_display.get()) is None:
        yield
        return
    with display.lock:
        display.clear_bar()
        yield
