"""The result of one test of the command `check`."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from ppl_pfn.numerics.arrays import Array

FALSE_POSITIVE_RATE = 0.01  # of each part


@dataclass(frozen=True, eq=False)
class CheckResult:
    """A test fails where its statistic is over its threshold. One that was skipped has neither."""

    detail: str
    statistic: float = np.nan
    threshold: float = np.nan

    @property
    def outcome(self) -> Literal["pass", "fail", "skipped"]:
        return "skipped" if np.isnan(self.threshold) else "pass" if self.statistic <= self.threshold else "fail"


def compute_t_threshold(samples: Array) -> float:
    """What no t statistic of the means of (sample, ...) exceeds, but for a false alarm."""
    return float(-special.stdtrit(len(samples) - 1, FALSE_POSITIVE_RATE / 2 / samples[0].size))


def compute_standard_error(samples: Array) -> Array:
    return samples.std(axis=0, ddof=1) / np.sqrt(len(samples))
