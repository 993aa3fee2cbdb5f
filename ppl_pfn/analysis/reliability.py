"""An analysis makes many predictions, and reports those that fail their check once, in its own name."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from ppl_pfn.diagnostics.report import warn_unreliable


@dataclass(frozen=True, eq=False)
class Analysis:
    causes: tuple[str, ...] = field(default=(), kw_only=True)  # why it is not reliable
    notices: tuple[str, ...] = field(default=(), kw_only=True)

    @property
    def reliable(self) -> bool:
        return not self.causes


def report_failures(subject: str, causes: Iterable[str]) -> tuple[str, ...]:
    """The distinct causes, with a warning if there is one."""
    distinct = tuple(dict.fromkeys(filter(None, causes)))
    if distinct:
        warn_unreliable(f"{subject} is not reliable: {'; '.join(distinct)}")
    return distinct
