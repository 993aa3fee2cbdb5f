"""What the checker knows of the values that a node can take."""

import math
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Support:
    """A closed interval that holds every value, and perhaps more."""

    low: float = -math.inf
    high: float = math.inf
    integer: bool = False

    @staticmethod
    def from_values(values: Iterable[float], integer: bool = False) -> Support:
        ends = [float(value) for value in values]
        if any(map(math.isnan, ends)):
            return Support(integer=integer)
        return Support(min(ends), max(ends), integer)

    @property
    def finite(self) -> bool:
        """Whether the values can be listed."""
        return self.integer and math.isfinite(self.high - self.low)

    def is_within(self, other: Support) -> bool:
        return other.low <= self.low and self.high <= other.high

    def __or__(self, other: Support) -> Support:
        return Support(min(self.low, other.low), max(self.high, other.high), self.integer and other.integer)

    def __str__(self) -> str:
        kind = "a whole number" if self.integer else "a number"
        if math.isinf(self.low):
            return kind if math.isinf(self.high) else f"{kind} of at most {self.high:g}"
        if math.isinf(self.high):
            return f"{kind} of at least {self.low:g}"
        return f"{kind} from {self.low:g} to {self.high:g}"


REAL = Support()
POSITIVE = Support(0.0)
UNIT = Support(0.0, 1.0)
BINARY = Support(0.0, 1.0, integer=True)
COUNT = Support(0.0, integer=True)
INTEGER = Support(integer=True)
