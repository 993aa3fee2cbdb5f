"""What the diagnostics tell the caller: a record, and a warning that one thread can suppress for itself."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields
from pathlib import Path

from ppl_pfn.errors import UnreliableWarning

MAX_PRINTED_QUERIES = 5
_PACKAGE_DIRECTORY = str(Path(__file__).parent.parent / "_")[:-1]  # with its trailing separator
# `warnings.catch_warnings` swaps a process-wide list, so threads that overlap would restore each other's filters.
_is_suppressed = ContextVar("is_suppressed", default=False)


@dataclass(frozen=True)
class Diagnostics:
    """Over all the queries of a prediction."""

    engine: str
    effort: int  # the highest that a query needed
    reliable: bool
    causes: tuple[str, ...]  # the failure reasons
    error: float  # the largest estimated KL divergence from the exact answer, in nats
    effective_draws: float  # the smallest ESS of a query
    runs: tuple[str, ...]  # the samplers that the answer was made from
    unreliable_queries: tuple[int, ...] = ()  # their indices
    refits: int = 0  # left-out rows that needed a fit of their own
    r_hat: float | None = None  # these three are for the engine nuts
    ess: float | None = None
    divergences: int | None = None
    network_roles: tuple[str, ...] = ()  # some of "answer", "starts", "best mode" and "output layers"
    network_rejections: int = 0  # queries that the samplers' pool answered, because the combined output was too far off

    def __repr__(self) -> str:
        """Omits the fields that have their defaults, and all but the first few unreliable queries."""
        texts = {}
        for field in fields(self):
            if (value := getattr(self, field.name)) != field.default:
                texts[field.name] = f"{value:.4g}" if isinstance(value, float) else repr(value)
        if (count := len(self.unreliable_queries)) > MAX_PRINTED_QUERIES:
            first = ", ".join(map(str, self.unreliable_queries[:MAX_PRINTED_QUERIES]))
            texts["unreliable_queries"] = f"({first}, ... {count:,} in all)"
        return f"Diagnostics({', '.join(f'{name}={text}' for name, text in texts.items())})"


def warn_unreliable(message: str) -> None:
    """Issues an `UnreliableWarning` at the caller's line outside this package."""
    if not _is_suppressed.get():
        warnings.warn(message, UnreliableWarning, skip_file_prefixes=(_PACKAGE_DIRECTORY,))


@contextmanager
def suppress_unreliable_warnings() -> Iterator[None]:
    """For work whose diagnostics the caller reports itself. It affects the current thread only."""
    token = _is_suppressed.set(True)
    try:
        yield
    finally:
        _is_suppressed.reset(token)
